"""Which new pod replaced which disrupted one. Kubernetes does not say, so this goes by names and times."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from lifecycle.model.audit import Action

EARLIEST = timedelta(seconds=30)  # a row is written once the API server has answered, so after the new pod is made
PROMPTLY = (timedelta(seconds=0.5), timedelta(seconds=3))
LATEST = timedelta(minutes=10)  # a pod that is created later still is more likely a scale-up or a release
LATEST_NAMESAKE = timedelta(hours=1)  # a name is free only once the old pod has gone


class PodRow(NamedTuple):
    """A row of the audit trail, or with the id 0 a write whose answer is still to come."""

    id: int
    at: datetime
    action: str
    pod: str
    pod_uid: str


class Disruption(NamedTuple):
    first: PodRow  # from which on its controller owes a new pod
    last: PodRow  # the same, unless the pod was detached and has since been evicted or given back


class Replacement(NamedTuple):
    workload: str
    pod: str
    pod_uid: str
    created_at: datetime
    ready_at: datetime


def keeps_names(workload: str) -> bool:
    return workload.startswith("StatefulSet ")


def disruptions_in(rows: Iterable[PodRow]) -> list[Disruption]:
    """Oldest first. A pod that is detached, evicted and at last deleted by force has been disrupted once."""
    given_back: list[Disruption] = []
    by_pod: dict[str, Disruption] = {}
    for row in sorted(rows, key=lambda row: (row.at, row.id)):
        earlier = by_pod.get(row.pod_uid)
        if earlier is None and row.action != Action.REATTACH:
            by_pod[row.pod_uid] = Disruption(row, row)
        elif earlier and earlier.last.action == Action.DETACH:
            by_pod[row.pod_uid] = earlier._replace(last=row)
            if row.action == Action.REATTACH:
                given_back.append(by_pod.pop(row.pod_uid))
    return sorted([*given_back, *by_pod.values()], key=_began)


def pair(disruptions: Iterable[Disruption], replacements: Iterable[Replacement]) -> dict[Disruption, Replacement]:
    """Of one workload. The surest pairs are made first, so a replacement that never came shifts no other."""
    pairs: dict[Disruption, Replacement] = {}
    in_order = sorted(disruptions, key=_began)

    def match(new: list[Replacement], key: Callable[[str], str], early: timedelta, late: timedelta) -> None:
        unpaired, taken = defaultdict(list), set(pairs.values())
        for one in in_order:
            if one not in pairs:
                unpaired[key(one.first.pod)].append(one)
        for pod in new:
            if pod not in taken and (found := _take_nearest(unpaired[key(pod.pod)], pod, early, late)):
                pairs[found] = pod

    new = sorted(replacements, key=lambda pod: (pod.created_at, pod.pod))
    match(new, lambda name: name, EARLIEST, LATEST_NAMESAKE)
    new = [pod for pod in new if not keeps_names(pod.workload)]
    for within in PROMPTLY:
        match(new, lambda _: "", within, within)
    match(new, lambda _: "", EARLIEST, LATEST)
    return pairs


def _take_nearest(unpaired: list[Disruption], new: Replacement, early: timedelta, late: timedelta) -> Disruption | None:
    place = bisect_left(unpaired, new.created_at, key=_began)
    fitting = [
        one
        for one in unpaired[max(place - 2, 0) : place + 2]  # two, as the nearest may be the new pod's own eviction
        if one.first.pod_uid != new.pod_uid and -early <= new.created_at - one.first.at <= late
    ]
    if nearest := min(fitting, key=lambda one: abs(new.created_at - one.first.at), default=None):
        unpaired.remove(nearest)
    return nearest


def _began(disruption: Disruption) -> datetime:
    return disruption.first.at
