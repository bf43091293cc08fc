"""How many batches the watcher commits when events never stop."""

import secrets
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import Action, Actor, PendingWrite
from lifecycle.model.objects import Condition
from lifecycle.rules.drain.evictions import BY_EVICTION, DISRUPTION_TARGET, pod_row
from lifecycle.store import audit_log
from lifecycle.store import work as due_work
from lifecycle.store.database import Store
from tests.rules import making
from workers.watcher import inbox
from workers.watcher.inbox import BATCH_SIZE, BURST, GATHER_SECONDS, LONGEST_GATHER_SECONDS, Inbox, Seen
from workers.watcher.leaving import MANY
from workers.watcher.stream import Change
from workers.watcher.workloads import PodStream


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
    events = Inbox(None, "1", lambda _: True)
    assert seconds_for(BURST, events, clock) == 0
    assert seconds_for(100, events, clock) == 100 * GATHER_SECONDS
    clock.now += BURST * GATHER_SECONDS
    assert seconds_for(BURST, events, clock) == 0


def test_a_backlog_does_not_wait_and_leaves_no_debt(clock):
    events = Inbox(None, "1", lambda _: True)
    for version in range(BATCH_SIZE):
        events._deliver(Seen(version, None))
    assert seconds_for(1000, events, clock) == 0
    events.take(0)
    assert seconds_for(1, events, clock) == GATHER_SECONDS


def take_from(events, clock, first, *later):
    """One of `later` arrives during each wait. Returns the versions that are taken, and how long that took."""
    arriving = iter(later)

    def wait(seconds):
        clock.now += seconds + 1e-6
        if one := next(arriving, None):
            events._deliver(one if isinstance(one, Exception) else Seen(one, None))

    began, events._closed.wait = clock.now, wait
    events._deliver(Seen(first, None))
    return [one.version for one in events.take(0)], pytest.approx(clock.now - began, abs=GATHER_SECONDS / 10)


def test_only_in_a_storm_do_events_wait_for_more_and_only_until_one_cannot(clock):
    events = Inbox(None, "1", lambda seen: all(one.version != 4 for one in seen))
    assert take_from(events, clock, 1) == ([1], 0)
    seconds_for(BURST, events, clock)
    assert take_from(events, clock, 2, 3, 4, 5) == ([2, 3, 4], 2 * GATHER_SECONDS)
    assert take_from(events, clock, 6, 7) == ([6, 7], LONGEST_GATHER_SECONDS)


def test_an_error_while_events_wait_comes_after_them(clock):
    events = Inbox(None, "1", lambda _: True)
    seconds_for(BURST, events, clock)
    assert take_from(events, clock, 1, OSError("broken"))[0] == [1]
    with pytest.raises(OSError, match="broken"):
        events.take(0)


@pytest.fixture
def store(fragile):
    return Store(fragile.engine, secrets.token_hex(4))


@pytest.fixture
def can_wait(store):
    stream = PodStream(SimpleNamespace(api=None, store=store), "holder")

    def can_wait(*pods, are_gone=False):
        return stream.can_wait([Change(msgspec.Raw(msgspec.json.encode(pod)), are_gone) for pod in pods])

    return can_wait


def listen(store, topic):
    key = work.Key(work.NODE, "n1", "uid")
    with store.statements() as tx:
        due_work.wake(tx, {key: True})
        due_work.finish(tx, due_work.claim(tx, key), work.Requeue(topics=frozenset({topic})))
        due_work.finish(tx, due_work.claim(tx, key), work.Requeue(topics=frozenset({topic})))  # it is due no longer


def shutting_down(name):
    return making.pod(name, deletionTimestamp=datetime.now(UTC) + timedelta(seconds=30))


def test_a_pod_that_a_drain_waits_for_is_not_kept_waiting(store, can_wait):
    ready = making.pod("new")
    assert can_wait(ready)
    listen(store, work.workload(ready.workload))
    assert not can_wait(ready)


def test_of_many_pods_that_shut_down_only_the_last_few_are_news(store, can_wait):
    listen(store, work.pods_on("n1"))
    pods = [shutting_down(f"web-{number}") for number in range(MANY + 2)]
    assert can_wait(*pods)
    assert [can_wait(pod, are_gone=True) for pod in pods] == [True] * 2 + [False] * MANY


def test_another_tools_eviction_is_recorded_at_once_and_ours_can_wait(store, can_wait):
    pod = shutting_down("web")
    pod = replace(pod, status=replace(pod.status, conditions=(Condition(DISRUPTION_TARGET, "True", BY_EVICTION),)))
    row = pod_row(pod, "uid", Action.EVICT, Actor())
    assert not can_wait(pod)
    with store.statements() as tx:
        declared = audit_log.declare(tx, "owner", [PendingWrite((row,), uid=pod.uid)])
        assert can_wait(pod)
        audit_log.settle(tx, declared)
        assert can_wait(pod)
