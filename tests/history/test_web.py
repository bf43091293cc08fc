import csv
import io
import re
import socket
from datetime import UTC, datetime

import pytest

from lifecycle.model import names
from lifecycle.store import schema
from lifecycle.store.database import Store
from nodelife.web.overview import STATES
from tests.history.incident import BLOCKER, add_group, incident
from tests.history.recording import HOSTILE, Recorder
from tests.history.serving import TOKEN, fetch

HTML = {"Accept": "text/html"}
PAGES = ("/", "/nodes", "/nodes/db-1", "/rollouts", "/rollouts?group=db", "/audit", "/moment", "/reports")


@pytest.fixture
def scene(history):
    return incident(history)


def test_every_route_but_the_health_check_needs_the_token(site, scene):
    record, stuck = scene
    record.row("db-1", "evict", 7, pod="db/db-1-0", workload="StatefulSet db/db-1")
    described = fetch(f"{site}/openapi.json").json()["paths"]
    api = [f"{path.format(namespace='db', name='db-1', operation_id=stuck)}?at=now&pod=db/pg-0" for path in described]
    assert len(api) > 10
    for path in (*PAGES, *api, f"/operations/{stuck}", "/metrics", "/openapi.json", "/static/style.css"):
        codes = [fetch(site + path, token=token).status for token in (None, "wrong", TOKEN)]
        assert codes == [401, 401, 200], path
    assert [fetch(site + path, token=None).status for path in ("/healthz", "/?token=", "/nowhere")] == [200, 401, 401]
    assert fetch(f"{site}/api/v1/audit", method="POST").status == 405


def test_a_browser_trades_the_token_for_a_cookie(site):
    answer = fetch(f"{site}/audit?node=n1&token={TOKEN}", token=None, **HTML)
    assert (answer.status, answer.headers["location"]) == (303, "/audit?node=n1")
    cookie = answer.headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert TOKEN not in cookie
    behind_tls = fetch(f"{site}/?token={TOKEN}", token=None, **HTML | {"X-Forwarded-Proto": "https"})
    assert ("Secure" in cookie, "Secure" in behind_tls.headers["set-cookie"]) == (False, True)
    assert fetch(f"{site}/audit", token=None, Cookie=cookie.partition(";")[0]).status == 200
    assert fetch(f"{site}/audit", token=None, Cookie=cookie.partition("=")[0] + "=guess").status == 401


def test_the_pages_work_before_anything_is_recorded(site):
    for path in set(PAGES) - {"/nodes/db-1"}:
        assert fetch(site + path, **HTML).status == 200, path
    assert "No watcher has read" in fetch(site, **HTML).data.decode()


def test_the_overview_puts_what_is_stuck_first(site, scene):
    record, stuck = scene
    fleet = fetch(f"{site}/api/v1/overview").json()
    assert fleet["warnings"] == []
    assert fleet["counts"] == dict.fromkeys(STATES, 0) | {"stuck": 1, "down": 1, "working": 1, "in-service": 2}
    assert (fleet["not_ready"], fleet["cordoned"]) == (2, 2)
    assert [(one["name"], one["operation_id"]) for one in fleet["troubles"]] == [("db-1", str(stuck))]
    assert [one["node"] for one in fleet["under_way"]] == ["web-2"]
    assert [(one["name"], one["out_of_date"]) for one in fleet["groups"]] == [("db", 0), ("", 0), ("web", 2)]
    assert {zone: counts["in-service"] for zone, counts in fleet["zones"].items()} == {"": 0, "a": 1, "b": 1}
    assert [(row["name"], row["action"]) for row in fleet["changes"]] == [("web-1", "phase"), ("db-1", "cordon")]

    add_group(record, "gpu", {names.HALT_PREFIX + "gpu-1": '{"node": "gpu-1", "cause": "did not return"}'})
    record.insert(schema.streams, name="Pod", seen_at=record.time(0))
    record.insert(schema.work, kind="Node", name="web-3", uid="u", attempts=4, last_error="boom", due_at=record.time(0))
    record.insert(schema.objects, kind="Lease", name="nodelife", body={"spec": {"holderIdentity": "another"}})
    fleet = fetch(f"{site}/api/v1/overview").json()
    assert [one["what"] for one in fleet["troubles"]] == ["rollout halted", "drain stuck", "pass failing"]
    assert fleet["troubles"][-1]["message"] == "4 failures in a row: boom"
    beginnings = ["No watcher has read Pod for 10m", "Work has waited 10m", "Another database acts"]
    assert all(line.startswith(words) for line, words in zip(fleet["warnings"], beginnings, strict=True))


def test_a_flood_of_one_trouble_hides_no_other(site, record):
    for number in range(9):
        record.operation(f"n{number}", "drain", [("Draining", number)], wait=("BudgetNeverAllows", "budget", True))
    record.operation("odd-one", "drain", [("Draining", 60)], wait=("UnmanagedPod", "no controller", True))

    def named(path):
        return re.findall(r'href="/nodes/([\w-]+)"', fetch(site + path, **HTML).data.decode())

    assert named("/") == ["n0", "n1", "n2", "n3", "odd-one"]
    assert len(named("/?troubles=100")) == 10


