"""The audit trail names the right actor, and only what happened. Faults 57, 62, 63, 72 and 73."""

import time

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.waiting import until


def costs(world, node):
    rows = world.stage.query("SELECT workload, budget, seconds, budget_seconds FROM drain_costs WHERE node = %s", node)
    return {row.workload.rpartition("/")[2]: row for row in rows}


def group_at_present(world, node):
    return world.stage.query("SELECT node_group FROM nodes_at(now()) WHERE node = %s", node)[0][0]


def test_an_eviction_names_the_request_that_allowed_it(world):
    node = world.loaded_node()
    world.pod("unmanaged", node)
    world.ready()
    world.hold(node, "alice")
    world.wait_says(node, names.DRAINED, "Blocked")
    world.run("drain", node, "--force", "--holder", "bob", "--reason", "now")
    sql = "SELECT actor, requested_by, requested_because, started_by FROM evictions WHERE pod = %s"
    assert world.stage.query(sql, f"{world.name}/unmanaged") == [("bob", "bob", "now", "alice")]
    world.let_go(node, "alice")
    until(lambda: world.operations(node)[0].state["actor"]["name"] == "bob", what="the drain to be bob's")


def test_a_pod_that_had_finished_was_not_evicted(world):
    node = world.node()
    world.pod("done", node)
    world.ready()
    stopped = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    status = {"status": {"phase": "Failed", "conditions": [stopped]}}
    world.api.patch(paths.of(paths.PODS, "done", world.name) + "/status", status, Json)
    world.run("drain", node)
    world.settle()
    told = {(row.action, row.reason, row.operation_id is None) for row in world.rows(node) if "pod" in row.detail}
    assert told == {("evict", "TerminationByKubelet", True), ("clear", "", False)}


def test_our_finalizer_going_last_leaves_no_false_row(world):
    node = world.node()
    world.group(drainOnDelete=True)
    until(lambda: world.get(node).metadata.finalizers, what="the finalizer")
    world.api.delete(paths.of(paths.NODES, node), uid=None)
    world.wait_gone(node)
    world.settle()
    told = [(row.action, row.to_state) for row in world.rows(node) if row.action in ("finalizer", "deleting", "delete")]
    assert told == [("finalizer", "set"), ("deleting", "deleting"), ("finalizer", None), ("delete", "Deleted")]


def test_the_trail_follows_a_node_from_group_to_group(world):
    node, first, second = world.node({"team": "a"}), f"{world.name}-a", f"{world.name}-b"
    for name in (first, second):
        world.stage.add_group(name, {"selector": {"matchLabels": {"pool": world.name, "team": name[-1]}}})
    world.settle()
    assert group_at_present(world, node) == first
    world.box.kubectl("label", "node", node, "team=b", "--overwrite")
    world.settle()
    assert group_at_present(world, node) == second
    world.api.delete(paths.of(paths.NODE_GROUPS, second), uid=None)
    world.wait_rows(node, "leave-group", 2)
    assert group_at_present(world, node) is None
    rows = [row for row in world.rows(node) if row.action.endswith("-group")]
    assert [(row.action, row.node_group, row.actor, row.reason) for row in rows[-3:]] == [
        ("leave-group", first, "kubectl-label", "label team is b"),
        ("join-group", second, "kubectl-label", "label team is b"),
        ("leave-group", second, "unknown", "the group was deleted"),
    ]


def test_a_blocked_drain_is_charged_to_the_pod_that_blocks_it(world):
    node = world.loaded_node()
    world.pod("unmanaged", node)
    world.ready()
    world.hold(node)
    world.wait_says(node, names.DRAINED, "Blocked")
    time.sleep(2)
    assert costs(world, node).keys() == {"unmanaged"}
    assert costs(world, node)["unmanaged"].seconds > 1.9
    world.let_go(node)
    world.wait_phase(node, "Cancelled")
    ended = costs(world, node)
    assert ended["unmanaged"].seconds > 1.9
    assert costs(world, node) == ended


def test_a_budget_is_charged_only_for_waits_for_room(world):
    node = world.node()
    world.app("slow", 2, budget="100%", stop=1.5)
    world.app("db", 2, kind="statefulset", budget=1, start=1)
    world.ready()
    world.node()
    world.run("drain", node, "--allow-downtime")
    world.settle()
    found = costs(world, node)
    assert found["slow"].seconds > 1
    assert found["slow"].budget is None
    assert 0.5 < found["db"].budget_seconds <= found["db"].seconds
    sql = "SELECT budget FROM costly_budgets('-infinity') WHERE budget LIKE %s"
    assert world.stage.query(sql, f"{world.name}/%") == [(f"{world.name}/db",)]


def test_status_shows_a_failed_member_that_is_ready(world):
    node, *_ = world.nodes(5)
    world.group(health={"timeout": "1s"})
    world.box.set_condition(node, "KernelDeadlock", "True")
    until(lambda: names.FAILED in world.get(node).annotations, what="the node to fail")
    assert f"{node}: Failed: KernelDeadlock" in world.run("status")
    world.box.set_condition(node, "KernelDeadlock", "False")
    until(lambda: names.FAILED not in world.get(node).annotations, what="the node to recover")


def test_a_holder_is_not_named_for_what_others_want_of_the_node(world):
    node = world.node()
    world.run("drain", node, "--holder", "carol")
    world.group(drainOnDelete=True)
    world.run("preserve", node, "--kubeconfig", world.box.kubeconfig_for("bob"))
    world.wait_for(node, names.PRESERVED)
    world.settle()
    actors = {row.detail.get("key") or row.detail.get("type"): row.actor for row in world.rows(node)}
    subjects = (names.DRAINED, names.FINALIZER, names.UP_TO_DATE, names.PRESERVED_UNTIL, names.PRESERVED)
    assert [actors[subject] for subject in subjects] == ["carol", "group", "group", "bob", "bob"]
