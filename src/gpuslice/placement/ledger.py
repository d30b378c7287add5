"""Who holds what. Every sum here is derived from the machines and the charges, in whatever order they arrive."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from gpuslice.model.allocation import Share
from gpuslice.model.inventory import Gpu, Machine
from gpuslice.placement.fit import Room


class Charge(msgspec.Struct, frozen=True):
    """What one pod, bound or reserved, holds of one node."""

    node: str
    cpu_milli: int = 0
    host_memory_mib: int = 0
    shares: Mapping[str, Share] = {}  # By GPU UUID.
    owner: str = ""


class HostRoom(NamedTuple):
    cpu_milli: int
    memory_mib: int


class NodeRoom(NamedTuple):
    """What is left of one node. `gpus` are those that may be sold now, and `rooms`, which is sorted, matches them."""

    host: HostRoom
    gpus: tuple[Gpu, ...]
    rooms: tuple[Room, ...]


class Ledger:
    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.charges: dict[str, Charge] = {}  # By pod UID.
        self.free: dict[str, NodeRoom] = {}
        # Nodes with equal room form a class, so that a decision ranks classes and not nodes.
        self.classes: dict[tuple[Room, ...], dict[HostRoom, set[str]]] = {}
        # Grows whenever a pod that did not fit might fit now.
        self.openings = 0
        self._on_node: dict[str, dict[str, Charge]] = {}
        self._sizes: Counter[tuple[int, int]] = Counter()

    @property
    def largest(self) -> tuple[int, int]:
        """The most thousandths of a CPU, and the most GPUs, that any one node has."""
        return max((cpu for cpu, _ in self._sizes), default=0), max((gpus for _, gpus in self._sizes), default=0)

    def set_machine(self, machine: Machine) -> None:
        if self.machines.get(machine.name) == machine:
            return
        self.remove_machine(machine.name)
        self.machines[machine.name] = machine
        self._sizes[machine.cpu_milli, len(machine.gpus)] += 1
        self._refresh(machine.name)
        self.openings += 1

    def remove_machine(self, name: str) -> None:
        """Forget a node. Its charges stay until their pods go, in case it returns."""
        if machine := self.machines.pop(name, None):
            self._sizes -= Counter([(machine.cpu_milli, len(machine.gpus))])
            self._refresh(name)

    def charge(self, pod_uid: str, charge: Charge) -> None:
        """Set what a pod holds, in place of whatever it held."""
        if self.charges.get(pod_uid) == charge:
            return
        self.release(pod_uid)
        self.charges[pod_uid] = charge
        self._on_node.setdefault(charge.node, {})[pod_uid] = charge
        self._refresh(charge.node)

    def release(self, pod_uid: str) -> None:
        if charge := self.charges.pop(pod_uid, None):
            del self._on_node[charge.node][pod_uid]
            if not self._on_node[charge.node]:
                del self._on_node[charge.node]
            self._refresh(charge.node)
            self.openings += 1

    def pods_of(self, owner: str, node: str) -> int:
        return sum(charge.owner == owner for charge in self._on_node.get(node, {}).values()) if owner else 0

    def held(self, node: str, without: Collection[str] = ()) -> dict[str, Share]:
        """How much of each of a node's GPUs is held, by UUID, if the pods named in `without` were gone."""
        held: dict[str, Share] = {}
        for pod_uid, charge in self._on_node.get(node, {}).items():
            if pod_uid not in without:
                for uuid, share in charge.shares.items():
                    held[uuid] = held.get(uuid, Share()).plus(share)
        return held

    def room_on(self, node: str, without: Collection[str] = ()) -> NodeRoom:
        machine, held = self.machines[node], self.held(node, without)
        charges = [charge for pod_uid, charge in self._on_node.get(node, {}).items() if pod_uid not in without]
        host = HostRoom(
            machine.cpu_milli - sum(charge.cpu_milli for charge in charges),
            machine.host_memory_mib - sum(charge.host_memory_mib for charge in charges),
        )
        cards = [
            (Room(gpu.memory_mib, 100, gpu.memory_mib, gpu.model).less(held.get(gpu.uuid, Share())), gpu)
            for gpu in machine.gpus
            if gpu.healthy and not machine.closed
        ]
        cards.sort(key=lambda card: (card[0], card[1].index))
        return NodeRoom(host, tuple(gpu for _, gpu in cards), tuple(room for room, _ in cards))

    def _refresh(self, node: str) -> None:
        if old := self.free.pop(node, None):
            hosts = self.classes[old.rooms]
            hosts[old.host].remove(node)
            if not hosts[old.host]:
                del hosts[old.host]
            if not hosts:
                del self.classes[old.rooms]
        if node in self.machines:
            new = self.free[node] = self.room_on(node)
            self.classes.setdefault(new.rooms, {}).setdefault(new.host, set()).add(node)
