"""`defrag --apply` on a real API server. Nothing recreates a pod there, so each run ends at its first eviction."""

import asyncio
import json

import pytest

from benchmarks.commands import fill, manifest
from gpuslice.cli import defragging
from gpuslice.defrag import moving
from gpuslice.kube.client import Client
from gpuslice.kube.kinds import POD, Kind
from gpuslice.model.allocation import Grant, Record, encode_record
from gpuslice.model.pod import ApiObject
from gpuslice.sandbox.gpu_models import card_uuid

NAMESPACE, CONFIG_MAP, CLAIM, QUOTA = (
    Kind("v1", name, ApiObject) for name in ("Namespace", "ConfigMap", "PersistentVolumeClaim", "ResourceQuota")
)
STORAGE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


@pytest.fixture(scope="module")
def cluster(api_server):
    """One node, with a bare pod on its first card."""
    api_server.apply_chart("config.yaml")
    asyncio.run(fill(api_server.kubeconfig, 1, 1))
    return api_server


class Database:
    """A StatefulSet's pod on the second card, with a ConfigMap and a volume, in a namespace of its own."""

    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace
        self.owners = Kind("apps/v1", "StatefulSet", ApiObject)

    async def start(self):
        client, namespace = self.client, self.namespace
        await client.create(NAMESPACE, {"metadata": {"name": namespace}})
        await client.create(CONFIG_MAP, {"metadata": {"name": "settings"}}, namespace)
        await client.create(CLAIM, {"metadata": {"name": "data-db-0"}, "spec": STORAGE}, namespace)
        spec, labels = manifest("db-0", "1Gi", restartPolicy="Always")["spec"], {"app": "db"}
        (container,) = spec["containers"]
        container |= {
            "envFrom": [{"configMapRef": {"name": "settings"}}, {"configMapRef": {"name": "none", "optional": True}}],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
        body = {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
            "podManagementPolicy": "Parallel",
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": STORAGE}],
        }
        made = await client.create(self.owners, {"metadata": {"name": "db"}, "spec": body}, namespace)
        await client.patch(self.owners, namespace, "db", {"status": {"replicas": 1}}, "status")
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": made.metadata.uid}
        metadata = {"name": "db-0", "labels": labels, "ownerReferences": [owner | {"controller": True}]}
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}
        spec |= {"nodeName": "hollow-0", "volumes": [volume]}
        pod = await client.create(POD, {"metadata": metadata, "spec": spec}, namespace)
        record = encode_record(pod.metadata.uid, Record({"main": (Grant(card_uuid("hollow-0", 1), 1024, 0),)}))
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        running = {"metadata": {"annotations": {"gpuslice.io/allocation": record}}, "status": ready}
        await client.patch(POD, namespace, "db-0", running, "status")

    async def delete(self, kind, name):
        await self.client.call("DELETE", kind.path(self.namespace, name), params={"gracePeriodSeconds": "0"})

    async def template(self, **spec):
        await self.client.patch(self.owners, self.namespace, "db", {"spec": {"template": {"spec": spec}}})

    async def restrict(self):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        await self.client.patch(NAMESPACE, "", self.namespace, {"metadata": {"labels": labels}})

    async def quota(self, key, used, hard):
        await self.client.create(QUOTA, {"metadata": {"name": "q"}, "spec": {"hard": {key: hard}}}, self.namespace)
        status = {"hard": {key: hard}, "used": {key: used}}
        await self.client.patch(QUOTA, self.namespace, "q", {"status": status}, "status")

    async def evicted(self):
        return bool((await self.client.get(POD, self.namespace, "db-0")).metadata.deletion_timestamp)


@pytest.fixture
async def db(cluster, monkeypatch):
    monkeypatch.setattr("structlog.configure", lambda **_: None)  # Later tests would log to this one's capture.
    monkeypatch.setattr(moving, "LAG_SECONDS", 0)
    monkeypatch.setattr(moving.Moving, "_placed", lambda *_: stop())
    async with Client(cluster.kubeconfig) as client:
        db = Database(client, f"team-{len((await client.list_all(NAMESPACE))[0])}")
        await db.start()
        yield db
        await db.delete(POD, "db-0")


async def stop():
    raise moving._Stop("the test has seen the eviction")


async def apply(client, capsys):
    with pytest.raises(SystemExit):
        await defragging.run(client, defragging.Wishes(None, 1, 5, True, False, 30, True))
    said = capsys.readouterr()
    return json.loads(said.out), said.err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda db: db.restrict(), "violates PodSecurity"),
        (lambda db: db.template(priorityClassName="gone"), "no PriorityClass"),
        (lambda db: db.quota("limits.memory", "0", "1Gi"), "must specify limits.memory"),
        (lambda db: db.template(schedulerName="default-scheduler"), "would not claim"),
        (lambda db: db.delete(CONFIG_MAP, "settings"), "ConfigMap settings is gone"),
        (lambda db: db.delete(CLAIM, "data-db-0"), "data-db-0 is being deleted"),
        (lambda db: db.quota("pods", "1", "0"), "over pods in ResourceQuota q"),
    ],
)
async def test_a_pod_that_could_not_be_made_again_is_not_evicted(db, capsys, change, words):
    await change(db)
    report, _ = await apply(db.client, capsys)
    assert (await db.evicted(), words in str(report)) == (False, True)


@pytest.mark.parametrize("most", ["1", "2"])
async def test_a_full_quota_is_no_obstacle_and_the_trial_leaves_no_pod(db, capsys, most):
    await db.quota("pods", "1", most)
    await apply(db.client, capsys)
    assert (await db.evicted(), len((await db.client.list_all(POD, db.namespace))[0])) == (True, 1)


async def test_someone_who_may_only_evict_is_told_what_was_not_checked(cluster, db, capsys):
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], "resourceNames": ["gpuslice"]},
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
    ]
    metadata = {"name": "mover"}
    role, binding = (Kind("rbac.authorization.k8s.io/v1", n, ApiObject) for n in ("ClusterRole", "ClusterRoleBinding"))
    await db.client.create(Kind("v1", "ServiceAccount", ApiObject), {"metadata": metadata}, "default")
    await db.client.create(role, {"metadata": metadata, "rules": rules})
    subjects = [{"kind": "ServiceAccount", "namespace": "default", **metadata}]
    await db.client.create(
        binding, {"metadata": metadata, "roleRef": {"kind": role.name, **metadata}, "subjects": subjects}
    )
    async with Client(cluster.kubeconfig_of("mover", "default")) as client:
        _, said = await apply(client, capsys)
    assert (await db.evicted(), "you may not create pods or get ConfigMaps" in said) == (True, True)
