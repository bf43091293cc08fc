"""Preservation through its commands. The decisions about health are in `tests/simulation`."""

from datetime import UTC, datetime, timedelta

from lifecycle.model import names
from lifecycle.model.text import format_rfc3339, parse_rfc3339
from nodelife.waiting import until

QUICK = {"timeout": "300ms", "maxUnhealthy": "100%"}
REPAIR = QUICK | {"repair": True}


def health_of(world, node):
    return [row.to_state for row in world.rows(node, "health")]


def fail(world, node):
    world.box.set_condition(node, "KernelDeadlock", True)
    until(lambda: health_of(world, node)[-1] == "Failed", what=f"{node} to fail")


def recover(world, node):
    world.box.set_condition(node, "KernelDeadlock", False)
    until(lambda: health_of(world, node)[-1] == "Running", what=f"{node} to recover")


def test_a_failed_node_is_preserved_drained_and_put_back_each_time(world):
    node, machines = world.loaded_node(), world.machines()
    world.group(machines, health=REPAIR)
    world.run("preserve", node, "--when-failed")
    asked = {names.PRESERVE: "when-failed", names.PRESERVED_BY: world.get(node).annotations[names.PRESERVED_BY]}
    for _ in range(2):
        fail(world, node)
        assert "Preserved until" in world.wait_for(node, names.PRESERVED)["message"]
        world.wait_for(node, names.DRAINED)
        assert (world.pods(node), world.get(node).annotations[names.AUTOSCALER_SHIELD]) == ([], "true")
        recover(world, node)
        world.wait_cordoned(node, False)
        assert world.get(node).annotations == asked
        assert world.condition(node, names.PRESERVED)["status"] == "False"
    assert machines.calls == []


def test_a_blocked_preservation_drain_does_not_hold_up_its_group(world):
    node, other = world.nodes(2)
    world.pod("bare", node)
    world.annotate(node, {names.PRESERVE: "when-failed"})
    world.group(world.machines(), health=QUICK)
    fail(world, node)
    world.wait_says(node, names.DRAINED, "Blocked")
    world.annotate(other, {names.TERMINATE: "ScaleDown"})
    world.wait_gone(other)

    world.run("release", node)
    world.wait_phase(node, "Cancelled")
    world.settle()
    assert not world.is_cordoned(node)


def test_the_command_sets_an_expiry_and_repair_follows_it(world):
    node, _ = world.nodes(2)
    world.group(world.machines(), health=REPAIR)
    world.run("preserve", node, "--for", "200h")
    fail(world, node)
    world.wait_for(node, names.DRAINED)
    until_at = parse_rfc3339(world.get(node).annotations[names.PRESERVED_UNTIL])
    assert until_at - datetime.now(UTC) > timedelta(hours=199)
    assert format_rfc3339(until_at) in world.condition(node, names.PRESERVED)["message"]

    world.annotate(node, {names.PRESERVED_UNTIL: format_rfc3339(datetime.now(UTC) + timedelta(seconds=1))})
    world.wait_gone(node)
    assert world.rows(node, "uncordon") == []
