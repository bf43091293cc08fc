"""With no request, nodelife only records."""

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from nodelife.waiting import until


def test_others_changes_are_recorded_and_nothing_is_written(world):
    node = world.loaded_node(replicas=1)
    (pod,) = world.pods(node)
    for unschedulable in (True, None):  # undone before anyone could have polled
        patch = {"spec": {"unschedulable": unschedulable}}
        world.api.patch(paths.of(paths.NODES, node), patch, Json)
    world.box.kubectl("taint", "node", node, "gpu=broken:NoSchedule")
    world.box.set_condition(node, "KernelDeadlock", True, "DockerHung")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    world.api.create(paths.of(paths.PODS, pod, world.name) + "/eviction", eviction, Json)
    until(lambda: not world.pods(node), what="the pod to go")
    world.box.reboot_node(node, 0.1, kubelet_version="v9.0.0", kernel_version="7.0", os_image="New OS")
    world.wait_rows(node, "reboot")
    world.box.kubectl("delete", "node", node)
    world.settle()

    def told(action):
        return [(row.to_state, row.actor) for row in world.rows(node, action)]

    assert told("cordon") == [("cordoned", "sandbox")]
    assert [len(told(action)) for action in ("join", "uncordon", "reboot", "delete")] == [1, 1, 1, 1]
    assert ("broken", "kubectl-taint") in told("taint")
    assert sorted(state for state, _ in told("version")) == ["7.0", "New OS", "v9.0.0"]
    conditions = [(row.detail["type"], row.to_state) for row in world.rows(node, "condition")]
    assert conditions == [("KernelDeadlock", "True"), ("Ready", "False"), ("Ready", "True")]
    (evicted,) = world.rows(node, "evict")
    assert (evicted.detail["pod"], evicted.reason) == (f"{world.name}/{pod}", "EvictionByEvictionAPI")
    assert evicted.operation_id is None
    assert [request for request in world.requests() if request.is_write] == []


def test_a_drain_writes_to_no_other_node(world):
    node = world.loaded_node()
    world.hold(node)
    world.wait_for(node, "Drained")
    assert {request.name for request in world.requests() if request.is_write and request.resource == "nodes"} == {node}


def test_changes_to_a_group_are_recorded_without_its_secrets(world):
    world.node()
    world.group()
    world.change_group(rollout={"maxUnavailable": 3}, provider={"webhook": {"url": "http://127.0.0.1:1/?key=hush"}})
    world.run("pause", world.name)
    world.box.kubectl("delete", "nodegroup", world.name)
    world.wait_rows(world.name, "delete")

    changes = {row.detail["field"]: (row.from_state, row.to_state) for row in world.rows(world.name, "spec")}
    assert changes == {"rollout.maxUnavailable": ("1", "3"), "provider.webhook.url": (None, "(set)")}
    assert [row.actor for row in world.rows(world.name, "annotation")] == ["alice"]
    assert len(world.rows(world.name, "create")) == 1
    assert "hush" not in str(world.rows(world.name))
