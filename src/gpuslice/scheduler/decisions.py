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
from gpuslice.scheduler.waking import TurnedAway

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
        self.turned_away = TurnedAway(cluster, reservations)

    def filter(self, pod: Pod, nodes: Sequence[str]) -> Filtered:
        """One node, reserved; or every node that fits, if preferences have to be weighed; or the reasons."""
        request, offered = _request(pod), set(nodes)
        if isinstance(request, Refusal):
            return Filtered(reasons=dict.fromkeys(nodes, str(request)))
        if not request.needs:
            return Filtered(nodes)
        if earlier := self._still_good(pod.metadata.uid, offered):
            return Filtered([self._reservations.hold(pod, earlier.placement).placement.node])
        crowded = self._crowded(request, offered)
        offered -= crowded.keys()
        if pod.has_preferences or not offered.isdisjoint(self._cluster.discouraged):
            fitting = {node for option in options(self._ledger, request, offered) for node in option.nodes}
            if len(fitting) > 1 and (pod.has_preferences or not fitting.isdisjoint(self._cluster.discouraged)):
                return Filtered(sorted(fitting))
        if placement := place(self._ledger, request, self._policy, offered):
            self._reservations.hold(pod, placement)
            return Filtered([placement.node])
        self.turned_away.add(pod, nodes)
        return Filtered(reasons=why_not(self._ledger, request, offered) | crowded)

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
            if crowded := self._crowded(request, [node]):
                raise TryAgain(crowded[node])
            placement = place(self._ledger, request, self._policy, {node})
            if placement is None:
                raise TryAgain(f"on {node}, {why_not(self._ledger, request, [node])[node]}")
            reservation = self._reservations.hold(pod, placement)
        self._reservations.sending(reservation)
        return reservation

    def _crowded(self, request: Request, nodes: Collection[str]) -> dict[str, str]:
        """The open nodes whose kubelet would reject the pod for want of slots, with the reason.

        kube-scheduler could count slots, but it never retries a pod that it refused so when a node gains them: its
        check of a changed node forgets which resources it was told to ignore.
        """
        wanted, machines = len(request.needs), self._ledger.machines
        reason = f"the node has fewer than {wanted} {names.SLOT} free, and each GPU container takes one"
        return {
            node: reason
            for node in nodes
            if node in machines and self._ledger.free_slots(node) < wanted and not machines[node].closed
        }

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
