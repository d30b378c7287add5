"""Says, with numbers, why a pod does not fit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpuslice.model.request import Need, Request
from gpuslice.placement.fit import Room, allowed, holding
from gpuslice.placement.ledger import Ledger

_Rooms = tuple[Room, ...]


def why_not(ledger: Ledger, request: Request, nodes: Iterable[str]) -> dict[str, str]:
    """A reason for each of some nodes that the pod does not fit.

    Nodes that fail alike share one sentence with the best figures among them, because kube-scheduler counts equal
    sentences and prints each of the others.
    """
    reasons: dict[str, str] = {}
    classes: dict[_Rooms, list[str]] = defaultdict(list)
    for node in nodes:
        machine = ledger.machines.get(node)
        if machine is None or machine.closed:
            reasons[node] = machine.closed if machine else "gpuslice has not seen the node yet"
        else:
            classes[ledger.free[node].rooms].append(node)

    failures: dict[Need | None, list[tuple[_Rooms, list[str]]]] = defaultdict(list)
    for rooms, members in classes.items():
        usable = tuple(room for room in rooms if allowed(room, request.models))
        misfit = next((need for need in request.needs if holding(need, usable) < need.gpus), None)
        failures[misfit].append((usable, members))
    for misfit, group in failures.items():
        candidates = [usable for usable, _ in group]
        sentence = _alone(misfit, candidates) if misfit else _together(request.needs, candidates)
        if request.models:
            sentence += f" (counting only {' and '.join(sorted(request.models))} GPUs)"
        reasons.update((node, sentence) for _, members in group for node in members)
    return reasons


def _alone(need: Need, nodes: Sequence[_Rooms]) -> str:
    wants = f"container {need.container} needs {describe(need)}"
    most_gpus = max(map(len, nodes))
    if not most_gpus:
        return f"{wants}, but the node has no usable GPU"
    if most_gpus < need.gpus:
        return f"{wants}, but no node has more than {_count(most_gpus, 'usable GPU')}"
    cards = [room for rooms in nodes for room in rooms]
    largest_mib = max(room.total_mib for room in cards)
    if need.memory_mib > largest_mib:
        return f"{wants}, but the largest GPU has {largest_mib} MiB in all"
    most_holding = max(holding(need, rooms) for rooms in nodes)
    if most_holding:
        return f"{wants}, but no node has more than {_count(most_holding, 'GPU')} with that much free"
    # Where some card has the memory, compute is what is short, so show the closest of those cards.
    with_memory = [room for room in cards if room.free_mib >= need.memory_on(room.total_mib)]
    closest = max(with_memory, key=lambda room: room.free_compute) if with_memory else max(cards)
    return (
        f"{wants}, but the closest GPU has {max(0, closest.free_mib)} of {closest.total_mib} MiB"
        f" and {max(0, closest.free_compute)}% compute free"
    )


def _together(needs: Sequence[Need], nodes: Sequence[_Rooms]) -> str:
    wants = "; ".join(f"{need.container}: {describe(need)}" for need in needs)
    roomiest = max(nodes, key=lambda rooms: sum(room.free_mib for room in rooms))
    free = ", ".join(f"{room.free_mib} MiB and {room.free_compute}%" for room in reversed(roomiest))
    return f"the containers ({wants}) fit one by one but not together on the roomiest node, whose GPUs have {free} free"


def describe(need: Need) -> str:
    if need.whole:
        return _count(need.gpus, "whole GPU")
    if need.memory_percent:
        amount = f"{need.memory_percent}% of the memory and {need.compute}% compute"
    else:
        amount = f"{need.memory_mib} MiB" + (f" and {need.compute}% compute" if need.compute else "")
    return f"{amount} on one GPU" if need.gpus == 1 else f"{amount} on each of {need.gpus} GPUs"


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"
