"""Keeps the table of the pods on the nodes that are due to be drained: one list for each node, and then its events."""

import time
from datetime import datetime

import structlog
from msgspec import DecodeError, Raw

from lifecycle.kube import deadlines, paths
from lifecycle.kube.api import Api
from lifecycle.model.decoding import decode
from lifecycle.model.errors import NodelifeError
from lifecycle.model.workloads import Pod
from lifecycle.store import due_pods
from lifecycle.store.database import Store
from lifecycle.store.due_pods import DuePod

# The stream waits meanwhile, and drains wait for the stream. The nodes that are left over follow in the next rounds.
LISTING_SECONDS = 0.1
LONGEST_LIST_SECONDS = 2
RETRY_SECONDS = 30

log = structlog.get_logger()


class DuePods:
    def __init__(self, api: Api, store: Store, holder: str) -> None:
        self._api, self._store, self._holder = api, store, holder
        self._on_node: dict[str, dict[str, DuePod]] = {}  # of the nodes that have been listed
        self._stored: dict[str, DuePod] | None = None  # None if we cannot be sure
        self._seeing_since: datetime | None = None
        self._list_again_at = 0.0

    def see(self, pod: Pod, *, is_gone: bool) -> None:
        """Only in memory, so that it delays no drain's wake-up."""
        if (pods := self._on_node.get(pod.spec.node_name)) is None:
            return
        if is_gone:
            pods.pop(pod.uid, None)
        else:
            pods[pod.uid] = DuePod(pod.spec.node_name, pod.workload, pod.key)

    def save(self) -> None:
        with self._store.statements() as tx:
            if (due := due_pods.due_nodes(tx, self._holder)) is None:
                return
            if due.seeing_since != self._seeing_since:  # events may have gone to another watcher, or to nobody
                self._on_node, self._stored, self._seeing_since = {}, None, due.seeing_since
            stored = due_pods.stored(tx) if self._stored is None else self._stored
        self._on_node = {node: self._on_node[node] for node in due.nodes if node in self._on_node}
        self._list([node for node in due.nodes if node not in self._on_node], due.position)

        # Until a node has been listed, the rows of the watcher before us are better than none.
        unlisted = set(due.nodes) - self._on_node.keys()
        wanted = {uid: pod for uid, pod in stored.items() if pod.node in unlisted}
        wanted |= {uid: pod for pods in self._on_node.values() for uid, pod in pods.items()}
        if changes := {uid: wanted.get(uid) for uid, _ in stored.items() ^ wanted.items()}:
            self._stored = None
            with self._store.transaction() as tx:
                if not due_pods.change(tx, self._holder, changes):
                    return
        self._stored = wanted

    def _list(self, nodes: list[str], position: str) -> None:
        """A list may be ahead of the stream. The events in between end in the same state."""
        began = time.monotonic()
        for node in nodes if began >= self._list_again_at else ():
            try:
                with deadlines.within(LONGEST_LIST_SECONDS):
                    query = {"fieldSelector": f"spec.nodeName={node}"}
                    items = self._api.cached_items(paths.PODS, Raw, query, since=position)
            except NodelifeError as error:
                log.warning("cannot list the pods of a node that is due", node=node, error=str(error))
                self._list_again_at = time.monotonic() + RETRY_SECONDS
                return
            self._on_node[node] = {}
            for item in items:
                self._see_listed(item)
            if time.monotonic() - began > LISTING_SECONDS:
                return

    def _see_listed(self, item: Raw) -> None:
        try:
            pod = decode(item, Pod)
        except DecodeError as error:
            log.warning("cannot read a pod", error=str(error))
        else:
            self.see(pod, is_gone=pod.is_deleting or pod.is_finished)
