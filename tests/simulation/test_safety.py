"""Nothing that was true at admission is assumed later."""

import itertools
from datetime import timedelta

import pytest

from lifecycle.model import names
from tests.simulation.cluster import NEW_VERSION, OLD_VERSION, TOO_NEW_VERSION
from tests.simulation.world import AUTOMATIC, POOL, STALE

PRE_DRAIN, PRE_ACTION = names.PRE_DRAIN_HOOK + "wait", names.PRE_ACTION_HOOK + "wait"


def control_plane(world, provider="reboot", **spec):
    """cp1 is drained, and waits on a hook."""
    world.node("cp1", is_control_plane=True, annotations=STALE | {PRE_ACTION: ""})
    world.nodes("cp2 cp3", is_control_plane=True)
    world.group(provider, rollout=AUTOMATIC, **spec)
    world.run(5)
    assert world.phases("cp1") == ["Drained"]


@pytest.mark.parametrize("has_died", [True, False])
@pytest.mark.parametrize("drain_on_delete", [True, False])
def test_a_control_plane_peer_that_is_deleting_or_has_vanished_is_down(world, has_died, drain_on_delete):
    control_plane(world, drainOnDelete=drain_on_delete)
    if has_died:
        world.cluster.power_off("cp2")
        world.annotate("cp1", {PRE_ACTION: None})
        world.run(5)
    world.machines.lose_next = 1  # a dead one is owed a replacement
    world.cluster.delete_node("cp2")
    world.annotate("cp1", {PRE_ACTION: None})
    world.run(3600)
    assert "update cp1" not in world.orders()
    assert (world.get("cp2"), world.is_cordoned("cp1")) == (None, False)
    assert world.progressing().reason == ("Halted" if has_died and drain_on_delete else "ControlPlaneMissing")
    assert all(word in world.progressing().message for word in ("nodelife retry", "cp2"))


@pytest.mark.parametrize("way_out", ["a new node joins", "retry"])
def test_a_missing_control_plane_node_is_remembered_without_the_database(world, way_out):
    control_plane(world)
    world.cluster.delete_node("cp2")
    world.service.start()
    world.annotate("cp1", {PRE_ACTION: None})
    world.run()
    assert world.orders() == []
    world.retry("cp2") if way_out == "retry" else world.node("cp4", is_control_plane=True)
    world.run()
    assert world.orders() == ["update cp1"]


def test_a_control_plane_that_another_tool_rolls_by_adding_first_misses_nobody(world):
    control_plane(world)
    world.node("cp4", is_control_plane=True)
    world.run(60)
    world.cluster.delete_node("cp2")
    world.annotate("cp1", {PRE_ACTION: None})
    world.run()
    assert world.orders() == ["update cp1"]


def test_the_control_plane_can_be_scaled_down_to_its_last_node(world):
    for name in world.nodes("cp1 cp2 cp3", is_control_plane=True):
        world.terminate(name)
    world.group()
    world.run()
    (last,) = world.cluster.nodes
    assert (world.progressing().reason, world.is_cordoned(last)) == ("LastControlPlane", False)


def test_an_update_gives_its_slot_to_the_repair_that_it_waits_for(world):
    control_plane(world, health={"repair": True, "timeout": "1m"})
    world.cluster.power_off("cp2")
    world.annotate("cp1", {PRE_ACTION: None})
    world.run()
    assert (world.orders(), world.phases("cp1")) == (["terminate cp2", "update cp1"], ["Cancelled", "Succeeded"])


def test_a_request_that_was_never_accepted_is_not_repeated_while_a_peer_is_down(world):
    control_plane(world)
    world.machines.answers = [503] * 3
    world.annotate("cp1", {PRE_ACTION: None})
    world.run(0.3)
    world.cluster.power_off("cp2")
    world.run(3000)
    assert (len(world.machines.calls), world.phases("cp1")) == (1, ["Acting"])
    world.machines.boot("cp2")
    world.run()
    assert world.phases("cp1") == ["Succeeded"]


