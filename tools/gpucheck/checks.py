"""The checks. Each returns what it saw, or raises Failed or NotTried."""

import json
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .hooks import cuda_hooks
from .host import SLICE_MIB, Host, bare_environment
from .process import MIB, OUT, OUT_OF_MEMORY, Failed, Process, run

_HERE = Path(__file__).parent
_MOST_MIB = SLICE_MIB * 3 // 4  # Fits once, and not twice.
_ONCE_NOT_TWICE = f"{_MOST_MIB} MiB granted once and refused the second time"
_PYTORCH_TIMEOUT_SECONDS = 300
_PYTORCH_STEP_MIB = 256


class NotTried(Exception):
    """This host lacks what the check needs."""


def _expect(what: str, seen: object, wanted: object) -> None:
    if seen != wanted:
        raise Failed(f"{what}: expected {wanted}, got {seen}")


def _granted(process: Process, mib: int, when: str) -> int:
    address = process.allocate(mib)
    if address is None:
        raise Failed(f"{mib} MiB was refused {when}")
    return address


def _refused(process: Process, mib: int, when: str) -> None:
    if process.allocate(mib) is not None:
        raise Failed(f"{mib} MiB was granted {when}")


def resolver_pointers(host: Host) -> str:
    with Process(bare_environment()) as bare, Process(host.new_slice()) as limited:
        answers = {
            (hook, flags): address
            for hook in cuda_hooks()
            for flags in (0, 1, 2)
            if (address := bare.resolve(hook.name, hook.version, flags))
        }
        if not answers:
            raise Failed("cuGetProcAddress knows none of the hooked names")
        differing = {hook.symbol for (hook, _), address in answers.items() if address != bare.symbol(hook.symbol)}
        missed = {
            hook.symbol
            for hook, flags in answers
            if limited.ask("owner", limited.resolve(hook.name, hook.version, flags) or 0) != str(host.limiter)
        }
    if missed:
        raise Failed(f"cuGetProcAddress leads around the limiter for {', '.join(sorted(missed))}")
    agreement = f"they differ from dlsym's for {', '.join(sorted(differing))}" if differing else "all equal dlsym's"
    return f"{len(answers)} answers, all hooked; without the limiter {agreement}"


def linked_route(host: Host) -> str:
    with Process(bare_environment()) as process:
        driver = process.ask("owner", process.symbol("cuInit"))
    program = host.folder / "linked"
    run([*host.compiler, "-o", program, _HERE / "linked.c", driver], bare_environment())
    command = [str(program), str(_MOST_MIB), str(_MOST_MIB)]
    _expect("statuses without the limiter", run(command, bare_environment()).split(), ["0", "0"])
    _expect("statuses", run(command, host.new_slice()).split(), ["0", str(OUT_OF_MEMORY)])
    return _ONCE_NOT_TWICE


def _route(host: Host, find: Callable[[Process], int | None]) -> str:
    with Process(host.new_slice()) as process:
        allocate = find(process.use_device())
        statuses = [process.call(allocate, OUT, _MOST_MIB * MIB)[0] for _ in range(2)]
    _expect("statuses", statuses, [0, OUT_OF_MEMORY])
    return _ONCE_NOT_TWICE


def dlsym_route(host: Host) -> str:
    return _route(host, lambda process: process.symbol("cuMemAlloc_v2"))


def resolver_route(host: Host) -> str:
    # The CUDA runtime also fetches the resolver through itself.
    return _route(
        host,
        lambda process: process.must(process.resolve("cuGetProcAddress", 11030), "cuMemAlloc", OUT, 3020, 0)[0],
    )


def cuda_shows_slice(host: Host) -> str:
    with Process(host.new_slice()) as process:
        _granted(process.use_device(), _MOST_MIB, "in an empty slice")
        _expect("cuDeviceTotalMem", process.must("cuDeviceTotalMem_v2", OUT, 0), [SLICE_MIB * MIB])
        wanted = [(SLICE_MIB - _MOST_MIB) * MIB, SLICE_MIB * MIB]
        _expect("cuMemGetInfo's free and total", process.must("cuMemGetInfo_v2", OUT, OUT), wanted)
    return f"{SLICE_MIB - _MOST_MIB} of {SLICE_MIB} MiB free"


def nvml_shows_slice(host: Host) -> str:
    environment = host.new_slice()
    with Process(environment) as holder, Process(environment) as watcher:
        _granted(holder.use_device(), _MOST_MIB, "in an empty slice")
        first, second = watcher.nvml_memory(host.card.uuid)
    total, used = SLICE_MIB * MIB, _MOST_MIB * MIB
    _expect("total, free and used", first, [total, total - used, used])
    _expect("total, reserved, free and used", second, [total, 0, total - used, used])
    return f"{_MOST_MIB} of {SLICE_MIB} MiB used, seen from a process without CUDA"


