"""Judges which pods may be moved, and which waiting pods moves could help. No I/O.

Whatever cannot be judged counts against the move, and each reason is a phrase for the user.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpuslice.cluster.quotas import Quotas
from gpuslice.defrag.objects import CONTROLLERS, Controller, PodTerms, Terms
from gpuslice.defrag.quota_room import QuotaRoom
from gpuslice.defrag.reach import Reach
from gpuslice.defrag.snapshot import Snapshot
from gpuslice.dialects.read import Reading
from gpuslice.kube.evictions import Budget
from gpuslice.model import names
from gpuslice.model.pod import Pod
from gpuslice.model.quantity import parse_quantity
from gpuslice.model.request import Request
from gpuslice.placement.defrag_sites import Mover, Scene
from gpuslice.placement.place import layouts_on
from gpuslice.placement.quota import fitting_within, over_quota

_NOT_RECREATED = {
    "": "no controller would recreate it",
    "Job": "its Job would count an eviction as a failure, and lose its work",
    "DaemonSet": "its DaemonSet would put it back on the same node",
    "Node": "it mirrors a static pod, which an eviction does not stop",
}
# What people already write to keep autoscalers from moving a pod.
_OPT_OUTS = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_KUEUE = "kueue.x-k8s.io/managed"
_GROUP = "leaderworkerset.sigs.k8s.io/name"
_HOST = ("cpu", "memory")
_REVISION = "controller-revision-hash"


class _Template(NamedTuple):
    pod: Pod
    terms: Terms
    request: Request | None


def is_ready(pod: Pod) -> bool:
    return any(condition.type == "Ready" and condition.status == "True" for condition in pod.status.conditions)


class Survey:
    def __init__(self, snapshot: Snapshot, *, delete_emptydir_data: bool = False) -> None:
        self._snapshot = snapshot
        self._delete_emptydir_data = delete_emptydir_data
        self.cluster = cluster = snapshot.cluster
        self._ledger = cluster.ledger
        self._reach = Reach(
            cluster.nodes.values(),
            (
                (cluster.bound[uid], term)
                for uid, terms in snapshot.terms.items()
                for term in terms.affinity.pod_anti_affinity.required
                if uid in cluster.bound
            ),
        )
        self._quotas = Quotas(self._ledger, snapshot.dialects)
        for quota in snapshot.quotas:
            self._quotas.on_quota(quota, False)
        self._quota_room = QuotaRoom(snapshot, self._quotas)
        self._budgets: dict[str, list[Budget]] = defaultdict(list)
        for budget in snapshot.budgets:
            self._budgets[budget.metadata.namespace].append(budget)
        self._covering: dict[bytes, list[Budget]] = {}  # By namespace and labels.
        self._verdicts: dict[tuple[str, Mover], Mover | str] = {}  # For waiting pods, by namespace.
        self._counted = {*_HOST, names.SLOT, *snapshot.dialects.resources}
        self._templates: dict[str, _Template] = {}
        self._leaving: dict[str, list[str]] = defaultdict(list)  # By node.
        self._stale = [machine for machine in self._ledger.machines.values() if machine.leftovers]
        self._largest_mib = {
            node: max((gpu.memory_mib for gpu in room.gpus), default=0) for node, room in self._ledger.free.items()
        }
        self._narrowed: dict[tuple[frozenset[str], frozenset[str], float], frozenset[str]] = {}

        self.left_alone: dict[str, str] = {}  # The reason, by UID.
        self.kept_to_node: set[str] = set()  # UIDs of the movers that have volumes.
        movers: dict[str, Mover] = {}
        for uid, charge in self._ledger.charges.items():
            if charge.shares and charge.node in self._ledger.machines:
                verdict = self._bound(cluster.bound[uid])
                if isinstance(verdict, str):
                    self.left_alone[uid] = verdict
                else:
                    movers[uid] = verdict
        max_pods = {
            name: int(parse_quantity(node.status.allocatable.get("pods", "0"))) for name, node in cluster.nodes.items()
        }
        self.scene = Scene(self._ledger, movers, max_pods)

    def controller_of(self, mover: Pod) -> Controller:
        return self._snapshot.controllers[mover.owner]

    def waiting(self, pod: Pod) -> Mover | str:
        """What a waiting pod needs, or why moves would not help it."""
        reading, terms = self._snapshot.dialects.read(pod), self._snapshot.terms.get(pod.metadata.uid)
        if pod.spec.scheduling_gates:
            return "it is held by a scheduling gate, which moves do not lift"
        if pod.metadata.deletion_timestamp or terms is None:
            return "it is being deleted"
        if pod.status.nominated_node_name:
            return "room is being made for it by preemption"
        if not (isinstance(reading, Reading) and reading.request.needs):
            return "it has no GPU request that the scheduler accepts"
        if not all(volume.on_any_node for volume in terms.volumes):
            return "defrag cannot judge which nodes its volumes allow"
        if reason := next(self._beyond_judging(pod, terms), ""):
            return reason
        key = (pod.metadata.namespace, Mover(reading.request, self._nodes(pod, terms)))
        if key not in self._verdicts:
            self._verdicts[key] = self._lacks_only_room(*key)
        return self._verdicts[key]

    def _lacks_only_room(self, namespace: str, pod: Mover) -> Mover | str:
        request, nodes = pod
        if not nodes:
            return "no open GPU node passes its selector, affinity and tolerations"
        if (allowance := self._quotas.allowance(namespace)).quotas:
            refusing = nodes.difference(fitting_within(self._ledger, request, allowance, nodes))
            over = over_quota(self._ledger, request, allowance, refusing)
            if not (nodes := nodes.difference(over)):
                return min(over.values())
        for node in nodes.intersection(self._leaving):
            room = self._ledger.room_on(node, without=self._leaving[node])
            host_fits = request.cpu_milli <= room.host.cpu_milli and request.host_memory_mib <= room.host.memory_mib
            if host_fits and layouts_on(room, request):
                return f"it fits on {node} once the pods that are terminating there have gone"
        return Mover(request, nodes)

    def _bound(self, pod: Pod) -> Mover | str:
        uid, node = pod.metadata.uid, pod.spec.node_name
        terms = self._snapshot.terms.get(uid)
        if pod.metadata.deletion_timestamp or terms is None:
            self._leaving[node].append(uid)
            return "it is terminating"
        if reason := next(self._not_recreated(pod), "") or next(self._harmed(pod, terms), ""):
            return reason
        reading = self._snapshot.dialects.read(pod)
        if not (isinstance(reading, Reading) and reading.request.needs):
            return "its request would be refused under the cluster's present settings"
        if reason := next(self._beyond_judging(pod, terms), "") or self._unlike_template(pod, terms, reading.request):
            return reason
        if reason := next(self._quota_room.objections(pod), ""):
            return reason
        most_mib, shares = math.inf, self._ledger.charges[uid].shares
        if pod.metadata.namespace in self._quotas.namespaces and not all(
            need.memory_mib for need in reading.request.needs
        ):
            # A percent of a larger card is more of the quota.
            sizes = [gpu.memory_mib for gpu in self._ledger.machines[node].gpus if gpu.uuid in shares]
            most_mib = min(sizes, default=0)
        nodes = self._nodes(pod, terms, most_mib)
        if not all(volume.on_any_node for volume in terms.volumes):
            self.kept_to_node.add(uid)
            nodes &= {node}
        return Mover(reading.request, nodes) if nodes else "no open GPU node that it could go to passes its terms"

    def _nodes(self, pod: Pod, terms: Terms, most_mib: float = math.inf) -> frozenset[str]:
        asked = {name for container in pod.containers for name in container.amounts}
        stale = frozenset(machine.name for machine in self._stale if not asked.isdisjoint(machine.leftovers))
        key = (nodes := self._reach.of(pod, terms), stale, most_mib)
        if key not in self._narrowed:
            self._narrowed[key] = frozenset(n for n in nodes - stale if 0 < self._largest_mib.get(n, 0) <= most_mib)
        return self._narrowed[key]

    def _not_recreated(self, pod: Pod) -> Iterator[str]:
        kind = next((owner.kind for owner in pod.metadata.owner_references if owner.controller), "")
        controller = self._snapshot.controllers.get(pod.owner)
        if kind not in CONTROLLERS:
            yield _NOT_RECREATED.get(kind, f"defrag does not know whether a {kind} would recreate it")
        elif controller is None or controller.metadata.deletion_timestamp:
            yield f"its {kind} is gone or going"
        elif controller.status.replicas > controller.spec.replicas:
            yield f"its {kind} is scaling down"
        elif controller.status.update_revision not in ("", pod.metadata.labels.get(_REVISION)):
            yield f"its {kind} has an update that an eviction would roll out"
        elif controller.spec.pod_management_policy == "OrderedReady" and not _all_ready(controller):
            yield f"its {kind} would wait for pods that are not ready"
        elif 0 < controller.status.replicas < controller.spec.replicas:
            yield f"its {kind} is short of pods, and may be unable to create one"

    def _harmed(self, pod: Pod, terms: Terms) -> Iterator[str]:
        meta = pod.metadata
        yield from (f"it has {name}={text}" for name, text in _OPT_OUTS.items() if meta.annotations.get(name) == text)
        if _GROUP in meta.labels:
            yield "its LeaderWorkerSet may restart its whole group"
        if not is_ready(pod):
            yield "it is not ready"
        if names.RESIZE in meta.annotations or names.RESIZE_ANSWER in meta.annotations:
            yield "it has had a resize, which its replacement would lose"
        for volume in terms.volumes:
            if volume.host_path or volume.ephemeral:
                yield f"its {'hostPath' if volume.host_path else 'ephemeral'} volume may hold data that would be lost"
            if volume.empty_dir and volume.empty_dir.medium != "Memory" and not self._delete_emptydir_data:
                yield "its emptyDir would be lost; --delete-emptydir-data allows that"
        if (key := msgspec.json.encode((meta.namespace, meta.labels))) not in self._covering:
            self._covering[key] = [one for one in self._budgets.get(meta.namespace, ()) if one.covers(pod)]
        budgets = self._covering[key]
        if len(budgets) > 1:
            yield "it has more than one PodDisruptionBudget, and Kubernetes evicts no such pod"
        if budgets and budgets[0].status.disruptions_allowed < 1:
            yield f"PodDisruptionBudget {budgets[0].metadata.name} allows no disruption"

    def _beyond_judging(self, pod: Pod, terms: Terms) -> Iterator[str]:
        asked = {name for container in pod.containers for name in container.amounts}
        found = {
            "required pod affinity": terms.affinity.pod_affinity.required,
            "required pod anti-affinity": terms.affinity.pod_anti_affinity.required,
            "DoNotSchedule spreading": any(
                spread.when_unsatisfiable != "ScheduleAnyway" for spread in pod.spec.topology_spread_constraints
            ),
            "host port": any(port.host_port for one in terms.containers + terms.init_containers for port in one.ports),
            "resource claim": terms.resource_claims,
            **{f"request for {name}": True for name in sorted(asked - self._counted)},
        }
        return (f"defrag cannot judge which nodes its {what} allows" for what, present in found.items() if present)

    def _unlike_template(self, pod: Pod, terms: Terms, request: Request) -> str:
        """A replacement is made from the template. Admission may have added to that, and is taken to do so again."""
        template = self._template(pod.owner)
        spec, wanted = template.pod.spec, template.terms
        if spec.scheduling_gates or _KUEUE in pod.metadata.labels:
            return "its replacement would wait at a scheduling gate"
        alike = (
            template.request == _gpu_part(request)
            and spec.node_name in ("", pod.spec.node_name)
            and wanted.node_selector.items() <= terms.node_selector.items()
            and wanted.affinity in (Terms().affinity, terms.affinity)
            and set(wanted.tolerations) <= set(terms.tolerations)
            and set(wanted.volumes) <= set(terms.volumes)
            and _host_amounts(template.pod) <= _host_amounts(pod)
            and not any(self._beyond_judging(template.pod, wanted))
            and (self._keeps_revisions(pod) or _images(wanted) <= _images(terms))
        )
        return "" if alike else "its controller's template has changed, so its replacement would differ"

    def _keeps_revisions(self, pod: Pod) -> bool:
        """If so, an image other than the template's is the work of a webhook, and not an edit that awaits a new pod."""
        controller = self.controller_of(pod)
        owners = controller.metadata.owner_references
        return bool(controller.status.update_revision) or any(owner.kind == "Deployment" for owner in owners)

    def _template(self, owner: str) -> _Template:
        if owner not in self._templates:
            text = self._snapshot.controllers[owner].spec.template
            pod, terms = msgspec.json.decode(text, type=Pod), msgspec.json.decode(text, type=PodTerms).spec
            reading = self._snapshot.dialects.read(pod)
            request = _gpu_part(reading.request) if isinstance(reading, Reading) else None
            self._templates[owner] = _Template(pod, terms, request)
        return self._templates[owner]


def _all_ready(controller: Controller) -> bool:
    return controller.status.ready_replicas >= controller.spec.replicas


def _images(terms: Terms) -> set[str]:
    return {container.image for container in terms.containers + terms.init_containers}


def _host_amounts(pod: Pod) -> set[tuple[str, int, str, str]]:
    return {
        (container.name, side, name, amounts[name])
        for container in pod.containers
        for side, amounts in enumerate((container.resources.requests, container.resources.limits))
        for name in _HOST
        if name in amounts
    }


def _gpu_part(request: Request) -> Request:
    return replace(request, cpu_milli=0, host_memory_mib=0, owner="")
