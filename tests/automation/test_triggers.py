"""Triggers on a real API server. `tests/simulation/test_automation.py` has those that need time to pass."""

from datetime import timedelta

from lifecycle.model import names
from nodelife.waiting import until
from tests.scenarios.rolling import STALE, updated

GPU = {"name": "gpu", "when": {"condition": "GpuFault"}, "action": "Drain"}
SPOT = "example.com/spot"


def grace(seconds):
    return {"pod_spec": {"terminationGracePeriodSeconds": seconds}}


def test_a_condition_drains_a_node_until_it_clears(world):
    node = world.loaded_node()
    world.group(triggers=[GPU | {"when": {"condition": " gpufault = true", "for": "1s"}}])
    world.box.set_condition(node, "GpuFault", True)
    world.wait_for(node, names.DRAINED)
    assert world.pods(node) == []
    assert "Trigger:         gpu: condition gpufault = true" in world.run("status", node)
    assert "kubectl uncordon" in world.run("uncordon", node, code=1)
    assert "trigger/gpu" in world.run("who-cordoned", node)

    world.box.set_condition(node, "GpuFault", False)
    world.wait_cordoned(node, False)
    world.wait_phase(node, "Succeeded")
    world.settle()
    assert world.get(node).annotations == {}
    assert {row.actor for row in world.rows(node, "evict")} == {"trigger/gpu"}


def test_a_cordon_spends_the_budget_evicts_nothing_and_is_passed_over_by_a_roll(world):
    first = world.node(annotations=STALE)
    world.app("web", 2)
    world.ready()
    second = world.node()
    triggers = [{"name": "suspect", "when": {"label": "suspect=yes"}, "action": "Cordon"}]
    world.group(world.machines(), triggers=triggers, health={"maxUnhealthy": 2})
    for node in (first, second):
        world.box.kubectl("label", "node", node, "suspect=yes")
        world.wait_phase(first, "Cordoned")
    world.wait_group("BudgetSpent")
    assert (world.is_cordoned(second), len(world.pods(first))) == (False, 2)

    world.box.kubectl("label", "node", second, "suspect=no", "--overwrite")
    assert "held by trigger/suspect" in world.run("roll", world.name, code=1)
    assert world.rows(second, "cordon") == []


def test_a_label_asks_for_one_update_and_a_taint_for_a_replacement(world):
    (patched, broken, _), machines = world.nodes(3), world.machines()
    triggers = [
        {"name": "patch", "when": {"label": "patch-me"}, "action": "Update"},
        {"name": "broken", "when": {"taint": "broken=disk:NoSchedule"}, "action": "Replace"},
    ]
    world.group(machines, triggers=triggers)
    world.box.kubectl("label", "node", patched, "patch-me=")
    world.wait_phase(patched, "Succeeded")
    world.box.kubectl("taint", "node", broken, "broken=disk:NoSchedule")
    world.wait_phase(broken, "Succeeded")
    world.settle()
    assert [(call.body["action"], call.body["replace"]) for call in machines.calls] == [
        ("update", True),
        ("terminate", True),
    ]
    assert (updated(machines), len(world.members())) == ([patched, broken], 3)
    assert [one.actor for one in world.operations()] == ["trigger/patch", "trigger/broken"]


def test_a_deadline_passes_everything_and_a_budget_only_at_the_last_moment(world):
    node = world.node(annotations={names.PRE_DRAIN_HOOK + "wait": ""})
    world.app("db", kind="statefulset", budget=0, **grace(2))
    world.app("dns", 2, pod_spec={"terminationGracePeriodSeconds": 1, "priorityClassName": "system-cluster-critical"})
    world.app("slow", kind="statefulset", budget=0, **grace(60))
    world.pod("bare", node, annotations={names.DO_NOT_DISRUPT: "true"}, **grace(1))
    world.pod("job", node, labels={names.DRAIN_LABEL: "wait-completed"}, **grace(2))
    world.ready()
    other, _ = world.nodes(2)
    world.box.kubectl("cordon", other)
    triggers = [{"name": "spot", "when": {"taint": SPOT}, "action": "Drain", "deadline": "14s"}]
    closed = {"freezes": [{"from": "2020-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"}]}
    world.group(triggers=triggers, paused=True, rollout=closed)

    world.box.kubectl("taint", "node", node, f"{SPOT}:NoSchedule")
    world.wait_says(node, names.DRAINED, "Its machine goes at")
    assert "Trigger: spot" in world.run("status")
    world.wait_for(node, names.DRAINED, seconds=40)
    world.settle()

    (noticed,) = (row.at for row in world.rows(node, "taint") if SPOT in row.detail["taint"])
    gone = {
        row.detail["pod"].partition("/")[2]: row for row in world.rows(node) if row.action in ("evict", "delete-pod")
    }
    *early, last, very_last = gone
    assert ({last, very_last}, len(early)) == ({"db-0", "job"}, 4)
    assert {name for name, row in gone.items() if row.action == "delete-pod"} == {"db-0", "slow-0"}
    assert min(gone[last].at, gone[very_last].at) - noticed > timedelta(seconds=9.5)
    assert {row.actor for row in gone.values()} == {"trigger/spot"}
    assert names.AUTOSCALER_SHIELD not in world.get(node).annotations

    world.box.kubectl("delete", "node", node)
    world.wait_phase(node, "Succeeded")
    assert world.rows(node, "lost") == []


def test_a_notice_that_is_withdrawn_gives_the_node_back(world):
    node = world.loaded_node()
    world.group(triggers=[{"name": "spot", "when": {"taint": SPOT}, "action": "Drain", "deadline": "2m"}])
    world.box.kubectl("taint", "node", node, f"{SPOT}:NoSchedule")
    world.wait_for(node, names.DRAINED)
    world.box.kubectl("taint", "node", node, f"{SPOT}-")
    until(lambda: world.get(node).annotations == {}, what="our marks to go")
    assert world.wait_rows(node, "uncordon")[0].actor == "trigger/spot"
