"""The commands that stop and restart a roll. The decisions behind them are in `tests/simulation`."""

import pytest

from lifecycle.kube import paths
from lifecycle.model import names
from nodelife.waiting import until
from tests.scenarios.rolling import STALE, updated, wait_rolled


def test_a_request_that_may_go_with_its_node_is_warned_of(world):
    node, machines = world.node(annotations=STALE), world.machines()
    machines.never_return = {node}
    world.group(machines, rollout={"start": "Automatic"})
    world.wait_phase(node, "Returning")
    assert "this request goes too" in world.run("terminate", node, "--yes")
    assert "this request goes too" in world.run("preserve", node)


def blocked_update(world):
    """Two stale nodes, the first of which is in a drain that its budget blocks."""
    node = world.node(annotations=STALE)
    world.app("web", budget=0)
    world.ready()
    machines = world.machines()
    world.group(machines, rollout={"start": "Automatic"})
    world.wait_says(node, names.DRAINED, "allows no disruption")
    other = world.node(annotations=STALE)  # only now, as an empty node would go first
    until(lambda: world.get(other).spec.taints, what="the other node to be in line")
    return node, other, machines


def test_abort_lifts_our_cordons_and_taints(world):
    node, _, machines = blocked_update(world)
    world.run("abort", world.name)
    world.wait_phase(node, "Cancelled")
    until(lambda: not any(one.spec.taints or one.spec.unschedulable for one in world.members()), what="the clean-up")
    world.change_budget("web", maxUnavailable=1)
    assert "nodelife resume" in world.run("roll", world.name, code=1)
    assert machines.calls == []


def test_an_uncordon_cancels_one_update_and_no_reboot_follows(world):
    node, other, machines = blocked_update(world)
    world.box.kubectl("uncordon", node)
    world.wait_phase(other, "Succeeded")
    world.change_budget("web", maxUnavailable=1)
    assert "uncordoned by hand" in world.wait_group("NodesSkipped")["message"]
    assert (updated(machines), [one.phase for one in world.operations(node)]) == ([other], ["Cancelled"])
    world.run("retry", node)
    wait_rolled(world)
    assert [one.phase for one in world.operations(node)] == ["Cancelled", "Succeeded"]


def test_a_halt_ends_the_command_and_a_retry_waits_for_the_end_of_a_pause(world):
    first, second = world.nodes(2, annotations=STALE)
    machines = world.machines()
    machines.answers = [422]
    world.group(machines)
    assert "provider failed" in world.run("roll", world.name, code=1)
    world.run("pause", world.name)
    world.run("retry", first)
    world.wait_group("Paused")
    world.run("resume", world.name)
    wait_rolled(world)
    assert updated(machines) == [first, first, second]
    assert [row.to_state for row in world.rows(world.name, "halt")] == ["Halted", "Cleared"]


def test_a_control_plane_node_that_has_vanished_stops_the_roll_until_a_person_says_so(world):
    stale = world.node({names.CONTROL_PLANE: ""}, annotations=STALE)
    gone, _ = world.nodes(2, labels={names.CONTROL_PLANE: ""})
    machines = world.machines()
    world.group(machines)
    until(lambda: gone in world.get(stale).annotations.get(names.CONTROL_PLANE_PEERS, ""), what="it to be known")
    world.box.kubectl("delete", "node", gone)
    for command in (("plan", "--group"), ("roll",)):
        assert f"nodelife retry {gone}" in world.run(*command, world.name, code=1)
    assert machines.calls == []
    world.run("retry", gone)
    wait_rolled(world)


def test_a_version_that_is_newer_than_the_api_server_is_refused_by_plan_and_roll(world):
    world.node(kubelet_version="v1.20.0")
    world.group(world.machines(), upToDate={"kubeletVersion": ">=1.99"})
    for command in (("plan", "--group"), ("roll",)):
        assert "newer than the API server (v1." in world.run(*command, world.name, code=1)
    assert world.operations() == []


@pytest.mark.parametrize(
    ("rollout", "reason"), [({}, "NoSlot"), ({"maxUnavailable": 2, "oneZoneAtATime": True}, "OneZoneAtATime")]
)
def test_a_node_that_its_last_group_is_still_updating_counts_in_its_new_one(world, rollout, reason):
    node, machines, old = world.node({names.ZONE: "a"}, annotations=STALE), world.machines(), f"{world.name}-old"
    machines.never_return = {node}
    spec = {"selector": {"matchLabels": {"pool": world.name}}, "provider": {"webhook": {"url": machines.url}}}
    world.stage.add_group(old, spec | {"rollout": {"start": "Automatic"}})
    world.wait_phase(node, "Returning")
    world.api.delete(paths.of(paths.NODE_GROUPS, old), uid=None)
    other = world.node({names.ZONE: "b"}, annotations=STALE)

    world.stage.add_group(world.name, spec | {"rollout": {"start": "Automatic", **rollout}})

    world.wait_group(reason)
    assert (world.is_cordoned(other), updated(machines)) == (False, [node])
    assert world.group_status()["unavailableNodes"] == 1
    world.box.reboot_node(node)
    world.wait_phase(other, "Succeeded")
