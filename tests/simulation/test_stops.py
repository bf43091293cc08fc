"""Operations that are halted, aborted or cancelled."""

import pytest

from lifecycle.model import names
from tests.simulation.world import AUTOMATIC, POOL, STALE


def test_a_retry_does_not_forget_a_control_plane_node_that_was_never_replaced(world):
    world.nodes("cp1 cp2 cp3", annotations=STALE, is_control_plane=True)
    world.machines.lose_next = 1
    world.group("replace", rollout=AUTOMATIC | {"returnTimeout": "1m"})
    for halts in (1, 2):
        world.run()
        assert "returnTimeout" in world.progressing().message
        assert ([row.to_state for row in world.rows("cp1", "phase")].count("Halted"), len(world.orders())) == (halts, 1)
        world.retry("cp1")
    world.run()
    world.abort()
    world.retry("cp1")
    world.run()
    assert world.phases("cp1") == ["Failed"]


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [("refuses", "provider failed"), ("never returns", "returnTimeout"), ("bad image", "still out of date")],
)
def test_a_failure_halts_the_group_with_no_second_victim(world, trouble, cause):
    world.nodes("n1 n2")
    machines = world.machines
    machines.answers, machines.lose_next = [422] * (trouble == "refuses"), int(trouble == "never returns")
    machines.is_image_bad = trouble == "bad image"
    world.group(upToDate={"kernelVersion": "2"}, rollout=AUTOMATIC | {"maxUnavailable": 2}, health={"maxUnhealthy": 2})
    world.run(3600)
    assert cause in world.progressing().message
    assert ({call.target.name for call in machines.calls}, world.status().unavailable_nodes) == ({"n1"}, 1)
    assert (world.is_cordoned("n1"), world.is_cordoned("n2"), world.rows("n1", "skip")) == (True, False, [])
    machines.is_image_bad = False
    world.cluster.power_on("n1", boots=False)
    world.retry("n1")
    world.run()
    assert (world.status().up_to_date_nodes, world.status().unavailable_nodes) == (2, 0)


def test_an_automatic_roll_does_not_loop_on_one_cause(world):
    world.node("n1", annotations=STALE)
    world.group(rollout=AUTOMATIC)
    world.run()
    world.annotate("n1", STALE)
    world.run()
    assert "within an hour" in world.progressing().message
    assert (len(world.orders()), world.is_cordoned("n1")) == (1, False)
    world.retry("n1")
    world.run()
    assert world.orders() == ["update n1"] * 2


def test_a_manual_roll_does_not_loop_either(world):
    world.node("n1", annotations=STALE)
    world.node("n2", annotations=STALE | {names.PRE_DRAIN_HOOK + "wait": ""})
    world.group()
    world.roll()
    world.run()
    world.annotate("n1", STALE)
    world.annotate("n2", {names.PRE_DRAIN_HOOK + "wait": None})
    world.run()
    assert "after this roll updated it" in world.progressing().message
    assert world.orders() == ["update n1", "update n2"]


@pytest.mark.parametrize(("provider", "new"), [("reboot", "n1"), ("replace", "new1")])
def test_a_node_that_dies_within_min_ready_seconds_halts_the_group(world, provider, new):
    world.nodes("n1 n2 n3", annotations=STALE)
    world.group(provider, rollout=AUTOMATIC | {"maxUnavailable": 3, "minReadySeconds": 600})
    world.run(60)
    world.cluster.power_off(new)
    world.run(3600)
    assert ("did not stay healthy" in world.progressing().message, world.orders()) == (True, ["update n1"])


def test_a_control_plane_replacement_is_judged_alone_and_is_owed_again_when_it_goes(world):
    world.nodes("cp1 cp2 cp3", annotations=STALE, is_control_plane=True)
    world.machines.lose_next = 1
    world.group("replace", rollout=AUTOMATIC | {"minReadySeconds": 600})
    world.run(10)
    world.cluster.set_condition(world.node("ailing"), "NetworkUnavailable", "True")
    world.node("worker")
    world.run(10)
    assert world.phases("cp1") == ["Returning"]
    world.node("cp4", is_control_plane=True)
    world.run(10)
    world.cluster.delete_node("cp4")
    world.run(10)
    assert "deleted within minReadySeconds" in world.progressing().message
    world.retry("cp1")
    world.run()
    assert (world.phases("cp1"), world.operations("cp1")[0].replacement_uid) == (["Returning"], None)
    assert world.orders() == ["update cp1"]


