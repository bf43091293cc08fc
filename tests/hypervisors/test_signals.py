"""The Deployment, the budget and the taint that speak to Gardener."""

import pytest

from lifecycle.kube.api import APPLY, Json
from nodelife.waiting import until
from tests.hypervisors.hosts import (
    BUDGETS,
    DEPLOYMENTS,
    HYPERVISORS,
    LIFECYCLE,
    OFFBOARDING,
    SIGNAL,
    VIRT_DRIVER,
    conditions_of,
    configure,
)

EVICTED = {"Evicting": "False/Succeeded"}
OFFBOARDED = {"Offboarded": "True/Offboarded", "Onboarding": "False/Aborted"}


def container_of(deployment):
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    return container


def test_the_shape_of_both_objects(hosts):
    node = hosts.host({"kubernetes.io/hostname": f"{hosts.name}-metal"})
    budget, deployment = hosts.budget(node), hosts.deployment(node)
    label, uid = {SIGNAL: f"maint-{node}"}, hosts.hypervisor(node)["metadata"]["uid"]
    for found in (budget, deployment):
        assert (found["metadata"]["namespace"], found["metadata"]["name"]) == ("kube-system", f"maint-{node}")
        assert found["metadata"]["labels"] == label | {"app.kubernetes.io/managed-by": "nodelife"}
        owner = {"apiVersion": "kvm.cloud.sap/v1", "kind": "Hypervisor", "name": node, "uid": uid}
        assert found["metadata"]["ownerReferences"] == [owner]
    assert budget["spec"] == {"minAvailable": 1, "selector": {"matchLabels": label}}
    assert deployment["spec"]["selector"] == {"matchLabels": label}
    assert deployment["spec"]["strategy"]["rollingUpdate"] == {"maxUnavailable": 0, "maxSurge": 1}

    template, container = deployment["spec"]["template"], container_of(deployment)
    assert template["metadata"]["labels"] == label | {"node.gardener.cloud/critical-component": "true"}
    assert template["spec"]["nodeSelector"] == {"kubernetes.io/hostname": f"{hosts.name}-metal"}
    assert (template["spec"]["hostNetwork"], template["spec"]["terminationGracePeriodSeconds"]) == (True, 1)
    assert template["spec"]["tolerations"] == [
        {"operator": "Exists", "effect": "NoExecute"},
        {"operator": "Exists", "effect": "NoSchedule"},
    ]
    assert container["name"] == "sleep"
    assert [key for key in container if key.endswith("Probe")] == ["startupProbe"]
    timing = dict.fromkeys(("timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"), 1)
    assert container["startupProbe"] == {"exec": {"command": ["/bin/false"]}, **timing}
    assert [row.detail["object"] for row in hosts.wait_rows(node, "signal", 2)] == ["PodDisruptionBudget", "Deployment"]


def test_the_image_is_a_setting(hosts):
    node = hosts.host()
    try:
        configure(hosts.stage, image="example.com/shell:1")
        until(lambda: container_of(hosts.deployment(node))["image"] == "example.com/shell:1")
    finally:
        configure(hosts.stage, image=None)
    until(lambda: container_of(hosts.deployment(node))["image"] == "busybox:1.37")


@pytest.mark.parametrize("ending", ["False/Succeeded", "False/Aborted"])
def test_the_pod_is_replaced_by_a_ready_one_when_onboarding_ends(hosts, ending):
    node = hosts.node({VIRT_DRIVER: "kvm"})
    not_ready = {"key": "node.gardener.cloud/critical-components-not-ready", "effect": "NoSchedule"}
    hosts.change_node(node, spec={"taints": [not_ready]}, metadata={"labels": {LIFECYCLE: "true"}})
    (first,) = until(lambda: hosts.signal_pods(node))
    hosts.report(node, Onboarding="True/Testing")
    hosts.wait_reconciled(node)
    assert hosts.signal_pods(node) == {first: False}

    hosts.report(node, Onboarding=ending)
    hosts.wait_protected(node)
    assert first not in hosts.signal_pods(node)


@pytest.mark.parametrize(
    ("maintenance", "status", "pods", "is_tainted"),
    [
        pytest.param("termination", OFFBOARDED | {"HaEnabled": "False"}, 0, False, id="offboarded-and-ha-off"),
        pytest.param("auto", OFFBOARDED | {"HaEnabled": "True"}, 0, False, id="offboarded-not-leaving"),
        pytest.param("termination", OFFBOARDED | {"Onboarding": "True"}, 0, False, id="offboarded-while-onboarding"),
        pytest.param(None, EVICTED, 0, False, id="evicted-without-maintenance"),
        pytest.param("manual", EVICTED, 0, False, id="evicted-manual"),
        pytest.param("auto", EVICTED, 0, False, id="evicted-auto"),
        pytest.param("ha", EVICTED, 0, False, id="evicted-ha"),
        pytest.param("termination", EVICTED, 0, True, id="evicted-termination"),
        pytest.param("termination", {"Evicting": "True/Running"}, 1, False, id="evicting"),
        pytest.param("termination", {"Evicting": "Unknown"}, 1, False, id="evicting-unknown"),
        pytest.param("termination", {"Offboarded": "False"}, 1, False, id="evicting-absent"),
        pytest.param("termination", {"Evicting": "False/Failed"}, 1, False, id="eviction-failed"),
        pytest.param("termination", EVICTED | {"guests": 1}, 1, False, id="failure-reported-as-success"),
    ],
)
def test_what_blocks_and_what_releases(hosts, maintenance, status, pods, is_tainted):
    node = hosts.host()
    hosts.change_spec(node, maintenance=maintenance, maintenanceReason="a test")
    hosts.report(node, **status)
    hosts.wait_reconciled(node)
    assert hosts.signals(node) == (pods, pods)
    assert hosts.taints(node) == ([OFFBOARDING] if is_tainted else [])


