"""The API server's clock, from the Date header of its answers. Objects are stamped by it, so the rules go by it."""

import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache


@lru_cache(maxsize=4)
def _seconds_of(date: str) -> float | None:
    try:
        return parsedate_to_datetime(date).timestamp()
    except ValueError:
        return None


class ServerClock:
    """The header has whole seconds, so each answer gives a lower bound, and the greatest of them is the best."""

    def __init__(self) -> None:
        self._ahead: float | None = None  # of the monotonic clock

    def see(self, date: str, asked_at: float) -> None:
        if (seconds := _seconds_of(date)) is None:
            return
        least, most = seconds - time.monotonic(), seconds + 1 - asked_at
        if self._ahead is None or not least <= self._ahead <= most:
            self._ahead = least

    def now(self) -> datetime | None:
        """Up to a second behind. None until an answer has come."""
        return None if self._ahead is None else datetime.fromtimestamp(time.monotonic() + self._ahead, UTC)
