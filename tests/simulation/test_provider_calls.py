"""A request to a provider is seen through: whatever the node does, without the database, and without the group."""

import json

import pytest

from lifecycle.model import names
from tests.simulation.machines import PROVIDERS
from tests.simulation.world import AUTOMATIC, POOL, STALE

ASKED = {"update": STALE, "scale-down": {names.TERMINATE: "ScaleDown"}, "replace": {names.TERMINATE: "Unhealthy"}}


def accepted(world, asked, seconds=300, provider="reboot", **rollout):
    """The provider has answered 202, and takes this long."""
    world.node("n1", annotations=ASKED[asked])
    world.machines.answers = [seconds]
    world.group(provider, rollout=AUTOMATIC | rollout)
    world.run(5)
    assert world.phases("n1") == ["Acting"]


@pytest.mark.parametrize("asked", ASKED)
def test_a_node_that_reboots_by_itself_stays_cordoned_until_the_outcome_is_known(world, asked):
    accepted(world, asked)
    world.machines.boot("n1")
    world.run(200)
    assert (world.phases("n1"), world.is_cordoned("n1")) == (["Acting"], True)
    assert "Waiting for the provider" in world.get("n1").annotations[names.WAITING]
    world.run()
    assert world.phases("n1") == ["Succeeded"]
    assert list(world.cluster.nodes) == {"update": ["n1"], "scale-down": [], "replace": ["new1"]}[asked]


def test_a_machine_that_takes_over_the_node_does_not_inherit_the_cordon(world):
    world.node("n1", annotations=ASKED["replace"] | {names.POST_ACTION_HOOK + "a": ""})
    world.machines.lose_next = 1
    world.group()
    world.run(60)
    world.machines.ended.clear()
    world.machines.boot("n1")
    world.annotate("n1", {names.POST_ACTION_HOOK + "a": None})
    world.run()
    assert (world.phases("n1"), world.is_cordoned("n1"), world.get("n1").is_terminating) == (
        ["Succeeded"],
        False,
        False,
    )


@pytest.mark.parametrize(("provider", "phase"), [("reboot", "Acting"), ("job", "Failed")])
def test_a_retry_puts_a_node_back_only_if_the_request_can_be_withdrawn(world, provider, phase):
    accepted(world, "update", 1000, provider, returnTimeout="5m")
    world.run(400)
    assert world.phases("n1") == ["Halted"]
    world.abort()
    world.retry("n1")
    world.run(60)
    assert (world.phases("n1"), world.is_cordoned("n1")) == ([phase], provider != "job")
    world.run(1000)
    assert (len(world.rows("n1", "reboot")), world.is_cordoned("n1")) == (provider != "job", False)


@pytest.mark.parametrize("asked", ASKED)
@pytest.mark.parametrize("change", ["deleted", "another provider", "no provider"])
def test_an_operation_finishes_with_the_provider_that_it_began_with(world, asked, change):
    accepted(world, asked)
    if change == "deleted":
        world.cluster.delete_group(POOL)
    else:
        world.cluster.edit(POOL, provider=None)
        world.cluster.edit(POOL, provider=PROVIDERS["job"] if change == "another provider" else None)
    world.run()
    (operation,) = world.operations()
    assert operation.phase == ("Failed" if (asked, change) == ("replace", "deleted") else "Succeeded")
    assert operation.provider is None  # its URL may be a secret
    assert world.get("n1") is None if asked != "update" else not world.is_cordoned("n1")


def test_a_new_database_does_not_drain_a_node_that_is_within_min_ready_seconds(world):
    world.nodes("n1 n2", annotations=STALE)
    world.group(rollout=AUTOMATIC | {"minReadySeconds": 100})
    world.run(30)
    (before,) = world.operations()
    world.service.start()
    world.run(60)
    (after,) = world.operations()
    assert (after.id, after.rollout_id, after.phase) == (before.id, before.rollout_id, "Settling")
    assert (world.rows("n1", "cordon"), len(world.machines.calls)) == ([], 1)
    world.run()
    assert {one.rollout_id for one in world.operations()} == {before.rollout_id}


