"""Runs the checks and prints a line for each. The status is 1 if any failed, and 2 if none could run."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036 (Nothing was installed, so nothing has checked the version.)
    sys.exit("The GPU check needs Python 3.11 or later.")

from .checks import CHECKS, NotTried
from .host import SLICE_MIB, Host, discover, prepare
from .process import Failed

_HELD, _FAILED, _NOT_TRIED = "held", "FAILED", "not tried"


def main() -> int:
    argparse.ArgumentParser(
        prog="./dev gpu-check",
        description="Try GPU discovery and the limiter on this host's GPU. It changes no GPU setting.",
        epilog="It uses CUDA's device 0, which CUDA_VISIBLE_DEVICES chooses. CC names the C compiler.",
    ).parse_args()
    try:
        discovery = discover()
    except Failed as error:
        return _give_up(f"No GPU: NVIDIA's driver did not answer ({error}).")
    print(f"Driver {discovery.driver_version}")
    for card in discovery.cards:
        print(f"GPU {card.index}: {card.model}, {card.memory_mib} MiB and {card.reserved_mib} reserved, {card.uuid}")
    for reason in discovery.skipped:
        print(f"Skipped {reason}")
    if not discovery.cards:
        return _give_up("No GPU: the driver has no card that can be shared.")
    with tempfile.TemporaryDirectory(prefix="gpucheck-") as folder:
        try:
            host = prepare(Path(folder).resolve(), discovery)
        except Failed as error:
            return _give_up(f"Cannot start: {error}.")
        print(f"Using slices of {SLICE_MIB} MiB on GPU {host.card.index}.\n")
        return _run_checks(host)


def _give_up(reason: str) -> int:
    print(f"{reason}\nNothing was checked.", file=sys.stderr)
    return 2


def _run_checks(host: Host) -> int:
    _show(_HELD, "discovery", "NVML and CUDA agree on the card's UUID")
    tally = Counter([_HELD])
    for name, check in CHECKS.items():
        try:
            outcome, detail = _HELD, check(host)
        except Failed as error:
            outcome, detail = _FAILED, str(error)
        except NotTried as reason:
            outcome, detail = _NOT_TRIED, str(reason)
        _show(outcome, name, detail)
        tally[outcome] += 1
    print(f"\n{tally[_HELD]} held, {tally[_FAILED]} failed, {tally[_NOT_TRIED]} not tried")
    return 1 if tally[_FAILED] else 0


def _show(outcome: str, name: str, detail: str) -> None:
    print(f"{outcome:<10} {name}: {detail}".replace("\n", "\n" + " " * 13), flush=True)


if __name__ == "__main__":
    sys.exit(main())
