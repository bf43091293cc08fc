"""The streams that drains wait on: pods, disruption budgets and volume attachments. No copy of them is kept."""

from collections.abc import Sequence

from lifecycle.kube import paths
from lifecycle.model import work
from lifecycle.model.decoding import decode
from lifecycle.model.volumes import Attachment
from lifecycle.model.workloads import Pod, PodDisruptionBudget
from lifecycle.reconcile.record_pods import record_pods
from lifecycle.rules import wakes
from workers.watcher.stream import Batch, Change, Stream


class PodStream(Stream):
    name, path, keeps_copies = work.PODS, paths.PODS, False
    kind = "Pod"

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        return record_pods(batch, ((decode(change.object, Pod), change.is_deleted) for change in changes))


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
