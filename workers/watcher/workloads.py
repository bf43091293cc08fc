"""The streams that drains wait on: pods, disruption budgets and volume attachments. No copy of them is kept."""

from collections.abc import Sequence

import structlog

from lifecycle.kube import paths
from lifecycle.model import work
from lifecycle.model.decoding import decode
from lifecycle.model.errors import DatabaseError
from lifecycle.model.volumes import Attachment
from lifecycle.model.workloads import Pod, PodDisruptionBudget
from lifecycle.reconcile.record_pods import disrupted_in, record_pods
from lifecycle.rules import wakes
from lifecycle.store.audit_log import any_unheard_of
from lifecycle.store.work import has_listeners
from workers.service import Service
from workers.watcher.due_pods import DuePods
from workers.watcher.leaving import Leaving
from workers.watcher.replacements import Replacements
from workers.watcher.stream import Batch, Change, Stream

log = structlog.get_logger()


class PodStream(Stream):
    name, path, keeps_copies = work.PODS, paths.PODS, False
    kind = "Pod"

    def __init__(self, service: Service, holder: str) -> None:
        self._api, self._store = service.api, service.store
        self._leaving = Leaving()
        self._replacements = Replacements(service.store)
        self._due = DuePods(service.api, service.store, holder)

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        events, now = self._see(changes), self._api.present()
        for pod, is_deleted in events:
            is_gone = is_deleted or pod.is_deleting or pod.is_finished
            self._replacements.see(pod, is_gone=is_gone, is_late=batch.is_late, cluster_time=now)
            self._due.see(pod, is_gone=is_gone)
        return record_pods(batch, events)

    def can_wait(self, changes: Sequence[Change]) -> bool:
        """Not an eviction by another tool, as its row is dated when it is recorded."""
        events, woken = self._see(changes), work.Wakes()
        for pod, is_deleted in events:
            wakes.for_pod(woken, pod, is_deleted=is_deleted)
        topics = woken.topics - set(map(work.pods_on, self._leaving.emptying_nodes()))
        disrupted = disrupted_in(events)
        with self._store.statements() as tx:
            return not (topics and has_listeners(tx, topics)) and not (disrupted and any_unheard_of(tx, disrupted))

    def _see(self, changes: Sequence[Change]) -> list[tuple[Pod, bool]]:
        events = [(decode(change.object, Pod), change.is_deleted) for change in changes]
        for pod, is_deleted in events:
            self._leaving.see(pod, is_deleted=is_deleted)
        return events

    def on_current(self) -> None:
        self._leaving.forget_overdue(self._api.present())
        for part in (self._replacements, self._due):
            try:
                part.save()
            except DatabaseError:
                raise
            except Exception:  # drains need this stream, and only a page needs these
                log.exception("cannot keep the workloads' pages current", part=type(part).__name__)


class BudgetStream(Stream):
    name, path, keeps_copies, records = work.BUDGETS, paths.BUDGETS, False, False

    def __init__(self) -> None:
        self._gists: dict[str, object] = {}

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        for change in changes:
            wakes.for_budget(
                batch.wakes, self._gists, decode(change.object, PodDisruptionBudget), is_deleted=change.is_deleted
            )
        return 0


class AttachmentStream(Stream):
    name, path, keeps_copies, records = work.ATTACHMENTS, paths.ATTACHMENTS, False, False

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        gone = (decode(change.object, Attachment) for change in changes if change.is_deleted)
        batch.wakes.topics.update(work.volumes_on(one.spec.node_name) for one in gone)
        return 0
