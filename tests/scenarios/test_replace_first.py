"""A pod's replacement starts before it leaves, and a detachment never outlives its drain."""

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import STRATEGIC, Json
from lifecycle.model import names
from nodelife.sandbox.pods import START_SECONDS
from nodelife.waiting import until


def stranded(world, **options):
    """A node with a lone pod that is detached, and whose replacement has nowhere to go."""
    node = world.node()
    world.app("web")
    world.ready()
    (pod,) = world.pods(node)
    world.hold(node, **options)
    world.wait_says(node, names.DRAINED, "Unschedulable")
    assert world.detached() == [pod]
    return node, pod


def assert_given_back(world, node, pod):
    until(lambda: world.pods() == [pod], what="the ReplicaSet to drop the new pod")
    metadata = world.box.pods(world.name)[0]["metadata"]
    assert [owner["kind"] for owner in metadata["ownerReferences"]] == ["ReplicaSet"]
    assert set(metadata["labels"]) == {"app", names.POD_TEMPLATE_HASH}
    assert names.DETACHED not in metadata["annotations"]
    assert [row.detail["pod"] for row in world.wait_rows(node, "reattach")] == [f"{world.name}/{pod}"]
    assert world.evictions() == []


@pytest.mark.parametrize(
    "budget",
    [None, {"min_available": 1}, {"min_available": "100%"}, {"max_unavailable": 1}],
    ids=["no budget", "minAvailable 1", "minAvailable 100%", "maxUnavailable 1"],
)
def test_a_lone_replica_moves_with_no_gap_and_no_write_to_its_deployment(world, budget):
    node = world.loaded_node(replicas=1, start=0.5)
    if budget:
        world.box.add_budget(world.name, "web", **budget)
        world.ready()
    (pod,) = world.pods(node)
    plan = world.plan(node, "--strict")
    assert [one["fate"] for one in plan["pods"]] == ["Surge"]
    with world.readiness() as seen:
        world.run("drain", node)
    assert seen.fewest == {"web": 1}
    (row,) = world.rows(node, "detach")
    assert (row.detail["pod"], row.detail["workload"], row.actor) == (
        f"{world.name}/{pod}",
        f"Deployment {world.name}/web",
        "alice",
    )
    assert world.api.get(paths.of(paths.DEPLOYMENTS, "web", world.name), Json)["metadata"]["generation"] == 1
    assert (world.evictions(code=None), world.rows(node, "stuck")) == ([pod], [])


def test_a_budget_still_counts_the_replicas_of_a_deployment_whose_only_pod_is_detached(world):
    node = world.node()
    world.app("web", labels={"tier": "front"})
    world.app("other", 3, labels={"tier": "front", names.DRAIN_LABEL: "skip"})
    world.box.add_budget(world.name, "front", max_unavailable=1, spec={"selector": {"matchLabels": {"tier": "front"}}})
    world.ready()
    forbid_new_pods(world)
    world.hold(node)
    world.wait_says(node, names.DRAINED, "cannot create a pod")
    status = world.api.get(paths.of(paths.BUDGETS, "front", world.name), Json)["status"]
    assert (status["expectedPods"], status["disruptionsAllowed"]) == (4, 1)


