"""Reading what a node's decision asked to see."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.holds import read_holds
from lifecycle.model.marks import marks_to_show, read_marks
from lifecycle.model.objects import Node
from lifecycle.model.operation import Operation
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.snapshot import ControlPlane, Newcomer, NodeSnapshot
from lifecycle.model.steps import CheckProvider, Look
from lifecycle.model.workloads import Contents
from lifecycle.reconcile.census import observe_for_operation
from lifecycle.reconcile.journal import Journal
from lifecycle.reconcile.passes import Pass
from lifecycle.rules.control_plane import peers_of
from lifecycle.rules.providers import target_of

MOST_NEWCOMERS = 20


def with_node(this: Pass, journal: Journal, snapshot: NodeSnapshot, node: Node | None) -> NodeSnapshot:
    """The snapshot with a Node that was just read."""
    mark = marks_to_show(node).operation if node else None
    is_known = mark is None or mark.id in journal.operation_ids
    if mark and not is_known:
        with this.state.statements() as tx:
            is_known = tx.is_known(mark.id)
    return replace(snapshot, node=node, marked_operation_is_known=is_known, is_confirmed=False)


def reread(this: Pass, journal: Journal, snapshot: NodeSnapshot) -> NodeSnapshot:
    return with_node(this, journal, snapshot, this.read_node(snapshot.name, snapshot.uid))


def look(this: Pass, journal: Journal, snapshot: NodeSnapshot, what: Look) -> NodeSnapshot:
    match what:
        case Look.AGAIN:
            return snapshot
        case Look.CONTENTS:
            found = _contents(this, snapshot, since=this.situation.position(work.PODS))
            return replace(snapshot, contents=found, workloads={})
        case Look.CONFIRMATION:  # the pods first: if the node is cordoned after that, none has been scheduled since
            found = _contents(this, snapshot, since=None)
            snapshot = reread(this, journal, snapshot)
            return replace(snapshot, contents=found, workloads={}, is_confirmed=True, attached_claims=None)
        case Look.POLICIES:
            return _with_fresh_policies(this, snapshot)
        case Look.CONTROL_PLANE:
            with this.state.statements() as tx:
                present = tx.control_plane_names()
                gone = peers_of(snapshot.node) - present if snapshot.node else set()
                return replace(
                    snapshot, control_plane=ControlPlane(present, tx.scaled_down(gone) if gone else frozenset())
                )
        case Look.VOLUMES:
            claims, since = journal.current.drain.claims, this.situation.position(work.ATTACHMENTS)
            return replace(snapshot, attached_claims=this.cluster.attached_claims(snapshot.name, claims, since=since))
        case Look.PEERS:
            holds = read_holds(snapshot.node.annotations if snapshot.node else {})
            with this.state.statements() as tx:
                peers = tx.views_in_batches(one.options.batch.id for one in holds if one.options and one.options.batch)
            return replace(snapshot, peers=tuple(peers))
        case Look.NEWCOMERS:
            return replace(snapshot, newcomers=_newcomers(this, snapshot, journal.current))
        case Look.LOCAL_VOLUMES:
            nodes = [snapshot.node] if snapshot.node else []
            return replace(snapshot, local_volumes=this.cluster.local_volumes(nodes).get(snapshot.name, ()))
        case Look.LOAD_BALANCERS:
            pods = snapshot.contents.pods if snapshot.contents else ()
            return replace(snapshot, load_balancers=this.cluster.read_load_balancers(snapshot.name, pods))
        case Look.DAEMON_SETS:
            keys = before.daemon_sets if (before := journal.current.before) else ()
            return replace(snapshot, daemon_sets=tuple(this.cluster.daemon_sets(keys)))
        case Look.LEFTOVERS:
            assert snapshot.node is not None, "this look needs the Node"
            since = this.situation.position(work.PODS)
            return replace(snapshot, leftovers=this.cluster.leftovers_on(snapshot.node, snapshot.groups, since=since))


def with_workloads(this: Pass, snapshot: NodeSnapshot, wanted: frozenset[str]) -> NodeSnapshot:
    here, since = snapshot.contents or Contents(), this.situation.position(work.PODS)
    found = dict(this.cluster.read_workloads(wanted, moving=here.pods, budgets=here.budgets, since=since))
    if short := {name: one for name, one in found.items() if one and one.is_short}:
        with this.state.statements() as tx:
            others = tx.disruptors(short, snapshot.uid, this.situation.now)
        pending = {pod.metadata.namespace for one in short.values() for pod in one.unready if pod.is_unschedulable}
        awaited = frozenset().union(*(this.cluster.awaited_by_autoscaler(namespace) for namespace in pending))
        for name, one in short.items():
            own = tuple(other for theirs, other in others if theirs == name)
            found[name] = replace(one, disruptors=own, awaited_by_autoscaler=awaited)
    return replace(snapshot, workloads={**snapshot.workloads, **found})


def with_provider_checked(this: Pass, snapshot: NodeSnapshot, check: CheckProvider) -> NodeSnapshot:
    node, group = snapshot.node, snapshot.group
    if node is None or group is None or group.provider is None:
        return replace(snapshot, provider_problem="")
    needs_successor = check.needs_successor
    if needs_successor and (stand_in := read_marks(node).stand_in):
        with this.state.statements() as tx:
            needs_successor = not tx.views_by_uid([stand_in])
    target = replace(target_of(node, node.boot_id), needs_successor=needs_successor)
    return replace(snapshot, provider_problem=this.provider_for(group.provider).check(target))


def _contents(this: Pass, snapshot: NodeSnapshot, *, since: str | None) -> Contents:
    policy = snapshot.group.spec.drain if snapshot.group else DrainPolicy()
    holds = read_holds(snapshot.node.annotations if snapshot.node else {}, policy)
    drain_policies = [policy, *(hold.options for hold in holds if hold.options)]
    pods = this.cluster.pods_on(snapshot.name, since=since)
    known = snapshot.operation.drain.daemon_sets if snapshot.operation and since is not None else frozenset()
    position = this.situation.position(work.BUDGETS)
    return this.cluster.read_contents(pods, drain_policies, budgets_since=position, known_daemon_sets=known)


def _with_fresh_policies(this: Pass, snapshot: NodeSnapshot) -> NodeSnapshot:
    with this.state.statements() as tx:
        previous = tx.previous_update(snapshot.name, snapshot.uid)
    fresh = replace(
        snapshot,
        groups=this.cluster.fetch_groups(),
        fleet=this.cluster.fetch_fleet(),
        previous_update=previous,
        policies_are_fresh=True,
    )
    copied = replace(snapshot, groups=this.situation.groups)
    is_regrouped = {one.name for one in fresh.matching_groups} != {one.name for one in copied.matching_groups}
    safety = observe_for_operation(this, fresh, snapshot.operation) if snapshot.operation else None
    return replace(fresh, is_regrouped=is_regrouped, safety=safety)


def _newcomers(this: Pass, snapshot: NodeSnapshot, operation: Operation) -> tuple[Newcomer, ...]:
    group, since = snapshot.group_of(operation), operation.surged_at or operation.acted_at
    if group is None or since is None:
        return ()
    with this.state.statements() as tx:
        if operation.replacement_uid:
            found = list(tx.views_by_uid([operation.replacement_uid]).values())
        else:
            joined = tx.newcomers(group.spec.selector.match_labels, since)
            found = [one for one in joined if one.is_ready and one.uid != snapshot.uid and group.selects(one.labels)]
    found.sort(key=lambda one: (one.created_at, one.name))
    nodes = (this.read_node(one.name, one.uid) for one in found[:MOST_NEWCOMERS])
    position = this.situation.position(work.PODS)
    return tuple(Newcomer(node, tuple(this.cluster.pods_on(node.name, since=position))) for node in nodes if node)
