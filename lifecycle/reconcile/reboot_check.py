"""Keeping the reboot check running for a group, and copying what its pods report to their Nodes."""

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.errors import DeferredError
from lifecycle.model.groups import Group, groups_of
from lifecycle.model.marks import as_annotation
from lifecycle.model.snapshot import GroupMemory
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.rules.rollout import reboot_check


def with_reboot_check_synced(ctx: ReconcileContext, group: Group, memory: GroupMemory) -> GroupMemory:
    again_at = reboot_check.next_sync(group, memory)
    if group.problem or (memory.reboot_check_synced_at and not (again_at and again_at <= ctx.now())):
        return memory
    try:
        with ctx.calling(work.admission(names.NAMESPACE)):
            problem = ctx.cluster.sync_reboot_check(group)
    except DeferredError:  # the group's other work is due all the same, and it is woken when there is a share
        return replace(memory, reboot_check_synced_at=None)
    return replace(memory, reboot_check_problem=problem, reboot_check_synced_at=ctx.now())


def reconcile_reboot_check(ctx: ReconcileContext) -> work.Requeue:
    """The watcher records the annotation when it sees it, and wakes the node."""
    pods = ctx.cluster.reboot_check_pods(ctx.key.name, since=ctx.stored.position(work.PODS))
    if not pods or (node := ctx.cluster.find_node(ctx.key.name)) is None:
        return work.Requeue()
    groups = groups_of(node.labels, ctx.stored.groups)
    is_wanted = any(map(reboot_check.is_wanted, groups))
    if is_wanted and (report := reboot_check.reported_by(pods, node)) and report != reboot_check.report_on(node):
        ctx.cluster.report_on_node(node.name, node.uid, names.REBOOT_CHECK, as_annotation(report))
    # A pod's status may tell of a boot before the Node's does.
    return work.Requeue(topics=frozenset({work.node(node.name)}))
