"""Gates, approval, triggers and remedies, where time has to pass."""

import pytest

from lifecycle.model import names
from tests.simulation.automation import FAULT, GATES
from tests.simulation.world import AUTOMATIC, POOL, STALE


def trigger(action, lasting="0s"):
    return {"name": action.lower(), "when": {"condition": FAULT, "for": lasting}, "action": action}


def cordoned(world):
    return [name for name in world.cluster.nodes if world.is_cordoned(name)]


def repairing(world, provider, *remedies, **spec):
    world.nodes("a b c")
    health = {"timeout": "1m", "repair": True, "remediation": list(remedies)}
    world.group(provider, health=health, rollout={"returnTimeout": "5m"}, **spec)
    world.run(5)


def test_an_alert_that_our_own_node_causes_holds_the_next_and_can_clear(world):
    world.nodes("a b", annotations=STALE)
    world.group(rollout=AUTOMATIC | {"gates": GATES})
    world.on_moment["cordon", 1].append((0, world.automation.close_gates))
    world.run(300)
    assert (world.orders(), cordoned(world), world.progressing().reason) == (["update a"], [], "GateClosed")
    world.automation.open_gates()
    world.run(30)
    assert world.orders() == ["update a", "update b"]
    asked = world.automation.asks
    world.run()
    assert world.automation.asks == asked


def test_a_gate_holds_up_no_repair(world):
    world.automation.close_gates()
    world.nodes("a b c")
    world.group(rollout={"gates": GATES}, health={"timeout": "1m", "repair": True})
    world.run(5)
    world.cluster.power_off("a")
    world.run()
    assert world.orders() == ["terminate a"]


def test_another_change_needs_another_canary_and_another_approval(world):
    world.nodes("a b c d")
    world.group(rollout=AUTOMATIC | {"approval": "AfterCanary"}, upToDate={"kernelVersion": "2"})
    world.run()
    first = world.status().awaiting_approval
    world.cluster.edit(POOL, upToDate={"kernelVersion": "3"})
    world.cluster.annotate(POOL, {names.APPROVED: first})
    world.run()
    assert (len(world.orders()), world.progressing().reason) == (2, "AwaitingApproval")
    world.automation.approve(POOL)
    world.run()
    assert (len(world.orders()), world.progressing().reason) == (5, "Idle")


def test_a_signal_on_most_nodes_halts_automation(world):
    nodes = world.nodes("a b c d e f g h i j")
    world.group(triggers=[trigger("Drain", "2m")], rollout={"maxUnavailable": 5})
    world.run(5)
    for name in nodes[:8]:
        world.automation.set_fault(name)
    world.run()
    assert (cordoned(world), world.progressing().reason) == ([], "TooManyUnhealthy")
    for name in nodes[:6]:
        world.automation.set_fault(name, "False")
    world.run(1)
    assert cordoned(world) == ["g", "h"]


def test_a_condition_that_flaps_has_not_lasted(world):
    world.nodes("a b")
    world.group(triggers=[trigger("Cordon", "2m")])
    for status in ("True", "False") * 3:
        world.automation.set_fault("a", status)
        world.run(100)
    assert world.operations() == []


def test_a_node_is_not_opened_to_pods_between_a_cordon_a_drain_and_its_replacement(world):
    world.nodes("a b")
    world.app("web", "Deployment", 2)
    world.group(triggers=[trigger("Cordon"), trigger("Drain", "5m"), trigger("Replace", "20m")])
    world.automation.set_fault("a")
    world.run(3600)
    assert [one.plan for one in world.operations("a")] == ["TriggeredCordon", "TriggeredDrain", "Replace"]
    assert (world.phases("a"), world.rows("a", "uncordon")) == (["Succeeded"] * 3, [])


