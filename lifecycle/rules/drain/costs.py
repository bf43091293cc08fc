"""What a drain has waited for. A workload's clock runs only while the drain really waits for it."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from lifecycle.model.operation import Cost


def tallied(costs: Iterable[Cost], awaited: Mapping[str, str], now: datetime) -> tuple[Cost, ...]:
    """`awaited` has each workload that the drain now waits for, with its budget if the wait is for room in that."""
    known = {cost.workload: cost for cost in costs}
    new = (Cost(workload, "", 0, 0) for workload in awaited if workload not in known)
    return tuple(_tallied(cost, awaited.get(cost.workload), now) for cost in (*known.values(), *new))


def _tallied(cost: Cost, budget: str | None, now: datetime) -> Cost:
    seconds, since = _clock(cost.seconds, cost.since, budget is not None, now)
    so_far = cost.seconds * bool(cost.budget) if cost.budget_seconds is None else cost.budget_seconds
    budget_seconds, budget_since = _clock(so_far, cost.budget_since, bool(budget), now)
    return Cost(cost.workload, budget or cost.budget, seconds, budget_seconds, since, budget_since)


def _clock(seconds: float, since: datetime | None, runs: bool, now: datetime) -> tuple[float, datetime | None]:
    if runs:
        return seconds, since or now
    return round(seconds + max((now - (since or now)).total_seconds(), 0), 3), None
