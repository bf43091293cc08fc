"""Gates, approval, triggers, remedies and timed holds: what some histories add, and what must then hold."""

import json
from collections import defaultdict
from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.gates import ClosedGate
from lifecycle.model.objects import Taint
from tests.simulation.past import WATCHER_LAG, require
from tests.simulation.truth import marked, pool

GATES = [{"name": "alerts", "webhook": {"url": "https://alerts.example.com/"}}]
FAULT, SPOT, NOTICE_SECONDS = "GpuFault", "example.com/spot", 25
ANSWERS_LAST_SECONDS = 45


def is_drawn(seed):
    """The other seeds keep their meaning."""
    return seed % 10 in (3, 7)


def is_going(node):
    return node.has_taint(SPOT)


def add_to(spec, random, provider):
    actions = ["Cordon", "Drain", "Drain"] + ["Update"] * bool(provider) + ["Replace"] * (provider == "reboot")
    spec["triggers"] = [
        {"name": f"gpu-{action}", "when": {"condition": FAULT, "for": random.choice(["0s", "20s"])}, "action": action}
        for action in dict.fromkeys(random.choices(actions, k=2))
    ] + [{"name": "spot", "when": {"taint": SPOT}, "action": "Drain", "deadline": f"{NOTICE_SECONDS}s"}]
    spec["rollout"] |= {"gates": GATES} if random.random() < 0.6 else {}
    spec["rollout"] |= {"approval": "AfterCanary"} if random.random() < 0.3 else {}
    remedies = {
        "redfish": [["Fence"], ["Fence"], ["Reboot", "Fence"]],
        "reboot": [["Reboot", "Replace"], ["Reboot"]],
        "job": [["Reboot"]],
    }
    if provider in remedies:
        spec["health"] |= {"repair": True, "remediation": random.choice(remedies[provider])}


class Automation:
    def __init__(self, world):
        self.world, self.cluster, self.timeline = world, world.cluster, world.timeline
        self.closed_since, self.is_broken, self.asks = None, False, 0
        self.approvals, self.noticed_at = 0, {}
        self.remedied_at = defaultdict(lambda: float("-inf"))  # by node UID and remedy

    # What happens.

    def ask(self, gates):
        self.asks += 1
        return tuple(ClosedGate(one.name, "an alert", self.is_broken) for one in gates if self.closed_since is not None)

    def close_gates(self, *, is_broken=False):
        self.closed_since = self.timeline.seconds if self.closed_since is None else self.closed_since
        self.is_broken = is_broken

    def open_gates(self):
        self.closed_since = None

    def approve(self, group):
        if (resource := self.cluster.groups.get(group)) and (subject := resource.status.awaiting_approval):
            self.approvals += 1
            self.cluster.annotate(group, {names.APPROVED: subject})

    def set_fault(self, name, status="True"):
        self.cluster.set_condition(name, FAULT, status)

    def give_notice(self, name):
        if (node := self.world.get(name)) and not is_going(node):
            self.noticed_at[name] = self.timeline.seconds
            taints = (*node.spec.taints, Taint(SPOT, "PreferNoSchedule"))
            self.cluster.save_node(replace(node, spec=replace(node.spec, taints=taints)))

    def hold_later(self, name, after, seconds):
        at = self.timeline.now() + timedelta(seconds=after)
        times = {"at": at.isoformat(), "until": (at + timedelta(seconds=seconds)).isoformat()}
        self.cluster.annotate_node(name, {names.CORDON_PREFIX + "carol": json.dumps(times)})

    # What must hold.

    def on_update(self, node):
        """It is cordoned."""
        has_gates = self.world.invariants.past.present.spec(pool(node), "rollout").get("gates")
        is_closed = self.closed_since is not None and self.closed_since < self.timeline.seconds - ANSWERS_LAST_SECONDS
        require(not (has_gates and (is_closed or not self.asks)), "no cordon behind a closed gate", node.name)

    def on_admission(self, operation):
        past, service = self.world.invariants.past, self.world.service
        if (
            past.present.spec(operation.group, "rollout").get("approval")
            and operation.rollout_id
            and not self.approvals
        ):
            own = (one for one in service.database.operations.values() if one.rollout_id == operation.rollout_id)
            is_unchanged = self.cluster.groups[operation.group].metadata.generation == 1
            is_proven = is_unchanged and any(one.phase == "Succeeded" for one in own)
            require(not is_proven, "the rest waits for approval", operation.node_name)

    def on_node_write(self, before, after):
        if after.has_taint(names.OUT_OF_SERVICE_TAINT) and not before.has_taint(names.OUT_OF_SERVICE_TAINT):
            is_off = before.name in self.world.machines.switched_off
            require(is_off, "only a machine that is off is out of service", before.name)
        if marked(after).get("kind") == "trigger" and after.spec.unschedulable and not before.spec.unschedulable:
            is_matched = after.status.status_of(FAULT) == "True" or {"Cordon", "Drain"} & after.labels.keys()
            require(is_matched, "a trigger is checked again", before.name)

    def on_order(self, request, node):
        if marked(node).get("kind") == "repair" and request.action != "power on":
            last, now = self.remedied_at[node.uid, request.action], self.timeline.seconds
            require(now - last > 3500 or self.world.invariants.given_up, "a repair never loops", node.name)
            self.remedied_at[node.uid, request.action] = now

    def may_force(self, pod):
        """Not before the last moment, by the clock of a service that saw the notice at once."""
        since = self.noticed_at.get(pod.spec.node_name, float("inf"))
        return self.timeline.seconds >= since + NOTICE_SECONDS - pod.spec.termination_grace_period_seconds - WATCHER_LAG

    def check_at_rest(self):
        for node in self.cluster.nodes.values():
            is_busy = node.uid in self.world.service.database.active
            require(
                is_busy or not node.has_taint(names.OUT_OF_SERVICE_TAINT), "nothing outlives", f"{node.name}'s taint"
            )
            require(names.CORDON_PREFIX + "carol" not in node.annotations, "a hold ends on time", node.name)
            is_triggered = marked(node).get("kind") == "trigger"
            require(not is_triggered or node.status.status_of(FAULT) == "True", "released when it clears", node.name)
            if is_going(node) and node.spec.unschedulable and "trigger/spot" in node.annotations.get(names.MARKS, ""):
                pods = (one for one in self.cluster.apps.pods_on(node.name) if not one.is_deleting)
                left = [one.name for one in pods if self.cluster.apps.of(one).kind != "DaemonSet"]
                require(not left, "every pod leaves a machine that goes", f"{left} on {node.name}")
