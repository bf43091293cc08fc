"""Rows of the audit trail by filter, a page at a time. No transaction stays open between pages."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from lifecycle.model.errors import UsageError
from lifecycle.store.database import Store
from lifecycle.store.history.reading import IN_CLUSTER, columns, fetch

PAGE = 2000

# As the indexes spell them.
NAMESPACE = "split_part(detail ->> 'pod', '/', 1)"
_POD_NAME = """(split_part(detail ->> 'pod', '/', 2) COLLATE "C")"""
OF_A_POD = "detail ->> 'pod' IS NOT NULL"
WORKLOAD, BUDGET = "split_part(detail ->> 'workload', ' ', 2)", "(detail ->> 'budget')"
_WORKLOAD_KIND = "lower(split_part(detail ->> 'workload', ' ', 1))"
_DAY = "CAST(timezone('UTC', at) AS date)"


@dataclass(frozen=True)
class Row:
    id: int
    at: datetime
    cluster: str
    kind: str
    name: str
    uid: str
    node_group: str | None
    operation_id: UUID | None
    action: str
    from_state: str | None
    to_state: str | None
    actor: str
    actor_kind: str
    reason: str
    detail: dict[str, Any]
    username: str | None  # who has signed the request
    is_verified: bool  # the admission policy has checked that name
    rollout_id: UUID | None


COLUMNS = columns(Row)


@dataclass(frozen=True)
class Where:
    """A condition on `transitions`. The SQL is always ours; what people typed is only ever among the values."""

    sql: str = IN_CLUSTER
    values: Mapping[str, object] = field(default_factory=dict)
    period: str = "true"  # the part of `sql` that is about time alone
    key: str = ""  # the same in every match, and the first column of the index to read
    is_by_day: bool = False  # the matches lie together in their index only within each day

    def also(self, sql: str, **values: object) -> Where:
        return replace(self, sql=f"{self.sql} AND ({sql})", values={**self.values, **values})

    def during(self, sql: str, **values: object) -> Where:
        return replace(self.also(sql, **values), period=f"{self.period} AND ({sql})")

    def after(self, row: Row) -> Where:
        return self.during("(at, id) > (:after_at, :after_id)", after_at=row.at, after_id=row.id)


@dataclass(frozen=True)
class Filter:
    """Rows must match every field that is set, and any one of a field's values."""

    nodes: tuple[str, ...] = ()
    group: str | None = None
    namespace: str | None = None
    workload: str | None = None  # namespace/name
    workload_kind: str | None = None  # in lower case
    pod: str | None = None  # name or namespace/name; with a * at the end, the start of one
    budget: str | None = None
    operation: UUID | None = None
    rollout: UUID | None = None
    actions: tuple[str, ...] = ()
    actor: str | None = None
    user: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def where(self) -> Where:
        is_narrow = bool(self.nodes or self.operation or self.rollout)  # their own indexes leave few rows
        where = Where() if self.pod is None else _of_pods(self.pod, by_index=not is_narrow)
        for column, name, value in (
            ("operation_id", "operation", self.operation),
            ("rollout_id", "rollout", self.rollout),
            (WORKLOAD, "workload", self.workload),
            (BUDGET, "budget", self.budget),
            (NAMESPACE, "namespace", self.namespace),
            ("username", "username", self.user),
            ("actor", "actor", self.actor),
            ("node_group", "node_group", self.group),
        ):
            if value is None:
                continue
            if is_narrow or self.pod or where.key:
                equal = f"{column} = :{name}"
                where = where.also(equal if column.isidentifier() else _unindexed(equal), **{name: value})
            else:
                # Given `=` and a common value, Postgres walks the whole table back in time, however long ago the
                # value was last seen. Given a range to sort by, it reads the value's own index.
                where = replace(where.also(f"{column} BETWEEN :{name} AND :{name}", **{name: value}), key=column)
        if self.workload_kind:
            where = where.also(f"{_WORKLOAD_KIND} = :workload_kind", workload_kind=self.workload_kind)
        if where.key == NAMESPACE:
            where = where.also(OF_A_POD)
        if self.since:
            where = where.during("at >= :since", since=self.since)
        if self.until:
            where = where.during("at < :until", until=self.until)
        for column, choices in (("name", self.nodes), ("action", self.actions)):
            # Unlike `= ANY`, a list of one lets Postgres read the index in order of time.
            if values := {f"{column}_{number}": choice for number, choice in enumerate(choices)}:
                where = where.also(f"{column} IN ({', '.join(f':{name}' for name in values)})", **values)
        return where.also("kind IN ('Node', 'Hypervisor')") if self.nodes else where


def _unindexed(condition: str) -> str:
    """Postgres has no statistics on `detail`. It takes two conditions on it to leave no rows, and reads all of both."""
    return f"coalesce({condition}, false)"


