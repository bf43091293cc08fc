"""Windows and freezes."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from lifecycle.model.calendar import Window
from lifecycle.model.operation import Blocker
from lifecycle.model.policy import Rollout
from lifecycle.model.text import format_rfc3339


def closed(rollout: Rollout, now: datetime) -> tuple[Blocker, datetime] | None:
    """Why no update may happen now, and when that may change. None if updates may happen."""
    if frozen_until := max(
        (one.ends_at for one in rollout.freezes if one.begins_at <= now < one.ends_at), default=None
    ):
        return Blocker("Frozen", f"A freeze lasts until {format_rfc3339(frozen_until)}"), frozen_until
    spans = [span for window in rollout.windows for span in _spans(window, now)]
    if not rollout.windows or any(opens <= now < closes for opens, closes in spans):
        return None
    next_opening = min((opens for opens, _ in spans if opens > now), default=now + timedelta(days=7))
    return Blocker("OutsideWindow", f"The next window opens at {format_rfc3339(next_opening)}"), next_opening


def _spans(window: Window, now: datetime) -> Iterator[tuple[datetime, datetime]]:
    """Its openings from yesterday to a week ahead. A window belongs to the day on which it opens."""
    zone = ZoneInfo(window.time_zone)
    days = window.weekdays
    start, end = _since_midnight(window.start), _since_midnight(window.end)
    if end <= start:
        end += timedelta(days=1)
    for offset in range(-2, 9):
        day = now.astimezone(zone).date() + timedelta(days=offset)
        if day.weekday() in days:
            opens, closes = _on_the_clock(day, start, zone), _on_the_clock(day, end, zone)
            if opens < closes:
                yield opens, closes


def _since_midnight(clock_time: str) -> timedelta:
    hours, minutes = map(int, clock_time.split(":"))
    return timedelta(hours=hours, minutes=minutes)


def _on_the_clock(day: date, since_midnight: timedelta, zone: ZoneInfo) -> datetime:
    """The first instant at which the wall clock reads this time or later, also if daylight saving skips it."""
    wall = datetime.combine(day, time()) + since_midnight
    while (instant := wall.replace(tzinfo=zone).astimezone(UTC)).astimezone(zone).replace(tzinfo=None) != wall:
        wall += timedelta(minutes=1)
    return instant
