"""Gardener's table of preservation cases, and the health clock."""

import pytest
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.effects import WriteNode
from lifecycle.model.marks import Marks, Owned, as_annotation
from lifecycle.model.operation import Health, NodeRecord, RequestedAction
from lifecycle.model.policy import HealthPolicy
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.text import format_rfc3339
from lifecycle.rules.health.checks import evaluate
from lifecycle.rules.node.decide import decide
from tests.rules import making
from tests.rules.making import HOUR, NOW, SECOND

LIVE, EXPIRED, NEW = format_rfc3339(NOW + HOUR), format_rfc3339(NOW), format_rfc3339(NOW + 96 * HOUR)
OURS = Marks("uid-n1", (Owned.SHIELD, Owned.CORDON), cordoned=True, quarantined=True)


def settled(node, health):
    """The node after each write that its pass asks for, and what it then wants a slot for."""
    snapshot = NodeSnapshot(NOW, node.name, node.uid, node, (making.group(),), seeing_since=NOW - HOUR)
    snapshot, writes = replace(snapshot, record=NodeRecord(("workers",), health=health)), []
    while isinstance((decision := decide(snapshot)).effect, WriteNode):
        writes.append(decision.effect.desired)
        snapshot = replace(snapshot, node=decision.effect.desired, record=decision.record)
    return snapshot.node, decision.record.action, writes


def node_with(request, expiry, cordon, *, is_failed):
    given = {names.PRESERVE: request, names.PRESERVED_UNTIL: expiry}
    if cordon == "ours":
        given |= {names.MARKS: as_annotation(OURS), names.AUTOSCALER_SHIELD: "true"}
    annotations = {key: value for key, value in given.items() if value is not None}
    conditions = {"KernelDeadlock": str(is_failed)}
    return making.node(annotations=annotations, spec={"unschedulable": bool(cordon)}, conditions=conditions)


@pytest.mark.parametrize(
    ("is_failed", "before", "after", "action"),
    [
        pytest.param(False, (None, None, "theirs"), (None, None, True), None, id="1 no state"),
        pytest.param(False, ("now", None, None), ("now", NEW, False), None, id="3 now"),
        pytest.param(False, ("when-failed", None, None), ("when-failed", None, False), None, id="4 not failed yet"),
        pytest.param(
            True, ("when-failed", None, None), ("when-failed", NEW, False), RequestedAction.QUARANTINE, id="5 failed"
        ),
        pytest.param(False, ("false", LIVE, None), ("false", None, False), None, id="8 stopped"),
        pytest.param(False, ("when-failed", LIVE, "ours"), ("when-failed", None, False), None, id="9 recovered"),
        pytest.param(False, ("auto-preserved", LIVE, "ours"), (None, None, False), None, id="10 recovered, unasked"),
        pytest.param(False, ("now", EXPIRED, "ours"), (None, None, False), None, id="11 expired"),
        pytest.param(True, ("when-failed", EXPIRED, "ours"), (None, None, True), None, id="12 expired, still failed"),
        pytest.param(False, ("now", None, "theirs"), ("now", NEW, True), None, id="13 their cordon"),
        pytest.param(
            True, ("now", LIVE, "theirs"), ("now", LIVE, True), RequestedAction.QUARANTINE, id="14 failed under it"
        ),
        pytest.param(False, (None, LIVE, "theirs"), (None, None, True), None, id="15 their cordon outlasts a stop"),
        pytest.param(
            True, ("now", LIVE, None), ("now", LIVE, False), RequestedAction.QUARANTINE, id="16, 17 fails later"
        ),
        pytest.param(True, ("forever", None, None), ("forever", None, False), None, id="18 invalid"),
        pytest.param(False, ("now", LIVE, "ours"), ("now", LIVE, False), None, id="recovered under now"),
    ],
)
def test_cases(is_failed, before, after, action):
    node = node_with(*before, is_failed=is_failed)
    node, wanted, _ = settled(node, Health.FAILED if is_failed or before[2] == "ours" else Health.RUNNING)
    state = node.annotations.get(names.PRESERVE), node.annotations.get(names.PRESERVED_UNTIL), node.spec.unschedulable
    assert (state, wanted) == (after, action)
    assert (node.status.status_of(names.PRESERVED) == "True") == bool(after[1])
    assert (names.AUTOSCALER_SHIELD in node.annotations) == (bool(after[1]) or (after[2] and before[2] == "ours"))


def test_the_expiry_is_never_cleared_ahead_of_the_uncordon():
    _, _, writes = settled(node_with("when-failed", LIVE, "ours", is_failed=False), Health.FAILED)
    assert all(names.PRESERVED_UNTIL in one.annotations for one in writes if one.spec.unschedulable)
    assert not writes[-1].spec.unschedulable


@pytest.mark.parametrize(
    ("is_excused", "seeing_since", "expected"),
    [
        pytest.param(False, NOW - HOUR, Health.FAILED, id="watched throughout"),
        pytest.param(True, NOW - HOUR, Health.UNKNOWN, id="held"),
        pytest.param(False, None, Health.UNKNOWN, id="the cluster cannot be seen"),
        pytest.param(False, NOW - SECOND, Health.UNKNOWN, id="seen again a moment ago"),
    ],
)
def test_only_time_that_we_watched_counts_toward_the_timeout(is_excused, seeing_since, expected):
    record = NodeRecord(health=Health.UNKNOWN, ailing_seconds=590, ailing_checked_at=NOW - 10 * SECOND)
    facts = {"is_excused": is_excused, "is_quarantined": False, "seeing_since": seeing_since, "now": NOW}
    assert evaluate(making.node(ready="Unknown"), record, HealthPolicy(), **facts)[0].health is expected
