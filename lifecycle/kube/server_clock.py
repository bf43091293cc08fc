"""The API server's clock, from the Date header of its answers. Objects are stamped by it, so the rules go by it."""

import time
from datetime import UTC, datetime

LOOK_SECONDS = 0.25  # between the answers whose headers are read
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def _seconds_of(date: str) -> float | None:
    """As in `Sun, 06 Nov 1994 08:49:37 GMT`. The standard library's parsers take longer to load than a call takes."""
    try:
        _, day, month, year, clock, _ = date.split()
        return datetime.fromisoformat(f"{year}-{_MONTHS.index(month) + 1:02}-{day}T{clock}Z").timestamp()
    except ValueError:
        return None


class ServerClock:
    """The header has whole seconds, so each answer gives a lower bound, and the greatest of them is the best."""

    def __init__(self) -> None:
        self._ahead: float | None = None  # of the monotonic clock
        self._seen_at = 0.0  # by the wall clock, which goes on while this machine is suspended

    def wants_a_look(self) -> bool:
        return abs(time.time() - self._seen_at) > LOOK_SECONDS

    def see(self, date: str, asked_at: float) -> None:
        self._seen_at = time.time()
        if (seconds := _seconds_of(date)) is None:
            return
        least, most = seconds - time.monotonic(), seconds + 1 - asked_at
        if self._ahead is None or not least <= self._ahead <= most:
            self._ahead = least

    def now(self) -> datetime | None:
        """Up to a second behind. None until an answer has come."""
        return None if self._ahead is None else datetime.fromtimestamp(time.monotonic() + self._ahead, UTC)
