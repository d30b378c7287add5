"""The fields that decide whether a pod comes back after an eviction, and where it may go."""

import msgspec

from gpuslice.kube.evictions import Requirement, Selector
from gpuslice.kube.kinds import Kind, ResourceQuota
from gpuslice.model.pod import ApiObject, ApiStruct

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class NodeTerm(ApiStruct, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeTerms(ApiStruct, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class NodeAffinity(ApiStruct, frozen=True):
    required: NodeTerms | None = msgspec.field(default=None, name=_REQUIRED)


class PodTerm(ApiStruct, frozen=True):
    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class PodAffinity(ApiStruct, frozen=True):
    required: tuple[PodTerm, ...] = msgspec.field(default=(), name=_REQUIRED)


class Affinity(ApiStruct, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Toleration(ApiStruct, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class EmptyDir(ApiStruct, frozen=True):
    medium: str = ""


class Volume(ApiStruct, frozen=True):
    empty_dir: EmptyDir | None = None
    host_path: ApiStruct | None = None
    ephemeral: ApiStruct | None = None
    config_map: ApiStruct | None = None
    secret: ApiStruct | None = None
    projected: ApiStruct | None = None
    downward_api: ApiStruct | None = msgspec.field(default=None, name="downwardAPI")
    image: ApiStruct | None = None
    nfs: ApiStruct | None = None

    @property
    def on_any_node(self) -> bool:
        """Whether kube-scheduler takes no notice of it."""
        kinds = (self.empty_dir, self.host_path, self.config_map, self.secret, self.projected, self.downward_api)
        return any(kind is not None for kind in (*kinds, self.image, self.nfs))


class Port(ApiStruct, frozen=True):
    host_port: int = 0


class Ports(ApiStruct, frozen=True):
    ports: tuple[Port, ...] = ()
    image: str = ""


class Terms(ApiStruct, frozen=True):
    """Of a pod's spec, what kube-scheduler holds it to."""

    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[ApiStruct, ...] = ()
    containers: tuple[Ports, ...] = ()
    init_containers: tuple[Ports, ...] = ()


class PodTerms(ApiObject, frozen=True):
    spec: Terms = Terms()


class ControllerSpec(ApiStruct, frozen=True):
    replicas: int = 1
    template: msgspec.Raw = msgspec.Raw(b"{}")
    pod_management_policy: str = ""
    volume_claim_templates: tuple[ApiObject, ...] = ()


class ControllerStatus(ApiStruct, frozen=True):
    replicas: int = 0
    ready_replicas: int = 0
    update_revision: str = ""


class Controller(ApiObject, frozen=True):
    spec: ControllerSpec = ControllerSpec()
    status: ControllerStatus = ControllerStatus()


class QuotaStatus(ApiStruct, frozen=True):
    hard: dict[str, str] = msgspec.field(default_factory=dict)
    used: dict[str, str] = msgspec.field(default_factory=dict)


class CountedQuota(ResourceQuota, frozen=True):
    """With Kubernetes' own sums, by which it refuses to create a pod."""

    status: QuotaStatus = QuotaStatus()


COUNTED_QUOTA = Kind("v1", "ResourceQuota", CountedQuota)
POD_TERMS = Kind("v1", "Pod", PodTerms)
# Those that make a new pod for each that is evicted, and count nothing against the workload for it.
CONTROLLERS = {
    name: Kind(version, name, Controller)
    for version, name in (("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController"))
}