def test_a_node_shows_its_holders_and_blocker(site, scene):
    node = fetch(f"{site}/api/v1/nodes/db-1").json()
    assert [(hold["holder"], hold["reason"]) for hold in node["custody"]["holds"]] == [("eve", HOSTILE)]
    assert node["now"]["holders"] == ["eve"]
    assert node["now"]["blocker"].startswith(BLOCKER)
    assert node["operations"][0]["blocker"].startswith(BLOCKER)
    assert [one["node"] for one in fetch(f"{site}/api/v1/nodes?group=-").json()] == ["spare"]
    assert [one["node"] for one in fetch(f"{site}/api/v1/nodes?zone=b&state=in-service").json()] == ["web-3"]


def test_a_pause_of_an_hour_separates_updates_with_no_rollout_on_record(site, scene):
    timeline = fetch(f"{site}/api/v1/rollouts?group=web").json()
    assert [(one["operations"], one["under_way"]) for one in timeline["rollouts"]] == [(2, 1), (1, 0)]
    assert [bar["operation"]["node"] for bar in timeline["bars"]] == ["web-1", "web-2"]
    assert len(fetch(f"{site}/api/v1/rollouts?group=web&since=2d").json()["bars"]) == 3
    assert ">2 out-of-date<" in fetch(f"{site}/rollouts?group=web").data.decode()
    cut = fetch(f"{site}/api/v1/rollouts?group=web&limit=1").json()
    assert ([bar["operation"]["node"] for bar in cut["bars"]], cut["total"]) == (["web-2"], 2)


def test_audit_pages_join_up(site, record):
    record.many(25)
    found, before = [], 0
    while before is not None:
        page = fetch(f"{site}/api/v1/audit?node=n1&actor=&limit=10&before={before}").json()
        found, before = found + [row["reason"] for row in page["rows"]], page["next_before"]
    assert found == [str(number) for number in range(25, 0, -1)]


def test_hostile_text_is_escaped_everywhere(site, scene):
    for path in ("/", "/nodes/db-1", f"/operations/{scene[1]}", "/rollouts?group=db", "/audit"):
        page = fetch(site + path, **HTML).data.decode()
        assert "&lt;b&gt;bold&lt;/b&gt; \\x1b[2J" in page, path
        assert not re.search("<b>|<img src=x|\x1b|\x9b", page), path
    (row,) = csv.DictReader(io.StringIO(fetch(f"{site}/api/v1/audit.csv?action=cordon").data.decode()))
    assert row["reason"].startswith("'=cmd")


def test_bad_input_gets_a_message(site):
    for path, status, words in [
        ("audit?since=03/04/2026", 400, "ambiguous"),
        ("audit?before=99999999999999999999", 400, "before: "),
        ("audit?actor=%00", 400, "not valid text"),
        ("audit?node=%3Cb%3E&action=%3Cb%3E", 400, "no action"),
        ("nodes?cluster=nowhere", 400, "does not name"),
        ("nodes/nowhere", 404, "no node named"),
        ("operations/abcd", 404, "no operation"),
        ("rollouts?rollout=abcd", 404, "no rollout"),
        ("rollouts?rollout=web", 400, "not a rollout"),
        ("nodes?state=cordoned", 400, "choose from stuck"),
        ("moment?at=1pm&tz=Berlin", 400, "not a time zone"),
        ("rollouts?until=0001-01-01", 400, "cannot read"),
    ]:
        page, answer = fetch(f"{site}/{path}", **HTML), fetch(f"{site}/api/v1/{path}")
        assert (page.status, answer.status) == (status, status), path
        assert words in answer.json()["detail"]
        assert words in page.data.decode()
        assert "<b>" not in page.data.decode()
    assert fetch(f"{site}/api/v1/audit.csv?actor=%00").status == 400


def test_a_page_shows_one_cluster(site, history, scene):
    Recorder(Store(history.engine, "22222222"), datetime.now(UTC)).node("elsewhere")
    assert "elsewhere" not in fetch(f"{site}/nodes").data.decode()
    page = fetch(f"{site}/nodes?cluster=2222").data.decode()
    assert 'href="/nodes/elsewhere?cluster=2222"' in page
    assert "web-1" not in page


def test_the_command_prints_a_link_that_works(spawn):
    process = spawn("web", "--port", "0")
    link = process.stdout.readline().split()[-1]
    assert len(link.partition("token=")[2]) >= 32
    assert fetch(link, token=None).status == 200
    process.terminate()
    assert link.partition("token=")[2] not in process.stderr.read()


def test_a_chosen_token_is_never_printed(spawn):
    process = spawn("web", "--port", "0", NODELIFE_WEB_TOKEN="from-a-secret")
    line = process.stdout.readline()
    assert "from-a-secret" not in line
    assert fetch(line.split()[-1], token="from-a-secret").status == 200


def test_a_taken_port_gets_one_line(spawn):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = spawn("web", "--port", str(taken.getsockname()[1]))
        assert process.wait() == 1
    assert re.fullmatch(r"error: cannot listen on .*--port\n", process.stderr.read())
