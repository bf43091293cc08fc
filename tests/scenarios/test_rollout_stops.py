"""Rolling updates that are halted, held at a gate, aborted or cancelled."""

from datetime import UTC, datetime, timedelta

import pytest

from lifecycle.kube import paths
from lifecycle.model import names
from lifecycle.model.text import stamp
from nodelife.sandbox.waiting import until
from tests.scenarios.rolling import STALE, updated, wait_rolled


def test_a_surge_machine_must_stay_healthy_and_one_that_is_left_over_is_named(world):
    _, surged = world.nodes(2, annotations=STALE)
    machines = world.machines()
    world.group(machines, rollout={"maxUnavailable": 0, "maxSurge": 2, "minReadySeconds": 600})
    world.run("roll", world.name, "--no-wait")
    until(lambda: "MinReady" in [row.to_state for row in world.rows(surged, "wait")], what="the new machine")
    world.box.kill_node(machines.joined[0])
    assert "did not stay healthy" in world.wait_group("Halted")["message"]
    assert [call.body["action"] for call in machines.calls] == ["surge"]

    world.run("abort", world.name)
    world.box.revive_node(machines.joined[0])
    world.run("retry", surged)
    assert surged in world.wait_group("SurgeLeftOver")["message"]
    world.run("resume", world.name)
    world.run("terminate", surged, "--yes")
    world.wait_gone(surged)
    world.wait_group("Idle")
    assert len(world.members()) == 2


def test_a_retry_does_not_forget_a_control_plane_node_that_was_never_replaced(world):
    first, *_ = world.nodes(3, annotations=STALE, labels={names.CONTROL_PLANE: ""})
    machines = world.machines()
    machines.replace_on_update, machines.never_return = True, {first}
    world.group(machines, rollout={"returnTimeout": "1s"})
    assert "returnTimeout" in world.run("roll", world.name, code=1)
    world.run("retry", first)
    until(lambda: [row.to_state for row in world.rows(first, "phase")].count("Halted") == 2, what="a second halt")
    world.wait_group("Halted")
    world.settle()
    assert updated(machines) == [first]

    world.run("abort", world.name)
    world.run("retry", first)
    world.wait_phase(first, "Failed")


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [("refuses", "provider failed"), ("never returns", "returnTimeout"), ("bad image", "still out of date")],
)
def test_a_failure_halts_the_group_with_no_second_victim(world, trouble, cause):
    first, second = world.nodes(2, kernel_version="1")
    machines = world.machines()
    machines.answers = [422] if trouble == "refuses" else []
    machines.never_return = {first} if trouble == "never returns" else set()
    machines.node_info = {"kernel_version": "1" if trouble == "bad image" else "2"}
    rollout = {"maxUnavailable": 2, "returnTimeout": "2s" if trouble == "never returns" else "1m"}
    world.group(machines, upToDate={"kernelVersion": "2"}, rollout=rollout, health={"maxUnhealthy": 2})
    assert cause in world.run("roll", world.name, code=1)
    world.settle()
    assert (updated(machines), world.is_cordoned(first), world.is_cordoned(second)) == ([first], True, False)
    assert world.group_status()["unavailableNodes"] == 1
    assert not world.rows(first, "skip")

    world.change_group(rollout={"returnTimeout": "1m"})
    machines.node_info, machines.never_return = {"kernel_version": "2"}, set()
    world.box.revive_node(first)
    world.run("retry", first)
    wait_rolled(world)
    assert not any(node.spec.unschedulable for node in world.members())


def test_an_automatic_roll_does_not_loop_on_one_cause(world):
    node, machines = world.node(annotations=STALE), world.machines()
    world.group(machines, rollout={"start": "Automatic"})
    world.wait_phase(node, "Succeeded")
    world.annotate(node, STALE)
    assert "within an hour" in world.wait_group("Halted")["message"]
    assert (updated(machines), world.is_cordoned(node)) == ([node], False)
    world.run("retry", node)
    wait_rolled(world)
    assert updated(machines) == [node, node]


