"""What the containers on this node really hold. It is on disk, so that it outlives the agent and the pod object."""

from pathlib import Path
from typing import Literal

import msgspec

from gpuslice.agent.errors import CannotStart
from gpuslice.agent.files import write_atomically
from gpuslice.model.allocation import Allocation, BadRecord, Share, decode_record, footprint
from gpuslice.model.names import ALLOCATION
from gpuslice.model.pod import Pod
from gpuslice.model.request import Role


class Claim(msgspec.Struct, frozen=True, rename="camel"):
    version: Literal[1]
    namespace: str
    name: str
    containers: Allocation
    roles: dict[str, Role]  # Of all the pod's containers, in the order they start.
    privileged: tuple[str, ...]

    @property
    def shares(self) -> dict[str, Share]:
        return footprint(self.containers, self.roles)


def claim_for(pod: Pod) -> Claim:
    if ALLOCATION not in pod.metadata.annotations:
        raise CannotStart(f"pod {pod.key} has no allocation record, so the gpuslice scheduler did not place it")
    try:
        allocation = decode_record(pod.metadata.annotations[ALLOCATION], pod.metadata.uid)
    except BadRecord as error:
        raise CannotStart(f"pod {pod.key}: {error}") from error
    privileged = tuple(container.name for container in pod.containers if container.security_context.privileged)
    return Claim(1, pod.metadata.namespace, pod.metadata.name, allocation, pod.roles, privileged)


class Claims:
    """One file for each pod, named by its UID."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        # Replaced whole on each change, since the event loop reads it while a worker thread writes.
        self.by_uid: dict[str, Claim] = {}
        self.unreadable: frozenset[str] = frozenset()
        for path in folder.glob("*.json"):
            try:
                self.by_uid[path.stem] = msgspec.json.decode(path.read_bytes(), type=Claim)
            except ValueError:
                self.unreadable |= {path.stem}

    def add(self, pod_uid: str, claim: Claim) -> None:
        write_atomically(self._folder / f"{pod_uid}.json", msgspec.json.encode(claim))
        self.by_uid = self.by_uid | {pod_uid: claim}

    def remove(self, pod_uid: str) -> None:
        (self._folder / f"{pod_uid}.json").unlink(missing_ok=True)
        self.by_uid = {uid: claim for uid, claim in self.by_uid.items() if uid != pod_uid}
        self.unreadable -= {pod_uid}
