"""Holding a node, and letting it go."""

import json

import pytest

from lifecycle.model import limits, names
from nodelife.waiting import until


def test_a_drain_cordons_evicts_reports_and_is_undone(world):
    node = world.loaded_node(replicas=3, budget=1, start=0.2)
    pods, before = world.pods(node), world.get(node)

    world.box.kubectl("annotate", "node", node, "drain.nodelife.dev/alice=disk swap")
    world.box.kubectl("wait", "node", node, "--for=condition=Drained", "--timeout=30s")

    held = world.get(node)
    assert held.spec.unschedulable
    assert held.annotations[names.AUTOSCALER_SHIELD] == "true"
    assert names.LOAD_BALANCER_EXCLUSION in held.labels
    assert world.pods(node) == []
    assert sorted(world.evictions(code=None)) == pods  # none was refused
    evicted = world.rows(node, "evict")
    assert sorted(row.detail["pod"] for row in evicted) == [f"{world.name}/{pod}" for pod in pods]
    assert {(row.actor, row.actor_kind, row.reason) for row in evicted} == {("alice", "holder", "disk swap")}

    world.let_go(node)
    world.wait_cordoned(node, False)
    world.settle()
    released = world.get(node)
    assert (released.annotations, released.labels) == (before.annotations, before.labels)
    assert [released.status.status_of(kind) for kind in (names.DRAINED, names.DRAIN_IN_PROGRESS)] == ["False"] * 2
    changes = [(row.detail["type"], row.to_state) for row in world.rows(node, "condition")]
    assert changes.index(("DrainInProgress", "True")) < changes.index(("Drained", "True"))
    (operation,) = world.operations(node)
    assert operation.phase == "Succeeded"
    assert [row.operation_id for row in world.rows(node) if "cordon" in row.action] == [operation.id] * 2


@pytest.mark.parametrize("ending", ["succeeds", "fails", "is cancelled"])
def test_what_was_there_before_us_stays(world, ending):
    node = world.loaded_node(budget=1 if ending == "succeeds" else 0)
    world.box.kubectl("cordon", node)
    world.box.kubectl("taint", "node", node, "theirs=1:NoSchedule")
    world.box.kubectl("label", "node", node, f"{names.LOAD_BALANCER_EXCLUSION}=theirs")
    world.annotate(node, {names.AUTOSCALER_SHIELD: "true"})

    world.hold(node, timeout="1s" if ending == "fails" else "1h", onTimeout="Abort")
    outcome = {"succeeds": "All pods have left", "fails": "TimedOut", "is cancelled": "allows no disruption"}[ending]
    world.wait_says(node, names.DRAINED, outcome)
    world.let_go(node)

    (kept,) = world.wait_rows(node, "keep-cordon")
    assert kept.reason == "the cordon is someone else's"
    after = world.get(node)
    assert after.spec.unschedulable
    assert "theirs" in [taint.key for taint in after.spec.taints]
    assert after.labels[names.LOAD_BALANCER_EXCLUSION] == "theirs"
    assert after.annotations == {names.AUTOSCALER_SHIELD: "true"}


def test_the_cordon_lasts_until_its_last_holder_lets_go(world):
    node = world.loaded_node()
    world.run("drain", node)
    world.run("cordon", node, "--holder", "bob", "--reason", "firmware")
    world.settle()

    writes = len(world.writes(node))
    assert "still cordoned: held by bob" in world.run("uncordon", node)
    assert world.condition(node, names.DRAINED)["status"] == "False"
    world.settle()
    assert [one.subresource for one in world.writes(node)[writes:]][-1] == ""  # the command ends on the marks' write
    assert "held by bob" in world.run("uncordon", node, code=1)
    assert json.loads(world.run("status", node, "-o", "json"))["holders"][0]["reason"] == "firmware"
    assert world.run("uncordon", f" Node/{node.upper()} ", "--holder", "Bob") == f"{node}: uncordoned\n"
    assert not world.is_cordoned(node)


def test_a_cordon_hold_evicts_nothing_and_keeps_its_holders_whole_name(world):
    node, holder = world.loaded_node(), "oidc:Ana Lee@example.com"
    world.run("cordon", node, "--holder", holder, "--reason", "{not json")
    world.settle()
    assert world.evictions(code=None) == []
    assert [(row.actor, row.reason) for row in world.rows(node, "cordon")] == [(holder, "{not json")]
    world.run("uncordon", node, "--holder", holder)
    assert not world.is_cordoned(node)


def test_a_manual_uncordon_cancels_the_drain_until_it_is_asked_for_again(world):
    node = world.loaded_node(budget=0)
    command = world.start("drain", node)
    world.wait_says(node, names.DRAINED, "allows no disruption")

    world.box.kubectl("uncordon", node)
    assert command.wait(20) == 1
    assert "Cancelled" in command.stdout.read()
    world.change_budget("web", maxUnavailable=2)
    world.settle()
    assert (world.get(node).annotations, world.is_cordoned(node), world.evictions()) == ({}, False, [])
    assert [one.phase for one in world.operations(node)] == ["Cancelled"]

    world.run("drain", node)
    assert world.pods(node) == []


