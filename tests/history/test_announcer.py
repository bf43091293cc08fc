import threading
import time
from contextlib import contextmanager

import pytest
from structlog.testing import capture_logs

from lifecycle.kube import lease
from lifecycle.kube.api import Api, Json
from lifecycle.model.settings import Settings
from lifecycle.store import clusters
from lifecycle.store.history import search
from nodelife import manifests
from nodelife.sandbox.cluster import Sandbox
from tests.history.hook import listening
from tests.history.recording import HOSTILE
from workers import announcer, events
from workers.vitals import Part

RULE = {"actor": "drain", "actor_kind": "rule"}
ALICE = {"actor": "alice", "actor_kind": "holder", "reason": "bad disk"}


@pytest.fixture
def hooks():
    with listening() as first, listening() as second:
        yield first, second


@pytest.fixture(scope="module")
def service_api(tmp_path_factory):
    """A cluster of its own, as these tests move the Lease."""
    with Sandbox(tmp_path_factory.mktemp("events"), controllers=False) as box:
        manifests.install(box.api)
        yield box.api, Api.connect(str(box.kubeconfig_for("system:serviceaccount:nodelife:nodelife")))


@pytest.fixture
def announcing(history, monkeypatch):
    monkeypatch.setattr(announcer, "POLL_SECONDS", 0.02)

    @contextmanager
    def announcing(api=None, *, processes=1, **settings):
        stop = threading.Event()
        arguments = (history, api, Settings(observe_only=api is None, **settings), stop, Part())
        threads = [threading.Thread(target=announcer.run, args=arguments) for _ in range(processes)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    return announcing


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def settle(history):
    """Waits until every row so far has been seen and delivered."""
    sql = """
        SELECT NOT EXISTS (SELECT FROM announcements) AND NOT EXISTS (
            SELECT FROM transitions LEFT JOIN streams USING (cluster) WHERE position IS NULL
            OR NOT pg_visible_in_snapshot(xid::text::xid8, split_part(position, ' ', 1)::pg_snapshot))
    """

    def is_settled():
        with history.transaction() as tx:
            return tx.run(sql).scalar()

    until(is_settled)


def stuck(record, node, reason="no room"):
    record.row(node, "stuck", now="BudgetNeverAllows", reason=reason, detail={"kind": "drain"}, **RULE)


def test_only_what_needs_a_person_is_sent_and_only_once(announcing, history, record, hooks):
    hook = hooks[0]
    record.row("old", "stuck", 0, **RULE)
    with announcing(notify_urls=hook.url, web_url="https://nodelife.example.com/", processes=2):
        record.row("n1", "wait", **RULE)
        record.row("web", "halt", now="Cleared", kind="NodeGroup")
        stuck(record, "n1", "<!channel> @everyone [click](x) \x1b[2J")
        settle(history)
    record.row("web", "halt", now="Halted", kind="NodeGroup", reason="n2 did not return")
    with announcing(notify_urls=hook.url):
        settle(history)
    first, second = hook.accepted
    assert (first["title"], first["type"]) == ("nodelife: the drain of n1 is stuck", "failure")
    assert not set("<>[@\x1b") & set(first["message"])
    assert first["message"].endswith(f"https://nodelife.example.com/?cluster={history.cluster}")
    assert "the rollout of web has halted: n2 did not return" in second["message"]


def test_a_failing_destination_is_retried_and_delays_no_other(announcing, history, record, hooks):
    failing, healthy = hooks
    failing.answers = [500]
    failing.is_open.clear()
    with capture_logs() as logs, announcing(notify_urls=f"nonsense://s3cret {failing.url} {healthy.url}"):
        stuck(record, "n1")
        until(lambda: healthy.accepted)
        assert failing.accepted == []
        failing.is_open.set()
        settle(history)
    assert (len(failing.accepted), len(healthy.accepted)) == (1, 1)
    assert [line["log_level"] for line in logs] == ["error", "warning"]
    assert "s3cret" not in str(logs)


def test_many_stuck_nodes_make_one_message(announcing, history, record, hooks):
    for number in range(25):
        stuck(record, f"n{number}")
    with announcing(notify_urls=hooks[0].url):
        settle(history)
    (message,) = hooks[0].accepted
    assert message["title"].endswith("n0 is stuck, and 24 more")
    assert "And 15 more" in message["message"]


def events_on(api, node):
    found = api.items(events.COLLECTION, Json, {"fieldSelector": f"involvedObject.uid=uid-{node}"})
    return {event["reason"]: (event["type"], event["message"]) for event in found}, len(found)


def test_events_tell_only_of_our_own_doings(announcing, history, record, service_api):
    admin, api = service_api
    with history.transaction() as tx:
        lease.claim(admin, clusters.database_id(tx), take_over=True)
    with announcing(api):
        record.row("n1", "cordon", **ALICE)
        record.row("n1", "phase", now="Drained", detail={"kind": "drain"}, **ALICE)
        record.row("n1", "problem", reason=HOSTILE, **RULE)
        record.row("n2", "cordon", actor="kubectl", actor_kind="field-manager")
        record.row("n2", "evict", pod="a/b")
        settle(history)
    again = search.newest(history, search.Filter(nodes=("n1",)).where(), 3)
    assert list(events.Events(history, api).deliver(again)) == again

    found, number = events_on(admin, "n1")
    assert number == 3
    assert found["Cordoned"] == ("Normal", "Cordoned for alice: bad disk")
    assert found["DrainDrained"] == ("Normal", "The drain for alice is now Drained: bad disk")
    assert found["InvalidRequest"][0] == "Warning"
    assert found["InvalidRequest"][1].isprintable()
    assert events_on(admin, "n2") == ({}, 0)


def test_no_events_while_another_database_holds_the_lease(announcing, history, record, service_api):
    admin, api = service_api
    lease.claim(admin, "another database", take_over=True)
    with announcing(api):
        record.row("n3", "problem", **RULE)
        settle(history)
    assert events_on(admin, "n3") == ({}, 0)
