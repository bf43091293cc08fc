"""What an application team asks: who has disrupted our pods, how soon were they replaced, and which are next."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from enum import StrEnum
from typing import Any
from uuid import UUID

from lifecycle.model.audit import Action
from lifecycle.model.view import NEXT_IN_LINE
from lifecycle.rules.audit import replacements as rules
from lifecycle.store import replacements
from lifecycle.store.database import Store
from lifecycle.store.due_pods import QUEUE
from lifecycle.store.history.reading import IN_CLUSTER, fetch
from lifecycle.store.history.search import NAMESPACE, OF_A_POD, WORKLOAD
from lifecycle.store.replacements import POD_ACTIONS

ROWS_A_DISRUPTION = 3  # at most: detached, evicted, deleted
OLDER_ROWS = 50  # so that the oldest that is shown has its neighbours when it is paired
RECENT_ROWS = 2000  # in which similar names are looked for
MOST_SIMILAR = 8


class Recovery(StrEnum):
    READY = "ready"  # `seconds` after the pod was evicted
    READY_FIRST = "ready-first"  # `seconds` after the pod was detached, and while that still served
    NOT_SEEN = "not-seen"
    STILL_SERVING = "still-serving"  # the pod is detached, and its replacement is not Ready yet
    GIVEN_BACK = "given-back"  # the pod was detached, and stayed after all


@dataclass(frozen=True)
class Recorded:
    """The last row of a disruption, with the operation that it was part of."""

    id: int
    at: datetime
    action: str
    pod: str
    pod_uid: str
    cluster: str
    workload: str
    node: str
    actor: str
    actor_kind: str
    reason: str
    username: str | None
    is_verified: bool
    is_late: bool  # it happened some time before `at`
    is_unconfirmed: bool
    operation_id: UUID | None
    operation_kind: str | None
    started_by: str | None
    started_because: str | None


@dataclass(frozen=True)
class Disruption(Recorded):
    first_id: int
    detached_at: datetime | None
    recovery: Recovery
    replacement: str | None
    ready_at: datetime | None
    seconds: float | None


@dataclass(frozen=True)
class DuePod:
    cluster: str
    workload: str
    pod: str
    pod_uid: str
    node: str
    node_group: str
    due_for: str  # the kind of its node's operation, or of the one that its node is in line for
    reason: str
    operation_id: UUID | None  # None while the node is in line
    step: str | None


@dataclass(frozen=True)
class Workload:
    name: str  # as namespace/name
    kinds: list[str]
    due: list[DuePod]
    nodes_further_back: int  # in line too, but their pods are not known
    disruptions: list[Disruption]  # newest first
    has_older: bool


def workload(store: Store, name: str, limit: int) -> Workload | None:
    """None if none of its pods was ever disrupted, or is due."""
    most_rows = limit * ROWS_A_DISRUPTION + OLDER_ROWS
    rows, due = _rows(store, name, most_rows), _due(store, name)
    if not rows and not due:
        return None
    by_workload = defaultdict(list)  # two kinds, or two clusters, may share a name
    for row in rows:
        by_workload[row.cluster, row.workload].append(row)
    found = [one for its_rows in by_workload.values() for one in _disruptions(store, its_rows)]
    found.sort(key=lambda one: (one.at, one.id), reverse=True)
    kinds = sorted({full.partition(" ")[0] for full in [*(row.workload for row in rows), *(p.workload for p in due)]})
    has_older = len(found) > limit or len(rows) == most_rows
    return Workload(name, kinds, due, nodes_further_back(store), found[:limit], has_older)


def _rows(store: Store, name: str, limit: int) -> list[Recorded]:
    sql = f"""
        SELECT t.id, at, action, detail ->> 'pod', detail ->> 'pod_uid', t.cluster, detail ->> 'workload', name,
               t.actor, actor_kind, t.reason, username, is_verified, detail ? 'late', detail ? 'unconfirmed',
               operation_id, o.kind, o.actor, o.reason
        FROM (SELECT * FROM transitions WHERE {WORKLOAD} = :name AND {IN_CLUSTER} AND action IN {POD_ACTIONS}
              ORDER BY at DESC LIMIT :limit) AS t
        LEFT JOIN operations o ON o.id = t.operation_id
    """
    return fetch(store, Recorded, sql, name=name, limit=limit)


def _disruptions(store: Store, rows: list[Recorded]) -> list[Disruption]:
    """The rows are of one workload in one cluster."""
    by_id, times, name = {row.id: row for row in rows}, [row.at for row in rows], rows[0].workload
    with Store(store.engine, rows[0].cluster).statements() as tx:
        new = replacements.created_in(tx, {name: (min(times) - rules.EARLIEST, max(times) + rules.LATEST_NAMESAKE)})
    found = rules.disruptions_in(rules.PodRow(row.id, row.at, row.action, row.pod, row.pod_uid) for row in rows)
    pairs = rules.pair(found, new[name])
    return [_disruption(by_id[one.first.id], by_id[one.last.id], pairs.get(one)) for one in found]


def _disruption(first: Recorded, last: Recorded, new: rules.Replacement | None) -> Disruption:
    detached_at = first.at if first.action == Action.DETACH else None
    is_detached = last.action == Action.DETACH
    if last.action == Action.REATTACH:
        recovery, since = Recovery.GIVEN_BACK, None
    elif new is None or last.is_late:
        recovery, since = Recovery.STILL_SERVING if is_detached else Recovery.NOT_SEEN, None
    elif detached_at and (is_detached or new.ready_at <= last.at):
        recovery, since = Recovery.READY_FIRST, detached_at
    else:
        recovery, since = Recovery.READY, last.at
    replaced: dict[str, Any] = {"replacement": None, "ready_at": None, "seconds": None}
    if new and since:
        seconds = max((new.ready_at - since).total_seconds(), 0)
        replaced = {"replacement": new.pod, "ready_at": new.ready_at, "seconds": seconds}
    return Disruption(**vars(last), first_id=first.id, detached_at=detached_at, recovery=recovery, **replaced)


def _due(store: Store, name: str) -> list[DuePod]:
    """The watcher's rows follow the line by a few seconds, so the line is looked at again."""
    sql = f"""
        WITH queue AS MATERIALIZED ({QUEUE})
        SELECT cluster, workload, pod, p.uid, node, queue.node_group, queue.kind,
               coalesce(o.reason, (
                   SELECT CASE WHEN state ? 'triggered_by' THEN state -> 'triggered_by' ->> 'reason'
                       WHEN queue.kind = 'update' THEN (SELECT string_agg(cause, '; ')
                                                        FROM jsonb_array_elements_text(state -> 'causes') AS cause)
                       ELSE state -> 'terminated_by' ->> 'reason' END
                   FROM members m WHERE m.cluster = queue.cluster AND m.uid = queue.uid), ''),
               operation_id, o.phase
        FROM due_pods p JOIN queue USING (cluster, node)
        LEFT JOIN LATERAL (SELECT reason, phase FROM operations WHERE id = operation_id) o ON true
        WHERE split_part(workload, ' ', 2) = :name ORDER BY place, node, pod
    """
    return fetch(store, DuePod, sql, name=name)


