"""What sends traffic to pods, or lets it through."""

from collections.abc import Mapping

from lifecycle.model.objects import Object, Part
from lifecycle.model.selector import Selector
from lifecycle.model.workloads import Pod


class ServiceSpec(Part, frozen=True):
    type: str = "ClusterIP"
    selector: Mapping[str, str] = {}
    external_traffic_policy: str = "Cluster"


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return (Selector(self.spec.selector),) if self.spec.selector else ()

    def selects(self, pod: Pod) -> bool:
        is_beside = pod.metadata.namespace == self.metadata.namespace
        return is_beside and any(selector.matches(pod.labels) for selector in self.selectors)


class Peer(Part, frozen=True):
    pod_selector: Selector = Selector()


class NetworkRule(Part, frozen=True, rename={"sources": "from"}):
    sources: tuple[Peer, ...] = ()
    to: tuple[Peer, ...] = ()


class NetworkPolicySpec(Part, frozen=True):
    pod_selector: Selector = Selector()
    ingress: tuple[NetworkRule, ...] = ()
    egress: tuple[NetworkRule, ...] = ()


class NetworkPolicy(Object, frozen=True):
    spec: NetworkPolicySpec = NetworkPolicySpec()

    @property
    def selectors(self) -> tuple[Selector, ...]:
        peers = (peer for rule in (*self.spec.ingress, *self.spec.egress) for peer in (*rule.sources, *rule.to))
        return (self.spec.pod_selector, *(peer.pod_selector for peer in peers))
