"""Which pods a drain moves, in what order, and when it is over."""

import json
import signal

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.kube.evictions import remove
from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.effects import Removal
from lifecycle.model.workloads import Pod
from nodelife.waiting import until

SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}


def plan_of(world, node, *flags, code=0):
    (plan,) = json.loads(world.run("plan", node, "-o", "json", *flags, code=code))
    return {pod["pod"].split("/")[1].split("-")[0]: pod["fate"] for pod in plan["pods"]}, plan["findings"]


def test_pods_that_would_be_lost_block_by_name_before_the_first_eviction(world):
    node = world.node()
    world.app("web")
    world.app("cache", pod_spec=SCRATCH)
    world.app("memory", pod_spec={"volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]})
    world.box.add_daemonset(world.name, "agent", node_selector={"pool": world.name}, pod_spec=SCRATCH)
    world.pod("bare", node)
    world.pod("safe", node, annotations={names.SAFE_TO_EVICT: "true"})
    world.pod("mirror", node, annotations={names.MIRROR_POD: "x"})
    world.pod("done", node, annotations={"sandbox.nodelife.dev/finish": "Succeeded"})
    world.ready()
    world.node()

    fates, findings = plan_of(world, node, code=1)
    assert fates == {
        **dict.fromkeys(["web", "memory"], "Surge"),
        "safe": "Evict",
        **dict.fromkeys(["cache", "bare"], "Block"),
        **dict.fromkeys(["agent", "mirror"], "Stay"),
        "done": "Clear",
    }
    assert sum(finding["blocks"] for finding in findings) == 2
    assert "Block" in world.run("drain", node, "--dry-run=server", "--force", code=1)
    assert "DaemonSets" in world.run("drain", node, "--ignore-daemonsets=false", code=1)
    assert world.get(node).annotations == {}

    said = world.run("drain", node, code=1)
    assert all(text in said for text in ("/bare", "--force", "/cache-", "--delete-emptydir-data"))
    assert world.evictions(code=None) == []
    world.run("drain", node, "--force", "--delete-emptydir-data")
    assert [pod.split("-")[0] for pod in world.pods(node)] == ["agent", "mirror"]


def test_a_permission_covers_only_the_pods_that_its_holder_selected(world):
    node = world.node()
    for name in ("mine", "theirs"):
        world.pod(name, node)
    world.ready()
    assert "others remain" in world.run("drain", node, "--force", "--pod-selector", "app=mine")
    assert world.condition(node, names.DRAINED)["reason"] == "PartiallyDrained"
    assert world.condition(node, names.DRAINED)["status"] == "False"
    world.run("drain", node, "--holder", "bob", code=1)
    assert world.pods(node) == ["theirs"]


def test_a_pod_whose_daemonset_is_gone_is_unmanaged(world):
    node = world.node()
    selector = {"pool": world.name}
    world.box.add_daemonset(world.name, "live", node_selector=selector)
    world.box.add_daemonset(world.name, "orphaned", node_selector=selector)
    # The garbage collector cannot resolve this version, and so leaves the pod.
    owner = {"apiVersion": "apps/v9", "kind": "DaemonSet", "metadata": {"name": "missing", "uid": "1234"}}
    world.pod("dangling", node, owner=owner)
    world.ready()
    world.box.kubectl("delete", "daemonset", "orphaned", "-n", world.name, "--cascade=orphan")

    assert plan_of(world, node, code=1)[0] == {"live": "Stay", "orphaned": "Block", "dangling": "Block"}
    world.run("drain", node, "--force")
    assert [pod.split("-")[0] for pod in world.pods(node)] == ["live"]


def test_a_pod_that_tolerates_the_cordon_is_evicted_once(world):
    node = world.node()
    world.app("sticky", budget=1, stop=1, pod_spec={"tolerations": [{"operator": "Exists"}]})
    world.ready()
    assert "ToleratesCordon" in [finding["reason"] for finding in plan_of(world, node)[1]]
    world.hold(node)
    assert "came back" in world.wait_for(node, names.DRAINED)["message"]
    world.ready()
    world.settle()
    assert len(world.evictions()) == len(world.pods(node)) == 1


def test_waves_go_in_order_and_each_waits_for_the_last_to_be_gone(world):
    node = world.node()
    world.app("ours", labels={names.APP_NAME_LABEL: "nodelife"})
    world.app("critical", stop=0.3, pod_spec={"priorityClassName": "system-cluster-critical"})
    world.app("storage", stop=0.3)
    world.app("web", stop=0.3)
    world.app("skipped", labels={names.DRAIN_LABEL: "Skip"})
    world.pod("batch", node, labels={names.DRAIN_LABEL: "wait-completed"})
    world.ready()
    world.node()

    world.hold(node, rules=[{"podSelector": {"matchLabels": {"app": "storage"}}, "order": 100}])
    until(lambda: len(world.pods(node)) == 5, what="the first wave to go")
    world.settle()
    assert len(world.evictions()) == 1
    world.box.finish_pod(world.name, "batch")
    world.wait_for(node, names.DRAINED)
    assert [pod.split("-")[0] for pod in world.evictions()] == ["web", "storage", "critical", "ours"]


def test_an_accepted_eviction_is_not_a_departure(world):
    node = world.loaded_node(replicas=1, stop=600)
    world.hold(node)
    world.wait_says(node, names.DRAINED, "shutting down")
    assert world.condition(node, names.DRAINED)["status"] == "False"
    world.api.delete(paths.of(paths.PODS, world.pods(node)[0], world.name), uid=None, grace_seconds=0)
    world.wait_for(node, names.DRAINED, seconds=10)


def test_a_silent_node_is_never_reported_drained(world):
    node = world.loaded_node(replicas=1, pod_spec={"terminationGracePeriodSeconds": 1})
    (pod,) = world.pods(node)
    world.attach_volume(node)
    world.box.kill_node(node)
    said = world.run("drain", node, code=1)
    assert "NodeUnreachable" in said
    assert pod in said
    assert [world.condition(node, names.DRAINED)[key] for key in ("status", "reason")] == ["False", "NodeUnreachable"]
    assert pod in world.pods(node)
    world.run("drain", node, "--skip-wait-for-delete-timeout", "1")


def node_with_a_volume(world):
    node = world.node()
    attachment = world.attach_volume(node)
    world.pod("db", node, pod_spec={"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})
    world.ready()
    return node, attachment


def test_a_drain_waits_for_volumes_to_detach(world):
    node, attachment = node_with_a_volume(world)
    world.hold(node, force=True)
    assert world.wait_says(node, names.DRAINED, f"detach: {world.name}/data")["status"] == "False"
    world.api.delete(attachment, uid=None)
    world.wait_for(node, names.DRAINED, seconds=10)


def test_the_wait_for_volumes_is_bounded(world):
    node, _ = node_with_a_volume(world)
    world.hold(node, force=True, volumeDetachTimeout="1s")
    assert "still attached" in world.wait_for(node, names.DRAINED)["message"]


def test_a_hook_holds_the_drain_and_its_clock(world):
    node = world.loaded_node()
    world.annotate(node, {names.PRE_DRAIN_HOOK + "backup": ""})
    world.hold(node)
    world.wait_says(node, names.DRAINED, "backup")
    assert world.evictions(code=None) == []
    assert "clocks" not in world.operations(node)[0].state.get("drain", {})
    world.annotate(node, {names.PRE_DRAIN_HOOK + "backup": None})
    world.wait_for(node, names.DRAINED, seconds=10)


def test_the_plan_warns_when_no_other_node_has_room(world):
    node = world.node()
    world.app("web")
    world.ready()
    assert "estimate ignores affinity" in world.run("plan", node)
    world.node()
    world.run("plan", node, "--strict")
    assert [one.verb for one in world.box.requests() if one.is_write and one.name == node] == ["create"]


def test_several_nodes_are_all_cordoned_then_drained_in_turn_with_no_terminal(world):
    nodes = world.nodes(3)
    for node in nodes:
        world.pod(f"on-{node}", node, stop=600)
    world.ready()
    order = [nodes[2], nodes[0], nodes[1]]
    command = world.start("drain", *order, "--force")
    assert command.stdout.readline()
    command.send_signal(signal.SIGINT)
    assert command.wait(10) == 130
    assert f"nodelife uncordon {' '.join(order)}" in command.stdout.read()

    for place, node in enumerate(order, 1):
        world.wait_rows(node, "evict")
        assert all(map(world.is_cordoned, nodes))
        world.settle()
        assert world.evictions() == [f"on-{one}" for one in order[:place]]
        world.api.delete(paths.of(paths.PODS, f"on-{node}", world.name), uid=None, grace_seconds=0)
        world.wait_for(node, names.DRAINED)


@pytest.mark.parametrize("delete", [False, True])
@pytest.mark.parametrize("start", [0, 600])
def test_the_api_server_keeps_a_pod_that_has_changed_since_it_was_judged(world, start, delete):
    world.pod("late", world.node(), start=start)
    path = paths.of(paths.PODS, "late", world.name)

    def removal():
        return Removal(world.api.get(path, Pod), Actor(), delete=delete, if_unchanged=True)

    outdated = removal()
    world.api.patch(path, {"metadata": {"labels": {"changed": "yes"}}}, Json)
    assert remove(world.api, outdated) is None
    assert not world.api.get(path, Pod).is_deleting
    assert until(lambda: remove(world.api, removal())).is_accepted