@pytest.mark.parametrize(
    ("trouble", "others"),
    [("is to be terminated", ""), *itertools.product(["dies", "is deleted", "is cordoned"], ["", "n0"])],
)
def test_no_node_goes_for_a_surge_node_that_is_not_there(world, trouble, others):
    """Neither the one that it was added for, nor another that uses its slot."""
    world.nodes(f"{others} n1", annotations=STALE | {PRE_ACTION: ""})
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 0, "maxSurge": 1})
    world.run(30)
    first = others or "n1"
    assert world.is_cordoned(first)
    world.machines.answers = [503] * 1000
    {"dies": world.cluster.power_off, "is deleted": world.cluster.delete_node, "is cordoned": world.cluster.cordon}.get(
        trouble, world.terminate
    )("new1")
    world.run(1)
    world.annotate(first, {PRE_ACTION: None})
    world.run(1200)
    assert {call.action for call in world.machines.calls if call.target.name != "new1"} == {"surge"}
    assert not world.is_cordoned(first)


def test_another_surge_node_is_added_for_one_that_has_gone(world):
    world.node("n1", annotations=STALE | {PRE_ACTION: ""})
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 0, "maxSurge": 1})
    world.run(30)
    world.cluster.delete_node("new1")
    world.annotate("n1", {PRE_ACTION: None})
    world.run()
    assert (world.orders(), list(world.cluster.nodes)) == (["surge n1", "surge n1", "terminate n1"], ["new2"])


def test_a_node_that_dies_meanwhile_spends_the_budget_of_the_newer_update(world):
    world.node("n0", annotations=STALE)
    world.nodes("n1 n2", annotations=STALE | {PRE_ACTION: ""})
    world.node("other")
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 2})
    world.run(60)
    world.cluster.power_off("other")
    world.run(1)
    for name in ("n2", "n1"):
        world.annotate(name, {PRE_ACTION: None})
    world.run(2)
    assert (world.orders()[1:], world.operations("n2")[0].blocker.reason) == (["update n1"], "BudgetSpent")
    world.run()
    assert world.phases("n2") == ["Succeeded"]


def close(world, gate):
    now = world.timeline.now()
    freeze = {"from": now.isoformat(), "until": (now + timedelta(hours=2)).isoformat()}
    closings = {"Frozen": {"freezes": [freeze]}, "OutsideWindow": {"windows": [{"start": "15:00", "end": "16:00"}]}}
    world.cluster.edit(POOL, **{"rollout": closings[gate]} if gate in closings else {"paused": True})


@pytest.mark.parametrize("gate", ["Paused", "Frozen", "OutsideWindow"])
@pytest.mark.parametrize("hook", [PRE_DRAIN, PRE_ACTION], ids=["the first eviction", "the provider call"])
def test_gates_are_checked_again_and_a_long_wait_needs_a_person(world, gate, hook):
    world.node("n1", annotations=STALE | {hook: ""})
    world.app("web", replicas=2, budget=1)
    world.node("n2")
    world.group(rollout=AUTOMATIC, drain={"timeout": "10m", "onTimeout": "Force"})
    world.run(30)
    close(world, gate)
    world.annotate("n1", {hook: None})
    world.run(30)
    assert (len(world.rows("n1", "evict")), world.orders()) == (0 if hook == PRE_DRAIN else 2, [])
    assert (world.progressing().reason, world.rows("n1", "stuck")) == (gate, [])
    world.run(3600)
    assert ([row.to_state for row in world.rows("n1", "stuck")], world.progressing().reason) == ([gate], gate)
    world.cluster.edit(POOL, paused=None, rollout={"freezes": None, "windows": None})
    world.run()
    assert (world.phases("n1"), world.rows("n1", "delete-pod")) == (["Succeeded"], [])


