import pytest

from tests.simdriver.clients import MIB, UUIDS, Host

LIST_UUIDS = """
    import uuid
    started = error(cu.cuInit(0))
    if started != "SUCCESS":
        say(started)
    else:
        for device in range(ok(cu.cuDeviceGetCount())):
            say(f"GPU-{uuid.UUID(bytes=ok(cu.cuDeviceGetUuid(device)).bytes)}")
"""


def test_a_probe_learns_what_the_card_is(host: Host) -> None:
    host.install("2xH100", reserved_mib=500)
    assert host.run("""
        say([ok(cu.cuDriverGetVersion()), error(cu.cuDeviceGetCount()), error(cu.cuInit(0))])
        device = ok(cu.cuDeviceGet(1))
        say([ok(cu.cuDeviceGetName(64, device)).split(b"\\0")[0].decode(), ok(cu.cuDeviceTotalMem(device))])
        names = "COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT", "WARP_SIZE"
        say([ok(cu.cuDeviceGetAttribute(cu.CUdevice_attribute[f"CU_DEVICE_ATTRIBUTE_{n}"], device)) for n in names])
        bus_id = ok(cu.cuDeviceGetPCIBusId(16, device)).split(b"\\0")[0]
        say([int(ok(cu.cuDeviceGetByPCIBusId(form))) for form in (bus_id, bus_id[5:], bus_id[:-2])])
        failure = cu.cuDeviceGet(2)[0]
        say([ok(cu.cuGetErrorName(failure)).decode(), ok(cu.cuGetErrorString(failure)).decode()])
    """) == [
        [13000, "NOT_INITIALIZED", "SUCCESS"],
        ["NVIDIA H100 80GB HBM3", 81559 * MIB],
        [9, 0, 132, 32],
        [1, 1, 1],
        ["CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"],
    ]


@pytest.mark.parametrize(
    ("variable", "seen"),
    [
        ("2,0", [UUIDS[2], UUIDS[0]]),
        (f"{UUIDS[1]},{UUIDS[2][:9]}", [UUIDS[1], UUIDS[2]]),
        ("1,7,0", [UUIDS[1]]),
        ("", ["NO_DEVICE"]),
        ("-1", ["NO_DEVICE"]),
        ("GPU-", ["NO_DEVICE"]),
        (f"0,{UUIDS[0]}", ["INVALID_DEVICE"]),
    ],
)
def test_cuda_visible_devices_selects_and_orders_cards(host: Host, variable: str, seen: list[str]) -> None:
    host.install("3xT4")
    assert host.run(LIST_UUIDS, CUDA_VISIBLE_DEVICES=variable) == seen


def test_a_card_without_a_device_node_cannot_be_reached(host: Host) -> None:
    (host.root / "dev/nvidia1").unlink()
    assert host.run(LIST_UUIDS) == [UUIDS[1]]
    assert host.run(LIST_UUIDS, CUDA_VISIBLE_DEVICES=UUIDS[0]) == ["NO_DEVICE"]


def test_cuda_order_can_differ_from_bus_order(host: Host) -> None:
    host.install(reversed_cuda_order=True)
    assert host.run(LIST_UUIDS) == [UUIDS[1], UUIDS[0]]
    assert host.run(LIST_UUIDS, CUDA_DEVICE_ORDER="PCI_BUS_ID") == UUIDS[:2]


def test_a_lost_card_fails_its_users_and_is_hidden_from_new_ones(host: Host) -> None:
    client = host.start("start(); say(1); pause(); say(error(cu.cuMemAlloc(MIB)))")
    client.hear()
    host.install(lost=[0])
    client.resume()
    assert client.hear() == "UNKNOWN"
    assert host.run(LIST_UUIDS) == [UUIDS[1]]
