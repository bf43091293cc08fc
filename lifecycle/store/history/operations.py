"""Operations, with their steps, and the rollouts that they form."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from lifecycle.model.errors import UsageError
from lifecycle.store.audit_log import was_verified
from lifecycle.store.database import Store
from lifecycle.store.history import search
from lifecycle.store.history.reading import IN_CLUSTER, NotRecordedError, columns, fetch

# `actor` and `reason` are the starter's for good. The state's actor moves on to a holder of now.
_SUMMARIES = """
    SELECT id, cluster, kind, node_name, node_group, phase, coalesce(asker ->> 'name', actor),
           CASE WHEN asker IS NULL THEN reason ELSE coalesce(asker ->> 'reason', '') END,
           started_at, finished_at, drain_seconds, state -> 'wait' ->> 'reason',
           coalesce(waiting_for, CASE WHEN phase = 'Halted' THEN state ->> 'halt_cause' END),
           waiting_since, finished_at IS NULL AND (is_stuck OR phase = 'Halted'),
           coalesce(asker ->> 'kind', opening.actor_kind, 'unknown'),
           CASE WHEN asker IS NULL THEN opening.username ELSE nullif(asker ->> 'user', '') END,
           coalesce(CASE WHEN asker IS NULL THEN opening.is_verified ELSE {verified} END, false),
           CASE WHEN finished_at IS NULL AND kind = 'drain' THEN ARRAY(
               SELECT holder FROM holds WHERE cluster = o.cluster AND uid = o.node_uid AND request = 'drain'
               ORDER BY holder
           ) ELSE ARRAY[]::text[] END,
           rollout_id
    FROM (
        SELECT *, CASE WHEN finished_at IS NULL THEN state -> 'actor' END AS asker FROM operations
        WHERE {in_cluster} AND {chosen}
    ) o LEFT JOIN LATERAL (
        SELECT actor_kind, username, is_verified
        FROM (SELECT * FROM transitions WHERE operation_id = o.id OFFSET 0) own -- not by the index on time
        WHERE action = 'phase' ORDER BY at, id LIMIT 1
    ) opening ON true
    ORDER BY started_at, node_name
"""
_IN_PERIOD = "node_group = :node_group AND started_at >= :since AND started_at < :until"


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
    actor_kind: str
    username: str | None  # who has signed the actor's request
    is_verified: bool
    holders: list[str]  # of an unfinished drain, now
    rollout_id: UUID | None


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
    budget_seconds: float | None  # the part of that time in which the budget had no room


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
    """One rollout's updates. Those with no rollout on record count as one until there is a pause of an hour."""

    id: UUID | None
    node_group: str
    first_start: datetime
    last_start: datetime
    operations: int
    succeeded: int
    under_way: int
    stuck: int
    kinds: list[str]
    slowest_node: str
    slowest_operation: UUID
    slowest_seconds: float


@dataclass(frozen=True)
class Outcome:
    cluster: str
    kind: str
    phase: str
    operations: int


def _summaries(store: Store, chosen: str, **values: object) -> list[Summary]:
    """In order of start. `chosen` is a condition on `operations`, and may end in an order and a limit."""
    sql = _SUMMARIES.format(
        in_cluster=IN_CLUSTER, chosen=chosen, verified=was_verified("asker", "o.node_uid", "o.cluster")
    )
    return fetch(store, Summary, sql, **values)


def story(store: Store, operation_id: UUID) -> Story:
    found = _summaries(store, "id = :id", id=operation_id)
    if not found:
        raise NotRecordedError("no operation has that id; `nodelife audit --action phase` lists the latest")
    slowest = f"SELECT {columns(Cost)} FROM drain_costs WHERE operation_id = :id ORDER BY seconds DESC, workload"
    rows = [row for page in search.pages(store, search.Filter(operation=operation_id).where()) for row in page]
    return Story(found[0], _steps(store, found)[operation_id], fetch(store, Cost, slowest, id=operation_id), rows)


def under_way(store: Store) -> list[Summary]:
    """Stuck ones first, then the oldest."""
    return sorted(_summaries(store, "finished_at IS NULL"), key=lambda one: not one.is_stuck)


def outcomes(store: Store) -> list[Outcome]:
    sql = f"SELECT cluster, kind, phase, count(*) FROM operations WHERE {IN_CLUSTER} AND finished_at IS NOT NULL"
    return fetch(store, Outcome, f"{sql} GROUP BY 1, 2, 3")


