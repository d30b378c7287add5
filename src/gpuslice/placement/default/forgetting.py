"""How fast the mix forgets: slowly while the pods stay alike, and quickly once the latest ones differ from it."""

import math
from collections.abc import Sequence

import numpy as np

from gpuslice.placement.kinds import Kind

# Half-lives, in pods. The long one sees a kind that is one in a thousand. Under the short one a mix of many sizes
# swaps its kinds often, and each swap takes a pass over every card, so it is used only while the mix changes.
_SLOWLY, _QUICKLY = math.exp2(-1 / 5000), math.exp2(-1 / 100)
_STANDARD_ERRORS = 3  # Chance alone seldom puts the latest pods this far from the rest.


class Forgetting:
    """Compares what the latest pods ask for on average with what all the remembered ones do."""

    def __init__(self) -> None:
        self._decay = _SLOWLY
        # Decaying sums of pods, MiB, percents of memory and percents of compute.
        self._latest, self._remembered, self._squares = np.zeros((3, 4))

    def decay(self, pod: Sequence[Kind]) -> float:
        """Hear of a pod's containers, and say what part of each count outlasts it."""
        if not pod:
            return _SLOWLY
        each = ((k.gpus * k.memory_mib, k.gpus * k.memory_percent, k.gpus * k.compute) for k in pod)
        asked = np.array([1, *map(sum, zip(*each, strict=True))], float)
        self._latest = self._latest * _QUICKLY + asked
        self._remembered = self._remembered * self._decay + asked
        self._squares = self._squares * self._decay + asked**2
        mean = self._remembered / self._remembered[0]
        variance = self._squares / self._remembered[0] - mean**2
        # A decaying mean is as steady as a plain one over twice as many pods. Whole units keep rounding from counting.
        chance = np.maximum(variance, 1) / (2 * self._latest[0])
        differs = (self._latest / self._latest[0] - mean) ** 2 > _STANDARD_ERRORS**2 * chance
        self._decay = _QUICKLY if differs.any() else _SLOWLY
        return self._decay
