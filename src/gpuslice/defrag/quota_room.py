"""Whether a namespace's quotas would let a pod's replacement in. No I/O.

A replacement has no claim on the share that its pod gives up, so whoever waits for that share may get it first.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

from gpuslice.cluster.quotas import Quotas
from gpuslice.defrag.objects import CountedQuota
from gpuslice.defrag.snapshot import Snapshot
from gpuslice.dialects.read import Reading
from gpuslice.model.allocation import Share
from gpuslice.model.pod import Pod
from gpuslice.model.quantity import parse_quantity
from gpuslice.model.request import Request
from gpuslice.placement.allowance import total


class QuotaRoom:
    def __init__(self, snapshot: Snapshot, quotas: Quotas) -> None:
        self._ledger, self._quotas = snapshot.cluster.ledger, quotas
        self._short = {
            one.metadata.namespace for one in snapshot.controllers.values() if one.status.replicas < one.spec.replicas
        }
        # By namespace: a ResourceQuota's name, one of its keys, and what Kubernetes says is left of that.
        self._left: dict[str, list[tuple[str, str, Fraction]]] = defaultdict(list)
        for quota in snapshot.quotas:
            self._left[quota.metadata.namespace] += _left_of(quota) if isinstance(quota, CountedQuota) else ()
        # By namespace: what the pods that our quotas hold back would take.
        self._held_back: dict[str, set[Share]] = defaultdict(set)
        sizes_mib = {gpu.memory_mib for room in self._ledger.free.values() for gpu in room.gpus}
        for pod in snapshot.cluster.waiting.values():
            allowance = quotas.allowance(pod.metadata.namespace)
            if allowance.quotas and not pod.spec.scheduling_gates:
                reading = snapshot.dialects.read(pod)
                demands = (_demand(reading.request, mib) for mib in sizes_mib) if isinstance(reading, Reading) else ()
                self._held_back[pod.metadata.namespace].update(one for one in demands if not allowance.covers(one))

    def objections(self, pod: Pod) -> Iterator[str]:
        """For a bound pod."""
        namespace, uid = pod.metadata.namespace, pod.metadata.uid
        allowance = self._quotas.allowance(namespace, uid)
        if not allowance.covers(total(self._ledger.charges[uid].shares.values())):
            yield "its namespace is over quota, so its replacement would wait"
        if any(map(allowance.covers, self._held_back.get(namespace, ()))):
            yield "a pod that waits for its namespace's quota could take its share before its replacement"
        for name, key, left in self._left.get(namespace, ()):
            if (own := _counted(pod, key)) and left < 0:
                yield f"its namespace is over {key} in ResourceQuota {name}, so no replacement could be created"
            elif own and left < own and namespace in self._short:
                yield f"a controller that is short of pods could take its share of {key} in ResourceQuota {name}"


def _left_of(quota: CountedQuota) -> Iterator[tuple[str, str, Fraction]]:
    hard, used = quota.status.hard, quota.status.used
    for key in sorted(hard.keys() & used.keys()):
        with contextlib.suppress(ValueError):  # The API server has checked it, so it is only too large to matter.
            yield quota.metadata.name, key, parse_quantity(hard[key]) - parse_quantity(used[key])


def _counted(pod: Pod, key: str) -> Fraction:
    """The most that Kubernetes counts for the pod under a key. A quota's scopes are taken to match."""
    if key in ("pods", "count/pods"):
        return Fraction(1)
    side, _, name = key.partition(".") if key.startswith(("limits.", "requests.")) else ("requests", ".", key)
    resources = [pod.spec.resources, *(container.resources for container in pod.containers)]
    amounts = [one.limits if side == "limits" else one.limits | one.requests for one in resources]
    try:
        return sum((parse_quantity(one[name]) for one in amounts if name in one), Fraction())
    except ValueError:  # A limit such as 1e9999.
        return Fraction(2**63)


def _demand(request: Request, card_mib: int) -> Share:
    lasting = [need for need in request.needs if need.role != "init"] or request.needs
    return total(Share(need.gpus * need.memory_on(card_mib), need.gpus * need.compute) for need in lasting)
