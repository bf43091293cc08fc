import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from structlog.testing import capture_logs

from lifecycle.kube import lease, paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.settings import Settings
from lifecycle.store import clusters, schema
from lifecycle.store.history import search
from nodelife import manifests
from nodelife.sandbox.cluster import Sandbox
from tests.history.hook import listening
from tests.history.recording import HOSTILE
from workers import announcer, events, notifier, pod_events
from workers.vitals import Part

RULE = {"actor": "drain", "actor_kind": "rule"}
ALICE = {"actor": "alice", "actor_kind": "holder", "reason": "bad disk"}
SIGNED = {**ALICE, "username": "oidc:alice", "is_verified": True}
BOB = {"actor": "bob", "actor_kind": "holder", "username": "bob", "is_verified": True}
REPAIR = {"actor": "repair", "actor_kind": "rule"}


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


def test_a_trouble_is_sent_once_and_a_wait_never(announcing, history, record, hooks):
    hook = hooks[0]
    record.row("old", "stuck", 0, **RULE)
    with announcing(notify_urls=hook.url, web_url="https://nodelife.example.com/", processes=2):
        record.row("n1", "wait", **RULE)
        record.row("n1", "phase", was="Draining", now="Succeeded", **ALICE)
        record.row("n1", "health", was="Unknown", now="Running")
        record.row("n1", "condition", now="True", type="Ready")
        record.row("n1", "condition", now="False", type="Preserved")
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


@pytest.fixture
def told(history, hooks):
    """The title, type and text of the message for the newest rows."""

    def told(number=1):
        (channel,) = notifier.notifiers(history, Settings(notify_urls=hooks[0].url))
        rows = search.newest(history, search.Where(), number)[::-1]
        assert all(map(channel.wants, rows))
        assert list(channel.deliver(rows)) == rows
        message = hooks[0].accepted[-1]
        return message["title"].removeprefix("nodelife: "), message["type"], message["message"]

    return told


@pytest.mark.parametrize(
    ("action", "was", "now", "more", "title", "kind"),
    [
        ("health", "Unknown", "Failed", {}, "n1 has failed", "failure"),
        ("health", "Failed", "Running", {}, "n1 is healthy again", "success"),
        ("phase", "Settling", "Succeeded", REPAIR, "n1 has been repaired", "success"),
        ("phase", "Halted", "Failed", REPAIR, "the repair of n1 has failed", "failure"),
        ("resolved", "Skipped", None, REPAIR, "the repair of n1 is no longer skipped", "success"),
        ("resolved", "Denied", "Draining", {}, "the drain of n1 is no longer stuck", "success"),
        ("resolved", "Denied", "Failed", {}, "the drain of n1 was stuck, and has ended as Failed", "warning"),
        (
            "halt",
            "Halted",
            "Cleared",
            {"kind": "NodeGroup", **BOB},
            "a halt of the rollout of n1 was cleared",
            "success",
        ),
    ],
)
def test_each_kind_of_news_has_its_type_and_says_why(told, record, action, was, now, more, title, kind):
    record.row("n1", action, was=was, now=now, reason="交換\u3000済\nnext", detail={"kind": "drain"}, **more)
    said = told()
    assert said[:2] == (title, kind)
    assert ": 交換\u3000済 next. " in said[2]


def test_each_message_about_a_rollout_says_who_asked(told, record):
    group = {"kind": "NodeGroup", "rollout_id": uuid4()}
    started = "Started by alice (user oidc:alice): bad disk. "
    record.row("web", "rollout", now="Started", **group, **SIGNED)
    title, kind, text = told()
    assert (title, kind) == ("the rollout of web has started", "info")
    assert f"has started. {started}" in text

    record.row("web", "rollout", was="Started", now="Finished", reason="1 node skipped: n4", skipped=1, **group)
    title, kind, text = told()
    assert (title, kind) == ("the rollout of web has finished with nodes skipped", "warning")
    assert f"1 node skipped: n4. {started}" in text

    record.row("web", "annotation", was="{}", key=names.ROLL, kind="NodeGroup", **BOB)
    record.row("web", "rollout", was="Started", now="Aborted", **group)
    title, kind, text = told()
    assert (title, kind) == ("the rollout of web was aborted", "warning")
    assert f"{started}Aborted by bob. " in text


def test_a_preservation_is_credited_to_its_request_and_not_to_a_holder(told, record):
    record.row("n1", "annotation", now="now", key=names.PRESERVE, **BOB, reason="core dump")
    record.row("n1", "condition", now="True", type="Preserved", message="Preserved until Friday", **ALICE)
    title, kind, text = told()
    assert (title, kind) == ("n1 is preserved", "info")
    assert "Preserved until Friday. Asked for by bob: core dump. " in text


def test_good_news_hides_no_trouble(told, record):
    for number in range(12):
        record.row(f"n{number}", "health", was="Failed", now="Running")
    stuck(record, "last")
    title, kind, text = told(13)
    assert (title, kind) == ("the drain of last is stuck, and 12 more", "failure")
    assert "last is stuck" in text.splitlines()[-2]
    assert text.splitlines()[-1] == "And 3 more: nodelife audit --action health"


