"""Karpenter and Cluster API, making the real ones' writes in their order. `tests/neighbours` runs those."""

from dataclasses import dataclass

from msgspec.structs import replace

from lifecycle.model.objects import Taint
from lifecycle.model.provider import MachineState, Shield
from tests.simulation.truth import DISRUPTED, DO_NOT_DISRUPT, OUTDATED, pool

FINALIZER = "karpenter.sh/termination"
EVICT_SECONDS, END_SECONDS, GIVE_UP_SECONDS = 5, 6, 300


@dataclass
class Machine:
    """A Machine or a NodeClaim."""

    is_deleting: bool = False
    cause: str = ""
    shield: Shield = Shield.NONE
    is_ordered: bool = False  # by nodelife, whose provider sees to the pool
    is_off: bool = False


class Neighbour:
    """It takes on every node of a pool, and every one that joins."""

    def __init__(self, world):
        self.world, self.cluster, self.timeline = world, world.cluster, world.timeline
        self.machines, self.problem = {}, ""
        world.neighbour = self
        self.cluster.listeners.append(self._see)
        for node in list(self.cluster.nodes.values()):
            self._see("nodes", node, False)

    def _see(self, stream, node, is_deleted):
        if stream == "nodes" and not is_deleted and pool(node) != "none" and node.name not in self.machines:
            self.machines[node.name] = Machine()
            self.timeline.after(0, lambda: self.world.get(node.name) and self.register(self.world.get(node.name)))

    def describe(self, name):
        if self.problem:
            return MachineState(problem=self.problem, may_mend=True)
        if (machine := self.machines[name]).is_off:
            return MachineState(is_gone=True)
        return MachineState(f"Machine {name}", False, machine.is_deleting, cause=machine.cause, shield=machine.shield)

    def taint(self, name, key, effect):
        if (node := self.world.get(name)) and not node.has_taint(key):
            self.cluster.save_node(
                replace(node, spec=replace(node.spec, taints=(*node.spec.taints, Taint(key, effect))))
            )

    def drain(self, name, then, waited=0):
        """Through the pods' budgets."""
        apps, node = self.cluster.apps, self.world.get(name)
        pods = [pod for pod in apps.pods_on(name) if apps.of(pod).kind != "DaemonSet"] if node else []
        for pod in (one for one in pods if not one.is_deleting and DO_NOT_DISRUPT not in one.annotations):
            if (budget := apps.of(pod).budget) is None or budget.status.disruptions_allowed or not pod.is_ready:
                self.world.invariants.on_eviction_by_another(name)
                self.world.story.on_eviction(pod, is_ours=False)
                apps.evict(pod)
        if pods and not node.is_silent and waited < GIVE_UP_SECONDS:
            self.timeline.after(EVICT_SECONDS, self.drain, name, then, waited + EVICT_SECONDS)
        else:
            self.timeline.after(END_SECONDS, then, name)

    def switch_off(self, name):
        self.world.machines.lost.add(name)
        self.cluster.power_off(name, 40)


class Karpenter(Neighbour):
    name = "karpenter"

    def register(self, node):
        finalizers = node.metadata.finalizers if node.is_deleting else (*node.metadata.finalizers, FINALIZER)
        self.cluster.save_node(node, labels={**node.labels, "karpenter.sh/nodepool": "default"}, finalizers=finalizers)

    def _see(self, stream, node, is_deleted):
        super()._see(stream, node, is_deleted)
        if stream == "nodes" and node.is_deleting and FINALIZER in node.metadata.finalizers:
            self.timeline.after(0.05, self.delete, node.name)

    def strike(self, name):
        """Consolidation, which heeds the shield."""
        node = self.world.get(name)
        if node.annotations.get(DO_NOT_DISRUPT) != "true" and not self.machines[name].is_deleting:
            self.timeline.tell(f"Karpenter disrupts {name}")
            self.taint(name, DISRUPTED, "NoSchedule")
            self.machines[name].cause = "Underutilized"
            self.timeline.after(self.timeline.random.choice([0.1, 20]), self.delete, name)

    def overrule(self, name):
        """An expiry, which does not."""
        self.delete(name)

    def delete(self, name):
        if not (machine := self.machines[name]).is_deleting and (node := self.world.get(name)):
            machine.is_deleting = True
            self.timeline.tell(f"Karpenter removes {name}")
            self.world.invariants.smallest[pool(node)] -= 1
            self.cluster.delete_node(name)
            self.taint(name, DISRUPTED, "NoSchedule")
            self.drain(name, self._end)

    def _end(self, name):
        self.switch_off(name)
        self.machines[name].is_off = True
        if node := self.world.get(name):
            self.cluster.save_node(node, finalizers=tuple(one for one in node.metadata.finalizers if one != FINALIZER))


class ClusterApi(Neighbour):
    name = "cluster-api"

    def register(self, node):
        self.cluster.annotate_node(node.name, {"cluster.x-k8s.io/machine": node.name})

    def shield(self, name, is_wanted):
        machine = self.machines[name]
        if not self.problem and not machine.is_deleting and machine.shield is not Shield.THEIRS:
            machine.shield = Shield.OURS if is_wanted else Shield.NONE

    def strike(self, name):
        """A MachineHealthCheck, which heeds the shield."""
        if self.machines[name].shield is Shield.NONE:
            self.delete(name, "Unhealthy")

    def overrule(self, name):
        """A rollout of the node's pool, which does not."""
        old = [node.name for node in self.cluster.nodes.values() if pool(node) == pool(self.world.get(name))]
        self.timeline.tell(f"Cluster API rolls {old}")
        for place, one in enumerate(one for one in old if not self.world.get(one).is_control_plane):
            self.taint(one, OUTDATED, "PreferNoSchedule")
            self.timeline.after(30 + 40 * place, self.delete, one, "Rollout")

    def delete(self, name, cause=""):
        if not (machine := self.machines[name]).is_deleting and self.world.get(name):
            machine.is_deleting, machine.cause = True, cause
            self.timeline.tell(f"Cluster API deletes the Machine of {name}")
            self.cluster.cordon(name)
            self.drain(name, self._end)

    def _end(self, name):
        machine, node = self.machines[name], self.world.invariants.last_seen_as(name)
        self.switch_off(name)
        self.cluster.delete_node(name)
        self.timeline.after(0.2, setattr, machine, "is_off", True)
        if not machine.is_ordered:
            self.world.machines.replace_unasked(node)
