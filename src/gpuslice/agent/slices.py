"""Prepares and releases containers' slices. It knows nothing of how kubelet asks. It is the last guard of a card."""

from gpuslice.agent.cdi import ContainerEdits, combine
from gpuslice.agent.claims import Claim, Claims
from gpuslice.agent.driver import Driver
from gpuslice.agent.errors import CannotStart, NotYet
from gpuslice.agent.limits import Limits
from gpuslice.model.allocation import Share


class Slices:
    """Both methods block on the disk, and must be called one at a time."""

    def __init__(self, claims: Claims, limits: Limits) -> None:
        self.driver: Driver | None = None
        self._claims = claims
        self._limits = limits

    def prepare(self, pod_uid: str, container: str, allocation: Claim) -> ContainerEdits:
        """Once a pod is claimed its first allocation stands, so a repeated call gets the first answer again."""
        if self.driver is None:
            raise NotYet("the NVIDIA driver is not ready on this node")
        claim = self._claims.by_uid.get(pod_uid, allocation)
        grants = claim.containers.get(container)
        if not grants:
            raise CannotStart(f"the allocation record grants container {container} nothing")
        sizes = {gpu.uuid: gpu.memory_mib for gpu in self.driver.gpus}
        if missing := claim.shares.keys() - sizes.keys():
            raise CannotStart(f"this node has no usable GPU {', '.join(sorted(missing))}")
        uuids = [grant.uuid for grant in grants]
        if len(set(uuids)) < len(uuids):
            raise CannotStart(f"the allocation record grants container {container} one GPU twice")
        if pod_uid not in self._claims.by_uid:
            self._check_room(claim, sizes)
            self._claims.add(pod_uid, claim)

        # Only a privileged container sees other cards, and so needs UUIDs. Programs such as vLLM expect numbers.
        selection = uuids if container in claim.privileged else map(str, range(len(uuids)))
        parts = [self.driver.edits_for(uuids), {"env": [f"CUDA_VISIBLE_DEVICES={','.join(selection)}"]}]
        if not all(grant.memory_mib == sizes[grant.uuid] and grant.compute == 100 for grant in grants):
            parts.append(self._limits.apply(pod_uid, container, grants))
        return combine(parts)

    def release(self, pod_uid: str) -> None:
        self._limits.remove(pod_uid)
        self._claims.remove(pod_uid)

    def _check_room(self, claim: Claim, sizes: dict[str, int]) -> None:
        if self._claims.unreadable:
            raise NotYet(
                f"the claim of pod {min(self._claims.unreadable)} is damaged or from a newer release, "
                "so nothing starts here until that pod has gone"
            )
        others = [other.shares for other in self._claims.by_uid.values()]
        for uuid, wanted in claim.shares.items():
            free = Share(sizes[uuid], 100)
            for shares in others:
                free = free.plus(shares.get(uuid, Share()), -1)
            if wanted.memory_mib > free.memory_mib or wanted.compute > free.compute:
                raise NotYet(
                    f"{uuid} has {free.memory_mib} MiB and {free.compute}% compute free, and the pod needs "
                    f"{wanted.memory_mib} MiB and {wanted.compute}%; pods that are still stopping hold the rest"
                )
