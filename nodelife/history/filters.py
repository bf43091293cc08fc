"""A search as it was typed, on the command line or in a URL."""

import difflib
from collections.abc import Iterable
from datetime import UTC, datetime

from lifecycle.model.audit import Action
from lifecycle.model.errors import UsageError
from lifecycle.model.text import choice, normalize
from lifecycle.store.database import Store
from lifecycle.store.history.search import Filter, operation_id
from nodelife.history.times import read_period


def read_filter(
    store: Store,
    *,
    nodes: Iterable[str] = (),
    group: str | None = None,
    pod: str | None = None,
    operation: str | None = None,
    actions: Iterable[str] = (),
    actor: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> Filter:
    start, end = read_period(since, until, datetime.now(UTC))
    return Filter(
        nodes=tuple(map(node_name, _each(nodes))),
        group=None if group is None else group.strip().lower(),
        pod=None if pod is None else pod_key(pod),
        operation=None if operation is None else operation_id(store, operation),
        actions=tuple(map(_action, _each(actions))),
        actor=None if actor is None else actor.strip(),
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
