"""Clusters that run other GPU software, as that software leaves them. The end-to-end test has one that runs ours."""

import json
import socket
from pathlib import Path

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st

from gpuslice.cli.export import export
from gpuslice.kube.client import Client
from gpuslice.kube.kinds import GpuNode, GpuNodeStatus, Node
from gpuslice.model.allocation import Grant, Record, encode_record
from gpuslice.model.inventory import Gpu
from gpuslice.model.pod import Meta
from gpuslice.model.request import Need, Request
from gpuslice.placement.policies import DEFAULT_POLICY, POLICIES
from gpuslice.simulator.export_file import encode_export, read_export
from gpuslice.simulator.inventories import DoslabGpu, SchedulerNode
from gpuslice.simulator.replay import replay
from gpuslice.simulator.sizing import Footprint, Sizing
from gpuslice.simulator.summary import summarize
from gpuslice.simulator.survey import Listed, ListedPod, list_cluster, survey
from gpuslice.simulator.table import BadTrace
from gpuslice.simulator.trace import Pod
from tests.builders import kubeconfig, manifest

REGISTER, DEVICES = "hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated"
TWO_T4 = "GPU-a,10,15360,100,NVIDIA-Tesla T4,0,true:GPU-b,10,15360,100,NVIDIA-Tesla T4,1,true:"


def node(name="n", *, capacity=None, labels=None, annotations=None):
    amounts = {"cpu": "8", "memory": "32Gi", **{key: str(value) for key, value in (capacity or {}).items()}}
    meta = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return msgspec.convert({"metadata": meta, "status": {"capacity": amounts, "allocatable": amounts}}, Node)


def discovered(name="n", *, count=2, product="Tesla-T4", replicas=1, resource="nvidia.com/gpu"):
    labels = {"count": count, "product": product, "memory": 15360, "replicas": replicas}
    labels = {f"nvidia.com/gpu.{key}": str(value) for key, value in labels.items()}
    return node(name, capacity={resource: count * replicas}, labels=labels)


def pod(name, *limits, on="n", annotations=None, **spec):
    resources = [{key: str(value) for key, value in one.items()} for one in limits]
    env = [{"name": "TOKEN", "value": "hunter2"}]
    containers = [
        {"name": f"c{n}", "env": env, "resources": {"limits": one, "requests": one}} for n, one in enumerate(resources)
    ]
    metadata = {"annotations": {"note": "hunter2", **(annotations or {})}, "labels": {"key": "hunter2"}}
    return msgspec.convert(manifest(*containers, name=name, metadata=metadata, nodeName=on, **spec), ListedPod)


def hami(mib, cores=0):
    return {"nvidia.com/gpu": 1, "nvidia.com/gpumem": mib, "nvidia.com/gpucores": cores}


def amounts(found):
    return [[(c.gpus, c.memory_mib, c.memory_percent, c.compute) for c in pod.containers] for pod in found.pods]


def cards(found):
    return [(card.index, card.model, card.memory_mib) for node in found.nodes for card in node.gpus]


def said(found, words):
    return any(words in note for note in found.notes)


HAMI = Listed(
    [node(name, capacity={"nvidia.com/gpu": 20}, annotations={REGISTER: TWO_T4}) for name in "nm"] + [node("cpu")],
    [
        pod("a", hami(3000, 30), {}, hami(500), annotations={DEVICES: "GPU-a,NVIDIA,3000,30:;;GPU-b,NVIDIA,500,0:;"}),
        pod("b", {"nvidia.com/gpu": 1, "cpu": 1}, on="m", annotations={DEVICES: "GPU-a,NVIDIA,2048,0:;"}),
        pod("a-waiting", hami(15000), on=""),
        pod("plain", {"cpu": "1500m", "memory": "1Gi"}),
    ],
)


def test_a_hami_cluster_goes_through_the_file_to_a_saving(tmp_path):
    found = survey(HAMI)
    assert cards(found) == [(0, "Tesla T4", 15360), (1, "Tesla T4", 15360)] * 2
    assert amounts(found) == [[(1, 3000, 0, 30), (1, 500, 0, 0)], [(1, 15000, 0, 0)], [(1, 2048, 0, 0)]]
    assert said(found, "pod default/b: its amounts are those that it was granted")
    (tmp_path / "x.json").write_bytes(b"\xef\xbb\xbf" + encode_export(found).replace(b"\n", b"\r\n"))
    assert b"hunter2" not in encode_export(found)

    trace, today = read_export(tmp_path / "x.json")
    assert [(one.name, one.cpu_milli, one.host_memory_mib) for one in trace.machines] == [
        ("m", 8000, 32768),
        ("n", 6500, 31744),
    ]
    assert [one.name for one in trace.pods] == ["default/a", "default/b", "default/a-waiting"]
    assert trace.pods[1].request == Request((Need("c0", memory_mib=2048),), cpu_milli=1000)
    assert (len(today.pods), len(today.machines), today.gpus_in_use, trace.notes) == (2, 2, 3, list(found.notes))
    assert Sizing(trace.machines, today.pods).needed(POLICIES["bestfit"]()) == Footprint(1, 2, 1)


