"""Taking a machine away for good."""

import time

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.sandbox.waiting import until


def actions(machines):
    return [(call.body["action"], call.body["replace"], call.body["node"]["name"]) for call in machines.calls]


def test_the_condition_comes_first_and_the_node_goes_last(world):
    node, machines = world.loaded_node(budget=1), world.machines()
    machines.record_pods, machines.answers = True, [202, 503]
    world.group(machines)
    assert "--yes" in world.run("terminate", node, code=2)
    world.run("terminate", node, "--yes")
    world.wait_phase(node, "Succeeded")
    world.settle()

    steps = [row.detail.get("type", row.action) for row in world.rows(node)]
    steps = [step for step in steps if step in ("Terminating", "cordon", "evict", "provider", "delete")]
    assert steps == ["Terminating", "cordon", "evict", "evict", "provider", "delete"]
    assert actions(machines) == [("terminate", False, node)] * 3
    assert len({call.key for call in machines.calls}) == 1
    assert [call.pods for call in machines.calls] == [[]] * 3


def test_without_a_provider_it_stops_at_drained_and_is_final(world):
    node = world.loaded_node()
    world.annotate(node, {names.TERMINATE: " scale-down "})
    began = world.wait_for(node, names.TERMINATING)
    assert "no provider" in world.wait_rows(node, "stuck")[0].reason
    assert "no provider" in world.run("status", node)

    world.annotate(node, {names.TERMINATE: "Unhealthy"})
    world.annotate(node, {names.TERMINATE: None})
    world.box.kubectl("uncordon", node)
    world.wait_cordoned(node)
    world.settle()
    assert began["reason"] == "ScaleDown"
    assert world.condition(node, names.TERMINATING) == began
    assert "termination has begun" in world.run("release", node, code=1)
    world.box.kubectl("delete", "node", node)
    world.wait_phase(node, "Succeeded")


def test_a_node_older_than_the_timeout_still_gets_all_of_it(world):
    node = world.loaded_node(budget=0)
    world.group(world.machines(), drain={"timeout": "2s", "onTimeout": "Force"})
    time.sleep(2)
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    world.wait_gone(node)
    asked = next(row.at for row in world.rows(node, "phase") if row.to_state == "Draining")
    assert all((row.at - asked).total_seconds() >= 1.9 for row in world.rows(node, "delete-pod"))
    assert len(world.rows(node, "delete-pod")) == 2


def test_a_dead_nodes_pods_and_volumes_are_removed_only_once_its_machine_is_gone(world):
    node, machines = world.loaded_node(replicas=1, pod_spec={"terminationGracePeriodSeconds": 1}), world.machines()
    attachment = world.attach_volume(node)
    machines.answers = [202] * 100
    world.group(machines)
    world.box.kill_node(node)
    world.annotate(node, {names.TERMINATE: "Unhealthy"})
    until(lambda: machines.calls, 30, "the provider call")
    world.settle()
    assert len(world.pods(node)) == 1
    assert world.api.find(attachment, Json)

    machines.answers.clear()
    assert world.wait_phase(node, "Succeeded").replacement_uid == world.get(machines.joined[0]).uid
    assert (world.pods(node), world.api.find(attachment, Json)) == ([], None)


def test_a_pod_that_returns_as_the_machine_goes_does_not_restart_the_drain(world):
    node, machines = world.node(), world.machines()
    world.app("sticky", stop=1, pod_spec={"tolerations": [{"operator": "Exists"}]})
    world.ready()
    machines.answers = [202] * 100
    world.group(machines)
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    until(lambda: machines.calls, what="the provider call")
    (returned,) = world.pods(node)
    world.box.kill_node(node)
    world.api.delete(paths.of(paths.PODS, returned, world.name), uid=None, grace_seconds=0)
    until(lambda: world.pods(node), what="a third pod, which cannot start")
    machines.answers.clear()
    world.wait_phase(node, "Succeeded")
    assert len(world.evictions()) == [row.to_state for row in world.rows(node, "phase")].count("Draining") == 1


def test_a_kubelet_that_adopts_the_node_does_not_inherit_the_cordon(world):
    node, machines = world.node(), world.machines()
    machines.answers = [202] * 100
    world.group(machines)
    world.annotate(node, {names.TERMINATE: "Unhealthy"})
    until(lambda: machines.calls, what="the provider call")
    world.box.reboot_node(node, 0.1)
    world.wait_phase(node, "Succeeded")
    world.settle()
    adopted = world.get(node)
    assert (adopted.spec.unschedulable, adopted.is_terminating) == (False, False)
    assert len(world.operations(node)) == 1


