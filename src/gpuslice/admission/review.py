"""Decides what becomes of a new pod. Pure."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from gpuslice.dialects import native
from gpuslice.dialects.read import Refusal, read_request
from gpuslice.model import names
from gpuslice.model.pod import Pod
from gpuslice.model.request import Need

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Edit(msgspec.Struct, frozen=True):
    """One operation of a JSON patch."""

    op: Literal["add", "remove"]
    path: str
    value: object = msgspec.UNSET


class Admitted(msgspec.Struct, frozen=True):
    edits: list[Edit] = []
    warnings: list[str] = []


def review(pod: Pod) -> Admitted | Refusal:
    """Reviewing the edited pod again changes nothing more, since the API server may call us twice."""
    scheduler = pod.spec.scheduler_name
    if scheduler not in ("", "default-scheduler", names.SCHEDULER):
        return Admitted(
            warnings=[f"spec.schedulerName is {scheduler}, so gpuslice gives this pod no GPU; remove it to get one"]
        )
    request, misplaced = read_request(pod), tuple(native.misplaced(pod))
    if isinstance(request, Refusal):
        return Refusal(request.problems + misplaced)
    if misplaced:
        return Refusal(misplaced)

    edits = []
    if names.ALLOCATION in pod.metadata.annotations:
        edits.append(Edit("remove", "/metadata/annotations/" + names.ALLOCATION.replace("/", "~1")))
    if not request.needs:
        return Admitted(edits)
    needs = {need.container: need for need in request.needs}
    edits += [Edit("add", "/spec/schedulerName", names.SCHEDULER), *_slots(pod, needs), *_tolerate(pod), *_unpin(pod)]
    warnings = [
        f"container {container.name} is privileged, so it can see every GPU on its node"
        for container in pod.containers
        if container.name in needs and container.security_context.privileged
    ]
    return Admitted(edits, warnings)


def _slots(pod: Pod, needs: dict[str, Need]) -> Iterator[Edit]:
    for field, containers in (("initContainers", pod.spec.init_containers), ("containers", pod.spec.containers)):
        for position, container in enumerate(containers):
            if need := needs.get(container.name):
                limits, requests = container.resources.limits, container.resources.requests
                ours = {name: limits[name] for name in names.REQUEST_RESOURCES if name in limits} | {names.SLOT: "1"}
                if need.memory_mib:
                    # Kubernetes takes only whole numbers here, and 1.2Gi is not a whole number of bytes.
                    ours[names.MEMORY] = f"{need.memory_mib}Mi"
                yield Edit("add", f"/spec/{field}/{position}/resources/limits", limits | ours)
                yield Edit("add", f"/spec/{field}/{position}/resources/requests", requests | ours)


def _tolerate(pod: Pod) -> Iterator[Edit]:
    """GPU nodes are commonly tainted with NVIDIA's resource name."""
    toleration = {"key": names.NVIDIA_GPU, "operator": "Exists", "effect": "NoSchedule"}
    if not pod.spec.tolerations:
        yield Edit("add", "/spec/tolerations", [toleration])
    elif not any(msgspec.to_builtins(existing) == toleration for existing in pod.spec.tolerations):
        yield Edit("add", "/spec/tolerations/-", toleration)


def _unpin(pod: Pod) -> Iterator[Edit]:
    """A pod with `nodeName` would skip the scheduler and get no GPU, so it gets an affinity for that node instead."""
    if not pod.spec.node_name:
        return
    yield Edit("remove", "/spec/nodeName")
    pin = {"key": "metadata.name", "operator": "In", "values": [pod.spec.node_name]}
    required = {"nodeSelectorTerms": [{"matchFields": [pin]}]}
    affinity, path = pod.spec.affinity, f"/spec/affinity/nodeAffinity/{_REQUIRED}"
    if affinity is None:
        yield Edit("add", "/spec/affinity", {"nodeAffinity": {_REQUIRED: required}})
    elif affinity.node_affinity is None:
        yield Edit("add", "/spec/affinity/nodeAffinity", {_REQUIRED: required})
    elif affinity.node_affinity.required is None:
        yield Edit("add", path, required)
    else:
        # Terms are alternatives, so each of them needs the pin.
        for position, term in enumerate(affinity.node_affinity.required.node_selector_terms):
            fields = f"{path}/nodeSelectorTerms/{position}/matchFields"
            yield Edit("add", f"{fields}/-", pin) if term.match_fields else Edit("add", fields, [pin])
