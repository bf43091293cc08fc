"""Questions about one node, one pod, one operation or one moment. The views hold the logic, so psql agrees."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from lifecycle.model.errors import UsageError
from lifecycle.store.database import Store
from lifecycle.store.history.reading import IN_CLUSTER, NotRecordedError, columns, fetch


@dataclass(frozen=True)
class Identity:
    cluster: str
    uid: str
    is_present: bool


@dataclass(frozen=True)
class Cordon:
    at: datetime
    actor: str
    actor_kind: str
    reason: str
    operation_id: UUID | None
    is_late: bool  # `at` is when it was noticed; it happened some time before
    lifted_at: datetime | None
    lifted_by: str | None
    username: str | None
    is_verified: bool
    lifted_by_kind: str | None
    lifted_by_username: str | None
    is_lift_verified: bool


@dataclass(frozen=True)
class Hold:
    request: str
    holder: str
    reason: str
    since: datetime | None  # None if it is older than the history
    username: str | None
    is_verified: bool


@dataclass(frozen=True)
class Custody:
    cluster: str
    node: str
    uid: str
    is_present: bool
    cordon: Cordon | None  # the latest
    holds: list[Hold]


@dataclass(frozen=True)
class Eviction:
    cluster: str
    at: datetime
    pod: str
    pod_uid: str | None
    node: str
    action: str
    actor: str
    actor_kind: str
    reason: str
    operation_id: UUID | None
    operation_kind: str | None
    requested_by: str | None
    requested_because: str | None
    workload: str | None
    budget: str | None
    is_unconfirmed: bool
    username: str | None
    is_verified: bool
    started_by: str | None  # who began the operation, which another holder may have joined


@dataclass(frozen=True)
class NodeThen:
    cluster: str
    node: str
    uid: str
    node_group: str | None
    ready: str
    is_cordoned: bool
    holders: list[str]
    health: str | None
    kubelet: str | None
    operation_id: UUID | None
    operation_kind: str | None
    step: str | None


def identify(store: Store, node: str) -> Identity:
    """The node that has this name now, or else the last one that had it."""
    present = f"SELECT cluster, uid, true FROM nodes WHERE {IN_CLUSTER} AND name = :node"
    gone = f"""
        SELECT cluster, uid, false FROM transitions WHERE {IN_CLUSTER} AND kind = 'Node' AND name = :node
        ORDER BY at DESC, id DESC LIMIT 1
    """
    found = fetch(store, Identity, present, node=node) or fetch(store, Identity, gone, node=node)
    if not found:
        raise NotRecordedError(f"no node named {node!r} is in the history; `nodelife nodes-at now` lists the nodes")
    if len({one.cluster for one in found}) > 1:
        raise UsageError(f"several clusters have a node named {node}; choose one with --cluster or --context")
    return found[0]


def custody(store: Store, node: str) -> Custody:
    who = identify(store, node)
    store = Store(store.engine, who.cluster)
    of_name = "cluster = :cluster AND node = :node"
    # The UID is checked last. Given both it and the name, Postgres expects one row, and reads them all to sort them.
    last_cordon = f"""
        SELECT {columns(Cordon)}
        FROM (SELECT * FROM cordons WHERE {of_name} ORDER BY at DESC, id DESC LIMIT 1) latest WHERE uid = :uid
    """
    cordons = fetch(store, Cordon, last_cordon, node=node, uid=who.uid)
    every_hold = f"SELECT {columns(Hold)} FROM holds WHERE {of_name} AND uid = :uid ORDER BY since NULLS FIRST, holder"
    holds = fetch(store, Hold, every_hold, node=node, uid=who.uid)
    return Custody(who.cluster, node, who.uid, who.is_present, cordons[0] if cordons else None, holds)


def evictions(store: Store, pod: str, limit: int) -> list[Eviction]:
    """Newest first. A StatefulSet's pods have the same name again and again."""
    sql = f"""
        SELECT {columns(Eviction)} FROM evictions WHERE {IN_CLUSTER} AND pod = :pod
        ORDER BY at DESC, id DESC LIMIT :limit
    """
    return fetch(store, Eviction, sql, pod=pod, limit=limit)


def nodes_at(store: Store, moment: datetime) -> list[NodeThen]:
    sql = f"SELECT {columns(NodeThen)} FROM nodes_at(:moment) WHERE {IN_CLUSTER} ORDER BY cluster, node"
    return fetch(store, NodeThen, sql, moment=moment)


def pruned_before(store: Store) -> datetime | None:
    """Answers about earlier times are incomplete."""
    with store.transaction() as tx:
        sql = "SELECT max(CAST(detail ->> 'before' AS timestamptz)) FROM transitions WHERE action = 'prune'"
        before: datetime | None = tx.run(sql).scalar()
    return before
