"""Reading what a node's decision asked to see."""

from msgspec.structs import replace

from lifecycle.kube import contents, paths, policies
from lifecycle.kube.nodes import read_node
from lifecycle.model import names, work
from lifecycle.model.holds import read_holds
from lifecycle.model.marks import read_marks
from lifecycle.model.objects import Node
from lifecycle.model.operation import Operation, Want
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.snapshot import Newcomer, NodeSnapshot
from lifecycle.model.steps import Look
from lifecycle.model.workloads import Contents
from lifecycle.providers.registry import provider_for
from lifecycle.reconcile.journal import Journal
from lifecycle.reconcile.passes import Pass
from lifecycle.rules.emptying import target_of
from lifecycle.rules.standing import standing_of
from lifecycle.store import operations, view

MOST_NEWCOMERS = 20


def with_node(this: Pass, journal: Journal, snapshot: NodeSnapshot, node: Node | None) -> NodeSnapshot:
    """The snapshot with a Node that was just read."""
    mark = read_marks(node).operation if node else None
    is_known = mark is None or mark.id in journal.operation_ids
    if mark and not is_known:
        with this.store.statements() as tx:
            is_known = operations.is_known(tx, mark.id)
    return replace(snapshot, node=node, marked_operation_is_known=is_known, is_confirmed=False)


def reread(this: Pass, journal: Journal, snapshot: NodeSnapshot) -> NodeSnapshot:
    return with_node(this, journal, snapshot, read_node(this.api, snapshot.name, snapshot.uid))


def look(this: Pass, journal: Journal, snapshot: NodeSnapshot, what: Look) -> NodeSnapshot:
    match what:
        case Look.AGAIN:
            return snapshot
        case Look.CONTENTS:
            return replace(snapshot, contents=_contents(this, snapshot, since=this.situation.position(work.PODS)))
        case Look.CONFIRMATION:  # the pods first: if the node is cordoned after that, none has been scheduled since
            found = _contents(this, snapshot, since=None)
            return replace(reread(this, journal, snapshot), contents=found, is_confirmed=True, attached_claims=None)
        case Look.POLICIES:
            return _with_fresh_policies(this, snapshot)
        case Look.PROVIDER:
            return replace(snapshot, provider_problem=_provider_problem(this, snapshot))
        case Look.VOLUMES:
            claims, since = journal.current.drain.claims, this.situation.position(work.ATTACHMENTS)
            return replace(
                snapshot, attached_claims=contents.attached_claims(this.api, snapshot.name, claims, since=since)
            )
        case Look.PEERS:
            holds = read_holds(snapshot.node.annotations if snapshot.node else {})
            with this.store.statements() as tx:
                peers = view.in_batches(
                    tx, (one.options.batch.id for one in holds if one.options and one.options.batch)
                )
            return replace(snapshot, peers=tuple(peers))
        case Look.NEWCOMERS:
            return replace(snapshot, newcomers=_newcomers(this, snapshot, journal.current))


def _provider_problem(this: Pass, snapshot: NodeSnapshot) -> str:
    node, spec = snapshot.node, snapshot.group.spec.provider if snapshot.group else None
    if node is None or spec is None:
        return ""
    needs_successor = standing_of(snapshot, node).member.want is Want.UPDATE
    if needs_successor and (stand_in := read_marks(node).stand_in):
        with this.store.statements() as tx:
            needs_successor = not view.by_uid(tx, [stand_in])
    return provider_for(spec, this.api).check(replace(target_of(node, node.boot_id), needs_successor=needs_successor))


def _contents(this: Pass, snapshot: NodeSnapshot, *, since: str | None) -> Contents:
    policy = snapshot.group.spec.drain if snapshot.group else DrainPolicy()
    holds = read_holds(snapshot.node.annotations if snapshot.node else {}, policy)
    drain_policies = [policy, *(hold.options for hold in holds if hold.options)]
    pods = contents.pods_on(this.api, snapshot.name, since=since)
    known = snapshot.operation.drain.daemon_sets if snapshot.operation and since is not None else frozenset()
    position = this.situation.position(work.BUDGETS)
    return contents.read_contents(this.api, pods, drain_policies, budgets_since=position, known_daemon_sets=known)


def _with_fresh_policies(this: Pass, snapshot: NodeSnapshot) -> NodeSnapshot:
    others: list[Node] = []
    if snapshot.node and snapshot.node.is_control_plane:
        others = this.api.items(paths.NODES, Node, {"labelSelector": names.CONTROL_PLANE})
    with this.store.statements() as tx:
        previous = operations.previous_update(tx, snapshot.name, snapshot.uid)
    fresh = replace(
        snapshot,
        groups=policies.fetch_groups(this.api),
        fleet=policies.fetch_fleet(this.api),
        control_plane=tuple(other for other in others if other.uid != snapshot.uid),
        previous_update=previous,
        policies_are_fresh=True,
    )
    copied = replace(snapshot, groups=this.situation.groups)
    is_regrouped = {one.name for one in fresh.matching_groups} != {one.name for one in copied.matching_groups}
    return replace(fresh, is_regrouped=is_regrouped)


def _newcomers(this: Pass, snapshot: NodeSnapshot, operation: Operation) -> tuple[Newcomer, ...]:
    group = snapshot.group_named(operation.group)
    if group is None or operation.acted_at is None:
        return ()
    with this.store.statements() as tx:
        if operation.replacement_uid:
            found = list(view.by_uid(tx, [operation.replacement_uid]).values())
        else:
            joined = view.newcomers(tx, group.spec.selector.match_labels, operation.acted_at)
            found = [one for one in joined if one.is_ready and one.uid != snapshot.uid and group.selects(one.labels)]
    found.sort(key=lambda one: (one.created_at, one.name))
    nodes = contents.in_parallel(lambda one: read_node(this.api, one.name, one.uid), found[:MOST_NEWCOMERS])
    position = this.situation.position(work.PODS)
    return tuple(Newcomer(node, tuple(contents.pods_on(this.api, node.name, since=position))) for node in nodes if node)
