"""Beside the stock operator, which keeps the same objects, and beside a controller that deletes the Node."""

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import APPLY, Api, Json
from lifecycle.model import names
from nodelife.waiting import until
from tests.hypervisors.hosts import BUDGETS, FLEET, HYPERVISORS, OFFBOARDING, SIGNAL, conditions_of


def apply_as_the_operator(hosts, node, pods=1):
    """Without force, and with the Node as the owner."""
    name, found = f"maint-{node}", hosts.get(node)
    owners = [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": found.uid}] if found else []
    metadata = {"name": name, "labels": {SIGNAL: name}, "ownerReferences": owners}
    body = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata}
    body["spec"] = {"minAvailable": pods, "selector": {"matchLabels": {SIGNAL: name}}}
    Api.connect(str(hosts.box.kubeconfig), manager="maintenance").patch(
        f"{BUDGETS}/{name}", body, Json, content_type=APPLY
    )


def other_writer(hosts, node):
    return hosts.api.get(f"{HYPERVISORS}/{node}", Json)["metadata"]["labels"].get("nodelife.dev/other-writer")


def test_we_stand_back_for_the_stock_operator_and_our_drain_still_waits(hosts):
    node = hosts.busy_host()
    hosts.wait_signals(node, 1)
    apply_as_the_operator(hosts, node)
    until(lambda: other_writer(hosts, node) == "maintenance", what="it to be noticed")
    until(lambda: conditions_of(hosts.api.get(FLEET, Json))["HypervisorsReady"]["reason"] == "OtherWriter")
    hosts.settle()
    apply_as_the_operator(hosts, node, 2)  # this fails while we own the field
    hosts.settle()
    assert hosts.budget(node)["spec"]["minAvailable"] == 2

    hosts.hold(node)
    hosts.wait_maintenance(node, "auto")
    hosts.wait_says(node, names.DRAINED, "2 virtual machines")
    assert hosts.evictions(None) == []
    hosts.evict(node)
    hosts.wait_for(node, names.DRAINED)
    assert hosts.budget(node)["spec"]["minAvailable"] == 2


@pytest.mark.parametrize("when", ["before", "after"])
def test_what_it_has_left_is_adopted(hosts, when):
    node = f"{hosts.name}-n1"
    if when == "before":
        apply_as_the_operator(hosts, node, 0)
    hosts.host()
    hosts.wait_signals(node, 1)
    if when == "after":
        apply_as_the_operator(hosts, node)
        until(lambda: other_writer(hosts, node), what="it to be noticed")
        label = f"{names.MANAGED_BY_LABEL}-"
        hosts.box.kubectl("label", "-n", "kube-system", "deployment,pdb", "-l", f"{SIGNAL}=maint-{node}", label)
        until(lambda: not other_writer(hosts, node), what="it to be forgotten")
    hosts.settle()
    assert (other_writer(hosts, node), hosts.budget(node)["metadata"]["ownerReferences"][0]["kind"]) == (
        None,
        "Hypervisor",
    )


def test_a_member_that_another_controller_deletes_has_its_virtual_machines_moved(hosts):
    node = hosts.busy_host()
    hosts.app("web")
    hosts.ready()
    hosts.change_node(node, metadata={"finalizers": ["node.machine.sapcloud.io/machine-controller"]})
    hosts.group()
    (pod,) = hosts.pods(node)
    hosts.api.delete(paths.of(paths.NODES, node), uid=None)
    hosts.wait_maintenance(node, "termination")
    hosts.evict(node)
    hosts.wait_signals(node, 0)
    hosts.settle()
    assert (hosts.pods(node), hosts.operations(), OFFBOARDING in hosts.taints(node)) == ([pod], [], False)
    assert conditions_of(hosts.api.get(f"{HYPERVISORS}/{node}", Json))["Terminating"]["status"] == "True"

    hosts.box.kubectl("cordon", node)  # as its drain does
    hosts.api.delete(paths.of(paths.PODS, pod, hosts.name), uid=None)
    until(lambda: OFFBOARDING in hosts.taints(node), what="the offboarding taint")
