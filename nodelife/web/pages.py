"""The pages. Each is complete HTML; the script only fetches it again to keep it current."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from lifecycle.store.history import answers, operations, present, search
from nodelife.history.tables import REPORTS
from nodelife.history.times import read_span
from nodelife.web import api, asking, overview, searching, workloads
from nodelife.web.asking import ROWS, Before, Cluster, Month, Zone
from nodelife.web.chart import Chart
from nodelife.web.rendering import NO_GROUP, render
from nodelife.web.timeline import Chosen, timeline

BARS = 200
TROUBLES = 5
REPORT_ROWS = 15

router = APIRouter(include_in_schema=False)
router.include_router(searching.page_router)
router.include_router(workloads.page_router)


Page = Annotated[int, Query(ge=1, le=10**6)]


def _last_page(total: int, size: int) -> int:
    return max(total - 1, 0) // size + 1


def _paged(records: list[Any], page: int) -> dict[str, Any]:
    page = min(page, _last_page(len(records), ROWS))
    return {"records": records[(page - 1) * ROWS : page * ROWS], "page": page, "size": ROWS, "total": len(records)}


@router.get("/pulse")
def pulse(request: Request, store: Cluster) -> Response:
    """Only the header, for the pages whose content does not change."""
    return render(request, "base.html")


@router.get("/")
def fleet(request: Request, store: Cluster, troubles: Annotated[int, Query(ge=1)] = TROUBLES) -> Response:
    found = overview.overview(store)
    return render(request, "overview.html", fleet=found, troubles=overview.varied(found.troubles, troubles))


@router.get("/nodes")
def nodes(
    request: Request,
    store: Cluster,
    name: str = "",
    group: str = "",
    zone: str = "",
    state: str = "",
    status: str = "",
    page: Page = 1,
) -> Response:
    found = overview.by_urgency(asking.matching_nodes(store, name, group, zone, state, status))
    return render(request, "nodes.html", states=overview.STATES, statuses=asking.STATUSES, **_paged(found, page))


@router.get("/nodes/{name}")
def node(request: Request, store: Cluster, name: str, before: Before = 0) -> Response:
    detail = api.node(store, name)
    history = searching.audit_page(store, search.Filter(nodes=(detail.custody.node,)), before, ROWS)
    groups = [group for _, group in present.groups(store)]
    troubles = list(overview.node_troubles(store, [detail.now] if detail.now else [], groups))
    return render(request, "node.html", node=detail, history=history, troubles=troubles)


@router.get("/operations/{operation_id}")
def operation(request: Request, store: Cluster, zone: Zone, operation_id: str) -> Response:
    story = api.operation(store, operation_id)
    chart = Chart([operations.Bar(story.operation, story.steps)], datetime.now(UTC), zone)
    holds = answers.custody(store, story.operation.node).holds if story.operation.holders else []
    return render(
        request, "operation.html", story=story, chart=chart, holds=[hold for hold in holds if hold.request == "drain"]
    )


@router.get("/rollouts")
def rollouts(request: Request, store: Cluster, zone: Zone, choice: Chosen, page: Page = 1) -> Response:
    found = timeline(store, choice, limit=BARS, skip=(page - 1) * BARS)
    if page > (last := _last_page(found.total, BARS)):
        page, found = last, timeline(store, choice, limit=BARS, skip=(last - 1) * BARS)
    return render(
        request,
        "rollouts.html",
        timeline=found,
        group_now=overview.group_now(store, found.node_group),
        chart=Chart(found.bars, datetime.now(UTC), zone) if found.bars else None,
        groups=[*sorted({found.node_group, *(one.name for _, one in present.groups(store))} - {""}), NO_GROUP],
        tick=timedelta(microseconds=1),
        page=page,
        size=BARS,
    )


@router.get("/moment")
def moment(request: Request, store: Cluster, zone: Zone, at: str = "", name: str = "", page: Page = 1) -> Response:
    when = read_span(at or "now", datetime.now(UTC), zone).start
    found = [one for one in answers.nodes_at(store, when) if name.strip().lower() in one.node]
    found.sort(key=lambda one: (one.ready == "True", not one.is_cordoned))
    return render(request, "moment.html", at=when, pruned=answers.pruned_before(store), **_paged(found, page))


@router.get("/reports")
def reports(request: Request, store: Cluster, period: Month) -> Response:
    return render(request, "reports.html", report=api.report(store, period), topics=REPORTS, most=REPORT_ROWS)