@pytest.mark.parametrize("overrule", [lambda world: world.cluster.cordon("a", False), lambda world: world.abort()])
def test_people_win_over_a_trigger(world, overrule):
    world.nodes("a b")
    world.group(triggers=[trigger("Drain")])
    world.automation.set_fault("a")
    world.run()
    overrule(world)
    world.run()
    assert (cordoned(world), len(world.operations())) == ([], 1)
    world.automation.set_fault("a", "False")
    world.resume()
    world.run(5)
    world.automation.set_fault("a")
    world.run(5)
    assert cordoned(world) == ["a"]


def test_an_update_that_does_not_clear_its_condition_halts(world):
    world.nodes("a b")
    world.group(triggers=[trigger("Update")], rollout={"returnTimeout": "5m"})
    world.automation.set_fault("a")
    world.run(7200)
    assert (world.orders(), cordoned(world)) == (["update a"], ["a"])
    assert f"Trigger update: condition {FAULT}" in world.progressing().message


def test_a_replacement_that_matches_too_halts(world):
    world.node("a")
    world.group(triggers=[{"name": "all", "when": {"label": "pool"}, "action": "Replace"}])
    world.run(7200)
    assert (world.orders(), world.progressing().reason) == (["terminate a"], "Halted")


def test_a_machine_that_was_taken_back_is_still_repaired(world):
    spot = {"name": "spot", "when": {"taint": "example.com/spot"}, "action": "Drain", "deadline": "25s"}
    repairing(world, "reboot", "Replace", triggers=[spot])
    world.automation.give_notice("a")
    world.timeline.after(25, world.cluster.power_off, "a")
    world.run()
    assert world.orders() == ["terminate a"]


def test_remedies_are_tried_in_order_and_each_gets_its_time(world):
    repairing(world, "reboot", "Reboot", "Replace")
    world.machines.hung.add("a")
    world.cluster.power_off("a")
    world.run(340)
    assert world.orders() == ["update a"]
    world.service.start()  # with a new database
    world.run(1200)
    assert (world.orders(), world.get("a")) == (["update a", "terminate a"], None)


def test_a_relapse_gets_the_next_remedy_until_none_is_left(world):
    repairing(world, "redfish", "Reboot", "Fence")
    for _ in range(3):
        world.cluster.power_off("a")
        world.run()
    world.run(7200)
    assert world.orders() == ["update a", "power off a", "power on a"]
    assert "Reboot and Fence did not cure it" in world.progressing().message


def test_a_remedy_that_held_for_an_hour_is_tried_again(world):
    repairing(world, "reboot", "Reboot", "Replace")
    for _ in range(2):
        world.cluster.power_off("a")
        world.run(4000)
    assert (world.orders(), world.get("a").annotations) == (["update a"] * 2, {})


def test_a_node_that_still_serves_is_drained_before_it_is_fenced(world):
    world.node("z")
    web = world.app("web", "Deployment", 2)
    repairing(world, "redfish", "Fence")
    world.cluster.set_condition("z", "KernelDeadlock", "True")
    world.run(200)
    assert world.orders() == ["power off z", "power on z"]
    assert (len(world.rows("z", "evict")), world.rows("z", "delete-pod"), len(web.serving())) == (2, [], 2)


def test_a_pause_leaves_no_machine_switched_off(world):
    repairing(world, "redfish", "Fence")
    world.on_moment["call", 1].append((0.5, world.pause))
    world.cluster.power_off("a")
    world.run()
    assert (world.orders(), world.phases("a")) == (["power off a", "power on a"], ["Succeeded"])


@pytest.mark.parametrize("turn", range(1, 25))
def test_a_machine_that_is_switched_on_while_a_worker_is_away_is_not_tainted(world, turn):
    def switch_on():
        if not world.get("a").has_taint(names.OUT_OF_SERVICE_TAINT):
            world.machines.switched_off.discard("a")

    def crash_soon():
        world.service.mishaps[world.service.turns + turn] = "crashes"
        world.timeline.after(5, switch_on)

    repairing(world, "redfish", "Fence")
    world.on_moment["call", 1].append((0, crash_soon))
    world.cluster.power_off("a")
    world.run(1200)
    assert world.phases("a") == ["Succeeded"]


