"""Reading what a node's decision asked to see."""

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.effects import CheckProvider, Fetch
from lifecycle.model.holds import read_holds
from lifecycle.model.marks import marks_to_show, read_marks
from lifecycle.model.objects import Node
from lifecycle.model.operation import Operation, Plan, RequestedAction
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.provider import Intent, ProviderAction
from lifecycle.model.snapshot import ControlPlane, NodeSnapshot, ReplacementCandidate
from lifecycle.model.workloads import NodeWorkloads
from lifecycle.reconcile.census import observe_for_operation
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.journal import Journal
from lifecycle.rules.node.control_plane import peers_of
from lifecycle.rules.operation.providers import target_of

MOST_CANDIDATES = 20


def with_node(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, node: Node | None) -> NodeSnapshot:
    """The snapshot with a Node that was just read."""
    mark = marks_to_show(node).operation if node else None
    unknown = ""
    if mark and mark.id not in journal.operation_ids:
        with ctx.state.statements() as tx:
            unknown = "" if tx.is_known(mark.id) else mark.id
    return replace(snapshot, node=node, unknown_operation=unknown, is_confirmed=False)


def reread(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot) -> NodeSnapshot:
    return with_node(ctx, journal, snapshot, ctx.read_node(snapshot.name, snapshot.uid))


def fetch(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, what: Fetch) -> NodeSnapshot:
    match what:
        case Fetch.AGAIN:
            return snapshot
        case Fetch.NODE_WORKLOADS:
            found = _node_workloads(ctx, snapshot, since=ctx.stored.position(work.PODS))
            return replace(snapshot, node_workloads=found, workloads={})
        case Fetch.CONFIRMATION:  # the pods first: if the node is cordoned after that, none has been scheduled since
            found = _node_workloads(ctx, snapshot, since=None)
            snapshot = reread(ctx, journal, snapshot)
            return replace(snapshot, node_workloads=found, workloads={}, is_confirmed=True, attached_claims=None)
        case Fetch.POLICIES:
            return _with_fresh_policies(ctx, snapshot)
        case Fetch.CONTROL_PLANE:
            with ctx.state.statements() as tx:
                present = tx.control_plane_roles()
                gone = peers_of(snapshot.node) - present.keys() if snapshot.node else set()
                return replace(
                    snapshot, control_plane=ControlPlane(present, tx.scaled_down(gone) if gone else frozenset())
                )
        case Fetch.VOLUMES:
            claims, since = journal.current.drain.claims, ctx.stored.position(work.ATTACHMENTS)
            return replace(snapshot, attached_claims=ctx.cluster.attached_claims(snapshot.name, claims, since=since))
        case Fetch.PEERS:
            holds = read_holds(snapshot.node.annotations if snapshot.node else {})
            with ctx.state.statements() as tx:
                peers = tx.views_in_batches(one.options.batch.id for one in holds if one.options and one.options.batch)
            return replace(snapshot, peers=tuple(peers))
        case Fetch.REPLACEMENT_CANDIDATES:
            return replace(snapshot, replacement_candidates=_replacement_candidates(ctx, snapshot, journal.current))
        case Fetch.LOCAL_VOLUMES:
            nodes = [snapshot.node] if snapshot.node else []
            return replace(snapshot, local_volumes=ctx.cluster.local_volumes(nodes).get(snapshot.name, ()))
        case Fetch.LOAD_BALANCERS:
            pods = snapshot.node_workloads.pods if snapshot.node_workloads else ()
            return replace(snapshot, load_balancers=ctx.cluster.read_load_balancers(snapshot.name, pods))
        case Fetch.DAEMON_SETS:
            keys = before.daemon_sets if (before := journal.current.before) else ()
            return replace(snapshot, daemon_sets=tuple(ctx.cluster.daemon_sets(keys)))
        case Fetch.LEFTOVERS:
            assert snapshot.node is not None, "this look needs the Node"
            since = ctx.stored.position(work.PODS)
            return replace(snapshot, leftovers=ctx.cluster.leftovers_on(snapshot.node, snapshot.groups, since=since))


