"""Operations, with their steps, and the rollouts that they form."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from lifecycle.store.database import Store
from lifecycle.store.history import search
from lifecycle.store.history.reading import IN_CLUSTER, NotRecordedError, columns, fetch

_SUMMARY = """
    id, cluster, kind, node_name, node_group, phase, actor, reason, started_at, finished_at, drain_seconds,
    state -> 'wait' ->> 'reason', coalesce(waiting_for, CASE WHEN phase = 'Halted' THEN state ->> 'halt_cause' END),
    waiting_since, finished_at IS NULL AND (is_stuck OR phase = 'Halted')
"""
_IN_ROLLOUT = f"{IN_CLUSTER} AND node_group = :node_group AND started_at >= :since AND started_at < :until"


@dataclass(frozen=True)
class Summary:
    id: UUID
    cluster: str
    kind: str
    node: str
    node_group: str
    phase: str
    actor: str
    reason: str
    started_at: datetime
    finished_at: datetime | None
    drain_seconds: float | None
    wait_reason: str | None
    blocker: str | None
    waiting_since: datetime | None
    is_stuck: bool


@dataclass(frozen=True)
class Step:
    operation_id: UUID
    step: str
    started_at: datetime
    ended_at: datetime | None
    seconds: float
    reason: str


@dataclass(frozen=True)
class Cost:
    workload: str
    budget: str | None
    seconds: float


@dataclass(frozen=True)
class Story:
    operation: Summary
    steps: list[Step]
    costs: list[Cost]
    rows: list[search.Row]


@dataclass(frozen=True)
class Bar:
    operation: Summary
    steps: list[Step]


@dataclass(frozen=True)
class Rollout:
    """One rollout's updates, or other operations of the group that follow each other with no pause of an hour."""

    node_group: str
    first_start: datetime
    last_start: datetime
    operations: int
    succeeded: int
    under_way: int
    stuck: int
    kinds: list[str]


@dataclass(frozen=True)
class Outcome:
    cluster: str
    kind: str
    phase: str
    operations: int


def story(store: Store, operation_id: UUID) -> Story:
    found = fetch(store, Summary, f"SELECT {_SUMMARY} FROM operations WHERE {IN_CLUSTER} AND id = :id", id=operation_id)
    if not found:
        raise NotRecordedError("no operation has that id; `nodelife audit --action phase` lists the latest")
    slowest = f"SELECT {columns(Cost)} FROM drain_costs WHERE operation_id = :id ORDER BY seconds DESC, workload"
    rows = [row for page in search.pages(store, search.Filter(operation=operation_id).where()) for row in page]
    return Story(found[0], _steps(store, found)[operation_id], fetch(store, Cost, slowest, id=operation_id), rows)


def under_way(store: Store) -> list[Summary]:
    """Stuck ones first, then the oldest."""
    sql = f"SELECT {_SUMMARY} FROM operations WHERE {IN_CLUSTER} AND finished_at IS NULL ORDER BY started_at"
    return sorted(fetch(store, Summary, sql), key=lambda one: not one.is_stuck)


def outcomes(store: Store) -> list[Outcome]:
    sql = f"SELECT cluster, kind, phase, count(*) FROM operations WHERE {IN_CLUSTER} AND finished_at IS NOT NULL"
    return fetch(store, Outcome, f"{sql} GROUP BY 1, 2, 3")


def latest_group(store: Store) -> str:
    """The group of the operation that started last."""
    found = fetch(store, str, f"SELECT node_group FROM operations WHERE {IN_CLUSTER} ORDER BY started_at DESC LIMIT 1")
    return found[0] if found else ""


def of_node(store: Store, node: str, limit: int) -> list[Summary]:
    sql = f"SELECT {_SUMMARY} FROM operations WHERE {IN_CLUSTER} AND node_name = :node ORDER BY started_at DESC"
    return fetch(store, Summary, f"{sql} LIMIT :limit", node=node, limit=limit)


def rollouts(store: Store, group: str, since: datetime, until: datetime) -> list[Rollout]:
    """Newest first. A drain or a preservation lasts as long as someone wishes, so only its start counts."""
    sql = f"""
        WITH marked AS (
            SELECT kind, phase, started_at, finished_at, is_stuck, rollout_id,
                   started_at > interval '1 hour' + max(
                       CASE WHEN kind IN ('drain', 'preserve') THEN started_at ELSE coalesce(finished_at, now()) END
                   ) OVER (ORDER BY started_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS is_first
            FROM operations WHERE {_IN_ROLLOUT}
        ), numbered AS (
            SELECT *, count(*) FILTER (WHERE is_first) OVER (ORDER BY started_at) AS number FROM marked
        )
        SELECT :node_group, min(started_at), max(started_at), count(*), count(*) FILTER (WHERE phase = 'Succeeded'),
               count(*) FILTER (WHERE finished_at IS NULL),
               count(*) FILTER (WHERE finished_at IS NULL AND (is_stuck OR phase = 'Halted')), array_agg(DISTINCT kind)
        FROM numbered GROUP BY coalesce(CAST(rollout_id AS text), CAST(number AS text)) ORDER BY 2 DESC
    """
    return fetch(store, Rollout, sql, node_group=group, since=since, until=until)


def bars(store: Store, group: str, since: datetime, until: datetime, *, limit: int, skip: int = 0) -> list[Bar]:
    """In order of start. If there are more than `limit`, those under way and the latest are chosen first."""
    sql = f"""
        SELECT {_SUMMARY} FROM operations WHERE {_IN_ROLLOUT}
        ORDER BY finished_at IS NOT NULL, NOT (is_stuck OR phase = 'Halted'), started_at DESC, id
        LIMIT :limit OFFSET :skip
    """
    found = fetch(store, Summary, sql, node_group=group, since=since, until=until, limit=limit, skip=skip)
    steps = _steps(store, found)
    return [Bar(one, steps[one.id]) for one in sorted(found, key=lambda one: (one.started_at, one.node))]


def _steps(store: Store, operations: list[Summary]) -> dict[UUID, list[Step]]:
    sql = f"""
        SELECT {columns(Step)} FROM operation_steps WHERE operation_id = ANY(CAST(:ids AS uuid[]))
        ORDER BY started_at, ended_at
    """
    steps = defaultdict(list)
    for step in fetch(store, Step, sql, ids=[one.id for one in operations]):
        steps[step.operation_id].append(step)
    return steps
