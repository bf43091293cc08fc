"""The docs' examples and the signals, on a history that the real service wrote."""

import csv
import io
import json
import re
import shlex
from types import SimpleNamespace

import pytest
from sqlalchemy import make_url

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.store.connections import connect
from lifecycle.store.roles import Role, grant_roles
from nodelife.sandbox.machines import Machines
from nodelife.waiting import until
from tests.history.hook import listening
from tests.history.manual import ROOT, examples
from tests.history.recording import HOSTILE
from tests.history.serving import fetch, serving
from workers import events, notifier

SQL = [sql for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) for sql in examples(page, "sql")]
COMMANDS = [line for block in examples(ROOT / "docs/audit.md", "sh") for line in block.splitlines()]


@pytest.fixture(scope="module")
def scene(own_stage):
    """n1 is drained and held, n2 is stuck, and n3 flaps and was cordoned with kubectl. r1 has been rolled."""
    stage, box = own_stage, own_stage.box
    box.add_node("n1", labels={"pool": "workers"})
    box.add_namespace("shop")
    box.add_statefulset("shop", "db", 1, stop=0.3)
    box.add_budget("shop", "db", max_unavailable=1)
    box.add_namespace("mail")
    box.add_statefulset("mail", "queue", 2, start=0.3)
    box.add_budget("mail", "queue", max_unavailable=1)
    with listening() as hook, stage.service({"NODELIFE_NOTIFY_URLS": hook.url}) as service:
        box.wait_ready("shop")
        box.wait_ready("mail")
        box.add_nodes(["n2", "n3"], labels={"pool": "workers"})
        box.add_pod("shop", "unmanaged", "n2")
        stage.add_group("workers")
        for node in ("n1", "n2", "n3"):
            stage.wait_for(node, names.UP_TO_DATE)
        with Machines(box) as machines:
            box.add_node("r1", labels={"pool": "rolled"}, annotations={names.NEEDS_UPDATE: ""})
            stage.add_group(
                "rolled", {"rollout": {"start": "Automatic"}, "provider": {"webhook": {"url": machines.url}}}
            )
            until(lambda: stage.query("SELECT FROM rollouts WHERE finished_at IS NOT NULL"), what="the rollout to end")
        box.kubectl("cordon", "n3")
        for _ in range(2):
            box.kill_node("n3")
            box.revive_node("n3")
        for node in ("n1", "n2"):
            request = {"metadata": {"annotations": {f"{names.DRAIN_PREFIX}alice": HOSTILE}}}
            box.api.patch(paths.of(paths.NODES, node), request, Json)
        stage.wait_for("n1", names.DRAINED)
        until(lambda: stage.query("SELECT FROM operations WHERE is_stuck"), what="the drain of n2 to be stuck")
        stage.wait_idle()
        yield SimpleNamespace(stage=stage, service=service, hook=hook)


@pytest.fixture
def history_url(scene):
    """Points the `ask` fixture at the service's database."""
    return scene.stage.database_url


@pytest.fixture(scope="module")
def reader(scene):
    grant_roles(scene.stage.engine, reader=Role("sre", "secret"))
    url = make_url(scene.stage.database_url).set(username="sre", password="secret")
    engine = connect(url.render_as_string(hide_password=False))
    yield engine
    engine.dispose()


def test_the_examples_were_found():
    assert len(SQL) >= 12
    assert len(COMMANDS) >= 11


