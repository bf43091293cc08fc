"""Turning the feature on and off, and working with a cluster or a service that is not all there."""

from contextlib import contextmanager

from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife import manifests
from nodelife.sandbox.proxy import Proxy
from nodelife.sandbox.stage import SERVICE_USER
from nodelife.waiting import until
from tests.hypervisors.hosts import (
    CRD,
    FLEET,
    LIFECYCLE,
    OFFBOARDING,
    VIRT_DRIVER,
    conditions_of,
    configure,
    install_crd,
)


def fleet_says(hosts):
    return conditions_of(hosts.api.get(FLEET, Json)).get("HypervisorsReady", {})


@contextmanager
def stopped(worker):
    worker.stop()
    try:
        yield
    finally:
        worker.start()


def test_a_missing_crd_is_reported_and_picked_up_when_it_appears(hosts):
    hosts.api.delete(CRD, uid=None)
    try:
        until(lambda: fleet_says(hosts).get("reason") == "CRDMissing", what="the Fleet to miss the CRD")
        assert fleet_says(hosts)["status"] == "False"
        node, other = hosts.node({VIRT_DRIVER: "kvm", LIFECYCLE: ""}), hosts.node()
        hosts.hold(node)
        hosts.hold(other)
        hosts.wait_for(other, names.DRAINED)
        assert hosts.wait_says(node, names.DRAINED, "CRD is missing")["status"] == "False"
    finally:
        install_crd(hosts.api)
    hosts.wait_signals(node, 1)
    hosts.wait_maintenance(node, "auto")
    until(lambda: fleet_says(hosts)["status"] == "True", what="the Fleet to see the CRD")


def test_without_its_role_hosts_stay_undrained_and_other_nodes_do_not_mind(hosts):
    node, other = hosts.host(), hosts.node()
    hosts.wait_reconciled(node)
    hosts.box.kubectl("delete", "clusterrolebinding", "nodelife-hypervisors")
    try:
        hosts.api.patch(FLEET, {"metadata": {"labels": {"look": "again"}}}, Json)
        until(lambda: fleet_says(hosts).get("reason") == "Forbidden", what="the Fleet to miss the role")
        hosts.hold(node)
        hosts.hold(other)
        hosts.wait_for(other, names.DRAINED)
        assert hosts.wait_says(node, names.DRAINED, "It may run virtual machines")["reason"] == "Blocked"
    finally:
        manifests.install(hosts.api)
    hosts.report(node, guests=1)
    hosts.wait_maintenance(node, "auto")


def test_turned_off_it_takes_back_what_it_set_and_then_does_nothing(hosts):
    node = hosts.host()
    hosts.hold(node)
    hosts.wait_maintenance(node, "auto")
    hosts.wait_reconciled(node)
    configure(hosts.stage, enabled=False)
    try:
        hosts.wait_signals(node, None)
        hosts.wait_maintenance(node, None)
        until(lambda: not fleet_says(hosts), what="the Fleet's condition to go")
        until(lambda: not hosts.stage.query("SELECT FROM streams WHERE name = 'Hypervisor'"), what="the streams to end")
        later = hosts.node({VIRT_DRIVER: "kvm", LIFECYCLE: ""})
        hosts.report(node, HaEnabled="True")
        hosts.settle()
        assert hosts.hypervisor(later) is None
    finally:
        configure(hosts.stage, enabled=True)
    hosts.wait_signals(later, 1)
    hosts.wait_signals(node, 1)
    hosts.wait_maintenance(node, "auto")
    rows = [row for row in hosts.rows(node, "condition") if row.kind == "Hypervisor"]
    assert [(row.detail["type"], row.detail.get("late")) for row in rows] == [("HaEnabled", True)]


def test_the_selector_narrows_the_hosts_and_its_keys_are_copied(hosts):
    configure(hosts.stage, selector={"matchLabels": {"rack": "1"}})
    try:
        hosts.settle()
        outside = hosts.node({VIRT_DRIVER: "kvm", LIFECYCLE: "", "rack": "2"})
        inside = hosts.host({"rack": "1"})
        hosts.hold(outside)
        hosts.wait_for(outside, names.DRAINED)
        assert hosts.hypervisor(inside)["metadata"]["labels"]["rack"] == "1"
        assert hosts.hypervisor(outside) is None
    finally:
        configure(hosts.stage, selector=None)
    hosts.wait_signals(outside, 1)


def test_a_taint_that_arrives_during_our_write_is_kept(hosts, kvm_service):
    node, theirs = hosts.host(), {"key": "example.com/theirs", "effect": "NoSchedule"}
    hosts.change_spec(node, maintenance="termination")
    with stopped(kvm_service.workers[0]), Proxy(hosts.box) as proxy:
        proxy.delay(1, rf"/nodes/{node}\?fieldManager")
        with hosts.stage.service({"KUBECONFIG": str(proxy.kubeconfig_for(SERVICE_USER))}, workers=1, watchers=0):
            hosts.evict(node)
            uid = hosts.get(node).uid
            until(lambda: hosts.stage.query("SELECT FROM intents WHERE uid = %s", uid), what="the write to be decided")
            hosts.change_node(node, spec={"taints": [theirs]})
            hosts.wait_signals(node, 0)
    assert hosts.taints(node) == [theirs, OFFBOARDING]
    assert [one.code for one in hosts.writes(node)] == [409, 200]
    assert [row.actor for row in hosts.rows(node, "taint")] == ["sandbox", "hypervisors"]


def test_release_ends_only_our_maintenance_while_the_service_is_down(hosts, kvm_service):
    ours, theirs, leaving = nodes = [hosts.host() for _ in range(3)]
    hosts.change_spec(theirs, maintenance="auto")
    hosts.hold(ours)
    hosts.hold(theirs)
    hosts.annotate(leaving, {names.TERMINATE: "ScaleDown"})
    hosts.wait_maintenance(ours, "auto")
    hosts.wait_maintenance(leaving, "termination")
    hosts.wait_cordoned(theirs)
    with stopped(kvm_service.workers[0]):
        said = hosts.run("release", *nodes, "--force")
        assert [hosts.maintenance(node) for node in nodes] == [None, "auto", "termination"]
    assert said.count("hypervisor maintenance ended") == said.count("stays in termination") == 1
