"""Connecting to Postgres, directly or through a pooler, and telling its outages from our mistakes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import msgspec
import psycopg
from psycopg.pq import TransactionStatus
from sqlalchemy import URL, Engine, PoolProxiedConnection, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from lifecycle.model.errors import DatabaseError, UsageError

# A frozen process must not keep its row locks, and no statement may hang a pass.
SERVICE_LIMITS = {"idle_in_transaction_session_timeout": "5s", "statement_timeout": "15s"}

_SEVERAL_HOSTS = re.compile(r"(?P<user>[\w+]+://(?:.*@)?)(?P<hosts>[^/@?]+,[^/@?]+)(?P<rest>[^@]*)")
_DENIED, _READ_ONLY, _IDLE_TOO_LONG = "42501", "25006", "25P03"
_FOR_TRANSACTION = "settings"
_TOO_LARGE = "54"  # psycopg takes this class for an operational error, but it comes from a value


def _parsed(url: str) -> URL:
    """With several hosts, as libpq writes them, the one that is the primary now is used."""
    several = _SEVERAL_HOSTS.fullmatch(url)
    try:
        parsed = make_url(several["user"] + several["rest"] if several else url)
    except ArgumentError, ValueError:
        parsed = None
    if parsed is None or parsed.get_backend_name().lower() not in ("postgresql", "postgres"):
        raise UsageError("NODELIFE_DATABASE_URL must look like postgresql://user:password@host:5432/database")
    if several:
        hosts = [host if ":" in host else f"{host}:5432" for host in several["hosts"].split(",")]
        parsed = parsed.update_query_dict({"host": hosts, "target_session_attrs": "read-write", **parsed.query})
    return parsed.set(drivername="postgresql+psycopg")


def connect(url: str, *, connections: int = 2, settings: Mapping[str, str] | None = None) -> Engine:
    """`settings` are in force for every statement."""
    engine = create_engine(
        _parsed(url),
        pool_size=connections,
        json_deserializer=msgspec.json.decode,
        hide_parameters=True,
        connect_args={
            "connect_timeout": 5,
            "tcp_user_timeout": 15_000,
            "keepalives_idle": 10,
            "keepalives_interval": 3,
        },
    )
    _keep_in_force(engine, settings or {})
    return engine


def _keep_in_force(engine: Engine, settings: Mapping[str, str]) -> None:
    """A pooler may give each transaction another session, so there nothing is set or prepared for longer than one."""
    for_session = "".join(f"SET {name} = '{value}';" for name, value in settings.items())
    for_transaction = "".join(
        f"SET LOCAL {name.removeprefix('default_')} = '{value}';" for name, value in settings.items()
    )

    @event.listens_for(engine, "connect", insert=True)
    def set_up(connection: psycopg.Connection[Any], record: Any) -> None:
        # A pooler makes up the process ID that it gives its clients. It does keep each one's time zone.
        is_pooled = connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)
        if is_pooled:
            connection.prepare_threshold, record.info[_FOR_TRANSACTION] = None, for_transaction
        connection.execute("SET timezone = 'UTC';" + for_session * (not is_pooled))
        connection.commit()


def driver_of(connection: PoolProxiedConnection) -> psycopg.Connection[Any]:
    return cast("psycopg.Connection[Any]", connection.driver_connection)


def execute(
    connection: PoolProxiedConnection, cursor: psycopg.Cursor[Any], statement: str, values: Sequence[object]
) -> None:
    driver, settings = cursor.connection, connection.info.get(_FOR_TRANSACTION)
    if not settings or driver.info.transaction_status != TransactionStatus.IDLE:
        cursor.execute(statement, values)
        return
    with driver.transaction() if driver.autocommit else nullcontext():
        driver.execute(settings)
        cursor.execute(statement, values)


@contextmanager
def checked_out(engine: Engine, *, autocommit: bool) -> Iterator[PoolProxiedConnection]:
    """The pool rolls back what is left uncommitted."""
    with explained(engine):
        driver = driver_of(connection := engine.raw_connection())
        try:
            if autocommit:
                driver.autocommit = True
            yield connection
        finally:
            if driver.closed or driver.info.transaction_status == TransactionStatus.ACTIVE:
                connection.invalidate()
                engine.dispose()  # the others are most likely dead too
            elif autocommit:
                driver.autocommit = False
            connection.close()


def address_of(engine: Engine) -> str:
    return engine.url.host or ",".join(engine.url.normalized_query.get("host", ())) or "this machine"


def is_about_a_value(error: psycopg.Error) -> bool:
    """Postgres or psycopg refuses this one, and would take another."""
    is_too_large = (error.sqlstate or "").startswith(_TOO_LARGE)
    return is_too_large or isinstance(error, psycopg.DataError | psycopg.IntegrityError)


@contextmanager
def explained(engine: Engine) -> Iterator[None]:
    """Turn an outage, or a missing privilege, into one line that holds no password."""
    try:
        yield
    except (DBAPIError, psycopg.Error) as raised:
        if not isinstance(error := getattr(raised, "orig", raised), psycopg.Error):
            raise
        is_away = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError) and not is_about_a_value(error)
        if not (is_away or error.sqlstate in (_DENIED, _READ_ONLY, _IDLE_TOO_LONG)):
            raise
        if error.sqlstate == _READ_ONLY:  # the primary may be another server by now
            engine.dispose()
        where = engine.url.set(drivername="postgresql", query={}).render_as_string()
        cause = str(error).partition("\n")[0]
        raise DatabaseError(f"cannot use the database {where}: {cause}. Check NODELIFE_DATABASE_URL") from raised
