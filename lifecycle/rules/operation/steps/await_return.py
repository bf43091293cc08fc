"""The same Node, after its machine has booted or been updated in place."""

from collections.abc import Iterable
from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.effects import (
    Fetch,
)
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, Phase
from lifecycle.model.text import duration
from lifecycle.model.workloads import Pod
from lifecycle.rules.node.ownership import without_none
from lifecycle.rules.operation import node_return, phases
from lifecycle.rules.operation.step import Blocked, Do, Done, Halted, NodeState, Step, StepAnswer, StepContext, Switch
from lifecycle.rules.operation.steps.call_provider import updates_in_place
from lifecycle.rules.operation.waiting import (
    within_return_timeout,
)
from lifecycle.rules.rollout import drift, reboot_check
from lifecycle.rules.triggers import matching

JOB_REPORT_TIME = timedelta(seconds=10)


class AwaitReturn(Step):
    """Waits for a new boot ID, unless the update is in place, and for the node to be fit for pods."""

    phase, node = Phase.RETURNING, NodeState.CORDONED
    can_cancel = False
    is_checkpoint = runs_while_halted = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        snapshot, operation, node = ctx.snapshot, ctx.operation, ctx.snapshot.node
        if node is None or node.is_deleting:  # a provider that replaces a machine deletes its Node
            return Switch(
                operation,
                operation.plan_without_its_node,
                "the Node is gone" if node is None else "the Node is being deleted",
            )
        is_in_place = updates_in_place(ctx)
        if not ctx.has_rebooted and not is_in_place:
            return not_back(ctx, Blocker("Reboot", "Waiting for a new boot, or for the Node to go"))
        if snapshot.node_workloads is None:
            return Do(operation, Fetch.NODE_WORKLOADS)
        before = operation.before and (operation.before if ctx.has_rebooted else replace(operation.before, runs={}))
        trouble = node_return.trouble(node, snapshot.node_workloads.pods, ctx.group, before, snapshot.daemon_sets)
        if isinstance(trouble, Fetch):
            return Do(operation, trouble)
        if trouble:
            return not_back(ctx, Blocker("NodeReady", f"Waiting for {trouble}"), work.pods_on(node.name))
        if blocked := _await_the_job(ctx, node, snapshot.node_workloads.pods):
            return blocked
        updated = without_none({**node.annotations, **drift.annotations_after_update(node, operation)})
        if cause := same_cause(ctx, replace(node, metadata=replace(node.metadata, annotations=updated))):
            # Its kubelet, or whatever has set a trigger's condition, may have yet to start again.
            if is_in_place or any(key.startswith(names.TRIGGER_PREFIX) for key in operation.drift_reasons):
                return not_back(ctx, Blocker("UpToDate", f"Waiting for it to be up to date: {cause}"), work.POLICIES)
            return Halted(operation, f"still out of date on its return: {cause}")
        if reboot_check.CAUSE in operation.drift_reasons and (doubt := reboot_check.doubt(node, ctx.group)):
            return not_back(ctx, Blocker("RebootCheck", f"Waiting, as {doubt}"), work.POLICIES)
        return Done(operation, "it is back")


def not_back(ctx: StepContext, blocker: Blocker, *topics: str) -> StepAnswer:
    cause = f"not back within returnTimeout. {blocker.message}"
    return_by = ctx.operation.return_by or ctx.now + duration(ctx.rollout.return_timeout)  # if no provider was asked
    ctx = replace(ctx, operation=replace(ctx.operation, return_by=return_by))
    return within_return_timeout(ctx, Blocked(ctx.operation, blocker, topics), cause)


def same_cause(ctx: StepContext, node: Node) -> str:
    if (group := ctx.group) is None:
        return ""
    drift_reasons = drift.drift_reasons_of(node, group, ctx.now) | matching.causes_on(node, group, ctx.now)
    return next((line for key, line in drift_reasons.items() if key in ctx.operation.drift_reasons), "")


def _await_the_job(ctx: StepContext, node: Node, pods: Iterable[Pod]) -> Blocked | None:
    """A Job that has not finished is deleted before the uncordon, and its log with it, so the kubelet gets a moment."""
    name = node.annotations.get(names.LAST_JOB)
    if not name or all(pod.is_finished for pod in pods if pod.labels.get(names.JOB_NAME) == name):
        return None
    blocker = Blocker("Job", f"Waiting for the kubelet to report how Job {name} ended")
    until = phases.waiting_since(ctx.operation, blocker, ctx.now) + JOB_REPORT_TIME
    is_waiting = ctx.now < until and ctx.operation.phase is not Phase.HALTED
    return Blocked(ctx.operation, blocker, (work.pods_on(node.name),), until) if is_waiting else None
