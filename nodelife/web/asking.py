"""What a request asks for, read the same way for the pages and the API. A blank field counts as not given."""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import Annotated

from fastapi import Depends, Query, Request

from lifecycle.model.errors import UsageError
from lifecycle.store.database import Store
from lifecycle.store.history import present, reading
from nodelife.history.times import Span, read_month
from nodelife.history.zones import read_zone
from nodelife.web.liveness import liveness
from nodelife.web.overview import STATES
from nodelife.web.rendering import NO_GROUP, zone_of

ROWS = 100
LARGEST_ID = 2**63 - 1
# Unlike states, these overlap.
STATUSES: dict[str, Callable[[present.NodeNow], bool]] = {
    "not-ready": lambda node: not node.is_ready,
    "cordoned": lambda node: node.is_cordoned,
    "out-of-date": lambda node: bool(node.out_of_date),
}

Time = Annotated[str, Query(description="2h, 7d, a date, or RFC 3339. In the zone `tz` unless it names one.")]
Group = Annotated[str, Query(description=f"A NodeGroup's name, or {NO_GROUP} for the nodes in none.")]


def _history(request: Request, cluster: Annotated[str, Query(description="A cluster's UID or URL.")] = "") -> Store:
    store = Store(request.app.state.engine, "")
    return reading.of_cluster(store, cluster) if cluster else store


History = Annotated[Store, Depends(_history)]


def _one_cluster(request: Request, store: History) -> Store:
    """A page never mixes clusters: without a choice, it shows the first."""
    request.state.clusters = known = reading.clusters(store)
    request.state.cluster = store.cluster or (known[0].cluster if known else "")
    store = Store(store.engine, request.state.cluster)
    request.state.liveness = liveness(store)
    return store


Cluster = Annotated[Store, Depends(_one_cluster)]


def _zone(request: Request, tz: Annotated[str, Query(description="Such as Europe/Berlin or UTC+1.")] = "") -> tzinfo:
    return read_zone(tz) if tz.strip() else zone_of(request)


Zone = Annotated[tzinfo, Depends(_zone)]


def _month(zone: Zone, since: Time = "", until: Time = "") -> Span:
    return read_month(since or None, until or None, datetime.now(UTC), zone)


Limit = Annotated[int, Query(ge=1, le=1000)]
Month = Annotated[Span, Depends(_month)]
Before = Annotated[int, Query(ge=0, le=LARGEST_ID, description="Only rows older than the one with this id.")]


def matching_nodes(store: Store, name: str, group: str, zone: str, state: str, status: str) -> list[present.NodeNow]:
    for what, given, known in (("state", state, STATES), ("status", status, STATUSES)):
        if given and given not in known:
            raise UsageError(f"there is no {what} {given!r}; choose from {', '.join(known)}")
    name, group, zone = name.strip().lower(), group.strip().lower(), zone.strip()
    return [
        node
        for node in present.nodes(store)
        if name in node.node
        and group in ("", node.node_group or NO_GROUP)
        and zone in ("", node.zone or NO_GROUP)
        and state in ("", node.state)
        and (not status or STATUSES[status](node))
    ]