@pytest.mark.parametrize("pods", [1, 0])
def test_nothing_changes_until_the_ha_service_lets_go(hosts, pods):
    node = hosts.host()
    if pods == 0:
        hosts.evict(node)
        hosts.wait_signals(node, 0)
    hosts.change_spec(node, maintenance="termination")
    for high_availability in (None, "Unknown", "True"):
        hosts.report(node, **OFFBOARDED, **EVICTED, HaEnabled=high_availability)
        hosts.wait_reconciled(node)
        assert hosts.signals(node) == (pods, pods)
    hosts.report(node, HaEnabled="False")
    hosts.wait_reconciled(node)
    assert hosts.signals(node) == (0, 0)


def test_without_its_node_a_hypervisor_carries_on(hosts):
    name = f"{hosts.name}-lone"
    head = {"apiVersion": "kvm.cloud.sap/v1", "kind": "Hypervisor", "metadata": {"name": name}}
    hosts.api.create(HYPERVISORS, head | {"spec": {"maintenance": "termination"}}, Json)
    hosts.wait_signals(name, 1)
    hosts.evict(name)
    hosts.wait_signals(name, 0)
    hosts.wait_reconciled(name)
    assert hosts.writes(name) == []

    # With no Hypervisor either, what is left is the garbage collector's.
    offset = hosts.box.requests_offset()
    hosts.api.delete(f"{HYPERVISORS}/{name}", uid=None)
    hosts.wait_rows(name, "delete")
    hosts.stage.wait_idle()
    assert hosts.writes_since(offset) == []


def test_turning_the_lifecycle_off_removes_the_block(hosts):
    node = hosts.host()
    hosts.change_spec(node, lifecycleEnabled=False)
    hosts.wait_signals(node, None)
    hosts.wait_reconciled(node)
    assert hosts.hypervisor(node)["spec"]["lifecycleEnabled"] is False

    hosts.change_spec(node, lifecycleEnabled=True)
    hosts.wait_signals(node, 1)


def test_no_label_on_the_node_drives_the_signals(hosts):
    node = hosts.host()
    hosts.change_node(node, metadata={"labels": {VIRT_DRIVER: None, LIFECYCLE: None}})
    hosts.settle()
    assert hosts.signals(node) == (1, 1)
    hosts.evict(node)
    hosts.wait_signals(node, 0)
    hosts.report(node, Evicting=None)
    hosts.wait_signals(node, 1)


def test_edited_and_deleted_objects_are_put_back(hosts):
    node = hosts.host()

    def both():
        found = hosts.budget(node), hosts.deployment(node)
        return [
            one and (one["spec"], one["metadata"]["labels"], one["metadata"].get("ownerReferences")) for one in found
        ]

    original = both()
    pod = {"nodeSelector": {"disk": "none"}, "tolerations": None, "containers": [{"name": "other", "image": "other"}]}
    for collection, patch in [
        (BUDGETS, {"spec": {"minAvailable": 0}}),
        (BUDGETS, {"spec": {"minAvailable": None, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}}),
        (BUDGETS, {"spec": {"selector": {"matchLabels": {"nothing": "matches"}}}}),
        (BUDGETS, {"metadata": {"labels": {SIGNAL: None}, "ownerReferences": None}}),
        (BUDGETS, None),
        (DEPLOYMENTS, {"spec": {"replicas": 2, "paused": True}}),
        (DEPLOYMENTS, {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}}),
        (DEPLOYMENTS, {"spec": {"template": {"spec": pod}}}),
        (DEPLOYMENTS, None),
    ]:
        path = f"{collection}/maint-{node}"
        hosts.api.patch(path, patch, Json) if patch else hosts.api.delete(path, uid=None)
        until(lambda: both() == original, what=f"{patch or 'a deletion'} to be undone")
    assert len(hosts.wait_rows(node, "signal", 11)) == 11


