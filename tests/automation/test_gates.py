"""Gates and approval, against a real Prometheus and real API servers."""

import re
from shutil import which

import msgspec
import pytest

from lifecycle.gates import asking
from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.gates import Gate
from nodelife import manifests
from nodelife.local.processes import LOOPBACK, free_port
from nodelife.sandbox.control_plane import ControlPlane
from nodelife.waiting import until
from tests.automation import alerts
from tests.automation.alerts import FIRING, endpoint
from tests.scenarios.rolling import STALE, updated, wait_rolled

AUTOMATIC = {"start": "Automatic"}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    if not which("prometheus"):
        pytest.skip("prometheus is not on PATH")
    with alerts.prometheus(tmp_path_factory.mktemp("alerts") / "prometheus") as prometheus:
        yield prometheus


def said(api, **gate):
    """The empty string if it is open."""
    return "".join(map(str, asking.closed_gates(api, [msgspec.convert({"name": "g", **gate}, Gate)])))


def test_an_alert_holds_a_roll_before_the_cordon_and_is_named_everywhere(world, prometheus):
    nodes, machines = world.nodes(2, annotations=STALE), world.machines()
    prometheus.set_alert(True)
    gates = [{"name": "alerts", "prometheus": {"url": prometheus.url.replace("//", "//u:hush@"), "query": FIRING}}]
    world.group(machines, rollout=AUTOMATIC | {"gates": gates})

    seen = "Gate alerts is closed: the query returns DiskFailing{"
    assert seen in world.wait_group("GateClosed")["message"]
    assert seen in world.run("status")
    assert seen in world.run("plan", "--group", world.name)
    assert (machines.calls, [world.rows(node, "cordon") for node in nodes]) == ([], [[], []])

    prometheus.set_alert(False)
    wait_rolled(world)
    closed, opened = world.rows(world.name, "gate")
    assert (closed.to_state, closed.detail["gate"], opened.to_state) == ("Closed", "alerts", "Open")
    assert seen in closed.reason
    assert sorted(updated(machines)) == nodes
    assert "hush" not in str(world.rows(world.name))


@pytest.mark.parametrize(
    ("path", "query", "words"),
    [
        ("", "vector(1) > 2", ""),
        ("/", "vector(1) > 2", ""),
        ("/api/v1/query", "nothing[5m]", ""),
        ("", "vector(0)", "is closed: the query returns {}"),
        ("", "ALERTS{", "cannot be asked, so it is closed: .* answered 400: .*parse error"),
        ("", "1", "cannot be asked, so it is closed: the query returns a scalar"),
        ("/graph", "up", "cannot be asked, so it is closed: .* and not as Prometheus does"),
    ],
)
def test_what_a_query_makes_of_a_gate(service_api, prometheus, path, query, words):
    answer = said(service_api, prometheus={"url": prometheus.url + path, "query": query})
    assert re.search(words, answer) if words else answer == "", answer


def test_a_webhook_opens_only_on_200_and_gives_no_secret_away(service_api, add_secret):
    token = {"name": add_secret({"token": "hush\n"}), "key": "token"}
    with endpoint() as board:
        assert said(service_api, webhook={"url": board.url, "tokenSecretRef": token}) == ""
        assert board.requests[0]["Authorization"] == "Bearer hush"
        for board.code in (204, 302, 404, 423, 500):
            assert f"answered {board.code}" in said(service_api, webhook={"url": board.url})
        board.code, board.body = 423, "Frozen\x1b[2J for the sale; key=hush"
        assert said(service_api, webhook={"url": board.url}).endswith("423: Frozen\\x1b[2J for the sale; key=hush")
        assert said(service_api, webhook={"url": f"{board.url}/?key=hush"}).endswith("answered 423")
        missing = {"name": "missing", "key": "token"}
        assert "Secret nodelife/missing does not exist" in said(
            service_api, webhook={"url": board.url, "tokenSecretRef": missing}
        )
    assert "cannot connect" in said(service_api, webhook={"url": f"http://{LOOPBACK}:{free_port()}"})


def test_a_gate_that_hangs_is_closed_and_holds_up_nothing_else(world):
    stale, other = world.node(annotations=STALE), world.node()
    with endpoint() as board:
        board.is_answering.clear()
        world.group(world.machines(), rollout=AUTOMATIC | {"gates": [{"name": "board", "webhook": {"url": board.url}}]})
        until(lambda: board.requests, what="the gate to be asked")
        world.run("terminate", other, "--reason", "ScaleDown", "--yes")
        world.wait_gone(other)
        assert "Gate board cannot be asked, so it is closed" in world.wait_group("GateClosed")["message"]
        assert world.rows(stale, "cordon") == []


