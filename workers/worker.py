"""The worker process: take a key, hold its lease, run its pass, and store when to look again."""

import threading
import time

import structlog
from celery import signals

from lifecycle.model import work
from lifecycle.model.errors import NodelifeError
from lifecycle.model.settings import Settings
from lifecycle.model.work import Due, WorkLease
from lifecycle.reconcile.kinds import reconcile
from lifecycle.store import work as due_work
from workers.broker import TASK, Broker
from workers.metrics import Meter
from workers.service import Service
from workers.startup import show_health

HEARTBEAT_SECONDS = 2
STAY_SECONDS = 0.5  # how long a thread keeps going back to one busy object before others get their turn

log = structlog.get_logger()


class Worker:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._store, self._settings = service, service.store, settings
        self._held: set[WorkLease] = set()
        self._meter = Meter()

    def handle(self, key: work.Key) -> None:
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
        except Exception as error:
            failure = str(error) or repr(error)
            log.warning("pass failed", error=failure, exc_info=not isinstance(error, NodelifeError))
        finally:
            self._held.discard(claim)
        seconds = time.monotonic() - began
        log.debug("pass", seconds=round(seconds, 4), queued=round(claim.queued_seconds, 4))
        self._meter.record_pass(key.kind, seconds=seconds, queued_seconds=claim.queued_seconds, failed=after is None)
        with self._store.statements() as tx:
            if after is None:
                due_work.fail(tx, claim, failure)
            return after is not None and due_work.finish(tx, claim, after)

    def beat_forever(self) -> None:
        while True:
            try:
                with self._store.statements() as tx:
                    for claim in self._held.copy():
                        due_work.renew(tx, claim)
                self._meter.flush(self._store)
                show_health(self._settings)
            except Exception as error:
                log.warning("cannot renew leases", error=str(error))
            time.sleep(HEARTBEAT_SECONDS)


def run_worker(service: Service, broker: Broker, settings: Settings) -> None:
    worker = Worker(service, settings)

    @broker.app.task(name=TASK)  # type: ignore[untyped-decorator]
    def look_at(kind: str, name: str, uid: str) -> None:
        worker.handle(work.Key(kind, name, uid))

    def announce(**_: object) -> None:
        threading.Thread(target=worker.beat_forever, name="heartbeat", daemon=True).start()
        with due_work.waking(service.store, service.publish) as (_tx, wakes):
            wakes.topics.add(work.PERMISSION)  # an observe-only worker may have put work aside
        log.info("worker ready", threads=settings.concurrency, observe_only=service.observe_only)

    signals.setup_logging.connect(lambda **_: None, weak=False)  # a listener stops Celery from setting up its own
    signals.worker_ready.connect(announce, weak=False)
    broker.app.Worker(
        pool="threads",
        concurrency=settings.concurrency,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        quiet=True,
    ).start()
