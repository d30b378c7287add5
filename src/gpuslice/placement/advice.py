"""For a pod that does not fit: which rule turned away how many cards, and what would fit in its place."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Literal

import numpy as np
from msgspec.structs import replace

from gpuslice.model.request import MAX_MEMORY_MIB, Need, Request
from gpuslice.placement.allowance import Allowance, Amount
from gpuslice.placement.ledger import Ledger
from gpuslice.placement.phrases import describe
from gpuslice.placement.quota import fitting_within
from gpuslice.placement.table import Mask, Numbers, wanted_mib

CardRule = Literal["Model", "Uuid", "Size", "Memory", "Compute", "Full", "Sharing", "TooFew", "Room"]

PHRASES: Mapping[CardRule, str] = {
    "Model": "of a model that it does not allow",
    "Uuid": "outside its lists of UUIDs",
    "Size": "too small even when empty",
    "Memory": "short of free memory",
    "Compute": "short of free compute",
    "Full": "held exclusively or at the split count",
    "Sharing": "too busy for its sharing rule",
    "TooFew": "on a node with too few such cards",
    "Room": "with room",
}
_SEARCHED_CONTAINERS = 2  # Each takes some thirty tries of the whole pod.


def cards_by_rule(ledger: Ledger, request: Request, need: Need, nodes: Set[str]) -> dict[CardRule, Mask]:
    """The cards on sale on these nodes, each under the first rule that keeps the container off it, or under Room."""
    table = ledger.table
    holding = table.holding(need) & (allowed := table.allowed(request))
    least_size = max((rule.min_mib for rule in need.cards), default=0)
    passes: dict[CardRule, Mask] = {
        "Model": table.allowed(replace(request, uuids=frozenset(), excluded_uuids=frozenset())),
        "Uuid": allowed,
        "Size": (table.total_mib >= need.memory_mib) & (table.size_mib >= least_size),
        "Memory": table.unsold_mib >= wanted_mib(need, table.total_mib),
        "Compute": table.compute >= need.compute,
        "Full": table.seats > 0,
        "Sharing": holding,
        "TooFew": holding.sum(0) >= need.gpus,
    }
    left, found = table.on_sale & table.mask(nodes), dict[CardRule, Mask]()
    for rule, passed in passes.items():
        found[rule], left = left & ~passed, left & passed
    found["Room"] = left
    return {rule: cards for rule, cards in found.items() if cards.any()}


def advised(
    ledger: Ledger, request: Request, allowance: Allowance, reasons: dict[str, str], nodes: Set[str]
) -> dict[str, str]:
    """The reasons, by node, for the pod's Event. One of their sentences gains the advice for all of `nodes`."""
    table = ledger.table
    if not (selling := (table.on_sale[0] & table.mask(nodes)).nonzero()[0]).size:
        return reasons
    plain = reasons[table.names[selling[0]]]
    longer = plain + _in_one_line(ledger, request, allowance, nodes)
    return {node: longer if reason == plain else reason for node, reason in reasons.items()}


def _in_one_line(ledger: Ledger, request: Request, allowance: Allowance, nodes: Set[str]) -> str:
    """It runs in every filter call that fails, and so makes no search."""
    counts = Counter[CardRule]()
    for need in request.needs:  # Those of the container that finds fewest.
        own = Counter({rule: np.count_nonzero(at) for rule, at in cards_by_rule(ledger, request, need, nodes).items()})
        counts = own if not counts or own["Room"] < counts["Room"] else counts
    parts = ["cards: " + ", ".join(f"{count} {PHRASES[rule]}" for rule, count in counts.items())]
    if _is_simple(request) and (smaller := largest(ledger, request, allowance, nodes)):
        parts.append(f"the most that fits now: {' or '.join(map(describe, smaller))}")
        parts.append("ask for that, or see `gpuslice explain`")
    else:
        parts.append("`gpuslice explain` says what to change")
    return f" [{'; '.join(parts)}]"


