"""How much of a cluster each policy allocates: `./dev bench packing --data FOLDER`. No GPU is involved.

FOLDER has the openb trace, and optionally `published.csv`. docs/packing.md has the method.
"""

import argparse
import csv
import os
import statistics
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import NamedTuple

import msgspec

from gpuslice.model.inventory import Machine
from gpuslice.placement.default.policy import Default, Weights
from gpuslice.placement.policies import POLICIES
from gpuslice.simulator.generated import FAMILIES, any_family, generate, with_lifetimes
from gpuslice.simulator.measure import Amount, Measure
from gpuslice.simulator.replay import replay
from gpuslice.simulator.trace import Pod, Trace, read_trace

NODE_LIST = "openb_node_list_gpu_node.csv"
POD_LIST = "openb_pod_list_{}.csv"
CHURNED_LISTS = ("default", "gpushare100", "multigpu50", "gpuspec33", "cpu250")
CHURN_LOAD, CHURN_CLUSTERFULS = 0.95, 6
WITHOUT = "without-"
DRAWN = [f"drawn-{number}" for number in range(17, 33)]  # Each name seeds a family. Tune on other names than these.


class Run(NamedTuple):
    data: Path | None  # None for a generated workload.
    workload: str
    churn: bool
    policy: str
    seed: int


def allocated_percent(run: Run) -> float:
    machines, pods = _openb(run.data, run) if run.data else _generated(run)
    term = run.policy.removeprefix(WITHOUT)
    policy = POLICIES[run.policy]() if term == run.policy else Default(Weights(**{term: 0}))
    outcomes, cards = replay(machines, pods, policy).outcomes, Measure(machines).cards
    if run.churn:
        counted = outcomes[len(outcomes) // 2 :]
    else:
        counted = [outcome for outcome in outcomes if round(100 * outcome.demanded / cards) == 100]
    return 100 * statistics.fmean(outcome.allocated for outcome in counted) / cards


def _openb(data: Path, run: Run) -> tuple[list[Machine], list[Pod]]:
    """The list in a random order, and then draws from it until there is enough demand."""
    trace, random = _read(data, run.workload), Random(run.seed)
    # Ties follow names, so each seed gives the nodes others.
    names = random.sample(range(len(trace.machines)), len(trace.machines))
    machines = [
        msgspec.structs.replace(node, name=f"n{name}") for node, name in zip(trace.machines, names, strict=True)
    ]
    measure, demand, pods = Measure(machines), Amount(), list[Pod]()
    for pod in chain(random.sample(trace.pods, len(trace.pods)), iter(lambda: random.choice(trace.pods), None)):
        demand = demand.plus(measure.amount(pod.request))
        if measure.gpus(demand) > (CHURN_CLUSTERFULS if run.churn else 1.005) * measure.cards:
            break
        pods.append(Pod(str(len(pods)), pod.request))
    return machines, with_lifetimes(machines, pods, CHURN_LOAD, run.seed) if run.churn else pods


def _generated(run: Run) -> tuple[list[Machine], list[Pod]]:
    family = FAMILIES.get(run.workload) or any_family(Random(run.workload))
    load = CHURN_LOAD if run.churn else 1.005
    trace = generate(run.workload, load=load, seed=run.seed, departures=run.churn, families={run.workload: family})
    return trace.machines, trace.pods


@cache
def _read(data: Path, name: str) -> Trace:
    return read_trace(data / NODE_LIST, data / POD_LIST.format(name))


def _published(data: Path) -> dict[str, float]:
    if not (data / "published.csv").exists():
        return {}
    with (data / "published.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row["policy"], row["load"]) == ("FGD", "100")]
    return {row["trace"]: float(row["mean_allocation_percent"]) for row in rows}


def _table(title: str, runs: Sequence[Run], figures: Iterator[float], published: dict[str, float]) -> None:
    """`runs` is by workload, then policy, then seed. Each row is printed as soon as its figures are in."""
    workloads, policies = (list(dict.fromkeys(names)) for names in zip(*(run[1:4:2] for run in runs), strict=True))
    seeds = len(runs) // len(workloads) // len(policies)
    rivals = [*policies[1:], *["published FGD"] * bool(published)]
    print(f"\n{title}: percent allocated, mean of {seeds} seeds\n")
    _row("", [policies[0], *rivals, *["lead over the best"] * bool(rivals)])
    _row("---", ["---:"] * (1 + len(rivals) + bool(rivals)))
    rows = []
    for workload in workloads:
        rows.append([statistics.fmean(next(figures) for _ in range(seeds)) for _ in policies])
        rows[-1] += [published[workload]] if published else []
        _row(workload, _cells(rows[-1]))
    _row("mean", _cells([statistics.fmean(column) for column in zip(*rows, strict=True)]))


def _cells(means: Sequence[float]) -> list[str]:
    return [f"{mean:.2f}" for mean in means] + ([f"{means[0] - max(means[1:]):+.2f}"] if means[1:] else [])


def _row(name: str, cells: Iterable[str]) -> None:
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench packing", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="without it, only generated workloads are run")
    parser.add_argument("--part", nargs="+", choices=["openb", "churn", "generated", "drawn"], help="default: all")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="such as gpuspec33 or two-dimensions")
    parser.add_argument("--policy", nargs="+", choices=list(POLICIES), help="the first is compared with the others")
    parser.add_argument("--without", nargs="+", choices=Weights._fields, default=[], help="the default less one term")
    parser.add_argument("--seeds", type=int, help="default: 10 for openb, 3 for generated, 1 under churn")
    args = parser.parse_args()
    if args.data and not (args.data / NODE_LIST).exists():
        parser.error(f"--data: {args.data} has no {NODE_LIST}")
    if not args.data:
        print("No --data, so the openb trace is left out.")
    lists = sorted(path.stem.rpartition("_")[2] for path in args.data.glob(POD_LIST.format("*"))) if args.data else []
    both, all_three = ["default", "fgd"], ["default", "fgd", "binpack"]
    parts = [
        ("openb", "openb at 100 % load", args.data, lists, False, both, 10),
        (
            "churn",
            "openb under churn",
            args.data,
            [name for name in CHURNED_LISTS if name in lists],
            True,
            all_three,
            1,
        ),
        ("generated", "Generated, at 100 % load", None, list(FAMILIES), False, all_three, 3),
        ("generated", "Generated, under churn", None, list(FAMILIES), True, all_three, 1),
        ("drawn", "Drawn at random, at 100 % load", None, DRAWN, False, all_three, 1),
        ("drawn", "Drawn at random, under churn", None, DRAWN, True, all_three, 1),
    ]
    # One process for each core, so numpy should start no threads in them.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for part, title, data, workloads, churn, policies, seeds in parts:
            chosen = (args.policy or (["default"] if args.without else policies)) + [WITHOUT + t for t in args.without]
            runs = [
                Run(data, workload, churn, policy, seed)
                for workload in workloads
                if part in (args.part or [part]) and workload in (args.only or [workload])
                for policy in chosen
                for seed in range(args.seeds or seeds)
            ]
            if runs:
                _table(title, runs, pool.map(allocated_percent, runs), _published(data) if data and not churn else {})


if __name__ == "__main__":
    main()
