"""Asks the API server whether a plan's pods could be made again, since much may have changed while they ran."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

from gpuslice.defrag.objects import CONTROLLERS, Controller
from gpuslice.defrag.survey import Survey
from gpuslice.kube.client import Client
from gpuslice.kube.errors import ApiError, NotFound, Refused
from gpuslice.kube.kinds import POD, Kind
from gpuslice.model import names
from gpuslice.model.pod import ApiObject, Pod
from gpuslice.placement.defrag import Plan

_CONFIG_MAP, _CLAIM = (Kind("v1", name, ApiObject) for name in ("ConfigMap", "PersistentVolumeClaim"))
# By the field of a pod's spec that refers to one. Secrets are not ours to read.
_REFERRED = dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), _CONFIG_MAP)
_REFERRED["persistentVolumeClaim"] = _CLAIM


class Replacements:
    def __init__(self, client: Client, survey: Survey) -> None:
        self._client = client
        self._survey = survey
        self.unchecked: set[str] = set()  # The rights that the user lacks.

    async def obstacle(self, plan: Plan) -> str:
        """Why one of the pods would not come back, or nothing. It changes nothing."""
        for uid, _ in plan.moves:
            pod = self._survey.cluster.bound[uid]
            replacement = _replacement(pod, self._survey.controller_of(pod))
            try:
                await self._find_referred(pod.metadata.namespace, replacement)
                await self._create(pod.metadata.namespace, replacement)
            except ApiError as error:
                return (
                    f"{pod.key} might not come back, so nobody was evicted: {error}; mend that, "
                    "or annotate the pod with cluster-autoscaler.kubernetes.io/safe-to-evict=false"
                )
        return ""

    async def _find_referred(self, namespace: str, replacement: dict[str, Any]) -> None:
        for kind, name in dict.fromkeys(_referred(replacement["spec"])):
            with self._if_allowed(f"get {kind.name}s"):
                try:
                    found = await self._client.get(kind, namespace, name)
                except NotFound:
                    raise ApiError(f"its {kind.name} {name} is gone") from None
                if found.metadata.deletion_timestamp:
                    raise ApiError(f"its {kind.name} {name} is being deleted")

    async def _create(self, namespace: str, replacement: dict[str, Any]) -> None:
        with self._if_allowed("create pods"):
            try:
                admitted = await self._client.create(POD, replacement, namespace, {"dryRun": "All"})
            except Refused as error:
                # The old pod still counts, and the survey has weighed what it gives up. Quota is admission's last step.
                if "exceeded quota: " in str(error):
                    return
                raise
            if admitted.spec.scheduler_name != names.SCHEDULER:
                raise ApiError(f"gpuslice would not claim a new one; see its namespace's label {names.CLAIM_LABEL}")

    @contextlib.contextmanager
    def _if_allowed(self, right: str) -> Iterator[None]:
        try:
            yield
        except Refused as error:
            if "forbidden: User" not in str(error):
                raise
            self.unchecked.add(right)


def _replacement(pod: Pod, controller: Controller) -> dict[str, Any]:
    """What the controller would send, but for the name."""
    template = msgspec.json.decode(controller.spec.template)
    kind = CONTROLLERS[next(owner.kind for owner in pod.metadata.owner_references if owner.controller)]
    owner = {"apiVersion": kind.api_version, "kind": kind.name, "name": controller.metadata.name, "uid": pod.owner}
    metadata = {key: template.get("metadata", {}).get(key, {}) for key in ("labels", "annotations")}
    metadata |= {"generateName": f"{controller.metadata.name}-", "ownerReferences": [owner | {"controller": True}]}
    volumes = {volume["name"]: volume for volume in template["spec"].get("volumes", ())}
    for name in (claim.metadata.name for claim in controller.spec.volume_claim_templates):
        volumes[name] = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{pod.metadata.name}"}}
    spec = template["spec"] | {"volumes": list(volumes.values())}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _referred(part: object) -> Iterator[tuple[Kind[ApiObject], str]]:
    """The objects without which a pod of this spec does not start."""
    if isinstance(part, list):
        for item in part:
            yield from _referred(item)
    elif isinstance(part, dict):
        for field, value in part.items():
            if field not in _REFERRED or not isinstance(value, dict):
                yield from _referred(value)
            elif (name := value.get("name") or value.get("claimName")) and not value.get("optional"):
                yield _REFERRED[field], name
