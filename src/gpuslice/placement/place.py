"""Chooses a node and GPUs for a pod. The extender and the simulator both decide here."""

from collections.abc import Iterator, Set

import msgspec

from gpuslice.model.allocation import Allocation, Grant, footprint
from gpuslice.model.request import Request
from gpuslice.placement.fit import layouts, share_of
from gpuslice.placement.ledger import Charge, Ledger
from gpuslice.placement.policy import Cost, Option, Policy


class Placement(msgspec.Struct, frozen=True):
    allocation: Allocation
    charge: Charge

    @property
    def node(self) -> str:
        return self.charge.node


def options(ledger: Ledger, request: Request, among: Set[str] | None = None) -> Iterator[Option]:
    """Everywhere that the pod fits.

    `among` is the nodes that kube-scheduler has passed. Its word on CPU and memory is final, so only GPUs are checked.
    """
    cpu_milli, memory_mib = request.cpu_milli, request.host_memory_mib
    for rooms, hosts in ledger.classes.items():
        fitting = layouts(rooms, request.needs, request.models)
        if not fitting:
            continue
        for host, members in hosts.items():
            if among is None:
                nodes: Set[str] | None = (
                    members if host.cpu_milli >= cpu_milli and host.memory_mib >= memory_mib else None
                )
            else:
                nodes = members & among
            if nodes:
                for layout in fitting:
                    yield Option(nodes, host, rooms, layout)


def place(ledger: Ledger, request: Request, policy: Policy, among: Set[str] | None = None) -> Placement | None:
    """The policy's choice, or None if the pod fits nowhere. The caller charges it to the ledger."""
    found = list(options(ledger, request, among))
    if not found:
        return None
    costs = policy.costs(ledger, request, found)
    least = min(costs)
    tied = [option for option, cost in zip(found, costs, strict=True) if cost == least]
    _, node, chosen = min(
        (ledger.pods_of(request.owner, node), node, position)
        for position, option in enumerate(tied)
        for node in option.nodes
    )
    room = ledger.free[node]
    allocation = {
        need.container: tuple(
            Grant(room.gpus[card].uuid, *share_of(need, room.rooms[card]))
            for card in sorted(cards, key=lambda card: room.gpus[card].index)
        )
        for need, cards in zip(request.needs, tied[chosen].layout.cards, strict=True)
    }
    shares = footprint(allocation, {need.container: need.role for need in request.needs})
    charge = Charge(node, request.cpu_milli, request.host_memory_mib, shares, request.owner, len(allocation))
    return Placement(allocation, charge)


def rank(ledger: Ledger, request: Request, policy: Policy, among: Set[str]) -> dict[str, Cost]:
    """The least cost of each node that the pod fits."""
    found = list(options(ledger, request, among))
    costs: dict[str, Cost] = {}
    for option, cost in zip(found, policy.costs(ledger, request, found), strict=True):
        for node in option.nodes:
            costs[node] = min(cost, costs.get(node, cost))
    return costs
