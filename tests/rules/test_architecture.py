"""docs/architecture.md, held against the four tables."""

import re

import pytest

from lifecycle.providers.table import PROVIDERS
from lifecycle.rules.operation.plans import PLANS
from lifecycle.rules.safety.table import SAFETY_CHECKS
from lifecycle.rules.triggers.table import TRIGGERS
from tests.history.manual import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
RUNS = {name: steps.split(" --> ") for name, steps in re.findall(r"subgraph (\w+)\n +(.*)", PAGE)}


def first_column(heading):
    section = PAGE.partition(f"### {heading}\n")[2].partition("\n#")[0]
    return re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", section, re.MULTILINE)))


@pytest.mark.parametrize("plan", PLANS)
def test_each_plan_has_its_diagram(plan):
    boxes = re.search(rf"#### {plan}\n.*?flowchart LR\n +(.*?)\n", PAGE, re.DOTALL)[1].split(" --> ")
    assert [step for box in boxes for step in RUNS.get(box, [box])] == [step.__name__ for step in PLANS[plan]]


def test_the_triggers_and_checks_are_listed_in_their_order():
    assert first_column("Triggers") == [trigger.__name__ for trigger in TRIGGERS]
    assert first_column("Safety checks") == [check.__name__ for check in SAFETY_CHECKS]


def test_each_provider_has_its_section():
    page = (ROOT / "docs/providers.md").read_text()
    assert [driver.name for driver in PROVIDERS if f"\n## {driver.name}\n" not in page] == []
