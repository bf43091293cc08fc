"""The fleet and the service as they stand now, from the watcher's and the workers' tables."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from lifecycle.model import names, work
from lifecycle.model.groups import Fleet, Group, Resource, read_fleet
from lifecycle.model.neighbours import Activity
from lifecycle.model.operation import NodeRecord
from lifecycle.providers.table import read_group
from lifecycle.store.audit_log import was_verified
from lifecycle.store.database import Store
from lifecycle.store.formats import opened
from lifecycle.store.history.reading import IN_CLUSTER, fetch


@dataclass(frozen=True)
class Asker:
    name: str = "unknown"
    kind: str = "unknown"
    reason: str = ""
    user: str = ""
    is_verified: bool = False


@dataclass(frozen=True)
class NodeNow:
    cluster: str
    node: str
    node_group: str
    zone: str
    state: str  # the first that applies of: stuck, working, failed, preserved, down, skipped, held, in-service
    is_ready: bool
    is_cordoned: bool
    kubelet: str | None
    out_of_date: list[str]
    passed_over: str
    problems: list[str]
    operation_id: UUID | None
    operation_kind: str | None
    step: str | None
    blocker: str | None
    holders: list[str]
    neighbour: str  # what another controller is doing to it
    health: str | None  # of a member of a group
    failed_because: str | None
    is_preserved: bool
    preserved_by: Asker | None
    terminated_by: Asker | None
    wants: str  # what it is in line for, or is skipped for


@dataclass(frozen=True)
class Lag:
    cluster: str
    stream: str
    seconds: float


@dataclass(frozen=True)
class Queue:
    cluster: str
    due: int
    oldest_seconds: float
    retrying: int


@dataclass(frozen=True)
class Failure:
    cluster: str
    kind: str
    name: str
    attempts: int
    error: str | None
    retry_at: datetime | None


@dataclass(frozen=True)
class Backlog:
    cluster: str
    channel: str
    oldest_seconds: float


def nodes(store: Store, name: str | None = None, *, group: str | None = None) -> list[NodeNow]:
    sql = f"""
        SELECT n.cluster, n.name, coalesce(m.state -> 'groups' ->> 0, ''), coalesce(n.labels ->> :zone, ''),
               CASE WHEN o.is_stuck OR o.phase = 'Halted' THEN 'stuck'
                    WHEN o.id IS NOT NULL AND
                         NOT (o.phase IN ('Cordoned', 'Drained') AND o.kind IN ('drain', 'preserve', 'trigger'))
                        THEN 'working'
                    WHEN m.state -> 'neighbour' ->> 'doing' <> 'Rolling' THEN 'working'
                    WHEN m.state ->> 'health' = 'Failed' THEN 'failed'
                    WHEN m.state -> 'is_preserved' = 'true' THEN 'preserved'
                    WHEN NOT n.is_ready THEN 'down'
                    WHEN n.is_cordoned THEN 'held'
                    ELSE 'in-service' END,
               n.is_ready, n.is_cordoned, n.facts ->> 'version/kubelet', coalesce(m.state -> 'causes', '[]'),
               coalesce(m.state ->> 'skip', ''), coalesce(m.state -> 'problems', '[]'), o.id, o.kind, o.phase,
               coalesce(o.waiting_for, CASE WHEN o.phase = 'Halted' THEN o.state ->> 'halt_cause' END),
               CASE WHEN n.is_cordoned OR o.id IS NOT NULL THEN ARRAY(
                   SELECT DISTINCT holder FROM holds WHERE cluster = n.cluster AND uid = n.uid ORDER BY holder
               ) ELSE '{{}}' END,
               m.state -> 'neighbour', m.state ->> 'health',
               CASE WHEN m.state ->> 'health' = 'Failed' THEN (SELECT reason FROM last_of(n.uid, 'health', now())) END,
               coalesce(m.state -> 'is_preserved' = 'true', false), {_asker("preserved_by")}, {_asker("terminated_by")},
               coalesce(m.state ->> 'want', '')
        FROM nodes n
        LEFT JOIN members m USING (cluster, uid)
        LEFT JOIN operations o ON o.cluster = n.cluster AND o.node_uid = n.uid AND o.finished_at IS NULL
        WHERE (:cluster = '' OR n.cluster = :cluster) AND n.name = coalesce(:name, n.name)
          AND (CAST(:node_group AS text) IS NULL OR coalesce(m.state -> 'groups' ->> 0, '') = :node_group)
        ORDER BY n.name
    """
    return fetch(store, _node_now, sql, zone=names.ZONE, name=name, node_group=group)


def _asker(field: str) -> str:
    actor = f"m.state -> '{field}'"
    verified = f"jsonb_build_object('is_verified', coalesce({was_verified(actor, 'n.uid', 'n.cluster')}, false))"
    return f"CASE WHEN jsonb_typeof({actor}) = 'object' THEN ({actor}) || {verified} END"


def _node_now(*columns: Any) -> NodeNow:
    *own, stored, health, cause, is_preserved, preserver, terminator, action = columns
    askers = (one and msgspec.convert(one, Asker) for one in (preserver, terminator))
    rest = ("", health, cause, is_preserved, *askers, action)
    node = NodeNow(*own, *rest)
    if stored is not None:
        theirs = opened(stored, Activity)
        record = NodeRecord(action=action, skip=node.passed_over, neighbour=theirs)
        node = replace(node, neighbour=str(theirs), passed_over="" if record.is_left_to_neighbour else node.passed_over)
    return replace(node, state="skipped") if node.passed_over and node.state in ("held", "in-service") else node


def groups(store: Store) -> list[tuple[str, Group]]:
    """Each with its cluster."""
    return [(cluster, read_group(resource)) for cluster, resource in _resources(store, work.NODE_GROUP)]


def fleets(store: Store) -> list[Fleet]:
    return [read_fleet(resource) for _, resource in _resources(store, work.FLEET)]


def _resources(store: Store, kind: str) -> list[tuple[str, Resource]]:
    sql = f"SELECT cluster, body FROM objects WHERE {IN_CLUSTER} AND kind = :kind ORDER BY name"
    return fetch(store, lambda cluster, body: (cluster, msgspec.convert(body, Resource)), sql, kind=kind)


def lags(store: Store) -> list[Lag]:
    sql = f"""
        SELECT cluster, name, CAST(greatest(extract(epoch FROM now() - seen_at), 0) AS float) FROM streams
        WHERE {IN_CLUSTER} AND seen_at IS NOT NULL ORDER BY cluster, name
    """
    return fetch(store, Lag, sql)


def queues(store: Store) -> list[Queue]:
    """Work that a worker is busy with does not count as waiting."""
    sql = f"""
        SELECT cluster, count(*) FILTER (WHERE is_waiting),
               CAST(coalesce(extract(epoch FROM now() - min(due_at) FILTER (WHERE is_waiting)), 0) AS float),
               count(*) FILTER (WHERE last_error IS NOT NULL)
        FROM clusters LEFT JOIN (
            SELECT *, due_at <= now() AND (lease_until IS NULL OR lease_until < now()) AS is_waiting FROM work
        ) work USING (cluster)
        WHERE {IN_CLUSTER} GROUP BY cluster
    """
    return fetch(store, Queue, sql)


def failures(store: Store) -> list[Failure]:
    sql = f"""
        SELECT cluster, kind, name, attempts, last_error, due_at FROM work
        WHERE {IN_CLUSTER} AND last_error IS NOT NULL ORDER BY attempts DESC, name
    """
    return fetch(store, Failure, sql)


def backlogs(store: Store) -> list[Backlog]:
    sql = f"""
        SELECT cluster, channel, CAST(extract(epoch FROM now() - min(queued_at)) AS float) FROM announcements
        WHERE {IN_CLUSTER} GROUP BY cluster, channel
    """
    return fetch(store, Backlog, sql)


def is_only_recording(store: Store) -> bool:
    """Whether the cluster's Lease names another database."""
    sql = f"""
        SELECT true FROM objects, identity WHERE {IN_CLUSTER} AND kind = 'Lease'
        AND body -> 'spec' ->> 'holderIdentity' NOT IN ('', CAST(identity.id AS text))
    """
    return bool(fetch(store, bool, sql))
