"""Ending an operation that is no longer asked for."""

from datetime import datetime

from lifecycle.model import names
from lifecycle.model.effects import (
    StepResult,
)
from lifecycle.model.neighbours import Doing
from lifecycle.model.operation import Kind, Operation, Phase, Plan
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.rules.node import gone
from lifecycle.rules.node.evaluate import NodeEvaluation
from lifecycle.rules.operation import phases
from lifecycle.rules.operation.plans import step_of, steps_before
from lifecycle.rules.operation.providers import provider_of
from lifecycle.rules.operation.step import NodeState


def can_cancel(evaluation: NodeEvaluation, operation: Operation) -> bool:
    """Not past its commit point, and not once a termination has been announced."""
    step = step_of(operation)
    is_announced = evaluation.node.is_terminating or operation.phase is not Phase.STARTING
    is_terminating = operation.kind is Kind.TERMINATE and step.node is not NodeState.UNTOUCHED and is_announced
    return step.can_cancel and not is_terminating and not evaluation.is_committed(operation)


def cancel(operation: Operation, now: datetime, why: str, *, is_lost: bool = False) -> StepResult:
    """One that has drained its node has served, unless a provider call was still to come.

    `is_lost` means that the node was to be kept, and a neighbour is taking it.
    """
    if operation.kind.ends_with_a_provider:
        return phases.end(operation, Phase.CANCELLED, now, why)
    served = Phase.SUCCEEDED if operation.phase in (Phase.CORDONED, Phase.DRAINED) else Phase.CANCELLED
    return phases.end(operation, Phase.FAILED if is_lost else served, now, why)


def end_with_its_node(snapshot: NodeSnapshot, operation: Operation) -> StepResult:
    """The Node went before the commit point. Its hooks went with it, so its machine is not ours to end any more."""
    now, remover = snapshot.now, gone.remover_of(snapshot)
    why = gone.how_it_went(remover)
    if operation.kind is not Kind.TERMINATE or operation.phase is Phase.STARTING:
        return cancel(operation, now, why, is_lost=bool(snapshot.record.kept_for and remover))
    if not provider_of(snapshot.group_of(operation), operation.action) or operation.follows_deletion:
        return phases.end(operation, Phase.SUCCEEDED if operation.phase is Phase.DRAINED else Phase.CANCELLED, now, why)
    if remover is None or remover.doing is not Doing.REMOVING:
        return phases.end(operation, Phase.FAILED, now, f"{why} before the provider was asked to end its machine")
    if operation.termination_reason != names.SCALE_DOWN:
        return phases.end(operation, Phase.CANCELLED, now, f"{why}, which has ended its machine")
    outcome, why = gone.scale_down_outcome(remover)
    return phases.end(operation, outcome, now, why)


def reason_to_cancel(evaluation: NodeEvaluation, operation: Operation) -> str:
    record, mark = evaluation.record, evaluation.mark_of(operation)
    was_marked = any(step.is_checkpoint for step in steps_before(operation)) or operation.plan is Plan.PUT_BACK
    if not can_cancel(evaluation, operation):
        is_released = not mark and names.DECLINED_AT in evaluation.node.annotations
        return (
            "released by hand"
            if is_released and operation.phase is not Phase.STARTING and (was_marked or operation.committed_at)
            else ""
        )
    if evaluation.was_uncordoned and (mark or was_marked):
        return "uncordoned by hand"
    if operation.kind is Kind.DRAIN:
        return "" if any(hold.asks_for_drain for hold in evaluation.holds) else "released by its last holder"
    if operation.phase is Phase.HALTED:  # it ends once its group knows why
        return ""
    if was_marked and not mark:
        return "released by hand"
    if (evaluation.group.name if evaluation.group else "") != operation.group:
        return "the node left its group"
    match = evaluation.triggers.isolating
    if mark and match and match.action is operation.action is not record.action and not evaluation.is_being_removed:
        return ""  # it goes on until what is asked for next has its turn
    if record.action is not operation.action:
        return "no longer asked for"
    # A node that it has put back is skipped for that very reason, and its workloads must still recover.
    return "" if operation.plan is Plan.PUT_BACK and not evaluation.holds else record.skip
