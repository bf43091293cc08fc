"""Health, repair and preservation."""

import itertools
from datetime import timedelta

import pytest

from lifecycle.model import names
from lifecycle.model.text import format_rfc3339
from lifecycle.model.volumes import LocalVolume
from tests.simulation.world import AUTOMATIC, STALE

QUICK = {"timeout": "1m", "maxUnhealthy": "100%"}
REPAIR = QUICK | {"repair": True}


def health_of(world, name):
    return [row.to_state for row in world.rows(name, "health")]


def fail(world, *failing):
    world.run(1)
    for name in failing:
        world.cluster.set_condition(name, "KernelDeadlock", "True")
    world.run(90)


def recover(world, name):
    world.cluster.set_condition(name, "KernelDeadlock", "False")
    world.run(5)


def said(world, name, kind):
    return world.get(name).status.status_of(kind)


def test_each_phase_is_a_row_and_nothing_is_repaired_unasked(world):
    world.cluster.power_off(world.node("n1"))
    world.group(health=QUICK)
    world.run(5)
    world.machines.boot("n1")
    fail(world, "n1")
    recover(world, "n1")
    assert (health_of(world, "n1"), world.operations()) == (["Pending", "Running", "Unknown", "Failed", "Running"], [])


def test_failed_nodes_are_replaced_one_at_a_time(world):
    *failing, _ = world.nodes("n1 n2 n3 n4")
    world.group(health=REPAIR, rollout={"maxUnavailable": 3})
    fail(world, *failing)
    world.run()
    repairs = world.operations()
    assert [(one.phase, one.termination_reason) for one in repairs] == [("Succeeded", "Unhealthy")] * 3
    assert all(earlier.finished_at <= later.started_at for earlier, later in itertools.pairwise(repairs))
    assert len({one.replacement_uid for one in repairs}) == len(world.machines.joined) == 3


def test_a_mass_signal_halts_automation_and_a_recovered_node_is_spared(world):
    nodes = world.nodes("a b c d e f g h i j")
    world.group(health={"timeout": "1m", "repair": True}, rollout={"maxUnavailable": 2})
    fail(world, *nodes[:8])
    assert (world.progressing().reason, "8 of 10" in world.progressing().message) == ("TooManyUnhealthy", True)
    assert world.operations() == []
    world.pause()
    for name in nodes[:7]:
        recover(world, name)
    world.resume()
    world.run()
    assert world.orders() == ["terminate h"]


def test_a_machine_that_is_off_while_held_is_not_repaired(world):
    world.nodes("n1 n2")
    world.group(health=REPAIR)
    world.hold("n1", "disk swap")
    world.run(5)
    world.cluster.power_off("n1")
    world.run(86400)
    assert health_of(world, "n1") == ["Running", "Unknown"]
    world.hold("n1", None)
    world.run()
    assert world.get("n1") is None


def test_gardeners_nodes_are_left_to_gardener(world):
    world.cluster.label_node(world.node("n1", annotations={names.PRESERVE: "now"}), {names.GARDENER_MACHINE: "m1"})
    world.group(health=REPAIR)
    world.cluster.power_off("n1")
    world.run(86400)
    assert (health_of(world, "n1"), world.operations(), said(world, "n1", names.PRESERVED)) == ([], [], None)


def test_a_node_that_gardener_preserves_is_not_rolled(world):
    world.cluster.label_node(world.node("n1", annotations=STALE), {names.GARDENER_MACHINE: "m1"})
    world.cluster.set_condition("n1", names.PRESERVED, "True")
    world.group(rollout=AUTOMATIC)
    world.run()
    assert "n1 (preserved)" in world.progressing().message
    world.cluster.set_condition("n1", names.PRESERVED, "False")
    world.run()
    assert world.phases("n1") == ["Succeeded"]


def test_a_preserved_node_is_never_drained_by_force(world):
    world.node("n1", annotations={names.PRESERVE: "NOW"})
    web = world.app("web", replicas=2, budget=0)
    world.node("n2")
    world.group(health=QUICK, drain={"timeout": "1s", "onTimeout": "Force"})
    world.run(5)
    assert not world.is_cordoned("n1")
    fail(world, "n1")
    assert "Past its timeout" in world.get("n1").status.condition(names.DRAINED).message
    assert {pod.spec.node_name for pod in web.pods.values()} == {"n1"}


def test_preservation_can_be_extended_and_repair_follows_its_end(world):
    until = format_rfc3339(world.timeline.now() + timedelta(hours=200))
    world.node("n1", annotations={names.PRESERVE: "now", names.PRESERVED_UNTIL: until})
    world.node("n2")
    world.group(health=REPAIR)
    fail(world, "n1")
    world.run(199 * 3600)
    assert until in world.get("n1").status.condition(names.PRESERVED).message
    world.run(2 * 3600)
    assert (world.get("n1"), world.rows("n1", "uncordon")) == (None, [])


def test_a_node_that_is_still_failed_stays_cordoned_after_its_expiry(world):
    world.node("n1", annotations={names.PRESERVE: "when-failed"})
    world.group(None, health=QUICK, preservation={"timeout": "5m"})
    fail(world, "n1")
    world.run()
    assert (said(world, "n1", names.PRESERVED), world.is_cordoned("n1")) == ("False", True)
    assert names.PRESERVE not in world.get("n1").annotations
    recover(world, "n1")
    assert not world.is_cordoned("n1")


@pytest.mark.parametrize("when", ["before", "during"])
def test_preservation_never_lifts_what_others_set(world, when):
    world.node("n1", annotations={names.AUTOSCALER_SHIELD: "true", names.PRESERVE: "now"})
    world.cluster.cordon("n1", when == "before")
    world.group(None, health=QUICK)
    world.run(5)
    assert said(world, "n1", names.PRESERVED) == "True"
    world.cluster.cordon("n1")
    world.annotate("n1", {names.PRESERVE: "false"})
    world.run()
    assert (said(world, "n1", names.PRESERVED), world.is_cordoned("n1")) == ("False", True)
    assert world.get("n1").annotations == {names.AUTOSCALER_SHIELD: "true", names.PRESERVE: "false"}


@pytest.mark.parametrize("cap", [0, 1, 2])
def test_automatic_preservation_has_a_cap(world, cap):
    nodes = [*world.nodes("n1 n2"), world.node("refusing", annotations={names.PRESERVE: "false"})]
    world.group(None, health=QUICK, preservation={"autoPreserveMax": cap})
    fail(world, *nodes)
    assert sum(names.PRESERVED_UNTIL in world.get(name).annotations for name in nodes) == cap
    assert (world.status().preserved_nodes, said(world, "refusing", names.PRESERVED)) == (cap, None)


def test_a_preserved_failure_does_not_stall_the_roll(world):
    world.node("failed")
    world.nodes("n1 n2 n3 n4", annotations=STALE)
    world.group(health={"timeout": "1m", "repair": True}, preservation={"autoPreserveMax": 1})
    fail(world, "failed")
    world.roll()
    world.run()
    assert world.orders() == ["update n1", "update n2", "update n3", "update n4"]


def test_a_repair_spares_a_local_volume_until_its_claim_is_deleted(world):
    world.local_volumes[world.node("n1")] = (LocalVolume("disk", "shop/data"),)
    world.group(health=REPAIR)
    fail(world, "n1")
    assert "disk (claim shop/data)" in world.progressing().message
    assert (world.orders(), world.get("n1").is_terminating, world.is_cordoned("n1")) == ([], False, False)
    world.local_volumes.clear()
    world.recheck()  # no stream follows claims
    assert world.orders() == ["terminate n1"]
