"""The wire format, and outcomes of a Binding that a real API server gives too rarely to wait for."""

import json
import time
from collections import Counter
from unittest.mock import AsyncMock, Mock

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from gpuslice.dialects.read import Dialects
from gpuslice.kube.errors import Conflict, NotFound, Refused, Uncertain
from gpuslice.placement.bestfit import BestFit
from gpuslice.scheduler import extender
from gpuslice.scheduler.metrics import Metrics
from gpuslice.scheduler.term import Term
from tests.builders import add_node, admitted

POD = admitted(memory="6Gi", compute=30)
FILTER = {"Pod": msgspec.to_builtins(POD), "Nodes": None, "NodeNames": ["a"]}
BIND = {"PodName": "p", "PodNamespace": "default", "PodUID": "uid-p", "Node": "a"}


class OnePodApi:
    """Stores one pod. `failures` are raised by the next Bindings, each after it has landed or without."""

    def __init__(self):
        self.pod, self.failures, self.landed = POD, [], []

    def write(self, **spec):
        replace, version = msgspec.structs.replace, str(int(self.pod.metadata.resource_version) + 1)
        meta = replace(self.pod.metadata, resource_version=version)
        self.pod = replace(self.pod, metadata=meta, spec=replace(self.pod.spec, **spec))

    async def get(self, *_):
        if self.pod is None:
            raise NotFound("no such pod")
        return self.pod

    async def patch(self, *_):
        self.write()
        return self.pod

    async def call(self, method, path, binding, **_):
        failure, lands = self.failures.pop(0) if self.failures else (None, True)
        if lands:
            if binding["metadata"]["resourceVersion"] != self.pod.metadata.resource_version:
                raise Conflict("stale")
            self.landed.append(binding)
            self.write(node_name=binding["target"]["name"])
        if failure:
            raise failure


@pytest.fixture
def api():
    return OnePodApi()


@pytest.fixture
def mandate():
    return Mock(stands=Mock(return_value=True), confirmed=AsyncMock(return_value=True))


@pytest.fixture
def term(api, mandate):
    term = Term(api, mandate, "gpuslice-system", BestFit(), Dialects())
    add_node(term.cluster, "a", time.time)
    return term


@pytest.fixture
def metrics():
    return Metrics(lambda: None)


@pytest.fixture
async def call(term, metrics):
    async def current():
        return term

    app = web.Application()
    app.add_routes(extender.routes(current, metrics))
    async with TestClient(TestServer(app)) as client:

        async def call(verb, body):
            reply = await client.post(f"/{verb}", data=body if isinstance(body, bytes) else json.dumps(body))
            return reply.status, await reply.json()

        yield call


def charged(term):
    return "uid-p" in term.cluster.ledger.charges


async def test_one_binding_carries_the_node_and_the_record(call, api):
    assert await call("filter", FILTER) == (200, {"NodeNames": ["a"], "FailedAndUnresolvableNodes": {}, "Error": ""})
    assert await call("bind", BIND) == (200, {"Error": ""})
    (binding,) = api.landed
    assert binding["metadata"]["uid"] == "uid-p"
    assert binding["metadata"]["annotations"] == {
        "gpuslice.io/allocation": '{"version":1,"podUID":"uid-p",'
        '"containers":{"main":[{"uuid":"GPU-a-0","memoryMiB":6144,"compute":30}]}}'
    }


async def test_a_reason_that_many_nodes_share_is_sent_once_with_their_count(call, term):
    many, strangers = [f"n{number}" for number in range(150)], ["x", "y"]
    for name in many:
        add_node(term.cluster, name, time.time)
    _, reply = await call("filter", {"Pod": msgspec.to_builtins(admitted(memory="1Ti")), "NodeNames": many + strangers})
    refused = reply["FailedAndUnresolvableNodes"]
    (rest, others), (unseen, few), (whole, one) = Counter(refused.values()).most_common()
    assert (refused.keys(), others, few, one) == ({*many, *strangers}, 149, 2, 1)
    assert whole.startswith("node(s) and 149 more declined by gpuslice: container main needs 1048576 MiB")
    assert rest == "node(s) declined by gpuslice likewise"
    assert unseen == "node(s) declined by gpuslice: gpuslice has not seen the node yet"


