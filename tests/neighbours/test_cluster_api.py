"""Beside Cluster API."""

import base64
import json
import time

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife import manifests
from nodelife.sandbox.cluster import Sandbox
from nodelife.sandbox.stage import SERVICE_USER
from nodelife.waiting import until
from tests.neighbours.machine_pool import NEW

SHIELD = "cluster.x-k8s.io/skip-remediation"
PROVIDER = {"provider": {"clusterAPI": {}}}
AUTOMATIC = {"start": "Automatic"}
SLOW = 90  # Cluster API asks again for an eviction every 20 s


def outcomes(world):
    return [(one.kind, one.phase) for one in world.operations()]


def test_a_roll_replaces_each_machine_and_keeps_the_app_up(world, machines):
    old = machines.start(2)
    world.app("web", 4)
    world.ready()
    world.group(**PROVIDER)
    with world.readiness() as seen:
        world.run("roll", world.name, "--all")
    machines.wait_settled(2, without=old)
    assert (outcomes(world), machines.size()) == ([("update", "Succeeded")] * 2, 2)
    assert seen.fewest["web"] >= 2
    assert [row for node in old for row in world.rows(node, "neighbour") + world.rows(node, "lost")] == []


def test_a_scale_down_takes_that_machine_and_no_other(world, machines):
    going, *staying = machines.start(3)
    world.group(**PROVIDER)
    world.run("terminate", going, "--yes")
    world.wait_phase(going, "Succeeded", SLOW)
    assert (machines.wait_settled(2), machines.size()) == (staying, 2)


def test_a_repair_removes_the_pods_once_the_machine_is_gone(world, machines):
    machines.start(2)
    world.app("db", kind="statefulset", pod_spec={"terminationGracePeriodSeconds": 1})
    world.ready()
    dead = world.box.pods(world.name)[0]["spec"]["nodeName"]
    world.group(**PROVIDER, health={"repair": True, "timeout": "1s"})
    world.box.kill_node(dead)
    world.wait_phase(dead, "Succeeded", SLOW)
    assert [row.detail["pod"] for row in world.rows(dead, "delete-pod")] == [f"{world.name}/db-0"]
    machines.wait_settled(2, without=[dead])


def test_a_lost_machine_never_shrinks_its_pool(world, machines):
    lost, _ = machines.start(2)
    world.group(**PROVIDER, drainOnDelete=True)
    until(lambda: world.get(lost).metadata.finalizers, what="our finalizer")
    world.box.kill_node(lost)
    world.api.delete(paths.of(paths.NODES, lost), uid=None)
    assert world.wait_phase(lost, "Succeeded", SLOW).reason == "Unhealthy"
    machines.wait_settled(2, without=[lost])
    assert machines.size() == 2


@pytest.mark.parametrize(("keep", "let_go"), [(["cordon"], ["uncordon"]), (["preserve"], ["preserve", "--stop"])])
def test_a_silent_node_that_we_keep_is_spared_by_the_health_check(world, machines, keep, let_go):
    kept, other, _ = machines.start(3)
    world.group(health={"timeout": "1h"})
    machines.add_health_check(1)
    assert "shielded" not in world.run(*keep, kept)
    assert SHIELD in machines.annotations(kept)
    world.box.kill_node(kept)
    world.box.kill_node(other)
    assert kept in machines.wait_settled(3, without=[other])

    world.run(*let_go, kept)
    machines.wait_settled(3, without=[kept, other])
    assert [row.to_state for row in world.rows(kept, "shield")] == ["Shielded", "Lifted"]
    assert (world.wait_rows(other, "delete")[0].actor, world.operations()) == ("cluster-api", [])


def test_a_shield_that_was_there_stays(world, machines):
    (node,) = machines.start(1)
    machines.api.patch(machines.path("Machine", node), {"metadata": {"annotations": {SHIELD: ""}}}, Json)
    assert "shielded" not in world.run("cordon", node)
    world.run("uncordon", node)
    world.settle()
    assert (machines.annotations(node)[SHIELD], names.MACHINE_SHIELD in world.get(node).annotations) == ("", False)


def test_our_shield_is_lifted_when_only_the_node_goes(world, machines):
    (node,) = machines.start(1)
    world.run("cordon", node)
    world.api.delete(paths.of(paths.NODES, node), uid=None)
    until(lambda: SHIELD not in machines.annotations(node), what="the shield to go")
    assert world.wait_rows(node, "lost")[0].actor == "unknown"


def test_losing_a_held_node_to_it_is_loud(world, machines):
    (node,) = machines.start(1)
    world.run("drain", node)
    machines.delete_machine(node)
    world.wait_phase(node, "Failed", SLOW)
    (lost,) = world.rows(node, "lost")
    assert (lost.actor, "while it was held by alice" in lost.reason) == ("cluster-api", True)


