"""What every reader of the history shares."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.text import join_truncated
from lifecycle.store.database import Store

IN_CLUSTER = "(:cluster = '' OR cluster = :cluster)"


class NotRecordedError(NodelifeError):
    """The history has nothing by that name."""


@dataclass(frozen=True)
class Cluster:
    cluster: str
    server: str


def columns(kind: type[Any]) -> str:
    return ", ".join(column.name for column in fields(kind))


def fetch[T](store: Store, kind: Callable[..., T], sql: str, /, **values: object) -> list[T]:
    """The query's columns are the fields of `kind`, in order."""
    for value in values.values():
        # A NUL, or a byte from the command line that is not UTF-8, cannot even be sent to Postgres.
        if isinstance(value, str) and any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value):
            raise UsageError(f"{value!r} is not valid text")
    with store.statements() as tx:
        return [kind(*row) for row in tx.run(sql, **values)]


def clusters(store: Store) -> list[Cluster]:
    return fetch(store, Cluster, "SELECT cluster, server FROM clusters ORDER BY server, cluster")


def of_cluster(store: Store, wanted: str) -> Store:
    """Narrow to the cluster with this API server URL, or with this start of its UID."""
    known = clusters(store)
    found = [one for one in known if one.cluster.startswith(wanted) or one.server == wanted.rstrip("/")]
    if len(found) != 1:
        choices = join_truncated((f"{one.cluster[:8]} ({one.server})" for one in found or known), 10) or "none"
        raise UsageError(f"{wanted!r} does not name one recorded cluster. Choose from: {choices}")
    return Store(store.engine, found[0].cluster)
