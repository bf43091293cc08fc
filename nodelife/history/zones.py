"""Time zones as people type them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from lifecycle.model.errors import UsageError

_HOURS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3},
    **{"wat": 1, "cat": 2, "sast": 2, "eat": 3, "pkt": 5, "wib": 7, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9},
    **{"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13, "brt": -3},
    **{"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pdt": -7, "akst": -9, "akdt": -8, "hst": -10},
}
_AMBIGUOUS = {
    "ast": "-04:00 (Atlantic) or +03:00 (Arabia)",
    "bst": "+01:00 (Britain) or +06:00 (Bangladesh)",
    "cdt": "-05:00 (Chicago) or -04:00 (Cuba)",
    "cst": "-06:00 (Chicago) or +08:00 (China)",
    "ist": "+05:30 (India), +02:00 (Israel) or +01:00 (Ireland)",
    "pst": "-08:00 (Los Angeles) or +08:00 (the Philippines)",
}
OFFSET = r"[+-]\d\d?(?::?[0-5]\d)?"
NAMED = rf"(?:utc|gmt) ?{OFFSET}|{'|'.join((*_HOURS, *_AMBIGUOUS))}"


def read_zone(given: str) -> tzinfo:
    """A name such as Europe/Berlin, or an offset such as UTC+1."""
    try:
        if re.fullmatch(rf"utc|(utc|gmt)?{OFFSET}", given.strip().lower()):
            return fixed_zone(given.strip().lower(), datetime.now(UTC))
        return ZoneInfo(given.strip())
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise UsageError(f"{given!r} is not a time zone; write it like Europe/Berlin, UTC or UTC+1") from None


def fixed_zone(text: str, now: datetime) -> tzinfo:
    """An offset or an abbreviation, in lower case. One that the zone of `now` uses has that zone's meaning."""
    for month in (1, 7):
        season = now.replace(month=month, day=1)
        if text.upper() == season.tzname() and text in _AMBIGUOUS:
            return timezone(season.utcoffset() or timedelta())
    if text in _AMBIGUOUS:
        raise UsageError(f"{text.upper()} is ambiguous; write {_AMBIGUOUS[text]}")
    if found := re.search(r"([+-])(\d\d?):?(\d\d)?$", text):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    return timezone(timedelta(hours=_HOURS[text]))
