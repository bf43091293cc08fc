"""The time in which a new or updated node proves itself."""

from datetime import timedelta

from lifecycle.model import work
from lifecycle.model.effects import (
    Fetch,
)
from lifecycle.model.operation import Blocker, Kind, Phase
from lifecycle.model.text import format_rfc3339, join_truncated
from lifecycle.rules.health import checks
from lifecycle.rules.operation.step import Blocked, Do, Done, Halted, NodeState, Step, StepAnswer, StepContext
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
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation, group, since = ctx.operation, ctx.group, ctx.operation.step_since or ctx.now
        seconds = 0 if operation.kind is Kind.TERMINATE else ctx.rollout.min_ready_seconds
        if seconds and group:
            if operation.replacement_uid and ctx.snapshot.replacement_candidates is None:
                return Do(operation, Fetch.REPLACEMENT_CANDIDATES)
            node = replacement_of(ctx) if operation.replacement_uid else ctx.snapshot.node
            if node is None and operation.replacement_uid:
                return Halted(operation, "the new Node was deleted within minReadySeconds")
            if node and (ailing := checks.failing_conditions(node, group.spec.health)):
                return Halted(
                    operation, f"{node.name} did not stay healthy for minReadySeconds: {join_truncated(ailing)}"
                )
        if ctx.now < (until := since + timedelta(seconds=seconds)):
            blocker = Blocker("MinReady", f"Waiting until {format_rfc3339(until)} for it to stay healthy")
            return Blocked(
                operation, blocker, (work.members_of(operation.group),) if operation.replacement_uid else (), until
            )
        # Until it gets traffic, the next node must not leave the load balancers.
        return await_load_balancers(ctx, since, "take it in") or Done(operation)

    @classmethod
    def retry(cls, ctx: StepContext) -> StepAnswer:
        return AwaitReplacement.retry(ctx)


class AwaitSurgeMinReady(AwaitMinReady):
    """The same for a surge node, which adds its slot only afterwards."""

    node = NodeState.MARKED
    is_checkpoint = True
    cordons_while_halted = False