READY = '.status.conditions[?(@.type=="Ready")].status'


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, ""),
        ({"kind": "node", "jsonPath": f" {{{READY}}} ", "equals": "true "}, ""),
        ({"jsonPath": r".metadata.labels.kubernetes\.io/os", "equals": "linux"}, ""),
        ({"jsonPath": r"metadata.labels['kubernetes\.io/os']", "equals": "linux"}, ""),
        ({"jsonPath": "$.status.conditions[0].status", "equals": "False"}, ""),
        ({"jsonPath": ".status.daemonEndpoints.kubeletEndpoint.Port", "equals": "0"}, ""),
        ({"equals": "False"}, "is closed: .* is True, not False"),
        ({"jsonPath": ".status.conditions[*].status"}, "is closed: .* is False, True, not True"),
        ({"jsonPath": ".status.nothing"}, "is closed: .* is missing, not True"),
        ({"jsonPath": ".status[?("}, "cannot read its jsonPath"),
        ({"jsonPath": ".status.conditions[?(@.a=~/(/)]"}, "cannot read its jsonPath"),
        ({"jsonPath": "..operatingSystem", "equals": "linux"}, ""),
        ({"name": "missing"}, "Node missing does not exist"),
        ({"kind": "Noed"}, "the cluster has no kind Noed in v1"),
        ({"apiVersion": "ceph.rook.io/v1", "kind": "CephCluster"}, "the cluster has no kind CephCluster"),
        ({"kind": "Pod"}, "a Pod has a namespace; name it"),
        ({"kind": "ConfigMap", "namespace": "default"}, "cannot get resource .*; grant that permission"),
        ({"kind": "SECRET", "namespace": "nodelife"}, "a gate cannot read a Secret"),
        ({"kubeconfigSecretRef": {"name": "missing", "key": "value"}}, "Secret nodelife/missing does not exist"),
    ],
)
def test_what_an_object_makes_of_a_gate(world, service_api, changes, words):
    gate = {"apiVersion": "v1", "kind": "Node", "name": world.node(), "jsonPath": READY, "equals": "True"}
    answer = said(service_api, resource=gate | changes)
    assert re.search(words, answer) if words else answer == "", answer


def test_production_waits_for_staging(world, add_secret, tmp_path):
    node, machines = world.node(annotations=STALE), world.machines()
    with ControlPlane(tmp_path / "staging", controllers=False) as staging:
        manifests.install(staging.api)
        group = {"apiVersion": names.API_VERSION, "kind": "NodeGroup", "metadata": {"name": "web"}}
        staging.api.create(paths.NODE_GROUPS, group | {"spec": {"selector": {"matchLabels": {"a": "b"}}}}, Json)

        def report(is_rolling, generation):
            status = {"observedGeneration": generation, "conditions": [{"type": "RollingOut", "status": is_rolling}]}
            staging.api.patch(paths.of(paths.NODE_GROUPS, "web") + "/status", {"status": status}, Json)

        ref = {"name": add_secret({"value": staging.kubeconfig.read_text()}), "key": "value"}
        field = {"jsonPath": READY.replace("Ready", "RollingOut"), "equals": "False", "kubeconfigSecretRef": ref}
        gate = {"apiVersion": names.API_VERSION, "kind": "NodeGroup", "name": "web", **field}
        report("False", 0)
        assert "is older than its spec" in said(world.api, resource=gate)
        report("True", 1)
        world.group(machines, rollout=AUTOMATIC | {"gates": [{"name": "staging", "resource": gate}]})
        assert "of NodeGroup web is True, not False" in world.wait_group("GateClosed")["message"]
        report("False", 1)
        wait_rolled(world)
    assert updated(machines) == [node]


def test_a_gate_that_cannot_be_asked_shows_before_any_node_is_due(world):
    world.node()
    gate = {"apiVersion": "v1", "kind": "Noed", "name": "a", "jsonPath": ".a", "equals": "b"}
    world.group(world.machines(), rollout={"gates": [{"name": "typo", "resource": gate}]})
    assert "no kind Noed" in world.wait_group("GateClosed")["message"]
    world.change_group(rollout={"gates": None})
    world.wait_group("Idle")
    assert [row.to_state for row in world.rows(world.name, "gate")] == ["Broken", "Open"]


def test_the_rest_waits_for_a_person_with_the_canary_back_in_service(world):
    nodes, machines = world.nodes(3, annotations=STALE), world.machines()
    world.group(machines, rollout={"approval": "AfterCanary", "maxUnavailable": 3})
    assert "no rollout" in world.run("approve", world.name, code=1)
    for done in (0, 3):  # an approval is for one rollout
        world.run("roll", world.name, "--no-wait", *["--all"] * bool(done))
        until(lambda: len(machines.calls) > done and world.group_status()["awaitingApproval"])  # noqa: B023
        assert f"nodelife approve {world.name}" in world.wait_group("AwaitingApproval")["message"]
        world.change_group(rollout={"minReadySeconds": 0, "skipTimeout": f"{done + 1}h"})
        world.settle()
        assert (len(machines.calls), [node for node in nodes if world.is_cordoned(node)]) == (done + 1, [])
        world.run("approve", world.name)
        wait_rolled(world)
        assert len(machines.calls) == done + 3
    assert [row.to_state for row in world.rows(world.name, "approval")] == ["Awaited"] * 2
    approvals = [row for row in world.rows(world.name, "annotation") if row.detail["key"] == names.APPROVED]
    assert [(row.username, row.is_verified) for row in approvals] == [("alice", True)] * 2
