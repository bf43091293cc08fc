"""Lists and watches one stream while this process holds its lease."""

import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime

import msgspec
import structlog
from msgspec.structs import replace

from lifecycle.kube.api import Page, Query
from lifecycle.kube.errors import ApiError, seconds_to_wait
from lifecycle.kube.nodes import cluster_id
from lifecycle.model import work
from lifecycle.model.audit import Action, Transition, rule
from lifecycle.model.errors import DatabaseError, NodelifeError, OutdatedError
from lifecycle.model.text import digest, format_rfc3339
from lifecycle.store import audit_log, streams
from lifecycle.store.streams import ABSENT, LISTING
from lifecycle.store.work import wake_all_listeners
from workers.service import Service
from workers.vitals import Part
from workers.watcher.inbox import BATCH_SIZE, Inbox, Seen
from workers.watcher.isolation import apply_each
from workers.watcher.stream import Batch, Change, Stream

RETRY_SECONDS = 1
ABSENT_SECONDS = 2  # between looks for a CRD that is not installed
RENEW_SECONDS = 2
QUIET_SECONDS = 0.1  # a backlog arrives in one burst, so a pause means that we have caught up
WATCH_SECONDS = 10  # short, because this bounds how long a dead connection can pass for a quiet cluster

REPLAYED = "no watcher was reading; it has caught up on the changes that the API server had"
EXPIRED = "the API server no longer had the changes, so some may be missing"
DIFFERED = "the cluster differed from the record, as after a restore of etcd, so some changes are missing"

log = structlog.get_logger()


