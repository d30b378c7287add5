"""What the rest of a card is worth, given who will compete for it.

Each kind of share has a price, and a gap is worth the dearest set of shares that it holds. If every gap in the cluster
took its dearest set, some kinds would be taken more often than they are asked for, and some less. So the prices of the
first fall and those of the second rise, a little at each step, until the gaps take the kinds in the mix's proportions.
Those are the dual prices of the linear program that packs the most of that mix into the cluster as it stands.

On each size of card, gaps and shares are cells of a grid of memory by compute. Prices are in percent of the largest.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpuslice.placement.default.mix import MAX_KINDS, Mix
from gpuslice.placement.kinds import Kind, Kinds
from gpuslice.placement.policy import Options
from gpuslice.placement.table import Indexes, Numbers, Table

_MAX_SIZES = 6  # Sizes of card past the commonest go by the nearest of those.
# Memory goes in steps of 1 % and compute in steps of 5 %, since people ask for any memory but for round compute.
_ROWS, _WIDTH = 101, 21
_CELLS = _ROWS * _WIDTH
_MEMORY, _COMPUTE = np.divmod(np.arange(_CELLS), _WIDTH)
# A set that is cheaper by this much is e times less likely to be taken, so that demand answers smoothly to price.
# It is under one percent, to tell apart sizes that are one apart. Any lower, the odds could overflow.
_SOFTNESS = 0.7
# A step, in units of the softness, closes half of a shortfall, since the prices that it answers to move as well.
_PACE, _LONGEST_STEP = 0.5, 1.0
# No share costs more than this many times its size. Then a card is worth at most 400, and its odds fit a float.
_DEAREST, _LEAST_PRICE = 2, -50


class Remainders:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._prices = np.zeros(MAX_KINDS)
        self._priced: list[Kind] = []
        self._sizes = np.zeros(0)
        self.survey()

    def survey(self) -> None:
        """Take in the sizes of the cards."""
        found = np.unique_counts(self._table.total_mib[self._table.on_sale])
        # Foreign processes make cards of one model differ a little, so a size stands for those within a tenth of it.
        common: list[float] = []
        for mib in found.values[(-found.counts).argsort(kind="stable")].tolist():
            if len(common) < _MAX_SIZES and all(abs(mib / other - 1) > 0.1 for other in common):
                common.append(mib)
        sizes = np.array(sorted(common) or [1.0])
        self._size_of = np.sqrt(sizes[1:] * sizes[:-1]).searchsorted(self._table.total_mib)
        if len(sizes) != len(self._sizes):
            self._worth = np.outer(sizes / sizes[-1], _MEMORY)  # Of a gap, by size of card and cell.
        self._sizes = sizes

    @property
    def premium(self) -> float:
        """From 0 to 1, how much less a MiB is worth on the cheapest idle card than on the largest."""
        per_mib = self._worth[:, -1] / self._sizes
        return min(1, float(1 - per_mib.min() / per_mib[-1])) if per_mib[-1] > 0 else 0

    def lost(self, options: Options) -> Numbers:
        """For each option, the worth that its cards lose, in average cards."""
        table, cards = self._table, options.cards
        memory = np.array([table.mib.take(cards), options.mib]) / table.total_mib.take(cards)
        compute = np.array([table.compute.take(cards), options.compute]) / table.total_compute.take(cards)
        before, after = self._worth.take(self._size_of.take(cards) * _CELLS + _cells(memory, compute))
        return np.asarray((before - after).sum(0) * self._sizes[-1] / self._sizes.mean() / 100)

    def step(self, mix: Mix) -> Iterator[None]:
        """Move the prices once. That takes a millisecond for each size of card, so it yields between them."""
        listed = list(mix.kinds)
        kinds = Kinds(listed, [""])
        # Memory is rounded up. Compute is rounded down, or its coarse steps would rule out sets that do fit.
        memory = np.ceil(100 * (kinds.memory_mib / self._sizes[:, None] + kinds.memory_fraction) - 1e-3).clip(1) / 100
        asked = (memory[-1] <= 1).nonzero()[0]
        if not len(asked):
            return
        memory, compute = (
            memory[:, asked],
            np.floor(kinds.compute[asked].astype(float) / 100 * (_WIDTH - 1) + 1e-4) / (_WIDTH - 1),
        )
        fits, cells = memory <= 1, _cells(memory.clip(max=1), compute)
        # A kind's bulk is what it takes of the card that it wastes least of.
        bulks = np.where(fits, 100 * np.maximum(memory, compute) * self._sizes[:, None] / self._sizes[-1], np.inf).min(
            0
        )
        demand, gaps = mix.cards[asked] + 1e-12, self._gaps()
        demand /= demand.sum()
        # A new kind starts at the least that it would take from an idle card, and lower if it is rare.
        opening = np.where(fits, self._worth[:, -1:] - np.take_along_axis(self._worth[:, ::-1], cells, 1), np.inf)
        known = [n < len(self._priced) and self._priced[n] == listed[n] for n in asked]
        prices = np.where(known, self._prices[asked], opening.min(0) + _SOFTNESS * np.log(demand))
        # Only relative prices matter, so the mean price is kept at the mean bulk.
        prices = (prices - (prices @ demand / (bulks @ demand) - 1) * bulks).clip(_LEAST_PRICE, _DEAREST * bulks)
        odds, taken, worth = np.exp(prices / _SOFTNESS), np.full(len(asked), 1e-200), self._worth.copy()
        for size, own in enumerate(fits):
            yield
            worth[size], times = _fill(gaps[size], cells[size, own], odds[own])
            taken[own] += times
        shortfall = np.log(demand / (bulks @ demand) * (taken @ bulks) / taken)
        self._prices[asked] = prices + _SOFTNESS * (_PACE * shortfall).clip(-_LONGEST_STEP, _LONGEST_STEP)
        self._priced = listed
        if worth.shape == self._worth.shape:  # Or else the cards have changed meanwhile.
            self._worth = worth

    def _gaps(self) -> Numbers:
        """How many cards there are of each size in each cell, with one more idle, so that every kind fits somewhere."""
        table = self._table
        cells = self._size_of * _CELLS + _cells(table.mib / table.total_mib, table.compute / table.total_compute)
        gaps = np.bincount(cells[table.on_sale], minlength=self._worth.size).reshape(self._worth.shape)
        gaps[:, -1] += 1
        return gaps


def _cells(memory: Numbers, compute: Numbers) -> Indexes:
    """From fractions of a card, rounded down."""
    rows, columns = (np.maximum(part, 0) + 1e-4 for part in (memory * (_ROWS - 1), compute * (_WIDTH - 1)))
    return np.asarray(rows.astype(np.intp) * _WIDTH + columns.astype(np.intp))


def _fill(gaps: Numbers, shares: Indexes, odds: Numbers) -> tuple[Numbers, Numbers]:
    """The worth of a gap in each cell, and how many of each share the gaps would take."""
    cells, cell_of = np.unique(shares, return_inverse=True)
    together = np.bincount(cell_of, odds)
    most = np.exp(_DEAREST * np.maximum(_MEMORY[cells], _COMPUTE[cells] * 100 / (_WIDTH - 1)) / _SOFTNESS)
    odds = odds * np.minimum(1, most / together)[cell_of]
    kernel = _kernel(cells, np.minimum(most, together))
    fillings = _spread(kernel, np.ones(_CELLS))
    # The same sum backwards gives how often the filling of some gap passes through each cell.
    passing = _spread(kernel, (gaps / fillings)[::-1])[::-1]
    return _SOFTNESS * np.log(fillings), odds * _overlaps(passing, fillings, cells)[cell_of]


def _kernel(cells: Indexes, odds: Numbers) -> Numbers:
    """The matrix that gives a row of the grid from all the rows before it, the nearest last."""
    grid = np.zeros((_ROWS, 2 * _WIDTH - 1))
    grid[_ROWS - 1 - _MEMORY[cells], _WIDTH - 1 - _COMPUTE[cells]] = odds
    return sliding_window_view(grid[:-1], _WIDTH, 1)[:, ::-1].swapaxes(0, 1).reshape(_WIDTH, -1)


def _spread(kernel: Numbers, start: Numbers) -> Numbers:
    """Solves x(cell) = start(cell) + the sum over sizes of odds(size) x(cell - size), row by row.

    From all ones, that is the summed odds of the sequences of shares that fit each gap.
    """
    result = start.copy()
    for done in range(_WIDTH, _CELLS, _WIDTH):
        result[done : done + _WIDTH] += kernel[:, -done:] @ result[:done]
    return result


def _overlaps(passing: Numbers, fillings: Numbers, sizes: Indexes) -> Numbers:
    """For each size, the sum over cells of passing(cell) fillings(cell - size)."""
    above, below = passing.reshape(_ROWS, _WIDTH), fillings.reshape(_ROWS, _WIDTH)
    shifted = np.pad(above, ((0, _ROWS), (0, _WIDTH))).ravel()
    flat = np.pad(below, ((0, 0), (0, _WIDTH))).ravel()
    starts = _MEMORY[sizes] * 2 * _WIDTH + _COMPUTE[sizes]
    return np.array([shifted[start : start + len(flat)] @ flat for start in starts])
