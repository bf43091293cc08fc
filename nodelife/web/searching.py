"""Searching the audit trail: its page, and its routes in the API."""

from dataclasses import dataclass
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from lifecycle.model.audit import Action
from lifecycle.store.database import Store
from lifecycle.store.history import answers, search
from nodelife.history.filters import read_filter
from nodelife.history.formats import as_csv
from nodelife.web.asking import ROWS, Before, Cluster, History, Limit, Time
from nodelife.web.rendering import render

api_router = APIRouter()
page_router = APIRouter(include_in_schema=False)


def _filter(
    store: History,
    node: Annotated[list[str], Query(default_factory=list)],
    action: Annotated[list[str], Query(default_factory=list)],
    group: str = "",
    pod: Annotated[str, Query(description="NAMESPACE/NAME")] = "",
    operation: Annotated[str, Query(description="An operation's id, or the start of it.")] = "",
    actor: str = "",
    since: Time = "",
    until: Time = "",
) -> search.Filter:
    given = {"group": group, "pod": pod, "operation": operation, "actor": actor, "since": since, "until": until}
    singles = {name: value for name, value in given.items() if value.strip()}
    return read_filter(store, nodes=filter(str.strip, node), actions=filter(str.strip, action), **singles)


Wanted = Annotated[search.Filter, Depends(_filter)]


@dataclass(frozen=True)
class AuditPage:
    rows: list[search.Row]
    next_before: int | None  # set if there are older rows


def audit_page(store: Store, wanted: search.Filter, before: int, limit: int) -> AuditPage:
    rows = search.newest(store, search.older_than(wanted.where(), before) if before else wanted.where(), limit + 1)
    return AuditPage(rows[:limit], rows[limit - 1].id if len(rows) > limit else None)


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
