"""Prometheus metrics, computed from the tables at each scrape. Every web process gives the same figures."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from lifecycle.model.operation import Health
from lifecycle.store import totals
from lifecycle.store.database import Store
from lifecycle.store.history import operations, present
from nodelife.web.overview import is_at_rest
from workers.metrics import BOUNDS, DURATION, FAILURES, WAIT, bucket_of, sum_of

CLUSTER = "cluster_id"  # `cluster` is commonly taken, as an external label

Samples = Iterable[tuple[Sequence[str], float]]


class Metrics(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        for source in (_passes, _service, _operations, _fleet):
            yield from source(self._store)


def _family(name: str, about: str, labels: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"nodelife_{name}", about, labels=[CLUSTER, *labels.split()])
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _passes(store: Store) -> Iterator[Metric]:
    counted: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for one in totals.read(store):
        counted[one.cluster, one.kind][one.series] = one.total
    for histogram, about in ((DURATION, "How long passes took."), (WAIT, "How long work was due before its pass.")):
        family = HistogramMetricFamily(f"nodelife_pass_{histogram}_seconds", about, labels=[CLUSTER, "kind"])
        for labels, series in counted.items():
            counts = accumulate(series[bucket_of(histogram, bound)] for bound in BOUNDS)
            buckets = list(zip(map(floatToGoString, BOUNDS), counts, strict=True))
            family.add_metric(labels, buckets, series[sum_of(histogram)])
        yield family
    failures = ((labels, series[FAILURES]) for labels, series in counted.items())
    yield _family("pass_retries_total", "Passes that failed, each of which is retried.", "kind", failures)


def _service(store: Store) -> Iterator[Metric]:
    queues = present.queues(store)
    due = (([one.cluster], one.due) for one in queues)
    yield _family("queue_length", "Objects that are due for a pass.", "", due)
    ages = (([one.cluster], one.oldest_seconds) for one in queues)
    yield _family("queue_age_seconds", "How long the oldest due object has waited for a worker.", "", ages)
    retrying = (([one.cluster], one.retrying) for one in queues)
    yield _family("retrying_objects", "Objects whose last pass failed.", "", retrying)
    lags = (([one.cluster, one.stream], one.seconds) for one in present.lags(store))
    yield _family("watch_lag_seconds", "Time since a stream was last known to be current.", "stream", lags)
    backlogs = (([one.cluster, one.channel], one.oldest_seconds) for one in present.backlogs(store))
    yield _family("undelivered_seconds", "Age of the oldest Event or notification not yet sent.", "channel", backlogs)


def _operations(store: Store) -> Iterator[Metric]:
    now, unfinished = datetime.now(UTC), operations.under_way(store)
    by_state = Counter((one.cluster, one.node_group, one.kind, one.phase) for one in unfinished)
    yield _family("operations", "Operations that have not finished.", "group kind phase", by_state.items())
    ended = (([one.cluster, one.kind, one.phase], one.operations) for one in operations.outcomes(store))
    yield _family("operations_finished_total", "Operations that have finished.", "kind phase", ended)
    # Keyed, because a node that is gone can share its name with a new one, and a series must not repeat.
    blocked = {
        (one.cluster, one.node_group, one.node, one.kind, one.wait_reason or "", str(one.is_stuck).lower()): max(
            (now - (one.waiting_since or now)).total_seconds(), 0
        )
        for one in unfinished
        if one.is_stuck or (one.waiting_since and not is_at_rest(one))
    }
    about = "How long an operation has waited for its present reason."
    yield _family("blocked_seconds", about, "group node kind reason stuck", blocked.items())


def _fleet(store: Store) -> Iterator[Metric]:
    nodes = present.nodes(store)
    by_state = Counter((node.cluster, node.node_group, node.state) for node in nodes)
    yield _family("nodes", "Nodes by group and state.", "group state", by_state.items())
    # A node has one state, which can hide any of these.
    for name, about, chosen in (
        ("skipped", "a roll, a repair or a termination skips", [node for node in nodes if node.passed_over]),
        ("failed", "has failed its group's health checks", [node for node in nodes if node.health == Health.FAILED]),
        ("preserved", "is kept for diagnosis", [node for node in nodes if node.is_preserved]),
    ):
        flagged = {(node.cluster, node.node_group, node.node): 1 for node in chosen}
        yield _family(f"node_{name}", f"1 for a node that {about}.", "group node", flagged.items())
    halted = (([cluster, group.name], bool(group.halts)) for cluster, group in present.groups(store))
    yield _family("group_halted", "1 while a group's rollout is halted.", "group", halted)
