"""What is left of every node, as arrays, so that a decision looks at all of them in a few steps.

Each node has a column. Arrays about cards have a row for each position on a node, and a last row that is always empty.
"""

import hashlib
from collections.abc import Iterable, Mapping, Set
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuslice.model.allocation import EXCLUSIVE
from gpuslice.model.request import Need, Request
from gpuslice.placement.preference import fullness
from gpuslice.placement.room import HostRoom, NodeRoom, Room, allows_model
from gpuslice.placement.topology import Wiring

Numbers = NDArray[Any]
Indexes = NDArray[np.intp]
Mask = NDArray[np.bool_]

_REMEMBERED_MASKS = 16
_NO_NODE = NodeRoom(HostRoom(0, 0), (), (), None, 0, 0)
_Likeness = tuple[HostRoom, tuple[Room, ...], Wiring | None]


class _Card(NamedTuple):
    """The table has an array for each of these. The defaults are for a position with no card."""

    mib: int = 0  # What is free, or 0 if it takes no more containers.
    unsold_mib: int = 0
    compute: int = 0
    total_mib: int = 1
    total_compute: int = 1
    size_mib: int = 0
    split_count: int = 0
    seats: int = 0  # How many more containers it takes.
    free: float = 0  # As in Room.
    model: int = 0  # Its number in `Table.models`.
    on_sale: bool = False
    distinct: bool = False  # True of one of each set of equal cards on a node.


_NO_CARD = _Card()


