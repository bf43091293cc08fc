"""What a Hypervisor takes from its Node."""

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.kube.errors import ApiError
from nodelife.waiting import until
from tests.hypervisors.hosts import LIFECYCLE, OPENSTACK, VIRT_DRIVER, conditions_of

AGGREGATES = "nova.openstack.cloud.sap/aggregates"
TRAITS = "nova.openstack.cloud.sap/custom-traits"
ZONE = "topology.kubernetes.io/zone"
COPIED = {
    "topology.kubernetes.io/region": "north",
    ZONE: "north-a",
    "kubernetes.metal.cloud.sap/bb": "bb1",
    "kubernetes.metal.cloud.sap/cluster": "c1",
    "kubernetes.metal.cloud.sap/name": "m1",
    "kubernetes.metal.cloud.sap/type": "large",
    "worker.garden.sapcloud.io/group": "g1",
    "worker.gardener.cloud/pool": "p1",
}


def by_condition(hosts, node):
    hosts.box.set_condition(node, "Terminating", True, "ScaleDown")


def by_deletion(hosts, node):
    hosts.change_node(node, metadata={"finalizers": ["example.com/hold"]})
    hosts.api.delete(paths.of(paths.NODES, node), uid=None)


either_way = pytest.mark.parametrize("terminate", [by_condition, by_deletion])


def wait_terminating(hosts, node):
    found = until(lambda: conditions_of(hosts.hypervisor(node)).get("Terminating"), what="Terminating")
    assert (found["status"], found["reason"], found["message"]) == ("True", "Terminating", "Node is terminating")
    return found


def test_a_host_gets_a_hypervisor_and_other_nodes_do_not(hosts):
    other = hosts.node()
    node = hosts.host(COPIED | {LIFECYCLE: "skip-tests"}, annotations={AGGREGATES: " a, ,b ", TRAITS: "X,, Y"})
    hosts.settle()

    found, uid = hosts.hypervisor(node), hosts.get(node).uid
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid, "blockOwnerDeletion": True}
    assert found["metadata"]["ownerReferences"] == [owner]
    assert found["metadata"]["labels"] == COPIED | {"kubernetes.io/hostname": node}
    assert "finalizers" not in found["metadata"]
    wanted = {
        "lifecycleEnabled": True,
        "skipTests": True,
        "evacuateOnReboot": False,
        "aggregates": ["a", "b", "north-a"],
        "customTraits": ["X", "Y"],
    }
    assert {key: found["spec"][key] for key in wanted} == wanted
    assert "maintenance" not in found["spec"]
    assert conditions_of(found) == {}
    assert [(row.actor, row.actor_kind) for row in hosts.rows(node, "create")] == [("hypervisors", "rule")]
    assert hosts.hypervisor(other) is None
    assert hosts.writes(node) == hosts.writes(other) == []


def test_the_lifecycle_is_opt_in_and_later_changes_are_followed(hosts):
    node = hosts.node({VIRT_DRIVER: "", ZONE: "a"})
    assert hosts.wait_hypervisor(node)["spec"]["lifecycleEnabled"] is False
    hosts.wait_reconciled(node)
    assert hosts.signals(node) == (None, None)

    hosts.change_node(node, metadata={"labels": {LIFECYCLE: "", ZONE: "b"}})
    hosts.wait_signals(node, 1)
    assert hosts.hypervisor(node)["metadata"]["labels"][ZONE] == "b"

    hosts.change_node(node, metadata={"labels": {LIFECYCLE: None, ZONE: None}})
    addresses = [{"type": "Hostname", "address": "h"}, {"type": "InternalIP", "address": "192.0.2.7"}]
    hosts.api.patch(paths.of(paths.NODES, node) + "/status", {"status": {"addresses": addresses}}, Json)
    until(lambda: hosts.hypervisor(node).get("status", {}).get("internalIp") == "192.0.2.7")
    found = hosts.hypervisor(node)
    assert (found["spec"]["lifecycleEnabled"], found["spec"]["skipTests"]) == (True, False)
    assert found["metadata"]["labels"][ZONE] == "b"


