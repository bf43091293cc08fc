"""Polling."""

import time
from collections.abc import Callable

POLL_SECONDS = 0.025


def until[T](predicate: Callable[[], T | None], seconds: float = 20, what: str = "") -> T:
    """Return the first true value of `predicate`, or raise TimeoutError."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := predicate():
            return value
        now = time.monotonic()
        if now >= deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what or getattr(predicate, '__name__', 'a condition')}")
        # A costly check rests as long as it ran, which leaves the machine to what it is waiting for.
        time.sleep(min(max(POLL_SECONDS, now - began), deadline - now))