def test_a_manual_roll_does_not_loop_either(world):
    first, second = world.nodes(2, annotations=STALE)
    machines = world.machines()
    world.annotate(second, {names.PRE_DRAIN_HOOK + "wait": ""})
    world.group(machines)
    command = world.start("roll", world.name)
    world.wait_phase(first, "Succeeded")
    world.annotate(first, STALE)
    world.annotate(second, {names.PRE_DRAIN_HOOK + "wait": None})
    assert command.wait(30) == 1
    assert "after this roll updated it" in command.stdout.read()
    assert updated(machines) == [first, second]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_node_that_dies_within_min_ready_seconds_halts_the_group(world, is_replaced):
    first, *_ = world.nodes(3, annotations=STALE)
    machines = world.machines()
    machines.replace_on_update = is_replaced
    world.group(machines, rollout={"start": "Automatic", "maxUnavailable": 3, "minReadySeconds": 600})
    until(lambda: "MinReady" in [row.to_state for row in world.rows(first, "wait")], what="it to be back")
    world.box.kill_node(machines.joined[0] if is_replaced else first)
    assert "did not stay healthy" in world.wait_group("Halted")["message"]
    assert updated(machines) == [first]


def test_a_control_plane_replacement_is_judged_alone_and_is_owed_again_when_it_goes(world):
    first, *_ = world.nodes(3, annotations=STALE, labels={names.CONTROL_PLANE: ""})
    machines = world.machines()
    machines.replace_on_update, machines.never_return = True, {first}
    world.group(machines, rollout={"start": "Automatic", "minReadySeconds": 600})
    world.wait_gone(first)
    world.wait_phase(first, "Returning")
    ailing = world.node(ready=False)
    world.box.set_condition(ailing, "NetworkUnavailable", True)
    world.box.revive_node(ailing)
    world.node()  # a healthy worker is no replacement either
    world.settle()
    replacement = world.node(labels={names.CONTROL_PLANE: ""})
    until(lambda: "MinReady" in [row.to_state for row in world.rows(first, "wait")], what="it to be claimed")

    world.api.delete(paths.of(paths.NODES, replacement), uid=None)
    assert "deleted within minReadySeconds" in world.wait_group("Halted")["message"]
    world.run("retry", first)
    assert world.wait_phase(first, "Returning").replacement_uid is None
    world.settle()
    assert updated(machines) == [first]


def test_a_request_that_may_go_with_its_node_is_warned_of(world):
    node, machines = world.node(annotations=STALE), world.machines()
    machines.never_return = {node}
    world.group(machines, rollout={"start": "Automatic"})
    world.wait_phase(node, "Returning")
    assert "this request goes too" in world.run("terminate", node, "--yes")
    assert "this request goes too" in world.run("preserve", node)


def blocked_update(world):
    """Two stale nodes, the first of which is in a drain that its budget blocks."""
    node = world.node(annotations=STALE)
    world.app("web", budget=0)
    world.ready()
    machines = world.machines()
    world.group(machines, rollout={"start": "Automatic"})
    world.wait_says(node, names.DRAINED, "allows no disruption")
    other = world.node(annotations=STALE)  # only now, as an empty node would go first
    until(lambda: world.get(other).spec.taints, what="the other node to be in line")
    return node, other, machines


@pytest.mark.parametrize(
    ("gate", "is_last"), [("Paused", False), ("Frozen", False), ("OutsideWindow", False), ("OutsideWindow", True)]
)
def test_gates_are_checked_again_before_the_provider_is_called(world, gate, is_last):
    node, other, machines = blocked_update(world)
    if is_last:
        world.annotate(other, dict.fromkeys(STALE))
    now = datetime.now(UTC)
    freeze = {"from": stamp(now - timedelta(hours=1)), "until": stamp(now + timedelta(hours=1))}
    window = {"start": f"{now + timedelta(hours=3):%H}:00", "end": f"{now + timedelta(hours=4):%H}:00"}
    closing = {"Frozen": {"rollout": {"freezes": [freeze]}}, "OutsideWindow": {"rollout": {"windows": [window]}}}
    world.change_group(**closing.get(gate, {"paused": True}))
    world.change_budget("web", maxUnavailable=1)
    until(lambda: gate in [row.to_state for row in world.rows(node, "wait")], what="the gate")
    world.wait_group(gate)
    assert machines.calls == []
    world.change_group(paused=False, rollout={"freezes": None, "windows": None})
    wait_rolled(world)