@pytest.mark.parametrize("is_retried", [False, True])
@pytest.mark.parametrize("asked", ["update", "scale-down"])
def test_a_new_database_calls_no_provider_for_a_halted_node_in_a_paused_group(world, asked, is_retried):
    world.node("n1", annotations=ASKED[asked])
    world.machines.answers = [422]
    world.group(rollout=AUTOMATIC)
    world.run(5)
    world.pause()
    if is_retried:
        world.retry("n1")
    world.service.start()
    world.run()
    assert (len(world.machines.calls), world.phases("n1")) == (1, ["Acting" if is_retried else "Halted"])


@pytest.mark.parametrize("seconds", [0.15, 5, 20, 60], ids=["asking", "joining", "proving itself", "being removed"])
def test_a_new_database_adds_no_second_surge_node(world, seconds):
    world.node("n1", annotations=STALE | {names.PRE_ACTION_HOOK + "a": ""})
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 0, "maxSurge": 1, "minReadySeconds": 20})
    world.run(seconds)
    world.service.start()
    world.annotate("n1", {names.PRE_ACTION_HOOK + "a": None})
    world.run()
    assert (world.orders(), list(world.cluster.nodes)) == (["surge n1", "terminate n1"], ["new1"])


@pytest.mark.parametrize("provider", ["job", None])
def test_no_repair_starts_that_its_provider_cannot_finish(world, provider):
    world.nodes("n1 n2")
    world.group(provider, health={"repair": True, "timeout": "1m"})
    world.run(5)
    world.cluster.power_off("n1")
    world.run()
    assert "no provider that can replace" in world.progressing().message
    world.machines.boot("n1")
    world.run()
    assert (world.operations(), world.get("n1").is_terminating, world.progressing().reason) == ([], False, "Idle")


FORMAT_1 = {"id": "0c0ffee0-0000-5000-8000-000000000000", "kind": "terminate", "group": POOL, "reason": "ScaleDown"}
FORMAT_1 |= {"actedAt": "2027-03-03T12:00:04Z", "bootId": "boot-0"}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("is_cordoned", [False, True])
def test_marks_bind_only_the_node_that_they_were_written_for(world, version, is_cordoned):
    world.node("clone")
    accepted(world, "scale-down")
    marks = json.dumps({"owned": ["cordon"], "cordoned": True, "operation": FORMAT_1})
    world.cluster.cordon("clone", is_cordoned)
    world.annotate("clone", {names.MARKS: marks if version == 1 else world.get("n1").annotations[names.MARKS]})
    world.service.start()
    world.run()
    assert (world.orders(), world.operations("clone")) == (["terminate n1"], [])
    assert (world.get("clone").annotations, world.is_cordoned("clone")) == ({}, is_cordoned)


@pytest.mark.parametrize(
    "change",
    [
        {"version": 3},
        {"owned": ["gravity"]},
        {"operation": {"kind": "teleport"}},
        {"operation": {"step": "Levitate"}},
        None,
    ],
    ids=["version", "owned", "kind", "step", "not JSON"],
)
def test_marks_with_an_unknown_value_leave_that_node_alone_and_say_so(world, change):
    world.node("n1", annotations=STALE | {names.PRE_ACTION_HOOK + "a": ""})
    world.node("n2")
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 2})
    world.run(5)
    known = world.get("n1").annotations[names.MARKS]
    marks = json.loads(known) | (change or {})
    marks["operation"] = json.loads(known)["operation"] | marks["operation"]
    unknown = json.dumps(marks) if change else "{"
    world.annotate("n1", {names.MARKS: unknown, names.PRE_ACTION_HOOK + "a": None})
    world.terminate("n2")
    world.run()
    assert (world.orders(), world.is_cordoned("n1")) == (["terminate n2"], True)
    assert world.get("n1").annotations[names.MARKS] == unknown
    assert "Upgrade nodelife" in world.get("n1").annotations[names.WAITING]
    assert len(world.rows("n1", "problem")) == 1
    world.annotate("n1", {names.MARKS: known})
    world.run()
    assert world.phases("n1") == ["Succeeded"]


