"""Our own dialect: the four `gpuslice.io/` resources in a container's limits."""

import difflib
import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

from gpuslice.model import names
from gpuslice.model.pod import Container, Pod
from gpuslice.model.quantity import MIB, parse_quantity
from gpuslice.model.request import MAX_GPUS_PER_CONTAINER, Need, Role

MAX_MEMORY_MIB = 16 * 1024 * 1024
_OUR_ANNOTATIONS = (names.ALLOCATION, names.NUDGE)


class Unreadable(Exception):
    """A request that can be read two ways, or can never be valid."""

    def __init__(self, field: str, fix: str) -> None:
        super().__init__(f"{field}: {fix}")


def looks_ours(name: str) -> bool:
    """Near misses of the domain count, so that they are refused. The chart's webhook has the same rule in CEL."""
    return name.lower().startswith("gpuslice")


def read_need(container: Container, role: Role) -> Need | None:
    """What one container asks for, or None if it wants no GPU. Raises Unreadable."""
    asked = _asked(container)
    if not asked:
        return None
    gpus = _whole_number(asked, names.GPU, MAX_GPUS_PER_CONTAINER, "a count of distinct GPUs") or 1
    percent = _whole_number(asked, names.PERCENT, 100, "a percent of a GPU's memory and compute")
    compute = _whole_number(asked, names.COMPUTE, 100, "a percent of a GPU's time")
    memory_mib = _memory_mib(asked)
    if percent and (memory_mib or compute):
        other = names.MEMORY if memory_mib else names.COMPUTE
        raise Unreadable(
            _limit(names.PERCENT), f"it sets both memory and compute, so it cannot go with {other}; remove one of them"
        )
    if compute and not memory_mib:
        raise Unreadable(
            _limit(names.COMPUTE),
            f"it needs a memory amount; add {names.MEMORY}, or use {names.PERCENT}: {compute} for that share of both",
        )
    if memory_mib:
        return Need(container.name, role, gpus, memory_mib=memory_mib, compute=compute)
    return Need(container.name, role, gpus, memory_percent=percent or 100, compute=percent or 100)


def misplaced(pod: Pod) -> Iterator[str]:
    """Names of ours in a pod's metadata that would otherwise be ignored."""
    for section, keys in (("annotations", pod.metadata.annotations), ("labels", pod.metadata.labels)):
        for key in keys:
            if key in names.REQUEST_RESOURCES:
                yield f"metadata.{section}[{key}]: this is a resource; move it to a container's resources.limits"
            elif section == "annotations" and key.startswith(f"{names.GROUP}/") and key not in _OUR_ANNOTATIONS:
                yield (
                    f"metadata.annotations[{key}]: there is no such annotation; remove it, "
                    "and ask for GPUs in a container's resources.limits"
                )


def _limit(name: str) -> str:
    return f"resources.limits[{name}]"


def _asked(container: Container) -> dict[str, Fraction]:
    limits, requests = container.resources.limits, container.resources.requests
    asked = {}
    for name in limits | requests:
        if not looks_ours(name) or name == names.SLOT:
            continue
        field = _limit(name) if name in limits else f"resources.requests[{name}]"
        if name not in names.REQUEST_RESOURCES:
            raise Unreadable(field, f"there is no such resource; {_suggest(name)}")
        if name not in limits:
            raise Unreadable(field, "a GPU is asked for in limits; move it to resources.limits")
        try:
            asked[name], requested = parse_quantity(limits[name]), parse_quantity(requests.get(name, limits[name]))
        except ValueError as error:
            raise Unreadable(field, f"{error}; write an amount such as 6Gi for memory, or 30 for the others") from error
        if requested != asked[name]:
            raise Unreadable(field, f"it is {limits[name]} but the request is {requests[name]}; remove the request")
    return asked


def _suggest(name: str) -> str:
    known = {resource.partition("/")[2]: resource for resource in names.REQUEST_RESOURCES}
    close = difflib.get_close_matches(name.rpartition("/")[2].lower()[:63], known, n=1)
    return f"did you mean {known[close[0]]}?" if close else f"use {', '.join(known.values())}"


def _whole_number(asked: dict[str, Fraction], name: str, most: int, meaning: str) -> int:
    """The amount, or 0 if it was left out."""
    if name not in asked:
        return 0
    amount = asked[name]
    if amount.denominator != 1 or not 1 <= amount <= most:
        part = f" For part of a GPU, use {names.PERCENT}." if name == names.GPU and 0 < amount < 1 else ""
        raise Unreadable(
            _limit(name),
            f"{_plain(amount)} is not valid; it is {meaning}, so write a whole number from 1 to {most}, "
            f"or leave it out.{part}".removesuffix("."),
        )
    return int(amount)


def _memory_mib(asked: dict[str, Fraction]) -> int:
    """The amount rounded up to MiB, or 0 if it was left out."""
    if names.MEMORY not in asked:
        return 0
    amount, field = asked[names.MEMORY], _limit(names.MEMORY)
    if amount <= 0:
        raise Unreadable(field, f"{_plain(amount)} is no memory; write an amount such as 6Gi")
    if amount < MIB:
        # The API server has already respelt 6000 as 6k, so show the number that the user wrote.
        guess = f"{_plain(amount)}{'Gi' if amount < 256 else 'Mi'}" if amount >= 1 else "6Gi"
        raise Unreadable(field, f"{_plain(amount)} is read as bytes, which is under 1Mi; add a unit, such as {guess}")
    if amount > MAX_MEMORY_MIB * MIB:
        raise Unreadable(field, "it is over 16Ti, which no GPU has; check the unit, and give the amount for one GPU")
    return math.ceil(amount / MIB)


def _plain(amount: Fraction) -> str:
    return f"{Decimal(amount.numerator) / amount.denominator:.12g}"
