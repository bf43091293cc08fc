"""A workload's disruptions and the pods that are due next: its page, and its route in the API."""

from fastapi import APIRouter, Request, Response

from lifecycle.store.history import answers, workloads
from lifecycle.store.history.reading import NotRecordedError
from nodelife.web.asking import Cluster, History, Limit
from nodelife.web.rendering import render

DISRUPTIONS = 50

api_router = APIRouter()
page_router = APIRouter(include_in_schema=False)


def _key(namespace: str, name: str) -> str:
    return f"{namespace.strip()}/{name.strip()}".lower()


@api_router.get("/workloads/{namespace}/{name}")
def workload(store: History, namespace: str, name: str, limit: Limit = DISRUPTIONS) -> workloads.Workload:
    """Its latest disruptions, how soon each pod was replaced, and its pods on the nodes that are due next."""
    key = _key(namespace, name)
    if found := workloads.workload(store, key, limit):
        return found
    hint = f" Did you mean {', '.join(similar)}?" if (similar := workloads.similar(store, key)) else ""
    raise NotRecordedError(f"no disruption of {key!r} is on record, and none of its pods is known to be due.{hint}")


@page_router.get("/workloads/{namespace}/{name}")
def workload_view(request: Request, store: Cluster, namespace: str, name: str) -> Response:
    key = _key(namespace, name)
    if found := workloads.workload(store, key, DISRUPTIONS):
        return render(request, "workload.html", workload=found)
    return render(
        request,
        "unknown_workload.html",
        status=404,
        name=key,
        similar=workloads.similar(store, key),
        further_back=workloads.nodes_further_back(store),
        pruned=answers.pruned_before(store),
    )
