"""What must not be so when the service takes a node, its first pod or its machine: what the safety checks are for."""

from lifecycle.model import names
from tests.simulation import truth
from tests.simulation.past import WATCHER_LAG, require
from tests.simulation.truth import is_automatic, marked, marks, pool


class Gates:
    def __init__(self, world, past):
        self.world, self.cluster, self.timeline, self.past = world, world.cluster, world.timeline, past

    def check(self, node, kind, what):
        group, began, subject = pool(node), self.world.service.pass_began, f"{node.name} {what}"
        require(not self.past.throughout(lambda then: then.is_paused(group)), "paused means paused", subject)
        require(not self.past.throughout(lambda then: then.is_invalid(group)), "a bad spec stops automation", subject)
        service = self.world.service
        is_blind = service.deaf_until > self.timeline.seconds and service.deaf_since < began - WATCHER_LAG
        require(not is_blind, "no slot from a stale view", subject)
        if kind in ("update", "repair"):
            require(not self.past.throughout(lambda then: then.is_halted(group)), "halted means halted", subject)
        if kind != "terminate":
            require(
                not self.past.throughout(lambda then: self._is_failing(then, group), WATCHER_LAG),
                "too many unhealthy",
                subject,
            )
        if kind == "update":
            is_closed = self.past.throughout(
                lambda then: then.is_closed(group, began) and then.is_closed(group, self.timeline.seconds)
            )
            require(not is_closed, "only within the window", subject)
            require(
                not self.past.throughout(lambda then: then.fleet.spec.get("maxUnavailable") == 0),
                "the fleet's budget holds",
                subject,
            )
        if kind == "update" and not node.is_control_plane:
            require(
                not self.past.throughout(lambda then: self._is_too_new(then, node)),
                "no kubelet newer than the control plane",
                subject,
            )
        if node.is_control_plane and kind != "preserve":
            self._quorum(node, subject)

    def _is_failing(self, then, group):
        members = then.members(group)
        down = sum(
            not one.is_ready
            and "actedAt" not in marked(one)
            and one.uid in self.world.invariants.seen_ready  # else it may still be joining
            and not any(order.node.uid == one.uid for order in self.world.machines.orders.values())
            for one in members
        )
        return down > then.most_unhealthy(group, max(len(members), self.world.invariants.largest[group]))

    def _is_too_new(self, then, node):
        own = (one.status.node_info.kubelet_version for one in then.nodes.values() if one.is_control_plane)
        wanted = then.spec(pool(node), "upToDate").get("kubeletVersion")
        newest = min(own, default=self.cluster.managed_version), node.status.node_info.kubelet_version
        return wanted and truth.minor(wanted) > max(map(truth.minor, newest))

    def _quorum(self, node, subject):
        invariants = self.world.invariants

        def is_down(then, name):
            peer = then.nodes.get(name)
            is_handed_over = peer and "actedAt" in marked(peer) and marked(peer)["id"] not in invariants.returned
            return peer and (not peer.is_ready or (peer.is_deleting and not node.is_deleting) or is_handed_over)

        for peer in self.world.service.api.control_plane_nodes():
            if peer.uid != node.uid:
                require(
                    not self.past.throughout(lambda then, name=peer.name: is_down(then, name)),
                    "quorum",
                    f"{subject}, and {peer.name} is down",
                )
        # Only members remember their peers. Other nodes have no provider, so their machines are safe.
        is_managed = pool(node) in self.past.present.groups or "actedAt" in marked(node)
        for name, since in invariants.vanished.items() if is_managed else ():
            require(
                name == node.name or since >= self.world.service.pass_began,
                "quorum",
                f"{subject}, and {name} has vanished",
            )

    def check_capacity(self, node, kind, what):
        """Those that we took out count at once, and the others once the watcher must have seen them."""
        group, present = pool(node), self.past.present
        if group not in present.groups or not self.past.throughout(
            lambda then: (
                node.name in then.nodes
                and then.nodes[node.name].is_ready
                and not any(key.startswith(names.DRAIN_PREFIX) for key in then.nodes[node.name].annotations)
                and not truth.is_cordoned_by_hand(then.nodes[node.name])
                and truth.is_in_service(then.nodes[node.name])
            ),
            WATCHER_LAG,
        ):
            return

        def is_out(one):
            def was_out(then):
                other = then.nodes.get(one.name)
                return other and not truth.is_in_service(other) and names.PRESERVED_UNTIL not in other.annotations

            is_joining = one.name.startswith("new") and not one.spec.unschedulable
            return (
                one.uid != node.uid
                and not is_joining
                and was_out(present)
                and ((is_automatic(one) and one.spec.unschedulable) or self.past.throughout(was_out, WATCHER_LAG))
            )

        least = int(kind != "update" or node.is_control_plane)
        moments = list(self.past.since(WATCHER_LAG))
        allowed = max(
            then.spec(group, "rollout").get("maxUnavailable", 1) + len(then.surged(group)) for then in moments
        )
        out = [one.name for one in present.members(group) if is_out(one)]
        require(len(out) < max(allowed, least), "the budget holds", f"{node.name} {what} beside {out}")
        caps = [then.fleet.spec.get("maxUnavailable", 99) for then in moments]
        out = [one.name for one in present.nodes.values() if pool(one) in present.groups and is_out(one)]
        require(len(out) < max(*caps, least), "the fleet's budget holds", f"{node.name} {what} beside {out}")

    def check_surge(self, node):
        """A machine is extra from its order until the node that it is for has been handed over."""
        group, machines, invariants = pool(node), self.world.machines, self.world.invariants
        if invariants.given_up or self.world.service.databases > 1:
            return
        surged = [one.node for one in machines.orders.values() if one.request.action == "surge"]
        present = self.past.present.members(group)
        there = {None, *(one.uid for one in present)}  # a surge node that has gone is not extra
        members = {
            one.uid for one in present if marked(one).get("kind") == "update" and marks(one).get("standIn") in there
        }
        extra = {one.name for one in surged if one.uid in members and one.name not in machines.ended} - {node.name}
        allowed = max(then.spec(group, "rollout").get("maxSurge", 0) for then in self.past.since(WATCHER_LAG))
        require(len(extra) < allowed, "no more than maxSurge", f"{node.name} is surged beside {sorted(extra)}")
