"""Our own drains, updates and terminations of a node that runs virtual machines."""

import pytest

from lifecycle.kube import paths
from lifecycle.model import names
from nodelife.waiting import until
from tests.hypervisors.hosts import OFFBOARDING, VIRT_DRIVER

EVERY_PERMISSION = {
    "force": True,
    "deleteEmptyDirData": True,
    "disableEviction": True,
    "gracePeriodSeconds": 0,
    "timeout": "1s",
    "onTimeout": "Force",
}


def maintenance_rows(hosts, node):
    rows = (row for row in hosts.rows(node, "spec") if row.detail["field"] == "maintenance")
    return [(row.to_state, row.actor, row.operation_id) for row in rows]


def test_a_drain_asks_waits_and_clears(hosts):
    node = hosts.busy_host()
    hosts.app("web", 1)
    hosts.ready()
    hosts.node()
    plan = hosts.run("plan", node)
    assert "vm-0, vm-1" in plan
    assert "maint-" not in plan

    command = hosts.start("drain", node, "--holder", "alice")
    hosts.wait_maintenance(node, "auto")
    hosts.report(node, guests=1, Evicting="True/Running")
    assert hosts.wait_says(node, names.DRAINED, "1 virtual machine")["status"] == "False"
    assert hosts.is_cordoned(node)
    assert hosts.evictions(None) == []

    hosts.evict(node)
    assert command.wait(20) == 0
    assert hosts.condition(node, names.DRAINED)["status"] == "True"
    assert (hosts.pods(node), hosts.signal_pods(node)) == ([], {})
    assert OFFBOARDING not in hosts.taints(node)

    hosts.let_go(node)
    hosts.wait_maintenance(node, None)
    hosts.report(node, Evicting=None)
    hosts.wait_protected(node)
    hosts.wait_reconciled(node)
    (operation,) = hosts.operations(node)
    assert maintenance_rows(hosts, node) == [("auto", "hypervisors", operation.id), (None, "hypervisors", operation.id)]
    assert list(hosts.hypervisor(node)["metadata"]["annotations"]) == ["nodelife.dev/lifecycle-label"]


def test_no_option_and_no_failed_eviction_lets_a_drain_through(hosts):
    node = hosts.busy_host()
    pods = hosts.signal_pods(node)
    hosts.hold(node, **EVERY_PERMISSION)
    hosts.wait_maintenance(node, "auto")
    hosts.report(node, Evicting="False/Succeeded")
    hosts.wait_says(node, names.DRAINED, "has ended, but it still has 2 virtual machines")
    hosts.report(node, guests=0, Evicting="False/Failed")
    assert hosts.wait_says(node, names.DRAINED, "failed")["status"] == "False"
    assert hosts.wait_rows(node, "stuck")[-1].to_state == "EvictionFailed"
    hosts.settle()
    assert (hosts.signals(node), hosts.signal_pods(node)) == ((1, 1), pods)
    assert hosts.maintenance(node) == "auto"

    hosts.evict(node)
    hosts.wait_for(node, names.DRAINED)
    hosts.report(node, guests=1)
    hosts.wait_for(node, names.DRAINED, "False")
    hosts.wait_signals(node, 1)


@pytest.mark.parametrize("is_set_first", [True, False], ids=["before-ours", "over-ours"])
def test_a_maintenance_that_someone_else_set_stays(hosts, is_set_first):
    node = hosts.host()
    if not is_set_first:
        hosts.hold(node)
        hosts.wait_maintenance(node, "auto")
        hosts.change_spec(node, maintenance="manual", maintenanceReason="a test")
    hosts.change_spec(node, maintenance="auto")
    hosts.hold(node)
    hosts.evict(node)
    hosts.wait_for(node, names.DRAINED)
    hosts.let_go(node)
    hosts.wait_cordoned(node, False)
    hosts.settle()
    assert hosts.maintenance(node) == "auto"
    assert list(hosts.hypervisor(node)["metadata"]["annotations"]) == ["nodelife.dev/lifecycle-label"]


