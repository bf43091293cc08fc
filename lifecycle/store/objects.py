"""The watcher's last copy of each NodeGroup, Fleet, Lease and Hypervisor."""

import functools
from collections.abc import Iterable
from typing import Any

import msgspec

from lifecycle.model import names, work
from lifecycle.model.groups import Fleet, Group, Resource, read_fleet
from lifecycle.providers.table import read_group
from lifecycle.store.database import Tx, to_json


@functools.lru_cache(maxsize=1024)
def as_group(body: str) -> Group:
    return read_group(msgspec.json.decode(body, type=Resource))


@functools.lru_cache(maxsize=4)
def as_fleet(body: str | None) -> Fleet:
    return read_fleet(msgspec.json.decode(body, type=Resource) if body else None)


def groups(tx: Tx) -> list[Group]:
    sql = "SELECT CAST(body AS text) FROM objects WHERE cluster = :cluster AND kind = :kind ORDER BY name"
    return [as_group(body) for body in tx.run(sql, kind=work.NODE_GROUP).scalars()]


def fleet(tx: Tx) -> Fleet:
    sql = "SELECT CAST(body AS text) FROM objects WHERE cluster = :cluster AND kind = :kind AND name = :name"
    return as_fleet(tx.run(sql, kind=work.FLEET, name=names.FLEET_NAME).scalar())


def bodies(tx: Tx, kind: str, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    sql = "SELECT name, body FROM objects WHERE cluster = :cluster AND kind = :kind AND name = ANY(:names)"
    return {name: body for name, body in tx.run(sql, kind=kind, names=list(names))}


def all_names(tx: Tx, kind: str) -> set[str]:
    return set(tx.run("SELECT name FROM objects WHERE cluster = :cluster AND kind = :kind", kind=kind).scalars())


def save(tx: Tx, kind: str, name: str, body: dict[str, Any] | None) -> None:
    if body is None:
        tx.run("DELETE FROM objects WHERE cluster = :cluster AND kind = :kind AND name = :name", kind=kind, name=name)
        return
    tx.run(
        """INSERT INTO objects (cluster, kind, name, body) VALUES (:cluster, :kind, :name, :body)
           ON CONFLICT (cluster, kind, name) DO UPDATE SET body = excluded.body""",
        kind=kind,
        name=name,
        body=to_json(body),
    )
