"""Ending an operation that is no longer asked for."""

from datetime import datetime

from lifecycle.model import names
from lifecycle.model.operation import Kind, Operation, Phase, Plan
from lifecycle.model.steps import (
    Move,
)
from lifecycle.rules import phases
from lifecycle.rules.operation.plans import step_of, steps_before
from lifecycle.rules.operation.step import NodeState
from lifecycle.rules.standing import Standing


def can_cancel(standing: Standing, operation: Operation) -> bool:
    """Not past its commit point, and not once a termination has been announced."""
    step = step_of(operation)
    is_announced = standing.node.is_terminating or operation.phase is not Phase.STARTING
    is_terminating = operation.kind is Kind.TERMINATE and step.node is not NodeState.UNTOUCHED and is_announced
    return step.can_cancel and not is_terminating and not standing.is_committed(operation)


def cancel(operation: Operation, now: datetime, why: str, *, is_node_gone: bool = False) -> Move:
    """One that has drained its node has served, unless a provider call was still to come."""
    kinds = (Kind.DRAIN, Kind.PRESERVE, Kind.TERMINATE) if is_node_gone else (Kind.DRAIN, Kind.PRESERVE)
    has_served = operation.phase is Phase.DRAINED and operation.kind in kinds
    return phases.end(operation, Phase.SUCCEEDED if has_served else Phase.CANCELLED, now, why)


def reason_to_cancel(standing: Standing, operation: Operation) -> str:
    member, mark = standing.member, standing.mark_of(operation)
    was_marked = any(step.is_checkpoint for step in steps_before(operation)) or operation.plan is Plan.PUT_BACK
    if not can_cancel(standing, operation):
        is_released = not mark and names.DECLINED_AT in standing.node.annotations
        return (
            "released by hand"
            if is_released and operation.phase is not Phase.STARTING and (was_marked or operation.acted_at)
            else ""
        )
    if standing.was_uncordoned and (mark or was_marked):
        return "uncordoned by hand"
    if operation.kind is Kind.DRAIN:
        return "" if any(hold.asks_for_drain for hold in standing.holds) else "released by its last holder"
    if operation.phase is Phase.HALTED:  # it ends once its group knows why
        return ""
    if was_marked and not mark:
        return "released by hand"
    if (standing.group.name if standing.group else "") != operation.group:
        return "the node left its group"
    if member.want is not operation.action:
        return "no longer asked for"
    # A node that it has put back is skipped for that very reason, and its workloads must still recover.
    return "" if operation.plan is Plan.PUT_BACK and not standing.holds else member.skip
