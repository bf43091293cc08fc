"""The streams of the hypervisor feature. They are read only while the Fleet enables it."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from math import inf
from types import MappingProxyType
from typing import Any

import msgspec
import structlog

from lifecycle.kube import hypervisors, paths
from lifecycle.model import hypervisor as kvm
from lifecycle.model import names, work
from lifecycle.model.audit import Transition
from lifecycle.model.decoding import decode, tamed
from lifecycle.model.errors import NodelifeError
from lifecycle.rules.audit.object_diff import Described
from lifecycle.rules.hypervisor.audit import for_the_watcher, rows_for
from lifecycle.store import audit_log, objects, streams
from workers.service import Service
from workers.vitals import Vitals
from workers.watcher.reader import Reader
from workers.watcher.stream import Batch, Change, Stream

CHECK_SECONDS = 1

log = structlog.get_logger()


class HypervisorStream(Stream):
    name, path = kvm.KIND, hypervisors.HYPERVISORS

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        found = [decode(tamed(bytes(change.object)), Described) for change in changes]
        seen = [(one.name, None if change.is_deleted else one) for one, change in zip(found, changes, strict=True)]
        return self._see(batch, seen)

    def keep_only(self, batch: Batch, listed: set[str]) -> int:
        batch.wakes.add(work.FLEET_KEY)  # the CRD may have come or gone
        return self._see(batch, [(name, None) for name in sorted(objects.all_names(batch.tx, self.name) - listed)])

    def _see(self, batch: Batch, seen: list[tuple[str, Described | None]]) -> int:
        tx = batch.tx
        stored = objects.bodies(tx, self.name, (name for name, _ in seen))
        known: dict[str, Described | None] = {name: msgspec.convert(body, Described) for name, body in stored.items()}
        uids = {one.uid for one in (*known.values(), *(one for _, one in seen)) if one}
        writes = audit_log.about(tx, uids)
        declared = [row for one in writes for row in one.pending.rows]
        rows: dict[str, list[Transition]] = defaultdict(list)
        for name, after in seen:
            # A first look that finds copies follows a time with the feature off.
            flag = "late" if batch.is_first_look and name in known else batch.flag
            new = for_the_watcher(rows_for(known.get(name), after, is_first_look=batch.is_first_look), declared)
            rows[flag] += [msgspec.structs.replace(row, version=after.version) if after else row for row in new]
            known[name] = after
        for flag, flagged in rows.items():
            audit_log.record(tx, flagged, flag=flag)
        reached = {one.uid: one.version for one in known.values() if one}
        settled = (one for one in writes if one.is_settled)
        audit_log.forget(
            tx, (one.id for one in settled if one.pending.base_version < reached.get(one.pending.uid, inf))
        )
        for name, last in known.items():
            objects.save(tx, self.name, name, _copy(last) if last else None)
        batch.wakes.add_all(map(kvm.key_of, known))
        batch.wakes.topics.update(map(work.hypervisor, known))
        return sum(map(len, rows.values()))


def _copy(hypervisor: Described) -> dict[str, Any]:
    """Only what the next change is compared with."""
    metadata = {"name": hypervisor.name, "uid": hypervisor.uid, "resourceVersion": str(hypervisor.version)}
    return {"metadata": metadata, "spec": hypervisor.spec, "status": hypervisor.status}


class HostStream(Stream):
    """A Hypervisor takes more from its Node than the stream of all nodes looks at."""

    name, path, records = kvm.HOSTS, paths.NODES, False
    query = MappingProxyType({"labelSelector": names.VIRT_DRIVER})

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        batch.wakes.add_all({kvm.key_of(self.identify(change)) for change in changes})
        return 0

    def keep_only(self, batch: Batch, listed: set[str]) -> int:
        return 0


class SignalStream(Stream):
    """Losing its label looks like a deletion, so that edit is put back too."""

    keeps_copies, records = False, False
    query = MappingProxyType({"labelSelector": kvm.SIGNAL_LABEL})

    def __init__(self, name: str, path: str) -> None:
        self.name, self.path = name, path

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        batch.wakes.topics.update(kvm.signal_topic(change.head.name) for change in changes)
        return 0


def _streams() -> list[Stream]:
    return [
        HypervisorStream(),
        HostStream(),
        SignalStream(kvm.SIGNAL_BUDGETS, hypervisors.BUDGETS),
        SignalStream(kvm.SIGNAL_DEPLOYMENTS, hypervisors.DEPLOYMENTS),
    ]


class Switch:
    """Starts and stops the readers as the Fleet says. While it says off, this costs one query a second."""

    def __init__(self, service: Service, holder: str, stop: threading.Event, vitals: Vitals) -> None:
        self._service, self._holder, self._stop, self._vitals = service, holder, stop, vitals
        self._off = threading.Event()
        self._running: dict[Reader, threading.Thread] = {}
        self._has_positions = True  # an earlier watcher may have left some

    def run(self) -> None:
        while not self._stop.is_set():
            try:
                self._follow_the_fleet()
            except NodelifeError as error:
                log.debug("cannot tell whether hypervisors are enabled", error=str(error))
            self._stop.wait(CHECK_SECONDS)

    def release(self) -> None:
        self._off.set()
        for reader in self._running:
            reader.release()

    def _follow_the_fleet(self) -> None:
        with self._service.store.statements() as tx:
            is_enabled = objects.fleet(tx).spec.hypervisors.enabled
        if is_enabled and not self._running:
            self._start()
        elif not is_enabled and self._has_positions:
            self._end()

    def _start(self) -> None:
        self._off, self._has_positions = threading.Event(), True
        readers = [
            Reader(self._service, stream, self._holder, self._off, self._vitals.part(stream.name))
            for stream in _streams()
        ]
        self._running = {one: threading.Thread(target=one.run, name=one.stream.name, daemon=True) for one in readers}
        for thread in self._running.values():
            thread.start()

    def _end(self) -> None:
        """Without positions the streams do not count as lagging, and are listed anew when they are next wanted."""
        self._off.set()
        for reader, thread in self._running.items():
            thread.join()
            self._vitals.drop(reader.stream.name)
        self._running = {}
        with self._service.store.statements() as tx:
            streams.forget(tx, [stream.name for stream in _streams()])
        self._has_positions = False
