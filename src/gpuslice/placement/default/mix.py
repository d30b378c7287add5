"""What has been asked for lately, in a bounded number of kinds."""

from random import Random

import numpy as np

from gpuslice.model.request import Request
from gpuslice.placement.default.forgetting import Forgetting
from gpuslice.placement.kinds import Kind, kinds_of

# A decision takes time in proportion. This many see a kind that is one percent of the demand, among any others.
MAX_KINDS = 128


class Mix:
    """Exact while there are few kinds. Past that, a fair sample of them (Ting's unbiased space saving)."""

    def __init__(self) -> None:
        self.kinds: list[Kind] = []  # A kind keeps its place until another takes it over.
        self.cards = np.zeros(MAX_KINDS)  # For each, the cards that such pods have asked for, whole or in part.
        self.pods = 0
        self.changes = 0  # To `kinds`.
        self._places: dict[Kind, int] = {}
        self._random = Random(0)
        self._forgetting = Forgetting()

    def observe(self, request: Request) -> None:
        self.pods += 1
        kinds = kinds_of(request)
        self.cards *= self._forgetting.decay(kinds)
        for kind in kinds:
            if kind not in self._places and len(self.kinds) < MAX_KINDS:
                self._places[kind] = len(self.kinds)
                self.kinds.append(kind)
                self.changes += 1
            place = self._places[kind] if kind in self._places else int(self.cards.argmin())
            self.cards[place] += kind.gpus
            # A stranger is counted with the rarest kind, and gives it its name with odds in proportion to its part.
            if kind not in self._places and self._random.random() * self.cards[place] < kind.gpus:
                del self._places[self.kinds[place]]
                self.kinds[place], self._places[kind] = kind, place
                self.changes += 1
