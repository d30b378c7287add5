"""The policies, by the names that the chart and `gpuslice simulate` take."""

from collections.abc import Callable, Mapping

from gpuslice.placement.bestfit import BestFit
from gpuslice.placement.policy import Policy

POLICIES: Mapping[str, Callable[[], Policy]] = {"bestfit": BestFit}
DEFAULT_POLICY = "bestfit"
