"""Database roles: one for the service, which cannot alter history, and one for people, who only read."""

from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg import sql
from sqlalchemy import Engine

from lifecycle.model.errors import DatabaseError
from lifecycle.store.connections import explained
from lifecycle.store.schema import metadata

_NOT_FOR_THE_SERVICE_TO_CHANGE = ("transitions", "identity")
_VIEWS = ("cordons", "holds", "evictions", "operation_steps", "drain_costs")

Connection = psycopg.Connection[Any]


@dataclass(frozen=True)
class Role:
    name: str
    password: str | None = field(default=None, repr=False)  # None leaves the role's way of logging in as it is


def grant_roles(engine: Engine, *, service: Role | None = None, reader: Role | None = None) -> None:
    """Create each role if it is missing, and set its privileges. Run as the owner, after every migration."""
    if service and reader and service.name == reader.name:
        raise DatabaseError(f"{service.name} cannot be both the service's role and the read-only one")
    with explained(engine), engine.begin() as outer:
        connection = outer.connection.driver_connection
        assert isinstance(connection, psycopg.Connection)
        try:
            if reader:
                _grant_reading(connection, reader)
            if service:
                _grant_reading(connection, service)
                changing = [name for name in metadata.tables if name not in _NOT_FOR_THE_SERVICE_TO_CHANGE]
                _run(connection, "GRANT INSERT, UPDATE, DELETE ON {} TO {}", changing, [service.name])
                _run(connection, "GRANT INSERT ON transitions TO {}", [service.name])
        except psycopg.Error as error:
            cause = error.diag.message_primary or "the connection was lost"
            raise DatabaseError(f"cannot set up the roles: {cause}. Run this as an owner with CREATEROLE") from None


def _grant_reading(connection: Connection, role: Role) -> None:
    _ensure(connection, role)
    database, schema = connection.execute("SELECT current_database(), current_schema()").fetchall()[0]
    everything = [*metadata.tables, *_VIEWS, "alembic_version"]
    _run(connection, "GRANT CONNECT ON DATABASE {} TO {}", [database], [role.name])
    _run(connection, "GRANT USAGE ON SCHEMA {} TO {}", [schema], [role.name])
    _run(connection, "REVOKE ALL ON {} FROM {}", everything, [role.name])
    _run(connection, "GRANT SELECT ON {} TO {}", everything, [role.name])


def _ensure(connection: Connection, role: Role) -> None:
    owns_history = """
        SELECT pg_has_role(r.oid, c.relowner, 'MEMBER') FROM pg_roles r, pg_class c
        WHERE r.rolname = %s AND c.oid = 'transitions'::regclass
    """
    found = connection.execute(owns_history, [role.name]).fetchone()
    if found is None:
        _run(connection, "CREATE ROLE {} LOGIN", [role.name])
    elif found[0]:
        raise DatabaseError(f"the role {role.name} has the owner's rights, so it could alter history. Name another")
    if role.password:
        # Hashed here, so that the server's log cannot show it.
        hashed = connection.pgconn.encrypt_password(role.password.encode(), role.name.encode()).decode()
        connection.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(sql.Identifier(role.name), hashed))


def _run(connection: Connection, statement: str, *name_lists: list[str]) -> None:
    quoted = (sql.SQL(", ").join(map(sql.Identifier, names)) for names in name_lists)
    connection.execute(sql.SQL(statement).format(*quoted))
