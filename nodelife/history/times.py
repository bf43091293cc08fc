"""Times as people type them. One that names no zone is in the reader's, which is UTC unless they say otherwise."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from lifecycle.model.errors import UsageError
from lifecycle.model.text import duration, format_rfc3339
from nodelife.history.zones import NAMED, OFFSET, fixed_zone

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_UNIT = re.compile(r"(?<=[\d ])(sec(?:ond)?|min(?:ute)?|hr|hour|day|week)s?\b")
_NAMED_ZONE = re.compile(rf"(?:(?<=\d)| )(?P<zone>{NAMED})$")
_OFFSET = re.compile(rf"(?::\d\d(?:[.,]\d+)?|[ap]m) ?(?P<zone>{OFFSET})(?: [a-z]{{3,4}})?$")
_CLOCK = re.compile(
    r"(?:^|(?<=\d)t|,? (?:at )?)(?P<hour>\d\d?)(?=:| ?[ap]m)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?)? ?(?P<half>[ap]m)?$"
)
_TICK = timedelta(microseconds=1)
_DAYS_AHEAD = 7  # a day without a year is in the past, unless it is this near
_YEAR_FIRST = ("%Y %m %d", "%Y%m%d")
_YEAR_LAST = ("%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y")
_EXAMPLES = "2h, 7d, yesterday, 2027-01-31 or 2027-01-31T14:30:00+01:00"


class Span(NamedTuple):
    """As long as the last unit that was typed, and without its end. A time before now has no length."""

    start: datetime
    end: datetime


def read_span(given: str, now: datetime, zone: tzinfo = UTC) -> Span:
    text = " ".join(given.lower().split())
    if re.fullmatch(r"\d+ ?M( ago)?", given.strip()):
        raise UsageError(f"{given!r} could be minutes or months; write minutes as 30m, and a month as 30d")
    try:
        span = _relative(text, now) or _absolute(text, now.astimezone(zone))
        if not 1900 <= span.start.year <= 9000:  # a slip of the finger, and too near the ends of the calendar to add to
            raise ValueError(text)
        return Span(span.start.astimezone(UTC), span.end.astimezone(UTC))
    except ValueError, OverflowError:
        raise UsageError(f"cannot read {given!r} as a time; write it like {_EXAMPLES}") from None


def read_period(
    since: str | None, until: str | None, now: datetime, zone: tzinfo = UTC
) -> tuple[datetime | None, datetime | None]:
    """A second, a minute, a day or a month counts whole at either end."""
    first = None if since is None else read_span(since, now, zone)
    last = None if until is None else read_span(until, now, zone)
    if first and last and first.start > last.start and first.start >= last.end:
        raise UsageError(f"the period ends ({until}) before it begins ({since}); swap the two")
    return first.start if first else None, last.end if last else None


def read_month(since: str | None, until: str | None, now: datetime, zone: tzinfo = UTC) -> Span:
    """A period that begins, unless told otherwise, with the month in which it ends."""
    start, end = read_period(since, until, now, zone)
    last = (last_instant(end) if end else now).astimezone(zone)
    return Span(start or datetime(last.year, last.month, 1, tzinfo=zone).astimezone(UTC), end or now)


def read_start(given: str, now: datetime, zone: tzinfo) -> datetime:
    """A time to come. A time of day, a weekday or a day without a year is the next one."""
    text = " ".join(given.lower().split())
    if re.fullmatch(r"(in |\+)?\d+ ?M", given.strip()):
        raise UsageError(f"{given!r} could be minutes or months; write minutes as 30m, and a month as 30d")
    with suppress(ValueError):
        return now + read_length(text.removeprefix("now").removeprefix("+").removeprefix("in ") or "0")
    try:
        at = (_relative(text, now) or _absolute(text, now.astimezone(zone), is_ahead=True)).start.astimezone(UTC)
    except ValueError, OverflowError:
        examples = "2h, 22:00 CET, 'sat 02:00 UTC' or 2027-01-31T14:30:00+01:00"
        raise UsageError(f"cannot read {given!r} as a time; write it like {examples}") from None
    if at < now - timedelta(minutes=1):
        raise UsageError(f"{given!r} is in the past ({format_rfc3339(at)})")
    return at


def read_length(text: str) -> timedelta:
    """A duration, whose units may be spelt out."""
    return duration(_UNIT.sub(lambda unit: unit[1][0], text))


def last_instant(end: datetime) -> datetime:
    """The latest time that a period with this end includes."""
    return end - _TICK


def write_end(end: datetime) -> str:
    """What to type for a period to have exactly this end."""
    return last_instant(end).astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _relative(text: str, now: datetime) -> Span | None:
    if text == "now":
        return Span(now, now)
    if re.fullmatch(r"@?\d{10}(\d{3})?", text):  # Unix time, in seconds or as Grafana's milliseconds
        at = datetime.fromtimestamp(int(text.lstrip("@").ljust(13, "0")) / 1000, UTC)
        return Span(at, at + timedelta(milliseconds=1 if len(text) >= 13 else 1000))
    amount = text.removeprefix("now").removeprefix("-").removesuffix(" ago")
    with suppress(ValueError):
        at = now - read_length(amount)
        return Span(at, at)
    return None


def _absolute(text: str, now: datetime, *, is_ahead: bool = False) -> Span:
    if named := _OFFSET.search(text) or _NAMED_ZONE.search(text):
        text, now = text[: named.start("zone")].rstrip(), now.astimezone(fixed_zone(named["zone"], now))
    if found := _CLOCK.search(text):
        day = text[: found.start()]
        span = _moment(_day(day or "today", now.date(), is_ahead), found, now.tzinfo)
        if is_ahead and span.end <= now and (not day or _weekday(day) is not None):
            return _moment(now.date() + timedelta(days=7 if day else 1), found, now.tzinfo)
        return span
    if month := re.fullmatch(r"(\d{4})-(\d\d)", text):
        start = datetime(int(month[1]), int(month[2]), 1, tzinfo=now.tzinfo)
        return Span(start, (start + timedelta(days=31)).replace(day=1))
    start = datetime.combine(_day(text, now.date(), is_ahead), time(), now.tzinfo)
    return Span(start, start + timedelta(days=1))


def _moment(day: date, clock: re.Match[str], zone: tzinfo | None) -> Span:
    hour, fraction = int(clock["hour"]), clock["fraction"] or ""
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(clock[0])
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    rest = int(clock["minute"] or 0), int(clock["second"] or 0), int(fraction.ljust(6, "0"))
    at = datetime.combine(day, time(hour, *rest), zone)
    if at.utcoffset() != (other := at.replace(fold=1)).utcoffset():
        raise UsageError(f"the clocks of {zone} change around {at:%Y-%m-%d %H:%M}; add {at:%z} or {other:%z}")
    at = at.astimezone(UTC)
    return Span(at, at + timedelta(seconds=10 ** -len(fraction) if clock["second"] else 60))


def _weekday(text: str) -> int | None:
    return next((number for number, name in enumerate(_WEEKDAYS) if text in (name, name[:3])), None)


def _day(text: str, today: date, is_ahead: bool = False) -> date:
    if text in _NEAR_DAYS:
        return today + timedelta(days=_NEAR_DAYS[text])
    if is_ahead and (number := _weekday(text)) is not None:
        return today + timedelta(days=(number - today.weekday()) % 7)
    if (number := _weekday(text.removeprefix("last "))) is not None:
        return today - timedelta(days=(today.weekday() - number) % 7 or 7)
    if re.fullmatch(r"\d\d?[./-]\d\d?([./-]\d\d)?\.?", text):
        raise UsageError(f"{text!r} is ambiguous without a full year; write it as YYYY-MM-DD")
    words = " ".join(re.split(r"[\s,./-]+", text))
    if re.fullmatch(r"[a-z]+ \d\d?|\d\d? [a-z]+", words):
        latest = today + timedelta(days=364 if is_ahead else _DAYS_AHEAD)
        for year in range(latest.year, latest.year - 5, -1):  # far enough for 29 February
            with suppress(ValueError):
                if (day := _day(f"{words} {year}", today)) <= latest:
                    return day
    days = set()
    for pattern in (*_YEAR_FIRST, *_YEAR_LAST):
        with suppress(ValueError):
            days.add(datetime.strptime(words, pattern).replace(tzinfo=UTC).date())
    if not days or (words.isdigit() and len(words) != 8):
        raise ValueError(text)
    if len(days) > 1:
        raise UsageError(f"{text!r} is ambiguous; write {' or '.join(map(str, sorted(days)))}")
    return days.pop()
