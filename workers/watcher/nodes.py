"""The stream of Nodes: the flight recorder, and the source of most work."""

from collections.abc import Sequence

import msgspec

from lifecycle.kube import paths
from lifecycle.model import work
from lifecycle.model.objects import Node, Object
from lifecycle.reconcile.record_nodes import NodeRecorder
from lifecycle.store import view
from workers.watcher.stream import Batch, Change, Stream

_decode_node = msgspec.json.Decoder(Node).decode


class NodeStream(Stream):
    name, path = work.NODES, paths.NODES

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        nodes = [_decode_node(change.object) for change in changes]
        recorder = NodeRecorder(batch, {node.uid for node in nodes})
        for node, change in zip(nodes, changes, strict=True):
            recorder.see(node)
            if change.is_deleted:
                recorder.see_gone(node.uid)
        return recorder.store()

    def identify(self, change: Change) -> str:
        return msgspec.json.decode(change.object, type=Object).uid

    def keep_only(self, batch: Batch, listed: set[str]) -> int:
        gone = view.all_uids(batch.tx) - listed
        recorder = NodeRecorder(batch, gone)
        for uid in sorted(gone):
            recorder.see_gone(uid)
        return recorder.store()
