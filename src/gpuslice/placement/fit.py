"""The ways in which a pod's containers fit one node's GPUs."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuslice.model.allocation import Share
from gpuslice.model.request import Need

# A policy chooses among at most this many layouts on a node, which covers every card of the largest for one slice.
MAX_LAYOUTS = 16
# Fitting several containers is bin packing, and it runs on the extender's event loop. A step is one look at one card.
# Past this many on one node, the pod counts as not fitting there. `./dev bench simulate` times the worst case.
MAX_STEPS = 50_000
# With one layout in hand the rest are a luxury, so the search stops sooner.
ENOUGH_STEPS = 2_000


class Room(NamedTuple):
    """What is left of one GPU. It has no identity, so that equal cards and equal nodes compare equal."""

    free_mib: int
    free_compute: int
    total_mib: int
    model: str

    @property
    def free(self) -> float:
        """The fraction of the card that is left of whichever is scarcer, memory or compute."""
        return max(0.0, min(self.free_mib / self.total_mib, self.free_compute / 100))

    def holds(self, share: Share) -> bool:
        return share.memory_mib <= self.free_mib and share.compute <= self.free_compute

    def less(self, share: Share) -> "Room":
        return Room(self.free_mib - share.memory_mib, self.free_compute - share.compute, self.total_mib, self.model)


class Layout(NamedTuple):
    """One way to put a pod on a node."""

    cards: tuple[tuple[int, ...], ...]  # For each need, its GPUs as indexes into the rooms.
    after: tuple[Room, ...]
    free_gpus: float  # On the whole node, afterwards.
    slack: float  # On the GPUs that the pod uses, afterwards.


def share_of(need: Need, room: Room) -> Share:
    return Share(need.memory_on(room.total_mib), need.compute)


def allowed(room: Room, models: frozenset[str]) -> bool:
    return not models or room.model in models


# Most nodes do not change between two pods. `./dev bench simulate` measures a replay with and without this cache.
@lru_cache(maxsize=1 << 15)
def layouts(rooms: tuple[Room, ...], needs: tuple[Need, ...], models: frozenset[str]) -> tuple[Layout, ...]:
    """Distinct layouts that fit, those on the fullest cards first. Empty if there is none."""
    usable = [room for room in rooms if allowed(room, models)]
    if any(holding(need, usable) < need.gpus for need in needs) or _too_much(needs, usable):
        return ()
    return _Search(rooms, needs, models).run()


def holding(need: Need, rooms: Sequence[Room]) -> int:
    """How many of these cards have room for the container."""
    return sum(room.holds(share_of(need, room)) for room in rooms)


def _too_much(needs: Sequence[Need], rooms: Sequence[Room]) -> bool:
    """Whether counting alone shows that containers which fit one by one cannot fit together, which spares a search."""
    lasting = [need for need in needs if need.role != "init"]
    if len(lasting) < 2:
        return False
    smallest_mib = min(room.total_mib for room in rooms)
    memory = [need.memory_on(smallest_mib) for need in lasting for _ in range(need.gpus)]
    compute = [need.compute for need in lasting for _ in range(need.gpus) if need.compute]
    return _overflows(memory, [max(0, room.free_mib) for room in rooms]) or _overflows(
        compute, [max(0, room.free_compute) for room in rooms]
    )


def _overflows(sizes: list[int], spaces: list[int]) -> bool:
    at_least = {size: count for count, size in enumerate(sorted(sizes, reverse=True), 1)}
    return sum(sizes) > sum(spaces) or any(
        count > sum(space // size for space in spaces) for size, count in at_least.items()
    )


class _Search:
    """A depth-first search, one container at a time, that never explores the same remaining room twice.

    An init container is gone before the next one starts, so its choice of cards cannot hinder any other. The search
    only checks that it has enough of them, and they are picked once the rest of a layout is known.
    """

    def __init__(self, rooms: tuple[Room, ...], needs: tuple[Need, ...], models: frozenset[str]) -> None:
        self._rooms = rooms
        self._needs = needs
        self._cards = [card for card, room in enumerate(rooms) if allowed(room, models)]
        self._shares = [[share_of(need, room) for room in rooms] for need in needs]
        self._order = _search_order(needs, max((room.total_mib for room in rooms), default=1))
        self._picked: list[tuple[int, ...]] = [()] * len(needs)
        self._at_start: dict[int, tuple[Room, ...]] = {}  # What is left when each init container starts.
        self._seen: set[tuple[int, tuple[Room, ...]]] = set()
        self._found: list[Layout] = []
        self._steps = 0

    def run(self) -> tuple[Layout, ...]:
        self._place(0, self._rooms)
        return tuple(self._found)

    def _done(self) -> bool:
        return len(self._found) == MAX_LAYOUTS or self._steps > (ENOUGH_STEPS if self._found else MAX_STEPS)

    def _place(self, depth: int, left: tuple[Room, ...]) -> None:
        self._steps += len(left)
        state = (depth, tuple(sorted(left)))
        if state in self._seen:
            return
        self._seen.add(state)
        if depth == len(self._order):
            self._found.append(self._layout(left))
            return
        n = self._order[depth]
        need, candidates = self._needs[n], self._candidates(n, left)
        if need.role == "init":
            self._at_start[n] = left
            if len(candidates) >= need.gpus:
                self._place(depth + 1, left)
            return
        for cards in _choices(candidates, need.gpus, left):
            self._picked[n] = cards
            after = list(left)
            for card in cards:
                after[card] = left[card].less(self._shares[n][card])
            self._place(depth + 1, tuple(after))
            if self._done():
                return

    def _candidates(self, n: int, left: Sequence[Room]) -> list[int]:
        """The cards that hold a container, fullest first, with equal ones side by side."""
        shares = self._shares[n]
        fitting = (card for card in self._cards if left[card].holds(shares[card]))
        return sorted(fitting, key=lambda card: (left[card].free, left[card]))

    def _layout(self, left: tuple[Room, ...]) -> Layout:
        after = list(left)
        for n, at_start in self._at_start.items():
            self._picked[n] = self._settle_init(n, at_start, after)
        used = sorted({card for cards in self._picked for card in cards})
        return Layout(
            cards=tuple(self._picked),
            after=tuple(after),
            free_gpus=sum(room.free for room in after),
            slack=sum(after[card].free for card in used),
        )

    def _settle_init(self, n: int, at_start: tuple[Room, ...], after: list[Room]) -> tuple[int, ...]:
        """Give an init container the cards where it adds least to what the pod holds anyway, and update `after`."""
        self._steps += len(after)
        lowest = {}
        for card in self._candidates(n, at_start):
            during, later = at_start[card].less(self._shares[n][card]), after[card]
            lowest[card] = later._replace(
                free_mib=min(during.free_mib, later.free_mib), free_compute=min(during.free_compute, later.free_compute)
            )

        def added(card: int) -> tuple[int, int, bool]:
            was, now = after[card], lowest[card]
            return was.free_mib - now.free_mib, was.free_compute - now.free_compute, was == self._rooms[card]

        cards = tuple(sorted(lowest, key=added)[: self._needs[n].gpus])
        for card in cards:
            after[card] = lowest[card]
        return cards


def _search_order(needs: Sequence[Need], card_mib: int) -> list[int]:
    """Large containers first, as they fail soonest, but none moves past an init container."""

    def position(n: int) -> tuple[int, bool, float]:
        need = needs[n]
        size = need.gpus * max(need.memory_on(card_mib) / card_mib, need.compute / 100)
        return sum(earlier.role == "init" for earlier in needs[:n]), need.role == "init", -size

    return sorted(range(len(needs)), key=position)


def _choices(candidates: list[int], count: int, left: Sequence[Room]) -> Iterator[tuple[int, ...]]:
    """Each way to take `count` of the candidates, where it makes no difference which of two equal cards is taken."""
    if count == 0:
        yield ()
        return
    for position in range(len(candidates) - count + 1):
        card = candidates[position]
        if position == 0 or left[card] != left[candidates[position - 1]]:
            for rest in _choices(candidates[position + 1 :], count - 1, left):
                yield (card, *rest)
