import json
import math
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import which
from urllib.parse import urlencode

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from lifecycle.model import names
from lifecycle.model.errors import DatabaseError
from lifecycle.store import schema, totals
from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from nodelife.local.processes import LOOPBACK, Process, free_port, listening
from nodelife.waiting import until
from tests.history.incident import add_group, incident
from tests.history.serving import fetch
from workers.metrics import Meter

RULES = Path(__file__).parents[2] / "deploy" / "prometheus"
DASHBOARD = json.loads((RULES.parent / "grafana" / "nodelife.json").read_text())
needs_promtool = pytest.mark.skipif(not which("promtool"), reason="promtool is not on PATH")


def scrape(site):
    families = text_string_to_metric_families(fetch(f"{site}/metrics").data.decode())
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        (found,) = (one for one in samples if one.name == f"nodelife_{name}" and labels.items() <= one.labels.items())
        return found.value

    return value


def test_passes_add_up_over_workers(history, site):
    meters = [Meter(), Meter()]

    def work(number):
        meter = meters[number % 2]
        meter.record_pass("Node", seconds=0.01 if number < 150 else 100, queued_seconds=0.5, failed=number < 7)
        if number % 5 == 0:
            meter.flush(history)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(200)))
    for meter in meters:
        meter.flush(history)
    value = scrape(site)
    assert [value("pass_duration_seconds_bucket", le=le) for le in ("0.005", "0.01", "60.0", "+Inf")] == [
        0,
        150,
        150,
        200,
    ]
    assert value("pass_duration_seconds_sum") == pytest.approx(5001.5)
    assert (value("pass_wait_seconds_sum"), value("pass_retries_total", kind="Node")) == (100, 7)


def test_counts_survive_a_failed_flush_and_an_idle_one_writes_nothing(history, history_url):
    meter, missing = Meter(), Store(connect(f"{history_url}_missing"), history.cluster)
    meter.flush(missing)
    meter.record_pass("Node", seconds=1, queued_seconds=0, failed=True)
    with pytest.raises(DatabaseError):
        meter.flush(missing)
    for _ in range(2):
        meter.flush(history)
    assert {one.series: one.total for one in totals.read(history)}["failures"] == 1


@pytest.fixture
def troubled(history):
    record, _ = incident(history)
    add_group(record, "gpu", {names.HALT_PREFIX + "gpu-1": "by hand"})
    record.node("gpu-2", group="gpu", member={"skip": "its pods cannot leave"})
    record.node("gpu-3", group="gpu", member={"health": "Failed", "is_preserved": True})
    record.node("gpu-4", group="gpu", member={"health": "Running", "is_preserved": True})
    record.insert(schema.streams, name="Pod", seen_at=record.time(300))
    record.insert(schema.work, kind="Node", name="a", uid="a", due_at=record.time(480), attempts=1, last_error="x")
    record.insert(schema.work, kind="Node", name="b", uid="b", due_at=record.time(0), lease_until=record.time(9999))
    record.insert(schema.announcements, channel="events", transition_id=1, queued_at=record.time(540))


def test_gauges_come_from_the_tables(troubled, site):
    value = scrape(site)
    assert (value("queue_length"), value("retrying_objects")) == (1, 1)
    assert value("operations", group="web", kind="update", phase="Returning") == 1
    assert value("operations_finished_total", kind="update", phase="Succeeded") == 2
    assert (value("group_halted", group="gpu"), value("group_halted", group="web")) == (1, 0)
    assert value("nodes", group="web", state="in-service") == 2
    assert value("node_skipped", node="gpu-2") == 1
    assert value("node_failed") == value("node_preserved", node="gpu-3") == value("node_preserved", node="gpu-4") == 1
    assert [value("nodes", group="gpu", state=state) for state in ("failed", "preserved", "skipped")] == [1, 1, 1]
    assert [
        value("queue_age_seconds"),
        value("watch_lag_seconds", stream="Pod"),
        value("undelivered_seconds", channel="events"),
        value("blocked_seconds", node="db-1", reason="BudgetNeverAllows", stuck="true"),
    ] == pytest.approx([120, 300, 60, 595], abs=20)


def test_the_alerts_use_metrics_that_exist(troubled, site):
    served = fetch(f"{site}/metrics").data.decode()
    rules = yaml.safe_load((RULES / "alerts.yaml").read_text())["groups"][0]["rules"]
    used = {name for rule in rules for name in re.findall(r"nodelife_\w+", rule["expr"])}
    assert len(used) >= 5
    assert {name for name in used if f"\n{name}{{" not in served} == set()


@needs_promtool
def test_prometheus_accepts_the_metrics_and_the_alerts_fire(troubled, site):
    subprocess.run(["promtool", "check", "metrics"], input=fetch(f"{site}/metrics").data, check=True)
    cases = Path(__file__).with_name("alert_cases.yaml")
    result = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def web(spawn):
    process = spawn("web", "--port", "0", NODELIFE_WEB_TOKEN="for-people", NODELIFE_METRICS_TOKEN="for-scrapes")
    return process.stdout.readline().split()[-1].rstrip("/")


def test_the_metrics_token_opens_nothing_else(troubled, web):
    for token, statuses in (("for-scrapes", [200, 401, 401]), ("for-people", [200, 200, 200]), (None, [401, 401, 401])):
        assert [fetch(web + path, token=token).status for path in ("/metrics", "/", "/api/v1/audit")] == statuses


@pytest.fixture
def prometheus(web, tmp_path):
    """Asks a real one. It scrapes twice, as it would two web processes."""
    job = {"authorization": {"credentials": "for-scrapes"}, "static_configs": [{"targets": [web.partition("//")[2]]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [{"job_name": name, **job} for name in "ab"]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    port = free_port()
    flags = [f"--config.file={tmp_path}/config.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    command = ["prometheus", *flags, f"--web.listen-address={LOOPBACK}:{port}"]

    def is_ready():
        return listening(port) and fetch(f"http://{LOOPBACK}:{port}/-/ready", token=None).status == 200

    def ask(path, parameters):
        answer = fetch(f"http://{LOOPBACK}:{port}/api/v1/{path}?{urlencode(parameters)}", token=None).json()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    with Process("prometheus", command, log=tmp_path / "log", ready=is_ready):
        yield ask


@pytest.mark.skipif(not which("prometheus"), reason="prometheus is not on PATH")
def test_every_query_of_the_dashboard_gets_data(troubled, history, prometheus):
    meter = Meter()

    def filled(query):
        return query.replace("$cluster", history.cluster).replace("$group", ".*").replace("$__rate_interval", "1m")

    def values(query):
        found = prometheus("query", {"query": filled(query)})["result"]
        return [value for one in found if not math.isnan(value := float(one["value"][1]))]

    def has_rates():
        meter.record_pass("Node", seconds=0.1, queued_seconds=0.1, failed=True)
        meter.flush(history)
        return len(values("rate(nodelife_pass_retries_total[1m]) > 0")) == 2

    until(has_rates, 60, "two scrapes by each job")
    found = {panel["title"]: [values(one["expr"]) for one in panel["targets"]] for panel in DASHBOARD["panels"]}
    assert [title for title, results in found.items() if not all(results)] == []
    tiles = {"Stuck": 1, "Halted": 1, "Failed": 1, "Skipped": 1, "Preserved": 2}
    assert {title: found[title][0][0] for title in tiles} == tiles
    assert sum(found["Nodes by state"][0]) == 8

    choices = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        choices[variable["name"]] = prometheus(f"label/{label}/values", {"match[]": filled(series)})
    assert choices == {"cluster": [history.cluster], "group": ["db", "gpu", "web"]}
