"""Follows the audit trail, and queues its rows as Events and notifications. No pass ever waits for either."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Protocol
from uuid import uuid4

import structlog

from lifecycle.kube.api import Api
from lifecycle.model.errors import NodelifeError
from lifecycle.model.settings import Settings
from lifecycle.store import outbox, streams
from lifecycle.store.database import Store
from lifecycle.store.history import follow, search
from lifecycle.store.history.search import Filter, Row
from workers.events import Events
from workers.notifier import notifiers
from workers.pod_events import PodEvents
from workers.vitals import Part

STREAM = "announcements"
POLL_SECONDS = 1.0
EXPIRY_SECONDS = 600
GIVE_UP_AFTER = timedelta(hours=24)
FIRST_LOOK_BACK = timedelta(minutes=1)  # workers may be quicker to start than this thread

log = structlog.get_logger()


class Channel(Protocol):
    name: str
    actions: tuple[str, ...]  # a row with another action is never wanted
    batch: int
    keeps_order: bool  # a new row takes along those that wait for a retry

    def wants(self, row: Row) -> bool: ...

    def deliver(self, rows: Sequence[Row]) -> Iterator[Row]:
        """Yields each row that is done with. After an exception, the others are retried."""


def run(store: Store, api: Api, settings: Settings, stop: threading.Event, part: Part) -> None:
    channels: list[Channel] = [*notifiers(store, settings)]
    if not settings.observe_only:
        channels += [Events(store, api), PodEvents(store, api, is_paced=not settings.only_nodes_file)]
    announcer = Announcer(store, channels, stop)
    while not stop.is_set():
        try:
            announcer.tick()
            part.succeeded()
        except Exception as error:
            if str(error) != part.problem:
                _log_failure("cannot follow the audit trail", error)
            part.failed(error)
        stop.wait(POLL_SECONDS)
    announcer.leave()


class Announcer:
    def __init__(self, store: Store, channels: Sequence[Channel], stop: threading.Event) -> None:
        self._store = store
        self._channels = channels
        self._stop = stop
        self._holder = str(uuid4())
        self._actions = tuple(sorted({str(action) for channel in channels for action in channel.actions}))
        self._senders: dict[str, threading.Thread] = {}
        self._expired_at = time.monotonic()

    def tick(self) -> None:
        with self._store.transaction() as tx:
            stream = streams.acquire(tx, STREAM, self._holder)
        if stream is None:
            return
        start = follow.Position.read(stream.position) if stream.position else None
        end = follow.present(self._store, start)
        rows = [row for page in self._news(start, end) for row in page] if self._channels else []
        with self._store.transaction() as tx:
            streams.advance(tx, STREAM, self._holder, str(end), since=stream.position)
            for channel in self._channels:
                if ids := [row.id for row in rows if channel.wants(row)]:
                    outbox.add(tx, channel.name, ids)
            due = outbox.due_channels(tx)
            if time.monotonic() - self._expired_at > EXPIRY_SECONDS:
                self._expired_at = time.monotonic()
                if lost := outbox.expire(tx, GIVE_UP_AFTER):
                    log.error("gave up on announcements", count=lost)
        for channel in self._channels:
            sender = self._senders.get(channel.name)
            if channel.name in due and not (sender and sender.is_alive()):
                self._senders[channel.name] = threading.Thread(target=self._send_all, args=(channel,), daemon=True)
                self._senders[channel.name].start()

    def leave(self) -> None:
        with suppress(NodelifeError), self._store.transaction() as tx:
            streams.release(tx, STREAM, self._holder)
        for sender in self._senders.values():
            sender.join(POLL_SECONDS)

    def _news(self, start: follow.Position | None, end: follow.Position) -> Iterator[list[Row]]:
        now = datetime.now(UTC)
        if start:
            return follow.between(
                self._store, Filter(actions=self._actions, since=now - GIVE_UP_AFTER).where(), start, end
            )
        recent = Filter(actions=self._actions, since=now - FIRST_LOOK_BACK).where()
        return search.pages(self._store, follow.up_to(recent, end))

    def _send_all(self, channel: Channel) -> None:
        try:
            while not self._stop.is_set() and (
                rows := outbox.claim(self._store, channel.name, channel.batch, with_retries=channel.keeps_order)
            ):
                self._send(channel, rows)
        except Exception as error:
            _log_failure("cannot announce; will retry", error, channel=channel.name)

    def _send(self, channel: Channel, rows: list[Row]) -> None:
        done = set()
        try:
            for row in channel.deliver(rows):
                done.add(row.id)
        finally:
            with self._store.transaction() as tx:
                outbox.remove(tx, channel.name, done)
                outbox.retry(tx, channel.name, (row.id for row in rows if row.id not in done))


def _log_failure(what: str, error: Exception, **more: str) -> None:
    log.warning(what, error=str(error), exc_info=not isinstance(error, NodelifeError), **more)