@either_way
def test_a_hypervisor_created_for_a_terminating_node_starts_in_termination(hosts, terminate):
    node = hosts.node()
    terminate(hosts, node)
    hosts.change_node(node, metadata={"labels": {VIRT_DRIVER: "kvm"}})
    found = hosts.wait_hypervisor(node)
    assert (found["spec"]["maintenance"], found["metadata"]["generation"]) == ("termination", 1)
    wait_terminating(hosts, node)


@either_way
def test_an_existing_hypervisor_gets_only_the_condition(hosts, terminate):
    node = hosts.host()
    hosts.report(node, Onboarding="False/Succeeded", HaEnabled="True")
    theirs = conditions_of(hosts.hypervisor(node))
    terminate(hosts, node)
    ours = wait_terminating(hosts, node)
    hosts.wait_reconciled(node)

    assert conditions_of(hosts.hypervisor(node)) == theirs | {"Terminating": ours}
    assert hosts.maintenance(node) is None
    rows = [row for row in hosts.rows(node, "condition") if row.kind == "Hypervisor"]
    assert sorted((row.detail["type"], row.actor) for row in rows) == [
        ("HaEnabled", OPENSTACK),
        ("Onboarding", OPENSTACK),
        ("Terminating", "hypervisors"),
    ]


def test_the_condition_is_never_written_false_and_never_removed(hosts):
    node = hosts.host()
    hosts.box.set_condition(node, "Terminating", False, "Staying")
    hosts.settle()
    assert conditions_of(hosts.hypervisor(node)) == {}

    by_condition(hosts, node)
    began = wait_terminating(hosts, node)
    hosts.box.set_condition(node, "Terminating", False, "Staying")
    hosts.settle()
    assert conditions_of(hosts.hypervisor(node)) == {"Terminating": began}


def test_a_frozen_spec_is_not_written_to(hosts):
    node = hosts.host()
    hosts.change_spec(node, maintenance="termination")
    with pytest.raises(ApiError, match="immutable"):
        hosts.change_spec(node, skipTests=True)

    offset = hosts.box.requests_offset()
    changes = {"labels": {LIFECYCLE: "skip-tests", ZONE: "b"}, "annotations": {AGGREGATES: "a"}}
    hosts.change_node(node, metadata=changes)
    until(lambda: hosts.hypervisor(node)["metadata"]["labels"].get(ZONE) == "b")
    hosts.settle()
    assert [(one.resource, one.code) for one in hosts.writes_since(offset)] == [("hypervisors", 200)]
    assert hosts.stage.query("SELECT last_error FROM work WHERE name = %s AND attempts > 0", node) == []

    hosts.change_spec(node, maintenance="ha")
    until(lambda: hosts.hypervisor(node)["spec"]["aggregates"] == ["a", "b"])
    assert hosts.hypervisor(node)["spec"]["skipTests"]


def test_each_transition_of_an_input_has_one_row(hosts):
    node = hosts.host()
    steps = [
        ("Onboarding", "True/Initial"),
        ("Onboarding", "True/Testing"),
        ("Onboarding", "False/Succeeded"),
        ("HaEnabled", "True/On"),
        ("Evicting", "True/Running"),
        ("Evicting", "False/Succeeded"),
        ("Offboarded", "False/Offboarding"),
    ]
    for guests, (kind, value) in enumerate(steps):
        hosts.report(node, **{kind: value})
        hosts.report(node, guests=guests)
    hosts.report(node, Evicting=None)
    hosts.wait_reconciled(node)

    *rows, removal = [row for row in hosts.rows(node, "condition") if row.kind == "Hypervisor"]
    assert [(row.detail["type"], f"{row.to_state}/{row.reason}") for row in rows] == steps
    assert {row.actor for row in rows} == {OPENSTACK}
    assert (removal.detail["type"], removal.from_state, removal.to_state) == ("Evicting", "False", None)
    assert "Onboarding" in hosts.run("audit", "--node", node)
