"""Transactions that are bound to one cluster."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import msgspec
import psycopg
from sqlalchemy import Engine, PoolProxiedConnection, text
from sqlalchemy.dialects.postgresql.base import PGDialect

from lifecycle.store.connections import checked_out, driver_of, execute


def to_json(value: object) -> str:
    """JSON that jsonb accepts. It cannot hold NUL, which an annotation can."""
    encoded = msgspec.json.encode(value).decode()
    if "\\u0000" not in encoded:
        return encoded
    return "\\\\".join(part.replace("\\u0000", "\\ufffd") for part in encoded.split("\\\\"))


_NUMBERED = PGDialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]


@functools.cache
def _compiled(sql: str) -> tuple[str, list[str]]:
    """With $1 and so on, and the name for each of those."""
    compiled = text(sql).compile(dialect=_NUMBERED)
    return compiled.string, compiled.positiontup or []


class Rows(list[tuple[Any, ...]]):
    changed = 0

    def first(self) -> tuple[Any, ...] | None:
        return self[0] if self else None

    def one(self) -> tuple[Any, ...]:
        (row,) = self
        return row

    def scalar(self) -> Any:
        return self[0][0] if self else None

    def scalars(self) -> list[Any]:
        return [row[0] for row in self]


class Tx:
    """One transaction. Every statement may use `:cluster`.

    SQLAlchemy only pools the connection. Statements go straight to psycopg, which takes less CPU.
    """

    def __init__(self, connection: PoolProxiedConnection, cluster: str) -> None:
        self.connection, self.cluster = connection, cluster
        self._driver = driver_of(connection)
        # A cursor that repeats its statement keeps what it has worked out about the types.
        self._cursors: dict[str, psycopg.RawCursor[Any]] = connection.info.setdefault("cursors", {})

    def run(self, sql: str, **values: object) -> Rows:
        statement, names = _compiled(sql)
        values.setdefault("cluster", self.cluster)
        if (cursor := self._cursors.get(sql)) is None:
            cursor = self._cursors[sql] = psycopg.RawCursor(self._driver)
        execute(self.connection, cursor, statement, [values[name] for name in names])
        rows = Rows(cursor.fetchall() if cursor.rownumber is not None else ())
        rows.changed = cursor.rowcount
        if cursor.pgresult:
            cursor.pgresult.clear()
        return rows

    def savepoint(self) -> AbstractContextManager[object]:
        """After the transaction's first statement."""
        return self._driver.transaction()


class Store:
    """The database, as seen by the work on one cluster."""

    def __init__(self, engine: Engine, cluster: str) -> None:
        self.engine = engine
        self.cluster = cluster

    @contextmanager
    def transaction(self) -> Iterator[Tx]:
        with checked_out(self.engine, autocommit=False) as connection:
            yield Tx(connection, self.cluster)
            connection.commit()

    @contextmanager
    def statements(self) -> Iterator[Tx]:
        """Each statement commits by itself, which saves two round trips."""
        with checked_out(self.engine, autocommit=True) as connection:
            yield Tx(connection, self.cluster)