def test_we_stand_back_while_it_rolls_and_record_that_as_its_own(world, machines):
    old = machines.start(2)
    world.app("web", 2, stop=1)
    world.ready()
    world.group(**PROVIDER, rollout=AUTOMATIC, drainOnDelete=True)
    machines.upgrade()
    until(lambda: all(world.rows(node, "neighbour") for node in old), what="its rollout to be noticed")
    world.change_group(upToDate={"kubeletVersion": NEW})
    machines.wait_settled(2, without=old, seconds=150)
    world.wait_group("Idle")
    assert (world.operations(), world.evictions(), world.group_status()["upToDateNodes"]) == ([], [], 2)
    for node in old:
        removing = [row for row in world.rows(node, "neighbour") if row.to_state == "Removing"][-1]
        assert (removing.actor, removing.actor_kind, removing.reason[:7]) == ("cluster-api", "neighbour", "Rollout")
        assert world.rows(node, "skip") == []


def test_a_rollout_that_awaits_deletions_is_ours_to_drive(world, machines):
    old = machines.start(2, "OnDelete")
    machines.upgrade()
    until(lambda: all(world.get(node).spec.taints for node in old), what="its taints")
    world.group(**PROVIDER, upToDate={"kubeletVersion": NEW})
    world.run("roll", world.name)
    machines.wait_settled(2, without=old)
    assert outcomes(world) == [("update", "Succeeded")] * 2


def test_a_scale_down_during_its_rollout_fails_and_says_why(world, machines):
    (node,) = machines.start(1)
    world.app("web", budget=0)
    world.ready()
    world.group(**PROVIDER)
    machines.upgrade()
    world.wait_rows(node, "neighbour")
    assert "its pool is not shrunk" in world.run("terminate", node, "--yes")
    world.wait_rows(node, "skip")
    world.change_budget("web", maxUnavailable=1)
    world.wait_phase(node, "Failed", SLOW)
    why = world.rows(node, "phase")[-1].reason
    assert ("deleted by cluster-api" in why, "not shrunk" in why, machines.size()) == (True, True, 1)


def test_a_pod_that_only_we_skip_is_foreseen_and_its_own_message_is_shown(world, machines):
    (node,) = machines.start(1)
    world.app("agent", budget=0)
    world.ready()
    rules = [{"podSelector": {"matchLabels": {"app": "agent"}}, "behavior": "Skip"}]
    world.group(**PROVIDER, drain={"rules": rules})
    assert "Cluster API would wait to evict it" in world.run("plan", "--group", world.name, "--all", "--strict", code=1)
    world.run("roll", world.name, "--all", "--no-wait")
    assert "cluster.x-k8s.io/drain=skip" in world.wait_rows(node, "skip")[0].reason
    assert not world.is_cordoned(node)

    world.annotate(node, {names.PRE_ACTION_HOOK + "test": ""})
    world.run("terminate", node, "--reason", "Unhealthy", "--yes")
    time.sleep(2)
    assert not world.is_cordoned(node)

    world.change_budget("agent", maxUnavailable=1)
    world.wait_phase(node, "Drained")
    world.change_budget("agent", maxUnavailable=0)
    world.annotate(node, {names.PRE_ACTION_HOOK + "test": None})
    until(lambda: "Drain not completed yet" in world.run("status", node), 40, "the Machine's own message")


def test_a_node_in_no_group_is_shown_and_recorded_as_its_own(world, machines):
    (node,) = machines.start(1)
    world.app("web", budget=0)
    world.ready()
    machines.delete_machine(node)
    world.wait_cordoned(node)
    assert "cluster-api is removing it" in world.run("status")
    assert world.wait_rows(node, "neighbour")[0].actor == "cluster-api"
    world.change_budget("web", maxUnavailable=1)
    assert world.wait_rows(node, "delete", seconds=SLOW)[0].actor == "cluster-api"
    assert world.writes(node) == []


@pytest.fixture(scope="module")
def management(tmp_path_factory, with_cluster_api):
    with Sandbox(tmp_path_factory.mktemp("management"), controllers=False) as box, with_cluster_api(box) as new_pool:
        manifests.install(box.api)
        yield box, new_pool


def test_with_the_machines_in_another_cluster(world, management):
    box, new_pool = management
    with new_pool(world) as machines:
        held, going, rolled = machines.start(3)
        assert "not shielded from cluster-api" in world.run("cordon", held)
        assert json.loads(world.run("status", held, "-o", "json"))["machineShield"].startswith("not shielded")

        kubeconfig = base64.b64encode(box.kubeconfig_for(SERVICE_USER).read_bytes()).decode()
        secret = {"metadata": {"name": world.name}, "data": {"key": kubeconfig}}
        world.api.create(paths.within(paths.SECRETS, "nodelife"), secret, Json)
        provider = {"clusterAPI": {"kubeconfigSecretRef": {"name": world.name, "key": "key"}}}
        world.group(provider=provider, rollout=AUTOMATIC | {"maxUnavailable": 2})
        until(lambda: SHIELD in machines.annotations(held), 40, "the shield")

        world.run("terminate", going, "--yes")
        world.wait_phase(going, "Succeeded", SLOW)
        world.annotate(rolled, {names.NEEDS_UPDATE: ""})
        world.wait_phase(rolled, "Succeeded", SLOW)
        assert held in machines.wait_settled(2, without=[going, rolled])
        world.run("uncordon", held)
        until(lambda: SHIELD not in machines.annotations(held), what="the shield to go")