def nvidia_smi_shows_slice(host: Host) -> str:
    if not shutil.which("nvidia-smi"):
        raise NotTried("nvidia-smi is not installed")
    environment = host.new_slice()
    query = ["--query-gpu=memory.total,memory.used", "--format=csv,noheader,nounits", f"--id={host.card.uuid}"]
    with Process(environment) as holder:
        _granted(holder.use_device(), _MOST_MIB, "in an empty slice")
        shown = run(["nvidia-smi", *query], environment)
    _expect("total and used MiB", shown.replace(",", " ").split(), [str(SLICE_MIB), str(_MOST_MIB)])
    return f"{_MOST_MIB} of {SLICE_MIB} MiB used"


def refusal_and_recovery(host: Host) -> str:
    with Process(host.new_slice()) as process:
        block = _granted(process.use_device(), SLICE_MIB, "in an empty slice")
        _refused(process, 2, "in a full slice")
        _expect("a managed block's status", process.call("cuMemAllocManaged", OUT, 2 * MIB, 1)[0], OUT_OF_MEMORY)
        _expect(
            "a pitched block's status", process.call("cuMemAllocPitch_v2", OUT, OUT, 4096, 512, 4)[0], OUT_OF_MEMORY
        )
        process.must("cuMemFree_v2", block)
        _granted(process, SLICE_MIB, "after a free")
        process.must("cuDevicePrimaryCtxReset_v2", 0)
        _granted(process.use_device(), SLICE_MIB, "after a context reset")
    return "a full slice refuses plain, managed and pitched blocks; a free or a reset makes room"


def shared_limit(host: Host) -> str:
    environment = host.new_slice()
    with Process(environment) as first, Process(environment) as second:
        block = _granted(first.use_device(), _MOST_MIB, "in an empty slice")
        _refused(second.use_device(), _MOST_MIB, "while another process held as much")
        first.must("cuMemFree_v2", block)
        _granted(second, _MOST_MIB, "after the other process freed its block")
    return f"only one at a time holds {_MOST_MIB} MiB"


def back_after_kill(host: Host) -> str:
    environment = host.new_slice()
    with Process(environment) as victim, Process(environment) as survivor:
        _granted(victim.use_device(), _MOST_MIB, "in an empty slice")
        _refused(survivor.use_device(), _MOST_MIB, "while another process held as much")
        victim.kill()
        _granted(survivor, _MOST_MIB, "after its holder was killed")
    return f"the survivor got the {_MOST_MIB} MiB"


def _pytorch(environment: Mapping[str, str], *job: object) -> Any:
    command = [sys.executable, str(_HERE / "pytorch_job.py"), *map(str, job)]
    return json.loads(run(command, environment, _PYTORCH_TIMEOUT_SECONDS).splitlines()[-1])


def _pytorch_baseline() -> Any:
    try:
        baseline = _pytorch(bare_environment(), "compute")
    except Failed as error:
        raise NotTried(f"PyTorch fails here even without the limiter: {error}") from error
    if "unavailable" in baseline:
        raise NotTried(baseline["unavailable"])
    return baseline


def pytorch_same_result(host: Host) -> str:
    baseline = _pytorch_baseline()
    _expect("the result", _pytorch(host.new_slice(), "compute"), baseline)
    return f"PyTorch {baseline['version']}, a matrix product and its gradient"


def pytorch_shows_slice(host: Host) -> str:
    _pytorch_baseline()
    for source, total in _pytorch(host.new_slice(), "totals").items():
        _expect(f"total bytes from {source}", total, SLICE_MIB * MIB)
    return f"{SLICE_MIB} MiB in mem_get_info and the device's properties"


def pytorch_out_of_memory(host: Host) -> str:
    _pytorch_baseline()
    seen = _pytorch(host.new_slice(), "fill", _PYTORCH_STEP_MIB, SLICE_MIB + _PYTORCH_STEP_MIB)
    if not seen["refused"]:
        raise Failed(f"PyTorch took {seen['held_mib']} MiB in a slice of {SLICE_MIB}")
    if seen["held_mib"] < SLICE_MIB - _PYTORCH_STEP_MIB:
        raise Failed(f"PyTorch was refused after only {seen['held_mib']} of {SLICE_MIB} MiB")
    _expect("a correct tensor after the error", seen["recovered"], True)
    return f"OutOfMemoryError after {seen['held_mib']} MiB, and it carried on"


# The pointers come first, because everything that uses the CUDA runtime rests on them.
CHECKS: Mapping[str, Callable[[Host], str]] = {
    "resolver pointers": resolver_pointers,
    "linked symbols": linked_route,
    "dlsym": dlsym_route,
    "cuGetProcAddress": resolver_route,
    "CUDA shows the slice": cuda_shows_slice,
    "NVML shows the slice": nvml_shows_slice,
    "nvidia-smi shows the slice": nvidia_smi_shows_slice,
    "refusal and recovery": refusal_and_recovery,
    "two processes, one limit": shared_limit,
    "memory returns after SIGKILL": back_after_kill,
    "PyTorch gives the same result": pytorch_same_result,
    "PyTorch shows the slice": pytorch_shows_slice,
    "PyTorch recovers at the limit": pytorch_out_of_memory,
}
