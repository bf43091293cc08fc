"""What format 1 stored opens, and means what its users meant."""

import json

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.audit import PendingWrite
from lifecycle.model.marks import read_marks
from lifecycle.rules.operation import node_return
from lifecycle.store.formats import open_operation
from nodelife.crds import node_group_crd
from nodelife.manifests import path_of
from nodelife.waiting import until
from tests.rules import making

OPERATION = "0c0ffee0-0000-5000-8000-000000000000"


def test_install_gives_old_groups_the_new_default_unless_their_users_chose(own_stage):
    box, default = (
        own_stage.box,
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/drain/properties/surge/default",
    )
    box.api.call(
        "PATCH",
        path_of(node_group_crd()),
        body=[{"op": "replace", "path": default, "value": False}],
        content_type="application/json-patch+json",
    )

    def write(name, command, **spec):
        body = {"apiVersion": names.API_VERSION, "kind": "NodeGroup", "metadata": {"name": name}}
        body["spec"] = {"selector": {"matchLabels": {"pool": name}}, **spec}
        return json.loads(box.kubectl(*command.split(), "-o", "json", "-f", "-", input=json.dumps(body)).stdout)

    until(lambda: write("probe", "create --dry-run=server")["spec"]["drain"]["surge"] is False, what="the old default")
    for name, command in {"created": "create", "applied": "apply", "server-side": "apply --server-side"}.items():
        write(name, command)
        if name != "created":
            write(f"{name}-off", command, drain={"surge": False})

    assert "NodeGroup applied: spec.drain.surge" in own_stage.nodelife("install").stdout
    write("later-off", "create", drain={"surge": False})
    assert "NodeGroup" not in own_stage.nodelife("install").stdout
    for group in box.api.items(paths.NODE_GROUPS, Json):
        assert group["spec"]["drain"]["surge"] != group["metadata"]["name"].endswith("-off")


def test_an_update_that_was_with_its_provider_comes_back_without_a_record_of_before():
    mark = {"id": OPERATION, "kind": "update", "actedAt": "2027-03-03T00:00:00Z", "bootId": "boot-1"}
    marks = json.dumps({"owned": ["cordon"], "cordoned": True, "operation": mark})
    stored = {"id": OPERATION, "kind": "update", "node_name": "n1", "node_uid": "u", "group": "workers", "actor": {}}
    stored |= {"started_at": "2027-01-01T00:00:00Z", "phase": "Returning", "drain": {"total": 3}}
    operation = open_operation(stored | {"replace": True})

    def trouble(taint):
        node = making.node(annotations={names.MARKS: marks}, spec={"taints": [{"key": taint, "effect": "NoSchedule"}]})
        assert read_marks(node).operation.id == operation.id
        return node_return.trouble(node, [], None, operation.before, None)

    assert (trouble("dedicated"), bool(trouble("node.kubernetes.io/not-ready"))) == ("", True)


def test_an_open_intent_to_restart_a_deployment_can_still_be_settled():
    row = {"kind": "Node", "name": "n1", "uid": "u", "action": "restart", "detail": {"deployment": "shop/web"}}
    assert msgspec.json.decode(json.dumps({"rows": [row]}), type=PendingWrite).rows[0].action == "restart"
