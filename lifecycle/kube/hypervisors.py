"""Hypervisors in the API, with the Deployment and the budget that each owns."""

import msgspec
from msgspec.structs import replace

from lifecycle.kube import node_workloads, paths
from lifecycle.kube.api import Api, Json, Page
from lifecycle.kube.errors import ApiError
from lifecycle.model import hypervisor as kvm
from lifecycle.model import names
from lifecycle.model.hypervisor import Host, Hypervisor, HypervisorSnapshot, Subject, Verb, Write
from lifecycle.model.objects import Node, Object

HYPERVISORS = f"/apis/{kvm.API_VERSION}/hypervisors"
BUDGETS = paths.within(paths.BUDGETS, kvm.SIGNAL_NAMESPACE)
DEPLOYMENTS = paths.within(paths.DEPLOYMENTS, kvm.SIGNAL_NAMESPACE)

_COLLECTIONS = {
    Subject.HYPERVISOR: HYPERVISORS,
    Subject.STATUS: HYPERVISORS,
    Subject.NODE: paths.NODES,
    Subject.BUDGET: BUDGETS,
    Subject.DEPLOYMENT: DEPLOYMENTS,
}


def path_of(subject: Subject, node_name: str) -> str:
    is_signal = subject in (Subject.BUDGET, Subject.DEPLOYMENT)
    return paths.of(_COLLECTIONS[subject], kvm.signal_name(node_name) if is_signal else node_name)


def hypervisor_of(api: Api, node: Node) -> Hypervisor | None:
    """A missing permission must not get in the way of nodes that run no virtual machines."""
    try:
        return api.find(path_of(Subject.HYPERVISOR, node.name), Hypervisor)
    except ApiError as error:
        if error.code == 403 and names.VIRT_DRIVER not in node.labels:
            return None
        raise


def observe(api: Api, snapshot: HypervisorSnapshot, *, pods_since: str) -> HypervisorSnapshot:
    name = snapshot.name
    node = api.find(path_of(Subject.NODE, name), Host)
    budget = api.find(path_of(Subject.BUDGET, name), Json)
    deployment = api.find(path_of(Subject.DEPLOYMENT, name), Json)
    hypervisor = api.find(path_of(Subject.HYPERVISOR, name), Hypervisor)  # last, as all else follows from it
    pods = (
        tuple(node_workloads.pods_on(api, name, since=pods_since)) if hypervisor and hypervisor.is_offboarding else None
    )
    return replace(snapshot, node=node, hypervisor=hypervisor, budget=budget, deployment=deployment, pods=pods)


def send(api: Api, node_name: str, write: Write, found: Object | None) -> bytes | None:
    """The object as it now is, or None if it was deleted. `found` is the object that the write was decided on."""
    if found is None:
        return bytes(api.create(_COLLECTIONS[write.subject], write.body, msgspec.Raw))
    path, version = path_of(write.subject, node_name), found.metadata.resource_version
    if write.verb is Verb.DELETE:
        options = {"preconditions": {"uid": found.uid}, "propagationPolicy": "Background"}
        api.call("DELETE", path, body=options)
        return None
    body = {**write.body, "metadata": {**write.body.get("metadata", {}), "resourceVersion": version}}
    return bytes(api.patch(f"{path}/status" if write.subject is Subject.STATUS else path, body, msgspec.Raw))


def refusal(api: Api) -> ApiError | None:
    """Why what the feature watches cannot be read, if it cannot."""
    try:
        for collection in (HYPERVISORS, BUDGETS, DEPLOYMENTS):
            api.call("GET", collection, query={"limit": 1})
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return error
    return None


def with_other_writer(api: Api) -> list[Object]:
    """The first of them, if there are any."""
    return api.get(HYPERVISORS, Page[Object], {"labelSelector": kvm.OTHER_WRITER, "limit": 1}).items or []
