"""A watch whose events pile up into a batch while the last batch commits."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from lifecycle.kube.api import Event
from workers.watcher.stream import Change

BATCH_SIZE = 200  # of objects in memory at once; a Node may take 20 kB
GATHER_SECONDS = 0.05  # a batch costs far more than one more event in it
LONGEST_GATHER_SECONDS = 0.25  # in a storm, for events that nobody waits for
BURST = 20  # batches that may follow one another at once, before each has to gather


class Seen(NamedTuple):
    version: int
    change: Change | None  # None for a bookmark


class Inbox:
    """`watch` connects from a version. A thread reads for the length of a `with` block."""

    def __init__(
        self, watch: Callable[[str], Iterator[Event]], version: str, can_wait: Callable[[Sequence[Seen]], bool]
    ) -> None:
        self._watch, self._version, self._can_wait = watch, version, can_wait
        self._items: queue.Queue[Seen | Exception] = queue.Queue(2 * BATCH_SIZE)
        self._closed = threading.Event()
        self._paced_until = 0.0  # when the batches so far would have ended, had each gathered

    def __enter__(self) -> Self:
        threading.Thread(target=self._pump, args=(self._watch(self._version),), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def take(self, seconds: float) -> list[Seen]:
        """What has arrived, waiting this long for the first. An error is raised once the events before it are taken."""
        events: list[Seen] = []
        self._add_arrivals(events, seconds)
        began, judged = time.monotonic(), 0
        is_storm = self._paced_until - began > BURST * GATHER_SECONDS / 2
        while is_storm and 0 < len(events) < BATCH_SIZE and time.monotonic() - began < LONGEST_GATHER_SECONDS:
            if events[judged:] and not self._can_wait(events[judged:]):
                break
            judged = len(events)
            self.gather(expects_more=True)
            self._add_arrivals(events, 0)
        return events

    def _add_arrivals(self, events: list[Seen], seconds: float) -> None:
        with suppress(queue.Empty):
            while len(events) < BATCH_SIZE:
                item = self._items.get(block=not events, timeout=seconds)
                if isinstance(item, Seen):
                    events.append(item)
                elif events:
                    self._items.put(item)
                    break
                else:
                    raise item

    def gather(self, *, expects_more: bool) -> None:
        """After a batch. In a storm, or if more is to come, the next may fill for a moment, unless it is full."""
        now = time.monotonic()
        self._paced_until = min(max(self._paced_until, now) + GATHER_SECONDS, now + (BURST + 1) * GATHER_SECONDS)
        seconds = GATHER_SECONDS if expects_more else self._paced_until - BURST * GATHER_SECONDS - now
        if seconds > 0 and self._items.qsize() < BATCH_SIZE:
            self._closed.wait(seconds)

    def _pump(self, events: Iterator[Event]) -> None:
        try:
            while not self._closed.is_set():
                began = time.monotonic()
                for event in events:
                    change = Change(event.object, event.type == "DELETED")
                    self._version = change.head.resource_version
                    self._deliver(Seen(int(self._version), None if event.type == "BOOKMARK" else change))
                    if self._closed.is_set():
                        return
                # A server that is going away ends each at once.
                self._closed.wait(max(0, 0.2 - (time.monotonic() - began)))
                events = self._watch(self._version)
        except Exception as error:
            self._deliver(error)

    def _deliver(self, item: Seen | Exception) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._items.put(item, timeout=1)
                return
