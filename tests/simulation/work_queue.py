"""The table of due work, with its leases. It has no 30 s timer, so that a missed wake-up shows."""

import itertools
from dataclasses import dataclass

from lifecycle.model.work import WorkLease

LEASE_SECONDS, LONGEST_BACKOFF = 8, 8
DELIVERY_SECONDS, SWEEP_SECONDS = 0.02, 0.25


@dataclass(slots=True)
class Row:
    due_at: float | None = None
    topics: frozenset = frozenset()
    lease: str | None = None
    is_woken: bool = False  # during its pass
    attempts: int = 0


class WorkQueue:
    def __init__(self, timeline, deliver):
        self.timeline, self.deliver, self.rows, self._leases = timeline, deliver, {}, itertools.count()

    def _make_due(self, key, row, seconds):
        if row.due_at is None or self.timeline.seconds + seconds < row.due_at:
            row.due_at = self.timeline.seconds + seconds
            self.timeline.after(seconds, self.deliver, key)

    def wake(self, wakes):
        due = dict(wakes.keys)
        if wakes.topics:
            due |= {key: True for key, row in self.rows.items() if not row.topics.isdisjoint(wakes.topics)}
        for key in sorted(due):
            row = self.rows.setdefault(key, Row())
            if row.lease:
                row.is_woken = True
            else:
                self._make_due(key, row, DELIVERY_SECONDS * (1 + self.timeline.jitter()) if due[key] else SWEEP_SECONDS)

    def claim(self, key):
        row = self.rows.get(key)
        if row is None or row.lease or row.due_at is None or row.due_at > self.timeline.seconds:
            return None
        row.lease, row.due_at, row.is_woken = str(next(self._leases)), None, False
        return WorkLease(key, row.lease, True, row.topics, 0)

    def has_work_within(self, seconds):
        return any(
            row.due_at is not None and row.due_at < self.timeline.seconds + seconds for row in self.rows.values()
        )

    def holds(self, claim):
        return claim.key in self.rows and self.rows[claim.key].lease == claim.lease

    def is_failing(self, key):
        return key not in self.rows or self.rows[key].attempts > 0

    def expire(self, claim):
        if self.holds(claim):
            self.rows[claim.key].lease = None
            self._make_due(claim.key, self.rows[claim.key], 0)

    def finish(self, claim, after):
        if not self.holds(claim):
            return
        row = self.rows[claim.key]
        row.lease, row.topics, row.attempts = None, after.topics, 0
        if row.is_woken or not after.topics <= claim.topics:
            self._make_due(claim.key, row, DELIVERY_SECONDS)
        elif after.at:
            self._make_due(claim.key, row, max(0, (after.at - self.timeline.now()).total_seconds()) + DELIVERY_SECONDS)

    def fail(self, claim):
        if self.holds(claim):
            row = self.rows[claim.key]
            row.lease, row.attempts = None, row.attempts + 1
            self._make_due(claim.key, row, min(0.25 * 2 ** (row.attempts - 1), LONGEST_BACKOFF))
