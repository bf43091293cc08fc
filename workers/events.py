"""Kubernetes Events on nodes, for what nodelife did and for requests that it could not read."""

from collections.abc import Iterator, Sequence

import structlog

from lifecycle.kube import lease, paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model import names, work
from lifecycle.model.audit import Action, ActorKind
from lifecycle.model.operation import Health, Phase
from lifecycle.model.text import digest, format_rfc3339, printable
from lifecycle.store import clusters
from lifecycle.store.database import Store
from lifecycle.store.history.search import Row

COLLECTION = paths.within(paths.EVENTS, "default")  # where a Node's Events belong
LONGEST_MESSAGE = 1000

# Evictions and detachments get none: there are many, and `pod_events` puts them on the pods.
_WORDING: dict[str, tuple[str, str]] = {
    Action.CORDON: ("Cordoned", "Cordoned for {actor}"),
    Action.UNCORDON: ("Uncordoned", "Uncordoned for {actor}"),
    Action.KEEP_CORDON: ("CordonKept", "Left cordoned"),
    Action.PHASE: ("{Kind}{state}", "The {kind} for {actor} is now {state}"),
    Action.STUCK: ("{Kind}Stuck", "The {kind} is stuck"),
    Action.PROBLEM: ("InvalidRequest", "Cannot do as asked"),
    Action.HEALTH: ("Health{state}", "Health is {state}"),
    Action.DELETE_POD: ("PodDeleted", "Deleted pod {pod}, without eviction, for {actor}"),
    Action.SKIP: ("Skipped", "Skipped for the {actor}"),
    Action.LOST: ("HeldNodeLost", "Lost"),
    Action.REATTACH: ("PodReattached", "Gave pod {pod} back to its ReplicaSet for {actor}"),
    Action.DELETE_JOB: ("JobDeleted", "Deleted Job {job}, which had not finished"),
    Action.RESTART: ("DeploymentRestarted", "Restarted Deployment {deployment} for {actor}"),
}
_WARNINGS = (Action.LOST, Action.STUCK, Action.SKIP, Action.PROBLEM, Action.DELETE_POD)
_BAD_STATES = (Phase.HALTED, Phase.FAILED, Health.FAILED)

log = structlog.get_logger()


class Events:
    name = "events"
    actions: tuple[str, ...] = tuple(_WORDING)
    batch = 20
    keeps_order = False

    def __init__(self, store: Store, api: Api) -> None:
        self._store = store
        self._api = api

    def wants(self, row: Row) -> bool:
        """Others' changes are credited to a field manager, or to nobody."""
        is_of_ours = row.actor_kind in (ActorKind.HOLDER, ActorKind.RULE) or row.action in (Action.PHASE, Action.LOST)
        if row.kind != work.NODE or row.action not in _WORDING or not is_of_ours:
            return False
        if row.action == Action.HEALTH:
            return Health.FAILED in (row.from_state, row.to_state)
        return (row.action, row.to_state) != (Action.PHASE, Phase.STARTING)

    def deliver(self, rows: Sequence[Row]) -> Iterator[Row]:
        may_write = holds_the_lease(self._store, self._api)
        for row in rows:
            if may_write:
                create_once(self._api, COLLECTION, event_for(row))
            yield row


def holds_the_lease(store: Store, api: Api) -> bool:
    with store.transaction() as tx:
        database_id = clusters.database_id(tx)
    found = api.find(lease.PATH, lease.Lease)
    return found is not None and found.spec.holder_identity == database_id


def create_once(api: Api, collection: str, event: Json) -> None:
    try:
        api.create(collection, event, Json)
    except ApiError as error:
        if error.code in (400, 422):  # asking again would not help, and would hold up the others
            log.warning("an Event was refused", name=event["involvedObject"]["name"], error=str(error))
        elif error.code != 409:
            raise


def event_for(row: Row) -> Json:
    kind = str(row.detail.get("kind", "operation"))
    words = {"actor": row.actor, "state": row.to_state, "kind": kind, "Kind": kind.title()}
    words |= {key: row.detail.get(key) for key in ("pod", "deployment", "job")}
    reason, message = (template.format_map(words) for template in _WORDING[row.action])
    message = f"{message}: {row.reason}" if row.reason else message
    node = {"kind": work.NODE, "name": row.name, "uid": row.uid}
    is_warning = row.action in _WARNINGS or row.to_state in _BAD_STATES
    return event_on(node, row, "Warning" if is_warning else "Normal", reason, message)


def event_on(subject: Json, row: Row, kind: str, reason: str, message: str) -> Json:
    """Its name follows from the row, so a repeat creates no second Event."""
    operation = f" (operation {str(row.operation_id)[:8]})" if row.operation_id else ""
    return {
        "metadata": {"name": f"{subject['name'][:200].rstrip('.-')}.{digest(f'{row.uid} {row.at}')}{row.id:x}"},
        "involvedObject": {"apiVersion": "v1", **subject},
        "type": kind,
        "reason": reason,
        "message": printable(message)[:LONGEST_MESSAGE] + operation,
        "source": {"component": names.FIELD_MANAGER},
        "reportingComponent": names.FIELD_MANAGER,
        "firstTimestamp": format_rfc3339(row.at),
        "lastTimestamp": format_rfc3339(row.at),
        "count": 1,
    }
