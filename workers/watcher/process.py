"""Runs a reader for each stream, and publishes whatever is overdue."""

import signal
import threading
from uuid import uuid4

import structlog

from lifecycle.kube import lease, paths
from lifecycle.kube.errors import ApiError
from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.settings import Settings
from lifecycle.model.work import ADMISSION_BINDING, ADMISSION_POLICY
from lifecycle.store import work
from workers import announcer
from workers.broker import Broker
from workers.service import Service
from workers.vitals import Part, Vitals
from workers.watcher.hypervisors import Switch
from workers.watcher.nodes import NodeStream
from workers.watcher.objects import AdmissionStream, FleetStream, GroupStream, LeaseStream
from workers.watcher.reader import Reader
from workers.watcher.stream import Stream
from workers.watcher.workloads import AttachmentStream, BudgetStream, PodStream

SWEEP_SECONDS = 0.25
WINDOW = 200  # messages in the broker at most; the rest of a backlog waits in Postgres, where it has an order

log = structlog.get_logger()


def _streams(service: Service, holder: str) -> list[Stream]:
    return [
        LeaseStream(service),
        GroupStream(),
        FleetStream(),
        AdmissionStream(ADMISSION_POLICY, paths.ADMISSION_POLICIES),
        AdmissionStream(ADMISSION_BINDING, paths.ADMISSION_BINDINGS),
        NodeStream(),
        PodStream(service, holder),
        BudgetStream(),
        AttachmentStream(),
    ]


def run_watcher(service: Service, broker: Broker, settings: Settings) -> None:
    stop, holder = threading.Event(), str(uuid4())
    streams = _streams(service, holder)
    for stream in streams:
        _check_access(service, stream)
    try:
        broker.refuse_other_modes()
    except UsageError:
        raise
    except NodelifeError as error:  # recording needs no broker
        log.warning("cannot sweep", error=str(error))
    if service.claims_the_cluster:
        lease.claim(service.api, service.database_id)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    vitals = Vitals(settings.heartbeat_file)
    readers = [Reader(service, stream, holder, stop, vitals.part(stream.name)) for stream in streams]
    threads = [threading.Thread(target=reader.run, name=reader.stream.name, daemon=True) for reader in readers]
    threads.append(
        threading.Thread(
            target=announcer.run,
            args=(service.store, service.api, settings, stop, vitals.part("announcements")),
            daemon=True,
        )
    )
    hypervisors = Switch(service, holder, stop, vitals)
    threads.append(threading.Thread(target=hypervisors.run, name="hypervisors", daemon=True))
    vitals.start()
    for thread in threads:
        thread.start()
    log.info("watcher ready", cluster=service.store.cluster, server=service.api.host, database=service.database_id)
    _sweep_until(stop, service, broker, vitals.part("sweeper"))
    for reader in readers:
        reader.release()
    hypervisors.release()


def _check_access(service: Service, stream: Stream) -> None:
    try:
        service.api.call("GET", stream.path, query={**stream.query, "limit": 1})
    except ApiError as error:
        if error.code != 404 and not stream.is_optional:
            raise


def _sweep_until(stop: threading.Event, service: Service, broker: Broker, part: Part) -> None:
    """A broker that is away fails the workers' health, and not ours: a restart would only interrupt the recording."""
    last_error = ""
    while not stop.wait(1 if last_error else SWEEP_SECONDS):
        try:
            if (room := WINDOW - broker.waiting()) > 0:
                with service.store.statements() as tx:
                    broker.publish(work.sweep(tx, room))
            last_error = ""
        except NodelifeError as error:
            if str(error) != last_error:
                log.warning("cannot sweep", error=str(error))
            last_error = str(error)
        part.succeeded()
