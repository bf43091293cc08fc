"""Kubernetes Events on the pods that we move, in their own namespace, where their owners can read them."""

import time
from collections.abc import Iterator, Sequence

import structlog

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model.attribution import who
from lifecycle.model.audit import Action
from lifecycle.store.database import Store
from lifecycle.store.history.search import Row
from workers.events import create_once, event_on, holds_the_lease

_WORDING: dict[str, tuple[str, str, str]] = {
    Action.EVICT: ("Normal", "EvictedForDrain", "Evicted from node {node}"),
    Action.DELETE_POD: ("Warning", "DeletedForDrain", "Deleted from node {node} without eviction"),
    Action.DETACH: (
        "Normal",
        "DetachedForDrain",
        "Detached from its ReplicaSet, to be replaced before it leaves {node}",
    ),
    Action.REATTACH: ("Normal", "Reattached", "Given back to its ReplicaSet on node {node}"),
}

PAUSE_SECONDS = 0.04  # between two, so that they do not slow the drain that they tell of

log = structlog.get_logger()


class PodEvents:
    """A queue of their own, so that the thousands of a rollout delay no Node's Event."""

    name = "pod-events"
    actions: tuple[str, ...] = tuple(_WORDING)
    batch = 100
    keeps_order = False

    def __init__(self, store: Store, api: Api, *, is_paced: bool = True) -> None:
        self._pause = PAUSE_SECONDS * is_paced
        self._store = store
        self._api = api

    def wants(self, row: Row) -> bool:
        """Others' evictions belong to no operation. An unconfirmed one may have been theirs too."""
        return row.action in _WORDING and row.operation_id is not None and not row.detail.get("unconfirmed")

    def deliver(self, rows: Sequence[Row]) -> Iterator[Row]:
        if not holds_the_lease(self._store, self._api):
            yield from rows
            return
        refusing: set[str] = set()  # a policy or a webhook in one namespace must not hold up the others
        for row in rows:
            namespace = row.detail["pod"].partition("/")[0]
            if namespace in refusing:
                continue
            try:
                create_once(self._api, paths.within(paths.EVENTS, namespace), pod_event_for(row))
            except ApiError as error:
                if error.code not in (403, 404, 500):
                    raise
                if error.code != 404 and all(cause.reason != "NamespaceTerminating" for cause in error.causes):
                    log.warning("a pod's Event was refused; will retry", pod=row.detail["pod"], error=str(error))
                    refusing.add(namespace)
                    continue
            yield row
            time.sleep(self._pause)


def pod_event_for(row: Row) -> Json:
    namespace, _, name = row.detail["pod"].partition("/")
    kind, reason, what = _WORDING[row.action]
    asker = who(row.actor, row.actor_kind, row.reason, row.username, row.is_verified)
    pod = {"kind": "Pod", "namespace": namespace, "name": name, "uid": row.detail["pod_uid"]}
    return event_on(pod, row, kind, reason, f"{what.format(node=row.name)}, for {asker}")
