"""Workloads stay up through a drain, with or without a disruption budget."""

from collections import Counter

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.waiting import until

RECREATE = {"strategy": {"type": "Recreate"}}


def test_each_kind_of_workload_keeps_its_share_and_the_plan_says_how_many(world):
    node = world.node()
    for name, replicas in {"lone": 1, "pair": 2, "three": 3, "ten": 10}.items():
        world.app(name, replicas, start=0.3)
    world.app("recreated", 4, start=0.3, spec=RECREATE)
    world.app("db", 3, kind="statefulset", start=0.3)
    world.app("lonedb", 1, kind="statefulset")
    world.app("generous", 3, budget="100%", start=0.3)
    world.ready()
    world.node()
    expected = {"lone": 1, "pair": 1, "three": 2, "ten": 5, "recreated": 2, "db": 2, "lonedb": 0, "generous": 1}

    plan = world.plan(node)
    assert {one["workload"].split("/")[1]: one["fewestReady"] for one in plan["workloads"]} == expected
    assert [(one["reason"], one["subject"]) for one in plan["findings"]] == [
        ("WorkloadDown", f"StatefulSet {world.name}/lonedb")
    ]
    with world.readiness() as seen:
        world.run("drain", node)
    assert [app for app, fewest in expected.items() if seen.fewest[app] < fewest] == []
    assert seen.most_detached <= Counter(lone=1, pair=1, three=1, ten=3, generous=1)  # each one's maxSurge
    assert (world.pods(node), world.evictions(429)) == ([], [])


def test_the_limit_holds_across_drains_that_run_together(world):
    nodes = world.nodes(6)
    world.app("db", 6, kind="statefulset", start=0.2)
    world.app("web", 12, start=0.2, spec={"strategy": {"rollingUpdate": {"maxSurge": 2}}})
    world.ready()
    world.nodes(2)
    with world.readiness() as seen:
        world.run("drain", *nodes, "--max-parallel", "6")
    assert seen.fewest["db"] == 5
    assert seen.fewest["web"] >= 6
    assert seen.most_detached["web"] <= 2


def test_another_owner_of_replica_sets_keeps_half_of_all_of_them(world):
    node = world.node()
    owner = world.api.create(paths.within("/api/v1/configmaps", world.name), {"metadata": {"name": "app"}}, Json)
    for track in ("stable", "canary"):
        labels = {"app": "rollout", "track": track}
        pod = {"containers": [{"name": "main", "image": "x"}], "nodeSelector": {"pool": world.name}}
        template = {"metadata": {"labels": labels, "annotations": {"sandbox.nodelife.dev/start-seconds": "0.3"}}}
        spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": template | {"spec": pod}}
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "app", "uid": owner["metadata"]["uid"]}
        metadata = {"name": track, "ownerReferences": [reference | {"controller": True}]}
        world.api.create(paths.within(paths.REPLICA_SETS, world.name), {"metadata": metadata, "spec": spec}, Json)
    until(lambda: len(world.pods(node)) == 6, what="the pods")
    world.ready()
    world.node()
    with world.readiness() as seen:
        world.run("drain", node)
    assert seen.fewest == {"rollout": 3}


@pytest.mark.parametrize("how", ["flag", "rule"])
def test_allowing_downtime_gives_kubectls_behaviour(world, how):
    node = world.node()  # and none to move to
    world.app("web", 4)
    world.app("db", 3, kind="statefulset")
    world.ready()
    if how == "flag":
        assert "as downtime is allowed" in world.run("plan", node, "--allow-downtime")
        world.run("drain", node, "--allow-downtime")
    else:
        world.hold(node, rules=[{"allowDowntime": True}])
    world.wait_for(node, names.DRAINED)
    assert (len(world.evictions()), world.rows(node, "detach")) == (7, [])


def test_a_workload_that_was_short_is_replaced_first_and_loses_nothing(world):
    node = world.loaded_node(replicas=4, start=0.2)
    for pod in world.pods(node)[:3]:
        world.box.set_pod_ready(world.name, pod, False)
        world.api.patch(
            paths.of(paths.PODS, pod, world.name), {"metadata": {"labels": {names.DRAIN_LABEL: "skip"}}}, Json
        )
    with world.readiness() as seen:
        world.run("drain", node)
    assert seen.fewest == {"web": 1}
    assert len(world.evictions()) == len(world.rows(node, "detach")) == 1


def test_pods_that_are_not_ready_are_never_held_back(world):
    node = world.node()
    world.app("db", 3, kind="statefulset", ready=False)
    world.ready()
    world.run("drain", node)
    assert len(world.evictions()) == 3


def test_a_new_pod_counts_only_after_min_ready_seconds(world):
    node = world.loaded_node(replicas=1, spec={"minReadySeconds": 500})
    world.hold(node)
    world.wait_rows(node, "detach")
    until(lambda: len(world.pods()) == 2, what="the replacement")
    until(lambda: "minReadySeconds" in world.condition(node, names.DRAINED)["message"], what="the cause")
    world.settle()
    assert world.evictions(code=None) == []


def test_on_a_dead_node_nothing_waits(world):
    node = world.node()
    quick = {"terminationGracePeriodSeconds": 1}
    world.app("lone", pod_spec=quick)
    world.app("db", 3, kind="statefulset", pod_spec=quick, annotations={names.DO_NOT_DISRUPT: "true"})
    world.app("batch", labels={names.DRAIN_LABEL: "wait-completed"}, pod_spec=quick)
    world.ready()
    world.box.kill_node(node)
    world.hold(node)
    world.wait_rows(node, "evict", 5)
    assert world.rows(node, "detach") == []


def test_in_a_namespace_that_is_being_deleted_nothing_waits(world):
    node, doomed = world.node(), f"{world.name}-doomed"
    world.box.add_namespace(doomed)
    world.box.add_deployment(doomed, "lone", node_selector={"pool": world.name})
    world.box.wait_ready(doomed)
    world.api.delete(paths.of(paths.NAMESPACES, doomed), uid=None)
    world.run("drain", node)
    assert world.rows(node, "detach") == []


@pytest.mark.parametrize("kind", ["deployment", "operator"])
def test_a_replacement_that_cannot_be_scheduled_is_named_and_needs_a_person(world, kind):
    node = world.node()
    pinned = {"node_selector": {names.HOSTNAME: node}}
    if kind == "deployment":
        world.box.add_deployment(world.name, "web", 2, **pinned)
        world.box.add_budget(world.name, "web", max_unavailable=1)
        world.ready()
        assert "2 pods can run only on this node, and only 1 may be down" in world.run("plan", node, code=1)
    else:
        world.pod("web-1", node, labels={"app": "web"}, annotations={names.SAFE_TO_EVICT: "true"})
        world.pod("web-2", None, labels={"app": "web"}, node_selector={"no": "such-node"})
        world.box.add_budget(world.name, "web", min_available=1)
        until(lambda: world.box.pods(world.name, node)[0]["status"]["phase"] == "Running", what="web-1 to run")
    world.hold(node, replacementTimeout="3s")
    message = world.wait_says(node, names.DRAINED, "Blocked")["message"]
    (pending,) = set(world.pods()) - set(world.pods(node))
    assert f"{pending} cannot start (Unschedulable: 0/" in message
    assert f"relax budget {world.name}/web" in message
    assert [row.to_state for row in world.wait_rows(node, "stuck")] == ["ReplacementFailed"]