@pytest.mark.parametrize(("per_card", "asked", "unit"), [(141, 3, "GiB"), (141 * 1024, 3072, "MiB")])
def test_gpushare_s_unit_is_told_from_the_size_of_a_card(per_card, asked, unit):
    host = node(capacity={"aliyun.com/gpu-mem": 2 * per_card, "aliyun.com/gpu-count": 2})
    pods = [pod(f"p{n}", {"aliyun.com/gpu-mem": asked}, annotations={"ALIYUN_COM_GPU_MEM_IDX": "1"}) for n in range(2)]
    found = survey(Listed([host], [*pods, pod("waits", {"aliyun.com/gpu-mem": asked}, on="")]))
    assert (cards(found)[1], found.nodes[0].gpus_in_use) == ((1, "unknown", 141 * 1024), 1)
    assert (amounts(found), found.pods[0].same_gpu) == ([[(1, 3072, 0, 0)]] * 3, True)
    assert said(found, f"taken to count {unit}")
    assert said(found, "nothing names the model")


def test_doslab_s_cards_come_from_its_objects_or_else_from_capacity():
    host = node(capacity={"doslab.io/gpu-memory": 3000, "doslab.io/gpu-count": 2})
    specs = [{"uuid": f"GPU-{n}", "model": "T4", "node": "n", "capacity": {"memory": f"{n}000"}} for n in (1, 2)]
    objects = [msgspec.convert({"metadata": {}, "spec": spec}, DoslabGpu) for spec in specs]
    pods = [pod("p", {"doslab.io/gpu-memory": 100, "doslab.io/gpu-core": 20}, annotations={"doslab.io/gpu-uuid": "x"})]
    found = survey(Listed([host], pods, doslab_gpus=objects))
    assert (cards(found), amounts(found), found.notes) == ([(0, "T4", 1000), (1, "T4", 2000)], [[(1, 100, 0, 20)]], ())
    found = survey(Listed([host], pods))
    assert (cards(found)[0], found.nodes[0].gpus_in_use) == ((0, "unknown", 1500), 1)
    assert said(found, "equal part")


def test_kubegpu_s_groups_still_hold_in_a_replay():
    groups = {"a": 0, "b": 1, "c": 1}
    capacity = {f"resource/group/gpugrp1/0/gpugrp0/{n}/gpu/GPU-{card}/memory": 1 << 34 for card, n in groups.items()}
    host = node(annotations={"KubeDevice/DeviceInfo": json.dumps({"name": "n", "capacity": capacity})})
    pair = {"runningcontainer": {"c0": {"requests": {f"resource/group/gpugrp0/x/gpu/{n}/cards": 1 for n in "12"}}}}
    found = survey(Listed([host], [pod("p", {}, annotations={"KubeDevice/DeviceInfo": json.dumps(pair)})]))
    assert (cards(found)[2], found.nodes[0].gpus_in_use) == ((2, "unknown", 16384), 2)
    outcomes, _ = replay([found.nodes[0].machine], [Pod("p", found.pods[0].request)], POLICIES[DEFAULT_POLICY]())
    assert outcomes[0].gpus == (1, 2)


def test_a_size_that_nothing_gives_is_said_to_be_assumed():
    devices = {"metadata": {"name": "n"}, "spec": {"device_infos": {"GPU-a": {"device_model": "Tesla T4"}}}}
    listed = Listed(
        [node(capacity={"nvidia.com/gpu": 1})], [], scheduler_nodes=[msgspec.convert(devices, SchedulerNode)]
    )
    assert cards(survey(listed)) == [(0, "Tesla T4", 16000)]
    assert said(survey(listed), "nothing gives the size")
    assert said(survey(listed._replace(scheduler_nodes=[])), "each nvidia.com/gpu is taken for a card")


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "nvidia.com/gpu.shared"])
def test_time_sliced_replicas_are_parts_of_a_card(resource):
    host = discovered(product="Tesla-T4-SHARED", replicas=4, resource=resource)
    found = survey(Listed([host], [pod(f"p{n}", {resource: 1}) for n in range(5)]))
    assert (cards(found), found.nodes[0].gpus_in_use) == ([(0, "Tesla-T4", 15360), (1, "Tesla-T4", 15360)], 2)
    assert amounts(found) == [[(1, 0, 25, 25)]] * 5
    assert said(found, "equal part of one (pods affected: 5)")


