"""What a pod was granted, and the record of it that the pod carries."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec

from gpuslice.model.request import Role, phases

RECORD_VERSION = 1


class Grant(msgspec.Struct, frozen=True):
    """One container's part of one GPU."""

    uuid: str
    memory_mib: Annotated[int, msgspec.Meta(ge=1)] = msgspec.field(name="memoryMiB")
    compute: Annotated[int, msgspec.Meta(ge=0, le=100)]


Allocation = dict[str, tuple[Grant, ...]]  # By container name.


class Share(NamedTuple):
    """An amount of one GPU."""

    memory_mib: int = 0
    compute: int = 0

    def plus(self, other: "Share | Grant", times: int = 1) -> "Share":
        return Share(self.memory_mib + times * other.memory_mib, self.compute + times * other.compute)


class BadRecord(Exception):
    """An allocation record that cannot be believed."""


class _Versioned(msgspec.Struct):
    version: int


class _Record(_Versioned):
    pod_uid: str = msgspec.field(name="podUID")
    containers: Allocation


def encode_record(pod_uid: str, allocation: Allocation) -> str:
    return msgspec.json.encode(_Record(RECORD_VERSION, pod_uid, allocation)).decode()


def decode_record(text: str, pod_uid: str) -> Allocation:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != RECORD_VERSION:
            raise BadRecord(f"its allocation record has version {version}, and this release reads {RECORD_VERSION}")
        record = msgspec.json.decode(text, type=_Record)
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"its allocation record is damaged: {error}") from error
    if record.pod_uid != pod_uid:
        raise BadRecord("its allocation record names another pod")
    return record.containers


def footprint(allocation: Allocation, roles: Mapping[str, Role]) -> dict[str, Share]:
    """The most that a pod holds of each GPU at any one time. `roles` has its containers in starting order."""
    grants = [allocation.get(container, ()) for container in roles]
    peaks: dict[str, Share] = {}
    for phase in phases(list(roles.values())):
        held: dict[str, Share] = {}
        for index in phase:
            for grant in grants[index]:
                held[grant.uuid] = held.get(grant.uuid, Share()).plus(grant)
        for uuid, share in held.items():
            peaks[uuid] = Share(*map(max, share, peaks.get(uuid, share)))
    return peaks
