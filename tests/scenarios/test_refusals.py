"""Every answer of the eviction API, and failures that were reported against other tools."""

import time

import pytest

from lifecycle.kube import paths
from lifecycle.model import names
from nodelife.waiting import until
from tests.sandbox.admission import EvictionWebhook


def test_a_pod_that_comes_back_under_its_name_is_left_alone(world):
    node = world.loaded_node("db", 1, kind="statefulset")
    world.box.add_budget(world.name, "db", min_available=1)
    world.hold(node)
    world.wait_says(node, names.DRAINED, "allows no disruption")

    world.box.kubectl("delete", "pod", "db-0", "-n", world.name, "--wait=false")
    world.wait_for(node, names.DRAINED)
    world.api.delete(paths.of(paths.BUDGETS, "db", world.name), uid=None)
    world.ready()
    world.settle()
    assert (world.pods(), world.evictions()) == (["db-0"], [])


def test_overlapping_budgets_are_named_and_hold_up_only_their_pod(world):
    node = world.node()
    world.app("twice", 1, budget=1)
    world.app("other", 1)
    world.ready()  # Kubernetes tells only one of a pod's budgets when it turns Ready
    world.box.add_budget(world.name, "again", app="twice", max_unavailable=1)
    world.ready()
    world.node()
    both = f"{world.name}/again, {world.name}/twice"
    assert both in world.run("plan", node, code=1)

    world.hold(node)
    world.wait_says(node, names.DRAINED, both)
    until(lambda: len(world.pods(node)) == 1, what="the other pod to go")
    assert world.pods(node)[0].startswith("twice")
    world.api.delete(paths.of(paths.BUDGETS, "again", world.name), uid=None)
    world.wait_for(node, names.DRAINED, seconds=10)
    assert world.rows(node, "delete-pod") == []


@pytest.mark.parametrize("code", [429, 403])
def test_an_admission_webhook_may_say_not_yet(world, code):
    node = world.loaded_node(replicas=1)
    (pod,) = world.pods(node)
    with EvictionWebhook(world.box, world.name, denied=[pod], code=code, message="moving its data"):
        world.hold(node)
        world.wait_says(node, names.DRAINED, "moving its data")
        until(lambda: len(world.evictions(code)) >= 2, what="a retry")
        assert world.operations(node)[0].state["wait"]["reason"] == "AdmissionDenied"
        world.box.kubectl("delete", "pod", pod, "-n", world.name)
        world.wait_for(node, names.DRAINED, seconds=10)
    assert len(world.evictions(code)) <= 4


def test_budgets_that_never_allow_are_explained_and_cost_nothing_to_wait_for(world):
    node = world.node()
    for number in range(4):
        world.app(f"app{number}", 5, budget=0)
    world.ready()
    world.node()
    assert "unless its operator relaxes it" in world.run("plan", node)
    world.run("plan", node, "--strict", code=1)

    world.hold(node)
    world.wait_says(node, names.DRAINED, "waiting alone will not help")
    assert world.wait_rows(node, "stuck")[0].to_state == "BudgetNeverAllows"
    sql = "SELECT extract(epoch FROM due_at - now()) FROM work WHERE name = %s AND lease IS NULL"
    until(lambda: any(20 < wait <= 30 for (wait,) in world.stage.query(sql, node)), what="only the timer to be left")
    assert len(world.evictions(429)) <= 20

    for number in range(4):
        world.change_budget(f"app{number}", maxUnavailable=5)
    world.wait_for(node, names.DRAINED, seconds=15)


def test_a_broken_pod_behind_its_own_budget_gets_a_remedy(world):
    node = world.loaded_node(budget=1, ready=False)
    assert "already unhealthy" in world.run("plan", node)
    world.hold(node)
    world.wait_says(node, names.DRAINED, "unhealthyPodEvictionPolicy: AlwaysAllow")
    world.change_budget("web", unhealthyPodEvictionPolicy="AlwaysAllow")
    world.wait_for(node, names.DRAINED, seconds=10)
    assert world.rows(node, "delete-pod") == []


def test_a_timeout_stops_evicting_and_keeps_the_cordon(world):
    node = world.loaded_node(budget=0)
    assert "TimedOut" in world.run("drain", node, "--timeout=1s", code=1)
    world.change_budget("web", maxUnavailable=2)
    world.ready()
    world.settle()
    assert (world.is_cordoned(node), world.evictions()) == (True, [])


def test_by_default_a_deadline_only_raises_the_alarm(world):
    node = world.loaded_node(budget=0)
    world.hold(node, timeout="1s")
    until(lambda: "DeadlinePassed" in [row.to_state for row in world.rows(node, "stuck")], what="the alarm")
    assert len(world.pods(node)) == 2
    world.change_budget("web", maxUnavailable=2)
    world.wait_for(node, names.DRAINED)


def test_force_deletes_what_was_refused_but_grants_no_permission(world):
    node = world.loaded_node(budget=0)
    world.pod("bare", node)
    world.ready()
    world.hold(node, timeout="1s", onTimeout="force")
    world.wait_says(node, names.DRAINED, "Blocked")
    time.sleep(1)  # its timeout
    world.annotate(node, {"example.com/look-again": "true"})
    world.settle()
    assert len(world.pods(node)) == 3

    world.hold(node, timeout="1s", onTimeout="force", force=True)
    world.wait_for(node, names.DRAINED)
    assert world.evictions() == ["bare"]
    assert len(world.rows(node, "delete-pod")) == 2


def test_disable_eviction_goes_past_the_budget(world):
    node = world.loaded_node(budget=0, stop=600)
    world.run("drain", node, "--disable-eviction=true", "--grace-period", "1", "--ignore-daemonsets")
    assert (world.pods(node), world.evictions(code=None)) == ([], [])
    assert len(world.rows(node, "delete-pod")) == 2


def test_drains_that_share_a_budget_take_turns_at_it(world):
    nodes = world.nodes(3)
    world.app("web", 9, budget=1, start=0.1)
    world.ready()
    world.node()
    world.run("drain", *nodes, "--max-parallel", "3")
    assert len(world.evictions()) == 9
    assert len(world.evictions(429)) <= 1
