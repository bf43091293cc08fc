"""Running an operation's present step, and acting on its result. Nothing else changes a step or a phase."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.effects import (
    Fetch,
    PostHalt,
    StepResult,
)
from lifecycle.model.groups import Halt, halt_key
from lifecycle.model.operation import Blocker, Operation, Phase
from lifecycle.rules.operation import phases
from lifecycle.rules.operation.cancel import can_cancel
from lifecycle.rules.operation.plans import PLANS, step_after, step_of, steps_before
from lifecycle.rules.operation.remedy import has_failed_harmlessly
from lifecycle.rules.operation.step import (
    Again,
    Blocked,
    Do,
    Done,
    End,
    Halted,
    NodeState,
    Step,
    StepAnswer,
    StepContext,
    Switch,
)


def guard(ctx: StepContext) -> StepResult | None:
    step = step_of(ctx.operation)
    return apply(ctx, step, answer) if (answer := step.guard(ctx)) else None


def advance(ctx: StepContext) -> StepResult:
    if ctx.operation.phase is Phase.HALTED:
        return _while_halted(ctx)
    step = step_of(ctx.operation)
    can_go_back = step.can_cancel and ctx.evaluation and not ctx.evaluation.is_committed(ctx.operation)
    for earlier in (one for one in steps_before(ctx.operation) if one.is_rechecked and can_go_back):
        if not isinstance(answer := earlier.run(ctx), Done):
            return apply(ctx, earlier, answer)
        ctx = replace(ctx, operation=answer.operation)
    return apply(ctx, step, step.run(ctx))


def apply(ctx: StepContext, step: type[Step], answer: StepAnswer) -> StepResult:
    now, operation = ctx.now, answer.operation
    match answer:
        case Do():
            return StepResult(operation, answer.effect)
        case Blocked() if (operation.step, operation.phase) != (step.__name__, step.phase):
            return StepResult(replace(_at(operation, step, now), phase=step.phase), Fetch.AGAIN)
        case Blocked(blocker=Blocker() as blocker):
            return phases.wait_for(operation, blocker, now, *answer.topics, until=answer.until)
        case Blocked():
            return StepResult(operation)
        case Halted() if has_failed_harmlessly(ctx, step):
            return phases.end(operation, Phase.FAILED, now, answer.cause)
        case Halted():
            halted = replace(operation, phase=Phase.HALTED, halt_cause=answer.cause, halt_is_posted=False)
            return StepResult(_at(halted, step, now), Fetch.AGAIN, why=answer.cause)
        case End():
            return phases.end(operation, answer.outcome, now, answer.why)
        case Again():
            return _enter(ctx, operation, step, "retried")
        case Switch():
            return _enter(ctx, replace(operation, plan=answer.plan), PLANS[answer.plan][0], answer.why)
        case Done():
            following = step_after(operation)
            return (
                _enter(ctx, operation, following, answer.why)
                if following
                else phases.end(operation, Phase.SUCCEEDED, now, answer.why)
            )


def _at(operation: Operation, step: type[Step], now: datetime) -> Operation:
    since = operation.step_since if operation.step == step.__name__ else now
    return replace(operation, step=step.__name__, step_since=since, blocker=None, waiting_since=None)


def _enter(ctx: StepContext, operation: Operation, step: type[Step], why: str) -> StepResult:
    phase = operation.phase if step.is_quiet and operation.phase is not Phase.HALTED else step.phase
    entered = replace(_at(operation, step, ctx.now), phase=phase, step_since=ctx.now)
    # A step that changes neither the node nor the phase is run at once, which spares looking at the node anew.
    is_alike = (step.is_quiet and step.node is NodeState.DRAINED) or step.node is step_of(ctx.operation).node
    if (
        phase is not ctx.operation.phase
        or step.is_checkpoint
        or not is_alike
        or (step.can_cancel and not ctx.evaluation)
    ):
        return StepResult(entered, Fetch.AGAIN, why=why)
    result = apply(ctx := replace(ctx, operation=entered), step, step.run(ctx))
    return replace(result, why=result.why or why)


def _while_halted(ctx: StepContext) -> StepResult:
    """The halt is kept on the group, and a person clears it there."""
    operation, group, step = ctx.operation, ctx.group, step_of(ctx.operation)
    if group and not operation.halt_is_posted:
        return StepResult(
            operation, PostHalt(group, Halt(operation.node_name, operation.halt_cause[:1000], operation.id))
        )
    if (ctx.evaluation is None and step.can_cancel) or (ctx.evaluation and can_cancel(ctx.evaluation, operation)):
        return phases.end(operation, Phase.FAILED, ctx.now, operation.halt_cause)
    if group is None or halt_key(operation.node_name) not in group.resource.annotations:
        return (
            apply(ctx, step, step.retry(ctx))
            if ctx.snapshot.policies_are_fresh
            else StepResult(operation, Fetch.POLICIES)
        )
    late = step.run(ctx) if step.runs_while_halted else Blocked(operation, None)
    if not isinstance(late, Blocked | Halted):
        return apply(ctx, step, late)
    topics, until = (late.topics, late.until) if isinstance(late, Blocked) else ((), None)
    blocker = Blocker("Halted", f"{operation.halt_cause}. `nodelife retry {operation.node_name}` goes on", True)
    return phases.wait_for(operation, blocker, ctx.now, work.POLICIES, *topics, until=until)
