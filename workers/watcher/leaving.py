"""Which nodes have many pods shutting down. A drain has no use for the news that one more of those has gone."""

from collections import Counter
from datetime import datetime

from lifecycle.model.workloads import Pod

MANY = 5  # a drain may not be waiting for every one of them


class Leaving:
    def __init__(self) -> None:
        self._pods: dict[str, tuple[str, datetime]] = {}  # its node and the end of its grace period, by UID

    def see(self, pod: Pod, *, is_deleted: bool) -> None:
        """Seeing a run of changes twice does no harm."""
        if is_deleted or not (deadline := pod.metadata.deletion_timestamp):
            self._pods.pop(pod.uid, None)
        else:
            self._pods[pod.uid] = pod.spec.node_name, deadline

    def emptying_nodes(self) -> set[str]:
        return {node for node, pods in Counter(node for node, _ in self._pods.values()).items() if pods >= MANY}

    def forget_overdue(self, now: datetime) -> None:
        """They are stuck, or went during a gap in the stream."""
        self._pods = {uid: (node, deadline) for uid, (node, deadline) in self._pods.items() if deadline > now}