@pytest.fixture
def web(world):
    """Two stale nodes, the first of which is in a drain that this app's budget blocks."""
    world.node("n1", annotations=STALE)
    app = world.app("web", budget=0)
    world.group(rollout=AUTOMATIC)
    world.run(5)
    world.node("n2", annotations=STALE)
    world.run(5)
    assert world.phases("n1") == ["Draining"]
    return app


def test_a_node_that_is_terminated_in_mid_update_is_never_uncordoned(world, web):
    world.terminate("n1")
    world.node("n3")
    world.run(5)
    world.set_budget(web, 1)
    world.run()
    assert [(one.kind, one.phase) for one in world.operations("n1")] == [
        ("update", "Cancelled"),
        ("terminate", "Succeeded"),
    ]
    assert (world.rows("n1", "uncordon"), world.orders()) == ([], ["terminate n1", "update n2"])


@pytest.mark.parametrize("way_out", ["withdraw", "abort", "uncordon"])
def test_the_cordon_that_is_kept_for_a_termination_can_be_lifted(world, web, way_out):
    world.pause()
    world.terminate("n1")
    world.run()
    assert (world.phases("n1"), world.is_cordoned("n1")) == (["Cancelled"], True)
    if way_out == "withdraw":
        world.terminate("n1", None)
    else:
        world.abort() if way_out == "abort" else world.cluster.cordon("n1", False)
    world.run()
    assert (world.is_cordoned("n1"), names.MARKS in world.get("n1").annotations) == (False, False)


def test_an_abort_lifts_that_cordon_after_the_roll_has_ended_too(world):
    world.node("n1", annotations=STALE)
    world.group(hooks={"postAction": ["check"]})
    world.roll()
    world.run(60)
    world.pause()
    world.annotate("n1", {names.TERMINATE: "ScaleDown", names.POST_ACTION_HOOK + "check": None})
    world.run()
    assert (world.phases("n1"), world.is_cordoned("n1")) == (["Succeeded"], True)
    world.abort()
    world.run(1)
    assert not world.is_cordoned("n1")


def test_a_control_plane_node_does_not_keep_its_cordon_for_a_termination_that_cannot_begin(world):
    world.node("cp1", annotations=STALE, is_control_plane=True)
    world.group(rollout=AUTOMATIC, hooks={"preAction": ["check"]})
    world.run(5)
    world.terminate("cp1")
    world.run()
    assert (world.progressing().reason, world.is_cordoned("cp1")) == ("LastControlPlane", False)


def test_an_uncordon_cancels_one_update_and_no_reboot_follows(world, web):
    world.cluster.cordon("n1", False)
    world.run(5)
    world.set_budget(web, 1)
    world.run()
    assert "uncordoned by hand" in world.progressing().message
    assert (world.orders(), world.phases("n1")) == (["update n2"], ["Cancelled"])
    world.retry("n1")
    world.run()
    assert world.phases("n1") == ["Cancelled", "Succeeded"]


def test_a_deleted_node_frees_its_slot(world, web):
    world.cluster.delete_node("n1")
    world.set_budget(web, 1)
    world.run()
    assert world.orders() == ["update n2"]


def test_hooks_hold_each_step_of_a_termination_and_its_slot(world):
    world.nodes("n1 n2")
    world.group(hooks={"preDrain": ["a"], "preAction": ["b"], "postAction": ["c"]})
    world.terminate("n1")
    world.terminate("n2")
    for hook, phase, orders in (
        (names.PRE_DRAIN_HOOK + "a", "PreDrain", 0),
        (names.PRE_ACTION_HOOK + "b", "Drained", 0),
        (names.POST_ACTION_HOOK + "c", "PostAction", 1),
    ):
        world.run(3700)
        assert (world.phases("n1"), len(world.orders()), world.get("n2").is_terminating) == ([phase], orders, False)
        assert hook in world.rows("n1", "stuck")[-1].actor.reason
        world.annotate("n1", {hook: None})
    world.run(1)
    assert (world.get("n1"), world.get("n2").is_terminating) == (None, True)


