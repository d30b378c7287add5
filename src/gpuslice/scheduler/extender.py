"""The extender's HTTP side, in kube-scheduler's wire format."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, TypeVar

import msgspec
import structlog
from aiohttp import web

from gpuslice.daemon import json_reply
from gpuslice.model.pod import Pod
from gpuslice.scheduler.decisions import TryAgain
from gpuslice.scheduler.metrics import Metrics
from gpuslice.scheduler.node_sets import NodeSets
from gpuslice.scheduler.term import Term

log = structlog.get_logger()

# A reason that more nodes share is sent once, or a refusal on 5,000 nodes would be megabytes at each try of the pod.
_MAX_REPEATS = 100
_Args = TypeVar("_Args")
# These go into a URL.
_Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][a-z0-9.-]*\Z", max_length=253)]


class _PodAndNodes(msgspec.Struct, rename="pascal"):
    pod: Pod
    node_names: list[str]


class _Score(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


class _BindArgs(msgspec.Struct, rename="pascal"):
    pod_name: _Name
    pod_namespace: _Name
    pod_uid: str = msgspec.field(name="PodUID")
    node: _Name


class _Victim(msgspec.Struct):
    uid: str = msgspec.field(name="UID")


class _Victims(msgspec.Struct, rename="pascal"):
    pods: list[_Victim] | None = None
    budget_violations: int = msgspec.field(default=0, name="NumPDBViolations")


class _PreemptArgs(msgspec.Struct, rename="pascal"):
    pod: Pod
    node_name_to_meta_victims: dict[str, _Victims]


def routes(current_term: Callable[[], Awaitable[Term]], metrics: Metrics) -> list[web.RouteDef]:
    def verb(
        name: str, arguments: type[_Args], answer: Callable[[Term, _Args], Awaitable[object]], failure_status: int
    ) -> web.RouteDef:
        async def handle(call: web.Request) -> web.Response:
            try:
                args = msgspec.json.decode(await call.read(), type=arguments)
            except (ValueError, RecursionError, web.HTTPRequestEntityTooLarge) as error:
                log.warning("malformed call", verb=name, error=str(error))
                return json_reply({"Error": f"malformed {name} call: {error}"}, failure_status)
            try:
                return json_reply(await answer(await current_term(), args))
            except TryAgain as error:
                log.info("attempt failed", verb=name, error=str(error))
                return json_reply({"Error": _for_events(str(error))}, failure_status)

        return web.post(f"/{name}", handle)

    node_sets = NodeSets()
    # kube-scheduler discards the body of anything but a 200, and only two of the replies have an Error field.
    return [
        verb("filter", _PodAndNodes, partial(_filter, node_sets, metrics), 200),
        verb("bind", _BindArgs, partial(_bind, metrics), 200),
        verb("prioritize", _PodAndNodes, _prioritize, 400),
        verb("preempt", _PreemptArgs, _preempt, 400),
    ]


def _for_events(text: str) -> str:
    # kube-scheduler uses our text as a format string in its Events, where "30% compute" becomes "30%!c(MISSING)ompute".
    return text.replace("%", " percent")


async def _filter(node_sets: NodeSets, metrics: Metrics, term: Term, args: _PodAndNodes) -> object:
    with metrics.call("filter") as call:
        filtered = term.decisions.filter(args.pod, node_sets.of(args.node_names))
        call.outcome = "ok" if filtered.nodes else "no_room"
    # Unresolvable, because kube-scheduler's own preemption cannot see room on a card.
    return {"NodeNames": filtered.nodes, "FailedAndUnresolvableNodes": _worded(filtered.reasons), "Error": ""}


def _worded(reasons: Mapping[str, str]) -> dict[str, str]:
    """kube-scheduler prints each text once, after its count of nodes."""
    counts, declined = Counter(reasons.values()), "declined by gpuslice"
    crowds = [reason for reason, count in counts.items() if count > _MAX_REPEATS]
    texts = {reason: f"node(s) {declined}: {_for_events(reason)}" for reason in counts}
    texts |= dict.fromkeys(crowds, f"node(s) {declined} likewise")
    worded = dict(zip(reasons, map(texts.__getitem__, reasons.values()), strict=True))
    for reason in crowds:
        first = next(node for node, own in reasons.items() if own == reason)
        worded[first] = f"node(s) and {counts[reason] - 1} more {declined}: {_for_events(reason)}"
    return worded


async def _prioritize(term: Term, args: _PodAndNodes) -> object:
    scores = term.decisions.prioritize(args.pod, args.node_names)
    return list(map(_Score, scores, scores.values()))


async def _bind(metrics: Metrics, term: Term, args: _BindArgs) -> object:
    pod = term.cluster.waiting.get(args.pod_uid)
    with metrics.call("bind"):
        await term.bind(args.pod_namespace, args.pod_name, args.pod_uid, args.node)
    metrics.bound(pod)
    return {"Error": ""}


async def _preempt(term: Term, args: _PreemptArgs) -> object:
    proposed = {node: victims for node, victims in args.node_name_to_meta_victims.items() if victims.pods}
    uids = {node: {victim.uid for victim in victims.pods or ()} for node, victims in proposed.items()}
    return {"NodeNameToMetaVictims": {node: proposed[node] for node in term.decisions.preempt(args.pod, uids)}}