def test_nothing_is_moved_for_a_cordon_a_hook_or_a_drain_that_pods_block(hosts):
    cordoned, hooked, blocked = nodes = [hosts.host() for _ in range(3)]
    hook = names.PRE_DRAIN_HOOK + "backup"
    hosts.pod("unmanaged", blocked)
    hosts.ready()
    hosts.annotate(cordoned, {"cordon.nodelife.dev/alice": "looking"})
    hosts.annotate(hooked, {hook: ""})
    hosts.hold(hooked)
    hosts.hold(blocked)
    hosts.wait_says(hooked, names.DRAINED, "backup")
    hosts.wait_says(blocked, names.DRAINED, "would be lost")
    hosts.settle()
    assert [hosts.maintenance(node) for node in nodes] == [None] * 3

    hosts.annotate(hooked, {hook: None})
    hosts.wait_maintenance(hooked, "auto")
    hosts.box.kubectl("uncordon", hooked)
    hosts.wait_maintenance(hooked, None)


def test_one_command_empties_its_hosts_in_turn(hosts):
    first, second = hosts.host(), hosts.host()
    hosts.run("drain", first, second, "--max-parallel", "1", "--no-wait")
    hosts.wait_maintenance(first, "auto")
    hosts.wait_says(second, names.DRAINED, "Waiting for its turn")
    hosts.settle()
    assert hosts.maintenance(second) is None
    hosts.evict(first)
    hosts.wait_maintenance(second, "auto")


def test_without_the_lifecycle_a_drain_blocks_and_says_why(hosts):
    node = hosts.node({VIRT_DRIVER: "kvm"})
    hosts.wait_hypervisor(node)
    assert "lifecycleEnabled" in hosts.run("plan", node, code=1)
    hosts.hold(node, **EVERY_PERMISSION)
    assert hosts.wait_says(node, names.DRAINED, "set spec.lifecycleEnabled to true")["reason"] == "Blocked"
    assert hosts.maintenance(node) is None

    hosts.change_spec(node, lifecycleEnabled=True)
    hosts.wait_maintenance(node, "auto")
    hosts.evict(node)
    hosts.wait_for(node, names.DRAINED)


def test_an_update_calls_its_provider_only_for_an_empty_host(hosts):
    node, machines = hosts.busy_host(), hosts.machines()
    hosts.group(machines, rollout={"start": "Automatic"}, hooks={"preAction": ["check"]})
    hosts.annotate(node, {names.NEEDS_UPDATE: ""})
    hosts.wait_maintenance(node, "auto")
    hosts.evict(node)
    hosts.wait_for(node, names.DRAINED)

    hosts.report(node, guests=1)
    hosts.annotate(node, {names.PRE_ACTION_HOOK + "check": None})
    hosts.wait_for(node, names.DRAINED, "False")
    hosts.settle()
    assert machines.calls == []

    hosts.evict(node)
    hosts.wait_phase(node, "Succeeded")
    hosts.wait_maintenance(node, None)
    assert [call.body["action"] for call in machines.calls] == ["update"]
    assert not hosts.is_cordoned(node)


def test_a_termination_taints_only_once_its_pods_have_left_within_their_budgets(hosts):
    node, machines = hosts.busy_host(), hosts.machines()
    hosts.app("web", 1, budget=0)
    hosts.ready()
    hosts.node()
    hosts.group(machines, hooks={"preAction": ["offboard"]})
    hosts.hold(node)
    hosts.wait_maintenance(node, "auto")
    hosts.annotate(node, {names.TERMINATE: "ScaleDown"})
    hosts.wait_maintenance(node, "termination")

    pods = hosts.pods(node)
    hosts.evict(node)
    hosts.wait_signals(node, 0)
    hosts.settle()
    assert (hosts.pods(node), len(pods)) == (pods, 1)
    assert OFFBOARDING not in hosts.taints(node)

    hosts.change_budget("web", maxUnavailable=1)
    until(lambda: OFFBOARDING in hosts.taints(node), what="the offboarding taint")
    assert machines.calls == []
    hosts.annotate(node, {names.PRE_ACTION_HOOK + "offboard": None})
    hosts.wait_gone(node)
    assert [call.body["action"] for call in machines.calls] == ["terminate"]
    assert [row.detail["pod"] for row in hosts.rows(node, "evict") if hosts.name + "/" in row.detail["pod"]] == [
        f"{hosts.name}/{pods[0]}"
    ]


def test_a_deleted_node_is_held_until_its_virtual_machines_have_left(hosts):
    node = hosts.busy_host()
    hosts.group(drainOnDelete=True)
    until(lambda: hosts.get(node).metadata.finalizers, what="the finalizer")
    hosts.api.delete(paths.of(paths.NODES, node), uid=None)
    hosts.wait_maintenance(node, "termination")
    hosts.wait_says(node, names.DRAINED, "2 virtual machines")
    hosts.evict(node)
    hosts.wait_gone(node)