@pytest.mark.parametrize("sql", SQL, ids=lambda sql: re.search(r"FROM (\w+)", sql)[1])
def test_every_sql_example_finds_something_as_the_reader(reader, sql):
    with reader.connect() as connection:
        assert connection.connection.cursor().execute(sql).fetchall()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_example_runs(ask, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = ask(*shlex.split(command)[1:])
    # No node was on record last Tuesday.
    assert printed.out or printed.err.startswith("0 nodes on record")


def test_the_answers_match_what_happened(ask):
    def answer(*arguments):
        return json.loads(ask(*arguments, "-o", "json").out)

    assert answer("who-cordoned", "n3")["cordon"]["actor"].startswith("kubectl")
    (eviction,) = answer("why-evicted", "shop/db-0")
    assert (eviction["node"], eviction["requested_by"], eviction["budget"]) == ("n1", "alice", "shop/db")
    story = answer("operation", eviction["operation_id"])
    assert [step["step"] for step in story["steps"]] == ["Starting", "Draining", "Drained"]
    assert [(one["node_group"], one["holders"], one["step"]) for one in answer("nodes-at", "now")] == [
        ("workers", ["alice"], "Drained"),
        ("workers", ["alice"], "Draining"),
        ("workers", [], None),
        ("rolled", [], None),
    ]
    assert [(one["node"], one["outages"]) for one in answer("report", "flaps", "--since", "1h")] == [("n3", 2)]
    assert {row["name"] for row in answer("audit", "--group", "workers", "--action", "cordon")} == {"n1", "n2", "n3"}


def test_a_reason_stays_text_from_the_annotation_to_every_output(ask, reader):
    for command in ("who-cordoned n1", "why-evicted shop/db-0", "audit --node n1"):
        printed = ask(*command.split()).out
        assert r"<b>bold</b> \x1b[2J" in printed
        assert printed.replace("\n", "").isprintable()
    (row,) = csv.DictReader(io.StringIO(ask("audit", "--node", "n1", "--action", "cordon", "-o", "csv").out))
    assert row["reason"].startswith("'=cmd|")
    with serving(reader) as site:
        assert "&lt;b&gt;bold&lt;/b&gt; \\x1b[2J" in fetch(f"{site}/nodes/n1").data.decode()


def test_the_nodes_get_events(scene):
    def reasons():
        found = scene.stage.box.api.items(events.COLLECTION, Json)
        return {(one["involvedObject"]["name"], one["reason"]) for one in found}

    expected = {("n1", "Cordoned"), ("n1", "DrainDrained"), ("n2", "DrainStuck")}
    until(lambda: expected <= reasons(), what="the Events")
    assert ("n3", "Cordoned") not in reasons()


def test_the_evicted_pod_gets_an_event(scene):
    path, ours = paths.within(paths.EVENTS, "shop"), {"fieldSelector": "source=nodelife"}
    (event,) = until(lambda: scene.stage.box.api.items(path, Json, ours), what="the Event")
    assert event["involvedObject"]["name"] == "db-0"
    assert event["message"].startswith("Evicted from node n1, for alice (not verified): =cmd|")


def notified(scene, words):
    def lines():
        return [line for one in scene.hook.accepted for line in one["message"].splitlines() if words in line]

    (line,) = until(lines, 2 * notifier.LIMIT_SECONDS, f"a notification that {words}")  # one may be ahead of it
    return line


def test_the_stuck_drain_is_notified(scene):
    line = notified(scene, "the drain of n2 is stuck")
    assert "shop/unmanaged" in line
    assert "Started by alice (not verified): =cmd|" in line


def test_the_rollout_is_notified(scene):
    for news in ("has started", "has finished"):
        assert "Started by the rule rollout" in notified(scene, f"the rollout of rolled {news}")


def test_logs_are_json_and_name_the_operation(scene):
    lines = [json.loads(line) for process in scene.service.processes for line in process.output().splitlines()]
    (operation,) = scene.stage.query("SELECT id FROM operations WHERE node_name = 'n1'")
    steps = {line["to"] for line in lines if line["event"] == "phase" and line["operation"] == str(operation.id)}
    assert steps == {"Starting", "Draining", "Drained"}


def test_the_workers_passes_reach_the_metrics(reader):
    with serving(reader) as site:

        def scraped():
            text = fetch(f"{site}/metrics").data.decode()
            return re.search(r'pass_duration_seconds_count\{.*kind="Node"\} [1-9]', text) and text

        text = until(scraped, what="the workers' counts")
    assert re.search(r'nodelife_blocked_seconds\{.*node="n2".*stuck="true"', text)


def test_a_skipped_node_needs_a_person(scene):
    stage, box = scene.stage, scene.stage.box
    box.add_node("n4", labels={"pool": "batch"}, annotations={names.NEEDS_UPDATE: ""})
    box.add_pod("shop", "shell", "n4")
    stage.add_group(
        "batch",
        {
            "rollout": {"start": "Automatic"},
            "provider": {"webhook": {"url": scene.hook.url.replace("json", "http", 1)}},
        },
    )
    until(
        lambda: any("the update of n4 is skipped" in str(one) for one in scene.hook.accepted), what="the notification"
    )
    assert "shop/shell" in stage.nodelife("status").stdout
    with serving(stage.engine) as site:
        assert re.search(r'nodelife_node_skipped{.*node="n4"} 1', fetch(f"{site}/metrics").data.decode())
        assert "shop/shell" in fetch(site).data.decode()


def test_a_failure_a_preservation_and_the_ends_of_troubles_are_notified(scene):
    stage, box = scene.stage, scene.stage.box
    box.add_node("n5", labels={"pool": "frail"})
    stage.add_group("frail", {"health": {"timeout": "1s"}})
    stage.wait_for("n5", names.UP_TO_DATE)
    box.kill_node("n5")
    assert "Ready=" in notified(scene, "n5 has failed")
    box.revive_node("n5")
    notified(scene, "n5 is healthy again")
    stage.nodelife("preserve", "n5")
    assert "Asked for by alice" in notified(scene, "n5 is preserved")
    box.kubectl("delete", "pod", "--namespace=shop", "unmanaged")
    assert "Started by alice" in notified(scene, "the drain of n2 is no longer stuck")


def test_an_abort_and_a_roll_that_skips_are_notified_with_who_asked(scene):
    stage, box = scene.stage, scene.stage.box
    hook = f"{names.PRE_DRAIN_HOOK}wait"
    box.add_node("m1", labels={"pool": "manual"}, annotations={names.NEEDS_UPDATE: "", hook: "me"})
    box.add_node("m2", labels={"pool": "manual"}, annotations={names.NEEDS_UPDATE: ""})
    box.add_pod("shop", "pinned", "m2")
    with Machines(box) as machines:
        stage.add_group("manual", {"rollout": {"maxUnavailable": 2}, "provider": {"webhook": {"url": machines.url}}})
        stage.wait_for("m2", names.UP_TO_DATE, "False")
        stage.nodelife("roll", "manual", "--no-wait")
        assert "Started by alice" in notified(scene, "manual has started")
        stage.nodelife("abort", "manual")
        assert "Aborted by alice" in notified(scene, "manual was aborted")
        box.kubectl("annotate", "node", "m1", f"{hook}-")
        stage.nodelife("resume", "manual", check=True)
        stage.nodelife("roll", "manual", "--no-wait", check=True)
        assert "1 node skipped: m2. Started by alice" in notified(scene, "manual has finished with nodes skipped")


def test_a_repair_is_notified(scene):
    stage, box = scene.stage, scene.stage.box
    box.add_nodes(["s1", "s2", "s3"], labels={"pool": "mended"})
    with Machines(box) as machines:
        health = {"timeout": "1s", "repair": True, "maxUnhealthy": "100%"}
        stage.add_group("mended", {"health": health, "provider": {"webhook": {"url": machines.url}}})
        stage.wait_for("s1", names.UP_TO_DATE)
        box.kill_node("s1")
        assert "by the rule repair: Unhealthy" in notified(scene, "s1 has been repaired")
