import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import which

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from lifecycle.model import names
from lifecycle.model.errors import DatabaseError
from lifecycle.store import schema, totals
from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from tests.history.incident import add_group, incident
from tests.history.serving import fetch
from workers.metrics import Meter

RULES = Path(__file__).parents[2] / "deploy" / "prometheus"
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
