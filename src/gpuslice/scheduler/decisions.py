"""The extender's answers, from the ledger. No I/O: each is decided and reserved before the next begins."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from gpuslice.cluster.state import Cluster
from gpuslice.dialects.read import Refusal, read_request
from gpuslice.model import names
from gpuslice.model.pod import Pod
from gpuslice.model.request import Request
from gpuslice.placement.fit import layouts
from gpuslice.placement.place import options, place, rank
from gpuslice.placement.policy import Policy
from gpuslice.placement.reasons import why_not
from gpuslice.scheduler.reservations import Reservation, Reservations, Stage

_TOP_SCORE = 10


class TryAgain(Exception):
    """This attempt cannot go on. kube-scheduler retries the pod after its backoff."""


class Filtered(msgspec.Struct, frozen=True):
    nodes: Sequence[str] = ()
    reasons: Mapping[str, str] = {}  # By node, when none fits.


class Decisions:
    def __init__(self, cluster: Cluster, reservations: Reservations, policy: Policy) -> None:
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._reservations = reservations
        self._policy = policy
        self._looked_at: dict[str, int] = {}  # The ledger's count of openings when each waiting pod was last tried.

    def filter(self, pod: Pod, nodes: Sequence[str]) -> Filtered:
        """One node, reserved; or every node that fits, if preferences have to be weighed; or the reasons."""
        request, offered = _request(pod), set(nodes)
        if isinstance(request, Refusal):
            return Filtered(reasons=dict.fromkeys(nodes, str(request)))
        if not request.needs:
            return Filtered(nodes)
        if earlier := self._still_good(pod.metadata.uid, offered):
            return Filtered([self._reservations.hold(pod, earlier.placement).placement.node])
        if pod.has_preferences or not offered.isdisjoint(self._cluster.discouraged):
            fitting = {node for option in options(self._ledger, request, offered) for node in option.nodes}
            if len(fitting) > 1 and (pod.has_preferences or not fitting.isdisjoint(self._cluster.discouraged)):
                return Filtered(sorted(fitting))
        if placement := place(self._ledger, request, self._policy, offered):
            self._reservations.hold(pod, placement)
            return Filtered([placement.node])
        self._looked_at[pod.metadata.uid] = self._ledger.openings
        return Filtered(reasons=why_not(self._ledger, request, nodes))

    def prioritize(self, pod: Pod, nodes: Sequence[str]) -> dict[str, int]:
        """Scores by the policy's order, from 10 for the best down towards 0."""
        request = _request(pod)
        if isinstance(request, Refusal) or not request.needs:
            return {}
        costs = rank(self._ledger, request, self._policy, set(nodes))
        keys = {node: (cost, self._ledger.pods_of(request.owner, node)) for node, cost in costs.items()}
        places = {key: place for place, key in enumerate(sorted(set(keys.values())))}
        return {node: _TOP_SCORE * (len(places) - places[key]) // len(places) for node, key in keys.items()}

    def preempt(self, pod: Pod, victims: Mapping[str, Collection[str]]) -> list[str]:
        """The nodes where the GPUs would fit once the victims, given by UID, had gone."""
        request = _request(pod)
        if isinstance(request, Refusal):
            return []
        return [
            node
            for node, uids in victims.items()
            if node in self._ledger.machines
            and layouts(self._ledger.room_on(node, without=uids).rooms, request.needs, request.models)
        ]

    def commit(self, pod: Pod, node: str) -> Reservation:
        """The reservation to send a Binding for. One is made now if filter made none, or if it has expired."""
        reservation = self._still_good(pod.metadata.uid, {node})
        if reservation is None:
            request = _request(pod)
            if isinstance(request, Refusal):
                raise TryAgain(str(request))
            placement = place(self._ledger, request, self._policy, {node})
            if placement is None:
                raise TryAgain(f"on {node}, {why_not(self._ledger, request, [node])[node]}")
            reservation = self._reservations.hold(pod, placement)
        self._reservations.sending(reservation)
        return reservation

    def newly_fitting(self) -> list[Pod]:
        """Pods that were turned away, and that room has opened for since."""
        waiting, found = self._cluster.waiting, []
        self._looked_at = {uid: openings for uid, openings in self._looked_at.items() if uid in waiting}
        fits: dict[Request, bool] = {}
        for uid, pod in waiting.items():
            if self._looked_at.get(uid) == self._ledger.openings or self._reservations.get(uid):
                continue
            if pod.unscheduled is None or pod.unscheduled.reason != "Unschedulable":
                continue
            self._looked_at[uid] = self._ledger.openings
            request = _request(pod)
            if isinstance(request, Request) and request.needs:
                if request not in fits:
                    fits[request] = any(options(self._ledger, request))
                if fits[request]:
                    found.append(pod)
        return found

    def look_again_at(self, pod: Pod) -> None:
        self._looked_at.pop(pod.metadata.uid, None)

    def _still_good(self, pod_uid: str, offered: Collection[str]) -> Reservation | None:
        """The pod's earlier reservation, if it can stand. One that cannot is released."""
        if pod_uid in self._cluster.bound:
            raise TryAgain("the pod is already bound")
        earlier = self._reservations.get(pod_uid)
        if earlier is None:
            return None
        if earlier.stage is Stage.SENT:
            raise TryAgain(f"a Binding to {earlier.placement.node} was sent, and its outcome is not known yet")
        room = self._ledger.free.get(earlier.placement.node)
        on_sale = room and earlier.placement.charge.shares.keys() <= {gpu.uuid for gpu in room.gpus}
        if on_sale and earlier.placement.node in offered and pod_uid in self._ledger.charges:
            return earlier
        self._reservations.release(pod_uid)
        return None


def _request(pod: Pod) -> Request | Refusal:
    request = read_request(pod)
    if isinstance(request, Request):
        slotted = {container.name for container in pod.containers if names.SLOT in container.resources.limits}
        # Without a slot, kubelet would start the container with no GPU and never ask our agent.
        if any(need.container not in slotted for need in request.needs):
            return Refusal(("the pod did not pass gpuslice's webhook; delete it and create it again",))
    return request
