"""Reads a live cluster into an export. It only lists objects, and needs nothing of gpuslice to be installed."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpuslice.cluster.state import handed_over
from gpuslice.dialects import gpushare
from gpuslice.dialects.hami_devices import decode_devices
from gpuslice.dialects.host import host_request
from gpuslice.dialects.read import Dialects, Refusal
from gpuslice.kube.client import Client, Params
from gpuslice.kube.errors import NotFound, Refused
from gpuslice.kube.kinds import CONFIG_MAP, GPU_NODE, NODE, ConfigMap, GpuNode, Kind, Node, T
from gpuslice.model import names
from gpuslice.model.allocation import Allocation, BadRecord, decode_record
from gpuslice.model.config import LegacyConfig, SharingConfig, read_config
from gpuslice.model.pod import Container, Pod, PodSpec, Resources
from gpuslice.model.quantity import MIB, parse_quantity
from gpuslice.model.request import Need, Request
from gpuslice.placement.room import allows_model, allows_uuid
from gpuslice.simulator.export_file import KIND, VERSION, Export, ExportedNode, ExportedPod
from gpuslice.simulator.inventories import (
    DOSLAB_GPU,
    SCHEDULER_NODE,
    SHARED_GPU,
    DoslabGpu,
    Inventories,
    Inventory,
    SchedulerNode,
)
from gpuslice.simulator.notes import Notes

_HAMI_DEVICES, _DOSLAB_CARD = "hami.io/vgpu-devices-allocated", "doslab.io/gpu-uuid"
_MOST = 10**15  # A pod may ask for more CPU or memory than a file can hold.


class _SelectingSpec(PodSpec, frozen=True):
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)


class ListedPod(Pod, frozen=True):
    spec: _SelectingSpec

    @property
    def selects_nodes(self) -> bool:
        affinity = self.spec.affinity and self.spec.affinity.node_affinity
        return bool(self.spec.node_selector or (affinity and affinity.required))


class Listed(NamedTuple):
    nodes: Sequence[Node]
    pods: Sequence[ListedPod]
    gpu_nodes: Sequence[GpuNode] = ()
    doslab_gpus: Sequence[DoslabGpu] = ()
    scheduler_nodes: Sequence[SchedulerNode] = ()
    settings: Sequence[ConfigMap] = ()
    forbidden: Sequence[str] = ()  # The kinds that the user may not list.


async def list_cluster(client: Client) -> Listed:
    forbidden = []

    async def if_any(kind: Kind[T], params: Params | None = None) -> list[T]:
        try:
            return (await client.list_all(kind, params=params))[0]
        except NotFound:
            return []
        except Refused:
            forbidden.append(_title(kind))
            return []

    nodes, _ = await client.list_all(NODE)
    unfinished = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    pods, _ = await client.list_all(Kind("v1", "Pod", ListedPod), params=unfinished)
    ours, others = await if_any(GPU_NODE), (await if_any(DOSLAB_GPU), await if_any(SCHEDULER_NODE))
    settings = await if_any(CONFIG_MAP, {"fieldSelector": f"metadata.name={names.SCHEDULER}"}) if ours else []
    return Listed(nodes, pods, ours, *others, settings, forbidden)


def _title(kind: Kind[T]) -> str:
    return f"{kind.name} ({kind.api_version})"


def unread_nodes(listed: Listed) -> bool:
    """Whether some nodes are gpuslice's, and the user may not read their cards."""
    return _title(GPU_NODE) in listed.forbidden and any(map(handed_over, listed.nodes))


def survey(listed: Listed) -> Export:
    """Its `nodes` are those with GPUs, and may be none."""
    notes = Notes()
    inventories = Inventories(listed.gpu_nodes, listed.doslab_gpus, listed.scheduler_nodes, notes)
    nodes = sorted(listed.nodes, key=lambda node: node.metadata.name)
    found = {node.metadata.name: _Host(node, inventory) for node in nodes if (inventory := inventories.of(node))}
    reader = _Reader(found, *_settings(listed.settings, notes), notes)
    pods = []
    for pod in sorted(listed.pods, key=lambda pod: (pod.metadata.creation_timestamp or "", pod.key)):
        if exported := reader.read(pod):
            pods.append(exported)
        elif host := found.get(pod.spec.node_name):
            host.others.append(host_request(pod))
    lines = notes.lines()
    others = [kind for kind in listed.forbidden if kind != _title(CONFIG_MAP)]
    if _title(CONFIG_MAP) in listed.forbidden:
        lines.append("you may not list ConfigMaps, so gpuslice's default settings are assumed")
    if others and (unread_nodes(listed) or any(host.inventory.source != "gpuslice" for host in found.values())):
        lines.append(f"you may not list {', '.join(others)}, so any that the cluster has were not read")
    return Export(KIND, VERSION, [host.exported() for host in found.values()], pods, tuple(lines))


