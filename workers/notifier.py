"""Notifications, through apprise."""

import json
import logging
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import structlog

from lifecycle.model import names
from lifecycle.model.attribution import who
from lifecycle.model.audit import Action, ActorKind
from lifecycle.model.errors import NodelifeError
from lifecycle.model.settings import Settings
from lifecycle.model.text import digest, format_rfc3339, printable
from lifecycle.rules.audit.rollouts import ABORTED
from lifecycle.store.database import Store
from lifecycle.store.history import origins
from lifecycle.store.history.search import Row
from workers.news import ACTIONS, Level, news_of

_SENDER = (sys.executable, "-Pm", "workers.send_notification")
LIMIT_SECONDS = 30
MOST_LINES = 10
LONGEST_REASON = 800  # room for the ten nodes that a rollout's last row may name
LONGEST_REQUEST = 300
# Apprise's schemes for services that open an incident for each message.
PAGERS = frozenset(
    {
        *("betterstack", "firehydrant", "goalerts", "ilert", "incidentio", "jira", "opsgenie", "pagerduty"),
        *("pagertree", "signl4", "spike", "splunk", "squadcast", "teampager", "xmatters"),
    }
)
# Chat services read these as markup, links and mentions.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "[": "(", "]": ")", "@": "\uff20"})

log = structlog.get_logger()


class Notifier:
    """One destination. Each has its own queue, so one that is down makes no other repeat or wait."""

    actions: tuple[str, ...] = ACTIONS
    batch = 1000  # a fleet that gets stuck all at once makes one message
    keeps_order = True  # the end of a trouble must not arrive before the trouble

    def __init__(self, store: Store, url: str, web_url: str, *, is_pager: bool) -> None:
        self.name = f"{url.partition(':')[0]}-{digest(url)}"  # the URL holds secrets
        self._store = store
        self._url = url
        self._web_url = web_url.rstrip("/")
        self._least = Level.FAILURE if is_pager else Level.INFO

    def wants(self, row: Row) -> bool:
        return (news := news_of(row)) is not None and news.level >= self._least

    def deliver(self, rows: Sequence[Row]) -> Iterator[Row]:
        """The gravest news gives the title and the type, and is the last to be left out of a long message."""
        ranked = sorted(((news, row) for row in rows if (news := news_of(row))), key=lambda one: -one[0].level)
        if ranked:
            (level, headline), others = ranked[0][0], len(ranked) - 1
            shown = sorted(ranked[:MOST_LINES], key=lambda one: (one[1].at, one[1].id))
            lines = [self._line(news.headline, row) for news, row in shown]
            if rest := ranked[MOST_LINES:]:
                actions = ",".join(sorted({row.action for _, row in rest}))
                lines.append(f"And {len(rest)} more: nodelife audit --action {actions}")
            if self._web_url:
                lines.append(f"{self._web_url}/?cluster={rows[0].cluster}")
            self._send(f"nodelife: {_inert(headline)}" + (f", and {others} more" if others else ""), lines, level)
        yield from rows

    def _line(self, headline: str, row: Row) -> str:
        requests = self._requests_behind(row)
        why = row.detail.get("message", "") if row.action == Action.CONDITION else row.reason
        if any(one and one.reason == why for one in requests.values()):
            why = ""  # it follows, with who gave it
        what = f"At {format_rfc3339(row.at)}, {headline}" + (f": {why[:LONGEST_REASON]}" if why else "")
        askers = (
            f"{verb} by {who(one.actor, one.actor_kind, one.reason, one.username, one.is_verified)[:LONGEST_REQUEST]}"
            for verb, one in requests.items()
            if one and one.actor_kind != ActorKind.UNKNOWN
        )
        look = f"nodelife operation {str(row.operation_id)[:8]}" if row.operation_id else "nodelife status"
        return _inert(". ".join([what, *askers, f"See `{look}`"]))

    def _requests_behind(self, row: Row) -> dict[str, Row | None]:
        """Most rows name only the rule that wrote them."""
        match row.action:
            case Action.CONDITION:
                return {"Asked for": origins.last_change(self._store, row, names.PRESERVE)}
            case Action.HALT if row.from_state:
                return {"Cleared": row}
        start = origins.start_of(self._store, row)
        end = origins.last_change(self._store, row, names.ROLL) if row.to_state == ABORTED else None
        is_withdrawn = start and end and end.to_state is None and end.at > start.at
        return {"Started": start, "Aborted": end if is_withdrawn else None}

    def _send(self, title: str, lines: list[str], level: Level) -> None:
        message = json.dumps([self._url, title, "\n".join(lines), level.name.lower()])
        try:
            sent = subprocess.run(_SENDER, input=message, text=True, capture_output=True, timeout=LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise NodelifeError(f"the destination did not answer within {LIMIT_SECONDS} s") from None
        if sent.returncode:
            raise NodelifeError("the destination did not accept it; `apprise -vv -b test URL` shows why")


def notifiers(store: Store, settings: Settings) -> list[Notifier]:
    if not settings.notify_urls and not settings.pager_urls:
        return []
    from apprise import Apprise

    logging.getLogger("apprise").disabled = True
    found = {}
    for setting, urls in (("NODELIFE_NOTIFY_URLS", settings.notify_urls), ("NODELIFE_PAGER_URLS", settings.pager_urls)):
        for place, url in enumerate(urls.split(), 1):
            if (service := Apprise.instantiate(url)) is None:
                log.error("ignoring a URL that apprise cannot read", setting=setting, place=place)
            else:
                is_pager = url in settings.pager_urls.split() or _opens_incidents(service)
                found[url] = Notifier(store, url, settings.web_url, is_pager=is_pager)
    return list(found.values())


def _opens_incidents(service: Any) -> bool:
    """Apprise also takes a service's own https:// address, so the URL's scheme does not tell."""
    schemes = service.secure_protocol or ()
    return not PAGERS.isdisjoint([schemes] if isinstance(schemes, str) else schemes)


def _inert(text: str) -> str:
    return printable(text).translate(_INERT)
