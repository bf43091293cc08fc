"""Rolling updates: which nodes go, in what order, and when each is back."""

import pytest

from lifecycle.model import names
from lifecycle.model.volumes import LocalVolume
from tests.simulation.world import AUTOMATIC, POOL, STALE

SURGE = {"maxUnavailable": 0, "maxSurge": 2}


def most_out(world, among):
    moments = ([node for name, node in then.nodes.items() if name in among] for then in world.invariants.past.moments)
    return max(sum(node.spec.unschedulable or not node.is_ready for node in nodes) for nodes in moments)


@pytest.mark.parametrize("provider", ["reboot", "aws"])
def test_surge_adds_capacity_first_and_each_is_one_operation_that_goes_last(world, provider):
    world.nodes("a b c d", annotations=STALE)
    world.group(provider, rollout=AUTOMATIC | SURGE)
    world.run()
    *first, second, third, last = world.orders()
    assert (first, {second, third}, last) == (
        ["surge d", "surge c", "update a"],
        {"update b", "terminate c"},
        "terminate d",
    )
    assert [(one.kind, one.phase) for one in world.operations()] == [("update", "Succeeded")] * 4
    moments = [then.nodes.values() for then in world.invariants.past.moments if then.groups]
    assert min(sum(node.is_ready and not node.spec.unschedulable for node in nodes) for nodes in moments) == 4
    assert (max(map(len, moments)), len(world.cluster.nodes)) == (6, 4)


def test_hooks_are_stamped_with_the_cordon_and_not_with_the_surge(world):
    world.node("n1", annotations=STALE)
    world.group(rollout=AUTOMATIC | SURGE, hooks={"preDrain": ["a"]})
    world.run(5)
    assert (world.orders(), names.PRE_DRAIN_HOOK + "a" in world.get("n1").annotations) == (["surge n1"], False)
    world.run()
    assert (world.phases("n1"), world.is_cordoned("n1")) == (["PreDrain"], True)


def test_a_surge_node_must_stay_healthy_and_one_that_is_left_over_is_named(world):
    world.nodes("n1 n2", annotations=STALE)
    world.group(rollout=AUTOMATIC | SURGE | {"minReadySeconds": 600})
    world.run(30)
    world.cluster.power_off("new1")
    world.run()
    assert ("did not stay healthy" in world.progressing().message, world.orders()) == (True, ["surge n2"])
    world.abort()
    world.machines.boot("new1")
    world.retry("n2")
    world.run()
    assert (world.progressing().reason, world.progressing().message.endswith("n2")) == ("SurgeLeftOver", True)
    world.resume()
    world.run(3600)
    assert world.orders().count("surge n2") == 1
    assert (world.progressing().reason, len(world.cluster.nodes)) == ("Idle", 2)


def test_each_rollout_has_an_id_that_its_operations_carry(world):
    world.nodes("n1 n2", annotations=STALE)
    world.group()
    for _ in range(2):
        world.run(1)
        for name in ("n1", "n2"):
            world.annotate(name, STALE)
        world.roll()
        world.run(100)
    first, second = world.service.database.rollouts
    assert [one.rollout_id for one in world.operations()] == [first, first, second, second]
    assert list(world.service.database.rollouts.values()) == ["finished"] * 2


def test_a_blocked_node_keeps_only_its_own_slot(world):
    world.node("slow")
    stuck = world.app("stuck", budget=0)
    world.node("first", annotations=STALE)
    world.annotate("slow", STALE)
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 2})
    world.run(60)
    world.nodes("a b c d", annotations=STALE)
    world.run()
    assert [one.phase for one in world.operations()].count("Succeeded") == 5
    assert (world.progressing().reason, world.is_cordoned("slow")) == ("OperationStuck", True)
    world.set_budget(stuck, 1)
    world.run()
    assert world.phases("slow") == ["Succeeded"]


def test_a_node_that_an_autoscaler_is_removing_is_skipped_and_counted(world):
    world.nodes("leaving other", annotations=STALE)
    world.cluster.taint("leaving", "ToBeDeletedByClusterAutoscaler")
    world.group(rollout=AUTOMATIC)
    world.run()
    assert (world.orders(), world.progressing().reason) == ([], "BudgetSpent")
    world.cluster.edit(POOL, rollout={"maxUnavailable": 2})
    world.run()
    assert world.orders() == ["update other"]
    assert "leaving (cluster-autoscaler is removing it: ScaleDown)" in world.progressing().message


