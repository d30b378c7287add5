"""Best fit: the node with the least left afterwards, and then its fullest cards, which keeps large gaps whole."""

from collections.abc import Sequence

from gpuslice.model.request import Request
from gpuslice.placement.ledger import Ledger
from gpuslice.placement.policy import Cost, Option


class BestFit:
    def costs(self, ledger: Ledger, request: Request, options: Sequence[Option]) -> list[Cost]:
        # CPU and GPU weigh alike, each as a fraction of the largest node's. A node out of CPU strands its GPUs.
        most_cpu, most_gpus = (max(1, most) for most in ledger.largest)
        return [
            (round((host.cpu_milli - request.cpu_milli) / most_cpu + layout.free_gpus / most_gpus, 9), layout.slack)
            for _, host, _, layout in options
        ]
