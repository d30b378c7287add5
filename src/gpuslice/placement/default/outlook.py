"""Keeps the terms' tables up with the mix and with one cluster."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from gpuslice.model.request import Request
from gpuslice.placement.default.mix import Mix
from gpuslice.placement.default.remainders import Remainders
from gpuslice.placement.default.stranding import Stranding
from gpuslice.placement.default.supply import Supply
from gpuslice.placement.kinds import Kind, Kinds
from gpuslice.placement.ledger import Ledger
from gpuslice.placement.policy import Options
from gpuslice.placement.table import Indexes, Numbers, Table

# Prices take a step after every so many pods, and after three times as many once they have had `_MAX_STEPS`.
_PODS_PER_STEP = 16
_MAX_STEPS = 64  # After a restart, when the mix arrives all at once. By then prices have settled.
_PODS_PER_TABLE = 512  # The tables of stranding change slowly, and take milliseconds to make.
# Before any has come, count this much of a pod that wants a whole node, for each of the commonest shapes of node.
# Without it the first small pods spoil every node of a rare shape, and a large pod then waits in a near-empty cluster.
_IMAGINED_PODS, _MAX_SHAPES = 0.5, 16
# Where pods leave as fast as they come, cards free up one by one and whole nodes hardly ever, so one that is spoilt
# stays so. Pods that want several cards then count this many times more. Anything from 10 to 100 does as well.
_CHURN_FACTOR = 30
_CHURN_DECAY = 0.998  # For each pod, so that the rate of departures is that of the last few hundred.
_PODS_TO_LEARN = 32  # Doubt halves with every so many. Best fit for longer wastes large cards on small pods.


class Outlook:
    def __init__(self, table: Table, mix: Mix) -> None:
        self.table, self._mix = table, mix
        self.remainders = Remainders(table)
        self._step: Iterator[None] = iter(())
        self._supply = Supply(table)
        self._strandings: list[Stranding] = []
        self.mean_card_mib = 1.0
        self.most_gpus = 1  # On one node.
        self._imagined: list[Kind] = []
        self._kinds: Sequence[Kind] = ()  # The mix's, and then the imagined ones.
        self._came = self._left = 0.0
        # What the counters stood at when each thing was last brought up to date.
        self._hardware = self._changes = -1
        self._priced = self._tabulated = self._pods = 0
        self._departures: int | None = None

    @property
    def churn(self) -> float:
        """From 0 in a cluster that only fills, to 1 where pods leave as fast as they come."""
        return min(1, self._left / max(1, self._came))

    @property
    def doubt(self) -> float:
        """From 0 to 1, how little the estimates of waste are to be trusted: under churn, or from only a few pods."""
        return max(self.churn, math.exp2(-self._mix.pods / _PODS_TO_LEARN))

    def catch_up(self, ledger: Ledger) -> None:
        mix = self._mix
        if self._hardware != self.table.hardware:
            self._survey(ledger)
        if self._changes != mix.changes:
            self._changes, self._kinds = mix.changes, [*mix.kinds, *self._imagined]
        self._supply.catch_up(self._kinds)
        if self._departures is not None:
            decay = _CHURN_DECAY ** (mix.pods - self._pods)
            self._came = self._came * decay + mix.pods - self._pods
            self._left = self._left * decay + ledger.departures - self._departures
        self._pods, self._departures = mix.pods, ledger.departures
        self._move_prices()
        if _due(self._tabulated, mix.pods, _PODS_PER_TABLE):
            self._strandings, self._tabulated = self._tabulate(ledger), mix.pods

    def stranded(self, request: Request, nodes: Indexes, gpus_before: Numbers, gpus_after: Numbers) -> Numbers:
        """For each option, how much more of its node's GPU will be left without CPU or memory."""
        gpus, growth = np.array([gpus_before, gpus_after]), np.zeros(len(nodes))
        hosts = (self.table.cpu_milli, request.cpu_milli), (self.table.host_memory_mib, request.host_memory_mib)
        for stranding, (free, asked) in zip(self._strandings, hosts, strict=False):
            before, after = stranding.at(gpus, free.take(nodes) - np.array([[0], [asked]]))
            growth += after - before
        return growth

    def supply_lost(self, request: Request, options: Options) -> Numbers:
        """For each option, the GPU that it puts out of each kind's reach, weighed by that kind's odds and rarity."""
        supply, kinds, learnt = self._supply, self._supply.kinds, len(self._mix.kinds)
        pods = np.full(len(kinds.gpus), _IMAGINED_PODS)
        pods[:learnt] = self._mix.cards[:learnt] / kinds.gpus[:learnt]
        pods[kinds.several] *= 1 + _CHURN_FACTOR * self.churn
        gpus = self._gpus(kinds)
        # How many times more GPU is free than the kind can use, with one pod more so that it stays finite.
        rarity = (self.table.free_gpus.sum() + 1) / (supply.total * gpus + np.maximum(gpus, 1))
        prices = pods / max(pods.sum(), 1e-9) * gpus * rarity**2
        return np.asarray(supply.lost(request, options) @ prices.astype(np.float32))

    def _move_prices(self) -> None:
        """Each decision does a part of a step, so that none takes long. Any that are owed are done at once."""
        pods = self._mix.pods
        every = _PODS_PER_STEP * (1 if self._priced < _MAX_STEPS * _PODS_PER_STEP else 3)
        if _due(self._priced, pods, every):
            owed = min(_MAX_STEPS, (pods - self._priced) // every - 1)
            for _ in chain(self._step, *(self.remainders.step(self._mix) for _ in range(owed))):
                pass
            self._step, self._priced = self.remainders.step(self._mix), pods
        next(self._step, None)

    def _gpus(self, kinds: Kinds) -> Numbers:
        return np.asarray(kinds.gpus * np.minimum(kinds.share(self.mean_card_mib), 1))

    def _survey(self, ledger: Ledger) -> None:
        table = self.table
        self.mean_card_mib = float(table.total_mib[table.on_sale].mean()) if table.on_sale.any() else 1.0
        self.most_gpus = max(1, ledger.largest.gpus)
        self.remainders.survey()
        shapes = sorted((shape for shape in ledger.shapes if shape.gpus > 1), key=lambda s: (-ledger.shapes[s], s))
        # Nine tenths of the CPU, since a node's own daemons take some.
        imagined = sorted({Kind(shape.gpus, 0, 100, 100, shape.cpu_milli * 9 // 10) for shape in shapes[:_MAX_SHAPES]})
        if imagined != self._imagined:
            self._imagined, self._changes, self._tabulated = imagined, -1, 0
        self._hardware = table.hardware

    def _tabulate(self, ledger: Ledger) -> list[Stranding]:
        """One table for CPU and one for memory, over the kinds that want one card, which fill a node's last gaps."""
        kinds, shapes = Kinds(self._mix.kinds, [""]), [shape for shape in ledger.shapes if shape.gpus]
        single = (kinds.gpus == 1).nonzero()[0]
        if not (len(single) and shapes):
            return []
        odds, gpus = self._mix.cards[single] + 1e-12, self._gpus(kinds)[single]
        most_cpu, most_memory, most_gpus = map(max, zip(*shapes, strict=True))
        return [
            Stranding(odds / odds.sum(), gpus, host[single], most_gpus, most)
            for host, most in ((kinds.cpu_milli, most_cpu), (kinds.host_memory_mib, most_memory))
        ]


def _due(last: int, now: int, every: int) -> bool:
    """While few pods have come each changes the mix a lot, so it is also due whenever their number has doubled."""
    return now - last >= min(every, max(1, last))