def test_an_earlier_drain_is_not_taken_for_this_one(world):
    node = world.loaded_node()
    world.run("drain", node)
    world.pod("late", node)
    world.ready()
    assert f"{world.name}/late" in world.run("drain", node, code=1)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('{"force": tru', "JSON"),
        ('{"forse": true}', "forse"),
        ('{"timeout": "soon"}', "not a duration"),
        ("x" * (limits.REQUEST_BYTES + 1), "bytes"),
    ],
    ids=["broken", "misspelt", "duration", "too-long"],
)
def test_a_malformed_request_holds_the_node_and_evicts_nothing(world, value, cause):
    node = world.loaded_node()
    world.hold(node, value=value)
    assert cause in world.wait_says(node, names.DRAINED, "InvalidRequest")["message"]
    assert world.is_cordoned(node)
    assert world.evictions(code=None) == []
    assert cause in world.wait_rows(node, "problem")[0].reason

    world.hold(node, value='\ufeff {"Reason": "fixed", "delete-empty-dir-data": true}\r\n')
    world.wait_for(node, names.DRAINED)


def test_a_reason_that_postgres_cannot_store_loses_no_row(world):
    node = world.node()
    world.hold(node, value="nul\0 '); DROP TABLE transitions; --")
    world.wait_for(node, names.DRAINED)
    assert world.rows(node, "cordon")[0].reason == "nul\ufffd '); DROP TABLE transitions; --"


def test_marks_that_we_did_not_write_stall_nothing(world):
    node = world.node(annotations={names.MARKS: '{"operation": {"id": "mine", "kind": "drain"}}'})
    until(lambda: world.get(node).annotations == {}, what="the marks to go")
    world.run("drain", node)


def test_an_unknown_node_stops_the_command_before_any_write(world):
    node = world.node()
    assert "no node named nowhere" in world.run("drain", node, "nowhere", code=1)
    assert world.get(node).annotations == {}
    assert "not a duration" in world.run("drain", node, "--timeout", "5", code=2)
    assert "not a label selector" in world.run("drain", "-l", "a=(", code=2)
    assert "over 16384 bytes" in world.run("drain", node, "--reason", "x" * 20_000, code=2)


def test_a_new_node_with_an_old_name_is_a_stranger(world):
    node = world.loaded_node(budget=0)
    world.hold(node)
    world.wait_says(node, names.DRAINED, "allows no disruption")
    world.box.kubectl("delete", "node", node)
    world.box.add_node(node, labels={"pool": world.name})

    world.wait_phase(node, "Cancelled")
    world.change_budget("web", maxUnavailable=2)
    until(lambda: len(world.rows(node, "join")) == 2, what="the newcomer")
    world.settle()
    assert (world.get(node).annotations, world.is_cordoned(node), world.evictions()) == ({}, False, [])


@pytest.mark.parametrize("no", ["false", " False", '"no"'])
def test_a_hold_that_says_no_holds_nothing_and_is_named(world, no):
    node = world.loaded_node()
    world.hold(node, value=no)
    assert "Its value says no" in world.wait_rows(node, "problem")[0].reason
    world.settle()
    assert (world.is_cordoned(node), world.evictions(), world.rows(node, "hold")) == (False, [], [])

    world.hold(node, value="true")
    world.wait_for(node, names.DRAINED)
    world.hold(node, value=no)
    world.wait_cordoned(node, False)
    assert [len(world.wait_rows(node, action)) for action in ("hold", "release")] == [1, 1]


@pytest.mark.parametrize(
    ("verb", "key"),
    [
        ("annotate", "nodelife.dev/drain"),
        ("annotate", "drain.nodelife.io/alice"),
        ("label", "drain.nodelife.dev/alice"),
    ],
)
def test_a_near_miss_is_named_with_the_right_spelling(world, verb, key):
    node, advice = world.node(), "set the annotation drain.nodelife.dev/YOUR-NAME"
    world.box.kubectl(verb, "node", node, f"{key}=true")
    assert advice in world.run("status")
    assert advice in world.wait_rows(node, "problem")[0].reason
    until(lambda: advice in world.box.kubectl("events", f"--for=node/{node}").stdout, what="an Event")
    assert not world.is_cordoned(node)


def test_on_timeout_has_a_flag(world):
    node = world.loaded_node(replicas=1, kind="statefulset", budget=0)
    world.run("drain", node, "--timeout=1s", "--on-timeout=force")
    assert len(world.wait_rows(node, "delete-pod")) == 1