def test_abort_lifts_our_cordons_and_taints(world):
    node, _, machines = blocked_update(world)
    world.run("abort", world.name)
    world.wait_phase(node, "Cancelled")
    until(lambda: not any(one.spec.taints or one.spec.unschedulable for one in world.members()), what="the clean-up")
    world.change_budget("web", maxUnavailable=1)
    assert "nodelife resume" in world.run("roll", world.name, code=1)
    assert machines.calls == []


def test_a_node_that_is_terminated_in_mid_update_is_never_uncordoned(world):
    node, _, machines = blocked_update(world)
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    world.wait_for(node, names.TERMINATING)
    world.node()  # for the pod, when the other node's turn comes
    world.change_budget("web", maxUnavailable=1)
    world.wait_gone(node)
    wait_rolled(world)
    assert [(one.kind, one.phase) for one in world.operations(node)] == [
        ("update", "Cancelled"),
        ("terminate", "Succeeded"),
    ]
    assert world.rows(node, "uncordon") == []
    assert updated(machines).count(node) == 1


@pytest.mark.parametrize("way_out", ["withdraw", "abort", "uncordon"])
def test_the_cordon_that_is_kept_for_a_termination_can_be_lifted(world, way_out):
    node, _, _ = blocked_update(world)
    world.run("pause", world.name)
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    world.wait_phase(node, "Cancelled")
    world.settle()
    assert world.is_cordoned(node)

    if way_out == "withdraw":
        world.annotate(node, {names.TERMINATE: None})
    else:
        world.run("abort", world.name) if way_out == "abort" else world.box.kubectl("uncordon", node)
    until(lambda: names.MARKS not in world.get(node).annotations, what="our marks to go")
    world.settle()
    assert not world.is_cordoned(node)


def test_an_abort_lifts_that_cordon_after_the_roll_has_ended_too(world):
    node, machines = world.node(annotations=STALE), world.machines()
    world.group(machines, hooks={"postAction": ["check"]})
    world.run("roll", world.name, "--no-wait")
    world.wait_phase(node, "PostAction")
    world.run("pause", world.name)
    world.annotate(node, {names.TERMINATE: "ScaleDown", names.POST_ACTION_HOOK + "check": None})
    world.wait_phase(node, "Succeeded")
    wait_rolled(world)
    assert world.is_cordoned(node)
    world.run("abort", world.name)
    until(lambda: not world.is_cordoned(node), what="the uncordon")


def test_a_control_plane_node_does_not_keep_its_cordon_for_a_termination_that_cannot_begin(world):
    node = world.node({names.CONTROL_PLANE: ""}, annotations=STALE)
    world.group(world.machines(), rollout={"start": "Automatic"}, hooks={"preAction": ["check"]})
    world.wait_phase(node, "Drained")
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    world.wait_group("LastControlPlane")
    until(lambda: not world.is_cordoned(node), what="the uncordon")


def test_an_uncordon_cancels_one_update_and_no_reboot_follows(world):
    node, other, machines = blocked_update(world)
    world.box.kubectl("uncordon", node)
    world.wait_phase(other, "Succeeded")
    world.change_budget("web", maxUnavailable=1)
    assert "uncordoned by hand" in world.wait_group("NodesSkipped")["message"]
    assert (updated(machines), [one.phase for one in world.operations(node)]) == ([other], ["Cancelled"])
    world.run("retry", node)
    wait_rolled(world)
    assert [one.phase for one in world.operations(node)] == ["Cancelled", "Succeeded"]


def test_a_deleted_node_frees_its_slot(world):
    node, other, machines = blocked_update(world)
    world.api.delete(paths.of(paths.NODES, node), uid=None)
    world.wait_phase(other, "Succeeded")
    assert updated(machines) == [other]
