import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuslice.sandbox import simdriver
from tests.simdriver.clients import UUIDS, Host


def install_command(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "gpuslice.sandbox.simdriver", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, umask=0o077)


def test_the_command_installs_a_driver_that_any_user_can_use(tmp_path: Path) -> None:
    assert install_command(tmp_path, "node-1", "1xT4").returncode == 0
    assert simdriver.used_bytes(tmp_path) == {UUIDS[0]: 0}
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "dev").iterdir()} == {0o666}
    assert {path.stat().st_mode & 0o777 for path in simdriver.library_folder(tmp_path).iterdir()} == {0o755}


@pytest.mark.parametrize("arguments", [["root", "node-1", "2xV100"], ["root", "node-1"], ["file", "node-1", "1xT4"]])
def test_the_command_refuses_bad_input_in_one_line(tmp_path: Path, arguments: list[str]) -> None:
    (tmp_path / "file").touch()
    result = install_command(tmp_path / arguments[0], *arguments[1:])
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)


def test_installing_again_leaves_running_programs_their_memory(host: Host) -> None:
    client = host.start("start(); ok(cu.cuMemAlloc(100 * MIB)); say(1); pause(); say(used_mib())")
    client.hear()
    host.install()
    assert host.used_mib() == [100, 0]
    client.resume()
    assert client.hear() == 100


def test_an_outdated_library_is_replaced_and_not_written_over(host: Host) -> None:
    library = (simdriver.library_folder(host.root) / "libcuda.so").resolve()
    library.write_text("older")
    with library.open() as in_use:
        host.install()
        assert in_use.read() == "older"
    assert library.read_bytes().startswith(b"\x7fELF")


def test_a_damaged_state_file_is_no_driver_until_the_next_install(host: Host) -> None:
    os.truncate(host.root / "dev/nvsim-state", 100)
    assert host.run("say(error(cu.cuInit(0))); say(nvml_error(nvml.nvmlInit))") == ["NO_DEVICE", "DriverNotLoaded"]
    host.install()
    host.run("start()")


def test_cards_that_are_gone_lose_their_device_nodes(host: Host) -> None:
    host.install("1xT4")
    assert [path.name for path in host.root.glob("dev/nvidia[0-9]*")] == ["nvidia1"]


def test_a_switch_for_a_card_that_does_not_exist_is_refused(host: Host) -> None:
    with pytest.raises(ValueError, match="no card 2"):
        host.install(lost=[2])
