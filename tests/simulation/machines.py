"""The machines behind the nodes, and each kind of provider as its documentation describes it."""

import itertools
from dataclasses import dataclass

from lifecycle.model import names
from lifecycle.model.objects import Metadata, Node, Object
from lifecycle.model.provider import Answer, MachineState, Outcome, ProviderRequest
from tests.simulation.truth import OUTDATED

PROVIDERS = {
    "reboot": {"webhook": {"url": "https://reboot.example.com/"}},
    "replace": {"webhook": {"url": "https://replace.example.com/"}},
    "job": {"job": {"template": {}}},
    "clusterAPI": {"clusterAPI": {}},
    "karpenter": {"karpenter": {}},
    "aws": {"aws": {}},
    "in-place": {"webhook": {"url": "https://in-place.example.com/", "updates": "InPlace"}},
    "redfish": {"redfish": {"systems": {}, "secretRef": {"name": "bmc"}}},
}
REBOOT_SECONDS, JOIN_SECONDS, SLOW_SECONDS = 8, 12, 45
_INHERITED = ("pool", names.ZONE, names.CONTROL_PLANE)


@dataclass
class Order:
    """A request that a provider has accepted."""

    request: ProviderRequest
    provider: str
    node: Node
    is_done: bool = False


class Machines:
    def __init__(self, world):
        self.world, self.cluster, self.timeline = world, world.cluster, world.timeline
        self.answers = []  # for the next new requests: 202, 503, 422, "late", or a number of seconds to take
        self.lose_next = 0  # this many machines do not come back, or do not join
        self.problem = ""  # with the set-up
        self.is_image_bad = False  # updated machines keep their old versions
        self.keeps_names = False  # a webhook's replacement registers as the old Node
        self.orders, self.calls, self.ended, self.detached, self.joined = {}, [], set(), set(), []
        self.lost = set()  # by no provider's doing
        self.switched_off = set()  # by a BMC
        self.hung = set()  # only a cut of the power cures these
        self._numbers = itertools.count(1)

    def provider_for(self, provider):
        return Provider(self, provider.spec.get("url", provider.name).removeprefix("https://").partition(".")[0])

    def holding(self, uid):
        """The requests to take this machine down that are accepted, and not yet carried out."""
        own = (
            one
            for one in self.orders.values()
            if one.node.uid == uid and one.request.action not in ("surge", "power on")
        )
        return [one for one in own if not one.is_done]

    def unfinished_job(self, node):
        keys = [one.request.idempotency_key for one in self.holding(node.uid) if one.provider == "job"]
        return Object(Metadata(keys[0], "nodelife", keys[0])) if keys else None

    def withdraw(self, key):
        if order := self.orders.get(key):
            order.is_done = True

    def answer(self, provider, request):
        self.calls.append(request)
        if request.only_looks:
            return Answer(Outcome.DONE if request.target.name in self.switched_off else Outcome.RETRY)
        if self.world.service.has_lost_its_lease and request.idempotency_key not in self.orders:
            return Answer(Outcome.RETRY, "no answer")  # docs/limits.md says what an endpoint owes a frozen worker
        neighbour = self.world.neighbour
        machine = neighbour.machines[request.target.name] if neighbour else None
        is_theirs = machine and machine.is_deleting and request.idempotency_key not in self.orders
        if is_theirs and provider == "clusterAPI":
            return Answer(Outcome.DONE if machine.is_off else Outcome.WORKING, "", machine.is_off, was_turned_away=True)
        if (order := self.orders.get(request.idempotency_key)) is None:
            node, mood = self.cluster.nodes.get(request.target.name), self.answers.pop(0) if self.answers else 200
            self.timeline.tell(f"nodelife asks {provider} to {request.action} {request.target.name}: {mood}")
            self.world.moment("call")
            if mood in (503, 422) or (provider == "job" and request.action != "update"):
                return Answer(
                    Outcome.RETRY if mood == 503 else Outcome.FAILED, f"it answered {mood}", was_turned_away=mood == 503
                )
            node = node or self.world.invariants.last_seen[request.target.uid]
            self.world.invariants.on_order(request, node)
            order = self.orders[request.idempotency_key] = Order(request, provider, node)
            if mood in (200, "late") and provider in ("reboot", "replace"):
                self._carry_out(order)
            else:
                self.timeline.after({202: SLOW_SECONDS, 200: 1, "late": 1}.get(mood, mood), self._carry_out, order)
            if mood == "late":
                return Answer(Outcome.RETRY, "no answer within 10 s")
        if request.action == "power off" and order.is_done and order.node.name not in self.switched_off:
            self._switch(order)  # someone has switched it on since
        if not order.is_done or (order.provider == "karpenter" and not machine.is_off):
            return Answer(Outcome.WORKING, "it answered 202")
        if order.provider == "karpenter":
            return Answer(Outcome.DONE, "done", machine_is_gone=True, is_not_replaced=True)
        return Answer(Outcome.DONE, "done", order.provider in ("clusterAPI", "aws") and request.action != "surge")

    def _carry_out(self, order):
        if order.is_done:
            return
        order.is_done, request, node = True, order.request, order.node
        self.timeline.tell(f"{order.provider} carries out the {request.action} of {node.name}")
        if order.provider == "karpenter":
            self.ended.add(node.name)
            self.world.neighbour.delete(node.name)
            return
        if request.action in ("power off", "power on"):
            self._switch(order)
            return
        is_lost, info = self.lose_next > 0, self._image(node, request.group)
        self.lose_next -= is_lost
        if request.action == "update" and order.provider == "in-place":
            self.timeline.after(3, self._restart_kubelet, node.name, info)
            return
        if request.action == "update" and order.provider in ("reboot", "job", "redfish"):
            self.cluster.power_off(node.name, self.timeline.random.choice([1, 40]))
            if not is_lost:
                self.timeline.after(REBOOT_SECONDS, self.boot, node.name, info)
            return
        if self.keeps_names and request.action == "terminate" and request.replace and order.provider == "reboot":
            self.boot(node.name, info)
            return
        is_owed = request.action == "surge" or (request.replace and node.uid not in self.detached)
        if request.action == "surge" and order.provider == "aws":
            self.detached.add(node.uid)
        elif request.action != "surge":
            self.ended.add(node.name)
            if self.world.neighbour and self.world.neighbour.name == "cluster-api":
                machine = self.world.neighbour.machines[node.name]
                machine.is_deleting = machine.is_ordered = machine.is_off = True
            self.cluster.power_off(node.name, self.timeline.random.choice([1, 40]))
            if order.provider == "clusterAPI" or (order.provider, request.action) == ("replace", "update"):
                self.cluster.delete_node(node.name)
        if is_owed and not is_lost:
            self.timeline.after(JOIN_SECONDS, self.join, node.labels, info)

    def _switch(self, order):
        name = order.node.name
        if order.request.action == "power off":
            self.switched_off.add(name)
            self.hung.discard(name)
            self.cluster.power_off(name, 40)
        else:
            self.switched_off.discard(name)
            self.timeline.after(REBOOT_SECONDS, self.boot, name)

    def _restart_kubelet(self, name, info):
        if name in self.cluster.running:
            self.cluster.set_condition(name, names.READY, "True", **info)

    def replace_unasked(self, node):
        """Nobody tells nodelife, which may have added a machine for the same one."""
        self.world.invariants.smallest[node.labels["pool"]] -= 1
        self.world.invariants.largest[node.labels["pool"]] += 1
        self.timeline.after(JOIN_SECONDS, self.join, node.labels, self._image(node, node.labels["pool"]))

    def _image(self, node, group_name):
        group, info = self.cluster.groups.get(group_name), node.status.node_info
        wanted = group.spec.get("upToDate", {}) if group and not self.is_image_bad else {}
        return {
            "kubelet_version": wanted.get("kubeletVersion", info.kubelet_version),
            "kernel_version": wanted.get("kernelVersion", info.kernel_version),
        }

    def boot(self, name, info=None):
        if name not in self.ended | self.lost | self.switched_off | self.hung:
            self.timeline.tell(f"{name} boots")
            self.cluster.power_on(name, **info or {})

    def join(self, labels, info):
        name, labels = f"new{next(self._numbers)}", {key: labels[key] for key in _INHERITED if key in labels}
        self.timeline.tell(f"{name} joins")
        self.joined.append(name)
        self.cluster.add_node(name, labels, version=info["kubelet_version"], kernel=info["kernel_version"])
        self.world.moment("join")


class Provider:
    def __init__(self, machines, name):
        self.machines, self.name = machines, name

    def describe(self, target):
        neighbour = self.machines.world.neighbour
        return neighbour.describe(target.name) if neighbour else MachineState(problem="out of reach")

    def shield(self, target, *, is_wanted):
        world = self.machines.world
        world.service.yield_turn()
        world.neighbour.shield(target.name, is_wanted)
        world.service.yield_turn()
        return self.describe(target)

    def check(self, intent):
        if intent and intent.action == "update" and intent.target.uid in self.machines.detached:
            return "aws: the instance is detached already"
        node = self.machines.world.get(intent.target.name) if intent else None
        if self.name == "clusterAPI" and node and node.has_taint(OUTDATED):
            return "clusterAPI: its MachineDeployment is rolling out"
        return self.machines.problem

    def call(self, request):
        self.machines.world.service.yield_turn()
        answer = self.machines.answer(self.name, request)
        self.machines.world.service.yield_turn()
        return answer
