"""The stream of Nodes: the flight recorder, and the source of most work."""

from collections.abc import Sequence

from lifecycle.kube import paths
from lifecycle.model import work
from lifecycle.model.decoding import decode
from lifecycle.model.objects import Node
from lifecycle.reconcile.record_nodes import NodeRecorder
from lifecycle.store import view
from workers.watcher.stream import Batch, Change, Stream


class NodeStream(Stream):
    name, path, kind = work.NODES, paths.NODES, work.NODE

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        nodes = [decode(change.object, Node) for change in changes]
        recorder = NodeRecorder(batch, {node.uid for node in nodes})
        for node, change in zip(nodes, changes, strict=True):
            (recorder.see_deleted if change.is_deleted else recorder.see)(node)
        self.expects_more = bool(recorder.passed)  # a worker's writes come in runs, and it records them itself
        return recorder.store()

    def pass_over(self, batch: Batch, change: Change) -> None:
        """Its own pass reads it anew, and says so on it if that fails too."""
        batch.wakes.add(work.Key(work.NODE, change.head.name, change.head.uid))
        if change.is_deleted:
            self._remove(batch, {change.head.uid})

    def identify(self, change: Change) -> str:
        return change.head.uid

    def keep_only(self, batch: Batch, listed: set[str]) -> int:
        return self._remove(batch, view.all_uids(batch.tx) - listed)

    def _remove(self, batch: Batch, gone: set[str]) -> int:
        recorder = NodeRecorder(batch, gone)
        for uid in sorted(gone):
            recorder.see_gone(uid)
        return recorder.store()
