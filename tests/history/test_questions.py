import json

import pytest

from lifecycle.model import names
from lifecycle.store.database import Store
from tests.history.recording import HOSTILE, Recorder

ALICE = {"actor": "alice", "actor_kind": "holder", "reason": "bad disk"}
UPDATE = [("Starting", 100), ("Draining", 101), ("Acting", 161), ("Returning", 163), ("Succeeded", 463)]


def test_who_cordoned_and_who_holds_it_now(ask, record):
    record.node("n1", cordoned=True, holds={names.DRAIN_PREFIX + "bob": "", names.CORDON_PREFIX + "old": "audit"})
    record.row("n1", "cordon", 1, actor="kubectl", actor_kind="field-manager")
    record.row("n1", "uncordon", 2)
    record.hold("n1", "alice", 10, "bad disk")
    record.row("n1", "cordon", 11, **ALICE)
    record.hold("n1", "bob", 20, "firmware")
    record.hold("n1", "alice", 30, action="release")
    assert ask("who-cordoned", "n1").out.splitlines() == [
        "n1 was cordoned at 2026-03-10T12:00:11Z by alice (not verified): bad disk",
        "It is held (cordon) by old (not verified): audit",
        "It is held (drain) since 2026-03-10T12:00:20Z by bob (not verified): firmware",
    ]
    assert json.loads(ask("who-cordoned", "n1", "-o", "json").out)["cordon"]["lifted_at"] is None


def test_a_cordon_older_than_the_history_is_not_dated(ask, record):
    record.row("n1", "discover", 0, facts={"cordon": "cordoned"})
    record.row("n1", "uncordon", 5, actor="kubectl")
    assert ask("who-cordoned", "n1").out.splitlines() == [
        "n1 was cordoned some time before 2026-03-10T12:00:00Z by unknown",
        "It was uncordoned at 2026-03-10T12:00:05Z by kubectl",
        "It is no longer in the cluster",
    ]


def test_a_new_node_does_not_inherit_its_namesakes_cordon(ask, record):
    record.row("n1", "cordon", 0, uid="earlier", **ALICE)
    record.node("n1", at=10)
    assert "no cordon" in ask("who-cordoned", "n1").out


def test_a_name_in_two_clusters_needs_a_choice(ask, history, record):
    record.node("n1")
    Recorder(Store(history.engine, "22222222")).node("n1")
    assert "--cluster" in ask("who-cordoned", "n1", code=2).err


def test_what_is_not_on_record_fails_with_one_line(ask):
    for question in (["who-cordoned", "n9"], ["why-evicted", "a/b"], ["operation", "abcd1234"]):
        assert ask(*question, code=1).err.count("\n") == 1


def test_why_a_pod_was_evicted(ask, record):
    operation = record.operation("n1", "update", UPDATE, actor="rollout")
    pod = {"pod": "db/pg-0", "workload": "StatefulSet db/pg", "budget": "db/pg"}
    record.row("n0", "delete-pod", 5, **pod, **ALICE)
    record.row("n1", "evict", 110, operation_id=operation, **pod, **ALICE)
    printed = ask("why-evicted", "db/pg-0", "--limit", 1)
    assert printed.out.splitlines() == [
        "db/pg-0 was evicted from n1 at 2026-03-10T12:01:50Z",
        "  Asked by:   alice (not verified): bad disk",
        f"  Operation:  {operation} (update, started by rollout)",
        "  Workload:   StatefulSet db/pg, under budget db/pg",
    ]
    assert "there are more" in printed.err
    assert "deleted, not evicted, from n0" in ask("why-evicted", "db/pg-0").out


def test_an_operation_step_by_step(ask, record):
    operation = record.operation("n1", "update", UPDATE, costs=[("web", "shop/web", 58)])
    story = json.loads(ask("operation", str(operation)[:6], "-o", "json").out)
    assert [(step["step"], step["seconds"]) for step in story["steps"]] == [
        ("Starting", 1),
        ("Draining", 60),
        ("Acting", 2),
        ("Returning", 300),
        ("Succeeded", 0),
    ]
    lines = [" ".join(line.split()) for line in ask("operation", operation).out.splitlines()]
    assert {"State: Succeeded, 6m03s in all", "Returning 2026-03-10T12:02:43Z 5m00s", "web shop/web 58s 58s"} <= set(
        lines
    )


