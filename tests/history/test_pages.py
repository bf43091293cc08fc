"""What the pages say, and where their links lead."""

import html
import re
import subprocess
from datetime import UTC, datetime, timedelta
from unittest import mock
from uuid import uuid4

import pytest

from lifecycle.model import names
from lifecycle.store.database import Store, Tx
from tests.history.incident import add_group, incident
from tests.history.recording import CLUSTER, Recorder
from tests.history.serving import TOKEN, fetch, serving

BERLIN = {"Cookie": "nodelife-tz=Europe%2FBerlin"}


class Page:
    def __init__(self, url, **headers):
        answer = fetch(url, Accept="text/html", **headers)
        self.source = answer.data.decode()
        assert answer.status == 200, self.source
        self.text = words(self.source)
        found = re.findall(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', self.source, re.DOTALL)
        self.links = [(words(label), html.unescape(href)) for href, label in found]

    def link(self, label):
        return next(href for found, href in self.links if found == label)


def words(source):
    return " ".join(
        html.unescape(re.sub(r"</?(a|time)\b[^>]*>|(<[^>]*>)", lambda tag: " " * bool(tag[2]), source)).split()
    )


@pytest.fixture
def recent(history):
    return Recorder(history, datetime.now(UTC) - timedelta(minutes=30))


@pytest.mark.parametrize("options", [[], ["--compressed"]], ids=["plain", "gzipped"])
def test_a_download_that_loses_the_database_fails(site, history, record, tmp_path, options):
    record.many(5000)
    url, target = f"{site}/api/v1/audit.csv", tmp_path / "audit.csv"
    command = ["curl", "--fail", "-s", "--noproxy", "*", "--oauth2-bearer", TOKEN, "-o", target, *options, url]
    assert subprocess.run(command, check=False).returncode == 0
    assert len(target.read_text().splitlines()) == 5001

    def cut_before_the_second_page(tx, sql, **values):
        return run(tx, "SELECT pg_terminate_backend(pg_backend_pid())" if "after_id" in sql else sql, **values)

    run = Tx.run
    with mock.patch.object(Tx, "run", cut_before_the_second_page):
        assert subprocess.run(command, check=False).returncode == 18  # a partial file


def test_the_metrics_token_opens_only_the_metrics(history):
    with serving(history.engine, "scraper") as site:
        assert [fetch(f"{site}/metrics", token=token).status for token in ("scraper", TOKEN, "x")] == [200, 200, 401]
        for path in ("/", "/api/v1/audit", "/metrics/", "/static/style.css", "/?token=scraper"):
            answer = fetch(site + path, token="scraper")
            assert (answer.status, answer.headers.get("set-cookie")) == (401, None), path
    with serving(history.engine) as site:
        assert fetch(f"{site}/metrics", token=None, Authorization="Bearer ").status == 401


def test_a_node_that_has_gone_shows_its_history(site, record):
    record.row("old", "join", 0, facts={})
    ended = record.operation("old", "terminate", [("Draining", 1), ("Succeeded", 9)], reason="scale down")
    record.row("old", "delete", 10)
    page = Page(f"{site}/nodes/old")
    assert "old gone" in page.text
    assert "scale down" in page.text
    assert "Terminate of old" in Page(f"{site}/operations/{ended}").text


def test_times_are_read_and_shown_in_the_browsers_zone(site, record):
    record.row("n1", "cordon", 11 * 60 + 5.5, reason="the one")
    search = f"{site}/audit?since=2026-03-10+13:00&until=2026-03-10+13:11:05"
    page = Page(search, **BERLIN)
    assert "2026-03-10 13:00:00 to 2026-03-10 13:11:05 (Europe/Berlin)" in page.text
    assert "2026-03-10 13:11:05 n1 cordon" in page.text
    assert Page(site + page.link("Permalink")).text == page.text
    assert "the one" in fetch(site + page.link("CSV")).data.decode()

    in_utc = Page(f"{search}&tz=UTC", **BERLIN)
    assert "the one" not in in_utc.text
    assert in_utc.link("Reports") == "/reports?tz=UTC"
    assert "Time (UTC)" in Page(search, Cookie="nodelife-tz=Nowhere").text


@pytest.mark.parametrize("path", ["audit?since=today", "moment?at=2h", "reports", "rollouts?group=web&since=today"])
def test_a_permalink_does_not_drift(site, history, path):
    incident(history)
    permalink = Page(f"{site}/{path}", **BERLIN).link("Permalink")
    assert f"cluster={CLUSTER}" in permalink
    assert not re.search("today|2h", permalink)
    Recorder(Store(history.engine, "00000000"))  # from now on the first
    again = Page(site + permalink).link("Permalink")
    assert sorted(re.split("[?&]", again)) == sorted(re.split("[?&]", permalink))


def test_every_header_says_when_no_watcher_has_read_for_ten_seconds(site, history):
    _, stuck = incident(history)
    assert "data-watched" in Page(f"{site}/pulse").source
    with history.transaction() as tx:
        tx.run("UPDATE streams SET seen_at = now() - interval '11 seconds'")
    for path in ("", "nodes", "nodes/db-1", f"operations/{stuck}", "rollouts", "audit", "moment", "reports", "pulse"):
        header = Page(f"{site}/{path}").source.partition("</header>")[0]
        assert "No watcher has read the cluster" in header, path
        assert "data-watched" not in header, path


def test_each_rollout_has_its_own_view_without_drains(site, recent):
    first, second = uuid4(), uuid4()
    recent.operation("n0", "drain", [("Draining", 0), ("Succeeded", 900)], group="web")
    for rollout, node, start, end in [(first, "n1", 10, 20), (first, "n2", 20, 140), (second, "n1", 200, 230)]:
        recent.operation(node, "update", [("Draining", start), ("Succeeded", end)], group="web", rollout_id=rollout)
    recent.operation("n3", "drain", [("Draining", 300)], group="web")
    recent.row(
        "web", "rollout", 141, "Started", "Finished", kind="NodeGroup", rollout_id=first, reason="1 node skipped"
    )

    def shown(query):
        return [bar["operation"]["node"] for bar in fetch(f"{site}/api/v1/rollouts?{query}").json()["bars"]]

    listed = fetch(f"{site}/api/v1/rollouts?group=web").json()["rollouts"]
    assert [(one["id"], one["slowest_node"], one["slowest_seconds"]) for one in listed] == [
        (str(second), "n1", 30),
        (str(first), "n2", 120),
    ]
    assert shown("group=web") == ["n1"]
    assert shown(f"rollout={str(first)[:8]}") == ["n1", "n2"]
    assert shown("group=web&since=1h") == ["n0", "n1", "n2", "n1", "n3"]
    page = Page(f"{site}/rollouts?rollout={first}")
    assert "The slowest node is n2, with 2m00s" in page.text
    assert "1 node skipped" in page.text
    assert page.link("2 operations") == f"/audit?rollout={first}"


def test_failed_preserved_and_skipped_nodes_come_first_with_who_and_why(site, recent):
    add_group(recent, "web", {names.ROLL: '{"at": "2026-03-10T12:00:00Z", "by": "dana"}'})
    bob = {"name": "bob", "kind": "holder", "reason": "core dump", "user": "bob@example.com", "request": "r1"}
    recent.node("a-fine", group="web")
    recent.node("kept", group="web", member={"is_preserved": True, "preserved_by": bob})
    recent.row("kept", "annotation", 1, request="r1", is_verified=True)
    recent.node("sick", group="web", member={"health": "Failed"})
    recent.row("sick", "health", 2, "Unknown", "Failed", reason="KernelDeadlock for 10m")
    recent.node("passed", group="web", member={"want": "update", "skip": "a Job may not be disrupted"})
    eve = {"name": "eve", "kind": "holder", "reason": "too costly"}
    recent.node("pinned", member={"want": "terminate", "skip": "a local volume", "terminated_by": eve})

    assert [
        (one["name"], one["what"], one["message"]) for one in fetch(f"{site}/api/v1/overview").json()["troubles"]
    ] == [
        ("sick", "failed", "KernelDeadlock for 10m"),
        ("kept", "preserved", "Asked by bob (user bob@example.com): core dump"),
        ("passed", "skipped", "a Job may not be disrupted\nAsked to update by dana (not verified)"),
        ("pinned", "skipped", "a local volume\nAsked to terminate by eve (not verified): too costly"),
    ]
    listed = re.findall(r'<tr id="node-([\w-]+)">.*?badge ([\w-]+)', Page(f"{site}/nodes").source, re.DOTALL)
    assert [state for _, state in listed] == ["failed", "preserved", "skipped", "skipped", "in-service"]
    assert "Preserved. Asked by bob" in Page(f"{site}/nodes/kept").text


def test_a_drain_names_its_holders_of_now(site, history, recent):
    recent.node("n1", cordoned=True, holds={names.DRAIN_PREFIX + name: "" for name in ("bob", "carol")})
    signed = {"username": "alice@example.com", "is_verified": True}
    drain = recent.operation("n1", "drain", [("Draining", 1)], reason="kernel", signed=signed)
    bob = {"actor": "bob", "actor_kind": "holder", "username": "bob@example.com", "is_verified": True, "request": "r"}
    recent.row("n1", "hold", 2, key=names.DRAIN_PREFIX + "bob", reason="disk", **bob)
    recent.hold("n1", "carol", 3, "fan")
    with history.transaction() as tx:
        actor = '{"actor": {"name": "bob", "kind": "holder", "user": "bob@example.com", "request": "r"}}'
        tx.run("UPDATE operations SET state = CAST(:state AS jsonb)", state=actor)

    summary = fetch(f"{site}/api/v1/operations/{drain}").json()["operation"]
    assert [summary[key] for key in ("actor", "is_verified", "holders")] == ["bob", True, ["bob", "carol"]]
    assert "drain for bob, carol" in Page(site).text
    page = Page(f"{site}/operations/{drain}").text
    assert "Held by bob (user bob@example.com): disk Held by carol (not verified): fan" in page
    node = Page(f"{site}/nodes/n1").text
    assert "bob (user bob@example.com); also held by carol" in node
    assert "hold drain.nodelife.dev/carol carol (not verified) fan" in node

    with history.transaction() as tx:
        tx.run("UPDATE operations SET finished_at = now(), phase = 'Succeeded'")
    assert "Asked by alice (user alice@example.com): kernel" in Page(f"{site}/operations/{drain}").text


def test_every_figure_of_the_fleet_leads_to_as_many_nodes(site, history):
    incident(history)
    figures = [(label, href) for label, href in Page(site).links if label[:1].isdigit() and href.startswith("/nodes?")]
    assert {"0 held", "2 cordoned", "2 not-ready", "2 out-of-date"} <= {label for label, _ in figures}
    choices = re.findall(r"<option >([\w-]+)", Page(f"{site}/nodes").source)
    for label, href in figures:
        number, _, word = label.partition(" ")
        assert Page(site + href).source.count('<tr id="node-') == int(number), label
        assert word in ("", "node", "nodes", *choices)


def test_reports_and_pods_lead_to_their_rows(site, history):
    record, _ = incident(history)
    record.row("web-1", "evict", 50, pod="shop/cart-1", workload="Deployment shop/cart", budget="shop/cart")
    for at in (1, 3, 5):
        record.row("spare", "condition", at, "True", "Unknown", type="Ready")
    page = Page(f"{site}/reports?since=2h")
    rows = {href for _, href in page.links if href.startswith("/audit?")}
    assert {href.partition("=")[0].removeprefix("/audit?") for href in rows} == {"budget", "workload", "group", "node"}
    for href in rows:
        assert '<tr id="row-' in Page(site + href).source, href
    assert page.link("Deployment shop/cart") == Page(f"{site}/audit").link("shop/cart-1") == "/workloads/shop/cart"


def test_a_report_warns_of_a_prune_in_its_period(site, record):
    record.row("history", "prune", kind="History", before="2026-03-10T00:00:00Z")
    assert "was pruned" in Page(f"{site}/reports?since=2026-03-01").text
    assert "was pruned" not in Page(f"{site}/reports?since=2026-03-11").text


def test_a_page_past_the_end_shows_the_last(site, recent):
    for number in range(123):
        recent.node(f"n{number}")
    recent.operation("n1", "update", [("Draining", 1)], group="web")
    for path in ("nodes", "moment"):
        assert "Showing 101 to 123 of 123" in Page(f"{site}/{path}?page=5").text
    assert 'id="lane-' in Page(f"{site}/rollouts?page=5").source
