"""The commit point: the last moment at which an operation can be called off."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.effects import (
    Fetch,
    FetchWorkloads,
    WriteNode,
)
from lifecycle.model.groups import Group
from lifecycle.model.holds import options_from
from lifecycle.model.marks import OperationMark, with_marks
from lifecycle.model.operation import Blocker, Kind, Operation, Phase, Plan
from lifecycle.model.workloads import NodeWorkloads
from lifecycle.rules.drain import dips
from lifecycle.rules.drain.pod_filters import decide_pods
from lifecycle.rules.drain.status import summary
from lifecycle.rules.neighbours.table import keeper_of
from lifecycle.rules.node import machine
from lifecycle.rules.node.evaluate import NodeEvaluation
from lifecycle.rules.operation import local_volumes, node_return
from lifecycle.rules.operation.providers import provider_of, target_of
from lifecycle.rules.operation.recovery import with_ready_before
from lifecycle.rules.operation.step import Blocked, Do, Done, NodeState, Step, StepAnswer, StepContext, Switch
from lifecycle.rules.operation.waiting import await_safety, census_of, patiently, put_back
from lifecycle.rules.rollout import slots

NO_PROVIDER = Blocker(
    "NoProvider", "Drained, and no provider can end this machine: switch it off, then delete the Node", True
)


class Commit(Step):
    """Waits for a provider and the safety checks. It then marks the Node, unless that has changed since."""

    phase, node = Phase.DRAINED, NodeState.DRAINED

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        snapshot, operation, evaluation, group = ctx.snapshot, ctx.operation, ctx.present, ctx.group
        node, mark = evaluation.node, evaluation.mark_of(operation)
        assert mark is not None, "the marks are written before a step runs"
        if mark.committed_at:
            return Done(committed(operation, evaluation, mark))
        if evaluation.is_being_removed:  # two controllers would resize the pool for one machine
            return patiently(ctx, Blocker("Neighbour", f"Waiting, as {evaluation.record.neighbour}"))
        if group is None or (provider := provider_of(group, operation.action)) is None:
            if node.is_deleting:
                return Switch(operation, Plan.NO_PROVIDER, "no provider ends the machine; letting the deletion go on")
            return Blocked(operation, NO_PROVIDER, (work.POLICIES,))
        if answer := await_safety(ctx, max_age=timedelta()) or _mind_local_volumes(ctx, group):
            return answer
        if (plan := _plan_by_now(ctx)) is not operation.plan:
            return Do(replace(operation, plan=plan), Fetch.AGAIN)
        if reading := machine.last_reading(snapshot, node, provider):
            return Do(operation, reading)
        if snapshot.node_workloads is None or not snapshot.is_confirmed:
            return Do(operation, Fetch.CONFIRMATION)
        if answer := _mind_the_pods_that_stay(ctx, group, snapshot.node_workloads):
            return answer
        before = node_return.before_of(node, snapshot.node_workloads.pods, operation.drain.ready_before)
        mark = replace(mark, committed_at=ctx.now, boot_id=node.boot_id, before=before)
        marked = with_marks(node, replace(evaluation.marks, operation=mark))
        call = replace(operation.call, is_undelivered=True)
        return Do(replace(operation, provider=provider, call=call), WriteNode(marked))


def _plan_by_now(ctx: StepContext) -> Plan:
    """Whether a failed node is owed a replacement changes as surge nodes come and go."""
    if ctx.operation.kind is not Kind.TERMINATE:
        return ctx.operation.plan
    own, census = census_of(ctx)
    return slots.termination_plan(ctx.operation.termination_reason, ctx.group, own, census.members)


def committed(operation: Operation, evaluation: NodeEvaluation, mark: OperationMark) -> Operation:
    is_nominated = (
        operation.kind is Kind.UPDATE and names.NEEDS_UPDATE in evaluation.drift_reasons
    )  # perhaps during its drain
    return replace(
        operation,
        drift_reasons=tuple(dict.fromkeys((*operation.drift_reasons, names.NEEDS_UPDATE)))
        if is_nominated
        else operation.drift_reasons,
        committed_at=mark.committed_at,
        before=mark.before,
        drain=replace(operation.drain, ready_before=mark.before.ready) if mark.before else operation.drain,
        target=target_of(evaluation.node, mark.boot_id),
        is_replaced_on_demand=(keeper := keeper_of(evaluation.node)) is not None and keeper.launches_only_for_pods,
        return_by=None,
    )


def _mind_local_volumes(ctx: StepContext, group: Group) -> StepAnswer | None:
    operation, volumes = ctx.operation, ctx.snapshot.local_volumes
    if not local_volumes.are_at_stake(ctx.present.node, group, operation.action):
        return None
    if volumes is None:
        return Do(operation, Fetch.LOCAL_VOLUMES)
    if (loss := local_volumes.loss_of(volumes, group, operation.action)) is None:
        return None
    return (
        put_back(operation, loss.message)
        if operation.kind is Kind.UPDATE
        else Blocked(operation, loss, (work.POLICIES,))
    )


def _mind_the_pods_that_stay(ctx: StepContext, group: Group, node_workloads: NodeWorkloads) -> StepAnswer | None:
    """Pods that were skipped, or came back as they tolerate the cordon, go down with the machine."""
    operation, node, workloads = ctx.operation, ctx.present.node, ctx.snapshot.workloads
    decisions = decide_pods(node, options_from(group.spec.drain), node_workloads, operation.drain, ctx.now)
    left = dips.staying(node, decisions, node_workloads)
    if unread := left.keys() - workloads.keys():
        return Do(operation, FetchWorkloads(frozenset(unread)))
    if outages := dips.outages(left, workloads):
        blocker = summary("Pods that stay on it would go down together", outages)
        if operation.kind is Kind.UPDATE:
            return put_back(operation, blocker.message, needs_retry=True)
        return Blocked(operation, blocker, (work.POLICIES, *map(work.workload, left)))
    counted = with_ready_before(operation, node, ((pods[0], workloads[name]) for name, pods in left.items()))
    return Do(counted, Fetch.AGAIN) if counted != operation else None
