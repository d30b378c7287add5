import pytest

from gpuslice.defrag.advice import advise
from tests.builders import as_pod
from tests.defrag.world import World

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture
def world():
    return World("a", "b", "c")


def verdict(world, name="p", **options):
    survey = world.survey(**options)
    mover = survey.scene.movers.get(f"uid-{name}")
    return set(mover.nodes) if mover else survey.left_alone[f"uid-{name}"]


def node_affinity(*terms):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}


def rule(key, operator, *values, on="matchExpressions"):
    return {on: [{"key": key, "operator": operator, "values": values}]}


def apart_from(app, **term):
    term |= {"topologyKey": "host", "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


def budget(allowed, **selector):
    meta = {"name": "web", "namespace": "default"}
    return {"metadata": meta, "spec": {"selector": selector}, "status": {"disruptionsAllowed": allowed}}


def quota(gib):
    return {
        "metadata": {"name": "q", "namespace": "default"},
        "spec": {"hard": {"limits.gpuslice.io/memory": f"{gib}Gi"}},
    }


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        ({"kind": ""}, "no controller"),
        ({"kind": "Job"}, "as a failure"),
        ({"kind": "DaemonSet"}, "same node"),
        ({"kind": "Node"}, "static pod"),
        ({"kind": "RayCluster"}, "whether a RayCluster would"),
        ({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, "terminating"),
        ({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}, "do-not-disrupt"),
        ({"metadata": {"annotations": {"gpuslice.io/resize-answer": "{}"}}}, "resize"),
        ({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}}, "gate"),
        ({"metadata": {"labels": {"leaderworkerset.sigs.k8s.io/name": "llm"}}}, "whole group"),
        ({"volumes": [{"hostPath": {"path": "/data"}}]}, "hostPath"),
        ({"volumes": [{"emptyDir": {}}]}, "--delete-emptydir-data"),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, "cannot judge"),
        ({"resourceClaims": [{"name": "nic"}]}, "resource claim"),
        ({"initContainers": [{"name": "i", "ports": [{"hostPort": 80}]}]}, "host port"),
        ({"initContainers": [{"name": "i", "resources": {"limits": {"rdma/ib": "1"}}}]}, "request for rdma/ib"),
        (apart_from("p"), "anti-affinity"),
        ({"nodeSelector": {"host": "gone"}}, "no open GPU node"),
    ],
)
def test_a_pod_that_might_not_come_back_whole_is_left_alone(world, pod, reason):
    world.add("p", 4, "a", **pod)
    assert reason in verdict(world)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda owner: owner["metadata"].update(uid="another"), "gone or going"),
        (lambda owner: owner["status"].update(replicas=2), "scaling down"),
        (lambda owner: owner["status"].update(updateRevision="2"), "an update"),
        (lambda owner: owner["spec"].update(podManagementPolicy="OrderedReady"), "not ready"),
        (lambda owner: owner["spec"]["template"]["spec"].update(nodeSelector={"host": "a"}), "template"),
        (lambda owner: owner["spec"]["template"]["spec"].update(schedulingGates=[{"name": "g"}]), "gate"),
        (lambda owner: limits_of(owner).update({"gpuslice.io/memory": "5Gi"}), "template"),
        (lambda owner: limits_of(owner).update(cpu="2"), "template"),
        (lambda owner: limits_of(owner).update({"rdma/ib": "1"}), "template"),
        (lambda owner: owner["spec"]["template"]["spec"]["containers"][0].update(ports=[{"hostPort": 80}]), "template"),
        (lambda owner: owner["spec"].update(replicas=3) or owner["status"].update(replicas=2), "short of pods"),
    ],
)
def test_the_controller_must_be_able_to_make_the_same_pod_again(world, change, reason):
    world.add("p", 4, "a", kind="StatefulSet")
    assert verdict(world) == {"a", "b", "c"}
    change(world.controllers["p"])
    assert reason in verdict(world)


def test_an_eviction_does_not_roll_out_an_image_that_was_edited_into_a_bare_replica_set(world):
    world.add("p", 4, "a")
    owner = world.controllers["p"]
    owner["spec"]["template"]["spec"]["containers"][0]["image"] = "another"
    assert "template" in verdict(world)
    # A Deployment never edits a template, so there the difference is the work of a webhook.
    owner["metadata"]["ownerReferences"] = [{"uid": "web", "controller": True, "kind": "Deployment"}]
    assert verdict(world) == {"a", "b", "c"}


def limits_of(owner):
    return owner["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        ({"nodeSelector": {"host": "b"}}, "b"),
        (node_affinity(rule("host", "NotIn", "b")), "ac"),
        (node_affinity(rule("rack", "Gt", "3"), rule("metadata.name", "In", "a", on="matchFields"), {}), "ab"),
        (node_affinity(rule("rack", "DoesNotExist")), "a"),
        (node_affinity(rule("rack", "Lt", "3")), "c"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, "a"),
        ({"volumes": [{"projected": {}}, {"downwardAPI": {}}, {"emptyDir": {"medium": "Memory"}}]}, "abc"),
    ],
)
def test_a_pod_goes_only_where_its_terms_allow(world, spec, nodes):
    world.nodes["b"]["metadata"]["labels"]["rack"], world.nodes["c"]["metadata"]["labels"]["rack"] = "10", "2"
    world.add("p", 4, "a", **spec)
    assert verdict(world) == set(nodes)


