"""Seeded, made-up workloads. They follow how GPUs are used, and know nothing of any placement policy."""

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import NamedTuple

from gpuslice.model.inventory import Gpu, Machine
from gpuslice.model.request import Need, Request
from gpuslice.simulator.measure import Amount, Measure
from gpuslice.simulator.table import BadTrace
from gpuslice.simulator.trace import PODS, Pod, Trace

GIB = 1024
# With departures, this many times as many pods come as are there at once. The first of these fills the cluster.
TURNOVERS = 5
MEAN_LIFETIME_S = 3600
_LIFETIME_SIGMA = 1.0  # Of the logarithm: one pod in twenty stays over three times the mean.
_RATES = 10  # The rate of arrivals is set this many times, so that the load holds while the pods grow or shrink.


class _Shape(NamedTuple):
    model: str
    card_mib: int
    cards: int
    cpus: int
    host_gib: int


_T4 = _Shape("Tesla T4", 15360, 4, 48, 192)
_A10 = _Shape("NVIDIA A10", 23028, 2, 32, 128)
_L40S = _Shape("NVIDIA L40S", 46068, 4, 64, 384)
_A100 = _Shape("NVIDIA A100-SXM4-40GB", 40960, 8, 112, 768)
_H100 = _Shape("NVIDIA H100 80GB HBM3", 81559, 8, 128, 1024)

_Draw = Callable[[Random], Request]


def _spread(random: Random, median: float, sigma: float, most: int) -> int:
    """Lognormal, drawn again where it is out of range, so that no size is piled up at the limit."""
    while not 1 <= (value := round(random.lognormvariate(math.log(median), sigma))) <= most:
        pass
    return value


def _pod(random: Random, needs: Sequence[Need], cpus: float, models: Sequence[str] = ()) -> Request:
    """CPU in half cores about `cpus`, and 2 to 8 GiB of host memory for each."""
    halves = _spread(random, 2 * cpus, 0.5, 160)
    return Request(tuple(needs), 500 * halves, halves * random.choice([1, 2, 2, 4]) * GIB, frozenset(models))


def _slice(random: Random, median_mib: int, median_compute: int, most_mib: int, container: str = "main") -> Need:
    """Any number of MiB. Compute, in steps of 5, rises only a little with it: a correlation of about 0.25."""
    mib = _spread(random, median_mib, 0.7, most_mib)
    fifths = _spread(random, median_compute / 5 * (mib / median_mib) ** 0.25, 0.6, 20)
    return Need(container, memory_mib=mib, compute=5 * fifths)


def _serving(random: Random) -> Request:
    return _pod(random, [_slice(random, 9 * GIB, 22, 40 * GIB)], 2.5)


def _small_serving(random: Random) -> Request:
    return _pod(random, [_slice(random, 4 * GIB, 20, 15 * GIB)], 2)


def _compute_heavy(random: Random) -> Request:
    return _pod(random, [_slice(random, 3 * GIB, 35, 15 * GIB)], 4)


def _memory_heavy(random: Random) -> Request:
    return _pod(random, [_slice(random, 20 * GIB, 15, 40 * GIB)], 2)


def _notebook(random: Random) -> Request:
    mib = GIB * random.choices([2, 4, 8, 12, 16, 24], [3, 6, 6, 2, 3, 1])[0]
    return _pod(random, [Need("main", memory_mib=mib)], 2)


def _model_server(random: Random) -> Request:
    """The weights of a model of so many billion parameters, at 1 or 2 bytes each, and a cache of any size."""
    billions = random.choices([0.5, 1.5, 3, 7, 8, 14], [3, 3, 3, 4, 4, 2])[0]
    mib = round(billions * random.choice([1, 2]) * 954) + random.randint(600, 8000)
    return _pod(random, [Need("main", memory_mib=mib)], 3)


def _large_model(random: Random) -> Request:
    need = _slice(random, 40 * GIB, 45, 78 * GIB)._replace(gpus=random.choice([1, 1, 1, 2]))
    return _pod(random, [need], 6)