def test_what_cannot_be_replaced_first_is_evicted_and_the_plan_says_why(world):
    node = world.node()
    world.local_volume("data", node, "pool", {"csi": {"driver": "disk.example.com", "volumeHandle": "1"}})
    claim = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    world.app("recreate", spec={"strategy": {"type": "Recreate"}})
    world.app("nosurge", spec={"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}})
    world.app("disk", pod_spec=claim)
    world.app("sticky", pod_spec={"tolerations": [{"operator": "Exists"}]})
    world.box.add_deployment(world.name, "pinned", node_selector={names.HOSTNAME: node})
    for name in ("paused", "rolling", "service", "policy", "budget", "optout"):
        world.app(name)
    world.ready()
    hashes = {pod["metadata"]["labels"]["app"]: pod["metadata"]["labels"] for pod in world.box.pods(world.name)}
    world.service("service", selector=hashes["service"])
    world.create(
        paths.NETWORK_POLICIES, "in", {"ingress": [{"from": [{"podSelector": {"matchLabels": hashes["policy"]}}]}]}
    )
    world.box.add_budget(world.name, "budget", max_unavailable=1, spec={"selector": {"matchLabels": hashes["budget"]}})
    change_deployment(world, "paused", {"paused": True})
    change_deployment(world, "rolling", {"template": {"spec": {"nodeSelector": {"no": "such-node"}}}})
    world.ready()
    world.node()
    world.group(drain={"rules": [{"podSelector": {"matchLabels": {"app": "optout"}}, "surge": False}]})

    down = {
        one["subject"].split("/")[1]: one["message"]
        for one in world.plan(node)["findings"]
        if one["reason"] == "WorkloadDown"
    }
    causes = {
        "recreate": "Recreate",
        "nosurge": "maxSurge is 0",
        "disk": "two nodes cannot share",
        "sticky": "tolerates the cordon",
        "pinned": "only on this node",
        "paused": "paused",
        "rolling": "middle of a rollout",
        "service": f"Service {world.name}/service selects",
        "policy": f"NetworkPolicy {world.name}/in selects",
        "budget": f"budget {world.name}/budget selects",
        "optout": "turned off",
    }
    assert {name: cause for name, cause in causes.items() if cause in down[name]} == causes
    world.run("drain", node)
    assert (len(world.evictions()), world.rows(node, "detach")) == (len(causes), [])


def change_deployment(world, name, spec):
    world.api.patch(paths.of(paths.DEPLOYMENTS, name, world.name), {"spec": spec}, Json)


def forbid_new_pods(world):
    """No quota controller runs here, so the test writes the status."""
    quotas = paths.within("/api/v1/resourcequotas", world.name)
    world.api.create(quotas, {"metadata": {"name": "pods"}, "spec": {"hard": {"pods": "1"}}}, Json)
    world.api.patch(f"{quotas}/pods/status", {"status": {"hard": {"pods": "1"}, "used": {"pods": "1"}}}, Json)


@pytest.mark.parametrize(
    ("trouble", "cause"), [("no room", "Unschedulable"), ("quota", "exceeded quota"), ("image", "ImagePullBackOff")]
)
def test_the_old_pod_serves_while_its_replacement_cannot_start(world, trouble, cause):
    node = world.node()
    world.app("web")
    world.ready()
    (pod,) = world.pods(node)
    if trouble != "no room":
        world.node()
        forbid_new_pods(world) if trouble == "quota" else world.box.set_pulls(world.name, work=False)
    world.group(drain={"replacementTimeout": "5s"})
    said = world.run("drain", node, code=1)
    early, _, blocked = said.partition("Blocked")
    assert cause in early
    assert all(text in blocked for text in (pod, cause, "--allow-downtime"))
    assert world.evictions(code=None) == []
    assert names.LOAD_BALANCER_EXCLUSION not in world.get(node).labels

    world.run("uncordon", node)
    assert world.detached() == []  # before the node went back
    if trouble != "no room":  # there the new pod may start on this node before it is dropped
        assert_given_back(world, node, pod)


def test_an_autoscaler_that_is_adding_a_node_is_named(world):
    node, pod = stranded(world)
    (new,) = (one["metadata"] for one in world.box.pods(world.name) if one["metadata"]["name"] != pod)
    subject = {"kind": "Pod", "namespace": world.name, "name": new["name"], "uid": new["uid"]}
    event = {"metadata": {"name": "scale-up"}, "involvedObject": subject, "reason": "TriggeredScaleUp"}
    world.api.create(paths.within(paths.EVENTS, world.name), event, Json)
    world.annotate(node, {names.CORDON_PREFIX + "bob": "only to have it looked at again"})
    world.wait_says(node, names.DRAINED, "an autoscaler is adding a node")


def test_a_detachment_that_lands_after_its_drain_is_undone(world):
    node = world.loaded_node(replicas=1, start=0)
    world.box.set_pulls(world.name, work=False)
    (pod,) = world.box.pods(world.name)
    name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
    late = {names.POD_TEMPLATE_HASH: None, names.DETACHED: labels[names.POD_TEMPLATE_HASH]}
    world.api.patch(
        paths.of(paths.PODS, name, world.name), {"metadata": {"labels": late}}, Json, content_type=STRATEGIC
    )
    world.wait_rows(node, "reattach")
    world.ready()
    assert_given_back(world, node, name)


def test_a_detached_pod_goes_with_its_deployment(world):
    node, _ = stranded(world)
    world.api.delete(paths.of(paths.DEPLOYMENTS, "web", world.name), uid=None)
    world.wait_for(node, names.DRAINED)
    until(lambda: not world.pods(), what="no pod to be left")


def test_a_refused_detachment_is_named_and_the_pod_keeps_serving(world):
    node = world.loaded_node(replicas=1)
    policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    where = {"namespaceSelector": {"matchLabels": {names.NAMESPACE_NAME: world.name}}, "resourceRules": [rule]}
    check = {"expression": "object.metadata.labels == oldObject.metadata.labels", "message": "labels are fixed"}
    for collection, spec in (
        ("ies", {"matchConstraints": where, "validations": [check]}),
        ("ybindings", {"policyName": world.name, "validationActions": ["Deny"]}),
    ):
        world.api.create(policies + collection, {"metadata": {"name": world.name}, "spec": spec}, Json)
    probe = ("label", "pod", *world.pods(), "a=b", "-n", world.name, "--dry-run=server")
    until(lambda: world.box.kubectl(*probe, check=False).returncode, what="the policy to take effect")

    said = world.run("drain", node, code=1)
    assert all(text in said for text in ("labels are fixed", "--allow-downtime"))
    assert world.evictions(code=None) == world.rows(node, "detach") == []
    world.api.delete(f"{policies}ybindings/{world.name}", uid=None)
    world.wait_for(node, names.DRAINED)


def test_a_pod_whose_deployment_is_scaled_to_nothing_is_given_back(world):
    node = world.loaded_node(replicas=1)
    world.box.add_budget(world.name, "web", min_available=1)
    world.box.set_pulls(world.name, work=False)
    world.hold(node)
    world.wait_says(node, names.DRAINED, "ImagePullBackOff")
    change_deployment(world, "web", {"replicas": 0})
    world.wait_for(node, names.DRAINED, seconds=40)
    assert (world.pods(), len(world.rows(node, "reattach"))) == ([], 1)


def test_another_workload_that_spends_the_same_budget_is_named(world):
    node = world.loaded_node(replicas=1, labels={"tier": "front"})
    world.app("broken", 2, labels={"tier": "front", names.DRAIN_LABEL: "skip"}, ready=False)
    world.box.add_budget(world.name, "front", max_unavailable=1, spec={"selector": {"matchLabels": {"tier": "front"}}})
    world.ready()
    world.hold(node, replacementTimeout="2s")
    message = world.wait_says(node, names.DRAINED, "Blocked")["message"]
    assert all(text in message for text in (f"{world.name}/broken-", f"relax budget {world.name}/front"))


def test_a_rollout_that_is_under_way_gets_a_moment_to_replace_the_last_pod(world):
    node = world.loaded_node(replicas=1)
    world.box.kubectl("cordon", node)
    change_deployment(world, "web", {"template": {"metadata": {"annotations": {START_SECONDS: "4"}}}})
    until(lambda: len(world.pods()) == 2, what="the new pod")
    with world.readiness() as seen:
        world.run("drain", node)
    assert (seen.fewest, world.rows(node, "detach")) == ({"web": 1}, [])
