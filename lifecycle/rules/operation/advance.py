"""Running an operation's present step, and acting on its result. Nothing else changes a step or a phase."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.groups import Halt, halt_key
from lifecycle.model.operation import Operation, Phase, Wait
from lifecycle.model.steps import (
    Look,
    Move,
    PostHalt,
)
from lifecycle.rules import phases
from lifecycle.rules.operation.cancel import can_cancel
from lifecycle.rules.operation.plans import PLANS, step_after, step_of, steps_before
from lifecycle.rules.operation.step import (
    Again,
    Blocked,
    Context,
    Do,
    Done,
    End,
    Halted,
    NodeState,
    Result,
    Step,
    Switch,
)


def advance(ctx: Context) -> Move:
    if ctx.operation.phase is Phase.HALTED:
        return _while_halted(ctx)
    step = step_of(ctx.operation)
    can_go_back = step.can_cancel and ctx.standing and not ctx.standing.is_committed(ctx.operation)
    for earlier in (one for one in steps_before(ctx.operation) if one.is_rechecked and can_go_back):
        if not isinstance(result := earlier.run(ctx), Done):
            return apply(ctx, earlier, result)
        ctx = replace(ctx, operation=result.operation)
    return apply(ctx, step, step.run(ctx))


def apply(ctx: Context, step: type[Step], result: Result) -> Move:
    now, operation = ctx.now, result.operation
    match result:
        case Do():
            return Move(operation, result.effect)
        case Blocked() if (operation.step, operation.phase) != (step.__name__, step.phase):
            return Move(replace(_at(operation, step, now), phase=step.phase), Look.AGAIN)
        case Blocked(wait=Wait() as wait):
            return phases.wait_for(operation, wait, now, *result.topics, until=result.until)
        case Blocked():
            return Move(operation)
        case Halted():
            halted = replace(operation, phase=Phase.HALTED, halt_cause=result.cause, halt_is_posted=False)
            return Move(_at(halted, step, now), Look.AGAIN, why=result.cause)
        case End():
            return phases.end(operation, result.outcome, now, result.why)
        case Again():
            return _enter(ctx, operation, step, "retried")
        case Switch():
            return _enter(ctx, replace(operation, plan=result.plan), PLANS[result.plan][0], result.why)
        case Done():
            following = step_after(operation)
            return (
                _enter(ctx, operation, following, result.why)
                if following
                else phases.end(operation, Phase.SUCCEEDED, now, result.why)
            )


def _at(operation: Operation, step: type[Step], now: datetime) -> Operation:
    since = operation.step_since if operation.step == step.__name__ else now
    return replace(operation, step=step.__name__, step_since=since, wait=None, waiting_since=None)


def _enter(ctx: Context, operation: Operation, step: type[Step], why: str) -> Move:
    phase = operation.phase if step.is_quiet and operation.phase is not Phase.HALTED else step.phase
    entered = replace(_at(operation, step, ctx.now), phase=phase, step_since=ctx.now)
    # A step that changes neither the node nor the phase is run at once, which spares looking at the node anew.
    is_alike = (step.is_quiet and step.node is NodeState.DRAINED) or step.node is step_of(ctx.operation).node
    if phase is not ctx.operation.phase or step.is_checkpoint or not is_alike or (step.can_cancel and not ctx.standing):
        return Move(entered, Look.AGAIN, why=why)
    move = apply(ctx := replace(ctx, operation=entered), step, step.run(ctx))
    return replace(move, why=move.why or why)


def _while_halted(ctx: Context) -> Move:
    """The halt is kept on the group, and a person clears it there."""
    operation, group, step = ctx.operation, ctx.group, step_of(ctx.operation)
    if group and not operation.halt_is_posted:
        return Move(operation, PostHalt(group, Halt(operation.node_name, operation.halt_cause[:1000], operation.id)))
    if (ctx.standing is None and step.can_cancel) or (ctx.standing and can_cancel(ctx.standing, operation)):
        return phases.end(operation, Phase.FAILED, ctx.now, operation.halt_cause)
    if group is None or halt_key(operation.node_name) not in group.resource.annotations:
        return apply(ctx, step, step.retry(ctx)) if ctx.snapshot.policies_are_fresh else Move(operation, Look.POLICIES)
    late = step.run(ctx) if step.runs_while_halted else Blocked(operation, None)
    if not isinstance(late, Blocked | Halted):
        return apply(ctx, step, late)
    topics, until = (late.topics, late.until) if isinstance(late, Blocked) else ((), None)
    wait = Wait("Halted", f"{operation.halt_cause}. `nodelife retry {operation.node_name}` goes on", True)
    return phases.wait_for(operation, wait, ctx.now, work.POLICIES, *topics, until=until)
