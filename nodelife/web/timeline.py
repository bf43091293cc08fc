"""What the rollouts page and its route show: one rollout, or all of a group's operations in a period."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Depends, Query

from lifecycle.store.database import Store
from lifecycle.store.history import operations, search
from nodelife.history.times import read_period
from nodelife.web.asking import Group, Time, Zone
from nodelife.web.rendering import NO_GROUP

LOOK_BACK = timedelta(days=90)


@dataclass(frozen=True)
class Choice:
    group: str
    rollout: str
    since: datetime | None
    until: datetime | None


def _choice(
    zone: Zone,
    group: Group = "",
    rollout: Annotated[str, Query(description="A rollout's id, or the start of it.")] = "",
    since: Time = "",
    until: Time = "",
) -> Choice:
    return Choice(group, rollout.strip(), *read_period(since or None, until or None, datetime.now(UTC), zone))


Chosen = Annotated[Choice, Depends(_choice)]


@dataclass(frozen=True)
class Timeline:
    node_group: str
    since: datetime
    until: datetime | None
    rollouts: list[operations.Rollout]  # in the period, newest first
    rollout: operations.Rollout | None  # the one that the bars show; None if they show every operation of the period
    milestones: list[search.Row]  # its start and its end
    bars: list[operations.Bar]
    total: int  # bars on all pages


def timeline(store: Store, choice: Choice, *, limit: int, skip: int) -> Timeline:
    """The chosen rollout, or else the latest. A period with a start, or with no rollout, shows all its operations."""
    now = datetime.now(UTC)
    shown = operations.rollout(store, choice.rollout) if choice.rollout else None
    if shown:
        group = shown.node_group
    else:
        group = "" if choice.group == NO_GROUP else choice.group or operations.latest_group(store)
    end = choice.until or now + timedelta(days=1)  # a worker's clock may be ahead
    start = choice.since or min(end, now) - LOOK_BACK
    found = operations.rollouts(store, group, start, end)
    if found and not (shown or choice.since):
        # The period may hold only a part of it.
        shown = operations.rollout(store, str(found[0].id)) if found[0].id else found[0]
    chosen = operations.in_rollout(shown) if shown else operations.in_period(group, start, end)
    bars, total = operations.bars(store, chosen, limit=limit, skip=skip), operations.count(store, chosen)
    return Timeline(group, start, choice.until, found, shown, _milestones(store, shown), bars, total)


def _milestones(store: Store, rollout: operations.Rollout | None) -> list[search.Row]:
    if not (rollout and rollout.id):
        return []
    where = search.Where().also("action = 'rollout' AND rollout_id = :rollout", rollout=rollout.id)
    return search.newest(store, where, 2)[::-1]
