"""How many of a worker's threads may wait for an outside service, so that some are always left for a person."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lifecycle.model.errors import DeferredError
from lifecycle.model.work import Key

SPARE_THREADS = 4  # half for other services while one hangs, and half for passes that call none
SLOW_SECONDS = 0.25  # a thread waits for a share only until the call that has it is this old


class Shares:
    """A pass that gets no share gives its thread back, and is woken when one is free."""

    def __init__(self, for_each: int, wake: Callable[[Key], None]) -> None:
        self._for_each, self._in_all = for_each, for_each + SPARE_THREADS // 2
        self._wake = wake
        self._changed = threading.Condition()
        self._calls: dict[object, tuple[str, float]] = {}  # the service, and when the call began
        self._deferred: dict[Key, str] = {}  # the first to have asked comes first

    @contextmanager
    def of(self, service: str, key: Key) -> Iterator[None]:
        call = object()
        with self._changed:
            while in_the_way := self._in_the_way(service):
                if (seconds := min(in_the_way) + SLOW_SECONDS - time.monotonic()) <= 0:
                    self._deferred[key] = service
                    raise DeferredError(f"{len(in_the_way)} slow calls are under way")
                self._changed.wait(seconds)
            self._calls[call] = service, time.monotonic()
            self._deferred.pop(key, None)
        try:
            yield
        finally:
            self._give_back(call)

    def _in_the_way(self, service: str) -> list[float]:
        """When the calls began, of which one must end first."""
        own = [began for its, began in self._calls.values() if its == service]
        if len(own) >= self._for_each:
            return own
        return [began for _, began in self._calls.values()] if len(self._calls) >= self._in_all else []

    def _give_back(self, call: object) -> None:
        with self._changed:
            del self._calls[call]
            self._changed.notify_all()
            key = next((key for key, service in self._deferred.items() if not self._in_the_way(service)), None)
            if key is None:
                return
            del self._deferred[key]
        self._wake(key)
