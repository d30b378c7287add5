"""Prepares a host for the checks: finds its GPU, builds the limiter, and makes slices."""

import json
import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gpuslice
from gpuslice.devices.limiter_files import LIMITS_PATH, GpuLimit, create_ledger, create_limits
from gpuslice.devices.nvml import Card, Discovery

from .process import MIB, OUT, Failed, Process, run

SLICE_MIB = 2048
# Room for two contexts and for going past the slice, so that a refusal can only be the limiter's.
_NEEDED_MIB = 2 * SLICE_MIB + 1024

_IMPORT_PATH = (Path(gpuslice.__file__).parents[1], Path(__file__).resolve().parents[2])
_BUILD = "import pathlib, sys, native.build; native.build.build('limiter', pathlib.Path(sys.argv[1]), sys.argv[2:])"
# PyTorch's other allocators use calls that the limiter does not count yet.
_UNWANTED = ("GPUSLICE_LIMITS", "GPUSLICE_LEDGER", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


@dataclass(frozen=True)
class Host:
    folder: Path
    compiler: list[str]
    limiter: Path
    card: Card

    def new_slice(self) -> dict[str, str]:
        """The environment of a container that has a fresh slice of the card."""
        files = Path(tempfile.mkdtemp(dir=self.folder))
        create_limits(files / "limits", [GpuLimit(self.card.uuid, SLICE_MIB, 0)])
        create_ledger(files / "ledger")
        return bare_environment() | {
            "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {self.limiter}".strip(),
            "GPUSLICE_LIMITS": str(files / "limits"),
            "GPUSLICE_LEDGER": str(files / "ledger"),
        }


def bare_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _UNWANTED}


def _run_python(*arguments: str | Path) -> str:
    environment = bare_environment() | {"PYTHONPATH": os.pathsep.join(map(str, _IMPORT_PATH))}
    return run([sys.executable, *arguments], environment)


def discover() -> Discovery:
    """Run discovery as the agent does: in a process of its own."""
    found = json.loads(_run_python("-m", "gpuslice.devices.nvml", "/"))
    return Discovery(found["driver_version"], [Card(**card) for card in found["cards"]], found["skipped"])


def prepare(folder: Path, discovery: Discovery) -> Host:
    if Path(LIMITS_PATH).exists():
        raise Failed(f"{LIMITS_PATH} exists and would override the check's slices; run it outside a gpuslice slice")
    card = _first_cuda_card(discovery)
    compiler = shlex.split(os.environ.get("CC", "")) or [*filter(shutil.which, ("cc", "gcc", "clang"))][:1]
    if not compiler:
        raise Failed("there is no C compiler; install gcc, or set CC")
    _run_python("-c", _BUILD, folder, *compiler)
    return Host(folder, compiler, folder / "libgpuslice.so", card)


def _first_cuda_card(discovery: Discovery) -> Card:
    with Process(bare_environment()) as process:
        uuid = process.use_device().device_uuid()
        free_mib = process.must("cuMemGetInfo_v2", OUT, OUT)[0] // MIB
    card = next((card for card in discovery.cards if card.uuid == uuid), None)
    if card is None:
        raise Failed(f"discovery does not offer CUDA's device 0, {uuid}; choose another with CUDA_VISIBLE_DEVICES")
    if free_mib < _NEEDED_MIB:
        raise Failed(
            f"GPU {card.index} has {free_mib} MiB free and the check needs {_NEEDED_MIB}; "
            "choose another with CUDA_VISIBLE_DEVICES"
        )
    return card
