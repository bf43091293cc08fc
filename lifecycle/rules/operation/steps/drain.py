"""Emptying the node. The evictions themselves are decided in `rules.drain`."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model.effects import (
    soonest,
)
from lifecycle.model.marks import DrainState
from lifecycle.model.operation import Kind, Operation, Phase, Slot
from lifecycle.rules.drain.stalls import REPLACEMENT_FAILED
from lifecycle.rules.drain.status import DrainStatus, most_pressing
from lifecycle.rules.health.remedies import needs_no_drain
from lifecycle.rules.operation.providers import provider_of
from lifecycle.rules.operation.step import Again, Blocked, Done, Halted, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.waiting import put_back


class Drain(Step):
    """Waits for pods to leave and volumes to detach."""

    phase, node = Phase.DRAINING, NodeState.DRAINED
    is_rechecked = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        if leaves_its_pods(ctx):
            return Done(_timed(ctx.operation, ctx.now))
        operation, status = ctx.operation, ctx.own_status or most_pressing(ctx.statuses)
        if is_emptied(operation, status):
            return Done(_timed(operation, ctx.now))
        if operation.kind is Kind.UPDATE and status.is_futile:
            # Pods that block are found again by each look at the node. A replacement can be judged only by trying.
            return put_back(operation, status.blocker.message, needs_retry=status.blocker.reason == REPLACEMENT_FAILED)
        if status.state is DrainState.TIMED_OUT and operation.kind is not Kind.DRAIN:
            return Halted(operation, f"its drain aborted. {status.blocker.message}")
        if not operation.kind.ends_with_a_provider and status.blocker.is_stuck:  # it could hold up its group for days
            operation = replace(operation, slot=Slot.NONE)
        return Blocked(operation, status.blocker)

    @classmethod
    def retry(cls, ctx: StepContext) -> StepAnswer:
        return Again(replace(ctx.operation, drain=replace(ctx.operation.drain, clocks={})))


def leaves_its_pods(ctx: StepContext) -> bool:
    operation = ctx.operation
    return needs_no_drain(
        ctx.present.node, operation.action, operation.provider or provider_of(ctx.group, operation.action)
    )


def is_emptied(operation: Operation, status: DrainStatus) -> bool:
    return status.state is DrainState.DRAINED or (status.is_given_up and operation.can_leave_pods_behind)


def _timed(operation: Operation, now: datetime) -> Operation:
    if operation.drained_at:
        return operation
    began = soonest(*(clock.started_at for clock in operation.drain.clocks.values())) or now
    return replace(operation, drained_at=now, drain_seconds=(now - began).total_seconds())
