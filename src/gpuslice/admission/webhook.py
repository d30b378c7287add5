"""The webhook's HTTP side: AdmissionReview in, AdmissionReview out."""

import msgspec
import structlog
from aiohttp import web

from gpuslice.admission.review import review
from gpuslice.daemon import json_reply
from gpuslice.dialects.read import Refusal
from gpuslice.model.pod import Pod

log = structlog.get_logger()


class _Request(msgspec.Struct):
    uid: str
    object: msgspec.Raw


class _Review(msgspec.Struct):
    request: _Request


def routes() -> list[web.RouteDef]:
    return [web.post("/admit", _admit), web.get("/readyz", _ready)]


async def _ready(_: web.Request) -> web.Response:
    return web.Response(text="ok")


async def _admit(call: web.Request) -> web.Response:
    try:
        request = msgspec.json.decode(await call.read(), type=_Review).request
    except (ValueError, RecursionError) as error:
        log.warning("malformed call", error=str(error))
        return json_reply({"message": f"this is not an AdmissionReview: {error}"}, status=400)
    response = {"uid": request.uid, **_verdict(request)}
    return json_reply({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def _verdict(request: _Request) -> dict[str, object]:
    try:
        pod = msgspec.json.decode(request.object, type=Pod)
    except (ValueError, RecursionError) as error:
        return {"allowed": False, "status": {"code": 400, "message": f"this is not a pod: {error}"}}
    verdict = review(pod)
    if isinstance(verdict, Refusal):
        return {"allowed": False, "status": {"code": 400, "message": str(verdict)}}
    patch = {"patchType": "JSONPatch", "patch": msgspec.json.encode(verdict.edits)} if verdict.edits else {}
    return {"allowed": True, "warnings": verdict.warnings, **patch}
