"""Undoing our changes to a node from its marks alone, with no database."""

from datetime import datetime

from lifecycle.model import names
from lifecycle.model.effects import WriteNode
from lifecycle.model.formats import UnreadableError
from lifecycle.model.holds import HOLD_PREFIXES
from lifecycle.model.marks import NO_MARKS, marks_to_show, read_marks, with_marks
from lifecycle.model.objects import Condition, Node
from lifecycle.model.operation import Kind, Plan
from lifecycle.rules.audit import node_diff
from lifecycle.rules.health.preservation import Preserve
from lifecycle.rules.node import conditions
from lifecycle.rules.node.ownership import DesiredNodeState, apply


def reason_to_refuse(node: Node) -> str:
    try:
        operation = read_marks(node).operation
    except UnreadableError:
        return "its marks cannot be read, so what they record would be lost"
    if _may_be_off(node):
        return "it is being fenced, so its machine may be switched off, and nothing would switch it on again"
    if operation and operation.committed_at:
        return f"the provider has been asked to {operation.kind} it, and may do so at any moment"
    return "its termination has begun" if operation and operation.kind is Kind.TERMINATE and node.is_terminating else ""


def _may_be_off(node: Node) -> bool:
    operation = marks_to_show(node).operation
    if operation is None or operation.plan is not Plan.FENCE:
        return False
    return operation.committed_at is not None and node.boot_id == operation.boot_id


def next_write(node: Node, now: datetime, *, purge: bool) -> WriteNode | None:
    """The conditions go first and the marks last, so that a release that was cut short can be run again."""
    if names.MARKS in node.annotations and marks_to_show(node) == NO_MARKS:  # nothing proves what else is ours
        return WriteNode(with_marks(node, NO_MARKS))
    reported = conditions.reported(node, _conditions(node, purge), {}, now)
    if reported != node:
        return WriteNode(reported, is_status=True)
    desired = apply(node, DesiredNodeState(annotations=_annotations(node, now, purge)))
    return WriteNode(desired) if desired != node else None


def _conditions(node: Node, purge: bool) -> conditions.Wanted:
    wanted: dict[str, Condition | None] = {**conditions.of_release(node), **conditions.of_no_maintenance(node)}
    if purge:
        return {kind: None for kind in names.NODE_CONDITIONS if conditions.is_ours(node, kind)}
    if (operation := read_marks(node).operation) and operation.kind is Kind.TERMINATE and node.is_terminating:
        wanted[names.TERMINATING] = conditions.condition(
            names.TERMINATING, False, conditions.RELEASED, "Released by hand"
        )
    return wanted


def _annotations(node: Node, now: datetime, purge: bool) -> dict[str, str | None]:
    if purge:
        is_auto = node.annotations.get(names.PRESERVE) == Preserve.AUTO
        ours = (key for key in node.annotations if node_diff.is_ours(key) or (key == names.PRESERVE and is_auto))
        return {key: None for key in ours if key != names.CHANGED_BY}
    changes: dict[str, str | None] = {key: None for key in node.annotations if key.startswith(HOLD_PREFIXES)}
    changes |= {names.WAITING: None, names.FAILED: None}
    if (operation := read_marks(node).operation) and operation.kind is not Kind.DRAIN:
        changes[names.DECLINED_AT] = now.isoformat()  # so that the service, once back, does not begin it again
        if operation.kind is Kind.TERMINATE:
            changes[names.TERMINATE] = None
    return changes


def in_words(before: Node, after: Node) -> list[str]:
    words = {
        "cordon": "uncordoned",
        "condition": "conditions reset",
        "taint": "taint lifted",
        "finalizer": "finalizer removed",
    }
    changed = node_diff.difference(node_diff.audited_fields_of(before), node_diff.audited_fields_of(after))
    said = [words[kind] for key in changed if (kind := key.partition("/")[0]) in words]
    holders = [key.rpartition("/")[2] for key in changed if key.removeprefix("annotation/").startswith(HOLD_PREFIXES)]
    said += ["its machine may be switched off, so switch it on yourself"] * (
        _may_be_off(before) and not _may_be_off(after)
    )
    return [*said, *(f"hold of {holder} removed" for holder in holders)] or ["marks removed"]
