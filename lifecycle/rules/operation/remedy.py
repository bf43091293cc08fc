"""When a remedy that has not worked gives way to the next, where any other operation would halt its group."""

from lifecycle.model.operation import Health, Kind, Phase
from lifecycle.model.policy import Remedy
from lifecycle.model.provider import Outcome
from lifecycle.rules.operation.step import Step, StepContext
from lifecycle.rules.operation.steps.call_provider import provider_in_use


def has_failed_harmlessly(ctx: StepContext, step: type[Step]) -> bool:
    """The node is no worse off than before, and no request can still strike it once it is back in service."""
    if ctx.operation.kind is not Kind.REPAIR or step.phase not in (Phase.ACTING, Phase.RETURNING):
        return False
    if ctx.evaluation is None or ctx.evaluation.record.health is not Health.FAILED:
        return False
    is_left_off = ctx.evaluation.marks.fenced and step.phase is Phase.ACTING
    is_replaced_next = ctx.group is not None and Remedy.REPLACE in ctx.group.spec.health.remediation
    return not is_left_off and (is_replaced_next or not _may_hold_a_request(ctx))


def _may_hold_a_request(ctx: StepContext) -> bool:
    call, provider = ctx.operation.call, provider_in_use(ctx)
    is_open = call.outcome in (Outcome.WORKING, Outcome.RETRY) and not call.is_undelivered
    return is_open and not (provider and provider.capabilities.can_withdraw)