def _of_pods(pod: str, *, by_index: bool) -> Where:
    namespace, _, name = pod.rpartition("/")
    if namespace and not name.endswith("*"):
        return Where().also("detail ->> 'pod' = :pod", pod=pod)
    first, last = (name[:-1], f"{name[:-1]}\x7f") if name.endswith("*") else (name, name)
    sql = f"{OF_A_POD} AND {_POD_NAME} BETWEEN :first AND :last"
    if namespace:
        sql += f' AND ({NAMESPACE} COLLATE "C") = :pod_namespace'  # which the index of namespaces cannot answer
    values = {"first": first, "last": last, "pod_namespace": namespace}
    return Where(is_by_day=by_index).also(sql if by_index else _unindexed(sql), **values)


def _select(where: Where, *, newest_first: bool) -> str:
    way = "DESC" if newest_first else "ASC"
    order = f"at {way}, id {way}"
    if not where.is_by_day:
        order = f"{where.key} {way}, {order}" if where.key else order
        return f"SELECT {COLUMNS} FROM transitions WHERE {where.sql} ORDER BY {order}"
    # One look at the index for each day, until the page is full. OFFSET keeps Postgres to that plan.
    first, last = (
        f"(SELECT {_DAY} FROM transitions WHERE {where.period} ORDER BY {by} LIMIT 1)" for by in ("at", "at DESC")
    )
    day = f"{last} - passed" if newest_first else f"{first} + passed"
    # The same as times, for other filters' indexes.
    start, end = (f"timezone('UTC', CAST({day} + {days} AS timestamp))" for days in (0, 1))
    return f"""
        SELECT {COLUMNS} FROM generate_series(0, {last} - {first}) WITH ORDINALITY AS days (passed, place), LATERAL (
            SELECT {COLUMNS} FROM transitions
            WHERE {_DAY} = {day} AND at >= {start} AND at < {end} AND {where.sql} OFFSET 0
        ) of_the_day ORDER BY place, {order}
    """


def notable(since: datetime) -> Where:
    """The rows that tell what happened to the fleet, without the many that tell how."""
    sql = """
        action IN ('join', 'delete', 'cordon', 'uncordon', 'stuck', 'halt', 'problem', 'delete-pod', 'spec', 'gap')
        OR action = 'lost' OR action = 'neighbour' AND to_state <> 'Rolling'
        OR action = 'phase' AND to_state IN ('Succeeded', 'Cancelled', 'Failed')
        OR action = 'condition' AND detail ->> 'type' = 'Ready'
    """
    return Filter(since=since).where().also(sql)


def newest(store: Store, where: Where, limit: int, *, skip: int = 0) -> list[Row]:
    """Newest first."""
    sql = f"{_select(where, newest_first=True)} LIMIT :limit OFFSET :skip"
    return fetch(store, Row, sql, limit=limit, skip=skip, **where.values)


def older_than(where: Where, row_id: int) -> Where:
    return where.during("(at, id) < ((SELECT at FROM transitions WHERE id = :before), :before)", before=row_id)


def last(store: Store, where: Where, limit: int) -> tuple[Where, bool]:
    """Narrow to the newest `limit` rows, and tell whether that leaves any out."""
    left_out = newest(store, where, 1, skip=limit)
    return (where.after(left_out[0]), True) if left_out else (where, False)


def pages(store: Store, where: Where) -> Iterator[list[Row]]:
    """Every match, oldest first."""
    rest = where
    while True:
        sql = f"{_select(rest, newest_first=False)} LIMIT {PAGE}"
        if page := fetch(store, Row, sql, **rest.values):
            yield page
        if len(page) < PAGE:
            return
        rest = where.after(page[-1])


def exists(store: Store, wanted: Filter) -> bool:
    return bool(newest(store, wanted.where(), 1))


def operation_id(store: Store, given: str) -> UUID:
    return _whole_id(store, given, "operation", "an operation")


def rollout_id(store: Store, given: str) -> UUID:
    return _whole_id(store, given, "rollout", "a rollout")


def ids_starting_with(given: str, one: str) -> tuple[UUID, UUID]:
    """The lowest and the highest."""
    digits = given.strip().lower().replace("-", "")
    if not re.fullmatch(r"[0-9a-f]{4,32}", digits):
        raise UsageError(f"{given!r} is not {one} id; give at least its first 4 characters, as in 3f2a91c4")
    return UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))


def _whole_id(store: Store, given: str, noun: str, one: str) -> UUID:
    """The id that is, or starts with, the given text. For an unknown one, an id that matches nothing."""
    low, high = ids_starting_with(given, one)
    matches = f"SELECT {noun}_id FROM transitions WHERE {noun}_id BETWEEN :low AND :high ORDER BY 1"
    with store.statements() as tx:
        first, last = tx.run(f"SELECT ({matches} LIMIT 1), ({matches} DESC LIMIT 1)", low=low, high=high).one()
    if first != last:
        raise UsageError(f"several {noun}s start with {given}, such as {first} and {last}; give more of it")
    return first or low