def test_a_window_that_is_days_away_needs_a_person_at_once(world):
    world.node("n1", annotations=STALE | {PRE_ACTION: ""})
    world.group(rollout=AUTOMATIC)
    world.run(5)
    world.cluster.edit(POOL, rollout={"windows": [{"days": ["Tue"], "start": "02:00", "end": "03:00"}]})
    world.annotate("n1", {PRE_ACTION: None})
    world.run(1)
    assert "2027-03-09T02:00" in world.rows("n1", "stuck")[0].actor.reason
    world.run(7 * 86400)
    assert world.phases("n1") == ["Succeeded"]


def test_a_drain_that_has_begun_finishes_under_a_pause(world):
    world.node("n1", annotations=STALE)
    world.app("db", "StatefulSet", 3)
    world.node("n2")
    world.group(rollout=AUTOMATIC)
    world.on_moment["eviction", 1].append((0, world.pause))
    world.run()
    assert (len(world.rows("n1", "evict")), world.phases("n1"), world.orders()) == (3, ["Drained"], [])


@pytest.mark.parametrize(("old", "new"), [(OLD_VERSION, NEW_VERSION), ("v1.34.1", NEW_VERSION)], ids=["minor", "patch"])
def test_one_apply_that_raises_two_groups_upgrades_the_control_plane_first(world, old, new):
    world.node("n1", version=old)
    world.nodes("cp1 cp2 cp3", pool="control", is_control_plane=True, version=old)
    world.group(rollout=AUTOMATIC)
    world.group(name="control", rollout={"start": "Manual"})
    world.run(5)
    for group in (POOL, "control"):
        world.cluster.edit(group, upToDate={"kubeletVersion": new})
    world.run()
    assert (world.orders(), world.progressing().reason) == ([], "VersionSkew")
    world.roll("control")
    world.run()
    assert world.orders() == ["update cp1", "update cp2", "update cp3", "update n1"]


@pytest.mark.parametrize("when", ["before", "during its drain"])
def test_no_kubelet_becomes_newer_than_the_api_server(world, when):
    world.node("n1", annotations=STALE | {PRE_ACTION: ""})
    world.group(rollout=AUTOMATIC)
    if when != "before":
        world.run(5)
    world.cluster.edit(POOL, upToDate={"kubeletVersion": TOO_NEW_VERSION})
    world.annotate("n1", {PRE_ACTION: None})
    world.run(700)
    assert (world.orders(), world.is_cordoned("n1")) == ([], False)
    assert f"newer than the API server ({NEW_VERSION})" in world.progressing().message
    world.cluster.managed_version = TOO_NEW_VERSION
    world.run()
    assert world.orders() == ["update n1"]


def test_with_no_room_in_the_fleet_nothing_rolls_and_a_termination_still_goes(world):
    world.nodes("cp1 cp2 cp3", is_control_plane=True, pool="control", annotations=STALE)
    world.nodes("n1 n2", annotations=STALE)
    world.cluster.edit(None, maxUnavailable=0)
    world.group(name="control", rollout=AUTOMATIC)
    world.group(rollout=AUTOMATIC | {"maxSurge": 1})
    world.terminate("n2")
    world.run()
    assert world.orders() == ["terminate n2"]
    assert "nothing rolls" in world.progressing("control").message


def test_a_peer_that_vanishes_holds_back_an_operation_that_has_outlived_its_group(world):
    world.machines.answers += [503] * 4
    control_plane(world)
    world.annotate("cp1", {PRE_ACTION: None})
    world.run(1)
    world.cluster.delete_group(POOL)
    world.run(1)
    world.cluster.delete_node("cp2")
    world.run(3600)
    assert (world.orders(), world.operations("cp1")[0].blocker.reason) == ([], "ControlPlaneMissing")


@pytest.mark.parametrize("turn", range(1, 12))
def test_a_worker_that_takes_over_from_a_dead_one_asks_again_before_it_cordons(world, turn):
    world.node("n1", annotations=STALE)
    world.group()
    world.run(5)
    world.service.mishaps[world.service.turns + turn] = "crashes"
    world.roll()
    world.run(2)
    was_cordoned = world.is_cordoned("n1")
    world.pause()
    world.run(60)
    assert was_cordoned or not world.rows("n1", "cordon")