def test_a_node_is_not_back_until_it_can_take_pods_and_a_nomination_meanwhile_is_kept(world):
    world.node("n1")
    world.group(upToDate={"kernelVersion": "2"})
    world.roll()
    world.run(5)
    world.cluster.taint("n1", taint := "node.cloudprovider.kubernetes.io/uninitialized")
    world.run(60)
    assert taint in world.get("n1").annotations[names.WAITING]
    world.annotate("n1", STALE)
    world.cluster.taint("n1")
    world.run()
    assert world.orders() == ["update n1"] * 2


def test_a_replacement_is_not_back_while_it_has_a_taint_that_its_predecessor_lacked(world):
    world.cluster.taint(world.node("n1", annotations=STALE), "dedicated")
    world.group("replace", rollout=AUTOMATIC)
    world.on_moment["join", 1].append(
        (0, lambda: world.cluster.taint("new1", "dedicated", "cni.example.com/not-ready"))
    )
    world.run()
    assert "cni.example.com/not-ready" in world.operations("n1")[0].blocker.message
    world.cluster.taint("new1", "dedicated")
    world.run(1)
    assert world.phases("n1") == ["Succeeded"]


def test_a_nomination_during_the_drain_is_served_by_that_update(world):
    world.node("n1")
    world.group(upToDate={"kernelVersion": "2"}, hooks={"preAction": ["check"]}, rollout=AUTOMATIC)
    world.run(5)
    world.annotate("n1", STALE | {names.PRE_ACTION_HOOK + "check": None})
    world.run()
    assert (world.orders(), world.progressing().reason) == (["update n1"], "Idle")


def test_a_nomination_within_min_ready_seconds_is_kept(world):
    world.node("n1", annotations=STALE)
    world.group(rollout=AUTOMATIC | {"minReadySeconds": 600})
    world.run(60)
    assert names.NEEDS_UPDATE not in world.get("n1").annotations
    world.annotate("n1", STALE)
    world.run(60)
    assert world.get("n1").status.status_of(names.UP_TO_DATE) == "False"


@pytest.mark.parametrize("provider", ["replace", "clusterAPI", "aws"])
@pytest.mark.parametrize("drain_on_delete", [False, True])
def test_a_new_node_replaces_one_old_node(world, provider, drain_on_delete):
    world.nodes("a b c d", annotations=STALE)
    world.group(provider, rollout=AUTOMATIC | {"maxUnavailable": 3}, drainOnDelete=drain_on_delete)
    world.run()
    assert [one.phase for one in world.operations()] == ["Succeeded"] * 4
    assert {one.replacement_uid for one in world.operations()} == {node.uid for node in world.cluster.nodes.values()}


def test_control_plane_nodes_go_first_and_one_by_one(world):
    world.nodes("a b", annotations=STALE)
    control_plane = world.nodes("cp1 cp2 cp3", annotations=STALE, is_control_plane=True)
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 5})
    world.run()
    assert [one.node_name for one in world.operations()] == [*control_plane, "a", "b"]
    assert world.orders()[:3] == [f"update {name}" for name in control_plane]
    assert sorted(world.orders()[3:]) == ["update a", "update b"]  # they start together, on any worker
    assert (most_out(world, control_plane), most_out(world, "ab")) == (1, 2)


def test_one_zone_at_a_time(world):
    for name, zone in zip("uvwxyz", "ababab", strict=True):
        world.node(name, zone=zone, annotations=STALE)
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 4, "oneZoneAtATime": True})
    world.run()
    assert [one.node_name for one in world.operations()] == list("uwyvxz")
    called = [order[-1] for order in world.orders()]  # those that start together may reach the provider in any order
    assert [sorted(batch) for batch in (called[:1], called[1:3], called[3:])] == [["u"], ["w", "y"], ["v", "x", "z"]]
    assert most_out(world, "uvwxyz") == 3


def test_the_slot_is_kept_until_critical_pods_run_again_and_the_node_says_so(world):
    world.nodes("n1 n2", annotations=STALE)
    agent = world.app("agent", "DaemonSet")
    agent.can_start = False
    world.group(rollout=AUTOMATIC | {"minReadySeconds": 60})
    world.run()
    assert "shop/agent-n1 cannot start (ImagePullBackOff" in world.get("n1").annotations[names.WAITING]
    assert (world.is_cordoned("n1"), world.orders()) == (True, ["update n1"])
    world.cluster.apps.allow_starts(agent)
    world.run(59)
    assert (world.is_cordoned("n1"), world.orders()) == (False, ["update n1"])
    world.run()
    assert world.phases("n2") == ["Succeeded"]


def test_the_slot_is_kept_until_the_pods_are_back_and_the_node_says_so(world):
    world.nodes("n1 n2", annotations=STALE)
    db = world.app("db", "StatefulSet", 2)
    db.can_start = False
    world.group(rollout=AUTOMATIC)
    world.run(40)
    assert "ImagePullBackOff" in world.get("n1").annotations[names.WAITING]
    assert ([one.phase for one in world.operations()], world.is_cordoned("n1")) == (["Recovering"], False)
    world.cluster.apps.allow_starts(db)
    world.run()
    assert [one.phase for one in world.operations()] == ["Succeeded"] * 2
    assert names.WAITING not in world.get("n1").annotations