async def test_a_pod_that_was_edited_since_filter_is_still_bound(call, api):
    await call("filter", FILTER)
    api.write()
    assert await call("bind", BIND) == (200, {"Error": ""})
    assert api.pod.spec.node_name == "a"


@pytest.mark.parametrize("reading", ["stands", "confirmed"])
async def test_no_binding_is_sent_or_sent_again_once_the_lease_is_lost(call, api, term, mandate, reading):
    await call("filter", FILTER)
    api.write()
    getattr(mandate, reading).return_value = False
    assert "no longer leads" in (await call("bind", BIND))[1]["Error"]
    assert not api.landed
    assert not charged(term)


async def test_a_refused_binding_frees_its_room_at_once(call, api, term):
    api.failures = [(Refused("forbidden"), False)]
    await call("filter", FILTER)
    assert "forbidden" in (await call("bind", BIND))[1]["Error"]
    assert not charged(term)


async def test_a_binding_that_timed_out_but_landed_keeps_its_room(call, api, term):
    api.failures = [(Uncertain("timed out"), True)]
    assert "not known" in (await call("bind", BIND))[1]["Error"]
    await term.tick()
    assert charged(term)


async def test_a_binding_in_doubt_is_made_stale_before_its_room_is_freed(call, api, term):
    api.failures = [(Uncertain("timed out"), False)]
    await call("bind", BIND)
    assert charged(term)
    await term.tick()
    assert not charged(term)
    assert api.pod.metadata.resource_version != POD.metadata.resource_version


async def test_a_binding_in_doubt_ends_when_its_pod_is_gone(call, api, term):
    api.failures = [(Uncertain("timed out"), True)]
    await call("bind", BIND)
    api.pod = None
    await term.tick()
    assert not charged(term)


async def test_a_bind_for_an_earlier_pod_of_the_same_name_is_refused(call, api):
    assert await call("bind", BIND | {"PodUID": "uid-old"}) == (200, {"Error": "the pod is gone"})
    assert not api.landed


async def test_prioritize_and_preempt_speak_the_wire_format(call):
    assert await call("prioritize", FILTER) == (200, [{"Host": "a", "Score": 10}])
    victims = {"a": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}}
    args = {"Pod": FILTER["Pod"], "NodeNameToVictims": None, "NodeNameToMetaVictims": victims}
    assert await call("preempt", args) == (200, {"NodeNameToMetaVictims": victims})


@pytest.mark.parametrize("verb", ["filter", "prioritize", "bind", "preempt"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"null",
        b"{}",
        b"\xff",
        b'{"Pod":7}',
        b'{"x":' + b"[" * 100_000,
        b" " * (2 << 20),
        BIND | {"PodName": "../x"},
    ],
    ids=lambda body: repr(body)[:20],
)
async def test_a_malformed_call_gets_an_error_and_the_next_is_served(call, verb, body):
    status, reply = await call(verb, body)
    assert status == (200 if verb in ("filter", "bind") else 400)
    assert reply["Error"].startswith(f"malformed {verb} call")
    assert (await call("filter", FILTER))[1]["NodeNames"] == ["a"]


async def test_calls_are_counted_by_their_outcome(call, api, metrics):
    api.failures = [(Refused("forbidden"), False)]
    too_large = FILTER | {"Pod": msgspec.to_builtins(admitted("large", gpu=2))}
    for verb, body in (("filter", too_large), *[("filter", FILTER), ("bind", BIND)] * 2):
        await call(verb, body)
    samples = [sample for family in metrics.registry.collect() for sample in family.samples]
    counts = {tuple(s.labels.values()): s.value for s in samples if s.name.endswith("calls_total") and s.value}
    assert counts == {("filter", "ok"): 2, ("filter", "no_room"): 1, ("bind", "failed"): 1, ("bind", "ok"): 1}
