import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gpuslice.bundle import SIMDRIVER
from gpuslice.sandbox import simdriver
from tests.simdriver.clients import Host, generate

LIBRARIES = simdriver.library_folder(Path("/"))
PROBE = """
#include <dlfcn.h>
int main(void) {
    int (*cuda)(int) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
    int (*nvml)(void) = dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "nvmlInit_v2");
    return !cuda || !nvml || cuda(0) || nvml();
}
"""


@pytest.fixture
def rootfs(tmp_path: Path) -> Path:
    """An empty image, in a bundle whose name and configuration need a real JSON reader."""
    bundle = tmp_path / 'bündle "€"'
    (bundle / "rootfs").mkdir(parents=True)
    config = {"process": {"env": ['A="root":{"path":"/"}\\'], "root": {"path": "x"}}, "root": {"path": "rootfs"}}
    (bundle / "config.json").write_text(json.dumps(config, indent=1))
    return bundle / "rootfs"


def hook(rootfs: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    state = json.dumps({"annotations": {"bundle": "/"}, "pid": 1, "bundle": str(rootfs.parent)})
    command = [SIMDRIVER / "nvidia-cdi-hook", *arguments]
    return subprocess.run(command, input=state, capture_output=True, text=True, env={}, umask=0o077)


def put(source: str | Path, rootfs: Path, path: str | Path) -> None:
    target = rootfs / Path(path).relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def apply_edits(host: Host, rootfs: Path, library_folder: Path = LIBRARIES) -> None:
    """Do what a container runtime does with the spec, with copies in place of mounts."""

    def moved(text: str) -> str:
        return text.replace(str(LIBRARIES), str(library_folder))

    edits = json.loads(generate(host.root).stdout)["containerEdits"]
    for mount in edits["mounts"]:
        put(mount["hostPath"], rootfs, moved(mount["containerPath"]))
    for node in ("nvidiactl", "nvidia0"):
        (rootfs / "dev" / node).touch()
    for each in edits["hooks"]:
        result = hook(rootfs, *map(moved, each["args"][1:]))
        assert (result.returncode, result.stderr) == (0, "")


def test_an_image_without_a_c_library_gets_its_links(host: Host, rootfs: Path) -> None:
    for _ in range(2):
        apply_edits(host, rootfs)
    links = {path.name: str(path.readlink()) for path in rootfs.rglob("*") if path.is_symlink()}
    assert links == {
        "libcuda.so": "libcuda.so.1",
        "libcuda.so.1": "libcuda.so.580.95.05",
        "libnvidia-ml.so": "libnvidia-ml.so.1",
        "libnvidia-ml.so.1": "libnvidia-ml.so.580.95.05",
    }


def test_the_soname_goes_to_the_highest_version(rootfs: Path) -> None:
    for version in ("99.1", "580.95.05"):
        (rootfs / f"libcuda.so.{version}").touch()
    hook(rootfs, "update-ldcache", "--folder", "/")
    assert (rootfs / "libcuda.so.1").readlink() == Path("libcuda.so.580.95.05")


@pytest.mark.usefixtures("as_root")
@pytest.mark.parametrize("cache_format", ["new", "compat"])
def test_any_user_of_a_glibc_image_can_load_the_driver(host: Host, rootfs: Path, cache_format: str) -> None:
    # Both the C library and the driver go where the loader finds them only through the cache.
    subprocess.run(["gcc", "-o", rootfs / "probe", "-xc", "-", "-ldl"], input=PROBE, text=True, check=True)
    needs = subprocess.check_output(["ldd", rootfs / "probe", SIMDRIVER / "libcuda.so.1"], text=True)
    for path in re.findall(r"(/\S+) \(0x", needs):
        put(path, rootfs, path if "/ld-" in path else f"/opt/libc/{Path(path).name}")
    for name in ("libdl.so.2", "libm.so.6", "libpthread.so.0"):
        source = subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        put(source, rootfs, f"/opt/libc/{name}")
    (rootfs / "etc").mkdir()
    (rootfs / "etc/ld.so.conf").write_text("/opt/libc\ninclude /etc/ld.so.conf.d/*.conf\n")
    subprocess.run(["ldconfig", "-r", rootfs, "-c", cache_format], check=True)
    probe = ["chroot", "--userspec=65534:65534", rootfs, "/probe"]
    assert subprocess.run(probe).returncode == 1

    apply_edits(host, rootfs, Path("/opt/driver"))
    assert subprocess.run(probe).returncode == 0

    def cache() -> list[bytes]:
        listing = subprocess.check_output(["ldconfig", "-p", "-C", rootfs / "etc/ld.so.cache"])
        return [line for line in listing.splitlines() if b"=>" in line]

    ours = cache()
    subprocess.run(["ldconfig", "-r", rootfs], check=True)
    assert ours == cache()


@pytest.mark.parametrize("way_out", ["{outside}", "../../outside", "missing/../../../outside"])
@pytest.mark.parametrize("link", ["etc", "lib", "etc/ld.so.cache", "etc/ld.so.conf", "lib/libcuda.so"])
def test_an_images_links_never_lead_out_of_its_root(rootfs: Path, tmp_path: Path, link: str, way_out: str) -> None:
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    target = way_out.format(outside=outside)
    if "/" in link:
        (rootfs / link).parent.mkdir()
        target = str(Path("..", target, "kept"))
    (rootfs / link).symlink_to(target)
    (rootfs / "libcuda.so.5").touch()
    assert hook(rootfs, "create-symlinks", "--link", "libcuda.so.1::/lib/libcuda.so").returncode == 0
    assert hook(rootfs, "update-ldcache", "--folder", "/").returncode == 0
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("kept", "kept")]


@pytest.mark.parametrize("cache", [b"", b"ld.so-1.7.0\0" + b"\xff" * 60, b"glibc-ld.so.cache1.1" + b"\xff" * 60])
def test_a_damaged_cache_is_replaced(host: Host, rootfs: Path, cache: bytes) -> None:
    (rootfs / "etc").mkdir()
    (rootfs / "etc/ld.so.cache").write_bytes(cache)
    apply_edits(host, rootfs)
    assert f"{LIBRARIES}/libcuda.so.1\0".encode() in (rootfs / "etc/ld.so.cache").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["chmod"], "the commands are"),
        (["create-symlinks", "--folder=/lib"], "not defined: --folder"),
        (["create-symlinks", "--link=/lib/a"], "target::link"),
        (["create-symlinks", "--link=a::/loop/b"], "loop of links"),
        (["create-symlinks", "--link=a::/.."], "does not name a file"),
    ],
)
def test_a_bad_call_fails_with_its_reason(rootfs: Path, arguments: list[str], reason: str) -> None:
    (rootfs / "loop").symlink_to("/loop")
    result = hook(rootfs, *arguments)
    assert result.returncode == 1
    assert reason in result.stderr


def test_a_bundle_without_a_root_is_refused(rootfs: Path) -> None:
    (rootfs.parent / "config.json").write_text('{"root": {"path": "root')
    assert "has no root.path" in hook(rootfs, "update-ldcache").stderr