def nodes_further_back(store: Store) -> int:
    return fetch(store, int, f"SELECT count(*) FROM ({QUEUE}) AS queue WHERE place > {NEXT_IN_LINE}")[0]


def similar(store: Store, name: str) -> list[str]:
    """Known workloads that may have been meant, and then others of the same namespace."""
    namespace, _, own = name.partition("/")
    of, newest = f"SELECT {WORKLOAD} FROM transitions WHERE {IN_CLUSTER}", f"ORDER BY at DESC LIMIT {RECENT_ROWS}"
    sql = f"""
        ({of} AND {OF_A_POD} AND {NAMESPACE} = :namespace {newest})
        UNION ({of} AND action = '{Action.EVICT}' {newest})
        UNION SELECT split_part(workload, ' ', 2) FROM due_pods WHERE {IN_CLUSTER}
    """
    known = sorted(set(fetch(store, lambda one: one or "", sql, namespace=namespace)) - {"", name})
    # A pod's name was given, or the wrong namespace.
    likely = [one for one in known if name.startswith(f"{one}-") or one.endswith(f"/{own}")]
    neighbours = [one for one in known if one.startswith(f"{namespace}/")]
    close = get_close_matches(name, (neighbours or known)[:500], MOST_SIMILAR, 0.75)
    return list(dict.fromkeys([*likely, *close, *neighbours]))[:MOST_SIMILAR]
