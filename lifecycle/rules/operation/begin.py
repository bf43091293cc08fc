"""The operations that a node's own pass begins: a person's drain, and one that was lost with its database."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import rule
from lifecycle.model.marks import OperationMark
from lifecycle.model.operation import Call, Kind, Operation, Phase, Plan, Slot
from lifecycle.model.policy import Rollout
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.text import duration
from lifecycle.rules.node.evaluate import NodeEvaluation
from lifecycle.rules.operation import phases
from lifecycle.rules.operation.plans import PLANS, step_after_commit, step_of
from lifecycle.rules.operation.providers import target_of
from lifecycle.rules.operation.step import NodeState
from lifecycle.rules.operation.steps.commit import committed


def begin_drain(evaluation: NodeEvaluation, now: datetime) -> Operation | None:
    node, group = evaluation.node, evaluation.group.name if evaluation.group else ""
    if (hold := next((hold for hold in evaluation.holds if hold.asks_for_drain), None)) is None:
        return None
    new_id, first = phases.new_id(node.uid, Kind.DRAIN, now), PLANS[Plan.DRAIN][0].__name__
    return Operation(new_id, Kind.DRAIN, node.name, node.uid, group, hold.actor, now, Plan.DRAIN, first)


def with_present_holder(operation: Operation, evaluation: NodeEvaluation) -> Operation:
    """A drain is its first holder's until they let go, and then the next one's."""
    actors = [hold.actor for hold in evaluation.holds if hold.asks_for_drain]
    if operation.kind is not Kind.DRAIN or not actors or operation.actor in actors:
        return operation
    return replace(operation, actor=next((one for one in actors if one.name == operation.actor.name), actors[0]))


def orphaned_mark(snapshot: NodeSnapshot, evaluation: NodeEvaluation) -> OperationMark | None:
    """The mark of an operation that cannot be cancelled, and that this database never had."""
    mark = evaluation.marks.operation
    if mark is None or mark.id != snapshot.unknown_operation:
        return None
    is_terminating = mark.kind is Kind.TERMINATE and evaluation.node.is_terminating
    return mark if mark.committed_at or is_terminating or not step_of(mark).can_cancel else None


def adopt(snapshot: NodeSnapshot, evaluation: NodeEvaluation, mark: OperationMark) -> Operation:
    """It keeps its id, so its provider sees a repeat of the same request."""
    node, group, now = evaluation.node, snapshot.group_named(mark.group), snapshot.now
    step = step_after_commit(mark.plan) if mark.committed_at and step_of(mark).can_cancel else step_of(mark)
    operation = Operation(
        mark.id,
        mark.kind,
        node.name,
        node.uid,
        mark.group,
        rule("recovery", "taken up from the marks on the node"),
        now,
        mark.plan,
        step.__name__,
        mark.action,
        mark.rollout,
        Slot.NONE if step.node is NodeState.MARKED else Slot.HELD,
        step.phase,
        now,
        zone=node.labels.get(names.ZONE, ""),
        is_control_plane=node.is_control_plane,
        termination_reason=mark.reason,
        follows_deletion=node.is_deleting,
        drift_reasons=() if step.node is NodeState.RETURNED else evaluation.causes_for(mark.kind),
        surged_at=mark.surged_at,
        target=target_of(node, node.boot_id) if mark.surged_at else None,
        before=mark.before,
        call=Call(mark.attempt),
        replacement_uid=evaluation.marks.surge_node if mark.surged_at and step.phase is Phase.SETTLING else None,
    )
    operation = committed(operation, evaluation, mark) if mark.committed_at else operation
    operation = replace(
        operation, return_by=now + duration((group.spec.rollout if group else Rollout()).return_timeout)
    )
    halt = next((halt for halt in (group.halts if group else ()) if halt.operation == mark.id), None)
    return replace(operation, phase=Phase.HALTED, halt_cause=halt.cause, halt_is_posted=True) if halt else operation