def with_workloads(ctx: ReconcileContext, snapshot: NodeSnapshot, wanted: frozenset[str]) -> NodeSnapshot:
    here, since = snapshot.node_workloads or NodeWorkloads(), ctx.stored.position(work.PODS)
    found = dict(ctx.cluster.read_workloads(wanted, moving=here.pods, budgets=here.budgets, since=since))
    if short := {name: one for name, one in found.items() if one and one.is_short}:
        with ctx.state.statements() as tx:
            others = tx.disruptors(short, snapshot.uid, ctx.stored.now)
        if ctx.only_nodes is not None:  # operations on other nodes stand still, so they are not waited for
            others = [(name, other) for name, other in others if other.node in ctx.only_nodes]
        pending = {pod.metadata.namespace for one in short.values() for pod in one.unready if pod.is_unschedulable}
        awaited = frozenset().union(*(ctx.cluster.awaited_by_autoscaler(namespace) for namespace in pending))
        for name, one in short.items():
            own = tuple(other for theirs, other in others if theirs == name)
            found[name] = replace(one, disruptors=own, awaited_by_autoscaler=awaited)
    return replace(snapshot, workloads={**snapshot.workloads, **found})


def with_provider_checked(ctx: ReconcileContext, snapshot: NodeSnapshot, check: CheckProvider) -> NodeSnapshot:
    node, group = snapshot.node, snapshot.group
    if node is None or group is None or group.provider is None:
        return replace(snapshot, provider_problem="")
    action, is_replaced = ProviderAction.TERMINATE, check.termination_reason == names.UNHEALTHY
    if check.action is RequestedAction.FENCE:
        action = ProviderAction.POWER_OFF
    elif check.action is RequestedAction.REBOOT or (
        check.action is RequestedAction.UPDATE and not _has_surge_node(ctx, node)
    ):
        action, is_replaced = ProviderAction.UPDATE, True
    intent = Intent(action, is_replaced, target_of(node, node.boot_id))
    return replace(snapshot, provider_problem=ctx.provider_for(group.provider).check(intent))


def _has_surge_node(ctx: ReconcileContext, node: Node) -> bool:
    if not (surge_node := read_marks(node).surge_node):
        return False
    with ctx.state.statements() as tx:
        return bool(tx.views_by_uid([surge_node]))


def _node_workloads(ctx: ReconcileContext, snapshot: NodeSnapshot, *, since: str | None) -> NodeWorkloads:
    policy = snapshot.group.spec.drain if snapshot.group else DrainPolicy()
    holds = read_holds(snapshot.node.annotations if snapshot.node else {}, policy)
    drain_policies = [policy, *(hold.options for hold in holds if hold.options)]
    pods = ctx.cluster.pods_on(snapshot.name, since=since)
    known = snapshot.operation.drain.daemon_sets if snapshot.operation and since is not None else frozenset()
    position = ctx.stored.position(work.BUDGETS)
    return ctx.cluster.read_node_workloads(pods, drain_policies, budgets_since=position, known_daemon_sets=known)


def _with_fresh_policies(ctx: ReconcileContext, snapshot: NodeSnapshot) -> NodeSnapshot:
    with ctx.state.statements() as tx:
        previous = tx.previous_update(snapshot.name, snapshot.uid)
    fresh = replace(
        snapshot,
        groups=ctx.cluster.fetch_groups(),
        fleet=ctx.cluster.fetch_fleet(),
        previous_update=previous,
        policies_are_fresh=True,
    )
    copied = replace(snapshot, groups=ctx.stored.groups)
    is_regrouped = {one.name for one in fresh.matching_groups} != {one.name for one in copied.matching_groups}
    safety = observe_for_operation(ctx, fresh, snapshot.operation) if snapshot.operation else None
    return replace(fresh, is_regrouped=is_regrouped, safety=safety)


def _replacement_candidates(
    ctx: ReconcileContext, snapshot: NodeSnapshot, operation: Operation
) -> tuple[ReplacementCandidate, ...]:
    group, since = snapshot.group_of(operation), operation.surged_at or operation.committed_at
    if operation.plan in (
        Plan.NOT_REPLACED,
        Plan.GONE_NOT_REPLACED,
    ):  # machines were launched for its pods during the drain
        since = operation.started_at
    if group is None or since is None:
        return ()
    with ctx.state.statements() as tx:
        if operation.replacement_uid:
            found = list(tx.views_by_uid([operation.replacement_uid]).values())
        else:
            joined = tx.replacement_candidates(group.spec.selector.match_labels, since, ctx.stored.skew)
            found = [one for one in joined if one.is_ready and one.uid != snapshot.uid and group.selects(one.labels)]
    found.sort(key=lambda one: (one.created_at, one.name))
    nodes = (ctx.read_node(one.name, one.uid) for one in found[:MOST_CANDIDATES])
    position = ctx.stored.position(work.PODS)
    return tuple(
        ReplacementCandidate(node, tuple(ctx.cluster.pods_on(node.name, since=position))) for node in nodes if node
    )
