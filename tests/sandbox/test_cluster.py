import time

import msgspec
import pytest

from lifecycle.kube.api import Api, Event, Json
from lifecycle.kube.errors import ApiError
from nodelife.sandbox import pods
from nodelife.sandbox.kubelet import Kubelet
from nodelife.sandbox.proxy import Proxy
from nodelife.waiting import until
from tests.sandbox.admission import EvictionWebhook


def states(box, namespace):
    found = box.api.items(f"/api/v1/namespaces/{namespace}/pods", pods.Pod)
    return {pod.metadata.name: "Ready" if pod.ready else pod.status.phase for pod in found}


def ready_status(node):
    return next(each["status"] for each in node["status"]["conditions"] if each["type"] == "Ready")


def evict(box, namespace, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    box.api.create(f"/api/v1/namespaces/{namespace}/pods/{pod}/eviction", eviction, Json)


def test_workloads_run_and_a_budget_holds(own_box, name):
    own_box.add_deployment(name, "web", 2, node_selector={"pool": name})
    own_box.add_statefulset(name, "db", 2, node_selector={"pool": name}, stop=5)
    own_box.add_daemonset(name, "agent", node_selector={"pool": name})
    own_box.add_budget(name, "db", app="db", max_unavailable=1)
    own_box.wait_ready(name)
    assert list(states(own_box, name).values()) == ["Ready"] * 5
    evict(own_box, name, "db-0")
    with pytest.raises(ApiError, match="disruption budget"):
        evict(own_box, name, "db-1")


def test_pods_take_their_time(own_box, name):
    began = time.monotonic()
    own_box.add_pod(name, "slow", name, start=0.3, stop=0.3)
    own_box.wait_ready(name)
    running = time.monotonic()
    evict(own_box, name, "slow")
    until(lambda: not own_box.pods(name))
    assert min(running - began, time.monotonic() - running) >= 0.3


def test_pods_can_stay_unready_or_finish(own_box, name):
    probe = {"name": "main", "image": "x", "startupProbe": {"exec": {"command": ["/bin/false"]}}}
    own_box.add_pod(name, "probed", name, pod_spec={"containers": [probe]})
    own_box.add_pod(name, "unready", name, ready=False)
    own_box.add_pod(name, "failing", name, annotations={pods.FINISH: "Failed"})
    own_box.add_pod(name, "plain", name)
    own_box.wait_ready(name)
    assert states(own_box, name) == {"probed": "Running", "unready": "Running", "failing": "Failed", "plain": "Ready"}
    own_box.set_pod_ready(name, "unready", True)
    own_box.finish_pod(name, "plain")
    own_box.wait_ready(name)
    assert states(own_box, name).items() >= {"unready": "Ready", "plain": "Succeeded"}.items()


def test_a_job_completes(own_box, name):
    own_box.kubectl("create", "job", "once", "--image=x", "-n", name)
    until(lambda: own_box.api.get(f"/apis/batch/v1/namespaces/{name}/jobs/once", Json)["status"].get("succeeded"))
    assert list(states(own_box, name).values()) == ["Succeeded"]


def test_a_dead_node_neither_starts_nor_stops_pods_until_revived(own_box, name):
    own_box.add_pod(name, "leaving", name)
    own_box.add_pod(name, "staying", name)
    own_box.wait_ready(name)
    own_box.kill_node(name)
    evict(own_box, name, "leaving")
    own_box.add_pod(name, "new", name)
    stalled = {"leaving": "Running", "staying": "Running", "new": "Pending"}
    until(lambda: states(own_box, name) == stalled)
    # One kubelet serves every node, so a later pod elsewhere shows that it has passed these by.
    own_box.add_node(f"{name}-alive")
    own_box.add_pod(name, "later", f"{name}-alive")
    until(lambda: states(own_box, name)["later"] == "Ready")
    assert (ready_status(own_box.node(name)), states(own_box, name)) == ("Unknown", stalled | {"later": "Ready"})
    own_box.revive_node(name)
    until(lambda: states(own_box, name) == {"staying": "Ready", "new": "Ready", "later": "Ready"})


def test_a_reboot_changes_the_boot_id_and_keeps_the_node(own_box, name):
    before = own_box.node(name)
    assert before["metadata"]["managedFields"]
    assert "taints" not in before["spec"]
    own_box.reboot_node(name, 0.5, kubelet_version="v1.35.0")
    assert ready_status(own_box.node(name)) == "False"
    after = until(lambda: (node := own_box.node(name)) and ready_status(node) == "True" and node)
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["status"]["nodeInfo"]["bootID"] != before["status"]["nodeInfo"]["bootID"]
    assert after["status"]["nodeInfo"]["kubeletVersion"] == "v1.35.0"


def test_requests_are_authorised_and_logged_by_user(own_box, name):
    own_box.kubectl("create", "serviceaccount", "robot", "-n", name)
    robot = f"system:serviceaccount:{name}:robot"
    offset = own_box.requests_offset()
    for user in ("nobody", robot):
        assert "Forbidden" in own_box.kubectl("cordon", name, user=user, check=False).stderr
    own_box.kubectl("cordon", name, user="alice")
    until(lambda: any(each.is_write for each in own_box.requests(offset)))
    assert [(each.user, each.verb, each.code) for each in own_box.requests(offset) if each.name == name] == [
        ("nobody", "get", 403),
        (robot, "get", 403),
        ("alice", "get", 200),
        ("alice", "patch", 200),
    ]


def test_the_proxy_delays_only_matching_calls_and_passes_watches(own_box, name):
    def seconds(path):
        began = time.monotonic()
        api.get(path, Json)
        return time.monotonic() - began

    with Proxy(own_box) as proxy:
        api = Api.connect(str(proxy.kubeconfig_for("bob")), manager="test")
        assert name in own_box.kubectl("--server", proxy.url, "get", "node", name).stdout
        path = f"/api/v1/namespaces/{name}/pods"
        events = api.watch(path, api.get(path, Json)["metadata"]["resourceVersion"])
        own_box.add_pod(name, "seen", name)
        assert next(events).type == "ADDED"
        proxy.delay(0.5, "/nodes/")
        assert seconds(path) < 0.5 <= seconds(f"/api/v1/nodes/{name}")
        proxy.clear()
        assert seconds(f"/api/v1/nodes/{name}") < 0.5
        assert api.patch(f"{path}/seen", {"metadata": {"labels": {"a": "b"}}}, pods.Pod).metadata.labels["a"] == "b"


def test_a_webhook_can_refuse_an_eviction(own_box, name):
    own_box.add_pod(name, "primary", name)
    with EvictionWebhook(own_box, name, denied={"primary"}), pytest.raises(ApiError, match=r"429.*this pod is busy"):
        evict(own_box, name, "primary")
    evict(own_box, name, "primary")
    until(lambda: not own_box.pods(name))


def test_the_kubelet_resumes_from_a_bookmark(own_box, tmp_path):
    sent = b'{"kind":"Pod","metadata":{"resourceVersion":"42"},"spec":{"containers":null},"status":{}}'
    assert Kubelet(own_box.api, tmp_path).receive(Event("BOOKMARK", msgspec.Raw(sent))) == "42"


def test_the_kubelet_outlasts_an_api_server_restart(own_box, name):
    own_box.add_pod(name, "before", name, start=0.5)
    own_box.apiserver.restart()
    own_box.add_pod(name, "after", name)
    until(lambda: states(own_box, name) == {"before": "Ready", "after": "Ready"})
