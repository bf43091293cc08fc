"""Windows, freezes and dates, as people write them in a group."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import field

from lifecycle.model.decoding import bounded
from lifecycle.model.spec import Spec, doc, text

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
DATE_LENGTH = len("2027-12-24")

_DAY = "(mon|tues?|wed|wednes|thu|thurs?|fri|sat|satur|sun)(day)?"
_DAYS = f"({_DAY}( *(-|\u2013|to) *{_DAY})?|week(day|end)s?)"
_TIME = r"T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
DATE_OR_TIME = rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}({_TIME})?$"

Days = Annotated[str, text(f"(?i)^ *{_DAYS}( *, *{_DAYS})* *$", "days such as Sat, Saturday or Mon-Fri", 80)]
ClockTime = Annotated[str, text(r"^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$", "a time of day such as 22:00", 5)]
DateOrTime = Annotated[
    str, text(DATE_OR_TIME, "a date such as 2027-12-24, or a time with its offset such as 2027-12-24T18:00:00Z", 64)
]
TimeZone = Annotated[str, doc("An IANA name such as Europe/Berlin.", max_length=64)]


def instant_of(given: str, zone: tzinfo = UTC) -> datetime:
    """A date stands for its first moment. Raises ValueError if there is no such day."""
    parsed = datetime.fromisoformat(re.sub("^0000", "0004", given))  # Go has a year 0, and it is a leap year
    return bounded(parsed if parsed.tzinfo else parsed.replace(tzinfo=zone))


class Window(Spec, frozen=True):
    start: Annotated[ClockTime, doc("When it opens, as HH:MM.")]
    end: Annotated[ClockTime, doc("When it closes. At or before the start: on the next day.")]
    days: Annotated[
        tuple[Days, ...], doc("The days on which it opens, as Sat or Mon-Fri; all, if empty.", max_length=14)
    ] = ()
    time_zone: TimeZone = "UTC"

    @property
    def weekdays(self) -> set[int]:
        """Monday is 0. A range may run over the weekend, as Fri-Mon does."""
        found: set[int] = set()
        for part in ",".join(self.days or ["mon-sun"]).casefold().split(","):
            named = re.findall("|".join(DAYS), part.replace("weekday", "mon-fri").replace("weekend", "sat-sun"))
            first, last = DAYS.index(named[0]), DAYS.index(named[-1])
            found.update((first + step) % 7 for step in range((last - first) % 7 + 1))
        return found


class Freeze(Spec, frozen=True):
    start: Annotated[DateOrTime, doc("When the freeze begins, or its first day.")] = field(name="from")
    until: Annotated[DateOrTime, doc("When it ends, or its last day.")]
    time_zone: TimeZone = "UTC"

    def __post_init__(self) -> None:
        instant_of(self.start)
        instant_of(self.until)

    @property
    def begins_at(self) -> datetime:
        return instant_of(self.start, ZoneInfo(self.time_zone))

    @property
    def ends_at(self) -> datetime:
        return instant_of(self.until, ZoneInfo(self.time_zone)) + timedelta(days=len(self.until) == DATE_LENGTH)
