"""What a plan says about nodes that run virtual machines."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from lifecycle.kube.api import Api
from lifecycle.kube.hypervisors import hypervisor_of
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.kube.policies import fetch_fleet
from lifecycle.model.hypervisor import Hypervisor
from lifecycle.model.objects import Node
from lifecycle.model.policy import Hypervisors
from lifecycle.model.text import count, join_truncated
from lifecycle.model.workloads import NodeWorkloads
from lifecycle.rules.drain.dry_run import Finding, NodePlan
from lifecycle.rules.hypervisor import evacuation


class Guests:
    def __init__(self, api: Api, nodes: Sequence[Node], now: datetime) -> None:
        settings = fetch_fleet(api).spec.hypervisors
        nodes = nodes if settings.enabled else []
        found = zip(nodes, in_parallel(lambda node: hypervisor_of(api, node), nodes), strict=True)
        self._findings = {
            node.name: _finding(node, hypervisor, settings, now)
            for node, hypervisor in found
            if evacuation.is_managed(node, hypervisor, settings)
        }

    def without_signal(self, node: Node, node_workloads: NodeWorkloads) -> NodeWorkloads:
        """The signalling pod leaves with the virtual machines, so its budget is nothing to warn of."""
        return evacuation.without_signal(node_workloads) if node.name in self._findings else node_workloads

    def added_to(self, plan: NodePlan) -> NodePlan:
        finding = self._findings.get(plan.node)
        return replace(plan, findings=(*plan.findings, finding)) if finding else plan


def _finding(node: Node, hypervisor: Hypervisor | None, settings: Hypervisors, now: datetime) -> Finding | None:
    if (blocker := evacuation.wait_for_guests(node, hypervisor, settings, now)) is None:
        return None
    if hypervisor is None or hypervisor.maintenance or blocker.reason != evacuation.MOVING:
        return Finding(node.name, blocker.reason, blocker.message, blocker.is_stuck)
    listed = join_truncated(one.name for one in hypervisor.status.instances)
    machines = count(hypervisor.guests, "virtual machine") + (f" ({listed})" if listed else "")
    message = f"it has {machines}; the drain sets its Hypervisor's spec.maintenance, and waits for Evicting=False"
    return Finding(node.name, blocker.reason, message)
