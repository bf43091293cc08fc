"""What commands share: options, connections and output."""

import os
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import msgspec

from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.settings import Settings, read_settings
from lifecycle.model.text import printable, printable_lines
from nodelife.cli.parameters import Option

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from lifecycle.kube.api import Api


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Kubeconfig = Annotated[str | None, Option("--kubeconfig", help="The kubeconfig file.")]
Context = Annotated[str | None, Option("--context", help="The kubeconfig context.")]
Output = Annotated[Format, Option("--output", "-o", help="How to print.")]


def settings() -> Settings:
    """The environment's settings, with the servers of a running `nodelife up` where it names none."""
    from nodelife.local.discovery import running_urls

    given = read_settings(os.environ)
    if not given.database_url and not given.broker_url and (urls := running_urls()):
        return msgspec.structs.replace(given, database_url=urls[0], broker_url=urls[1])
    return given


def cluster(kubeconfig: str | None, context: str | None) -> Api:
    from lifecycle.kube.api import Api

    return Api.connect(kubeconfig, context or read_settings(os.environ).context, manager=names.CLI_FIELD_MANAGER)


def database(*, check: bool = True) -> Engine:
    from lifecycle.store.connections import connect
    from lifecycle.store.migrate import check_schema

    if not (url := settings().database_url):
        raise NodelifeError("no database: set NODELIFE_DATABASE_URL, or start `nodelife up`")
    engine = connect(url)
    if check:
        check_schema(engine)
    return engine


def recorded_history() -> Engine:
    """The database, or else what `nodelife up` and --local have kept here. That server runs until we exit."""
    from nodelife.local.discovery import data_dir, has_history

    if settings().database_url or not has_history():
        return database()
    import atexit
    from contextlib import ExitStack

    from lifecycle.store.connections import connect
    from lifecycle.store.migrate import migrate
    from nodelife.local.servers import PrivateServers

    atexit.register((stack := ExitStack()).close)
    say(f"Reading the history in {data_dir()}, as NODELIFE_DATABASE_URL is not set.", error=True)
    migrate(engine := connect(stack.enter_context(PrivateServers(data_dir())).database_url))
    return engine


def say(text: str = "", *, error: bool = False) -> None:
    """Print lines that may hold others' text."""
    print(printable_lines(text), file=sys.stderr if error else sys.stdout, flush=True)


def print_json(value: object) -> None:
    import json

    print(json.dumps(msgspec.to_builtins(value), indent=2))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Columns as kubectl prints them."""
    from nodelife.history.formats import aligned, width

    cells = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(aligned(row, widths))
