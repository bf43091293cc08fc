"""Bringing the schema up to date, and refusing to work on one that is not."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Engine, text

from lifecycle.model.errors import DatabaseError
from lifecycle.store.connections import explained

if TYPE_CHECKING:
    from alembic.config import Config

OLDEST_POSTGRES = 13
_MIGRATION_LOCK = 0x6E6F6465


def _folder() -> Path:
    """The wheel carries the migrations beside this file; a checkout has them at its top."""
    shipped = Path(__file__).parent / "migrations"
    return shipped if shipped.is_dir() else Path(__file__).parents[2] / "migrations"


def revisions() -> list[str]:
    """Files are named after their revision, so a schema check need not import Alembic."""
    return sorted(path.name.partition("_")[0] for path in (_folder() / "versions").glob("[0-9]*.py"))


def alembic_config() -> Config:
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(_folder()).replace("%", "%%"))
    return config


def migrate(engine: Engine, revision: str = "head") -> None:
    from alembic import command

    _refuse_newer(_stored_revision(engine))
    config = alembic_config()
    with explained(engine), engine.begin() as connection:
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _MIGRATION_LOCK})
        config.attributes["connection"] = connection
        command.upgrade(config, revision)


def check_schema(engine: Engine) -> None:
    stored = _stored_revision(engine)
    _refuse_newer(stored)
    if stored != revisions()[-1]:
        raise DatabaseError(f"the database schema is behind ({stored or 'empty'}). Run `nodelife migrate`")


def _stored_revision(engine: Engine) -> str | None:
    with explained(engine), engine.connect() as connection:
        if (version := int((connection.dialect.server_version_info or (0,))[0])) < OLDEST_POSTGRES:
            raise DatabaseError(f"Postgres {version} is too old. nodelife needs {OLDEST_POSTGRES} or newer")
        if connection.scalar(text("SELECT to_regclass('alembic_version')")) is None:
            return None
        return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _refuse_newer(stored: str | None) -> None:
    if stored is not None and stored not in revisions():
        raise DatabaseError(f"the database schema ({stored}) is newer than this nodelife. Upgrade nodelife")
