"""Says, with numbers, why a pod does not fit."""

from collections.abc import Callable, Iterable
from itertools import repeat

import numpy as np

from gpuslice.model.request import Need, Request
from gpuslice.placement.ledger import Ledger
from gpuslice.placement.phrases import counted, describe
from gpuslice.placement.room import allows_model
from gpuslice.placement.sketch import best_links
from gpuslice.placement.table import Mask, Table, wanted_mib

_MAX_NAMES = 4


def why_not(
    ledger: Ledger, request: Request, nodes: Iterable[str], worded: Callable[[str], str] = str
) -> dict[str, str]:
    """A reason for each of some nodes that the pod does not fit.

    Nodes that fail alike share one sentence with the best figures among them, because kube-scheduler counts equal
    sentences and prints each of the others. `worded` has the last word on a shortage of cards.
    """
    table, asked = ledger.table, nodes if isinstance(nodes, set | frozenset) else set(nodes)
    left, allowed = table.mask(asked), table.allowed(request)
    unseen = asked.difference(ledger.machines) if np.count_nonzero(left) < len(asked) else ()
    reasons = dict.fromkeys(unseen, "gpuslice has not seen the node yet")
    reasons.update((node, ledger.machines[node].closed) for node in ledger.closed & asked)
    left[[table.columns[node] for node in reasons if node in table.columns]] = False

    def blame(nodes: Mask, sentence: str) -> None:
        reasons.update(zip(table.named(nodes), repeat(worded(sentence + _left_out(table, request, nodes)))))
        left[nodes] = False

    holding = {need: table.holding(need) & allowed for need in request.needs}
    for need, cards in holding.items():
        if (short := left & (cards.sum(0) < need.gpus)).any():
            blame(short, _alone(table, need, allowed & short))
    for need, cards in holding.items():
        if need.gpus > 1 and (need.links or need.cards) and left.any():
            miswired = left.copy()
            if len(holding) > 1 and not need.cards:
                miswired[left] = best_links(table, need, left.nonzero()[0], cards[:, left]) < 0
            if miswired.any() and (len(holding) == 1 or not need.cards):
                blame(miswired, _alone(table, need, allowed & miswired))
    if left.any():
        blame(left.copy(), _together(table, request, allowed & left))
    return reasons


def _alone(table: Table, need: Need, cards: Mask) -> str:
    wants = f"container {need.container} needs {describe(need)}"
    most_gpus = cards.sum(0).max()
    if not most_gpus:
        return f"{wants}, but the node has no usable GPU"
    if most_gpus < need.gpus:
        return f"{wants}, but no node has more than {counted(most_gpus, 'usable GPU')}"
    largest_mib, least_size = (table.total_mib * cards).max(), max((rule.min_mib for rule in need.cards), default=0)
    large = cards & (table.size_mib >= least_size)
    if need.memory_mib > largest_mib or not large.any():
        return f"{wants}, but the largest GPU has {largest_mib:.0f} MiB in all"
    most_holding = (table.holding(need) & cards).sum(0).max()
    if most_holding >= need.gpus:
        return f"{wants}, but the GPUs with that much free, {most_holding} at most on a node, are not such a set"
    if most_holding:
        return f"{wants}, but no node has more than {counted(most_holding, 'GPU')} with that much free"
    with_memory = large & (table.unsold_mib >= wanted_mib(need, table.total_mib))
    if (roomy := with_memory & (table.compute >= need.compute)).any():
        return f"{wants}, but each GPU with that much free {_company(table, need, roomy)}"
    # Where some card has the memory, compute is what is short, so show the closest of those cards.
    among, first, second = (with_memory, table.compute, table.unsold_mib)
    if not with_memory.any():
        among, first, second = large, second, first
    among = among & (first == first[among].max())
    closest = np.where(among, second, -np.inf).argmax()
    mib, total_mib, compute = (
        max(0, part.take(closest)) for part in (table.unsold_mib, table.total_mib, table.compute)
    )
    return f"{wants}, but the closest GPU has {mib:.0f} of {total_mib:.0f} MiB and {compute:.0f}% compute free"


def _company(table: Table, need: Need, cards: Mask) -> str:
    full, held = cards & (table.seats == 0) & (table.split_count > 0), cards & (table.seats <= 0)
    obstacles = [f"has the {counted(int(n), 'container')} it may hold" for n in np.unique(table.split_count[full])]
    if (held & ~full).any():
        obstacles.append("is held exclusively")
    if (cards & ~held).any():
        unsaturated = need.sharing == "unsaturated"
        obstacles.append("has all its compute sold" if unsaturated else "is in use, and it wants an idle one")
    return " or ".join(sorted(obstacles))


def _together(table: Table, request: Request, cards: Mask) -> str:
    wants = "; ".join(f"{need.container}: {describe(need)}" for need in request.needs)
    roomiest = np.where(cards.any(0), (table.unsold_mib * cards).sum(0), -np.inf).argmax()
    own = cards[:, roomiest]
    rooms = sorted(zip(table.unsold_mib[own, roomiest], table.compute[own, roomiest], strict=True), reverse=True)
    free = ", ".join(f"{mib:.0f} MiB and {compute:.0f}%" for mib, compute in rooms)
    where = "on one GPU of" if request.same_gpu else "on"
    return (
        f"the containers ({wants}) fit one by one but not together {where} the roomiest node, "
        f"whose GPUs have {free} free"
    )


def _left_out(table: Table, request: Request, nodes: Mask) -> str:
    """Which cards the sentence did not count."""
    parts = []
    if request.models:
        parts.append(f"counting only {_names(request.models)} GPUs")
    if request.excluded_models:
        parts.append(f"leaving out {_names(request.excluded_models)} GPUs")
    if parts:
        known = list(table.models)
        models = [known[number] for number in np.bincount(table.model[table.on_sale & nodes]).nonzero()[0]]
        if models and not any(allows_model(request, model) for model in models):
            parts.append(f"the models there are {_names(models)}")
    if request.uuids or request.excluded_uuids:
        parts.append("counting only the GPUs that the pod's UUID lists allow")
    if withdrawn := int(table.withdrawn[nodes].sum()):
        parts.append(f"{counted(withdrawn, 'GPU')} cordoned or unhealthy")
    return f" ({'; '.join(parts)})" if parts else ""


def _names(patterns: Iterable[str]) -> str:
    names = sorted(pattern.removeprefix("=") for pattern in patterns)
    return " and ".join(names[:_MAX_NAMES]) + " and more" * (len(names) > _MAX_NAMES)
