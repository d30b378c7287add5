"""Reads a pod into one Request."""

import math
from fractions import Fraction

import msgspec

from gpuslice.dialects import native
from gpuslice.model import names
from gpuslice.model.pod import Container, Pod
from gpuslice.model.quantity import MIB, parse_quantity
from gpuslice.model.request import MAX_GPU_CONTAINERS, Request, phases

# The API server accepts 1e400 CPUs and more. No node runs such a pod, but it can be bound, and sums must stay floats.
_ABSURD = Fraction(2**63)


class Refusal(msgspec.Struct, frozen=True):
    """Each problem names a field and its fix."""

    problems: tuple[str, ...]

    def __str__(self) -> str:
        return self.problems[0] if len(self.problems) == 1 else "".join(f"\n- {problem}" for problem in self.problems)


def read_request(pod: Pod) -> Request | Refusal:
    needs, problems, roles = [], [], pod.roles
    for container in pod.containers:
        try:
            if need := native.read_need(container, roles[container.name]):
                needs.append(need)
            elif names.SLOT in container.resources.limits | container.resources.requests:
                raise native.Unreadable(
                    f"resources.limits[{names.SLOT}]", f"gpuslice sets this itself; ask for {names.MEMORY} instead"
                )
        except native.Unreadable as problem:
            problems.append(f"container {container.name}, {problem}")
    if needs:
        problems += [
            f"container {container.name}, resources.limits[{names.NVIDIA_GPU}]: another plugin serves this, "
            f"so it cannot share a pod with {names.GROUP} resources; use {names.GPU} instead"
            for container in pod.containers
            if wants_nvidia_gpu(container)
        ]
    if len(needs) > MAX_GPU_CONTAINERS:
        problems.append(
            f"spec.containers: {len(needs)} ask for a GPU, and the most is {MAX_GPU_CONTAINERS}; split the pod"
        )
    if problems:
        return Refusal(tuple(problems))
    return Request(tuple(needs), *host_request(pod), owner=pod.owner)


def wants_nvidia_gpu(container: Container) -> bool:
    return container.resources.limits.get(names.NVIDIA_GPU, "0") != "0"


def host_request(pod: Pod) -> tuple[int, int]:
    """Thousandths of a CPU, and MiB of the node's own memory, as Kubernetes counts them."""
    return math.ceil(_total(pod, "cpu") * 1000), math.ceil(_total(pod, "memory") / MIB)


def _total(pod: Pod, resource: str) -> Fraction:
    if resource in pod.spec.resources.requests:
        return _amount(pod.spec.resources.requests, resource) + _amount(pod.spec.overhead, resource)
    roles = pod.roles
    amounts = [_amount(container.resources.requests, resource) for container in pod.containers]
    together = phases([roles[container.name] for container in pod.containers])
    return max(sum(amounts[index] for index in phase) for phase in together) + _amount(pod.spec.overhead, resource)


def _amount(amounts: dict[str, str], resource: str) -> Fraction:
    try:
        return min(parse_quantity(amounts.get(resource, "0")), _ABSURD)
    except ValueError:
        return _ABSURD
