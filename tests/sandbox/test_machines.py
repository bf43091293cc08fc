import json

import pytest
import urllib3

from lifecycle.kube.api import Json
from nodelife.sandbox.machines import SIGNATURE_HEADER, Machines, signature
from nodelife.waiting import until


@pytest.fixture
def own_machines(own_box):
    with Machines(own_box, reboot_seconds=0) as machines:
        yield machines


def call(machines, node, action, *, replace=False, secret=None):
    target = {"name": node["metadata"]["name"], "uid": node["metadata"]["uid"]}
    body = json.dumps({"action": action, "replace": replace, "node": target}).encode()
    headers = {"Idempotency-Key": "key"} | ({SIGNATURE_HEADER: signature(secret, body)} if secret else {})
    return urllib3.request("POST", machines.url, body=body, headers=headers, retries=False).status


def boot_id(node):
    return node["status"]["nodeInfo"]["bootID"]


def pool(box, name):
    """The Ready status of each member."""
    return {
        node["metadata"]["name"]: next(c["status"] for c in node["status"]["conditions"] if c["type"] == "Ready")
        for node in box.api.items("/api/v1/nodes", Json, {"labelSelector": f"pool={name}"})
    }


def test_an_update_reboots_once_and_only_when_answered_done(own_box, own_machines, name):
    node = own_box.node(name)
    own_box.add_pod(name, "left", name)
    own_machines.record_pods, own_machines.answers, own_machines.labels = True, [202, 500], {"image": "new"}
    assert [call(own_machines, node, "update") for _ in range(2)] == [202, 500]
    assert own_box.node(name)["status"] == node["status"]
    assert call(own_machines, node, "update") == 200
    updated = until(lambda: (now := own_box.node(name)) and boot_id(now) != boot_id(node) and now)
    assert updated["metadata"]["labels"]["image"] == "new"
    assert call(own_machines, node, "update") == 200
    assert own_box.node(name)["status"] == updated["status"]
    assert [each.pods for each in own_machines.calls] == [[f"{name}/left"]] * 4


@pytest.mark.parametrize(("action", "old"), [("terminate", "Unknown"), ("surge", "True"), ("update", None)])
def test_a_new_member_joins(own_box, own_machines, name, action, old):
    own_machines.replace_on_update, own_machines.node_info = True, {"os_image": "new"}
    assert call(own_machines, own_box.node(name), action, replace=action == "terminate") == 200
    [joined] = until(lambda: own_machines.joined)
    assert pool(own_box, name) == {joined: "True"} | ({name: old} if old else {})
    assert own_box.node(joined)["status"]["nodeInfo"]["osImage"] == "new"


@pytest.mark.parametrize("action", ["update", "terminate"])
def test_a_node_can_stay_down(own_box, own_machines, name, action):
    if action == "update":
        own_machines.never_return.add(name)
    assert call(own_machines, own_box.node(name), action) == 200
    own_box.add_node(later := f"{name}-later")
    before = boot_id(own_box.node(later))
    own_box.reboot_node(later, own_machines.reboot_seconds)  # it would come back after the first
    until(lambda: boot_id(own_box.node(later)) != before)
    assert pool(own_box, name) == {name: "Unknown"}


def test_bad_calls_change_nothing(own_box, own_machines, name):
    node, own_machines.secret = own_box.node(name), "right"
    assert call(own_machines, node, "terminate", secret="wrong") == 401
    assert call(own_machines, node, "explode", secret="right") == 400
    assert call(own_machines, {"metadata": {"name": name, "uid": "another"}}, "update", secret="right") == 404
    assert pool(own_box, name) == {name: "True"}
