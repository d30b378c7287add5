"""Finds a host's NVIDIA GPUs through NVML.

Standard library only, with ctypes in place of nvidia-ml-py, so that the GPU check can run this very code on a host
where nothing is installed. `python -m gpuslice.devices.nvml ROOT` prints the result as JSON. The agent calls it so,
because discovery under another root changes the process's root, and because a sick GPU can hang a call.
"""

import ctypes
import dataclasses
import json
import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

_LIBRARY = "libnvidia-ml.so.1"
_LIBRARY_FOLDERS = (f"/usr/lib/{platform.machine()}-linux-gnu", "/usr/lib64", "/usr/lib")
_NOT_SUPPORTED = 3
_UNKNOWN_BYTES = 2**64 - 1
_TEXT_BYTES = 96
_MIB = 1 << 20


class DriverUnavailable(Exception):
    """NVML is missing, or does not start."""


@dataclass(frozen=True)
class Card:
    uuid: str
    index: int
    model: str
    memory_mib: int  # What can be sold: the total less the driver's reserve.
    reserved_mib: int


@dataclass(frozen=True)
class Discovery:
    driver_version: str
    cards: list[Card]
    skipped: list[str]  # One reason for each card that cannot be shared.


class _Memory(ctypes.Structure):
    """nvmlMemory_v2_t."""

    _fields_ = [
        ("version", ctypes.c_uint),
        *((name, ctypes.c_ulonglong) for name in ("total", "reserved", "free", "used")),
    ]


class _Unusable(Exception):
    pass


class _Nvml:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.nvmlErrorString.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object, optional: bool = False) -> None:
        if not hasattr(self._library, name):
            raise _Unusable(f"this driver has no {name}; install driver 510 or later")
        status = getattr(self._library, name)(*arguments)
        if status and not (optional and status == _NOT_SUPPORTED):
            raise _Unusable(f"{name}: {self._library.nvmlErrorString(status).decode()}")

    def text(self, name: str, *arguments: object) -> str:
        buffer = ctypes.create_string_buffer(_TEXT_BYTES)
        self.call(name, *arguments, buffer, _TEXT_BYTES)
        return buffer.value.decode()


def discover(root: Path = Path("/")) -> Discovery:
    """List the cards of the driver under `root`. Any root but `/` becomes this process's root for good."""
    nvml = _Nvml(_load(root))
    count = ctypes.c_uint()
    try:
        nvml.call("nvmlInit_v2")
        version = nvml.text("nvmlSystemGetDriverVersion")
        nvml.call("nvmlDeviceGetCount_v2", ctypes.byref(count))
    except _Unusable as error:
        raise DriverUnavailable(str(error)) from error
    cards, skipped = [], []
    for index in range(count.value):
        try:
            cards.append(_read_card(nvml, index))
        except _Unusable as error:
            skipped.append(f"GPU {index}: {error}")
    nvml.call("nvmlShutdown")
    return Discovery(version, cards, skipped)


def _load(root: Path) -> ctypes.CDLL:
    try:
        if root == Path("/"):
            return ctypes.CDLL(_LIBRARY)
        # NVML must see the driver's own /dev and links, but the parts of glibc that it needs must match our libc.
        for part in ("libpthread.so.0", "libdl.so.2", "libm.so.6", "librt.so.1"):
            ctypes.CDLL(part)
        os.chroot(root)
        os.chdir("/")
        for folder in _LIBRARY_FOLDERS:
            if Path(folder, _LIBRARY).exists():
                return ctypes.CDLL(f"{folder}/{_LIBRARY}")
    except OSError as error:
        raise DriverUnavailable(str(error)) from error
    raise DriverUnavailable(f"{_LIBRARY} is in none of {', '.join(_LIBRARY_FOLDERS)}")


def _read_card(nvml: _Nvml, index: int) -> Card:
    handle = ctypes.c_void_p()
    nvml.call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(handle))
    mig, pending_mig, compute_mode = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint()
    nvml.call("nvmlDeviceGetMigMode", handle, ctypes.byref(mig), ctypes.byref(pending_mig), optional=True)
    if mig.value:
        raise _Unusable("it is in MIG mode")
    nvml.call("nvmlDeviceGetComputeMode", handle, ctypes.byref(compute_mode), optional=True)
    if compute_mode.value:
        raise _Unusable("its compute mode is not Default, so processes cannot share it")
    memory = _Memory(version=2 << 24 | ctypes.sizeof(_Memory))
    nvml.call("nvmlDeviceGetMemoryInfo_v2", handle, ctypes.byref(memory))
    if _UNKNOWN_BYTES in (memory.total, memory.reserved):
        raise _Unusable("the driver does not know its memory size")
    sellable_mib = (memory.total - memory.reserved) // _MIB
    return Card(
        uuid=nvml.text("nvmlDeviceGetUUID", handle),
        index=index,
        model=nvml.text("nvmlDeviceGetName", handle),
        memory_mib=sellable_mib,
        reserved_mib=memory.total // _MIB - sellable_mib,
    )


if __name__ == "__main__":
    try:
        print(json.dumps(dataclasses.asdict(discover(Path(sys.argv[1])))))
    except DriverUnavailable as unavailable:
        sys.exit(str(unavailable))
