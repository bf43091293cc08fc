"""The time in which a new or updated node proves itself."""

from datetime import timedelta

from lifecycle.model import work
from lifecycle.model.operation import Kind, Phase, Wait
from lifecycle.model.steps import (
    Look,
)
from lifecycle.model.text import some, stamp
from lifecycle.rules import health
from lifecycle.rules.operation.step import Blocked, Context, Do, Done, Halted, NodeState, Result, Step
from lifecycle.rules.operation.steps.await_replacement import AwaitReplacement, replacement_of
from lifecycle.rules.operation.waiting import (
    await_load_balancers,
)


class AwaitMinReady(Step):
    """Waits for the node to stay healthy for minReadySeconds, and for load balancers to take it in."""

    phase, node = Phase.SETTLING, NodeState.RETURNED
    can_cancel = False
    cordons_while_halted = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        operation, group, since = ctx.operation, ctx.group, ctx.operation.step_since or ctx.now
        seconds = 0 if operation.kind is Kind.TERMINATE else ctx.rollout.min_ready_seconds
        if seconds and group:
            if operation.replacement_uid and ctx.snapshot.newcomers is None:
                return Do(operation, Look.NEWCOMERS)
            node = replacement_of(ctx) if operation.replacement_uid else ctx.snapshot.node
            if node is None and operation.replacement_uid:
                return Halted(operation, "the new Node was deleted within minReadySeconds")
            if node and (ailing := health.ailments(node, group.spec.health)):
                return Halted(operation, f"{node.name} did not stay healthy for minReadySeconds: {some(ailing)}")
        if ctx.now < (until := since + timedelta(seconds=seconds)):
            wait = Wait("MinReady", f"Waiting until {stamp(until)} for it to stay healthy")
            return Blocked(
                operation, wait, (work.members_of(operation.group),) if operation.replacement_uid else (), until
            )
        # Until it gets traffic, the next node must not leave the load balancers.
        return await_load_balancers(ctx, since, "take it in") or Done(operation)

    @classmethod
    def retry(cls, ctx: Context) -> Result:
        return AwaitReplacement.retry(ctx)


class AwaitSurgeMinReady(AwaitMinReady):
    """The same for a surge node, which adds its slot only afterwards."""

    node = NodeState.MARKED
    is_checkpoint = True
    cordons_while_halted = False