class Reader:
    def __init__(self, service: Service, stream: Stream, holder: str, stop: threading.Event, part: Part) -> None:
        self.stream = stream
        self._service, self._api, self._holder, self._stop, self._part = service, service.api, holder, stop, part
        self._position: str | None = None  # as stored

    def run(self) -> None:
        while not self._stop.is_set():
            pause: float = RETRY_SECONDS
            try:
                with self._service.store.statements() as tx:
                    stored = streams.acquire(tx, self.stream.name, self._holder)
                if stored:
                    self._position = stored.position
                    self._read(stored)
                self._part.succeeded()
            except OutdatedError:
                log.info("standing by", stream=self.stream.name)
            except Exception as error:
                self._report(error)
                pause = seconds_to_wait(error, RETRY_SECONDS)
            self._stop.wait(pause)

    def release(self) -> None:
        with suppress(NodelifeError), self._service.store.statements() as tx:
            streams.release(tx, self.stream.name, self._holder)

    def _report(self, error: Exception) -> None:
        if str(error) != self._part.problem:
            log.warning(
                "cannot watch", stream=self.stream.name, error=str(error), exc_info=not isinstance(error, NodelifeError)
            )
        self._part.failed(error)
        self.release()  # a standby may be able to read what we cannot

    @contextmanager
    def _batch(
        self, position: str, *, is_current: bool, is_late: bool = False, is_first_look: bool = False
    ) -> Iterator[Batch]:
        with self._service.state.waking() as (tx, wakes):
            streams.advance(tx, self.stream.name, self._holder, position, since=self._position, is_current=is_current)
            yield Batch(tx, wakes, is_late, is_first_look)
        self._position = position
        self._part.succeeded()

    def _record(
        self, position: str, changes: Sequence[Change], after: Callable[[Batch, int], None] | None = None, **flags: bool
    ) -> None:
        """In one transaction. `after` may add to it, and is told how many audit rows the changes took."""

        def commit(apply: Callable[[Batch, Sequence[Change]], int]) -> None:
            with self._batch(position, **flags) as batch:
                rows = apply(batch, changes) if changes else 0
                if after:
                    after(batch, rows)

        try:
            commit(self.stream.apply)
        except DatabaseError:
            raise
        except Exception:
            commit(functools.partial(apply_each, self.stream))

    def _read(self, stored: streams.Stream) -> None:
        try:
            horizon = self._cached_version()
        except ApiError as error:
            if error.code != 404 and not (error.code == 403 and self.stream.is_optional):
                raise
            self._wait_for_crd(stored)
            return
        if cluster_id(self._api) != self._service.store.cluster:
            raise NodelifeError(f"{self._api.host} is now another cluster. Restart nodelife to work on that one")
        position, blind_since = stored.position, stored.seen_at
        if not position or position == ABSENT or self._is_from_the_future(position, horizon):
            position = horizon = self._list(stored, horizon)
            blind_since = None
        try:
            self._follow(position, int(horizon), blind_since)
        except ApiError as error:
            if error.code != 410:
                raise
            with self._batch(LISTING, is_current=False) as batch:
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
        """Begin anew from what there is now."""
        is_first, is_late = stored.seen_at is None, stored.position != ABSENT

        def mark_the_gap(batch: Batch, _: int) -> None:
            if stored.seen_at and is_late:
                self._record_gap(batch, stored.seen_at, EXPIRED)

        if self.stream.keeps_copies:
            return self._compare({}, LISTING, mark_the_gap, is_late=is_late, is_first_look=is_first)
        self._record(horizon, (), mark_the_gap, is_current=True)
        return horizon

    def _compare(self, query: Query, meanwhile: str, after: Callable[[Batch, int], None], **flags: bool) -> str:
        """Compare a list with our copies, and return its version. Deletions are inferred only from all of it."""
        position, listed = "", set[str]()
        for page in self._api.pages(self.stream.path, msgspec.Raw, {"limit": BATCH_SIZE, **self.stream.query, **query}):
            position, changes = page.metadata.version, [Change(item) for item in page.items or ()]
            listed.update(map(self.stream.identify, changes))
            self._record(meanwhile, changes, after, is_current=False, **flags)
        with self._batch(position, is_current=True, **flags) as batch:
            after(batch, self.stream.keep_only(batch, listed))
        return position

    def _verify(self, position: str, blind_since: datetime) -> str:
        """A watch from our old position goes on without a word if etcd was restored, and has since passed it."""

        def mark_the_gap(batch: Batch, rows: int) -> None:
            if rows:
                self._record_gap(batch, blind_since, DIFFERED)

        exact = {"resourceVersion": position, "resourceVersionMatch": "Exact"}
        try:
            return self._compare(exact, position, mark_the_gap, is_late=True)
        except ApiError as error:
            if error.code != 410:  # etcd has compacted it, as the stream is quiet
                raise
        return self._compare({}, LISTING, mark_the_gap, is_late=True)

    def _record_gap(self, batch: Batch, since: datetime, why: str) -> None:
        if self.stream.records:
            actor, detail = rule("watcher", why), {"since": since.isoformat()}
            row = Transition(
                "Stream", self.stream.name, batch.tx.cluster, Action.GAP, actor, format_rfc3339(since), detail=detail
            )
            once = f"gap:{batch.tx.cluster}:{self.stream.name}:{since.isoformat()}:{digest(why)}"
            audit_log.record(batch.tx, [replace(row, dedupe=once)])

    def _can_wait(self, events: Sequence[Seen]) -> bool:
        with suppress(Exception):  # recording them will report it
            return self.stream.can_wait(_changes(events))
        return False

    def _follow(self, position: str, horizon: int, blind_since: datetime | None) -> None:
        """Events up to `horizon` had happened before we connected."""
        is_caught_up, listed_at, checked_at = False, 0, time.monotonic()

        def mark_the_gap(batch: Batch, rows: int) -> None:
            if rows and blind_since:
                self._record_gap(batch, blind_since, REPLAYED)

        watch = functools.partial(self._api.watch, self.stream.path, query=self.stream.query, seconds=WATCH_SECONDS)
        with Inbox(watch, position, self._can_wait) as inbox:
            while not self._stop.is_set():
                events = inbox.take(RENEW_SECONDS if is_caught_up else QUIET_SECONDS)
                if late := [one for one in events if listed_at < one.version <= horizon]:
                    position = str(late[-1].version)
                    self._record(position, _changes(late), mark_the_gap, is_current=False, is_late=True)
                if not is_caught_up and events and events[-1].version < horizon:
                    continue
                if not is_caught_up and blind_since and self.stream.keeps_copies:
                    listed_at = int(position := self._verify(position, blind_since))
                fresh = [one for one in events if one.version > max(listed_at, horizon)]
                position = str(fresh[-1].version) if fresh else position
                self._record(position, _changes(fresh), is_current=len(events) < BATCH_SIZE)
                if not is_caught_up:
                    is_caught_up = True
                    with self._service.store.statements() as tx:  # a crash may have cost them a wake-up
                        self._service.publish(wake_all_listeners(tx))
                if time.monotonic() - checked_at >= self.stream.check_seconds:
                    checked_at = time.monotonic()
                    self.stream.on_current()
                if fresh:
                    inbox.gather(expects_more=self.stream.expects_more)


def _changes(events: Sequence[Seen]) -> list[Change]:
    return [one.change for one in events if one.change]