@pytest.mark.parametrize(
    "url",
    [
        "pagerduty://key@api",
        "opsgenie://key/@team",
        "victorops://route@key",
        f"https://api.spike.sh/v1/alerts/{'a' * 32}",
    ],
)
def test_a_service_that_opens_incidents_wants_only_troubles(history, record, url):
    record.row("n1", "health", was="Unknown", now="Failed")
    record.row("n1", "health", was="Failed", now="Running")
    (channel,) = notifier.notifiers(history, Settings(notify_urls=url))
    assert [row.to_state for row in search.newest(history, search.Where(), 2) if channel.wants(row)] == ["Failed"]


def test_any_destination_can_be_named_a_pager(announcing, history, record, hooks):
    chat, pager = hooks
    record.row("n1", "health", was="Unknown", now="Failed")
    record.row("n1", "health", was="Failed", now="Running")
    with announcing(notify_urls=f"{chat.url} {pager.url}", pager_urls=pager.url):
        settle(history)
    assert [one["title"] for one in chat.accepted] == ["nodelife: n1 has failed, and 1 more"]
    assert [one["title"] for one in pager.accepted] == ["nodelife: n1 has failed"]


def test_the_end_of_a_trouble_does_not_overtake_it(announcing, history, record, hooks):
    record.row("n1", "health", 0, was="Unknown", now="Failed")
    (failed,) = search.newest(history, search.Where(), 1)
    (channel,) = notifier.notifiers(history, Settings(notify_urls=hooks[0].url))
    backed_off = {"attempts": 9, "due_at": datetime.now(UTC) + timedelta(minutes=5)}
    record.insert(schema.announcements, channel=channel.name, transition_id=failed.id, **backed_off)
    record.row("n1", "health", was="Failed", now="Running")
    with announcing(notify_urls=hooks[0].url):
        settle(history)
    (message,) = hooks[0].accepted
    assert message["message"].index("has failed") < message["message"].index("is healthy again")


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
        moved(record, "default/n3")
        settle(history)
    assert events_on(admin, "n3") == ({}, 0)
    assert admin.items(events.COLLECTION, Json, {"fieldSelector": "involvedObject.name=n3"}) == []


def moved(record, pod, action="evict", **more):
    ours = {"operation_id": "abcd1234-0000-0000-0000-000000000000", **SIGNED}
    record.row("n9", action, pod=pod, pod_uid=f"uid-{pod}", **(ours | more))


@pytest.fixture
def namespace(history, service_api):
    """Makes namespaces in a cluster on which this database acts."""
    admin, _ = service_api
    with history.transaction() as tx:
        lease.claim(admin, clusters.database_id(tx), take_over=True)
    return lambda name: admin.create("/api/v1/namespaces", {"metadata": {"name": name}}, Json)


def events_in(api, namespace):
    found = api.items(paths.within(paths.EVENTS, namespace), Json)
    return [(one["involvedObject"]["uid"], one["type"], one["reason"], one["message"]) for one in found]


def test_a_pod_is_told_who_moved_it_and_why_if_we_did(announcing, history, record, service_api, namespace):
    admin, api = service_api
    namespace("shop")
    with announcing(api):
        moved(record, "shop/a")
        moved(record, "shop/b", "delete-pod", is_verified=False)
        moved(record, "shop/c", "detach")
        moved(record, "shop/theirs", operation_id=None, actor="descheduler", actor_kind="field-manager")
        moved(record, "shop/maybe", unconfirmed=True)
        moved(record, "shop/finished", "clear")
        settle(history)
    evicted, deleted, detached = events_in(admin, "shop")
    why = "for alice (user oidc:alice): bad disk (operation abcd1234)"
    assert evicted == ("uid-shop/a", "Normal", "EvictedForDrain", f"Evicted from node n9, {why}")
    assert deleted[1:3] == ("Warning", "DeletedForDrain")
    assert "(user oidc:alice, not verified)" in deleted[3]
    assert (detached[2], detached[3].endswith(why)) == ("DetachedForDrain", True)


def test_a_namespace_that_takes_no_events_holds_up_no_other(history, record, service_api, namespace, monkeypatch):
    admin, api = service_api
    for name in ("closing", "strict", "open"):
        namespace(name)
    admin.delete("/api/v1/namespaces/closing", uid=None)
    create = api.create

    def denied_in_one(path, *rest):
        if "/strict/" in path:
            raise ApiError("POST", path, 403, b"a webhook denied the request", None)
        return create(path, *rest)

    monkeypatch.setattr(api, "create", denied_in_one)
    for name in ("closing", "gone", "strict", "open"):
        moved(record, f"{name}/a")
    done = pod_events.PodEvents(history, api).deliver(search.newest(history, search.Where(), 4)[::-1])
    assert [row.detail["pod"] for row in done] == ["closing/a", "gone/a", "open/a"]
    assert [len(events_in(admin, name)) for name in ("closing", "strict", "open")] == [0, 0, 1]


def test_pods_events_delay_no_nodes(announcing, history, record, service_api, namespace, monkeypatch):
    admin, api = service_api
    namespace("busy")
    is_open, create = threading.Event(), api.create

    def slow_for_pods(path, *rest):
        if "/busy/" in path:
            is_open.wait(30)
        return create(path, *rest)

    monkeypatch.setattr(api, "create", slow_for_pods)
    for number in range(150):
        moved(record, f"busy/p{number}")
    record.row("n5", "cordon", **ALICE)
    with announcing(api):
        until(lambda: events_on(admin, "n5")[1])
        assert events_in(admin, "busy") == []
        is_open.set()
        settle(history)
    assert len(events_in(admin, "busy")) == 150
