import pytest

from tests.simdriver.clients import MIB, UUIDS, Host


def test_nvml_describes_the_cards(host: Host) -> None:
    host.install("2xA100-40GB")
    assert host.run(f"""
        nvml.nvmlInit()
        say([nvml.nvmlSystemGetDriverVersion(), nvml.nvmlSystemGetCudaDriverVersion(), nvml.nvmlDeviceGetCount()])
        card = nvml.nvmlDeviceGetHandleByUUID("{UUIDS[1]}")
        for name in "Index", "MinorNumber", "Name", "UUID", "CudaComputeCapability", "ComputeMode", "MigMode":
            say(getattr(nvml, f"nvmlDeviceGet{{name}}")(card))
        say([nvml.nvmlDeviceGetPciInfo(card).busId, nvml.nvmlDeviceGetUtilizationRates(card).gpu])
    """) == [
        ["580.95.05", 13000, 2],
        *(1, 0, "NVIDIA A100-SXM4-40GB", UUIDS[1], [8, 0], 0, [0, 0]),
        ["00000000:22:00.0", 0],
    ]


def test_nvml_works_until_the_last_shutdown(host: Host) -> None:
    assert host.run("""
        for step in nvml.nvmlInit, nvml.nvmlInit, nvml.nvmlShutdown, nvml.nvmlShutdown:
            step()
            say(nvml_error(nvml.nvmlDeviceGetCount))
    """) == [None, None, None, "Uninitialized"]


def test_nvml_follows_device_nodes_and_not_cuda_visible_devices(host: Host) -> None:
    (host.root / "dev/nvidia1").unlink()
    code = f"""
        nvml.nvmlInit()
        say([nvml.nvmlDeviceGetCount(), nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetHandleByIndex(0))])
        say(nvml_error(nvml.nvmlDeviceGetHandleByUUID, "{UUIDS[0]}"))
    """
    assert host.run(code, CUDA_VISIBLE_DEVICES="") == [[1, UUIDS[1]], "NotFound"]


def test_nvml_shows_the_memory_of_live_processes_and_the_reserve(host: Host) -> None:
    host.install(reserved_mib=300)
    holder = host.start("start(); ok(cu.cuMemAlloc(100 * MIB)); say(1); pause()")
    holder.hear()
    host.run("start(); ok(cu.cuMemAlloc(50 * MIB))")
    assert host.run("""
        nvml.nvmlInit()
        card = nvml.nvmlDeviceGetHandleByIndex(0)
        old, new = nvml.nvmlDeviceGetMemoryInfo(card), nvml.nvmlDeviceGetMemoryInfo(card, nvml.nvmlMemory_v2)
        say([size / MIB for size in (old.total, old.used, old.free)])
        say([size / MIB for size in (new.total, new.reserved, new.used, new.free)])
        say([[each.pid, each.usedGpuMemory] for each in nvml.nvmlDeviceGetComputeRunningProcesses(card)])
        say(nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(1)))
    """) == [[1324, 400, 924], [1324, 300, 100, 924], [[holder.process.pid, 100 * MIB]], []]


def test_a_switch_affects_only_its_own_card(host: Host) -> None:
    host.install("4xT4", lost=[0], no_memory_query=[1], mig=[2], exclusive=[3])
    assert host.run("""
        nvml.nvmlInit()
        say(nvml_error(nvml.nvmlDeviceGetHandleByIndex, 0))
        for card in map(nvml.nvmlDeviceGetHandleByIndex, (1, 2, 3)):
            mig = nvml_error(nvml.nvmlDeviceGetMigMode, card) or nvml.nvmlDeviceGetMigMode(card)
            say([nvml_error(nvml.nvmlDeviceGetMemoryInfo, card), mig, nvml.nvmlDeviceGetComputeMode(card)])
    """) == ["GpuIsLost", ["NotSupported", "NotSupported", 0], [None, [1, 1], 0], [None, "NotSupported", 3]]


@pytest.mark.usefixtures("as_root")
def test_nvml_works_inside_the_bare_driver_root(host: Host) -> None:
    code = """
        from pathlib import Path
        from gpuslice.devices.nvml import discover
        say([[card.uuid, card.memory_mib] for card in discover(Path(os.environ["ROOT"])).cards])
    """
    assert host.run(code, ROOT=str(host.root), NVSIM_DEV="", LD_LIBRARY_PATH="") == [[[u, 1024] for u in UUIDS[:2]]]
