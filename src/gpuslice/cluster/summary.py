"""Who holds what, arranged for people and scripts. This is the JSON of `gpuslice status`."""

import re
from collections import defaultdict

import msgspec

from gpuslice.cluster.state import Cluster, granted
from gpuslice.dialects.read import Refusal, read_request
from gpuslice.kube.kinds import GpuNodeStatus
from gpuslice.model import names
from gpuslice.model.allocation import Share
from gpuslice.model.inventory import Gpu
from gpuslice.model.pod import Pod
from gpuslice.model.request import Role
from gpuslice.placement.reasons import describe

# What kube-scheduler appends when it has found no way to help.
_BESIDE_THE_POINT = re.compile(r" no new claims to deallocate,| preemption: 0/\d+ nodes are available.*", re.DOTALL)


class SliceView(msgspec.Struct):
    namespace: str
    pod: str
    container: str
    role: Role
    phase: str
    memory_mib: int = msgspec.field(name="memoryMiB")
    compute: int


class GpuView(Gpu, frozen=True, kw_only=True):
    allocated_mib: int = msgspec.field(name="allocatedMiB")
    allocated_compute: int = msgspec.field(name="allocatedCompute")
    slices: list[SliceView]


class NodeView(msgspec.Struct):
    name: str
    problem: str
    skipped: tuple[str, ...]
    gpus: list[GpuView]


class WaitingView(msgspec.Struct):
    namespace: str
    pod: str
    request: str
    reason: str


class Summary(msgspec.Struct):
    nodes: list[NodeView]
    waiting: list[WaitingView]


def summarize(cluster: Cluster) -> Summary:
    slices: dict[tuple[str, str], list[SliceView]] = defaultdict(list)
    for pod in sorted(cluster.bound.values(), key=lambda pod: pod.key):
        meta, allocation = pod.metadata, granted(pod)
        phase = "Terminating" if meta.deletion_timestamp else pod.status.phase
        for container, role in pod.roles.items():
            for grant in allocation.get(container, ()):
                view = SliceView(meta.namespace, meta.name, container, role, phase, grant.memory_mib, grant.compute)
                slices[pod.spec.node_name, grant.uuid].append(view)

    nodes = []
    for name, machine in sorted(cluster.ledger.machines.items()):
        if name not in cluster.inventories and not cluster.handed_over(name):
            continue
        held, gpus = cluster.ledger.held(name), []
        for gpu in machine.gpus:
            share = held.get(gpu.uuid, Share())
            gpus.append(
                GpuView(
                    *msgspec.structs.astuple(gpu),
                    allocated_mib=share.memory_mib,
                    allocated_compute=share.compute,
                    slices=slices[name, gpu.uuid],
                )
            )
        nodes.append(NodeView(name, machine.closed, cluster.inventories.get(name, GpuNodeStatus()).skipped, gpus))
    return Summary(nodes, [_waiting(pod) for pod in sorted(cluster.waiting.values(), key=lambda pod: pod.key)])


def _waiting(pod: Pod) -> WaitingView:
    request = read_request(pod)
    needs = () if isinstance(request, Refusal) else request.needs
    reason = pod.unscheduled.message if pod.unscheduled else f"the {names.SCHEDULER} scheduler has not tried it yet"
    reason = _BESIDE_THE_POINT.sub("", reason)
    wants = "; ".join(f"{need.container}: {describe(need)}" for need in needs)
    return WaitingView(pod.metadata.namespace, pod.metadata.name, wants, reason)