def _percent(random: Random) -> Request:
    percent = random.choice([10, 20, 25, 30, 50, 50, 75])
    return _pod(random, [Need("main", memory_percent=percent, compute=percent)], 1 + percent / 12)


def _picky(random: Random) -> Request:
    models = random.choices([["T4"], ["T4", "L40S"], ["L40S"], ["A100", "H100"], ["H100"]], [3, 2, 2, 3, 1])[0]
    return _pod(random, [_slice(random, 7 * GIB, 30, 15 * GIB)], 3, models)


def _training(random: Random) -> Request:
    gpus = random.choices([1, 2, 4, 8], [10, 4, 2, 1])[0]
    return _pod(random, [Need("main", gpus=gpus, memory_percent=100, compute=100)], 7 * gpus)


def _sharded(random: Random) -> Request:
    gpus = random.choice([2, 2, 4])
    return _pod(random, [_slice(random, 14 * GIB, 35, 40 * GIB)._replace(gpus=gpus)], 3 * gpus)


def _pipeline(random: Random) -> Request:
    needs = [_slice(random, 6 * GIB, 15, 40 * GIB, f"stage-{n}") for n in range(random.choice([2, 2, 3, 4]))]
    if random.random() < 0.25:
        needs.insert(0, _slice(random, 8 * GIB, 25, 40 * GIB, "warm-up")._replace(role="init"))
    return _pod(random, needs, 5)


def _no_gpu(random: Random) -> Request:
    return _pod(random, [], 4)


class Family(NamedTuple):
    shapes: Sequence[_Shape]  # The nodes take these in turn.
    mix: Mapping[_Draw, float]  # The weight of each kind of pod.
    final_mix: Mapping[_Draw, float] | None = None  # What the mix turns into, evenly, by the last pod.


FAMILIES: Mapping[str, Family] = {
    "mixed": Family(
        [_T4, _L40S, _A100, _T4, _H100],
        {_serving: 6, _small_serving: 5, _notebook: 3, _model_server: 2, _percent: 2, _picky: 2}
        | {_training: 2, _large_model: 1, _pipeline: 1, _no_gpu: 2},
    ),
    "two-dimensions": Family([_A100], {_serving: 18, _compute_heavy: 1, _memory_heavy: 1}),
    "memory-only": Family([_A100, _A100._replace(cards=4, cpus=56, host_gib=384)], {_model_server: 7, _notebook: 3}),
    "mixed-cards": Family(
        [_T4, _A10, _L40S, _A100, _T4, _H100],
        {_small_serving: 5, _serving: 5, _model_server: 3, _large_model: 2, _picky: 3, _percent: 1, _training: 1},
    ),
    "containers": Family([_A100, _L40S], {_pipeline: 4, _sharded: 2, _training: 1, _serving: 4, _no_gpu: 1}),
    "drift": Family(
        [_A100, _L40S],
        {_small_serving: 6, _compute_heavy: 4},
        final_mix={_memory_heavy: 5, _model_server: 3, _training: 2},
    ),
    "shrinking": Family(
        [_H100, _L40S, _T4],
        {_large_model: 2, _training: 2, _sharded: 1},
        final_mix={_notebook: 4, _serving: 5, _percent: 2},
    ),
    "new-team": Family(
        [_A100, _H100],
        {_model_server: 5, _notebook: 3},
        final_mix={_percent: 3, _compute_heavy: 3, _pipeline: 2, _training: 1},
    ),
}


def any_family(random: Random) -> Family:
    """Some shapes of node and kinds of pod, drawn from those of the named families. Half of them drift."""
    shapes = list(dict.fromkeys(shape for family in FAMILIES.values() for shape in family.shapes))
    kinds = list(dict.fromkeys(kind for _, first, final in FAMILIES.values() for kind in {**first, **(final or {})}))

    def mix() -> Mapping[_Draw, float]:
        return {kind: random.randint(1, 6) for kind in random.sample(kinds, random.randint(2, 5))}

    # Most kinds need a card of 40 GiB, and a pod that fits no card at all says nothing of a policy.
    chosen = dict.fromkeys([random.choice([_A100, _L40S, _H100]), *random.sample(shapes, random.randint(0, 3))])
    return Family(list(chosen), mix(), mix() if random.random() < 0.5 else None)


