"""A small cluster with controllers and a scheduler, which stands in for the API client too."""

import asyncio
import copy

import msgspec

from gpuslice.cluster.state import Cluster
from gpuslice.defrag.objects import Controller, CountedQuota, PodTerms
from gpuslice.defrag.snapshot import Snapshot
from gpuslice.defrag.survey import Survey
from gpuslice.dialects.read import Dialects
from gpuslice.kube.errors import Conflict
from gpuslice.kube.evictions import Budget
from gpuslice.kube.kinds import GpuNode, GpuNodeStatus, Node
from gpuslice.model.allocation import Grant, Record, encode_record
from gpuslice.model.inventory import Gpu
from gpuslice.model.pod import Meta
from tests.builders import T4_MIB, Clock, as_pod, asks, lease, manifest

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
TURNED_AWAY = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]}


def decoded(document, struct):
    return msgspec.json.decode(msgspec.json.encode(document), type=struct)


class World:
    """Nodes have one card each, named after them. The scheduler takes the emptiest, which is the worst for defrag."""

    def __init__(self, *nodes):
        self.nodes, self.pods, self.controllers, self.budgets, self.quotas = {}, {}, {}, [], []
        self.evicted = []
        self.on_evict = self.on_patch = lambda *_: None
        self.live = None
        for name in nodes:
            allocatable = {"cpu": "8", "memory": "32Gi", "pods": "110", "gpuslice.io/slot": "220"}
            labels = {"gpuslice.io/node": "true", "host": name}
            meta = {"name": name, "labels": labels, "annotations": {}, "resourceVersion": "1"}
            self.nodes[name] = {"metadata": meta, "spec": {}, "status": {"allocatable": allocatable}}

    def add(self, name, gib, node=None, *, kind="ReplicaSet", metadata=None, **spec):
        owners = [{"uid": f"of-{name}", "controller": True, "kind": kind}] if kind else []
        meta = {"ownerReferences": owners, "labels": {"app": name}, "annotations": {}, **(metadata or {})}
        pod = manifest(asks(slot=1, memory=f"{gib}Gi"), name=name, metadata=meta, schedulerName="gpuslice", **spec)
        template = {"metadata": {}, "spec": copy.deepcopy(pod["spec"])}
        self.controllers[name] = {"metadata": {"uid": f"of-{name}"}, "spec": {"template": template}, "status": {}}
        self.pods[name] = pod | {"status": TURNED_AWAY}
        if node:
            self.bind(name, node)
        return self.pods[name]

    def bind(self, name, node, status=READY):
        pod = self.pods[name]
        record = Record({"main": (Grant(f"GPU-{node}", self._mib(pod), 0),)})
        pod["metadata"]["annotations"]["gpuslice.io/allocation"] = encode_record(pod["metadata"]["uid"], record)
        pod["spec"]["nodeName"], pod["status"] = node, status
        if self.live:
            self.live.on_pod(as_pod(pod), False)

    def cluster(self):
        clock = Clock()
        cluster = Cluster("", clock)
        for name, node in self.nodes.items():
            cluster.on_node(decoded(node, Node), False)
            cluster.on_gpu_node(GpuNode(Meta(name), GpuNodeStatus((Gpu(f"GPU-{name}", 0, "T4", T4_MIB),))), False)
            cluster.on_lease(lease(name, clock), False)
        for pod in self.pods.values():
            cluster.on_pod(as_pod(pod), False)
        return cluster

    def survey(self, **options):
        snapshot = Snapshot(
            self.cluster(),
            Dialects(),
            {pod["metadata"]["uid"]: decoded(pod, PodTerms).spec for pod in self.pods.values()},
            {one.metadata.uid: one for one in decoded(list(self.controllers.values()), list[Controller])},
            decoded(self.budgets, list[Budget]),
            decoded(self.quotas, list[CountedQuota]),
        )
        return Survey(snapshot, **options)

    def annotations(self):
        return {name: notes for name, node in self.nodes.items() if (notes := node["metadata"]["annotations"])}

    def schedule(self):
        for name, pod in self.pods.items():
            rooms = [(room.free_mib, node) for node, free in self.live.ledger.free.items() for room in free.in_order]
            if "nodeName" not in pod["spec"] and rooms and max(rooms)[0] >= self._mib(pod):
                self.bind(name, max(rooms)[1])

    def annotate(self, name, annotations):
        meta = self.nodes[name]["metadata"]
        meta["annotations"] = {key: text for key, text in (meta["annotations"] | annotations).items() if text}
        meta["resourceVersion"] += "1"
        if self.live:
            self.live.on_node(decoded(self.nodes[name], Node), False)

    async def get(self, kind, namespace, name):
        return decoded(self.nodes[name], Node)

    async def patch(self, kind, namespace, name, changes):
        self.on_patch(name)

        async def land():  # Even if the caller has stopped listening.
            await asyncio.sleep(0.002)
            if changes["metadata"]["resourceVersion"] != self.nodes[name]["metadata"]["resourceVersion"]:
                raise Conflict("the node has changed")
            self.annotate(name, changes["metadata"]["annotations"])
            self.schedule()

        await asyncio.shield(land())

    async def call(self, method, path, eviction, patient):
        name, dry_run = eviction["metadata"]["name"], "dryRun" in eviction["deleteOptions"]
        self.on_evict(name, dry_run)
        if not dry_run:
            self.evicted.append(name)
            old = self.pods.pop(name)
            owners = {"ownerReferences": old["metadata"]["ownerReferences"]}
            self.live.on_pod(as_pod(self.add(f"{name}-new", self._mib(old) // 1024, metadata=owners)), False)
            self.live.on_pod(as_pod(old), True)
            self.schedule()

    @staticmethod
    def _mib(pod):
        return int(pod["spec"]["containers"][0]["resources"]["limits"]["gpuslice.io/memory"][:-2]) * 1024
