"""How many batches the watcher commits when events never stop."""

from types import SimpleNamespace

import pytest

from workers.watcher import inbox
from workers.watcher.inbox import BATCH_SIZE, BURST, GATHER_SECONDS, Inbox, Seen


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(inbox, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def seconds_for(batches, events, clock):
    def wait(seconds):
        clock.now += seconds

    began, events._closed.wait = clock.now, wait
    for _ in range(batches):
        events.gather(expects_more=False)
    return pytest.approx(clock.now - began, abs=1e-6)


def test_a_burst_does_not_wait_and_a_storm_is_paced_until_it_is_over(clock):
    events = Inbox(None, "1")
    assert seconds_for(BURST, events, clock) == 0
    assert seconds_for(100, events, clock) == 100 * GATHER_SECONDS
    clock.now += BURST * GATHER_SECONDS
    assert seconds_for(BURST, events, clock) == 0


def test_a_backlog_does_not_wait_and_leaves_no_debt(clock):
    events = Inbox(None, "1")
    for version in range(BATCH_SIZE):
        events._deliver(Seen(version, None))
    assert seconds_for(1000, events, clock) == 0
    events.take(0)
    assert seconds_for(1, events, clock) == GATHER_SECONDS