def test_hooks_hold_each_step_and_the_slot(world):
    first, second = world.nodes(2)
    machines = world.machines()
    world.group(machines, hooks={"preDrain": ["a"], "preAction": ["b"], "postAction": ["c"]})
    world.annotate(first, {names.TERMINATE: "ScaleDown"})
    world.wait_phase(first, "PreDrain")
    world.annotate(second, {names.TERMINATE: "ScaleDown"})
    world.annotate(first, {names.PRE_DRAIN_HOOK + "a": None})
    world.wait_phase(first, "Drained")
    world.settle()
    assert machines.calls == []
    world.annotate(first, {names.PRE_ACTION_HOOK + "b": None})
    world.wait_phase(first, "PostAction")
    world.settle()
    assert not world.get(second).is_terminating
    world.annotate(first, {names.POST_ACTION_HOOK + "c": None})
    world.wait_gone(first)
    world.wait_for(second, names.TERMINATING)


def test_a_person_spends_the_budget_at_once_and_the_trigger_is_checked_at_its_turn(world):
    held, withdrawn, doomed = world.nodes(3)
    machines = world.machines()
    world.group(machines)
    world.hold(held)
    world.wait_for(held, names.DRAINED)
    for node in (withdrawn, doomed):
        world.annotate(node, {names.TERMINATE: "ScaleDown"})
    assert held in world.wait_group("BudgetSpent")["message"]
    world.annotate(withdrawn, {names.TERMINATE: None})
    world.let_go(held)
    world.wait_gone(doomed)
    assert actions(machines) == [("terminate", False, doomed)]
    assert world.rows(withdrawn, "cordon") == []


def test_a_termination_takes_over_from_a_persons_drain(world):
    node = world.loaded_node()
    world.group(world.machines())
    world.hold(node)
    world.wait_for(node, names.DRAINED)
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    world.wait_gone(node)
    assert world.rows(node, "uncordon") == []


def test_a_refusal_halts_until_it_is_retried(world):
    node, machines = world.node(), world.machines()
    machines.answers = [400]
    world.group(machines)
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    assert f"nodelife retry {node}" in world.wait_group("Halted")["message"]
    assert world.is_cordoned(node)
    world.run("pause", world.name)
    world.run("retry", node)
    world.wait_group("Paused")
    assert len(machines.calls) == 1
    world.run("resume", world.name)
    world.wait_gone(node)
    assert len({call.key for call in machines.calls}) == 2
    assert [row.to_state for row in world.rows(world.name, "halt")] == ["Halted", "Cleared"]


def test_deleting_a_node_waits_for_its_drain(world):
    node = world.loaded_node(budget=0)
    world.group(drainOnDelete=True)
    world.box.kubectl("delete", "node", node, "--wait=false")
    assert world.wait_for(node, names.TERMINATING)["reason"] == "ScaleDown"
    world.wait_says(node, names.DRAINED, "allows no disruption")
    world.change_budget("web", maxUnavailable=2)
    world.wait_gone(node)
    assert len(world.evictions()) == 2


@pytest.mark.parametrize("how", ["turned off", "left the group", "group deleted"])
def test_our_finalizer_and_marks_go_with_their_reason(world, how):
    node = world.node(labels={"member": "yes"})
    world.group(drainOnDelete=True, selector={"matchLabels": {"pool": world.name, "member": "yes"}})
    assert world.get(node).metadata.finalizers == (names.FINALIZER,)
    if how == "turned off":
        world.change_group(drainOnDelete=False)
    elif how == "left the group":
        world.box.kubectl("label", "node", node, "member-")
    else:
        world.api.delete(paths.of(paths.NODE_GROUPS, world.name), uid=None)
    until(lambda: not world.get(node).metadata.finalizers, what="the finalizer to go")
    world.settle()
    assert world.get(node).annotations == {}
    assert bool(world.condition(node, names.UP_TO_DATE)) == (how == "turned off")


def test_bad_input_is_named_and_stops_only_its_own_node(world):
    odd, twice, fine = world.node(), world.node(labels={"also": world.name}), world.node()
    machines = world.machines()
    world.group(machines)
    world.stage.add_group(f"{world.name}-b", {"selector": {"matchLabels": {"also": world.name}}})
    world.wait_says(twice, names.UP_TO_DATE, "OverlappingGroups")
    world.annotate(odd, {names.TERMINATE: "yes", names.PRESERVE: "forever"})
    for node in (twice, fine):
        world.annotate(node, {names.TERMINATE: "ScaleDown"})
    world.wait_gone(fine)
    world.settle()
    assert actions(machines) == [("terminate", False, fine)]
    assert not world.is_cordoned(odd)
    assert not world.is_cordoned(twice)

    def warnings():
        events = world.api.items("/api/v1/events", Json, {"fieldSelector": f"involvedObject.name={odd},type=Warning"})
        return " ".join(event["message"] for event in events)

    until(lambda: "'yes'" in warnings() and "'forever'" in warnings(), what="the Events")


def test_a_missing_secret_is_named_and_nothing_is_cordoned(world):
    node, machines = world.node(), world.machines(secret="s3cret")
    world.group(provider={"webhook": {"url": machines.url, "secretRef": {"name": world.name, "key": "key"}}})
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    assert world.name in world.wait_group("ProviderNotReady")["message"]
    world.settle()
    assert not world.is_cordoned(node)
    world.box.kubectl("create", "secret", "generic", world.name, "-n", "nodelife", "--from-literal=key=s3cret")
    world.wait_gone(node)
