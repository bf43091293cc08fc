"""Rows of the audit trail by filter, a page at a time. No transaction stays open between pages."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from lifecycle.model.errors import UsageError
from lifecycle.store.database import Store
from lifecycle.store.history.reading import IN_CLUSTER, columns, fetch

PAGE = 2000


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

    def also(self, sql: str, **values: object) -> "Where":
        return Where(f"{self.sql} AND ({sql})", {**self.values, **values})

    def after(self, row: Row) -> "Where":
        return self.also("(at, id) > (:after_at, :after_id)", after_at=row.at, after_id=row.id)


@dataclass(frozen=True)
class Filter:
    """Rows must match every field that is set, and any one of a field's values."""

    nodes: tuple[str, ...] = ()
    group: str | None = None
    pod: str | None = None
    operation: UUID | None = None
    actions: tuple[str, ...] = ()
    actor: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def where(self) -> Where:
        where = Where()
        for sql, name, value in (
            ("node_group = :node_group", "node_group", self.group),
            ("detail ->> 'pod' = :pod", "pod", self.pod),
            ("operation_id = :operation", "operation", self.operation),
            ("actor = :actor", "actor", self.actor),
            ("at >= :since", "since", self.since),
            ("at < :until", "until", self.until),
        ):
            if value is not None:
                where = where.also(sql, **{name: value})
        for column, choices in (("name", self.nodes), ("action", self.actions)):
            # Unlike `= ANY`, a list of one lets Postgres read the index in order of time.
            if values := {f"{column}_{number}": choice for number, choice in enumerate(choices)}:
                where = where.also(f"{column} IN ({', '.join(f':{name}' for name in values)})", **values)
        return where.also("kind IN ('Node', 'Hypervisor')") if self.nodes else where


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
    sql = f"SELECT {COLUMNS} FROM transitions WHERE {where.sql} ORDER BY at DESC, id DESC LIMIT :limit OFFSET :skip"
    return fetch(store, Row, sql, limit=limit, skip=skip, **where.values)


def older_than(where: Where, row_id: int) -> Where:
    return where.also("(at, id) < ((SELECT at FROM transitions WHERE id = :before), :before)", before=row_id)


def last(store: Store, where: Where, limit: int) -> tuple[Where, bool]:
    """Narrow to the newest `limit` rows, and tell whether that leaves any out."""
    left_out = newest(store, where, 1, skip=limit)
    return (where.after(left_out[0]), True) if left_out else (where, False)


def pages(store: Store, where: Where) -> Iterator[list[Row]]:
    """Every match, oldest first."""
    rest = where
    while True:
        sql = f"SELECT {COLUMNS} FROM transitions WHERE {rest.sql} ORDER BY at, id LIMIT {PAGE}"
        if page := fetch(store, Row, sql, **rest.values):
            yield page
        if len(page) < PAGE:
            return
        rest = where.after(page[-1])


def operation_id(store: Store, given: str) -> UUID:
    """The operation whose id is, or starts with, the given text. For an unknown one, an id that matches nothing."""
    digits = given.strip().lower().replace("-", "")
    if not re.fullmatch(r"[0-9a-f]{4,32}", digits):
        raise UsageError(f"{given!r} is not an operation id; give at least its first 4 characters, as in 3f2a91c4")
    low, high = UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))
    sql = "SELECT DISTINCT operation_id FROM transitions WHERE operation_id BETWEEN :low AND :high ORDER BY 1 LIMIT 2"
    with store.transaction() as tx:
        found: list[UUID] = list(tx.run(sql, low=low, high=high).scalars())
    if len(found) > 1:
        raise UsageError(f"several operations start with {given}, such as {found[0]} and {found[1]}; give more of it")
    return found[0] if found else low
