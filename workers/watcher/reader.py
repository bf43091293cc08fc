"""Lists and watches one stream while this process holds its lease."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import msgspec
import structlog

from lifecycle.kube.api import Event, Page
from lifecycle.kube.errors import ApiError
from lifecycle.kube.nodes import cluster_id
from lifecycle.model import work
from lifecycle.model.audit import Action, Transition, rule
from lifecycle.model.errors import NodelifeError
from lifecycle.model.text import format_rfc3339
from lifecycle.store import audit_log, streams
from lifecycle.store.database import OutdatedError
from lifecycle.store.streams import ABSENT
from lifecycle.store.work import wake_all_listeners
from workers.service import Service
from workers.watcher.stream import Batch, Change, Stream

RETRY_SECONDS = 1
ABSENT_SECONDS = 2  # between looks for a CRD that is not installed
RENEW_SECONDS = 2
QUIET_SECONDS = 0.1  # a backlog arrives in one burst, so a pause means that we have caught up
WATCH_SECONDS = 10  # short, because this bounds how long a dead connection can pass for a quiet cluster
BATCH_SIZE = 500

log = structlog.get_logger()


class _Versioned(msgspec.Struct, rename="camel"):
    resource_version: str


class _Head(msgspec.Struct):
    metadata: _Versioned


_decode_head = msgspec.json.Decoder(_Head).decode


def _version_of(event: Event) -> str:
    return _decode_head(event.object).metadata.resource_version


class Reader:
    def __init__(self, service: Service, stream: Stream, holder: str, stop: threading.Event) -> None:
        self.stream = stream
        self._service, self._api, self._holder, self._stop = service, service.api, holder, stop
        self._last_error = ""

    def run(self) -> None:
        while not self._stop.is_set():
            try:
                with self._service.store.statements() as tx:
                    stored = streams.acquire(tx, self.stream.name, self._holder)
                if stored:
                    self._read(stored)
            except OutdatedError:
                log.info("standing by", stream=self.stream.name)
            except Exception as error:
                self._report(error)
            self._stop.wait(RETRY_SECONDS)

    def release(self) -> None:
        with suppress(NodelifeError), self._service.store.statements() as tx:
            streams.release(tx, self.stream.name, self._holder)

    def _report(self, error: Exception) -> None:
        if str(error) != self._last_error:
            log.warning(
                "cannot watch", stream=self.stream.name, error=str(error), exc_info=not isinstance(error, NodelifeError)
            )
        self._last_error = str(error)
        with suppress(NodelifeError), self._service.store.statements() as tx:
            streams.go_blind(tx, self.stream.name, self._holder)

    @contextmanager
    def _batch(
        self, position: str, *, is_current: bool, is_late: bool = False, is_first_look: bool = False
    ) -> Iterator[Batch]:
        with self._service.state.waking() as (tx, wakes):
            streams.advance(tx, self.stream.name, self._holder, position, is_current=is_current)
            yield Batch(tx, wakes, is_late, is_first_look)

    def _read(self, stored: streams.Stream) -> None:
        try:
            horizon = self._cached_version()
        except ApiError as error:
            if error.code != 404:
                raise
            self._wait_for_crd(stored)
            return
        if cluster_id(self._api) != self._service.store.cluster:
            raise NodelifeError(f"{self._api.host} is now another cluster. Restart nodelife to work on that one")
        position = stored.position
        if not position or position == ABSENT or self._is_from_the_future(position, horizon):
            position = horizon = self._list(stored, horizon)
        try:
            self._follow(position, int(horizon), stored.seen_at)
        except ApiError as error:
            if error.code != 410:
                raise
            with self._batch(streams.LISTING, is_current=False) as batch:
                streams.go_blind(batch.tx, self.stream.name, self._holder)

    def _cached_version(self) -> str:
        """How far the server's watch cache has come. The selector matches nothing, which makes this cheap."""
        query = {"fieldSelector": "metadata.name=.", "resourceVersion": "0", **self.stream.query}
        if not self.stream.keeps_copies:
            query["fieldSelector"] = "metadata.name=."
        return self._api.get(self.stream.path, Page[msgspec.Raw], query).metadata.version

    def _is_from_the_future(self, position: str, horizon: str) -> bool:
        """As after a restore of etcd. A watch from there would stay silent."""
        if int(position) <= int(horizon):
            return False
        query = {**self.stream.query, "limit": "1"}
        return int(position) > int(self._api.get(self.stream.path, Page[msgspec.Raw], query).metadata.version)

    def _wait_for_crd(self, stored: streams.Stream) -> None:
        with self._batch(ABSENT, is_current=True) as batch:
            if stored.position != ABSENT:
                self.stream.keep_only(batch, set())
                batch.wakes.topics.add(work.PERMISSION)
        self._stop.wait(ABSENT_SECONDS - RETRY_SECONDS)

    def _list(self, stored: streams.Stream, horizon: str) -> str:
        """Compare all there is with our copies. Deletions are inferred only from a complete list."""
        is_first, is_late = stored.seen_at is None, stored.position != ABSENT
        position, listed = horizon, set[str]()
        for page in (
            self._api.pages(self.stream.path, msgspec.Raw, self.stream.query) if self.stream.keeps_copies else ()
        ):
            position, changes = page.metadata.version, [Change(item) for item in page.items or ()]
            listed.update(map(self.stream.identify, changes))
            with self._batch(streams.LISTING, is_current=False, is_late=is_late, is_first_look=is_first) as batch:
                self.stream.apply(batch, changes)
        with self._batch(position, is_current=True, is_late=is_late, is_first_look=is_first) as batch:
            if self.stream.keeps_copies:
                self.stream.keep_only(batch, listed)
            if stored.seen_at and is_late:
                self._record_gap(
                    batch, stored.seen_at, "the API server no longer had the changes, so some may be missing"
                )
        return position

    def _record_gap(self, batch: Batch, since: datetime, why: str) -> None:
        if self.stream.records:
            cluster, detail = batch.tx.cluster, {"since": since.isoformat()}
            row = Transition(
                "Stream",
                self.stream.name,
                cluster,
                Action.GAP,
                rule("watcher", why),
                format_rfc3339(since),
                detail=detail,
            )
            audit_log.record(batch.tx, [row])

    def _follow(self, position: str, horizon: int, blind_since: datetime | None) -> None:
        """Events up to `horizon` had happened before we connected."""
        is_caught_up, renewed_at = False, time.monotonic()
        with self._inbox(position) as inbox:
            while not self._stop.is_set():
                events = _take(inbox, RENEW_SECONDS if is_caught_up else QUIET_SECONDS)
                changes: dict[bool, list[Change]] = {True: [], False: []}
                for event in events:
                    position = _version_of(event)
                    if event.type != "BOOKMARK":
                        changes[int(position) <= horizon].append(Change(event.object, event.type == "DELETED"))
                has_arrived = not events or int(position) >= horizon
                is_current = (is_caught_up or has_arrived) and len(events) < BATCH_SIZE
                with self._batch(position, is_current=is_current) as batch:
                    if changes[True] and self.stream.apply(batch._replace(is_late=True), changes[True]) and blind_since:
                        self._record_gap(batch, blind_since, "no watcher was reading; every change was caught up on")
                        blind_since = None
                    if changes[False]:
                        self.stream.apply(batch, changes[False])
                if has_arrived and not is_caught_up:
                    is_caught_up, self._last_error = True, ""
                    with self._service.store.statements() as tx:  # a crash may have cost them a wake-up
                        self._service.publish(wake_all_listeners(tx))
                if time.monotonic() - renewed_at >= RENEW_SECONDS:
                    renewed_at = time.monotonic()
                    self.stream.on_current()

    @contextmanager
    def _inbox(self, position: str) -> Iterator["queue.Queue[Event | Exception]"]:
        """A thread reads the connection, so that events pile up into a batch while the last one commits."""
        inbox: queue.Queue[Event | Exception] = queue.Queue(2 * BATCH_SIZE)
        closed = threading.Event()

        def watch(version: str) -> Iterator[Event]:
            return self._api.watch(self.stream.path, version, self.stream.query, seconds=WATCH_SECONDS)

        def deliver(item: Event | Exception) -> None:
            while not closed.is_set():
                with suppress(queue.Full):
                    inbox.put(item, timeout=1)
                    return

        def pump(events: Iterator[Event], version: str) -> None:
            try:
                while not closed.is_set():
                    began = time.monotonic()
                    for event in events:
                        version = _version_of(event)
                        deliver(event)
                        if closed.is_set():
                            return
                    closed.wait(
                        max(0, 0.2 - (time.monotonic() - began))
                    )  # a server that is going away ends each at once
                    events = watch(version)
            except Exception as error:
                deliver(error)

        threading.Thread(target=pump, args=(watch(position), position), daemon=True).start()
        try:
            yield inbox
        finally:
            closed.set()


def _take(inbox: "queue.Queue[Event | Exception]", seconds: float) -> list[Event]:
    """What has arrived, waiting this long for the first. An error is raised once the events before it are taken."""
    events: list[Event] = []
    with suppress(queue.Empty):
        while len(events) < BATCH_SIZE:
            item = inbox.get(block=not events, timeout=seconds)
            if isinstance(item, Event):
                events.append(item)
            elif events:
                inbox.put(item)
                break
            else:
                raise item
    return events
