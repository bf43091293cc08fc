"""Beside Karpenter."""

import time

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.waiting import until
from tests.neighbours.node_pool import DO_NOT_DISRUPT

PROVIDER = {"provider": {"karpenter": {}}}
SLOW = 120
pytestmark = pytest.mark.timeout(300)


def outcomes(world):
    return [(one.kind, one.phase) for one in world.operations()]


def scale(world, replicas):
    world.api.patch(paths.of(paths.DEPLOYMENTS, "web", world.name), {"spec": {"replicas": replicas}}, Json)


def empty_node(world, nodes):
    return until(lambda: next((node for node in nodes if not world.pods(node)), None), what="an empty node")


@pytest.mark.parametrize("drain_on_delete", [False, True])
def test_a_roll_replaces_each_node_and_keeps_the_app_up(world, karpenter, drain_on_delete):
    old = karpenter.start(2)
    karpenter.kernel = "2"
    world.group(**PROVIDER, upToDate={"kernelVersion": "2"}, drainOnDelete=drain_on_delete)
    with world.readiness() as seen:
        world.run("roll", world.name)
    karpenter.wait_settled(2, without=old)
    assert (outcomes(world), seen.fewest["web"] >= 1) == ([("update", "Succeeded")] * 2, True)
    assert [row for node in old for row in world.rows(node, "neighbour")] == []


def test_no_replacement_is_awaited_for_a_node_that_no_pod_needs(world, karpenter):
    (node,) = karpenter.start(1)
    world.group(**PROVIDER, rollout={"start": "Automatic"}, hooks={"preDrain": ["test"]})
    world.annotate(node, {names.NEEDS_UPDATE: ""})
    world.wait_phase(node, "PreDrain")
    scale(world, 0)
    world.annotate(node, {f"{names.PRE_DRAIN_HOOK}test": None})
    world.wait_phase(node, "Succeeded", 40)
    until(lambda: not karpenter.claims(), what="its NodeClaim to go")
    assert world.members() == []


def test_a_roll_halts_if_the_new_nodes_are_out_of_date_too(world, karpenter):
    karpenter.start(2)
    world.group(**PROVIDER, upToDate={"kernelVersion": "2"}, rollout={"start": "Automatic"})
    assert "is out of date too" in world.wait_group("Halted", SLOW)["message"]
    assert outcomes(world) == [("update", "Halted")]


def test_a_scale_down_removes_that_node(world, karpenter):
    nodes = karpenter.start(2)
    world.group(**PROVIDER)
    world.run("cordon", *nodes)
    scale(world, 1)
    going = empty_node(world, nodes)
    world.run("terminate", going, "--yes")
    world.wait_phase(going, "Succeeded", SLOW)
    karpenter.wait_settled(1, without=[going])
    assert world.rows(going, "lost") == []


def test_a_static_pool_gets_its_replacement_and_is_not_shrunk(world, karpenter):
    rolled, kept = karpenter.start(2, is_static=True)
    world.group(**PROVIDER, rollout={"start": "Automatic"})
    world.run("terminate", kept, "--yes")
    assert "lower its replicas" in world.wait_rows(kept, "skip")[0].reason
    world.annotate(rolled, {names.NEEDS_UPDATE: ""})
    assert world.wait_phase(rolled, "Succeeded", SLOW).replacement_uid
    assert not world.is_cordoned(kept)


def test_a_repair_replaces_a_silent_node(world, karpenter):
    dead, _ = karpenter.start(2)
    world.group(**PROVIDER, health={"repair": True, "timeout": "1s"}, drain={"gracePeriodSeconds": 1})
    world.box.kill_node(dead)
    world.wait_phase(dead, "Succeeded", 200)
    karpenter.wait_settled(2, without=[dead])
    assert world.pods(dead) == []


@pytest.mark.parametrize(("keep", "let_go"), [(["drain"], ["uncordon"]), (["preserve"], ["preserve", "--stop"])])
def test_an_empty_node_that_we_keep_is_not_consolidated(world, karpenter, keep, let_go):
    kept, other = karpenter.start(2)
    world.group()
    world.run("cordon", kept, other, "--holder", "test")
    scale(world, 0)
    world.run(*keep, kept)
    world.run("uncordon", kept, other, "--holder", "test")
    assert karpenter.wait_settled(1, without=[other]) == [kept]
    time.sleep(karpenter.consolidation_seconds)
    assert not world.get(kept).is_deleting

    world.run(*let_go, kept)
    (deleted,) = world.wait_rows(kept, "delete", seconds=SLOW)
    assert (deleted.actor, deleted.reason, world.rows(kept, "lost")) == ("karpenter", "Empty", [])


def test_losing_a_held_node_to_it_is_loud(world, karpenter):
    (node,) = karpenter.start(1)
    world.run("cordon", node)
    scale(world, 0)
    world.run("drain", node)
    karpenter.delete_claim(node)
    world.wait_phase(node, "Failed", SLOW)
    assert [row.actor for row in world.rows(node, "lost")] == ["karpenter"]
    query = {"fieldSelector": f"involvedObject.name={node},reason=HeldNodeLost,type=Warning"}
    until(lambda: world.api.items(paths.EVENTS, Json, query), what="the Event")


@pytest.mark.parametrize("drain_on_delete", [False, True])
def test_we_evict_nothing_from_a_node_that_it_deletes(world, karpenter, drain_on_delete):
    (node,) = karpenter.start(1, annotations={DO_NOT_DISRUPT: "true"})
    (pod,) = world.pods(node)
    world.group(drainOnDelete=drain_on_delete, drain={"ignoreDoNotDisrupt": True, "allowDowntime": True})
    karpenter.delete_claim(node)
    assert "karpenter is removing it" in world.wait_for(node, names.TERMINATING)["message"]
    until(lambda: world.group_status()["unavailableNodes"] == 1, what="it to count against the budget")
    world.settle()
    assert (world.pods(node), world.operations(), world.is_cordoned(node)) == ([pod], [], False)
    (line,) = [line for line in world.run("status").splitlines() if line.startswith(f"{node} ")]
    assert ("Deleting" in line, "karpenter is removing it" in line) == (True, True)

    scale(world, 0)
    assert world.wait_rows(node, "delete", seconds=SLOW)[0].actor == "karpenter"


@pytest.mark.parametrize("is_member", [True, False])
def test_its_own_rollout_is_recorded_as_its_own(world, karpenter, is_member):
    old = karpenter.start(2)
    if is_member:
        world.group(**PROVIDER, drainOnDelete=True)
    karpenter.drift()
    karpenter.wait_settled(2, without=old, seconds=200)
    for node in old:
        (deleted,) = world.wait_rows(node, "delete")
        assert (deleted.actor, deleted.actor_kind, deleted.reason) == ("karpenter", "neighbour", "Drifted")
        assert is_member or world.writes(node) == []
    assert (world.operations(), world.evictions()) == ([], [])
