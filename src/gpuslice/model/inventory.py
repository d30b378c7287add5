"""What a node has to offer."""

from typing import Annotated

import msgspec


class Gpu(msgspec.Struct, frozen=True):
    uuid: str
    index: int
    model: str
    memory_mib: Annotated[int, msgspec.Meta(ge=1)] = msgspec.field(name="memoryMiB")  # What can be sold.
    healthy: bool = True


class Machine(msgspec.Struct, frozen=True):
    """A node as placement sees it."""

    name: str
    cpu_milli: int
    host_memory_mib: int
    gpus: tuple[Gpu, ...] = ()
    closed: str = ""  # Why nothing may be placed on its GPUs now.
    slots: int = 0  # How many GPU containers its kubelet will take.
