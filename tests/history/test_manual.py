"""The docs list every action, route, metric and alert, and the forms of time that they show are read as they say."""

import re
from datetime import UTC, datetime

import pytest
import yaml

from lifecycle.model.audit import Action
from lifecycle.model.errors import UsageError
from nodelife.history.times import read_span
from tests.history.manual import ROOT, quoted
from tests.history.serving import fetch


def test_every_action_is_listed():
    assert set(Action) - quoted("audit.md", "The table") == set()


def test_the_forms_of_time():
    now, ambiguous = datetime(2027, 2, 1, 18, tzinfo=UTC), {"03/04/2027", "3/4", "1M", "13:00 CST"}
    shown = quoted("audit.md", "Times")
    assert ambiguous < shown
    for text in shown - ambiguous:
        assert read_span(text, now).start <= now, text
    for text in ambiguous:
        with pytest.raises(UsageError, match=r"ambiguous|could be"):
            read_span(text, now)


def test_every_route_is_listed(site):
    routes = {path.removeprefix("/api/v1") for path in fetch(f"{site}/openapi.json").json()["paths"]}
    assert routes == {text for text in quoted("web.md", "API") if text[0] == "/"} - {"/openapi.json", "/api/v1"}


def test_every_metric_is_listed(site):
    served = set(re.findall(r"^# TYPE (\w+)", fetch(f"{site}/metrics").data.decode(), re.MULTILINE))
    assert served == {text for text in quoted("monitoring.md", "Metrics") if text.startswith("nodelife_")}


def test_every_alert_is_listed():
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"][0]["rules"]
    listed = {text for text in quoted("monitoring.md", "Alerts") if text.startswith("Nodelife")}
    assert {rule["alert"] for rule in rules} == listed
