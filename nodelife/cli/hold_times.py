"""`--at` and `--for`: a hold that begins later, or ends by itself."""

from datetime import UTC, datetime
from typing import Annotated

from lifecycle.kube.api import Api
from lifecycle.model.errors import UsageError
from lifecycle.model.text import format_rfc3339
from nodelife.cli.parameters import Option

At = Annotated[str | None, Option(help="Begin then, as in 2h, '22:00 CET' or 'sat 02:00 UTC'.")]
For = Annotated[str | None, Option("--for", help="Let go after this long, as in 30m.")]


def time_fields(api: Api, at: str | None, length: str | None) -> dict[str, str]:
    """`at` is left out if that time has come."""
    if at is None and length is None:
        return {}
    from nodelife.history.times import read_length, read_start

    now = start = api.present()
    if at is not None:
        if not at.strip():
            raise UsageError("--at is empty; give it a time")
        start = read_start(at, now, UTC)
        if start != read_start(at, now, datetime.now().astimezone().tzinfo or UTC):
            raise UsageError(f"--at {at!r} could be in UTC or in this machine's zone; add one, as in '{at} UTC'")
    fields = {"at": format_rfc3339(start)} if start > now else {}
    if length is None:
        return fields
    try:
        lasting = read_length(length)
    except ValueError as error:
        raise UsageError(f"--for: {error}") from None
    if lasting.total_seconds() < 1:
        raise UsageError("--for must be a second or more; leave it out to hold the node until you let go")
    return fields | {"until": format_rfc3339(max(start, now) + lasting)}
