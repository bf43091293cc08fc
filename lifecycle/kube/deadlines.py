"""One time limit for several calls."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lifecycle.model.errors import NodelifeError

_deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))


class OverdueError(NodelifeError):
    pass


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """One limit for all the calls that this thread makes in the block."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def present() -> float:
    """By the monotonic clock."""
    return _deadline.get()


def has_passed() -> bool:
    return _deadline.get() <= time.monotonic()


def at_most(seconds: float) -> float:
    """A timeout for the next call. Raises if it must not begin."""
    if (left := _deadline.get() - time.monotonic()) <= 0:
        raise OverdueError("the time is up")
    return min(seconds, left)
