"""The outside writes of a node's pass, evictions aside. Each is declared before it is made, and settled after."""

from collections.abc import Iterable

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.kube.evictions import pod_path
from lifecycle.model import work
from lifecycle.model.audit import Action, PendingWrite, StoredWrite, Transition
from lifecycle.model.effects import CallProvider, PostHalt, WriteNode
from lifecycle.model.groups import halt_key
from lifecycle.model.marks import as_annotation
from lifecycle.model.objects import Node
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.workloads import Pod
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.journal import Journal
from lifecycle.reconcile.reads import reread
from lifecycle.rules.audit import node_diff
from lifecycle.rules.drain.evictions import pod_row
from lifecycle.rules.operation import phases
from lifecycle.rules.operation.providers import answered

_MOVED_ON = (404, 409)  # the object has changed or gone since we read it


def write(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, effect: WriteNode) -> NodeSnapshot:
    node = _node(snapshot)
    changes = node_diff.difference(node_diff.audited_fields_of(node), node_diff.audited_fields_of(effect.desired))
    pending = PendingWrite(effect.rows, paths.of(paths.NODES, node.name), node.uid, node.version, facts=changes)
    try:
        with ctx.settling(journal.declare(*([pending] if changes else []))):
            written = (ctx.cluster.write_node_status if effect.is_status else ctx.cluster.write_node)(
                node, effect.desired
            )
    except ApiError as error:
        if error.code not in _MOVED_ON:
            raise
        return reread(ctx, journal, snapshot)
    if written.is_deleting and not effect.desired.metadata.finalizers:  # that write may have been its last
        return reread(ctx, journal, snapshot)
    return replace(snapshot, node=written)


def _node(snapshot: NodeSnapshot) -> Node:
    assert snapshot.node is not None, "this effect needs the Node"
    return snapshot.node


def _row(journal: Journal, action: Action, state: str, **detail: str) -> Transition:
    operation = journal.current
    row = Transition(work.NODE, operation.node_name, operation.node_uid, action, operation.actor, None, state)
    return phases.row_of(operation, replace(row, detail=detail))


def call_provider(
    ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, effect: CallProvider
) -> NodeSnapshot:
    """Repeats of one request share one row. How it ended is told by the operation's phases."""
    request, operation = effect.request, journal.current
    row = _row(journal, Action.PROVIDER, request.action, provider=effect.provider.name)
    row = replace(row, detail={**row.detail, "action": request.action}, dedupe=f"provider:{request.idempotency_key}")
    journal.note(replace(operation, call=replace(operation.call, is_undelivered=False)))  # in case we never hear
    declared = journal.declare(*([] if operation.call.count or request.only_looks else [PendingWrite((row,))]))
    answer = ctx.provider_for(effect.provider).call(request)
    call = answered(operation.call, answer, ctx.now(), ctx.clock.jitter())
    with_answer = PendingWrite((replace(row, detail={**row.detail, "answer": answer.outcome}),))
    ctx.settle([StoredWrite(one.id, with_answer) for one in declared], [])
    journal.note(replace(operation, call=call))
    journal.save()
    return replace(reread(ctx, journal, snapshot), has_called=True, node_workloads=None, workloads={})


def remove_node(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot) -> NodeSnapshot:
    """The machine is confirmed gone, so nothing else will ever finish its pods or detach its volumes."""
    before = snapshot.node
    pods = ctx.cluster.pods_on(snapshot.name, since=None)
    attachments = ctx.cluster.attachments_on(snapshot.name)
    node = ctx.cluster.find_node(snapshot.name)  # after the lists, so that they cannot be a successor's
    if node and node.uid != snapshot.uid:
        return replace(reread(ctx, journal, snapshot), has_removed_node=True)
    if node and before and node.boot_id != before.boot_id:
        return reread(ctx, journal, snapshot)
    delete_pods(ctx, journal, pods)
    for one in (one for one in attachments if not one.is_deleting):
        row = _row(journal, Action.DELETE_ATTACHMENT, "Deleted", attachment=one.name)
        _delete(ctx, journal, PendingWrite((row,), paths.of(paths.ATTACHMENTS, one.name), one.uid, removes=True))
    if (
        node is None
        or node.is_deleting
        or _delete(ctx, journal, _deletion(journal, node), version=node.metadata.resource_version)
    ):
        snapshot = replace(snapshot, has_removed_node=True)
    return reread(ctx, journal, snapshot)


def delete_pods(ctx: ReconcileContext, journal: Journal, pods: Iterable[Pod]) -> None:
    operation = journal.current
    for pod in pods:
        row = phases.row_of(operation, pod_row(pod, operation.node_uid, Action.DELETE_POD, operation.actor))
        _delete(ctx, journal, PendingWrite((row,), pod_path(pod), pod.uid, removes=True), grace_seconds=0)


def _deletion(journal: Journal, node: Node) -> PendingWrite:
    path, operation = paths.of(paths.NODES, node.name), journal.current
    if node.metadata.finalizers:  # it only begins to go
        row = _row(journal, Action.DELETING, "deleting")
        return PendingWrite((row,), path, node.uid, node.version, facts={"deleting": "deleting"})
    row = phases.row_of(operation, node_diff.departure(node.name, node.uid, operation.actor))
    return PendingWrite((row,), path, node.uid, node.version, removes=True, is_watched=True)


def _delete(
    ctx: ReconcileContext,
    journal: Journal,
    pending: PendingWrite,
    *,
    version: str | None = None,
    grace_seconds: int | None = None,
) -> bool:
    declared = journal.declare(pending)
    was_there = ctx.cluster.delete(pending.path, uid=pending.uid, version=version, grace_seconds=grace_seconds)
    ctx.settle(declared if was_there else [], [] if was_there else declared)
    return was_there


def post_halt(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, effect: PostHalt) -> NodeSnapshot:
    """The halt is kept on the group, where it outlives the database. The watcher records it from there."""
    journal.declare()
    annotations = {halt_key(effect.halt.node): as_annotation(effect.halt)}
    ctx.cluster.annotate(paths.NODE_GROUPS, effect.group.resource, annotations)
    journal.note(replace(journal.current, halt_is_posted=True))
    return snapshot
