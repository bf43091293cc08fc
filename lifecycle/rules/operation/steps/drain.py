"""Emptying the node. The evictions themselves are decided in `rules.drain`."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model.marks import DrainState
from lifecycle.model.operation import Kind, Operation, Phase, Slot
from lifecycle.model.steps import (
    soonest,
)
from lifecycle.rules.operation.step import Again, Blocked, Context, Done, Halted, NodeState, Result, Step
from lifecycle.rules.operation.waiting import put_back
from lifecycle.rules.stalls import REPLACEMENT_FAILED
from lifecycle.rules.verdicts import Verdict, most_pressing


class Drain(Step):
    """Waits for pods to leave and volumes to detach."""

    phase, node = Phase.DRAINING, NodeState.DRAINED
    is_rechecked = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        operation, verdict = ctx.operation, ctx.own_verdict or most_pressing(ctx.verdicts)
        if is_emptied(operation, verdict):
            return Done(_timed(operation, ctx.now))
        if operation.kind is Kind.UPDATE and verdict.is_futile:
            # Pods that block are found again by each look at the node. A replacement can be judged only by trying.
            return put_back(operation, verdict.wait.message, needs_retry=verdict.wait.reason == REPLACEMENT_FAILED)
        if verdict.state is DrainState.TIMED_OUT and operation.kind is not Kind.DRAIN:
            return Halted(operation, f"its drain aborted. {verdict.wait.message}")
        if operation.kind is Kind.PRESERVE and verdict.wait.is_stuck:  # it could hold up its group until its expiry
            operation = replace(operation, slot=Slot.NONE)
        return Blocked(operation, verdict.wait)

    @classmethod
    def retry(cls, ctx: Context) -> Result:
        return Again(replace(ctx.operation, drain=replace(ctx.operation.drain, clocks={})))


def is_emptied(operation: Operation, verdict: Verdict) -> bool:
    """Pods on a silent node may still run. Only ending its machine, or keeping it aside, can go on regardless."""
    return verdict.state is DrainState.DRAINED or (
        verdict.is_given_up and operation.kind in (Kind.TERMINATE, Kind.PRESERVE)
    )


def _timed(operation: Operation, now: datetime) -> Operation:
    if operation.drained_at:
        return operation
    began = soonest(*(clock.started_at for clock in operation.drain.clocks.values())) or now
    return replace(operation, drained_at=now, drain_seconds=(now - began).total_seconds())
