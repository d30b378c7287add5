"""The sandbox's cgroups.

Nodes always use the unified (v2) hierarchy, which a cgroup v1 host has too, in a subtree of the cgroup that we were
started in. The subtree gets no controllers. So the host's limits stay as they are and go on holding for the whole
sandbox, and one arrangement serves both kinds of host. The price is that pods' CPU and memory limits are not enforced.
"""

from pathlib import Path

from gpuslice.sandbox.errors import run
from gpuslice.sandbox.plan import Folder

_OWN_MOUNT = "/sys/fs/cgroup"


def create(folder: Folder) -> Path:
    """Make the subtree. Call it only in the sandbox's own mount namespace."""
    mount = _unified_mount()
    if mount is None:
        run("mount", "-t", "cgroup2", "none", _OWN_MOUNT)
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = next(line.removeprefix("0::") for line in lines if line.startswith("0::"))
    subtree = Path(own.lstrip("/"), folder.tag)
    folder.cgroup.write_text(str(subtree))
    path = Path(mount or _OWN_MOUNT) / subtree
    path.mkdir(exist_ok=True)
    return path


def remove(folder: Folder) -> None:
    """Remove the subtree, once its processes have gone."""
    if not folder.cgroup.exists() or not folder.cgroup.read_text().endswith(folder.tag):
        return
    mount = _unified_mount()
    script = 'if [ -d "$1" ]; then find "$1" -type d -delete; fi'
    if mount is None:
        script = f"mount -t cgroup2 none {_OWN_MOUNT} && {script}"
    run("unshare", "--mount", "sh", "-c", script, "sh", Path(mount or _OWN_MOUNT, folder.cgroup.read_text()))


def _unified_mount() -> str | None:
    # An existing mount must be used where there is one: mounting again would reset the host's mount options.
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return next((place for _, place, kind, *_ in mounts if kind == "cgroup2"), None)
