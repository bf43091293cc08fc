"""Notifications, through apprise, for what needs a person."""

import json
import logging
import subprocess
import sys
from collections.abc import Iterator, Sequence

import structlog

from lifecycle.model.audit import Action
from lifecycle.model.errors import NodelifeError
from lifecycle.model.operation import Phase
from lifecycle.model.text import digest, format_rfc3339, printable
from lifecycle.store.history.search import Row

_SENDER = (sys.executable, "-Pm", "workers.send_notification")
LIMIT_SECONDS = 30
MOST_LINES = 10
LONGEST_REASON = 300
# Chat services read these as markup, links and mentions.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "[": "(", "]": ")", "@": "\uff20"})

log = structlog.get_logger()


class Notifier:
    """One destination. Each has its own queue, so one that is down makes no other repeat or wait."""

    actions: tuple[str, ...] = (Action.STUCK, Action.SKIP, Action.HALT, Action.LOST)
    batch = 1000  # a fleet that gets stuck all at once makes one message

    def __init__(self, name: str, url: str, web_url: str) -> None:
        self.name = name
        self._url = url
        self._web_url = web_url.rstrip("/")

    def wants(self, row: Row) -> bool:
        return row.action in self.actions and (row.action != Action.HALT or row.to_state == Phase.HALTED)

    def deliver(self, rows: Sequence[Row]) -> Iterator[Row]:
        title = _headline(rows[0]) + (f", and {len(rows) - 1} more" if len(rows) > 1 else "")
        lines = [_line(row) for row in rows[:MOST_LINES]]
        if len(rows) > MOST_LINES:
            lines.append(f"And {len(rows) - MOST_LINES} more: nodelife audit --action stuck,skip,halt,lost")
        if self._web_url:
            lines.append(f"{self._web_url}/?cluster={rows[0].cluster}")
        message = json.dumps([self._url, f"nodelife: {title}", "\n".join(lines)])
        try:
            sent = subprocess.run(_SENDER, input=message, text=True, capture_output=True, timeout=LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise NodelifeError(f"the destination did not answer within {LIMIT_SECONDS} s") from None
        if sent.returncode:
            raise NodelifeError("the destination did not accept it; `apprise -vv -b test URL` shows why")
        yield from rows


def notifiers(urls: str, web_url: str) -> list[Notifier]:
    """The URLs hold secrets, so only their scheme and a hash are ever logged or stored."""
    if not urls:
        return []
    from apprise import Apprise

    logging.getLogger("apprise").disabled = True
    found = []
    for place, url in enumerate(dict.fromkeys(urls.split()), 1):
        if Apprise().add([url]):
            found.append(Notifier(f"{url.partition(':')[0]}-{digest(url)}", url, web_url))
        else:
            log.error("ignoring a URL that apprise cannot read", setting="NODELIFE_NOTIFY_URLS", place=place)
    return found


def _headline(row: Row) -> str:
    if row.action == Action.HALT:
        return f"the rollout of {row.name} has halted"
    if row.action == Action.LOST:
        return f"{row.name} has been lost"
    if row.action == Action.SKIP:
        return f"the {row.actor} of {row.name} is skipped"
    return f"the {row.detail.get('kind', 'operation')} of {row.name} is stuck"


def _line(row: Row) -> str:
    reason = printable(row.reason)[:LONGEST_REASON].translate(_INERT)
    look = f"nodelife operation {str(row.operation_id)[:8]}" if row.operation_id else "nodelife status"
    return f"At {format_rfc3339(row.at)}, {_headline(row)}: {reason}. See `{look}`"
