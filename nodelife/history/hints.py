"""Telling a mistyped name from a search that merely finds nothing."""

import difflib
import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lifecycle.store.database import Store
from lifecycle.store.history import known, search
from lifecycle.store.history.search import Filter

MOST_HINTS, MOST_NAMES = 3, 3
_SHORTLIST, _LONGEST_NAME = 30, 320


@dataclass(frozen=True)
class Hint:
    filter: str  # as the option and the parameter are called
    given: str
    nearest: list[str]  # best first
    message: str


def hints(store: Store, wanted: Filter, *, has_rows: bool) -> list[Hint]:
    """One for each name that no row has, in any cluster and at any time."""
    if has_rows and len(wanted.nodes) < 2:
        return []
    store = Store(store.engine, "")
    found: list[Hint] = []
    for noun, given, alone, names in _named(wanted):
        if len(found) < MOST_HINTS and not search.exists(store, alone):
            close = _suggestions(store, noun, given, names) if names else []
            advice = f"; did you mean {' or '.join(close)}?" if close else "."
            shown = f"{alone.workload_kind} {given}" if alone.workload_kind else given
            what = f': "{shown}"' if names else ""
            found.append(Hint(noun, given, close, f"There is no such {noun} in the history{what}{advice}"))
    return found


def _named(wanted: Filter) -> Iterator[tuple[str, str, Filter, known.Names | None]]:
    for node in dict.fromkeys(wanted.nodes):
        yield "node", node, Filter(nodes=(node,)), known.NODES
    workload = Filter(workload=wanted.workload, workload_kind=wanted.workload_kind)
    for noun, given, alone, names in (
        ("group", wanted.group, Filter(group=wanted.group), known.GROUPS),
        ("namespace", wanted.namespace, Filter(namespace=wanted.namespace), known.NAMESPACES),
        ("workload", wanted.workload, workload, known.WORKLOADS),
        ("pod", wanted.pod and wanted.pod.removesuffix("*"), Filter(pod=wanted.pod), known.WORKLOADS),
        ("budget", wanted.budget, Filter(budget=wanted.budget), known.BUDGETS),
        ("operation", wanted.operation, Filter(operation=wanted.operation), None),
        ("rollout", wanted.rollout, Filter(rollout=wanted.rollout), None),
        ("actor", wanted.actor, Filter(actor=wanted.actor), known.ACTORS),
        ("user", wanted.user, Filter(user=wanted.user), known.USERS),
    ):
        if given is not None:
            yield noun, str(given), alone, names


def _suggestions(store: Store, noun: str, given: str, names: known.Names) -> list[str]:
    """For a pod they are workloads, whose names are the start of their pods'."""
    candidates = known.around(store, names, given)
    if noun == "pod" and "/" not in given:
        candidates = [name.partition("/")[2] for name in candidates]
    return nearest(given, candidates)


def nearest(given: str, names: Iterable[str]) -> list[str]:
    """difflib is too slow for thousands of names, so it gets those that have the most pieces of the given one."""
    if not (given := given.lower()[:_LONGEST_NAME]):
        return []
    size = max(2, len(given) // 6)
    pieces = [given[start : start + size] for start in range(0, len(given), size)]

    def overlap(name: str) -> tuple[int, int]:
        return sum(map(name.lower().__contains__, pieces)), -abs(len(name) - len(given))

    def likeness(name: str) -> float:
        ratio = difflib.SequenceMatcher(None, name.lower()[:_LONGEST_NAME], given, autojunk=False).ratio()
        return max(ratio, 0.8) if given in name.lower() else ratio  # such as a name without its domain

    scores = {name: likeness(name) for name in heapq.nlargest(_SHORTLIST, sorted(set(names)), key=overlap)}
    least = max(0.6, max(scores.values(), default=0) - 0.1)
    return heapq.nlargest(MOST_NAMES, (name for name in scores if scores[name] >= least), key=scores.__getitem__)
