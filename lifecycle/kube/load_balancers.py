"""Reading which load balancers a node matters to."""

from collections.abc import Sequence

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.model import names
from lifecycle.model.objects import Node
from lifecycle.model.services import Service
from lifecycle.model.snapshot import LoadBalancers
from lifecycle.model.workloads import Pod


def read_load_balancers(api: Api, node_name: str, pods: Sequence[Pod]) -> LoadBalancers:
    services = [one for one in api.cached_items(paths.SERVICES, Service) if one.spec.type == "LoadBalancer"]
    local = (one for one in services if one.spec.external_traffic_policy == "Local")
    served_here = (one for one in local if any(pod.is_serving and one.selects(pod) for pod in pods))
    return LoadBalancers(bool(services), tuple(one.key for one in served_here if not _is_served(api, one, node_name)))


def _is_served(api: Api, service: Service, but: str) -> bool:
    """A cordoned node does not count. Each drain cordons first, so no two can each rely on the other's node."""
    query = {"labelSelector": str(service.selectors[0])}
    pods = api.cached_items(paths.within(paths.PODS, service.metadata.namespace), Pod, query)
    others = sorted({pod.spec.node_name for pod in pods if pod.is_serving} - {but})
    nodes = (api.find(paths.of(paths.NODES, name), Node) for name in others)
    return any(
        node and node.is_ready and not node.spec.unschedulable and names.LOAD_BALANCER_EXCLUSION not in node.labels
        for node in nodes
    )
