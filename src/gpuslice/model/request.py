"""What a pod asks for, whatever dialect it was written in."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

Role = Literal["init", "sidecar", "app"]

MAX_GPUS_PER_CONTAINER = 64
MAX_GPU_CONTAINERS = 32


class Need(NamedTuple):
    """One container's request. The amounts apply to each of its GPUs."""

    container: str
    role: Role = "app"
    gpus: int = 1
    memory_mib: int = 0
    memory_percent: int = 0  # In place of memory_mib.
    compute: int = 0

    def memory_on(self, card_mib: int) -> int:
        # Rounded down, so that percents which add up to 100 fit one card.
        return self.memory_mib or max(1, card_mib * self.memory_percent // 100)

    @property
    def whole(self) -> bool:
        return self.memory_percent == 100 and self.compute == 100


class Request(msgspec.Struct, frozen=True):
    """A pod's request. `needs` has its GPU containers in the order they start, and may be empty."""

    needs: tuple[Need, ...] = ()
    cpu_milli: int = 0
    host_memory_mib: int = 0
    models: frozenset[str] = frozenset()  # Empty allows any.
    owner: str = ""  # Pods of one owner go apart when nothing else decides.


def phases(roles: Sequence[Role]) -> list[list[int]]:
    """The sets of containers that run at the same time, as indexes into `roles`, which is in starting order.

    Each init container runs beside the sidecars declared before it. Then all sidecars and app containers run together.
    """
    result: list[list[int]] = []
    lasting: list[int] = []
    for index, role in enumerate(roles):
        if role == "init":
            result.append([*lasting, index])
        else:
            lasting.append(index)
    return [*result, lasting]
