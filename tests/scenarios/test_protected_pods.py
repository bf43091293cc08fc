"""Pods that ask to be left alone, and waits that give their true cause."""

import pytest
import yaml

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.waiting import until
from tests.scenarios.rolling import STALE, updated, wait_rolled

EVICTABLE = {names.SAFE_TO_EVICT: "true"}
PROTECTED = {
    "karpenter": {"annotations": {names.DO_NOT_DISRUPT: "true"}},
    "karpenter, for a time": {"annotations": {names.DO_NOT_DISRUPT: "4h"}},
    "autoscaler": {"annotations": {names.SAFE_TO_EVICT: "False"}},
}


@pytest.mark.parametrize("mark", PROTECTED)
def test_a_pod_that_asks_not_to_be_disrupted_blocks_by_name(world, mark):
    node = world.loaded_node("batch", 1, **PROTECTED[mark])
    (pod,) = world.pods(node)
    for command in ("plan", "drain"):
        assert all(text in world.run(command, node, "--force", code=1) for text in (pod, "--ignore-do-not-disrupt"))
    assert world.evictions(code=None) == []
    world.run("drain", node, "--ignore-do-not-disrupt")


def test_protection_for_a_time_ends(world):
    world.run("drain", world.loaded_node(annotations={names.DO_NOT_DISRUPT: "1ms"}))


@pytest.mark.parametrize(
    "options",
    [{"annotations": {names.DO_NOT_DISRUPT: "true", **EVICTABLE}}, {"labels": {names.DRAIN_LABEL: "wait-completed"}}],
    ids=["do-not-disrupt", "wait-completed"],
)
def test_a_node_with_a_long_job_goes_when_that_is_done_and_holds_no_slot_meanwhile(world, options):
    busy = world.node(annotations=STALE)
    world.app("web", 2)
    world.pod("job", busy, **options)
    world.ready()
    other, machines = world.node(annotations=STALE), world.machines()
    world.group(machines, rollout={"start": "Automatic"})
    plan = world.plan("--group", world.name, "--all", "--strict", code=1)
    assert busy not in [turn["node"] for turn in plan["order"]]
    assert f"{world.name}/job" in world.wait_group("NodesSkipped")["message"]
    assert (updated(machines), world.rows(busy, "cordon"), world.evictions(code=None)) == ([other], [], [])
    world.box.finish_pod(world.name, "job")
    wait_rolled(world)


def test_a_protected_pod_that_is_found_only_after_the_cordon_puts_the_node_back(world):
    node, machines = world.node(annotations=STALE), world.machines()
    world.app("job", 1)
    world.ready()
    world.group(machines, rollout={"start": "Automatic"}, hooks={"preDrain": ["wait"]})
    world.wait_phase(node, "PreDrain")
    world.box.kubectl("annotate", "pod", *world.pods(node), f"{names.DO_NOT_DISRUPT}=true", "-n", world.name)
    world.annotate(node, {names.PRE_DRAIN_HOOK + "wait": None})
    world.wait_group("NodesSkipped")
    assert (world.is_cordoned(node), world.evictions(code=None), machines.calls) == (False, [], [])


def test_a_pod_that_another_owns_goes_after_its_owner(world):
    node = world.node()
    machine = world.pod(
        "vm", node, annotations=EVICTABLE, stop=600, pod_spec={"priorityClassName": "system-cluster-critical"}
    )
    world.pod("disk", node, owner=machine)
    world.ready()
    assert [(one["pod"].split("/")[1], one["wave"]) for one in world.plan(node)["pods"]] == [("vm", 1), ("disk", 2)]
    world.hold(node)
    world.wait_rows(node, "evict")
    world.settle()
    assert world.evictions(code=None) == ["vm"]
    world.api.delete(paths.of(paths.PODS, "vm", world.name), uid=None, grace_seconds=0)
    world.wait_for(node, names.DRAINED)


def test_a_finalizer_that_holds_a_pod_is_named(world):
    node = world.node()
    world.pod("held", node, annotations=EVICTABLE, stop=600)
    path = paths.of(paths.PODS, "held", world.name)
    world.api.patch(path, {"metadata": {"finalizers": ["example.com/backup"]}}, Json)
    world.ready()
    world.hold(node)
    world.wait_says(node, names.DRAINED, "shutting down, and held by finalizer example.com/backup")
    world.box.finish_pod(world.name, "held")
    assert "stopped, and held by finalizer example.com/backup" in world.wait_for(node, names.DRAINED)["message"]
    world.api.patch(path, {"metadata": {"finalizers": None}}, Json)


def test_a_budget_that_an_operator_owns_raises_no_alarm_until_the_operator_has_had_time(world):
    node = world.loaded_node("db", 1, kind="statefulset", budget=0)
    owner = world.api.create(paths.within("/api/v1/configmaps", world.name), {"metadata": {"name": "main"}}, Json)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "main", "uid": owner["metadata"]["uid"]}
    world.api.patch(paths.of(paths.BUDGETS, "db", world.name), {"metadata": {"ownerReferences": [reference]}}, Json)
    assert "relax the budget" not in world.run("plan", node)

    world.hold(node)
    assert "relax" not in world.wait_says(node, names.DRAINED, "until the operator of ConfigMap main")["message"]
    until(lambda: world.evictions(429), what="an attempt, on which some operators act")
    world.settle()
    assert world.rows(node, "stuck") == []
    world.hold(node, replacementTimeout="1s")
    assert world.wait_rows(node, "stuck")[0].to_state == "BudgetNeverAllows"


def skipped_for_an_empty_dir(world, **spec):
    node = world.node(annotations=STALE)
    world.app("metrics", pod_spec={"volumes": [{"name": "tmp", "emptyDir": {}}]})
    world.ready()
    world.node()
    machines = world.machines()
    world.group(machines, **spec)
    assert "emptyDir" in world.run("roll", world.name, code=1)
    assert "emptyDir" in world.rows(node, "skip")[0].reason
    return node, machines


def test_the_plan_prints_a_rule_that_lets_a_skipped_node_go(world):
    skipped_for_an_empty_dir(world)
    rules = yaml.safe_load(world.run("plan", "--group", world.name, code=1).partition("spec.drain.rules:")[2])
    assert [rule["podSelector"] for rule in rules] == [{"matchLabels": {"app": "metrics"}}]
    world.change_group(drain={"rules": rules})
    wait_rolled(world)
