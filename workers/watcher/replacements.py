"""Times new pods from Pending to Ready, and stores those that replace a disrupted one."""

import time
from collections import OrderedDict, defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from lifecycle.model import names
from lifecycle.model.workloads import Pod
from lifecycle.rules.audit.replacements import (
    EARLIEST,
    LATEST,
    LATEST_NAMESAKE,
    Replacement,
    disruptions_in,
    keeps_names,
    pair,
)
from lifecycle.store import replacements
from lifecycle.store.database import Store

MOST_PODS = 20_000  # in each of our memories. The oldest are forgotten
LONGEST_START_SECONDS = 86400
FRESH_SECONDS = 3  # the cluster's times are whole seconds, so ours are better for a pod that is this new
STALE_SECONDS = 60  # Ready for longer than this, so we have missed the moment


class _Started(NamedTuple):
    """By the monotonic clock, which is turned into the database's when it is stored."""

    workload: str
    pod: str
    created: float
    ready: float


class Replacements:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lost_a_pod: OrderedDict[str, float] = OrderedDict()  # when, by workload
        self._starting: OrderedDict[str, float] = OrderedDict()  # since when, by UID
        self._started: OrderedDict[str, _Started] = OrderedDict()

    def see(self, pod: Pod, *, is_gone: bool, is_late: bool, cluster_time: datetime) -> None:
        """Only in memory, so that it delays no drain's wake-up. Seeing a change twice does no harm."""
        if is_gone or pod.is_detached:
            self._starting.pop(pod.uid, None)
            self._lost_a_pod[workload := pod.workload] = time.monotonic()
            self._lost_a_pod.move_to_end(workload)
        elif pod.is_ready:
            if (created := self._starting.pop(pod.uid, None)) and not is_late and not _was_missed(pod, cluster_time):
                self._started[pod.uid] = _Started(pod.workload, pod.key, created, time.monotonic())
        elif pod.status.phase == "Pending" and pod.uid not in self._starting and self._follows_a_loss(pod):
            age = (cluster_time - pod.created_at).total_seconds()
            self._starting[pod.uid] = time.monotonic() - (age if age > FRESH_SECONDS else 0)
        for remembered in (self._lost_a_pod, self._starting, self._started):
            if len(remembered) > MOST_PODS:
                remembered.popitem(last=False)

    def _follows_a_loss(self, pod: Pod) -> bool:
        """The stream's order is exact, where the times of rows are not."""
        lost_at = self._lost_a_pod.get(pod.workload)
        return lost_at is not None and time.monotonic() - lost_at <= LATEST_NAMESAKE.total_seconds()

    def save(self) -> None:
        started, self._started = self._started, OrderedDict()  # so that one that cannot be stored is not tried again
        if not started:
            return
        with self._store.statements() as tx:
            new = _by_workload(started, replacements.now(tx))
            periods = {workload: _period(workload, pods) for workload, pods in new.items()}
            if rows := replacements.pod_rows(tx, periods):
                known = replacements.created_in(tx, {workload: periods[workload] for workload in rows})
                paired = (pair(disruptions_in(rows[one]), known[one] + new[one]).values() for one in rows)
                replacements.save(tx, [pod for pods in paired for pod in pods if pod.pod_uid in started])


def _by_workload(started: dict[str, _Started], now: datetime) -> dict[str, list[Replacement]]:
    origin = now - timedelta(seconds=time.monotonic())
    found = defaultdict(list)
    for uid, one in started.items():
        if one.ready - one.created <= LONGEST_START_SECONDS:
            created_at, ready_at = (origin + timedelta(seconds=at) for at in (one.created, one.ready))
            found[one.workload].append(Replacement(one.workload, one.pod, uid, created_at, ready_at))
    return found


def _was_missed(pod: Pod, cluster_time: datetime) -> bool:
    ready = pod.status.condition(names.READY)
    since = ready.last_transition_time if ready else None
    return since is not None and (cluster_time - since).total_seconds() > STALE_SECONDS


def _period(workload: str, pods: list[Replacement]) -> tuple[datetime, datetime]:
    """In which the disruptions lie that these may replace."""
    times = [pod.created_at for pod in pods]
    return min(times) - (LATEST_NAMESAKE if keeps_names(workload) else LATEST), max(times) + EARLIEST
