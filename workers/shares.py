"""How many of a worker's threads may wait for an outside service, so that some are always left for a person."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lifecycle.model.errors import DeferredError
from lifecycle.model.work import Callee, Key

SPARE_THREADS = 4  # half for other services while one hangs, and half for passes that call none
SLOW_SECONDS = 0.25  # a thread waits for a share only until the call that has it is this old


class Shares:
    """A pass that gets no share gives its thread back, and is woken when one is free."""

    def __init__(self, for_each: int, wake: Callable[[Key], None]) -> None:
        self._for_each = for_each
        self._wake = wake
        self._changed = threading.Condition()
        self._calls: dict[object, tuple[Callee, float]] = {}  # with when each began
        self._deferred: OrderedDict[Key, Callee] = OrderedDict()  # the first to have asked comes first
        self._woken: deque[Key] = deque(maxlen=for_each + 2)  # some never return, as another worker takes them

    @contextmanager
    def of(self, callee: Callee, key: Key) -> Iterator[None]:
        call = object()
        with self._changed:
            if has_its_turn := key in self._woken:
                self._woken.remove(key)
            while in_the_way := self._in_the_way(callee):
                if (seconds := min(in_the_way) + SLOW_SECONDS - time.monotonic()) <= 0:
                    self._deferred[key] = callee
                    if has_its_turn:  # a newcomer took the share while this pass was on its way
                        self._deferred.move_to_end(key, last=False)
                    raise DeferredError(f"{len(in_the_way)} slow calls are under way")
                self._changed.wait(seconds)
            self._calls[call] = callee, time.monotonic()
            self._deferred.pop(key, None)
        try:
            yield
        finally:
            self._give_back(call)

    def _in_the_way(self, callee: Callee) -> list[float]:
        """When the calls began, of which one must end first. Each wider limit leaves room for something else."""
        calls = self._calls.values()
        of_its_kind = [(other, began) for other, began in calls if other.kind == callee.kind]
        limits = [([one for one in of_its_kind if name in one[0].names], self._for_each) for name in callee.names]
        limits += [(of_its_kind, self._for_each + 1), (list(calls), self._for_each + 2)]
        return next(([began for _, began in counted] for counted, most in limits if len(counted) >= most), [])

    def _give_back(self, call: object) -> None:
        with self._changed:
            del self._calls[call]
            self._changed.notify_all()
            key = next((key for key, callee in self._deferred.items() if not self._in_the_way(callee)), None)
            if key is None:
                return
            del self._deferred[key]
            self._woken.append(key)
        self._wake(key)
