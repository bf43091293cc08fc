"""Transactions that are bound to one cluster."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import msgspec
from sqlalchemy import Connection, CursorResult, Dialect, Engine, text

from lifecycle.store.connections import explained


def to_json(value: object) -> str:
    """JSON that jsonb accepts. It cannot hold NUL, which an annotation can."""
    encoded = msgspec.json.encode(value).decode()
    if "\\u0000" not in encoded:
        return encoded
    return "\\\\".join(part.replace("\\u0000", "\\ufffd") for part in encoded.split("\\\\"))


@functools.cache
def _compiled(sql: str, dialect: Dialect) -> str:
    """Once for each statement, which saves a tenth of a pass's CPU."""
    return text(sql).compile(dialect=dialect).string


class Tx:
    """One transaction. Every statement may use `:cluster`."""

    def __init__(self, connection: Connection, cluster: str) -> None:
        self.connection = connection
        self.cluster = cluster

    def run(self, sql: str, **values: object) -> CursorResult[*tuple[Any, ...]]:
        compiled = _compiled(sql, self.connection.dialect)
        return self.connection.exec_driver_sql(compiled, {"cluster": self.cluster, **values})

    def savepoint(self) -> AbstractContextManager[object]:
        return self.connection.begin_nested()


class Store:
    """The database, as seen by the work on one cluster."""

    def __init__(self, engine: Engine, cluster: str) -> None:
        self.engine = engine
        self.cluster = cluster
        self._autocommit = engine.execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def transaction(self) -> Iterator[Tx]:
        with explained(self.engine), self.engine.begin() as connection:
            yield Tx(connection, self.cluster)

    @contextmanager
    def statements(self) -> Iterator[Tx]:
        """Each statement commits by itself, which saves two round trips."""
        with explained(self.engine), self._autocommit.connect() as connection:
            yield Tx(connection, self.cluster)