def _settings(found: Sequence[ConfigMap], notes: Notes) -> tuple[LegacyConfig, SharingConfig]:
    """Where gpuslice is installed, they say what the older dialects mean."""
    for config_map in found:
        try:
            config = read_config(config_map.data.get("settings.json", ""))
        except msgspec.DecodeError:
            where = f"ConfigMap {config_map.metadata.namespace}/{config_map.metadata.name}"
            notes.add("settings", where, "this release cannot read it, so the default settings are assumed")
        else:
            return config.legacy, config.sharing
    return LegacyConfig(), SharingConfig()


class _Host:
    """A node with GPUs, and what is on it today."""

    def __init__(self, node: Node, inventory: Inventory) -> None:
        self.node = node
        self.inventory = inventory
        self.others: list[tuple[int, int]] = []
        self.named_cards: set[str] = set()  # Those that some pod's annotations say it is on.
        self.whole_cards = 0  # Held by other pods.
        self.unplaced_cards = 0.0  # The memory of the rest's slices, summed.
        self.unplaced_compute = 0.0  # Their compute, in cards too.
        self.widest = 0  # The most distinct cards that one of them has.

    def exported(self) -> ExportedNode:
        cards, allocatable = self.inventory.cards, self.node.status.allocatable
        filled = math.ceil(round(max(self.unplaced_cards, self.unplaced_compute), 6))
        shared = max(len(self.named_cards), filled, self.widest)
        return ExportedNode(
            self.node.metadata.name,
            min(_MOST, math.floor(parse_quantity(allocatable.get("cpu", "0")) * 1000)),
            min(_MOST, parse_quantity(allocatable.get("memory", "0")) // MIB),
            cards,
            self.inventory.source,
            min(len(cards), shared + self.whole_cards),
            min(_MOST, sum(cpu_milli for cpu_milli, _ in self.others)),
            min(_MOST, sum(memory_mib for _, memory_mib in self.others)),
        )


class _Reader:
    def __init__(self, hosts: Mapping[str, _Host], legacy: LegacyConfig, sharing: SharingConfig, notes: Notes) -> None:
        self._hosts = hosts
        self._notes = notes
        self._ours = Dialects(legacy, sharing)
        self._theirs = {False: Dialects(), True: Dialects(LegacyConfig(gpushare_unit="MiB"))}
        inventories = [host.inventory for host in hosts.values()]
        self._several_models = len({card.model for one in inventories for card in one.cards}) > 1
        # What a pod that waits would meet, where the nodes agree.
        self._anywhere = Inventory(
            "gpuslice" if any(one.source == "gpuslice" for one in inventories) else "",
            (),
            min((one.replicas for one in inventories), default=1),
            any(one.gpushare_mib for one in inventories),
        )

    def read(self, pod: ListedPod) -> ExportedPod | None:
        """None for a pod that wants no GPU, or is left out."""
        host = self._hosts.get(pod.spec.node_name)
        inventory = host.inventory if host else self._anywhere
        dialects = self._ours if inventory.source == "gpuslice" else self._theirs[inventory.gpushare_mib]
        reading = dialects.read(_unrenamed(pod))
        if isinstance(reading, Refusal):
            self._note(pod, f"it is left out, since gpuslice would refuse it: {reading.problems[0]}", "refused")
            return None
        request = reading.request
        if not request.needs:
            asked = [key for c in pod.containers for key, amount in c.amounts.items() if amount != "0"]
            if other := next((key for key in asked if "gpu" in key.lower() or "/mig-" in key), None):
                self._note(pod, f"it is left out, since {other} is in no dialect that gpuslice reads", "unknown")
            return None
        if pod.spec.node_name and not host:
            self._note(pod, "it is left out, since no cards of its node are in the file")
            return None
        if inventory.replicas > 1 and all(need.whole for need in request.needs):
            self._note(pod, "a replica of a time-sliced card states no size, so it is taken as an equal part of one")
            request = replace(request, needs=tuple(_replicas(need, inventory.replicas) for need in request.needs))
        if host:
            request = self._as_running(pod, request, host)
        if pod.selects_nodes:
            self._note(pod, "its node selector or affinity is not replayed; if it runs, it keeps to its node's models")
        request = replace(
            request, cpu_milli=min(_MOST, request.cpu_milli), host_memory_mib=min(_MOST, request.host_memory_mib)
        )
        return ExportedPod.of(pod.key, pod.spec.node_name, reading.dialect.name, request)

    def _as_running(self, pod: ListedPod, request: Request, host: _Host) -> Request:
        """With what the pod was really granted, which is also counted as in use on its node."""
        cards = {card.uuid: card for card in host.inventory.cards}
        granted = _granted(pod, request.needs, {uuid: card.memory_mib for uuid, card in cards.items()})
        needs = tuple(granted.needs.get(need.container, need) for need in request.needs)
        if needs != request.needs:
            self._note(pod, "its amounts are those that it was granted, which differ from its manifest's")
        host.named_cards |= granted.cards
        if not granted.cards:
            self._count_unnamed(pod, needs, host)
        # A label spells a model otherwise than the driver does, and some sources give no model or UUID at all.
        allowed = sum(allows_model(request, card.model) and allows_uuid(request, uuid) for uuid, card in cards.items())
        if misnamed := allowed < min(len(cards), max(need.gpus for need in needs)):
            self._note(pod, "the models or UUIDs that it names rule out the node that it runs on, so they are dropped")
            none = frozenset[str]()
            request = replace(request, models=none, excluded_models=none, uuids=none, excluded_uuids=none)
        sized_by_card = any(need.memory_percent for need in needs)
        if not (self._several_models and (sized_by_card or pod.selects_nodes or misnamed)):
            return replace(request, needs=needs)
        if sized_by_card:
            self._note(pod, "it asks for whole cards or a percent of one, so it keeps to the model that it is on")
        held = [cards[uuid] for uuid in granted.cards & cards.keys()] or cards.values()
        models = frozenset(f"={card.model.strip()}" for card in held)
        # With no word of which card it has, its own list of models may say more than its node does.
        exact = request.models and len(models) > 1 and not granted.cards
        return replace(request, needs=needs, models=request.models if exact else models)

    def _count_unnamed(self, pod: Pod, needs: Sequence[Need], host: _Host) -> None:
        lasting = [need for need in needs if need.role != "init"] or needs
        if all(need.whole for need in lasting):
            host.whole_cards += sum(need.gpus for need in lasting)
            return
        self._note(pod, "nothing says which card it is on, so the GPUs in use today may be more than is stated")
        card_mib = max(card.memory_mib for card in host.inventory.cards)
        host.unplaced_cards += sum(need.gpus * need.memory_on(card_mib) / card_mib for need in lasting)
        card_compute = max(card.compute for card in host.inventory.cards)
        host.unplaced_compute += sum(need.gpus * need.compute / card_compute for need in lasting)
        host.widest = max(host.widest, *(need.gpus for need in lasting))

    def _note(self, pod: Pod, note: str, kind: str = "") -> None:
        self._notes.add("pods", f"pod {pod.key}", note, kind)


class _Granted(NamedTuple):
    cards: set[str]  # UUIDs, or whatever else tells the cards of a node apart.
    needs: dict[str, Need]


def _granted(pod: Pod, needs: Sequence[Need], card_mib: Mapping[str, int]) -> _Granted:
    """A resize, or a default of the cluster's HAMi, shows only in what was granted."""
    annotations, changed = pod.metadata.annotations, {}
    allocation, kept = _allocation(pod, needs)
    for need in needs:
        grants = allocation.get(need.container, ())
        if len(grants) != need.gpus or need.container in kept or grants[0].uuid not in card_mib:
            continue
        memory_mib, compute, size = grants[0].memory_mib, min(100, grants[0].compute), card_mib[grants[0].uuid]
        if 0 < memory_mib <= size and memory_mib != need.memory_on(size):
            changed[need.container] = need._replace(memory_mib=memory_mib, memory_percent=0, compute=compute)
        elif not need.whole:
            changed[need.container] = need._replace(compute=compute)
    cards = {grant.uuid for grants in allocation.values() for grant in grants}
    if not cards and annotations.get(_DOSLAB_CARD):
        cards = {annotations[_DOSLAB_CARD]}
    if not cards and annotations.get(gpushare.INDEX, "").isdecimal():
        cards = {f"{pod.spec.node_name}/{annotations[gpushare.INDEX]}"}
    return _Granted(cards, changed)


def _allocation(pod: Pod, needs: Sequence[Need]) -> tuple[Allocation, set[str]]:
    """From our record or HAMi's, and the containers that hold whole cards whatever their amounts say."""
    annotations = pod.metadata.annotations
    try:
        if names.ALLOCATION in annotations:
            record = decode_record(annotations[names.ALLOCATION], pod.metadata.uid)
            return record.containers, {name for name, terms in record.terms.items() if terms.whole}
        entries = list(filter(None, decode_devices(annotations.get(_HAMI_DEVICES, ""))))
    except (BadRecord, ValueError):
        return {}, set()
    # Releases differ on keeping the places of plain containers, and the older ones give init containers nothing.
    for holders in (needs, [need for need in needs if need.role == "app"]):
        if len(holders) == len(entries):
            return {need.container: grants for need, grants in zip(holders, entries, strict=True)}, set()
    return {}, set()


def _replicas(need: Need, per_card: int) -> Need:
    gpus = math.ceil(need.gpus / per_card)
    percent = max(1, 100 * need.gpus // (gpus * per_card))
    return need._replace(gpus=gpus, memory_percent=percent, compute=percent, cards=())


def _unrenamed(pod: ListedPod) -> Pod:
    if not any(SHARED_GPU in container.amounts for container in pod.containers):
        return pod

    def plain(container: Container) -> Container:
        limits = {names.NVIDIA_GPU if key == SHARED_GPU else key: text for key, text in container.amounts.items()}
        requests = {key: text for key, text in container.resources.requests.items() if key != SHARED_GPU}
        return replace(container, resources=Resources(limits, requests))

    containers, inits = tuple(map(plain, pod.spec.containers)), tuple(map(plain, pod.spec.init_containers))
    return replace(pod, spec=replace(pod.spec, containers=containers, init_containers=inits))
