"""Creates the two files that the limiter reads in a container. `docs/limiter.md` describes their formats.

Standard library only, because the GPU check imports this on hosts where nothing is installed.
"""

import contextlib
import os
import struct
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

LIBRARY_PATH = "/gpuslice/libgpuslice.so"
LIMITS_PATH = "/gpuslice/limits"
LEDGER_PATH = "/gpuslice/ledger"

MAX_GPUS = 64

_VERSION = 1
_UUID_BYTES = 64
_LIMITS_HEADER = struct.Struct("<8sQQ104x")
_LIMITS_ENTRY = struct.Struct(f"<{_UUID_BYTES}sQQ48x")
_LIMITS_BYTES = _LIMITS_HEADER.size + MAX_GPUS * _LIMITS_ENTRY.size
_LEDGER_HEADER = struct.Struct("<8sQ4080x")
_LEDGER_BYTES = _LEDGER_HEADER.size + 1024 * 4096


@dataclass(frozen=True)
class GpuLimit:
    uuid: str  # As NVML spells it: GPU-…
    memory_mib: int
    compute: int  # Percent; 0 for no guarantee.


def create_limits(path: Path, limits: Sequence[GpuLimit]) -> None:
    """Write a container's limits, unless the file exists. Raises ValueError for limits that it cannot hold."""
    if len(limits) > MAX_GPUS:
        raise ValueError(f"a container can have at most {MAX_GPUS} GPUs, not {len(limits)}")
    if len({limit.uuid for limit in limits}) < len(limits):
        raise ValueError("a GPU is listed twice")
    content = _LIMITS_HEADER.pack(b"GPUSLLIM", _VERSION, len(limits)) + b"".join(map(_pack, limits))
    _create(path, content, _LIMITS_BYTES, 0o644)


def create_ledger(path: Path) -> None:
    """Write an empty ledger that any user may update, unless the file exists."""
    _create(path, _LEDGER_HEADER.pack(b"GPUSLLED", _VERSION), _LEDGER_BYTES, 0o666)


def _pack(limit: GpuLimit) -> bytes:
    if not (0 < len(limit.uuid) < _UUID_BYTES and limit.uuid.isascii() and limit.uuid.isprintable()):
        raise ValueError(f"{limit.uuid!r} is not a GPU's UUID")
    if not 0 <= limit.memory_mib < 1 << 40:
        raise ValueError(f"{limit.memory_mib} MiB is not a GPU memory limit")
    if not 0 <= limit.compute <= 100:
        raise ValueError(f"compute must be from 0 to 100, not {limit.compute}")
    return _LIMITS_ENTRY.pack(limit.uuid.encode(), limit.memory_mib << 20, limit.compute)


def _create(path: Path, start: bytes, size: int, mode: int) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:
        draft.write(start)
        draft.truncate(size)
        os.fchmod(draft.fileno(), mode)
        os.fsync(draft.fileno())
        # Unlike a rename, a link never replaces the inode that a running container has mounted and mapped.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