@pytest.mark.parametrize("turn", range(1, 8))
def test_a_pause_and_a_crash_leave_no_machine_switched_off(world, turn):
    def crash_and_pause():
        world.service.mishaps[world.service.turns + turn] = "crashes"
        world.pause()

    repairing(world, "redfish", "Fence")
    world.on_moment["call", 1].append((0, crash_and_pause))
    world.cluster.power_off("a")
    world.run()
    assert (world.machines.switched_off, world.phases("a")) == (set(), ["Succeeded"])


def test_a_machine_that_cannot_be_switched_on_halts_the_group_and_says_so(world):
    repairing(world, "redfish", "Fence")
    world.machines.answers = [200, 422]
    world.cluster.power_off("a")
    world.run()
    assert "its machine is still switched off" in world.progressing().message
    world.retry("a")
    world.run()
    assert (world.machines.switched_off, world.phases("a"), cordoned(world)) == (set(), ["Succeeded"], [])


def labelled(action, lasting="0s", **more):
    return {"name": action.lower(), "when": {"label": action, "for": lasting}, "action": action, **more}


def test_a_lost_database_repeats_no_update_lifts_no_cordon_and_overrules_nobody(world):
    world.nodes("a b c d")
    triggers = [labelled("Update"), labelled("Drain", "10m"), labelled("Cordon")]
    world.group(triggers=triggers, rollout={"maxUnavailable": 3}, health={"maxUnhealthy": 3})
    for name, label in zip("abc", ("Update", "Drain", "Cordon"), strict=True):
        world.cluster.label_node(name, {label: ""})
    world.run(1200)
    world.cluster.cordon("c", False)
    world.run(5)
    world.service.start()
    world.run(1200)
    assert (world.orders(), cordoned(world), world.rows("b", "uncordon")) == (["update a"], ["b"], [])


def test_a_lost_database_moves_no_deadline(world):
    world.node("a")
    world.app("db", "StatefulSet", 1, 0)
    world.group(triggers=[{"name": "spot", "when": {"taint": "example.com/spot"}, "action": "Drain", "deadline": "2m"}])
    world.run(5)
    world.automation.give_notice("a")
    world.run(60)
    world.service.start()
    world.run(56)
    assert world.rows("a", "delete-pod") == []
    world.run(2)
    assert len(world.rows("a", "delete-pod")) == 1


def test_a_faulty_node_is_drained_while_its_update_waits(world):
    world.node("a")
    world.app("web", "Deployment", 2)
    world.node("b")
    world.automation.close_gates()
    world.group(triggers=[trigger("Drain"), trigger("Update")], rollout={"gates": GATES})
    world.automation.set_fault("a")
    world.run()
    assert (world.phases("a"), world.cluster.apps.pods_on("a"), world.orders()) == (["Drained"], [], [])
    world.on_moment["call", 1].append((5, lambda: world.automation.set_fault("a", "False")))
    world.automation.open_gates()
    world.run()
    assert (world.phases("a"), world.orders(), cordoned(world)) == (["Succeeded"] * 2, ["update a"], [])


def test_a_fault_that_returns_after_its_update_halts_the_group_and_cordons_the_node(world):
    world.nodes("a b")
    world.group(triggers=[trigger("Cordon"), trigger("Update")])
    world.on_moment["call", 1].append((5, lambda: world.automation.set_fault("a", "False")))
    for _ in range(2):
        world.automation.set_fault("a")
        world.run()
    assert (world.orders(), world.progressing().reason, cordoned(world)) == (["update a"], "Halted", ["a"])


def test_a_reboot_is_no_replacement(world):
    world.node("a", annotations=STALE)
    world.node("b")
    world.cluster.label_node("a", {"Replace": ""})
    world.group(triggers=[labelled("Replace", "30m")], rollout=AUTOMATIC)
    world.run(3600)
    assert world.orders() == ["update a", "terminate a"]
