from tests.simdriver.clients import Host


def test_contexts_stack_up(host: Host) -> None:
    host.run("""
        first, second = start(0), start(1)
        assert int(ok(cu.cuCtxGetDevice())) == 1
        assert int(ok(cu.cuCtxPopCurrent())) == int(second)
        assert int(ok(cu.cuCtxGetDevice())) == 0
        ok(cu.cuCtxPushCurrent(second))
        ok(cu.cuCtxDestroy(second))
        assert int(ok(cu.cuCtxGetCurrent())) == int(first)
        ok(cu.cuCtxSynchronize())
        ok(cu.cuCtxSetCurrent(cu.CUcontext(0)))
        assert error(cu.cuCtxPopCurrent()) == error(cu.cuMemAlloc(1)) == "INVALID_CONTEXT"
    """)


def test_each_thread_has_its_own_current_context(host: Host) -> None:
    assert host.run("""
        context = start()
        def other():
            say(error(cu.cuMemAlloc(1)))
            ok(cu.cuCtxSetCurrent(context))
            say(error(cu.cuMemAlloc(1)))
            ok(cu.cuCtxDestroy(context))
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
        say(error(cu.cuMemAlloc(1)))
    """) == ["INVALID_CONTEXT", "SUCCESS", "CONTEXT_IS_DESTROYED"]


def test_destroying_a_context_frees_its_blocks_and_no_others(host: Host) -> None:
    assert host.run("""
        start()
        ok(cu.cuMemAlloc(1))
        doomed = start()
        blocks = [ok(cu.cuMemAlloc(size)) for size in (1, 10 * MIB)]
        say(used_mib())
        ok(cu.cuCtxDestroy(doomed))
        say([used_mib(), *(error(cu.cuMemFree(block)) for block in blocks)])
    """) == [14, [2, "INVALID_VALUE", "INVALID_VALUE"]]


def test_only_the_last_release_destroys_the_primary_context(host: Host) -> None:
    assert host.run("""
        start()
        for _ in range(2):
            primary = ok(cu.cuDevicePrimaryCtxRetain(0))
        ok(cu.cuCtxPushCurrent(primary))
        ok(cu.cuMemAlloc(10 * MIB))
        ok(cu.cuCtxPopCurrent())
        for _ in range(3):
            say([error(cu.cuDevicePrimaryCtxRelease(0)), ok(cu.cuDevicePrimaryCtxGetState(0))[1], used_mib()])
    """) == [["SUCCESS", 1, 10], ["SUCCESS", 0, 0], ["INVALID_CONTEXT", 0, 0]]


def test_a_reset_frees_memory_and_keeps_the_retain_count(host: Host) -> None:
    host.run("""
        ok(cu.cuInit(0))
        ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
        ok(cu.cuMemAlloc(10 * MIB))
        ok(cu.cuDevicePrimaryCtxReset(0))
        ok(cu.cuDevicePrimaryCtxRetain(0))
        ok(cu.cuDevicePrimaryCtxRelease(0))
        assert used_mib() == 0
    """)


def test_every_generation_of_create_gives_a_working_context(host: Host) -> None:
    host.run("""
        ok(cu.cuInit(0))
        library = ctypes.CDLL("libcuda.so.1")
        for suffix, extra in {"": [], "_v2": [], "_v3": [None, 0], "_v4": [None]}.items():
            context = ctypes.c_void_p()
            assert library[f"cuCtxCreate{suffix}"](ctypes.byref(context), *extra, 4, 1) == 0
            assert (int(ok(cu.cuCtxGetDevice())), ok(cu.cuCtxGetFlags())) == (1, 4)
            assert library.cuCtxDestroy(context) == 0
    """)
