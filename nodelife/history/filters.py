"""A search as it was typed, on the command line or in a URL."""

import difflib
import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo

from lifecycle.model.audit import Action
from lifecycle.model.errors import UsageError
from lifecycle.model.text import choice, normalize
from lifecycle.store.database import Store
from lifecycle.store.history.search import Filter, exists, operation_id, rollout_id
from nodelife.history.times import read_period

_SHORT_KINDS = {
    "deployment": "deploy",
    "statefulset": "sts",
    "daemonset": "ds",
    "replicaset": "rs",
    "replicationcontroller": "rc",
    "job": "job",
    "pod": "po",
    "poddisruptionbudget": "pdb",
}
_KINDS = {spelling: kind for kind, short in _SHORT_KINDS.items() for spelling in (kind, f"{kind}s", short)}


def read_filter(
    store: Store,
    *,
    nodes: Iterable[str] = (),
    group: str | None = None,
    namespace: str | None = None,
    workload: str | None = None,
    pod: str | None = None,
    budget: str | None = None,
    operation: str | None = None,
    rollout: str | None = None,
    actions: Iterable[str] = (),
    actor: str | None = None,
    user: str | None = None,
    since: str | None = None,
    until: str | None = None,
    zone: tzinfo = UTC,
) -> Filter:
    start, end = read_period(since, until, datetime.now(UTC), zone)
    namespace = None if namespace is None else namespace.strip().lower().rpartition("/")[2]
    kind, workload = (None, None) if workload is None else _namespaced("workload", workload, namespace)
    return Filter(
        nodes=tuple(map(node_name, _each(nodes))),
        group=None if group is None else group.strip().lower(),
        namespace=namespace,
        workload=workload,
        workload_kind=kind,
        pod=None if pod is None else _pods(store, pod, namespace),
        budget=None if budget is None else _namespaced("budget", budget, namespace)[1],
        rollout=None if rollout is None else rollout_id(store, rollout),
        operation=None if operation is None else operation_id(store, operation),
        actions=tuple(map(_action, _each(actions))),
        actor=None if actor is None else actor.strip(),
        user=None if user is None else user.strip(),
        since=start,
        until=end,
    )


def node_name(given: str) -> str:
    """Also as `kubectl get -o name` prints it."""
    return given.strip().lower().rpartition("/")[2]


def pod_key(given: str) -> str:
    parts = given.strip().lower().split("/")
    if len(parts) != 2 or not all(parts):
        raise UsageError(f"write the pod as NAMESPACE/NAME, such as default/web-0, not {given!r}")
    return "/".join(parts)


def _pods(store: Store, given: str, namespace: str | None) -> str:
    """A whole name is that pod alone, so that db-1 does not bring db-10. Anything else is the start of a name."""
    pod = given.strip().lower()
    if not re.fullmatch(r"[^/*]+/[^/*]*\*?|[^/*]+\*?|\*", pod):
        raise UsageError(f"write the pod as NAMESPACE/NAME, or as the start of its name, not {given!r}")
    if namespace and "/" not in pod:
        pod = f"{namespace}/{pod}"
    return pod if pod.endswith("*") or exists(store, Filter(pod=pod)) else f"{pod}*"


def _namespaced(noun: str, given: str, namespace: str | None) -> tuple[str | None, str]:
    """The kind, if there is one, and namespace/name. As we print them, or as kubectl takes them."""
    parts = re.split(r"\s*/\s*|\s+", given.strip().lower())
    if namespace and (len(parts) == 1 or (len(parts) == 2 and parts[0] != namespace and _kind(parts[0]))):
        parts.insert(-1, namespace)
    if len(parts) not in (2, 3) or not all(parts):
        raise UsageError(f"write the {noun} as NAMESPACE/NAME, such as shop/web, not {given!r}")
    if len(parts) == 2:
        return None, "/".join(parts)
    kind, space, name = parts
    if _kind(space) and not _kind(kind) and "/" in given.split()[0]:
        kind, space = space, kind
    return _kind(kind) or kind.partition(".")[0], f"{space}/{name}"


def _kind(word: str) -> str | None:
    return _KINDS.get(word.partition(".")[0])


def _each(lists: Iterable[str]) -> list[str]:
    """An empty value stays, so that an unset shell variable matches nothing instead of everything."""
    return [item for text in lists for item in text.strip(", ").split(",")]


def _action(given: str) -> str:
    if action := choice(Action, given):
        return action.value
    known = sorted(action.value for action in Action)
    close = difflib.get_close_matches(normalize(given), known, 1)
    advice = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
    raise UsageError(f"there is no action {given!r}; {advice}")