def latest_group(store: Store) -> str:
    """The group of the operation that started last."""
    found = fetch(store, str, f"SELECT node_group FROM operations WHERE {IN_CLUSTER} ORDER BY started_at DESC LIMIT 1")
    return found[0] if found else ""


def of_node(store: Store, node: str, limit: int) -> list[Summary]:
    """Newest first."""
    return _summaries(store, "node_name = :node ORDER BY started_at DESC LIMIT :limit", node=node, limit=limit)[::-1]


def rollouts(store: Store, group: str, since: datetime, until: datetime) -> list[Rollout]:
    """Newest first."""
    return _rollouts(store, _IN_PERIOD, node_group=group, since=since, until=until)


def rollout(store: Store, given: str) -> Rollout:
    """The rollout whose id is, or starts with, the given text."""
    low, high = search.ids_starting_with(given, "a rollout")
    if not (found := _rollouts(store, "rollout_id BETWEEN :low AND :high", low=low, high=high)):
        raise NotRecordedError(f"no rollout's id starts with {given}")
    if len(found) > 1:
        raise UsageError(f"several rollouts start with {given}, such as {found[0].id} and {found[1].id}")
    return found[0]


def _rollouts(store: Store, chosen: str, **values: object) -> list[Rollout]:
    sql = f"""
        WITH marked AS (
            SELECT id, node_name, node_group, kind, phase, started_at, finished_at, is_stuck, rollout_id,
                   date_part('epoch', coalesce(finished_at, now()) - started_at) AS seconds,
                   rollout_id IS NULL AND started_at > interval '1 hour' + max(coalesce(finished_at, now())) OVER (
                       PARTITION BY rollout_id ORDER BY started_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                   ) AS is_first
            FROM operations WHERE {IN_CLUSTER} AND {chosen} AND (rollout_id IS NOT NULL OR kind = 'update')
        ), numbered AS (
            SELECT *, count(*) FILTER (WHERE is_first) OVER (PARTITION BY rollout_id ORDER BY started_at) AS number
            FROM marked
        )
        SELECT rollout_id, min(node_group), min(started_at), max(started_at), count(*),
               count(*) FILTER (WHERE phase = 'Succeeded'), count(*) FILTER (WHERE finished_at IS NULL),
               count(*) FILTER (WHERE finished_at IS NULL AND (is_stuck OR phase = 'Halted')), array_agg(DISTINCT kind),
               (array_agg(node_name ORDER BY seconds DESC, id))[1], (array_agg(id ORDER BY seconds DESC, id))[1],
               max(seconds)
        FROM numbered GROUP BY rollout_id, number ORDER BY 3 DESC
    """
    return fetch(store, Rollout, sql, **values)


def in_period(group: str, since: datetime, until: datetime) -> search.Where:
    """A group's operations of every kind."""
    return search.Where(_IN_PERIOD, {"node_group": group, "since": since, "until": until})


def in_rollout(one: Rollout) -> search.Where:
    if one.id:
        return search.Where("rollout_id = :rollout", {"rollout": one.id})
    period = in_period(one.node_group, one.first_start, one.last_start + timedelta(microseconds=1))
    return period.also("rollout_id IS NULL AND kind = 'update'")


def count(store: Store, chosen: search.Where) -> int:
    return fetch(store, int, f"SELECT count(*) FROM operations WHERE {IN_CLUSTER} AND {chosen.sql}", **chosen.values)[0]


def bars(store: Store, chosen: search.Where, *, limit: int, skip: int = 0) -> list[Bar]:
    """In order of start. If there are more than `limit`, those under way and the latest are chosen first."""
    first = "ORDER BY finished_at IS NOT NULL, NOT (is_stuck OR phase = 'Halted'), started_at DESC, id"
    found = _summaries(
        store, f"{chosen.sql} {first} LIMIT :limit OFFSET :skip", limit=limit, skip=skip, **chosen.values
    )
    steps = _steps(store, found)
    return [Bar(one, steps[one.id]) for one in found]


def _steps(store: Store, operations: list[Summary]) -> dict[UUID, list[Step]]:
    sql = f"""
        SELECT {columns(Step)} FROM operation_steps WHERE operation_id = ANY(CAST(:ids AS uuid[]))
        ORDER BY started_at, ended_at
    """
    steps = defaultdict(list)
    for step in fetch(store, Step, sql, ids=[one.id for one in operations]):
        steps[step.operation_id].append(step)
    return steps