@pytest.mark.parametrize("replicas", [3, 9], ids=["the node empties", "the node cannot empty"])
def test_a_roll_stops_at_the_first_node_when_no_evicted_pod_can_start(world, replicas):
    nodes = world.nodes("n1 n2 n3", annotations=STALE)
    db = world.app("db", "StatefulSet", replicas)
    db.can_start = False
    world.group(rollout=AUTOMATIC)
    world.run(3600)
    assert f"did not recover. StatefulSet shop/db has {replicas - 1} of {replicas}" in world.progressing().message
    assert (len(db.serving()), len(world.orders())) == (replicas - 1, replicas == 3)
    assert [len(world.rows(name, "cordon")) for name in nodes] == [1, 0, 0]
    assert not any(map(world.is_cordoned, nodes))
    world.cluster.apps.allow_starts(db)
    world.run()
    assert (world.operations()[-1].phase.is_final, world.progressing().reason) == (True, "Halted")
    world.retry("n1")
    world.run()
    assert world.status().up_to_date_nodes == 3


def test_an_update_whose_replacement_cannot_start_puts_its_node_back_and_skips_it(world):
    world.node("n1", annotations=STALE)
    lone = world.app("lone")
    (pod,), lone.can_start = lone.pods, False
    world.node("n2", annotations=STALE)
    world.group(rollout=AUTOMATIC)
    world.run()
    assert all(text in world.progressing().message for text in ("Skipped: n1", "ImagePullBackOff", "nodelife retry"))
    assert (world.orders(), world.phases("n1"), world.is_cordoned("n1")) == (["update n2"], ["Cancelled"], False)
    assert [(one.name, one.is_detached) for one in lone.pods.values()] == [(pod, False)]
    world.cluster.apps.allow_starts(lone)
    world.retry("n1")
    world.run()
    assert set(world.get("n1").annotations) == {names.UPDATED_AT}


@pytest.mark.parametrize("asked", [STALE, {names.TERMINATE: "ScaleDown"}], ids=["update", "terminate"])
def test_a_volume_that_is_bound_during_the_drain_is_seen_at_the_commit_point(world, asked):
    world.node("n1", annotations=asked)
    world.group(rollout=AUTOMATIC, hooks={"preAction": ["wait"]})
    world.run(5)
    world.local_volumes["n1"] = (LocalVolume("disk", "shop/data"),)
    world.annotate("n1", {names.PRE_ACTION_HOOK + "wait": None})
    world.run()
    assert "disk (claim" in world.rows("n1", "skip" if asked is STALE else "stuck")[0].actor.reason
    assert (world.orders(), world.is_cordoned("n1")) == ([], asked is not STALE)


def test_load_balancers_get_their_time_before_the_provider_call_and_after_the_uncordon(world):
    world.node("n1", annotations=STALE)
    world.has_load_balancers = True
    world.group(rollout=AUTOMATIC)
    world.run(29)
    assert "loadBalancerDelay" in world.get("n1").annotations[names.WAITING]
    assert (world.orders(), names.LOAD_BALANCER_EXCLUSION in world.get("n1").labels) == ([], True)
    world.run(38)
    assert (world.phases("n1"), names.LOAD_BALANCER_EXCLUSION in world.get("n1").labels) == (["Settling"], False)
    world.run(3)
    assert world.phases("n1") == ["Succeeded"]


def test_a_manual_roll_does_not_stay_armed_for_ever(world):
    world.hold(world.node("n1", annotations=STALE))
    world.group()
    world.roll()
    world.run(23 * 3600)
    assert names.ROLL in world.cluster.groups[POOL].annotations
    world.run(2 * 3600)
    world.hold("n1", None)
    world.run()
    assert (world.orders(), world.get("n1").spec.taints) == ([], ())


def test_a_mistake_in_the_spec_does_not_end_a_roll(world):
    world.nodes("n1 n2", annotations=STALE)
    world.group()
    world.run(5)
    world.roll()
    world.run(3)
    world.cluster.edit(POOL, rollout={"windows": [{"start": "00:00", "end": "24:00", "timeZone": "Nowhere"}]})
    world.run()
    assert (world.orders(), world.progressing().reason) == (["update n1"], "InvalidSpec")
    world.cluster.edit(POOL, rollout={"windows": None})
    world.run()
    assert world.orders() == ["update n1", "update n2"]
    assert len({one.rollout_id for one in world.operations()}) == 1