def generate(
    family: str,
    *,
    nodes: int = 200,
    load: float = 1.0,
    seed: int = 0,
    departures: bool = False,
    families: Mapping[str, Family] = FAMILIES,
) -> Trace:
    """Pods until their demand reaches `load` times the GPUs. With `departures`, it stays about there as they change."""
    shapes, first, final = families[family]
    random = Random(f"{family}/{seed}")
    machines = [_machine(f"node-{n + 1:04}", shapes[n % len(shapes)]) for n in range(nodes)]
    measure, demand = Measure(machines), Amount()
    goal = load * measure.cards * (TURNOVERS if departures else 1)
    final = final or first
    kinds = list({**first, **final})
    pods: list[Pod] = []
    while (done := measure.gpus(demand) / goal) < 1:
        weights = [(1 - done) * first.get(kind, 0) + done * final.get(kind, 0) for kind in kinds]
        kind = random.choices(kinds, weights)[0]
        pods.append(Pod(f"{kind.__name__[1:].replace('_', '-')}-{len(pods) + 1}", kind(random)))
        demand = demand.plus(measure.amount(pods[-1].request))
    return Trace(machines, with_lifetimes(machines, pods, load, seed) if departures else pods, [])


def resample(machines: Sequence[Machine], pods: Sequence[Pod], load: float, seed: int) -> list[Pod]:
    """The pods in their order and then random repeats of them, until their demand reaches `load` times the GPUs."""
    random, measure, demand = Random(seed), Measure(machines), Amount()
    each = measure.gpus(measure.total(pod.request for pod in pods)) / max(1, len(pods))
    if not each or not measure.cards:
        raise BadTrace("--load needs nodes with GPUs, and pods that ask for some; leave it out")
    if load * measure.cards / each > PODS.max_lines:
        raise BadTrace(f"that load takes more than {PODS.max_lines:,} pods, the limit; give --load a smaller one")
    names, drawn = {pod.name for pod in pods}, list[Pod]()
    while measure.gpus(demand) < load * measure.cards:
        if len(drawn) < len(pods):
            name, request, *_ = pods[len(drawn)]
        else:
            name, request, *_ = random.choice(pods)
            while name in names:
                name += f"#{len(drawn) + 1}"
            names.add(name)
        drawn.append(Pod(name, request))
        demand = demand.plus(measure.amount(request))
    return drawn


def with_lifetimes(machines: Sequence[Machine], pods: Sequence[Pod], load: float, seed: int) -> list[Pod]:
    """The same pods in the same order, with Poisson arrivals and lognormal lifetimes that keep demand about `load`."""
    random, measure = Random(seed), Measure(machines)
    mu = math.log(MEAN_LIFETIME_S) - _LIFETIME_SIGMA**2 / 2
    now, timed = 0.0, []
    for part in range(_RATES):
        stretch = pods[len(pods) * part // _RATES : len(pods) * (part + 1) // _RATES]
        gpus = measure.gpus(measure.total(pod.request for pod in stretch))
        for pod in stretch:
            now += random.expovariate(1) * MEAN_LIFETIME_S * gpus / len(stretch) / (load * measure.cards)
            timed.append(pod._replace(arrival=now, departure=now + random.lognormvariate(mu, _LIFETIME_SIGMA)))
    return timed


def _machine(name: str, shape: _Shape) -> Machine:
    gpus = tuple(Gpu(f"{name}/{index}", index, shape.model, shape.card_mib) for index in range(shape.cards))
    return Machine(name, 1000 * shape.cpus, GIB * shape.host_gib, gpus)