def test_pods_whose_size_or_node_depends_on_the_model_keep_to_it():
    pods = [
        pod("a-whole", {"nvidia.com/gpu": 2}),
        pod("b-selects", {"gpuslice.io/memory": "1Gi"}, on="m", nodeSelector={"pool": "x"}),
        pod("c-free", {"gpuslice.io/memory": "1Gi"}, on="m"),
    ]
    found = survey(Listed([discovered(), discovered("m", product="NVIDIA-A10")], pods))
    assert [one.models for one in found.pods] == [("=Tesla-T4",), ("=NVIDIA-A10",), ()]
    assert [one.gpus_in_use for one in found.nodes] == [1, 2]


@pytest.mark.parametrize(
    "rule",
    [
        {"nvidia-gpu-scheduler/gpu.model": "Tesla T4"},
        {"nvidia.com/nouse-gputype": "T4"},
        {"nvidia.com/use-gpuuuid": "GPU-a"},
    ],
)
def test_a_running_pod_is_replayed_though_its_rules_name_cards_otherwise_than_the_file(tmp_path, rule):
    nodes = [discovered(), discovered("m", product="NVIDIA-A10")]
    for hosts in (nodes, nodes[:1]):
        found = survey(Listed(hosts, [pod("p", {"nvidia.com/gpu": 1}, annotations=rule)]))
        (tmp_path / "x.json").write_bytes(encode_export(found))
        trace, _ = read_export(tmp_path / "x.json")
        (outcome,), _ = replay(trace.machines, trace.pods, POLICIES[DEFAULT_POLICY]())
        assert (outcome.node, said(found, "rule out the node that it runs on")) == ("n", True)


@pytest.mark.parametrize("limits", [[hami(100) | {"nvidia.com/gpu": 2}], [hami(100, 60), hami(100, 60)]])
def test_the_cards_in_use_could_hold_the_slices_that_name_none(limits):
    pods = [pod(f"p{n}", one) for n, one in enumerate(limits)]
    assert survey(Listed([node(annotations={REGISTER: TWO_T4})], pods)).nodes[0].gpus_in_use == 2


def test_a_resized_pod_is_exported_as_it_is_now():
    ours = GpuNode(Meta("n"), GpuNodeStatus((Gpu("GPU-a", 0, "Tesla T4", 15000),)))
    record = {"gpuslice.io/allocation": encode_record("uid-p", Record({"c0": (Grant("GPU-a", 4096, 40),)}))}
    pods = [pod("p", {"gpuslice.io/memory": "1Gi"}, annotations=record)]
    found = survey(Listed([node(annotations={REGISTER: TWO_T4})], pods, [ours]))
    assert (cards(found), amounts(found)) == ([(0, "Tesla T4", 15000)], [[(1, 4096, 0, 40)]])


@pytest.mark.parametrize(
    ("host", "limits", "words"),
    [
        (discovered(product="A100-MIG-1g.5gb"), {"nvidia.com/gpu": 1}, "node n: it has MIG devices"),
        (node(annotations={REGISTER: "GPU-a,10:"}), hami(1), "what HAMi says of its cards cannot be read"),
        (node(annotations={REGISTER: TWO_T4.replace("15360", "-1")}), hami(1), "cannot be read"),
        (node(annotations={REGISTER: TWO_T4 * 2}), hami(1), "listed twice"),
        (node(capacity={"nvidia.com/gpu": "1e12"}), hami(1), "the limit is 64"),
        (node(), hami(1), "no cards of its node are in the file"),
        (discovered(), {"amd.com/gpu": 1}, "amd.com/gpu is in no dialect"),
        (discovered(), hami(1, cores=400), "gpuslice would refuse it"),
    ],
)
def test_what_is_left_out_is_said(host, limits, words):
    found = survey(Listed([host], [pod("p", limits | {"cpu": 2})]))
    assert said(found, words)
    assert said(found, "pod default/p: it is left out")
    assert (found.pods, {one.other_cpu_milli for one in found.nodes} - {2000}) == ([], set())


