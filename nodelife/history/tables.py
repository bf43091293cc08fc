"""The columns of each report, for the terminal and the web page alike."""

from collections.abc import Callable, Mapping
from typing import Any

from lifecycle.model.text import format_rfc3339
from lifecycle.store.history.reports import Topic
from nodelife.history.wording import length

Columns = Mapping[str, Callable[[Any], str | None]]

_COSTS: Columns = {
    "DRAINS": lambda cost: str(cost.drains),
    "TOTAL": lambda cost: length(cost.seconds),
    "LONGEST": lambda cost: length(cost.longest_seconds),
}
_DURATIONS: Columns = {
    "GROUP": lambda one: one.node_group,
    "KIND": lambda one: one.kind,
    "COUNT": lambda one: str(one.operations),
    "MEDIAN": lambda one: length(one.median_seconds),
    "P95": lambda one: length(one.p95_seconds),
}
_FLAPS: Columns = {
    "NODE": lambda flap: flap.node,
    "OUTAGES": lambda flap: str(flap.outages),
    "LAST": lambda flap: format_rfc3339(flap.last_at),
}

REPORTS: Mapping[Topic, tuple[str, Columns]] = {
    Topic.BUDGETS: ("Budgets that cost the most drain time", {"BUDGET": lambda cost: cost.budget, **_COSTS}),
    Topic.WORKLOADS: ("Workloads that cost the most drain time", {"WORKLOAD": lambda cost: cost.workload, **_COSTS}),
    Topic.DURATIONS: ("Drain and update durations", _DURATIONS),
    Topic.FLAPS: ("Nodes that flap", _FLAPS),
}
