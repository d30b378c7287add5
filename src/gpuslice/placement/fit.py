"""The ways in which a pod's containers fit one node's GPUs."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from gpuslice.model.allocation import Share
from gpuslice.model.request import Need, phases

# A policy chooses among at most this many layouts on a node, which covers every card of the largest for one slice.
MAX_LAYOUTS = 16
# Fitting several containers is bin packing. Past this many steps on one node, the pod counts as not fitting there.
MAX_STEPS = 20_000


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
@lru_cache(maxsize=1 << 16)
def layouts(rooms: tuple[Room, ...], needs: tuple[Need, ...], models: frozenset[str]) -> tuple[Layout, ...]:
    """Distinct layouts that fit, those on the fullest cards first. Empty if there is none."""
    return tuple(islice(_Search(rooms, needs, models).run(), MAX_LAYOUTS))


class _Search:
    """A depth-first search that picks one card at a time, and tries only one of any set of equal cards."""

    def __init__(self, rooms: tuple[Room, ...], needs: tuple[Need, ...], models: frozenset[str]) -> None:
        self._rooms = rooms
        self._needs = needs
        self._cards = [card for card, room in enumerate(rooms) if allowed(room, models)]
        together = phases([need.role for need in needs])
        self._phases_of = [[p for p, phase in enumerate(together) if n in phase] for n in range(len(needs))]
        self._load = [[Share()] * len(together) for _ in rooms]  # By card, then phase.
        self._picked: list[tuple[int, ...]] = [()] * len(needs)
        self._steps = 0

    def run(self) -> Iterator[Layout]:
        if any(len(self._candidates(n)) < need.gpus for n, need in enumerate(self._needs)):
            return iter(())
        # Large containers go first, as they fail soonest. Init containers go last, onto room that the pod holds anyway.
        largest_mib = max((room.total_mib for room in self._rooms), default=0)
        order = sorted(
            range(len(self._needs)),
            key=lambda n: (self._needs[n].role == "init", -self._needs[n].memory_on(largest_mib)),
        )
        return self._place(order)

    def _place(self, order: list[int]) -> Iterator[Layout]:
        if not order:
            yield self._layout()
            return
        n = order[0]
        for cards in self._choices(self._candidates(n), self._needs[n].gpus):
            self._steps += 1
            if self._steps > MAX_STEPS:
                return
            self._picked[n] = cards
            self._add(n, cards, 1)
            yield from self._place(order[1:])
            self._add(n, cards, -1)

    def _candidates(self, n: int) -> list[int]:
        need, fitting = self._needs[n], []
        for card in self._cards:
            room, load = self._rooms[card], self._load[card]
            share = share_of(need, room)
            if all(room.holds(load[phase].plus(share)) for phase in self._phases_of[n]):
                peak = _peak(load)
                fitting.append((need.role == "init" and peak == Share(), room.less(peak).free, room, load, card))
        return [entry[-1] for entry in sorted(fitting)]

    def _choices(self, candidates: list[int], count: int) -> Iterator[tuple[int, ...]]:
        if count == 0:
            yield ()
            return
        previous = None
        for position, card in enumerate(candidates[: len(candidates) - count + 1]):
            state = (self._rooms[card], tuple(self._load[card]))
            if state != previous:
                previous = state
                for rest in self._choices(candidates[position + 1 :], count - 1):
                    yield (card, *rest)

    def _add(self, n: int, cards: tuple[int, ...], times: int) -> None:
        for card in cards:
            share = share_of(self._needs[n], self._rooms[card])
            for phase in self._phases_of[n]:
                self._load[card][phase] = self._load[card][phase].plus(share, times)

    def _layout(self) -> Layout:
        after = list(self._rooms)
        used = sorted({card for cards in self._picked for card in cards})
        for card in used:
            after[card] = after[card].less(_peak(self._load[card]))
        return Layout(
            cards=tuple(self._picked),
            after=tuple(after),
            free_gpus=sum(room.free for room in after),
            slack=sum(after[card].free for card in used),
        )


def _peak(load: list[Share]) -> Share:
    return Share(max(share.memory_mib for share in load), max(share.compute for share in load))
