"""Where each step of an operation lies on a time axis, in percent of its width."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

from lifecycle.store.history.operations import Bar, Step
from nodelife.history.wording import FINAL_STEPS
from nodelife.web.overview import is_at_rest

MOST_TICKS = 8
THINNEST = 0.15
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TICK_SECONDS = (
    *(1, 2, 5, 10, 15, 30),
    *(_MINUTE * n for n in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * n for n in (1, 2, 3, 6, 12)),
    *(_DAY * n for n in (1, 2, 7, 14, 30, 90, 365)),
)


@dataclass(frozen=True)
class Piece:
    step: Step
    left: float
    width: float


class Chart:
    def __init__(self, bars: Sequence[Bar], now: datetime, zone: tzinfo) -> None:
        self._zone = zone
        # Stuck, then under way, then the latest: in a long rollout, the top of the page is where things happen.
        self.bars = sorted(bars, key=_prominence, reverse=True)
        self.start = min(bar.operation.started_at for bar in bars)
        self.seconds = max((max(_end_of(bar, now) for bar in bars) - self.start).total_seconds() * 1.02, 1)

    def pieces(self, bar: Bar) -> list[Piece]:
        found = []
        for step in bar.steps:
            if step.step not in FINAL_STEPS:
                left = min(self._percent(step.started_at), 100 - THINNEST)
                right = self._percent(step.started_at + timedelta(seconds=step.seconds))
                found.append(Piece(step, left, round(max(right - left, THINNEST), 2)))
        return found

    def ticks(self) -> list[tuple[float, str]]:
        every = next((one for one in _TICK_SECONDS if self.seconds / one <= MOST_TICKS), _TICK_SECONDS[-1])
        form = "%H:%M:%S" if every < _MINUTE else "%H:%M" if self.seconds < _DAY else "%b %d %H:%M"
        begin = int(self.start.timestamp())
        offset = int((self.start.astimezone(self._zone).utcoffset() or timedelta()).total_seconds())
        first = begin - (begin + offset) % every + every
        times = (datetime.fromtimestamp(at, self._zone) for at in range(first, begin + int(self.seconds), every))
        return [(self._percent(at), at.strftime(form)) for at in times]

    def _percent(self, at: datetime) -> float:
        return round(min(max((at - self.start).total_seconds() / self.seconds, 0), 1) * 100, 2)


def _prominence(bar: Bar) -> tuple[bool, bool, datetime]:
    return bar.operation.is_stuck, bar.operation.finished_at is None, bar.operation.started_at


def _end_of(bar: Bar, now: datetime) -> datetime:
    """A node that stays drained for days must not squeeze the rest into a corner."""
    if bar.steps and is_at_rest(bar.operation):
        return bar.steps[-1].started_at
    return bar.operation.finished_at or now
