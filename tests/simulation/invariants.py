"""The promises, checked at each thing that the service does, against what was really so."""

import json
from collections import Counter, defaultdict

from msgspec.structs import replace

from lifecycle.model import names
from tests.simulation import truth
from tests.simulation.gates import Gates
from tests.simulation.past import WATCHER_LAG, Past, require
from tests.simulation.truth import is_automatic, is_in, marked, marks, pool

MOST_PASSES = 5000


def _only_rewords(before, after):
    """The timer may bring the details of a skip up to date. It must not be what begins or ends one."""
    was, now = (node.annotations.get(names.WAITING, "") for node in (before, after))
    is_still_skipped = was != now and all(text.startswith("skipped:") for text in (was, now))
    return is_still_skipped and after == replace(
        before, metadata=replace(before.metadata, annotations={**before.annotations, names.WAITING: now})
    )


class Invariants:
    def __init__(self, world):
        self.world, self.cluster, self.timeline = world, world.cluster, world.timeline
        self.past, self.last_seen, self.joined_at = Past(world), {}, {}
        self.gates = Gates(world, self.past)
        self.smallest, self.largest = Counter(), Counter()  # the size that each pool may have at rest
        self.vanished = {}  # control-plane nodes that nothing has replaced, and since when
        self.deleted_dead = set()
        self.given_up = False  # a person said to go on without a machine
        self.has_updated, self.returned, self.has_evicted, self.has_announced = set(), set(), set(), set()
        self.ordered = Counter()  # by operation and action
        self.ready_at = defaultdict(dict)  # by app: when each pod last served, unless we took it
        self.ready_since, self.seen_ready = {}, set()
        self.ready_before, self.most_ready = defaultdict(dict), defaultdict(Counter)  # by operation and app
        self.changes = Counter()  # what the audit log must have
        self.writes, self.allows_force = 0, False
        self.cluster.listeners.append(self._see)

    def _see(self, stream, found, is_deleted):
        if stream == "pods":
            self._see_pod(found, is_deleted)
        elif stream == "nodes":
            self._see_node(self.last_seen.get(found.uid), found, is_deleted)
        if stream in ("nodes", "policies"):
            self.past.record()

    def _see_pod(self, pod, is_deleted):
        app = self.cluster.apps.of(pod)
        own = self.ready_at[app.name]
        if pod.is_serving and not is_deleted:
            own[pod.uid] = float("inf")
            self.ready_since.setdefault(pod.uid, self.timeline.seconds)
            for most in self.most_ready.values():
                most[app.name] = max(most[app.name], len(app.serving()))
        elif self.ready_since.pop(pod.uid, None) is not None and pod.uid in own:
            own[pod.uid] = min(own[pod.uid], self.timeline.seconds)

    def _see_node(self, before, node, is_deleted):
        self.last_seen[node.uid] = node
        self.joined_at.setdefault(node.uid, self.timeline.seconds)
        if before and before.is_ready and self._could_be_seen(node):
            self.seen_ready.add(node.uid)
        if before and before.spec.unschedulable != node.spec.unschedulable and self.world.service.databases:
            self.changes[node.name, "cordon" if node.spec.unschedulable else "uncordon"] += 1
        if (
            node.is_deleting
            and before
            and not before.is_deleting
            and node.name in self.world.machines.lost
            and not node.is_ready
        ):
            self.deleted_dead.add(node.uid)
        is_scale_down = node.annotations.get(names.TERMINATE) == names.SCALE_DOWN
        if (
            node.is_control_plane
            and is_deleted
            and not is_scale_down
            and len(self.world.service.api.control_plane_nodes()) < 3
        ):
            if self._could_be_seen(node):
                self.vanished[node.name] = self.timeline.seconds
        elif node.is_control_plane and before is None and self.vanished:
            del self.vanished[next(iter(self.vanished))]

    def _could_be_seen(self, node):
        service = self.world.service
        since = max(self.joined_at[node.uid], service.started_at, service.deaf_until)
        return service.databases and self.timeline.seconds > 1 + since

    def last_seen_as(self, name):
        return next(node for node in reversed(self.last_seen.values()) if node.name == name)

    def on_eviction_by_another(self, name):
        self.changes[name, "evict"] += bool(self.world.service.databases)

    def on_database_loss(self):
        self.seen_ready.clear()

    def on_retry(self, name):
        self.given_up = True
        self.vanished.pop(name, None)

    def on_pass(self):
        require(self.world.service.passes < MOST_PASSES, "comes to rest", f"{MOST_PASSES} passes")

    # Nodes.

    def on_node_write(self, before, after):
        self.writes += not _only_rewords(before, after)
        name, was, now = before.name, before.spec.unschedulable, after.spec.unschedulable
        is_asked = any(names.GROUP in key for key in before.annotations) or before.metadata.finalizers
        require(pool(before) != "none" or is_asked or before.status.conditions[1:], "untouched unasked", name)
        if "karpenter.sh/nodepool" in after.labels and (
            marks(after).get("cordoned") or names.PRESERVED_UNTIL in after.annotations
        ):
            require(after.annotations.get(truth.DO_NOT_DISRUPT) == "true", "what we hold is shielded", name)
        if was and not now:
            self._on_uncordon(before)
        self.world.automation.on_node_write(before, after)
        is_for_holder = truth.is_held(after) and marked(after).get("step") != "Cordon"
        if now and not was:
            self.timeline.tell(f"nodelife cordons {name}")
            self.world.moment("cordon")
            if marked(after).get("id") in self.returned and not is_for_holder:
                is_halted = self.world.service.database.operations[marked(after)["id"]].phase == "Halted"
                require(is_halted or after.is_terminating, "drained once", f"{name} was back in service")
        if after.is_terminating and not before.is_terminating and not after.is_deleting:
            self.has_announced.add(after.uid)
            self._on_start(after, "terminate")
        elif (
            now
            and not was
            and marked(after).get("kind") in ("update", "preserve", "trigger", "repair")
            and "actedAt" not in marked(after)
            and not is_for_holder
        ):
            self._on_start(after, marked(after)["kind"])
        if after.status.status_of(names.DRAINED) == "True" != before.status.status_of(names.DRAINED):
            self.world.moment("drained")

    def _on_uncordon(self, node):
        self.timeline.tell(f"nodelife uncordons {node.name}")
        self.world.moment("uncordon")
        require(not truth.is_cordoned_by_hand(node), "undoes only its own", f"{node.name} was cordoned by a person")
        require(not self.world.machines.holding(node.uid), "no pods on a doomed node", f"{node.name} is still ordered")
        require(node.name not in self.world.machines.ended, "no pods on a doomed node", f"{node.name} was ended")
        detached = self.world.service.api.detached_pods(node.name, since="")
        require(not detached or self.world.service.has_frozen, "nothing outlives", f"a detached pod on {node.name}")
        if "actedAt" in marked(node):
            self.returned.add(marked(node)["id"])

    def _on_start(self, node, kind):
        """An automatic operation takes a node out of service."""
        group, present = pool(node), self.past.present
        is_repair = kind == "repair" or (kind == "terminate" and names.TERMINATE not in node.annotations)
        self.gates.check(node, "repair" if is_repair else kind, "is taken out")
        self.gates.check_capacity(node, kind, "is taken out")
        service, others = self.world.service, [one for one in present.members(group) if one.uid != node.uid]
        is_held = any(key.startswith(names.DRAIN_PREFIX) for key in node.annotations)
        require(not (is_held and (kind == "update" or is_repair)), "people win", f"{node.name} is held")
        is_theirs = node.has_taint(truth.DISRUPTED) or (
            node.has_taint(truth.OUTDATED) and (is_repair or kind == "update")
        )
        require(not is_theirs, "what a neighbour does is theirs", f"{node.name} is taken out")
        if is_repair:
            require(not any(map(truth.is_repair, others)), "one repair at a time", node.name)
            require(
                kind == "repair"
                or "job" not in present.spec(group, "provider")
                or not self.past.throughout(lambda then: "job" in then.spec(group, "provider"), WATCHER_LAG),
                "starts only what can end",
                node.name,
            )
        if kind == "update":
            self.world.automation.on_update(node)
        if kind == "update" and service.databases == 1:
            running = {one.id for one in service.database.active.values()}  # the marks go a moment later
            self._order(node, [one for one in others if is_in(one, "update") and marked(one)["id"] in running])

    def _order(self, node, updating):
        group = pool(node)
        require(not updating or group in self.has_updated, "the canary goes alone", f"{node.name} goes too")
        if self.past.present.spec(group, "rollout").get("oneZoneAtATime"):
            zones = {one.labels[names.ZONE] for one in (node, *updating)}
            require(len(zones) == 1, "one zone at a time", f"{node.name} is in another")

    def on_operation(self, before, after):
        if before is None and after.kind == "update" and after.actor.name != "recovery":
            self._on_admission(after)
        if before is None or before.phase is not after.phase:
            self.writes += 1
            self.timeline.tell(f"  {after.kind} of {after.node_name}: {after.phase} {after.halt_cause}".rstrip())
        if after.finished_at and after.phase == "Succeeded" and after.kind == "update":
            self.has_updated.add(after.group)
            for app, ready in self.ready_before.pop(after.id, {}).items():
                most = self.most_ready[after.id][app]
                require(
                    most >= ready or self.world.service.databases > 1,
                    "done means recovered",
                    f"{app} got to {most} of {ready}",
                )

    def _on_admission(self, operation):
        def is_waiting(then):
            in_line = (one for one in then.members(operation.group) if one.is_control_plane)
            return any(taint.key == names.UPDATE_TAINT for one in in_line for taint in one.spec.taints)

        self.world.automation.on_admission(operation)
        if not operation.is_control_plane:
            require(
                not self.past.throughout(is_waiting, WATCHER_LAG + 10),
                "the control plane goes first",
                operation.node_name,
            )

        def is_rolled(then):
            members = then.members(operation.group)
            return any(one.has_taint(truth.OUTDATED) and truth.is_in_service(one) for one in members)

        require(not self.past.throughout(is_rolled, WATCHER_LAG + 10), "one rollout at a time", operation.node_name)
        problem = self.world.machines.problem
        require(problem != "broken from the start", "starts nothing in vain", f"{operation.node_name}: {problem}")

    # Pods.

    def on_detachment(self, pod):
        self.writes += 1
        if node := self.cluster.nodes.get(pod.spec.node_name):
            self._on_taking(pod, node)

    def _on_taking(self, pod, node):
        operation, app = marked(node).get("id"), self.cluster.apps.of(pod)
        if is_automatic(node) and node.spec.unschedulable and not self.held(node):
            require(operation not in self.returned, "drained once", f"{node.name} was back in service")
            if operation not in self.has_evicted and "actedAt" not in marked(node):
                self.gates.check(
                    node, "repair" if truth.is_repair(node) else marked(node)["kind"], "loses its first pod"
                )
            if pod.is_serving and not node.is_silent:
                steady = [
                    one
                    for one in app.serving()
                    if not one.is_detached and self.ready_since[one.uid] < self.world.service.pass_began
                ]
                self.ready_before[operation].setdefault(app.name, min(len(steady), app.replicas))
        self.has_evicted.add(operation)
        self.most_ready[operation][app.name] = len(app.serving()) - 1

    def on_removal(self, pod, *, is_eviction):
        self.writes += 1
        app, began, name = self.cluster.apps.of(pod), self.world.service.pass_began, pod.spec.node_name
        self.timeline.tell(f"nodelife evicts {pod.name} from {name}")
        self.world.moment("eviction")
        is_forced = self.world.automation.may_force(pod)
        require(is_eviction or is_forced or self.allows_force, "no budget is bypassed", pod.name)
        self.changes[name, "evict"] += is_eviction
        was_serving = self.ready_at[app.name].pop(pod.uid, 0) >= began
        if (node := self.cluster.nodes.get(name)) is None:
            return
        self._on_taking(pod, node)
        if not (was_serving and pod.is_serving) or node.is_silent or is_forced:
            return
        left = sum(at >= began for at in self.ready_at[app.name].values())
        limit = app.replicas - (1 if app.kind == "StatefulSet" else app.replicas // 2)
        if app.replicas == 1 and self.past.present.spec(pool(node), "drain").get("surge") is False:
            limit = 0
        is_replaced = pod.is_detached and left >= self._served_when_detached(pod)
        require(app.budget or left >= limit or is_replaced, "services stay up", f"{app.name} is left with {left}")

    def _served_when_detached(self, pod):
        return max(1, json.loads(pod.annotations[names.DETACHED]).get("serving", 0))

    def held(self, node):
        return any(node.name in then.nodes and truth.is_held(then.nodes[node.name]) for then in self.past.since())

    def on_forced_deletion(self, name):
        self.writes += 1
        orders = self.world.machines.orders.values()
        is_ended = any(one.is_done and (one.node.name, one.request.action) == (name, "terminate") for one in orders)
        is_off = name in self.world.machines.ended | self.world.machines.switched_off
        require(is_ended or is_off, "a silent machine is not a stopped one", name)

    # Machines.

    def on_order(self, request, node):
        """A provider accepts a request that it has not had before."""
        self.writes += 1
        group, name, action = request.group, node.name, request.action
        self.ordered[request.operation, action] += 1
        require(self.ordered[request.operation, action] == 1, "each machine once", f"{action} {name}")
        if name not in self.cluster.nodes or action == "power on":
            return
        self.world.automation.on_order(request, node)
        kind = "update" if action == "surge" else marked(node).get("kind", "update")
        if pool(node) == group:
            self.gates.check(node, "repair" if truth.is_repair(node) else kind, f"is handed over for {action}")
        if action == "surge":
            self.gates.check_surge(node)
            return
        is_unasked = kind == "terminate" and names.TERMINATE not in node.annotations
        if is_unasked and node.uid in self.deleted_dead and not request.replace:
            is_surplus = any(one.request.action == "surge" for one in self.world.machines.orders.values())
            require(is_surplus, "a lost machine never shrinks its pool", name)
        if kind == "terminate":
            require(node.uid in self.has_announced or node.is_deleting, "only what was asked", f"{name} is terminated")
        pods = [pod for pod in self.cluster.apps.pods_on(name) if self.cluster.apps.of(pod).kind != "DaemonSet"]
        is_live = self.past.throughout(
            lambda then: name in then.nodes and then.nodes[name].is_ready and then.nodes[name].spec.unschedulable
        )
        require(not (is_live and any(pod.is_serving for pod in pods)), "emptied first", name)
        if kind == "update" and action == "terminate":
            surge_node = marks(node).get("standIn")

            def is_missing(then):
                return not any(
                    one.uid == surge_node and one.is_ready and not one.is_deleting for one in then.nodes.values()
                )

            require(not self.past.throughout(is_missing), "the surge node is there", f"{name} is removed")
        if self.world.local_volumes.get(name):
            provider = self.past.present.spec(group, "provider")
            require(
                action != "terminate" and (provider.keys() <= {"job", "redfish"} or "InPlace" in str(provider)),
                "no data is lost",
                name,
            )
