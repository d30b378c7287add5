"""Adds up the terms, for a bounded number of options."""

from typing import NamedTuple

import numpy as np

from gpuslice.model.request import Request
from gpuslice.placement.default.mix import Mix
from gpuslice.placement.default.outlook import Outlook
from gpuslice.placement.ledger import Ledger
from gpuslice.placement.policy import Options, Policy, spaced
from gpuslice.placement.table import Numbers


class Weights(NamedTuple):
    """Found by trial. Half or twice any one of them moves allocation by a few tenths of a point."""

    remainders: float = 3
    stranding: float = 2
    tightness: float = 2
    # Small, since it only stands in for waste. It grows with the square of rarity, so it prevails where that matters.
    supply: float = 0.3
    balance: float = 2


# `supply` takes longest, so it sees at most this many options: half of them the best so far, and half evenly spaced.
_SHORTLISTED = 192
# Under churn a card that has been opened is seldom idle again, since each pod that leaves it is soon replaced.
_OPENING = 1
# A node that is nearly idle becomes so if it is left alone, and only such a node takes a pod that wants all its cards.
_REFILLING = 2
# And prices count for less by this part, since a gap may well widen before it is filled.
_PRICES_LOST = 2 / 3
# Tight fits keep refilling large cards with small pods while small cards stand idle. So under churn tightness fades as
# the largest cards grow dearer than the others, and is gone at this premium.
_FULL_PREMIUM = 1 / 3


class Default(Policy):
    # So that a decision takes about the same time on any cluster. The openb trace seldom has more that fit.
    sample_size = 384

    def __init__(self, weights: Weights | None = None) -> None:
        self._weights = weights or Weights()
        self._mix = Mix()
        self._outlook: Outlook | None = None

    def observe(self, request: Request) -> None:
        self._mix.observe(request)

    def costs(self, ledger: Ledger, request: Request, options: Options) -> list[Numbers]:
        table, weights = ledger.table, self._weights
        if self._outlook is None or self._outlook.table is not table:
            self._outlook = Outlook(table, self._mix)
        outlook = self._outlook
        outlook.catch_up(ledger)

        before, after = table.free.take(options.cards), options.free(table)
        on_node, taken = table.free_gpus.take(options.nodes), (before - after).sum(0)
        costs = weights.remainders * (1 - _PRICES_LOST * outlook.churn) * outlook.remainders.lost(options)
        costs += weights.stranding * outlook.stranded(request, options.nodes, on_node, on_node - taken)
        costs += weights.balance * (1 - outlook.churn) * taken
        if outlook.doubt > 1e-3:
            # Squares, so that the same share costs more of a larger gap.
            sizes = table.total_mib.take(options.cards) / outlook.mean_card_mib
            fading = min(1, outlook.remainders.premium / _FULL_PREMIUM)
            looseness = ((before**2 - after**2) * sizes).sum(0)
            costs += weights.tightness * outlook.doubt * (1 - outlook.churn * fading) * looseness
            spoilt = _OPENING * (before == 1).sum(0) + _REFILLING * taken * (on_node / outlook.most_gpus) ** 2
            costs += weights.tightness * outlook.churn * (1 - fading) * spoilt

        short = np.arange(len(costs))
        if len(short) > _SHORTLISTED:
            best = (costs + 1e-6 * on_node).argpartition(_SHORTLISTED // 2)[: _SHORTLISTED // 2]
            short = np.concatenate([best, spaced(len(costs), _SHORTLISTED // 2)])
        total = np.full(len(costs), np.inf)
        total[short] = costs[short] + weights.supply * outlook.supply_lost(request, options.only(short))
        # Rounded above the noise of single precision. Ties go to the fullest node, and then to the fullest cards.
        return [total.round(5), on_node, before.sum(0)]
