"""Installs conda-forge packages, with no conda on the machine: `python -m gpuslice.sandbox.conda INTO SCRATCH SPEC...`.

This is a process of its own because py-rattler sometimes crashes at exit after a good install.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def _install(into: Path, scratch: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        sources=["conda-forge"],
        specs=specs,
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, into, cache_dir=scratch / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # noqa: BLE001 - py-rattler's errors share no base class.
        sys.exit(str(error))
    os._exit(0)