def test_a_node_that_goes_before_its_provider_accepts_anything_is_not_awaited_for_ever(world):
    world.node("n1", annotations=STALE)
    world.machines.answers += [503] * 3
    world.run(1)  # until the watcher's view counts as fresh
    world.group(rollout=AUTOMATIC)
    world.run(1)
    world.pause()
    world.run(30)
    world.cluster.delete_node("n1")
    world.run(7200)
    assert (world.orders(), world.phases("n1")) == ([], ["Halted"])


def test_a_reboot_before_the_provider_has_the_request_is_not_the_update(world):
    world.node("n1", annotations=STALE)
    world.machines.answers = [503]
    world.group(rollout=AUTOMATIC)
    world.run(0.4)
    world.pause()
    world.run(10)
    world.machines.boot("n1")
    world.run(10)
    world.resume()
    world.run(5)
    assert (world.orders(), world.phases("n1"), world.is_cordoned("n1")) == (["update n1"], ["Returning"], True)
    world.run()
    assert world.phases("n1") == ["Succeeded"]


def test_a_reboot_does_not_make_a_failed_job_a_success(world):
    world.node("n1", annotations=STALE)
    world.machines.answers = [422]
    world.group("job", rollout=AUTOMATIC)
    world.run(10)
    world.machines.boot("n1")
    world.run()
    assert world.phases("n1") == ["Halted"]
    world.retry("n1")
    world.run()
    assert (world.orders(), world.phases("n1")) == (["update n1"], ["Failed", "Succeeded"])


@pytest.mark.parametrize("trouble", ["a pause", "a dead peer"])
def test_the_safety_checks_are_still_asked_once_the_node_is_gone(world, trouble):
    world.nodes("cp1 cp2 cp3", is_control_plane=True)
    world.machines.answers = [503]
    world.group()
    world.run(5)
    world.terminate("cp1", "Unhealthy")
    world.run(0.4)
    world.pause() if trouble == "a pause" else world.cluster.power_off("cp2")
    world.run(10)
    world.cluster.delete_node("cp1")
    world.run()
    assert (world.orders(), world.phases("cp1")) == ([], ["Acting"])
    world.resume() if trouble == "a pause" else world.machines.boot("cp2")
    world.run()
    assert (world.orders(), world.phases("cp1")) == (["terminate cp1"], ["Succeeded"])


@pytest.mark.parametrize(("provider", "outcome"), [("reboot", "Failed"), (None, "Succeeded")])
def test_a_termination_whose_node_is_deleted_succeeds_only_if_no_provider_was_to_be_asked(world, provider, outcome):
    world.node("n1", annotations={names.PRE_ACTION_HOOK + "backup": ""})
    world.group(provider)
    world.terminate("n1", "Unhealthy")
    world.run(10)
    world.cluster.delete_node("n1")
    world.run()
    assert (world.orders(), world.phases("n1")) == ([], [outcome])


def test_a_committed_node_whose_surge_node_has_gone_names_the_way_out(world):
    world.node("n1", annotations=STALE)
    world.machines.answers = [200, 503, 503, 503]
    world.run(1)  # until the watcher's view counts as fresh
    world.group(rollout=AUTOMATIC | {"maxUnavailable": 0, "maxSurge": 1})
    world.run(13)
    world.cluster.delete_node("new1")
    world.run(4000)
    assert world.orders() == ["surge n1"]
    assert "`nodelife release --force n1`" in world.progressing().message