async def test_kinds_that_are_absent_or_forbidden_do_not_stop_an_export(tmp_path):
    async def answer(call):
        assert call.method == "GET"
        if (items := {"/api/v1/nodes": HAMI.nodes, "/api/v1/pods": HAMI.pods}.get(call.path)) is None:
            return web.Response(status=403 if "doslab" in call.path else 404)
        return web.Response(body=msgspec.json.encode({"metadata": {"resourceVersion": "1"}, "items": items}))

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server, Client(kubeconfig(tmp_path, str(server.make_url("")))) as client:
        found = survey(await list_cluster(client))
    assert found.pods == survey(HAMI).pods
    assert found.notes[-1].startswith("you may not list GPU (doslab.io/v1), so")


def test_lacking_the_right_to_read_gpuslice_s_own_objects_is_said(monkeypatch):
    ours = GpuNode(Meta("n"), GpuNodeStatus((Gpu("GPU-a", 0, "Tesla T4", 15000),)))
    assert not survey(Listed([node()], [], [ours], forbidden=["GPU (doslab.io/v1)"])).notes
    assert said(survey(Listed([node()], [], [ours], forbidden=["ConfigMap (v1)"])), "default settings are assumed")

    listed = Listed([node(labels={"gpuslice.io/node": "true"})], [], forbidden=["GpuNode (gpuslice.io/v1)"])
    assert said(survey(listed), "you may not list GpuNode (gpuslice.io/v1)")
    monkeypatch.setattr("gpuslice.cli.export.on_cluster", lambda *_, **__: listed)
    with pytest.raises(SystemExit, match="ask your administrator"):
        export()


def test_a_failed_export_leaves_files_as_they_were(tmp_path):
    earlier = tmp_path / "earlier.json"
    earlier.write_bytes(encode_export(survey(HAMI)))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        path = kubeconfig(tmp_path, f"https://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(SystemExit, match="no answer from"):
            export(earlier, kubeconfig=path)
        with pytest.raises(SystemExit, match="is not an earlier export"):
            export(path, kubeconfig=path)
    assert earlier.read_bytes() == encode_export(survey(HAMI))


def test_a_hyphen_is_standard_output(tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpuslice.cli.export.on_cluster", lambda *_, **__: HAMI)
    export(Path("-"))
    assert (capsysbinary.readouterr().out, list(tmp_path.iterdir())) == (encode_export(survey(HAMI)), [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "its version is '2', and this release reads 1"),
        ('{"kind"', "sn,gpu\n", "give CSV files to --nodes and --pods"),
        ('"memoryMiB":3000', '"memoryMib":3000', "unknown field `memoryMib` - at `$.pods[0].containers[0]`"),
        ('"memoryMiB":3000,', "", "exactly one of"),
        ('"compute":30', '"compute":300', "<= 100 - at `$.pods[0].containers[0].compute`"),
        ('"pods":[', '"pods":[,', "x.json, line 10: JSON is malformed"),
        ("default/b", "default/a", "'default/a' is used twice"),
        ("default/b", "\\t=b", "has an unreadable character"),
        ('"node":"m"', '"node":"gone"', "is on 'gone', which is not in `nodes`"),
    ],
)
def test_a_damaged_export_gets_the_place_and_the_fix(tmp_path, old, new, message):
    (tmp_path / "x.json").write_text(encode_export(survey(HAMI)).decode().replace(old, new))
    with pytest.raises(BadTrace) as caught:
        read_export(tmp_path / "x.json")
    assert message in str(caught.value)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory) -> Path:
    return tmp_path_factory.mktemp("edited") / "x.json"


@given(st.data())
def test_an_edited_export_is_refused_or_replays(scratch, data):
    document = json.loads(encode_export(survey(HAMI)))
    (host, _), (first, _, _) = document["nodes"], document["pods"]
    part = data.draw(st.sampled_from([document, host, host["gpus"][0], first, first["containers"][0]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(
        st.sampled_from([0, 1, 63, 10**15, -1, "", "n", [], None])
    )
    scratch.write_text(json.dumps(document))
    try:
        trace, _ = read_export(scratch)
    except BadTrace:
        return
    needed = Sizing(trace.machines, trace.pods).needed(POLICIES[DEFAULT_POLICY]())
    gpus = summarize(replay(trace.machines, trace.pods, POLICIES[DEFAULT_POLICY]()), "", needed).gpus
    assert 0 <= gpus.allocated <= min(gpus.total, gpus.requested)
