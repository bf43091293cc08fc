"""What really happened to each node, in order and by whom, to hold the audit trail against."""

import json
from collections import defaultdict
from contextlib import contextmanager

from lifecycle.model import names
from tests.simulation.past import require

US, OTHERS = "nodelife", "others"


def _holds(node):
    return {
        key: value
        for key, value in node.annotations.items()
        if key.startswith((names.DRAIN_PREFIX, names.CORDON_PREFIX))
    }


def _signer(value):
    return json.loads(value).get("user", "") if value.startswith("{") else ""


def _changes(before, after, is_deleted):
    """As action and subject. Those of one write come in the order of their rows."""
    was, now = _holds(before), _holds(after)
    for key in sorted(was.keys() | now.keys()):
        if was.get(key) != now.get(key):
            yield "hold" if key in now else "release", key
    if before.boot_id != after.boot_id:
        yield "reboot", ""
    if (ready := after.status.status_of(names.READY)) != before.status.status_of(names.READY):
        yield "condition", ready
    if before.spec.unschedulable != after.spec.unschedulable:
        yield "cordon" if after.spec.unschedulable else "uncordon", ""
    if is_deleted:
        yield "delete", ""


def _told(row):
    if row.action == "condition":
        return (row.action, row.to_state) if row.detail["type"] == names.READY else None
    if row.action in ("hold", "release", "reboot", "cordon", "uncordon", "delete"):
        return row.action, row.detail.get("key", "")
    return None


class Story:
    def __init__(self, world):
        self.world, self.last_seen, self.writer = world, {}, OTHERS
        self.changes = defaultdict(list)  # by node UID: the change, who made it, and the Node after it
        self.evictions = {}  # by pod UID: who, and the holders whom that pass can have seen
        world.cluster.listeners.append(self._see)

    @contextmanager
    def by_the_service(self):
        self.writer = US
        yield
        self.writer = OTHERS

    def _see(self, stream, node, is_deleted):
        if stream != "nodes":
            return
        before, self.last_seen[node.uid] = self.last_seen.get(node.uid), node
        if before and self.world.service.databases:
            self.changes[node.uid] += [(one, self.writer, node) for one in _changes(before, node, is_deleted)]

    def on_eviction(self, pod, *, is_ours):
        if self.world.service.databases:
            since = self.world.invariants.past.since() if is_ours else ()
            nodes = [then.nodes[pod.spec.node_name] for then in since if pod.spec.node_name in then.nodes]
            holders = {(key.partition("/")[2], _signer(value)) for one in nodes for key, value in _holds(one).items()}
            self.evictions.setdefault(pod.uid, (US if is_ours else OTHERS, holders))

    def check(self):
        rows = self.world.service.database.rows
        for uid, happened in self.changes.items():
            told = [row for row in rows if row.uid == uid and _told(row)]
            if any(row.detail.get("unconfirmed") for row in told):
                continue
            expected, found = [change for change, _, _ in happened], list(map(_told, told))
            require(found == expected, "the trail tells it in order", f"{uid}: {found}, and it was {expected}")
            for row, (_, writer, node) in zip(told, happened, strict=True):
                require(self._is_true_of(row, writer, node), "the trail names who did it", f"{row} by {writer}")
        for row in rows:
            if row.action == "evict" and not row.detail.get("unconfirmed"):
                self._check_eviction(row)

    def _is_true_of(self, row, writer, node):
        if row.action == "hold":
            key = row.detail["key"]
            return (row.actor.name, row.actor.user) == (key.partition("/")[2], _signer(node.annotations[key]))
        is_claimed = row.operation_id is not None or row.actor.kind in ("holder", "rule")
        is_last_finalizer = row.action == "delete" and writer == US  # whoever deleted it before is named
        return is_claimed == (writer == US) or is_last_finalizer

    def _check_eviction(self, row):
        writer, holders = self.evictions[row.detail["pod_uid"]]
        require((row.operation_id is not None) == (writer == US), "only what we did is ours", f"{row} by {writer}")
        operation = self.world.service.database.operations.get(row.operation_id)
        if row.actor.name == "trigger/spot":
            require(row.name in self.world.automation.noticed_at, "the trail names who did it", row)
        elif operation and (operation.kind == "drain" or row.actor != operation.actor):
            require((row.actor.name, row.actor.user) in holders, "the trail names who did it", f"{row}, not {holders}")
