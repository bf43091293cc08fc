"""What a request asks for, read the same way for the pages and the API. A blank field counts as not given."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Depends, Query, Request

from lifecycle.store.database import Store
from lifecycle.store.history import operations, present, reading
from nodelife.history.times import Span, read_month, read_period
from nodelife.web.rendering import NO_GROUP

ROLLOUTS_LOOK_BACK = timedelta(days=90)
ROWS = 100
LARGEST_ID = 2**63 - 1

Time = Annotated[str, Query(description="2h, 7d, a date, or RFC 3339. UTC unless it has an offset.")]
Group = Annotated[str, Query(description=f"A NodeGroup's name, or {NO_GROUP} for the nodes in none.")]


def _history(request: Request, cluster: Annotated[str, Query(description="A cluster's UID or URL.")] = "") -> Store:
    store = Store(request.app.state.engine, "")
    return reading.of_cluster(store, cluster) if cluster else store


History = Annotated[Store, Depends(_history)]


def _one_cluster(request: Request, store: History) -> Store:
    """A page never mixes clusters: without a choice, it shows the first."""
    request.state.clusters = known = reading.clusters(store)
    request.state.cluster = store.cluster or (known[0].cluster if known else "")
    return Store(store.engine, request.state.cluster)


Cluster = Annotated[Store, Depends(_one_cluster)]


def _month(since: Time = "", until: Time = "") -> Span:
    return read_month(since or None, until or None, datetime.now(UTC))


Limit = Annotated[int, Query(ge=1, le=1000)]
Month = Annotated[Span, Depends(_month)]
Before = Annotated[int, Query(ge=0, le=LARGEST_ID, description="Only rows older than the one with this id.")]


def matching_nodes(store: Store, name: str, group: str, zone: str, state: str) -> list[present.NodeNow]:
    name, group, zone = name.strip().lower(), group.strip().lower(), zone.strip()
    return [
        node
        for node in present.nodes(store)
        if name in node.node
        and group in ("", node.node_group or NO_GROUP)
        and zone in ("", node.zone or NO_GROUP)
        and state in ("", node.state)
    ]


@dataclass(frozen=True)
class Timeline:
    node_group: str
    rollouts: list[operations.Rollout]  # in the period, newest first
    bars: list[operations.Bar]  # of the newest, or of them all if the period has a start
    total: int  # bars on all pages


def timeline(store: Store, group: str, since: str, until: str, *, limit: int, skip: int) -> Timeline:
    now = datetime.now(UTC)
    name = "" if group == NO_GROUP else group or operations.latest_group(store)
    start, end = read_period(since or None, until or None, now)
    end = end or now + timedelta(days=1)  # a worker's clock may be ahead
    found = operations.rollouts(store, name, start or min(end, now) - ROLLOUTS_LOOK_BACK, end)
    if not (shown := found if start else found[:1]):
        return Timeline(name, [], [], 0)
    bars = operations.bars(store, name, shown[-1].first_start, end, limit=limit, skip=skip)
    return Timeline(name, found, bars, sum(rollout.operations for rollout in shown))