@pytest.mark.parametrize(
    ("toleration", "nodes"),
    [
        ({"key": "team", "value": "y"}, "a"),
        ({"key": "team", "value": "x"}, "ab"),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, "a"),
        ({"operator": "Exists"}, "abc"),
    ],
)
def test_taints_and_a_cordoned_node_need_tolerating(world, toleration, nodes):
    world.nodes["a"]["spec"] = {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]}
    world.nodes["b"]["spec"] = {"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]}
    world.nodes["c"]["spec"] = {"unschedulable": True}
    world.add("p", 4, "a", tolerations=[toleration])
    assert verdict(world) == set(nodes)


def test_the_anti_affinity_of_other_pods_keeps_a_pod_away(world):
    world.add("p", 4, "a")
    world.add("shy", 1, "b", **apart_from("p"))
    world.add("shy-of-others", 1, "c", **apart_from("p", namespaces=["other"]))
    assert verdict(world) == {"a", "c"}


def test_readiness_budgets_quotas_and_the_flag_for_emptydir_count(world):
    world.add("p", 4, "a", volumes=[{"emptyDir": {}}])

    def now():
        return verdict(world, delete_emptydir_data=True)

    world.budgets, world.quotas = [budget(1), budget(0, matchLabels={"app": "other"})], [quota(4)]
    assert now() == {"a", "b", "c"}
    world.quotas = [quota(3)]
    assert "over quota" in now()
    world.budgets = [budget(1), budget(1)]
    assert "more than one" in now()
    world.budgets = [budget(0, matchLabels={"app": "p"})]
    assert now() == "PodDisruptionBudget web allows no disruption"
    world.bind("p", "a", {"phase": "Running"})
    assert now() == "it is not ready"


def counted(key, used, hard):
    return {"metadata": {"name": "q", "namespace": "default"}, "status": {"used": {key: used}, "hard": {key: hard}}}


@pytest.mark.parametrize(
    ("key", "used", "hard", "moves"),
    [
        ("pods", "3", "2", False),
        ("count/pods", "3", "2", False),
        ("pods", "2", "2", True),
        ("requests.gpuslice.io/memory", "12Gi", "8Gi", False),
        ("limits.cpu", "2500m", "2", False),
        ("cpu", "2500m", "2", False),
        ("limits.memory", "2Gi", "1Gi", True),
        ("services", "3", "2", True),
        ("pods", "3", "1e9999", True),
    ],
)
def test_a_pod_stays_if_kubernetes_own_quota_would_refuse_its_replacement(world, key, used, hard, moves):
    world.add("p", 4, "a")["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "1"
    world.quotas = [counted(key, used, hard)]
    assert ("ResourceQuota q" not in verdict(world)) == moves


def test_a_pod_stays_if_a_controller_that_is_short_of_pods_could_take_its_quota(world):
    world.add("p", 4, "a")
    world.controllers["rival"] = {"metadata": {"uid": "rival", "namespace": "default"}}
    world.quotas = [counted("pods", "1", "2")]
    assert verdict(world) == {"a", "b", "c"}
    world.quotas = [counted("pods", "1", "1")]
    assert "could take" in verdict(world)


@pytest.mark.parametrize(
    ("gib", "spec", "moves"),
    [(4, {}, False), (2, {}, True), (7, {}, True), (4, {"schedulingGates": [{"name": "g"}]}, True)],
)
def test_a_pod_stays_if_one_that_waits_for_quota_would_take_its_share(world, gib, spec, moves):
    world.add("p", 4, "a")
    world.add("rival", gib, **spec)
    world.quotas = [quota(6)]
    assert ("could take" not in verdict(world)) == moves


@pytest.fixture
def fragmented(world):
    for node in "abc":
        world.add(f"on-{node}", 6, node)
    return world


def test_moves_are_not_planned_for_a_pod_that_they_would_not_help(fragmented):
    fragmented.add("gated", 12, schedulingGates=[{"name": "queue"}])
    fragmented.add("greedy", 12)
    fragmented.add("lost", 1, nodeSelector={"host": "z"})
    fragmented.add("stored", 1, volumes=[{"persistentVolumeClaim": {}}])
    fragmented.add("tiny", 1)
    fragmented.quotas = [quota(20)]
    report = advise(fragmented.survey(), max_moves=5).report
    words = ["scheduling gate", "over quota", "no open GPU node", "its volumes", "with no move"]
    assert [word in pod.reason for word, pod in zip(words, report.waiting, strict=True)] == [True] * 5
    assert (report.admits, len(report.frees)) == (None, 1)


def test_the_most_important_pod_that_can_be_helped_is_planned_for(fragmented):
    for name, gib, priority in (("low", 12, 0), ("high", 13, 5), ("huge", 16, 9)):
        fragmented.add(name, gib, priority=priority)
    report = advise(fragmented.survey(), max_moves=5).report
    assert (report.admits.pod, len(report.moves), [pod.pod for pod in report.waiting]) == ("high", 1, ["huge", "low"])


def test_nobody_is_moved_for_room_that_is_about_to_open(fragmented):
    fragmented.pods["on-b"]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    pod = as_pod(fragmented.add("big", 12))
    advice = advise(fragmented.survey(), pod=pod, max_moves=5)
    assert (advice.plan, advice.report.no_plan[:17]) == (None, "it fits on b once")


def test_fewer_cards_than_were_asked_for_are_no_plan(fragmented):
    advice = advise(fragmented.survey(), cards=2, max_moves=5)
    assert (advice.plan, advice.report.moves, advice.report.no_plan[-9:]) == (None, [], "--cards 1")


def test_nobody_is_moved_to_free_a_card_on_a_node_that_takes_no_pods(world):
    world.add("p", 4, "a")
    world.add("bare", 4, "b", kind="")
    assert advise(world.survey(), max_moves=5).plan
    world.nodes["a"]["spec"] = {"unschedulable": True}
    advice = advise(world.survey(), max_moves=5)
    assert (advice.plan, "unschedulable" in advice.report.notes[0]) == (None, True)
