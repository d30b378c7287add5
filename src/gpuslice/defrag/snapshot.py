"""One reading of everything that a plan rests on."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuslice.cluster.packed import Packed
from gpuslice.cluster.settings import find_settings
from gpuslice.cluster.state import UNFINISHED, Cluster
from gpuslice.defrag.objects import CONTROLLERS, COUNTED_QUOTA, POD_TERMS, Controller, Terms
from gpuslice.dialects.read import Dialects
from gpuslice.kube.client import Client
from gpuslice.kube.evictions import BUDGET, Budget
from gpuslice.kube.kinds import ResourceQuota


class Snapshot(NamedTuple):
    cluster: Cluster
    dialects: Dialects
    terms: Mapping[str, Terms]  # By pod UID.
    controllers: Mapping[str, Controller]  # By UID.
    budgets: Sequence[Budget]
    quotas: Sequence[ResourceQuota]


async def take_snapshot(client: Client) -> Snapshot:
    cluster = Cluster(namespace="", clock=time.time)  # Agents' Leases in any namespace: the chart may be anywhere.
    await cluster.load(client)
    terms = Packed(Terms)
    await client.list_each(POD_TERMS, lambda pod: terms.update({pod.metadata.uid: pod.spec}), params=UNFINISHED)
    controllers = {one.metadata.uid: one for kind in CONTROLLERS.values() for one in (await client.list_all(kind))[0]}
    budgets, _ = await client.list_all(BUDGET)
    quotas, _ = await client.list_all(COUNTED_QUOTA)
    config = await find_settings(client)
    dialects = Dialects(config.legacy, config.sharing) if config else Dialects()
    return Snapshot(cluster, dialects, terms, controllers, budgets, quotas)