def test_no_answer_lets_a_reason_steer_the_terminal(ask, record):
    record.node("n1", holds={names.DRAIN_PREFIX + "eve": HOSTILE})
    operation = record.operation("n1", "drain", [("Draining", 1)], reason=HOSTILE, wait=("Denied", HOSTILE, True))
    record.row("n1", "cordon", 1, reason=HOSTILE)
    record.row("n1", "evict", 2, pod="a/b", reason=HOSTILE)
    for question in (["who-cordoned", "n1"], ["why-evicted", "a/b"], ["operation", operation]):
        printed = ask(*question).out
        assert printed.replace("\n", "").isprintable()
        assert r"\x1b[2J\x9b31m next line" in printed
        assert "\nnext line" not in printed


def test_the_state_of_each_node_at_a_moment(ask, record):
    record.node("n1", group="web")
    record.row(
        "n2", "join", 50, facts={"condition/Ready": "False", f"annotation/{names.CORDON_PREFIX}old": "", "cordon": "y"}
    )
    record.hold("n1", "alice", 90)
    record.hold("n1", "bob", 91)
    record.operation("n1", "update", UPDATE, group="web")
    record.row("n1", "cordon", 100)
    record.hold("n1", "alice", 150, action="release")
    record.row("n1", "condition", 170, "True", "Unknown", type="Ready")
    record.row("n1", "condition", 171, "True", "False", type="Drained")
    record.row("n2", "delete", 300)
    record.row("n1", "condition", 400, "Unknown", "True", type="Ready")
    record.row("n1", "version", 400, "v1.33.0", "v1.34.3", component="kubelet")
    record.hold("n1", "bob", 460, action="release")
    record.row("n1", "uncordon", 462)

    def at(seconds):
        nodes = json.loads(ask("nodes-at", record.time(seconds).isoformat(), "-o", "json").out)
        return {
            one["node"]: [one[key] for key in ("ready", "is_cordoned", "holders", "kubelet", "step")] for one in nodes
        }

    n2 = ["False", True, ["old"], None, None]
    assert at(-1) == {}
    assert at(49) == {"n1": ["True", False, [], "v1.33.0", None]}
    assert at(101) == {"n1": ["True", True, ["alice", "bob"], "v1.33.0", "Draining"], "n2": n2}
    assert at(299) == {"n1": ["Unknown", True, ["bob"], "v1.33.0", "Returning"], "n2": n2}
    assert at(463) == {"n1": ["True", False, [], "v1.34.3", None]}
    assert "NotReady,SchedulingDisabled" in ask("nodes-at", record.time(299).isoformat()).out


@pytest.fixture
def march(ask, record):
    for number in range(1, 22):
        steps = [("Starting", number * 1000), ("Succeeded", number * 1000 + 100 + number)]
        costs = [("web", "shop/all", 4), ("cart", "shop/all", 5), ("free", "", 1)]
        record.operation("n1", "update", steps, group="web", drained=number, costs=costs)
        record.row("n1", "condition", number * 1000 + 50, "True", "False", type="Ready")
    record.operation("n1", "update", [("Starting", 0), ("Cancelled", 900)], group="web")
    record.operation("n2", "drain", [("Drained", -30 * 86400)], drained=9000, costs=[("february", "old/one", 9000)])
    for node, at, kind in (("n3", 1, "Ready"), ("n3", 2, "Ready"), ("n3", 3, "Drained"), ("n4", 1, "Ready")):
        record.row(node, "condition", at, "True", "Unknown", type=kind)
    return lambda *args, **more: ask("report", *args, "--until", "2026-03", **more)


def test_the_monthly_report(march):
    found = {
        topic: [list(row.values())[1:] for row in rows] for topic, rows in json.loads(march("-o", "json").out).items()
    }
    assert found == {
        "budgets": [["shop/all", 21, 105, 5]],
        "workloads": [["cart", 21, 105, 5], ["web", 21, 84, 4], ["free", 21, 21, 1]],
        "durations": [["web", "update", 21, 111, 120], ["web", "drain", 21, 11, 20]],
        "flaps": [["n3", 2, "2026-03-10T12:00:02Z"]],
    }


def test_one_report_as_a_table_or_csv(march):
    cut = march("workloads", "--limit", 1)
    assert cut.out.splitlines()[0] == "From 2026-03-01T00:00:00Z to 2026-04-01T00:00:00Z"
    assert cut.out.splitlines()[-1].split() == ["cart", "21", "1m45s", "5.0s"]
    assert "Only the worst 1 of 3" in cut.err
    assert march("flaps", "-o", "csv").out.splitlines()[0] == "cluster,node,outages,last_at"
    assert "name it" in march("-o", "csv", code=2).err
