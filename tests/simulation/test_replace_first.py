"""How long an old pod serves for its replacement, and that it is given back."""

import json

import pytest

from lifecycle.model import names


def stranded(world, **options):
    """A lone pod that is detached, and whose replacement has nowhere to go."""
    world.node("n1")
    web = world.app("web")
    (pod,) = web.pods
    world.hold("n1", json.dumps(options))
    world.run(5)
    assert "Unschedulable" in world.get("n1").status.condition(names.DRAINED).message
    assert web.pods[pod].is_detached
    return web, pod


def assert_given_back(world, web, pod):
    assert [(one.name, one.is_detached, one.metadata.controller.kind) for one in web.pods.values()] == [
        (pod, False, "ReplicaSet")
    ]
    assert (len(world.rows("n1", "reattach")), world.rows("n1", "evict")) == (1, [])


def test_a_blocked_drain_goes_on_when_a_node_joins(world):
    stranded(world)
    world.run()
    assert world.get("n1").status.condition(names.DRAINED).reason == "Blocked"
    world.node("n2")
    world.run(10)
    assert world.phases("n1") == ["Drained"]


def test_a_budget_that_lets_the_last_pod_go_has_the_say_when_there_is_no_other_node(world):
    world.node("n1")
    world.app("web", budget=1)
    world.hold("n1")
    world.run(10)
    assert (len(world.rows("n1", "detach")), world.rows("n1", "evict")) == (1, [])
    world.run(10)
    assert world.phases("n1") == ["Drained"]


@pytest.mark.parametrize(("on_timeout", "reason"), [("Abort", "TimedOut"), ("Wait", "Blocked")])
def test_a_timeout_gives_the_pod_back(world, on_timeout, reason):
    web, pod = stranded(world, timeout="2m", onTimeout=on_timeout)
    world.run(200)
    assert_given_back(world, web, pod)
    assert (world.is_cordoned("n1"), len(world.rows("n1", "detach"))) == (True, 1)
    assert world.get("n1").status.condition(names.DRAINED).reason == reason


@pytest.mark.parametrize("how", ["kubectl uncordon", "only a cordon is left", "marks wiped"])
def test_a_cancel_gives_the_pod_back(world, how):
    web, pod = stranded(world)
    web.can_start = False
    if how == "kubectl uncordon":
        world.cluster.cordon("n1", False)
    else:
        left = {names.MARKS: None} if how == "marks wiped" else {names.CORDON_PREFIX + "bob": ""}
        world.annotate("n1", {names.DRAIN_PREFIX + "alice": None, **left})
    world.run(5)
    assert_given_back(world, web, pod)


def test_a_budget_of_zero_stays_shut(world):
    world.node("n1")
    world.app("web", budget=0)
    world.node("n2")
    world.hold("n1")
    world.run(3600)
    assert "allows no disruption" in world.get("n1").status.condition(names.DRAINED).message
    assert (world.rows("n1", "detach"), world.rows("n1", "evict")) == ([], [])
