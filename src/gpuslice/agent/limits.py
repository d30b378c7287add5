"""Holds a container to its grants. Today that means the preloaded limiter and its two files."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from gpuslice.agent.cdi import ContainerEdits, bind_mount
from gpuslice.agent.files import write_atomically
from gpuslice.devices import limiter_files
from gpuslice.model.allocation import Grant


class Limits:
    def __init__(self, library: Path, install_folder: Path, pods_folder: Path) -> None:
        """Both folders must have the same path on the host as they have for us."""
        install_folder.mkdir(parents=True, exist_ok=True)
        content = library.read_bytes()
        # Named by content, so that an upgrade never touches a library that running containers have mapped.
        self._library = install_folder / f"libgpuslice-{hashlib.sha256(content).hexdigest()[:16]}.so"
        self._preload = install_folder / "ld.so.preload"
        for path, wanted in ((self._library, content), (self._preload, f"{limiter_files.LIBRARY_PATH}\n".encode())):
            if not path.exists():
                write_atomically(path, wanted)
        pods_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._pods_folder = pods_folder

    def apply(self, pod_uid: str, container: str, grants: Sequence[Grant]) -> ContainerEdits:
        folder = self._pods_folder / pod_uid / container
        folder.mkdir(parents=True, exist_ok=True)
        limits = [limiter_files.GpuLimit(grant.uuid, grant.memory_mib, grant.compute) for grant in grants]
        limiter_files.create_limits(folder / "limits", limits)
        limiter_files.create_ledger(folder / "ledger")
        mounts = [
            bind_mount(self._library, limiter_files.LIBRARY_PATH),
            bind_mount(folder / "limits", limiter_files.LIMITS_PATH),
            bind_mount(folder / "ledger", limiter_files.LEDGER_PATH, writable=True),
            bind_mount(self._preload, "/etc/ld.so.preload"),
        ]
        return {"mounts": list(mounts)}

    def remove(self, pod_uid: str) -> None:
        if (self._pods_folder / pod_uid).exists():
            shutil.rmtree(self._pods_folder / pod_uid)