def test_a_person_spends_the_budget_at_once_and_the_trigger_is_checked_at_its_turn(world):
    world.nodes("held withdrawn doomed")
    world.group()
    world.hold("held")
    world.run(5)
    world.terminate("withdrawn")
    world.terminate("doomed")
    world.run()
    assert (world.progressing().reason, world.progressing().message.endswith("held")) == ("BudgetSpent", True)
    world.terminate("withdrawn", None)
    world.hold("held", None)
    world.run()
    assert (world.orders(), world.rows("withdrawn", "cordon")) == (["terminate doomed"], [])


def test_a_termination_takes_over_from_a_persons_drain(world):
    world.node("n1")
    world.app("web", replicas=2)
    world.node("n2")
    world.group()
    world.hold("n1")
    world.run(60)
    world.terminate("n1")
    world.run()
    assert (world.get("n1"), world.rows("n1", "uncordon"), world.phases("n1")) == (None, [], ["Succeeded"] * 2)


def test_a_refused_termination_halts_until_it_is_retried(world):
    world.terminate(world.node("n1"))
    world.machines.answers = [422]
    world.group()
    world.run()
    assert ("nodelife retry n1" in world.progressing().message, world.is_cordoned("n1")) == (True, True)
    world.pause()
    world.retry("n1")
    world.run()
    assert (world.progressing().reason, len(world.machines.calls)) == ("Paused", 1)
    world.resume()
    world.run()
    assert (world.get("n1"), len({call.idempotency_key for call in world.machines.calls})) == (None, 2)


def test_an_old_node_gets_the_whole_timeout_before_force(world):
    world.node("n1")
    world.app("web", replicas=2, budget=0)
    world.node("n2")
    world.group(drain={"timeout": "10m", "onTimeout": "Force"})
    world.invariants.allows_force = True
    world.run(3600)
    world.terminate("n1")
    world.run(599)
    assert world.rows("n1", "delete-pod") == []
    world.run(10)
    assert (len(world.rows("n1", "delete-pod")), world.get("n1")) == (2, None)


@pytest.mark.parametrize("how", ["turned off", "left the group", "group deleted"])
def test_our_finalizer_and_marks_go_with_their_reason(world, how):
    world.node("n1")
    world.group(None, drainOnDelete=True)
    world.run(5)
    assert world.get("n1").metadata.finalizers == (names.FINALIZER,)
    if how == "turned off":
        world.cluster.edit(POOL, drainOnDelete=False)
    else:
        world.cluster.label_node("n1", {"pool": None}) if how == "left the group" else world.cluster.delete_group(POOL)
    world.run()
    node = world.get("n1")
    assert (node.metadata.finalizers, node.annotations) == ((), {})
    assert bool(node.status.condition(names.UP_TO_DATE)) == (how == "turned off")


def test_a_drain_of_a_dead_node_needs_a_person(world):
    world.node("n1")
    world.app("db", "StatefulSet")
    world.node("n2")
    world.cluster.power_off("n1")
    world.hold("n1")
    world.run()
    (drain,) = world.operations()
    assert (drain.blocker.reason, drain.blocker.is_stuck) == ("NodeUnreachable", True)


def test_pods_that_a_dead_node_never_stops_do_not_abort_its_termination(world):
    world.node("n1")
    world.app("db", "StatefulSet")
    world.node("n2")
    world.hook_seconds = 30
    world.group(drain={"timeout": "20s", "onTimeout": "Abort"}, hooks={"preAction": ["backup"]})
    world.cluster.power_off("n1")
    world.terminate("n1")
    world.run()
    assert world.phases("n1") == ["Succeeded"]
