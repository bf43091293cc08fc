"""The same Node, after its machine has booted."""

from collections.abc import Iterable
from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.objects import Node
from lifecycle.model.operation import Phase, Plan, Wait
from lifecycle.model.steps import (
    Look,
)
from lifecycle.model.workloads import Pod
from lifecycle.rules import freshness, node_return, phases
from lifecycle.rules.operation.step import Blocked, Context, Do, Done, Halted, NodeState, Result, Step, Switch
from lifecycle.rules.operation.waiting import (
    within_return_timeout,
)
from lifecycle.rules.ownership import without_none

JOB_REPORT_TIME = timedelta(seconds=10)


class AwaitReturn(Step):
    """Waits for a new boot ID, and for the node to be fit for pods."""

    phase, node = Phase.RETURNING, NodeState.CORDONED
    can_cancel = False
    is_checkpoint = runs_while_halted = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        snapshot, operation, node = ctx.snapshot, ctx.operation, ctx.snapshot.node
        if node is None or node.is_deleting:  # a provider that replaces a machine deletes its Node
            return Switch(
                operation, Plan.NODE_GONE, "the Node is gone" if node is None else "the Node is being deleted"
            )
        if not ctx.has_rebooted:
            return not_back(ctx, Wait("Reboot", "Waiting for a new boot, or for the Node to go"))
        if snapshot.contents is None:
            return Do(operation, Look.CONTENTS)
        trouble = node_return.trouble(node, snapshot.contents.pods, ctx.group, operation.before, snapshot.daemon_sets)
        if isinstance(trouble, Look):
            return Do(operation, trouble)
        if trouble:
            return not_back(ctx, Wait("NodeReady", f"Waiting for {trouble}"), work.pods_on(node.name))
        if blocked := _await_the_job(ctx, node, snapshot.contents.pods):
            return blocked
        updated = without_none({**node.annotations, **freshness.annotations_after_update(node, operation)})
        if cause := same_cause(ctx, replace(node, metadata=replace(node.metadata, annotations=updated))):
            return Halted(operation, f"still out of date on its return: {cause}")
        return Done(operation, "it is back")


def not_back(ctx: Context, wait: Wait, *topics: str) -> Result:
    cause = f"not back within returnTimeout. {wait.message}"
    return within_return_timeout(ctx, Blocked(ctx.operation, wait, topics), cause)


def same_cause(ctx: Context, node: Node) -> str:
    causes = freshness.causes_of(node, ctx.group, ctx.now) if ctx.group else {}
    return next((line for key, line in causes.items() if key in ctx.operation.causes), "")


def _await_the_job(ctx: Context, node: Node, pods: Iterable[Pod]) -> Blocked | None:
    """A Job that has not finished is deleted before the uncordon, and its log with it, so the kubelet gets a moment."""
    name = node.annotations.get(names.LAST_JOB)
    if not name or all(pod.is_finished for pod in pods if pod.labels.get(names.JOB_NAME) == name):
        return None
    wait = Wait("Job", f"Waiting for the kubelet to report how Job {name} ended")
    until = phases.waiting_since(ctx.operation, wait, ctx.now) + JOB_REPORT_TIME
    is_waiting = ctx.now < until and ctx.operation.phase is not Phase.HALTED
    return Blocked(ctx.operation, wait, (work.pods_on(node.name),), until) if is_waiting else None
