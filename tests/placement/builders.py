"""Small clusters and pods, by hand and at random."""

from hypothesis import strategies as st

from gpuslice.model.allocation import Share
from gpuslice.model.inventory import Gpu, Machine
from gpuslice.model.request import Need, Request
from gpuslice.placement.ledger import Charge, Ledger

NODE_NAMES = ("a", "b", "c")


def machine(name: str, *cards_mib: int, model: str = "T4", closed: str = "") -> Machine:
    gpus = tuple(Gpu(f"{name}{index}", index, model, mib) for index, mib in enumerate(cards_mib))
    return Machine(name, 8000, 8000, gpus, closed)


def ledger_of(*nodes: Machine, **held: tuple[int, int]) -> Ledger:
    """`a0=(6000, 30)` has 6000 MiB and 30% of node a's first card taken."""
    ledger = Ledger()
    for node in nodes:
        ledger.set_machine(node)
    for uuid, share in held.items():
        ledger.charge(uuid, Charge(uuid[:-1], shares={uuid: Share(*share)}))
    return ledger


@st.composite
def machines(draw: st.DrawFn, name: str) -> Machine:
    kinds = st.sampled_from([("small", 1000), ("small", 1000), ("large", 1550)])
    gpus = tuple(
        Gpu(f"{name}{index}", index, *draw(kinds), healthy=draw(st.sampled_from([True] * 9 + [False])))
        for index in range(draw(st.sampled_from([3, 4, 2, 1, 0])))
    )
    return Machine(name, 8000, 8000, gpus, closed=draw(st.sampled_from([""] * 9 + ["its agent is down"])))


@st.composite
def requests(draw: st.DrawFn) -> Request:
    roles = draw(st.lists(st.sampled_from(["init", "sidecar"]), max_size=3)) + ["app"] * draw(st.integers(0, 2))
    needs = []
    for n, role in enumerate(roles):
        memory = draw(st.sampled_from([(300, 0), (400, 0), (600, 0), (701, 0), (1200, 0), (0, 25), (0, 50), (0, 100)]))
        gpus, compute = draw(st.sampled_from([1, 1, 1, 2, 3])), draw(st.sampled_from([0, 0, 20, 50, 70]))
        needs.append(Need(f"c{n}", role, gpus, *memory, compute))
    host = st.sampled_from([0, 0, 1000, 4000])
    models = draw(st.sampled_from([(), (), (), ("small",), ("large", "other")]))
    return Request(tuple(needs), draw(host), draw(host), frozenset(models), draw(st.sampled_from(["", "x", "y"])))


clusters = st.integers(1, len(NODE_NAMES)).flatmap(lambda count: st.tuples(*map(machines, NODE_NAMES[:count])))
