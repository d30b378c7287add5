from tests.simdriver.clients import Client, Host


def test_large_blocks_take_whole_pages_and_small_ones_share(host: Host) -> None:
    assert host.run("""
        start()
        large = ok(cu.cuMemAlloc(2 * MIB + 1))
        say(used_mib())
        small = [ok(cu.cuMemAlloc(1000)) for _ in range(2049)]
        say(used_mib())
        for block in [large, *small[1:]]:
            ok(cu.cuMemFree(block))
        say(used_mib())
    """) == [4, 8, 2]


def test_pitched_and_managed_blocks_are_charged_in_full(host: Host) -> None:
    assert host.run("""
        start()
        say([ok(cu.cuMemAllocPitch(4, 20480, 4))[1], used_mib()])
        ok(cu.cuMemAllocManaged(6 * MIB, 1))
        say(used_mib())
    """) == [[512, 10], 16]


def test_live_blocks_never_overlap_and_freed_addresses_come_back(host: Host) -> None:
    host.run("""
        import random
        random.seed(1)
        start()
        first = int(ok(cu.cuMemAlloc(1)))
        live = {first: 1}
        for _ in range(3000):
            if len(live) > 100:
                ok(cu.cuMemFree(address := random.choice(list(live))))
                del live[address]
            size = int(2 ** random.uniform(0, 23))
            address = int(ok(cu.cuMemAlloc(size)))
            assert all(address + size <= other or other + length <= address for other, length in live.items())
            live[address] = size
        for address in live:
            ok(cu.cuMemFree(address))
        assert used_mib() == 0
        assert int(ok(cu.cuMemAlloc(1))) == first
    """)


def test_bad_calls_fail_and_cost_nothing(host: Host) -> None:
    assert host.run("""
        start()
        block = int(ok(cu.cuMemAlloc(4 * MIB)))
        say([error(cu.cuMemAlloc(2**64 - 1)), error(cu.cuMemAllocPitch(1024, 2**54 + 1, 4))])
        replies = cu.cuMemAlloc(0), cu.cuMemAllocPitch(8, 8, 3), cu.cuMemAllocManaged(8, 0), cu.cuMemFree(block + 512)
        say([*{error(reply) for reply in replies}, used_mib()])
    """) == [["OUT_OF_MEMORY"] * 2, ["INVALID_VALUE", 4]]


def test_a_killed_process_makes_room_for_its_neighbour(host: Host) -> None:
    holder = host.start("start(1); ok(cu.cuMemAlloc(1000 * MIB)); say(1); pause()")
    holder.hear()
    neighbour = host.start("""
        start(1)
        while True:
            say(error(cu.cuMemAlloc(26 * MIB)))
            pause()
    """)
    assert neighbour.hear() == "OUT_OF_MEMORY"
    assert host.used_mib() == [0, 1000]
    holder.kill()
    neighbour.resume()
    assert neighbour.hear() == "SUCCESS"
    assert host.used_mib() == [0, 26]


def test_a_new_process_does_not_inherit_a_dead_ones_charge(host: Host) -> None:
    host.run("start(); ok(cu.cuMemAlloc(1000 * MIB))")
    assert host.run("start(); say(used_mib())") == [0]


def test_racing_processes_and_threads_fill_a_card_exactly(host: Host) -> None:
    host.install("1xT4")
    race = """
        context = start()
        def fill():
            ok(cu.cuCtxSetCurrent(context))
            while error(cu.cuMemAlloc(2 * MIB)) == "SUCCESS":
                pass
        threads = [threading.Thread(target=fill) for _ in range(2)]
        say(1); pause()
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        say(1); pause()
    """
    racers = [host.start(race) for _ in range(3)]
    for step in (Client.hear, Client.resume, Client.hear):
        for racer in racers:
            step(racer)
    assert host.used_mib() == [15360]


def test_an_allocation_waits_while_another_process_is_counting(host: Host) -> None:
    host.run("""
        import fcntl, struct
        start()
        path = os.environ["NVSIM_DEV"] + "/nvsim-state"
        context, done = ok(cu.cuCtxGetCurrent()), threading.Event()
        thread = threading.Thread(target=lambda: (cu.cuCtxSetCurrent(context), cu.cuMemAlloc(1), done.set()))
        def has_waiter():
            with open("/proc/locks") as locks:
                return any("->" in line and f":{os.stat(path).st_ino} " in line for line in locks)
        with open(path, "r+b") as state:
            fcntl.fcntl(state, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 1, 0))
            thread.start()
            while not has_waiter():
                assert not done.wait(0.001)
        thread.join()
        assert used_mib() == 2
    """)


def test_a_forked_child_cannot_use_cuda_or_keep_its_parents_memory(host: Host) -> None:
    parent = host.start("""
        start()
        ok(cu.cuMemAlloc(100 * MIB))
        if os.fork() == 0:
            say([error(cu.cuInit(0)), error(cu.cuMemAlloc(1))])
        pause()
    """)
    assert parent.hear() == ["NOT_INITIALIZED"] * 2
    assert host.used_mib() == [100, 0]
    parent.kill()
    assert host.used_mib() == [0, 0]
