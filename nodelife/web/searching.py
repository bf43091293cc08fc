"""Searching the audit trail: its page, and its routes in the API."""

from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from lifecycle.model.audit import Action
from lifecycle.store.database import Store
from lifecycle.store.history import answers, search
from nodelife.history.filters import read_filter
from nodelife.history.formats import as_csv
from nodelife.history.hints import Hint, hints
from nodelife.web.asking import ROWS, Before, Cluster, History, Limit, Time, Zone
from nodelife.web.rendering import render

api_router = APIRouter()
page_router = APIRouter(include_in_schema=False)


def _filter(
    store: History,
    zone: Zone,
    node: Annotated[list[str], Query(default_factory=list)],
    action: Annotated[list[str], Query(default_factory=list)],
    group: str = "",
    namespace: str = "",
    workload: Annotated[str, Query(description="NAMESPACE/NAME, with or without a kind before it.")] = "",
    pod: Annotated[str, Query(description="[NAMESPACE/]NAME, or the start of it. A * at the end makes it that.")] = "",
    budget: Annotated[str, Query(description="A PodDisruptionBudget's NAMESPACE/NAME.")] = "",
    operation: Annotated[str, Query(description="An operation's id, or the start of it.")] = "",
    rollout: Annotated[str, Query(description="A rollout's id, or the start of it.")] = "",
    actor: str = "",
    user: Annotated[str, Query(description="Who signed the request.")] = "",
    since: Time = "",
    until: Time = "",
) -> search.Filter:
    given = {"group": group, "namespace": namespace, "workload": workload, "pod": pod, "budget": budget}
    given |= {"operation": operation, "rollout": rollout, "actor": actor, "user": user, "since": since, "until": until}
    singles = {name: value for name, value in given.items() if value.strip()}
    return read_filter(store, nodes=filter(str.strip, node), actions=filter(str.strip, action), zone=zone, **singles)


Wanted = Annotated[search.Filter, Depends(_filter)]


@dataclass(frozen=True)
class AuditPage:
    rows: list[search.Row]
    next_before: int | None  # set if there are older rows
    since: datetime | None  # the period that was searched, without its end
    until: datetime | None
    hints: list[Hint]  # for names that the history does not hold


def audit_page(store: Store, wanted: search.Filter, before: int, limit: int) -> AuditPage:
    rows = search.newest(store, search.older_than(wanted.where(), before) if before else wanted.where(), limit + 1)
    next_before = rows[limit - 1].id if len(rows) > limit else None
    return AuditPage(rows[:limit], next_before, wanted.since, wanted.until, hints(store, wanted, has_rows=bool(rows)))


@api_router.get("/audit")
def audit(store: History, wanted: Wanted, before: Before = 0, limit: Limit = 100) -> AuditPage:
    """A page of the audit trail, newest first. For the next page, pass `next_before` as `before`."""
    return audit_page(store, wanted, before, limit)


@api_router.get("/audit.csv", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}})
def audit_csv(store: History, wanted: Wanted) -> StreamingResponse:
    """Every matching row, oldest first."""
    pages = search.pages(store, wanted.where())
    lines = as_csv(search.Row, chain([next(pages, [])], pages))  # an error in the first page can still be reported
    return StreamingResponse(lines, media_type="text/csv", headers={"Content-Disposition": "attachment"})


@page_router.get("/audit")
def audit_view(request: Request, store: Cluster, wanted: Wanted, before: Before = 0) -> Response:
    history = audit_page(store, wanted, before, ROWS)
    pruned = answers.pruned_before(store)
    return render(request, "audit.html", history=history, wanted=wanted, actions=sorted(Action), pruned=pruned)
