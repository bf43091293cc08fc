"""Calls that are slow, late, throttled or forbidden."""

from datetime import datetime

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife import manifests
from nodelife.sandbox.proxy import Proxy
from nodelife.sandbox.stage import SERVICE_USER
from nodelife.waiting import until


@pytest.fixture
def proxy(world):
    with Proxy(world.box) as proxy:
        yield proxy


@pytest.fixture
def distant(world, proxy):
    with world.stage.service({"KUBECONFIG": str(proxy.kubeconfig_for(SERVICE_USER))}, workers=1) as service:
        world.stage.wait_idle()
        yield service


def deadline_of(world, node):
    found = world.operations_so_far(node)
    clocks = found[0].state.get("drain", {}).get("clocks", {}) if found else {}
    return next((datetime.fromisoformat(clock["deadline"]) for clock in clocks.values()), None)


def test_slow_calls_and_a_restart_do_not_move_the_deadline(world, proxy, distant):
    node = world.loaded_node(replicas=4, budget=0)
    proxy.delay(3, "/eviction")
    world.hold(node, timeout="5s", onTimeout="Abort")
    deadline = until(lambda: deadline_of(world, node), what="the deadline")
    distant.workers[0].kill()
    distant.start()
    world.wait_says(node, names.DRAINED, "TimedOut")
    assert deadline_of(world, node) == deadline
    assert all(one.time < deadline for one in world.requests() if one.subresource == "eviction" and one.code == 201)
    assert len(world.pods(node)) == 4


def test_a_write_that_arrives_after_the_release_changes_nothing(world, proxy, distant):
    node = world.loaded_node()
    world.settle()
    proxy.delay(2, f"/nodes/{node}\\?fieldManager")
    world.hold(node)
    until(lambda: world.stage.query("SELECT FROM intents WHERE owner LIKE %s", f"%{node}%"), what="the cordon's intent")
    distant.workers[0].freeze()
    world.let_go(node)
    proxy.clear()
    with distant.process("worker", "successor"):
        world.wait_phase(node, "Cancelled")
        distant.workers[0].thaw()
        world.settle()
    assert [request.code for request in world.writes(node)] in ([409], [])
    assert (world.is_cordoned(node), world.rows(node, "cordon"), world.evictions()) == (False, [], [])


def test_a_budget_whose_status_is_behind_is_waited_for(world, running):
    node = world.loaded_node(budget=0)
    world.box.controller_manager.freeze()
    try:
        world.change_budget("web", maxUnavailable=2)
        world.hold(node)
        world.wait_says(node, names.DRAINED, "controller manager to catch up")
        assert world.evictions() == []
    finally:
        world.box.controller_manager.thaw()
    world.wait_for(node, names.DRAINED, seconds=8)


def test_a_forbidden_eviction_names_the_permission_and_is_never_forced(world, running):
    node, path = world.loaded_node(replicas=1), "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodelife"
    rules = [rule for rule in world.api.get(path, Json)["rules"] if rule["resources"] != ["pods/eviction"]]
    world.api.patch(path, {"rules": rules}, Json)
    try:
        asking = ("auth", "can-i", "create", "pods", "--subresource=eviction", f"--as={SERVICE_USER}")
        until(lambda: world.box.kubectl(*asking, check=False).returncode, what="the role to take effect")
        world.hold(node, timeout="100ms", onTimeout="Force")
        world.wait_says(node, names.DRAINED, "grant nodelife that permission")
        until(lambda: len(world.evictions(403)) > 1, what="a retry past the deadline")
    finally:
        manifests.install(world.api)
    world.wait_for(node, names.DRAINED)
    assert world.rows(node, "delete-pod") == []


FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"


def test_throttling_slows_the_drain_and_is_blamed_on_no_budget(world, running):
    node = world.loaded_node(replicas=12)
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": SERVICE_USER}}],
        "resourceRules": [
            {"verbs": ["*"], "apiGroups": [""], "resources": ["pods/eviction"], "namespaces": [world.name]}
        ],
    }
    specs = {
        "prioritylevelconfigurations": {"type": "Limited", "limited": limited},
        "flowschemas": {"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": world.name}, "rules": [rule]},
    }
    for plural, spec in specs.items():
        world.api.create(f"{FLOW_CONTROL}/{plural}", {"metadata": {"name": world.name}, "spec": spec}, Json)
    try:
        # The API server writes this status once it has put the schema and its level to use.
        path = f"{FLOW_CONTROL}/flowschemas/{world.name}"
        until(lambda: "Found" in [one["reason"] for one in world.api.get(path, Json)["status"].get("conditions", [])])
        world.hold(node, timeout="1ms", onTimeout="Force")
        (throttled,) = until(lambda: [row for row in world.rows(node, "wait") if row.to_state == "Throttled"][:1])
        assert "budget" not in throttled.reason
    finally:
        for plural in specs:
            world.api.delete(paths.of(f"{FLOW_CONTROL}/{plural}", world.name), uid=None)
    world.wait_for(node, names.DRAINED)
    assert (len(world.evictions()), world.rows(node, "delete-pod")) == (12, [])


def test_a_termination_waits_for_a_new_group_that_the_watcher_has_yet_to_see(world, running):
    node, machines = world.loaded_node(), world.machines()
    with world.stage.engine.begin() as connection:  # stalls that one stream
        connection.exec_driver_sql("SELECT FROM streams WHERE name = 'NodeGroup' FOR UPDATE")
        world.stage.add_group(world.name, {"provider": {"webhook": {"url": machines.url}}})
        world.annotate(node, {names.TERMINATE: "ScaleDown"})
        assert world.wait_rows(node, "wait")[0].to_state == "ViewStale"
        world.stage.wait_idle()
        assert (len(world.operations(node)), world.writes(node)) == (1, [])
    world.wait_gone(node)
    assert [one.node_group for one in world.operations(node)][-1] == world.name
    assert len(machines.calls) == 1
