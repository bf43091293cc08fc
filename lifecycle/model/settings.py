"""Settings. Each is read from the environment variable NODELIFE_<NAME>."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from lifecycle.model.errors import UsageError

PREFIX = "NODELIFE_"


class Settings(Struct, frozen=True, rename=lambda name: PREFIX + name.upper()):
    database_url: str = ""
    broker_url: str = ""
    context: str | None = None
    holder: str = ""
    observe_only: bool = False
    only_nodes_file: str = ""  # set by --local, whose service leaves all other nodes alone
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 4
    log_level: str = "info"
    heartbeat_file: str = ""  # rewritten every few seconds while the process is healthy
    notify_urls: str = ""  # apprise URLs, separated by spaces
    pager_urls: str = ""  # likewise, and sent only what needs a person
    web_token: str = ""
    metrics_token: str = ""  # opens only /metrics
    web_url: str = ""  # where people reach the web page, for the link in a notification


def read_settings(environment: Mapping[str, str]) -> Settings:
    given = {name: value.strip() for name, value in environment.items() if name.startswith(PREFIX) and value.strip()}
    try:
        return msgspec.convert(given, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"bad setting: {str(error).replace('`', '').replace('$.', '')}") from error