class Table:
    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self.names: list[str] = []  # By column. Empty where a node has gone.
        self.models: dict[str, int] = {"": 0}
        self.wirings: dict[Wiring | None, int] = {None: 0}
        self.version = 0
        self.hardware = 0  # Grows when a node's cards, and not only what is left of them, may have changed.
        self._rooms: list[NodeRoom] = []
        self._places: dict[str, tuple[int, int]] = {}  # Of each card, by UUID.
        # Nodes that are alike form a class, so that a policy ranks classes and not nodes.
        self._classes: dict[_Likeness, list[int]] = {}  # The class's number, and how many nodes it has.
        self._masks: dict[frozenset[str], Mask] = {}
        self._spare_classes: list[int] = []
        self._spare_columns: list[int] = []
        self._cards = np.empty((len(_NO_CARD), 0, 0))
        self._nodes = np.empty((6, 0))
        self._labels = np.empty((4, 0), np.intp)
        self._grow(1, 0)

    def update(self, rooms: Mapping[str, NodeRoom | None]) -> None:
        """Take in the nodes that have changed, with None for those that have gone."""
        self.version += 1
        new = [name for name, room in rooms.items() if room and name not in self.columns]
        gone = [name for name, room in rooms.items() if not room and name in self.columns]
        for name in gone:
            column = self.columns.pop(name)
            self._write(column, _NO_NODE)
            self.names[column] = ""
            self._spare_columns.append(column)
        rows = 1 + max((len(room.gpus) for room in rooms.values() if room), default=0)
        more = max(0, len(new) - len(self._spare_columns))
        if more or rows > len(self.mib):
            self._grow(max(rows, len(self.mib)), len(self.names) + more)
        for name in new:
            column = self.columns[name] = self._spare_columns.pop()
            self.names[column] = name
            self.lot[column] = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=4).digest())
        if new or gone:
            self._masks.clear()
            self.alphabetical = np.argsort(sorted(range(len(self.names)), key=self.names.__getitem__))
            self.present = np.array([bool(name) for name in self.names])
        for name, room in rooms.items():
            if room:
                self._write(self.columns[name], room)

    def mask(self, nodes: Set[str]) -> Mask:
        """The columns of some nodes. It is remembered for a frozen set, since most pods are offered the same nodes."""
        if isinstance(nodes, frozenset) and nodes in self._masks:
            return self._masks[nodes].copy()
        chosen = np.zeros(len(self.names) + 1, bool)
        chosen[np.fromiter(map(self.columns.get, nodes, repeat(-1)), np.intp, len(nodes))] = True
        if isinstance(nodes, frozenset):
            if len(self._masks) == _REMEMBERED_MASKS:
                self._masks.clear()
            self._masks[nodes] = chosen[:-1].copy()
        return chosen[:-1]

    def named(self, columns: Mask) -> list[str]:
        return list(compress(self.names, columns.tolist())) if columns.any() else []

    def allowed(self, request: Request) -> Mask:
        """The cards that are on sale, and that the pod's lists of models and UUIDs let it have."""
        allowed: Mask = self.on_sale
        if request.models or request.excluded_models:
            allowed = allowed & np.array([allows_model(request, model) for model in self.models]).take(self.model)
        if request.uuids:
            allowed = allowed & self._listed(request.uuids)
        if request.excluded_uuids:
            allowed = allowed & ~self._listed(request.excluded_uuids)
        return allowed

    def holding(self, need: Need) -> Mask:
        """`Room.holds`, for every card."""
        fits = has_room(need, self.mib, self.compute, self.total_mib)
        return fits & (self.size_mib >= min(rule.min_mib for rule in need.cards)) if need.cards else fits

    def _listed(self, uuids: Iterable[str]) -> Mask:
        listed: Mask = np.zeros_like(self.on_sale)
        for uuid in uuids:
            if uuid in self._places:
                listed[self._places[uuid]] = True
        return listed

    def _grow(self, rows: int, columns: int) -> None:
        self.hardware += 1
        _, old_rows, old_columns = self._cards.shape
        cards = np.tile(np.array(_NO_CARD, float)[:, None, None], (1, rows, columns))
        cards[:, :old_rows, :old_columns] = self._cards
        more = ((0, 0), (0, columns - old_columns))
        self._cards, self._nodes, self._labels = cards, np.pad(self._nodes, more), np.pad(self._labels, more)
        self.mib, self.unsold_mib, self.compute, self.total_mib, self.total_compute, self.size_mib, *rest = cards
        self.split_count, self.seats, self.free, model, on_sale, distinct = rest
        # These three are copies, of other types, which `_write` keeps up.
        self.model, self.on_sale, self.distinct = model.astype(np.intp), on_sale > 0, distinct > 0
        self.cpu_milli, self.host_memory_mib, self.free_gpus, self.withdrawn, self.slots, self.fullness = self._nodes
        # `lot` is a fixed order that has nothing to do with the order of names. `changed` is a value of `version`.
        self.node_class, self.wiring, self.lot, self.changed = self._labels
        self.names += [""] * (columns - old_columns)
        self._rooms += [_NO_NODE] * (columns - old_columns)
        self._spare_columns += reversed(range(old_columns, columns))
        if not columns:
            self.alphabetical, self.present = np.zeros(0, np.intp), np.zeros(0, bool)

    def _write(self, column: int, room: NodeRoom) -> None:
        before, self._rooms[column] = self._rooms[column], room
        distinct = _distinct(room)
        cards = [self._card(left, card in distinct) for card, left in enumerate(room.in_order)]
        free_gpus = round(sum(card.free for card in cards), 12)  # So that it does not depend on their order.
        self._cards[:, :, column].T[:] = cards + [_NO_CARD] * (len(self.mib) - len(cards))
        self.distinct[:, column] = self._cards[-1, :, column]
        self._nodes[:, column] = (*room.host, free_gpus, room.withdrawn, room.slots, fullness(room.in_order))
        self.changed[column] = self.version
        if before is not _NO_NODE:
            self._leave(_likeness(before))
        if room is not _NO_NODE:
            self.node_class[column] = self._join(_likeness(room))
        if room.gpus is not before.gpus:
            self.hardware += 1
            self.model[:, column], self.on_sale[:, column] = self._cards[-3:-1, :, column]
            self.wiring[column] = self.wirings.setdefault(room.wiring, len(self.wirings))
            for card, gpu in enumerate(before.gpus):
                if self._places.get(gpu.uuid) == (card, column):
                    del self._places[gpu.uuid]
            self._places.update((gpu.uuid, (card, column)) for card, gpu in enumerate(room.gpus))

    def _card(self, room: Room, distinct: bool) -> _Card:
        free_mib, compute, total_mib, name, total_compute, split_count, tenants, size_mib = room
        seats, model = (split_count or EXCLUSIVE) - tenants, self.models.setdefault(name, len(self.models))
        amounts = (free_mib if seats > 0 else 0, free_mib, compute, total_mib, total_compute, size_mib)
        return _Card(*amounts, split_count, seats, room.free, model, True, distinct)

    def _join(self, likeness: _Likeness) -> int:
        if (found := self._classes.get(likeness)) is None:
            number = self._spare_classes.pop() if self._spare_classes else len(self._classes)
            found = self._classes[likeness] = [number, 0]
        found[1] += 1
        return found[0]

    def _leave(self, likeness: _Likeness) -> None:
        found = self._classes[likeness]
        found[1] -= 1
        if not found[1]:
            self._spare_classes.append(self._classes.pop(likeness)[0])


def wanted_mib(need: Need, total_mib: Numbers) -> Numbers | int:
    """`Need.memory_on`, for many cards."""
    return need.memory_mib or np.maximum(1, np.floor(total_mib * need.memory_percent / 100))


def has_room(need: Need, mib: Numbers, compute: Numbers, total_mib: Numbers) -> Mask:
    if need.memory_mib:
        fits = mib >= need.memory_mib
    else:
        # At least the percent rounded down, and at least 1, without the time that rounding takes.
        fits = (mib > total_mib * (need.memory_percent / 100) - 0.995) & (mib >= 1)
    fits &= compute >= need.compute
    if need.sharing != "any":
        fits &= compute > 0 if need.sharing == "unsaturated" else mib == total_mib
    return fits


def _likeness(room: NodeRoom) -> _Likeness:
    return room.host, room.in_order, room.wiring


def _distinct(room: NodeRoom) -> set[int]:
    """Of equal idle cards, the one whose loss costs a later set of cards least. Of other equal ones, the first."""
    order = list(range(len(room.in_order)))
    if wiring := room.wiring:
        idle = [card for card in order if room.in_order[card].idle]
        order.sort(key=lambda card: wiring.reach(card, idle) if card in idle else 0)
    return set({room.in_order[card]: card for card in reversed(order)}.values())
