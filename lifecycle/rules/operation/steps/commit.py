"""The commit point: the last moment at which an operation can be called off."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.groups import Group
from lifecycle.model.holds import options_from
from lifecycle.model.marks import OperationMark, with_marks
from lifecycle.model.operation import Kind, Operation, Phase, Plan, Wait
from lifecycle.model.steps import (
    Look,
    LookAtWorkloads,
    WriteNode,
)
from lifecycle.model.workloads import Contents
from lifecycle.rules import dips, local_volumes, node_return
from lifecycle.rules.fates import fates_of
from lifecycle.rules.operation.step import Blocked, Context, Do, Done, NodeState, Result, Step, Switch
from lifecycle.rules.operation.waiting import await_safety, put_back
from lifecycle.rules.providers import provider_of, target_of
from lifecycle.rules.recovery import with_ready_before
from lifecycle.rules.standing import Standing
from lifecycle.rules.verdicts import summary

NO_PROVIDER = Wait(
    "NoProvider", "Drained, and no provider can end this machine: switch it off, then delete the Node", True
)


class Commit(Step):
    """Waits for a provider and the safety checks. It then marks the Node, unless that has changed since."""

    phase, node = Phase.DRAINED, NodeState.DRAINED

    @classmethod
    def run(cls, ctx: Context) -> Result:
        snapshot, operation, standing, group = ctx.snapshot, ctx.operation, ctx.present, ctx.group
        node, mark = standing.node, standing.mark_of(operation)
        assert mark is not None, "the marks are written before a step runs"
        if mark.acted_at:
            return Done(committed(operation, standing, mark))
        if group is None or (provider := provider_of(group, operation.action)) is None:
            if node.is_deleting:
                return Switch(operation, Plan.NO_PROVIDER, "no provider ends the machine; letting the deletion go on")
            return Blocked(operation, NO_PROVIDER, (work.POLICIES,))
        if result := await_safety(ctx, max_age=timedelta()) or _mind_local_volumes(ctx, group):
            return result
        if snapshot.contents is None or not snapshot.is_confirmed:
            return Do(operation, Look.CONFIRMATION)
        if result := _mind_the_pods_that_stay(ctx, group, snapshot.contents):
            return result
        before = node_return.before_of(node, snapshot.contents.pods, operation.drain.ready_before)
        mark = replace(mark, acted_at=ctx.now, boot_id=node.boot_id, before=before)
        marked = with_marks(node, replace(standing.marks, operation=mark))
        return Do(replace(operation, provider=provider), WriteNode(marked))


def committed(operation: Operation, standing: Standing, mark: OperationMark) -> Operation:
    is_nominated = operation.kind is Kind.UPDATE and names.NEEDS_UPDATE in standing.causes  # perhaps during its drain
    return replace(
        operation,
        causes=tuple(dict.fromkeys((*operation.causes, names.NEEDS_UPDATE))) if is_nominated else operation.causes,
        acted_at=mark.acted_at,
        before=mark.before,
        drain=replace(operation.drain, ready_before=mark.before.ready) if mark.before else operation.drain,
        target=target_of(standing.node, mark.boot_id),
        return_by=None,
    )


def _mind_local_volumes(ctx: Context, group: Group) -> Result | None:
    operation, volumes = ctx.operation, ctx.snapshot.local_volumes
    if not local_volumes.are_at_stake(ctx.present.node, group, operation.action):
        return None
    if volumes is None:
        return Do(operation, Look.LOCAL_VOLUMES)
    if (loss := local_volumes.loss_of(volumes, group, operation.action)) is None:
        return None
    return (
        put_back(operation, loss.message)
        if operation.kind is Kind.UPDATE
        else Blocked(operation, loss, (work.POLICIES,))
    )


def _mind_the_pods_that_stay(ctx: Context, group: Group, contents: Contents) -> Result | None:
    """Pods that were skipped, or came back as they tolerate the cordon, go down with the machine."""
    operation, node, workloads = ctx.operation, ctx.present.node, ctx.snapshot.workloads
    fates = fates_of(node, options_from(group.spec.drain), contents, operation.drain, ctx.now)
    left = dips.staying(node, fates, contents)
    if unread := left.keys() - workloads.keys():
        return Do(operation, LookAtWorkloads(frozenset(unread)))
    if outages := dips.outages(left, workloads):
        wait = summary("Pods that stay on it would go down together", outages)
        if operation.kind is Kind.UPDATE:
            return put_back(operation, wait.message, needs_retry=True)
        return Blocked(operation, wait, (work.POLICIES, *map(work.workload, left)))
    counted = with_ready_before(operation, node, ((pods[0], workloads[name]) for name, pods in left.items()))
    return Do(counted, Look.AGAIN) if counted != operation else None