def largest(ledger: Ledger, request: Request, allowance: Allowance, nodes: Set[str]) -> list[Need]:
    """Ways to make one container smaller so that the pod fits, each giving up as little of one amount as it can."""
    if _is_simple(request):
        return list(_by_counting(ledger, request, allowance, nodes))
    card_mib = int(ledger.table.total_mib.max(initial=1))
    by_size = sorted(request.needs, key=lambda need: -need.gpus * need.memory_on(card_mib))
    found: list[Need] = []
    for need in by_size[:_SEARCHED_CONTAINERS]:

        def fits(smaller: Need) -> bool:
            needs = tuple(smaller if one.container == smaller.container else one for one in request.needs)
            return bool(fitting_within(ledger, replace(request, needs=needs), allowance, nodes))

        found += _by_trying(need, card_mib, fits)
    return found


def _is_simple(request: Request) -> bool:
    """Whether the pod fits wherever enough cards have room, one by one."""
    return len(request.needs) == 1 and not request.needs[0].links and not request.needs[0].cards


def _by_counting(ledger: Ledger, request: Request, allowance: Allowance, nodes: Set[str]) -> Iterator[Need]:
    table, (need,) = ledger.table, request.needs
    cards = table.allowed(request) & table.mask(nodes)
    joinable = cards & table.holding(_with_memory(need, 1)._replace(compute=0))
    spare_mib, spare_compute = _left_of(allowance, "memory_mib"), _left_of(allowance, "compute")

    def most(amounts: Numbers, among: Mask, spare: int) -> int:
        """That each of enough cards on one node has, or -1."""
        nodes = (among.sum(0) >= need.gpus).nonzero()[0] if need.gpus > 1 else np.s_[:]
        each = np.where(among[:, nodes], amounts[:, nodes], -1)
        if need.gpus > 1 and each.size:
            each = np.sort(each, axis=0)[-need.gpus]
        return min(int(each.max(initial=-1)), spare // need.gpus)

    found = []
    if need.compute and 0 < need.memory_mib * need.gpus <= spare_mib:
        compute = most(table.compute, joinable & (table.mib >= need.memory_mib), spare_compute)
        found += [need._replace(compute=compute)] * (compute >= 0)
    if need.compute * need.gpus <= spare_compute:
        mib = most(table.mib, joinable & (table.compute >= need.compute), spare_mib)
        found += [_with_memory(need, mib)] * (mib > 0)
    if not found and (mib := most(table.mib, joinable & (table.compute >= 0), spare_mib)) > 0:
        mib = min(mib, need.memory_mib or mib)
        compute = min(need.compute, most(table.compute, joinable & (table.mib >= mib), spare_compute))
        found.append(_with_memory(need, mib)._replace(compute=compute))
    if need.gpus > 1 and (holding := cards & table.holding(need)).any():
        each_mib = need.memory_on(int(table.total_mib[holding].max()))
        gpus = min(int(holding.sum(0).max()), spare_mib // each_mib)
        gpus = min(gpus, spare_compute // need.compute) if need.compute else gpus
        yield from [need._replace(gpus=gpus)] * (gpus > 0)
    yield from found


def _by_trying(need: Need, card_mib: int, fits: Callable[[Need], bool]) -> Iterator[Need]:
    axes: list[tuple[range, Callable[[int], Need]]] = [
        (range(1, 1 if need.cards else need.gpus), lambda gpus: need._replace(gpus=gpus)),
        (range(0 if need.whole else need.compute), lambda compute: need._replace(compute=compute)),
        (range(1, min(card_mib + 1, need.memory_on(card_mib))), lambda mib: _with_memory(need, mib)),
    ]
    for amounts, changed in axes:
        if amounts and fits(changed(amounts[0])):
            too_much = bisect.bisect_left(amounts, True, key=lambda amount: not fits(changed(amount)))
            yield changed(amounts[too_much - 1])


def _with_memory(need: Need, mib: int) -> Need:
    return need._replace(memory_mib=mib, memory_percent=0)


def _left_of(allowance: Allowance, amount: Amount) -> int:
    spare = (quota.most - getattr(allowance.used, amount) for quota in allowance.quotas if quota.of == amount)
    return max(0, int(min(spare, default=MAX_MEMORY_MIB**2)))
