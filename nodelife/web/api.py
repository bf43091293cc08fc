"""The JSON API. The pages show the same data."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.security import HTTPBearer

from lifecycle.store.database import Store
from lifecycle.store.history import answers, operations, present, reading, reports, search
from lifecycle.store.history.reports import Topic
from nodelife.history.filters import node_name, pod_key
from nodelife.history.times import read_span
from nodelife.web import asking, searching, workloads
from nodelife.web.asking import Group, History, Limit, Month, Time, Zone
from nodelife.web.overview import Overview, overview
from nodelife.web.timeline import Chosen, Timeline, timeline

NODE_OPERATIONS = 20


@dataclass(frozen=True)
class Problem:
    detail: str


@dataclass(frozen=True)
class NodeDetail:
    now: present.NodeNow | None  # None once it has left the cluster
    custody: answers.Custody
    operations: list[operations.Summary]  # the latest, newest first
    failures: list[present.Failure]


@dataclass(frozen=True)
class Report:
    since: datetime
    until: datetime
    pruned_before: datetime | None  # the figures lack what is older
    budgets: list[reports.BudgetCost]
    workloads: list[reports.WorkloadCost]
    durations: list[reports.Duration]
    flaps: list[reports.Flap]


# The guard checks the token before any route. This dependency only declares it in the schema.
router = APIRouter(
    prefix="/api/v1",
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"default": {"model": Problem, "description": "400, 401, 404 or 503"}},
)
router.include_router(searching.api_router)
router.include_router(workloads.api_router)


@router.get("/clusters")
def clusters(store: History) -> list[reading.Cluster]:
    """The clusters that this database has recorded."""
    return reading.clusters(store)


@router.get("/overview")
def fleet(store: History) -> Overview:
    """What needs a person, what is under way, and each group by zone."""
    return overview(store)


@router.get("/nodes")
def nodes(
    store: History, name: str = "", group: Group = "", zone: str = "", state: str = "", status: str = ""
) -> list[present.NodeNow]:
    """The nodes as they are now. `name` matches any part of a name."""
    return asking.matching_nodes(store, name, group, zone, state, status)


@router.get("/nodes/{name}")
def node(store: History, name: str) -> NodeDetail:
    """A node's state, last cordon, holders, blockers and latest operations."""
    custody = answers.custody(store, node_name(name))
    store = Store(store.engine, custody.cluster)
    return NodeDetail(
        next(iter(present.nodes(store, custody.node)), None),
        custody,
        operations.of_node(store, custody.node, NODE_OPERATIONS),
        [failure for failure in present.failures(store) if (failure.kind, failure.name) == ("Node", custody.node)],
    )


@router.get("/moment")
def nodes_at(store: History, zone: Zone, at: Time) -> list[answers.NodeThen]:
    """The state that each node was in at a moment."""
    return answers.nodes_at(store, read_span(at, datetime.now(UTC), zone).start)


@router.get("/evictions")
def evictions(store: History, pod: str, limit: Limit = 10) -> list[answers.Eviction]:
    """Why a pod, given as NAMESPACE/NAME, was evicted. Newest first."""
    return answers.evictions(store, pod_key(pod), limit)


@router.get("/operations/{operation_id}")
def operation(store: History, operation_id: str) -> operations.Story:
    """An operation's steps, costs and rows. The start of its id will do."""
    return operations.story(store, search.operation_id(store, operation_id))


@router.get("/rollouts")
def rollouts(
    store: History,
    choice: Chosen,
    limit: Limit = 200,
    skip: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Timeline:
    """A group's rollouts, with the steps of each operation in the chosen one, or in the latest."""
    return timeline(store, choice, limit=limit, skip=skip)


@router.get("/report")
def report(store: History, period: Month) -> Report:
    """Costly budgets and workloads, durations, and flapping nodes. By default, this month."""
    found = {topic.value: reports.report(store, topic, *period) for topic in Topic}
    return Report(since=period.start, until=period.end, pruned_before=answers.pruned_before(store), **found)
