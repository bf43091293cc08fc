"""Reasons not to trust that the page is current, or that anything will move."""

from dataclasses import dataclass

from lifecycle.model.text import join_truncated
from lifecycle.store.database import Store
from lifecycle.store.history import present
from nodelife.history.wording import length

WATCHER_SILENCE = 10  # seconds; a watcher reports every two, and another takes over within eight
WORKER_SILENCE = 30


@dataclass(frozen=True)
class Liveness:
    is_watched: bool
    warnings: list[str]


def liveness(store: Store) -> Liveness:
    blindness = _blindness(present.lags(store))
    warnings = [blindness] if blindness else []
    for queue in present.queues(store):
        if queue.oldest_seconds > WORKER_SILENCE:
            warnings.append(f"Work has waited {length(queue.oldest_seconds)} for a worker ({queue.due} due).")
    if present.is_only_recording(store):
        warnings.append("Another database acts on this cluster. This one only records.")
    if any(fleet.is_paused for fleet in present.fleets(store)):
        warnings.append("The fleet is paused: nothing automatic starts until `nodelife resume`.")
    return Liveness(not blindness, warnings)


def _blindness(lags: list[present.Lag]) -> str:
    if not lags:
        return "No watcher has read this cluster yet. Start `nodelife watch`."
    if not (behind := [lag for lag in lags if lag.seconds > WATCHER_SILENCE]):
        return ""
    what = "the cluster" if len(behind) == len(lags) else join_truncated(lag.stream for lag in behind)
    return f"No watcher has read {what} for {length(max(lag.seconds for lag in behind))}. This page may be out of date."
