"""The outside writes of a node's pass, evictions aside. Each is declared before it is made, and settled after."""

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.kube.evictions import pod_path
from lifecycle.model import work
from lifecycle.model.audit import Action, Declared, Intent, Transition
from lifecycle.model.groups import halt_key
from lifecycle.model.marks import as_annotation
from lifecycle.model.objects import Node
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import CallProvider, PostHalt, WriteNode
from lifecycle.reconcile.journal import Journal
from lifecycle.reconcile.looks import reread
from lifecycle.reconcile.passes import Pass
from lifecycle.rules import facts, phases
from lifecycle.rules.evictions import pod_row
from lifecycle.rules.providers import answered

_MOVED_ON = (404, 409)  # the object has changed or gone since we read it


def write(this: Pass, journal: Journal, snapshot: NodeSnapshot, step: WriteNode) -> NodeSnapshot:
    node = _node(snapshot)
    changes = facts.difference(facts.facts_of(node), facts.facts_of(step.desired))
    intent = Intent(step.rows, paths.of(paths.NODES, node.name), node.uid, node.version, facts=changes)
    try:
        with this.settling(journal.declare(*([intent] if step.rows else []))):
            written = (this.cluster.write_node_status if step.is_status else this.cluster.write_node)(
                node, step.desired
            )
    except ApiError as error:
        if error.code not in _MOVED_ON:
            raise
        return reread(this, journal, snapshot)
    if written.is_deleting and not step.desired.metadata.finalizers:  # that write may have been its last
        return reread(this, journal, snapshot)
    return replace(snapshot, node=written, marked_operation_is_known=True)


def _node(snapshot: NodeSnapshot) -> Node:
    assert snapshot.node is not None, "this step needs the Node"
    return snapshot.node


def _row(journal: Journal, action: Action, state: str, **detail: str) -> Transition:
    operation = journal.current
    row = Transition(work.NODE, operation.node_name, operation.node_uid, action, operation.actor, None, state)
    return phases.row_of(operation, replace(row, detail=detail))


def call_provider(this: Pass, journal: Journal, snapshot: NodeSnapshot, step: CallProvider) -> NodeSnapshot:
    """Repeats of one request share one row. How it ended is told by the operation's phases."""
    request, operation = step.request, journal.current
    row = _row(journal, Action.PROVIDER, request.action, provider=step.provider.name)
    row = replace(row, detail={**row.detail, "action": request.action}, dedupe=f"provider:{request.idempotency_key}")
    declared = journal.declare(*([] if operation.call.count else [Intent((row,))]))
    answer = this.provider_for(step.provider).call(request)
    call = answered(operation.call, answer, this.now(), this.clock.jitter())
    with_answer = Intent((replace(row, detail={**row.detail, "answer": answer.outcome}),))
    this.settle([Declared(one.id, with_answer) for one in declared], [])
    journal.note(replace(operation, call=call))
    journal.save()
    return replace(reread(this, journal, snapshot), has_called=True, contents=None, workloads={})


def remove_node(this: Pass, journal: Journal, snapshot: NodeSnapshot) -> NodeSnapshot:
    """The machine is confirmed gone, so nothing else will ever finish its pods or detach its volumes."""
    operation, boot_id = journal.current, _node(snapshot).boot_id
    pods = this.cluster.pods_on(snapshot.name, since=None)
    attachments = this.cluster.attachments_on(snapshot.name)
    snapshot = reread(this, journal, snapshot)  # after the lists, so that they cannot be a successor's
    if (node := snapshot.node) is None or node.boot_id != boot_id:
        return snapshot
    for pod in pods:
        row = phases.row_of(operation, pod_row(pod, node.uid, Action.DELETE_POD, operation.actor))
        _delete(this, journal, Intent((row,), pod_path(pod), pod.uid, removes=True), grace_seconds=0)
    for one in (one for one in attachments if not one.is_deleting):
        row = _row(journal, Action.DELETE_ATTACHMENT, "Deleted", attachment=one.name)
        _delete(this, journal, Intent((row,), paths.of(paths.ATTACHMENTS, one.name), one.uid, removes=True))
    if node.is_deleting or _delete(this, journal, _deletion(journal, node), version=node.metadata.resource_version):
        snapshot = replace(snapshot, has_removed_node=True)
    return reread(this, journal, snapshot)


def _deletion(journal: Journal, node: Node) -> Intent:
    path, operation = paths.of(paths.NODES, node.name), journal.current
    if node.metadata.finalizers:  # it only begins to go
        row = _row(journal, Action.DELETING, "deleting")
        return Intent((row,), path, node.uid, node.version, facts={"deleting": "deleting"})
    row = phases.row_of(operation, facts.departure(node.name, node.uid, operation.actor))
    return Intent((row,), path, node.uid, node.version, removes=True)


def _delete(
    this: Pass, journal: Journal, intent: Intent, *, version: str | None = None, grace_seconds: int | None = None
) -> bool:
    declared = journal.declare(intent)
    was_there = this.cluster.delete(intent.path, uid=intent.uid, version=version, grace_seconds=grace_seconds)
    this.settle(declared if was_there else [], [] if was_there else declared)
    return was_there


def post_halt(this: Pass, journal: Journal, snapshot: NodeSnapshot, step: PostHalt) -> NodeSnapshot:
    """The halt is kept on the group, where it outlives the database. The watcher records it from there."""
    journal.declare()
    annotations = {halt_key(step.halt.node): as_annotation(step.halt)}
    this.cluster.annotate(paths.NODE_GROUPS, step.group.resource, annotations)
    journal.note(replace(journal.current, halt_is_posted=True))
    return snapshot
