"""Taking a machine away for good."""

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.waiting import until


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


def test_deleting_a_node_waits_for_its_drain(world):
    node = world.loaded_node(budget=0)
    world.group(drainOnDelete=True)
    world.box.kubectl("delete", "node", node, "--wait=false")
    assert world.wait_for(node, names.TERMINATING)["reason"] == "ScaleDown"
    world.wait_says(node, names.DRAINED, "allows no disruption")
    world.change_budget("web", maxUnavailable=2)
    world.wait_gone(node)
    assert len(world.evictions()) == 2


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