def test_a_deleted_hypervisor_comes_back_and_owns_its_signals(hosts):
    node = hosts.host()
    hosts.api.delete(f"{HYPERVISORS}/{node}", uid=None)
    uid = hosts.wait_hypervisor(node)["metadata"]["uid"]

    def owners():
        found = filter(None, (hosts.budget(node), hosts.deployment(node)))
        return [owner["uid"] for one in found for owner in one["metadata"]["ownerReferences"]]

    until(lambda: owners() == [uid, uid])
    hosts.wait_reconciled(node)
    rows = [row for row in hosts.rows(node) if row.action in ("create", "delete")]
    assert sorted((row.action, row.uid == uid) for row in rows) == [
        ("create", False),
        ("create", True),
        ("delete", False),
    ]


def test_a_budget_that_another_controller_left_is_adopted(hosts):
    name = f"maint-{hosts.name}-n1"
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}}
    spec = {"minAvailable": 0, "selector": {"matchLabels": {SIGNAL: name}}}
    left = hosts.api.patch(f"{BUDGETS}/{name}", head | {"spec": spec}, Json, content_type=APPLY)
    adopted = hosts.budget(hosts.host())["metadata"]
    assert (adopted["uid"], adopted["ownerReferences"][0]["kind"]) == (left["metadata"]["uid"], "Hypervisor")


def test_the_taint_comes_before_the_release_and_stays(hosts):
    node = hosts.host()
    lookalike = OFFBOARDING | {"effect": "NoSchedule"}
    hosts.change_node(node, spec={"taints": [lookalike]})
    hosts.change_spec(node, maintenance="termination")
    hosts.evict(node)
    hosts.wait_signals(node, 0)
    assert hosts.taints(node) == [lookalike, OFFBOARDING]

    hosts.change_spec(node, maintenance="ha")
    hosts.report(node, Evicting=None)
    hosts.wait_signals(node, 1)
    hosts.settle()
    assert hosts.taints(node) == [lookalike, OFFBOARDING]
    rows = [row for row in hosts.rows(node) if row.detail.get("type") != "AgentPodsEvicted"]
    ours = [row.action for row in rows if row.actor == "hypervisors"]
    assert ours == ["create", "signal", "signal", "taint", "signal", "signal", "signal", "signal"]
    assert len(hosts.rows(node, "taint")) == 2


def test_offboarding_is_told_when_the_pods_that_the_taint_deletes_have_gone(hosts):
    node = hosts.busy_host()
    hosts.pod("stays", node, pod_spec={"tolerations": [{"operator": "Exists"}]})
    for_a_while = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3600}
    hosts.pod("agent", node, pod_spec={"tolerations": [for_a_while]})
    hosts.pod("other", node)

    def said():
        found = conditions_of(hosts.hypervisor(node)).get("AgentPodsEvicted")
        return found and (found["status"], found["reason"], found["message"])

    hosts.change_spec(node, maintenance="termination")
    hosts.wait_reconciled(node)
    assert said() is None

    hosts.evict(node)
    until(lambda: said() == ("False", "AgentPodsRunning", f"1 agent pod(s) still running on node: {hosts.name}/agent"))
    hosts.box.kubectl("delete", "pod", "agent", "--namespace", hosts.name)
    until(lambda: said()[:2] == ("True", "NoAgentPods"))
    hosts.wait_reconciled(node)
    assert hosts.pods(node) == ["stays"]
    rows = [row for row in hosts.rows(node, "condition") if row.detail["type"] == "AgentPodsEvicted"]
    assert [(row.actor, row.to_state) for row in rows] == [("hypervisors", "False"), ("hypervisors", "True")]
    assert conditions_of(hosts.hypervisor(node))["Evicting"]["observedGeneration"] == 1


@pytest.mark.parametrize("length", [58, 253])
def test_long_node_names(hosts, length):
    twins = [f"{hosts.name}.".ljust(length - 1, "x") + last for last in "ab"]
    for node in twins:
        labels = {"pool": hosts.name, VIRT_DRIVER: "kvm", LIFECYCLE: "", "kubernetes.io/hostname": node[-9:]}
        hosts.box.add_node(node, labels)
        hosts.wait_signals(node, 1)
        hosts.report(node, Onboarding="False/Succeeded")
    for node in twins:
        hosts.wait_protected(node)
    hosts.evict(twins[0])
    hosts.wait_signals(twins[0], 0)
    assert hosts.signals(twins[1]) == (1, 1)


def test_kubectl_drain_is_refused_until_the_virtual_machines_have_left(hosts):
    node = hosts.busy_host()
    pods = hosts.signal_pods(node)
    hosts.change_spec(node, maintenance="manual", maintenanceReason="a test")
    hosts.report(node, guests=1, Evicting="True/Running")
    hosts.wait_reconciled(node)
    refused = hosts.box.kubectl("drain", node, "--timeout=1s", check=False)
    assert refused.returncode == 1
    assert "violate the pod's disruption budget" in refused.stderr
    assert hosts.signal_pods(node) == pods

    hosts.evict(node)
    hosts.wait_signals(node, 0)
    assert f"node/{node} drained" in hosts.box.kubectl("drain", node, "--timeout=20s").stdout
    assert hosts.signal_pods(node) == {}
