"""The worker process: take a key, hold its lease, run its pass, and store when to look again."""

import threading
import time
from collections.abc import Callable

import structlog
from celery import signals

from lifecycle.kube.nodes import cluster_id
from lifecycle.model import work
from lifecycle.model.errors import DeferredError, NodelifeError
from lifecycle.model.settings import Settings
from lifecycle.model.work import Due, WorkLease
from lifecycle.reconcile.kinds import reconcile
from lifecycle.store import work as due_work
from workers.broker import TASK, Broker
from workers.metrics import Meter
from workers.service import Service
from workers.shares import SPARE_THREADS
from workers.vitals import Part, Vitals

HEARTBEAT_SECONDS = 2
STAY_SECONDS = 0.5  # how long a thread keeps going back to one busy object before others get their turn

log = structlog.get_logger()


class Worker:
    def __init__(self, service: Service, broker: Broker, vitals: Vitals) -> None:
        self._service, self._store, self._broker = service, service.store, broker
        self._leases, self._queue, self._api = map(vitals.part, ("database", "queue", "API server"))
        self._has_failed = False
        self._held: set[WorkLease] = set()
        self._meter = Meter()

    def handle(self, key: work.Key) -> None:
        self._queue.succeeded()
        leave_at = time.monotonic() + STAY_SECONDS
        with structlog.contextvars.bound_contextvars(kind=key.kind, name=key.name, operation=None):
            try:
                while self._pass(key):
                    if time.monotonic() > leave_at:
                        self._service.publish([Due(key, is_urgent=True)])
                        return
            except NodelifeError as error:  # the database is away; the lease runs out, and the sweeper sends it again
                log.warning("pass not stored", error=str(error))

    def _pass(self, key: work.Key) -> bool:
        """Returns whether another is due at once."""
        with self._store.statements() as tx:
            claim = due_work.claim(tx, key)
        if claim is None:
            return False
        began, after, failure = time.monotonic(), None, ""
        self._held.add(claim)
        try:
            after = reconcile(self._service.ports, claim)
        except DeferredError:
            with self._store.statements() as tx:
                return due_work.defer(tx, claim)
        except Exception as error:
            failure = str(error) or repr(error)
            log.warning("pass failed", error=failure, exc_info=not isinstance(error, NodelifeError))
        finally:
            self._held.discard(claim)
        self._has_failed = after is None
        seconds = time.monotonic() - began
        log.debug("pass", seconds=round(seconds, 4), queued=round(claim.queued_seconds, 4))
        self._meter.record_pass(key.kind, seconds=seconds, queued_seconds=claim.queued_seconds, failed=after is None)
        with self._store.statements() as tx:
            if after is None:
                due_work.fail(tx, claim, failure)
            return after is not None and due_work.finish(tx, claim, after)

    def start_checks(self) -> None:
        """Each has its own thread, so that a server that hangs lets no lease run out."""
        for part, check in (
            (self._leases, self._renew),
            (self._queue, self._check_queue),
            (self._api, self._check_api),
        ):
            threading.Thread(target=_repeat, args=(part, check), name=check.__name__, daemon=True).start()

    def _renew(self) -> bool:
        with self._store.statements() as tx:
            due_work.prove_writable(tx)
            for claim in self._held.copy():
                due_work.renew(tx, claim)
        self._meter.flush(self._store)
        return True

    def _check_queue(self) -> bool:
        """While messages wait, only taking one shows that we still consume."""
        return self._broker.waiting() == 0

    def _check_api(self) -> bool:
        """Asked only while passes fail, to tell an outage from one object's trouble."""
        if self._has_failed:
            cluster_id(self._service.api)
            self._has_failed = False
        return True


def _repeat(part: Part, check: Callable[[], bool]) -> None:
    while True:
        try:
            if check():
                part.succeeded()
        except NodelifeError as error:
            if str(error) != part.problem:
                log.warning("cannot work", error=str(error))
            part.failed(error)
        time.sleep(HEARTBEAT_SECONDS)


def run_worker(service: Service, broker: Broker, settings: Settings) -> None:
    broker.refuse_other_modes()
    vitals, is_asked_to_stop = Vitals(settings.heartbeat_file), threading.Event()
    worker = Worker(service, broker, vitals)

    @broker.app.task(name=TASK)  # type: ignore[untyped-decorator]
    def look_at(kind: str, name: str, uid: str) -> None:
        worker.handle(work.Key(kind, name, uid))

    def announce(**_: object) -> None:
        worker.start_checks()
        vitals.start()
        with due_work.waking(service.store, service.publish) as (_tx, wakes):
            wakes.topics.add(work.PERMISSION)  # an observe-only worker may have put work aside
        log.info("worker ready", concurrency=settings.concurrency, observe_only=service.observe_only)

    signals.setup_logging.connect(lambda **_: None, weak=False)  # a listener stops Celery from setting up its own
    signals.worker_ready.connect(announce, weak=False)
    signals.worker_shutting_down.connect(lambda **_: is_asked_to_stop.set(), weak=False)
    broker.app.Worker(
        pool="threads",
        concurrency=settings.concurrency + SPARE_THREADS,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        quiet=True,
    ).start()
    if not is_asked_to_stop.is_set():
        raise NodelifeError("the worker has stopped taking work. Its log says why")
