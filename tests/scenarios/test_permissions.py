"""Who may ask for what, and whether the audit trail can vouch for their name. Faults 58 and 59."""

import json

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import MERGE, Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.holds import DrainOptions, read_hold
from lifecycle.model.policy import DrainPolicy, OnTimeout
from lifecycle.model.termination import Termination
from nodelife import admission, manifests
from nodelife.waiting import until

HOLD = names.DRAIN_PREFIX + "bob"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


class Person:
    def __init__(self, world, role):
        self.world, self.name = world, f"system:serviceaccount:{world.name}:{role}"
        world.api.create(f"{paths.NAMESPACES}/{world.name}/serviceaccounts", {"metadata": {"name": role}}, Json)
        binding = {
            "metadata": {"name": f"{world.name}-{role}"},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": self.name}],
        }
        world.api.create(f"{RBAC}/clusterrolebindings", binding, Json)
        self.kubeconfig = str(world.box.kubeconfig_for(self.name))
        self.api = Api.connect(self.kubeconfig)
        asking = ("auth", "can-i", "get", "nodes")
        until(lambda: not world.box.kubectl(*asking, user=self.name, check=False).returncode, what="the binding")

    def run(self, *arguments, code=0):
        return self.world.run(*arguments, "--kubeconfig", self.kubeconfig, code=code)

    def refusal(self, node, annotations, subresource="", **metadata):
        """Of a dry run, or the empty string."""
        path, body = paths.of(paths.NODES, node) + subresource, {"metadata": {"annotations": annotations, **metadata}}
        try:
            self.api.call("PATCH", path, query={"dryRun": "All"}, body=body, content_type=MERGE)
        except ApiError as error:
            return str(error)
        return ""


@pytest.fixture
def drainer(world):
    return Person(world, "nodelife-drainer")


@pytest.fixture
def operator(world):
    return Person(world, "nodelife-operator")


@pytest.fixture
def kubelet(world):
    """It may write all of a Node, as a kubelet may of its own."""
    rule = {"apiGroups": [""], "resources": ["nodes", "nodes/status"], "verbs": ["get", "create", "patch"]}
    world.api.create(f"{RBAC}/clusterroles", {"metadata": {"name": world.name}, "rules": [rule]}, Json)
    return Person(world, world.name)


def who(row):
    return row.actor, row.username, row.is_verified


def test_a_viewer_looks_and_changes_nothing(world):
    node, viewer = world.loaded_node(), Person(world, "nodelife-viewer")
    world.group()
    assert world.name in viewer.run("status")
    assert node in viewer.run("plan", node)
    assert "cannot patch" in viewer.run("drain", node, code=1)


def test_a_drainer_drains_and_is_named_beside_the_holder(world, drainer):
    node, other = world.loaded_node(), world.node()
    options = ("--timeout", "5m", "--no-force", "--no-surge", "--pod-selector", "app in (web)", "--max-parallel", "2")
    drainer.run("drain", node, other, "--holder", "bob", "--reason", 'a "disk": {"force":true}', *options)
    drainer.run("uncordon", node, other, "--holder", "bob")
    world.settle()
    for action in ("hold", "cordon", "evict", "uncordon"):
        assert {who(row) for row in world.rows(node, action)} == {("bob", drainer.name, True)}, action
    assert [who(row) for row in world.rows(node, "release")] == [(drainer.name, drainer.name, True)]
    assert world.get(node).annotations == {}
    assert "cordoned" in drainer.run("cordon", node)


@pytest.mark.parametrize(
    "command",
    ["drain --disable-eviction --holder bob", "drain --force", "drain --delete-emptydir-data", "terminate --yes"],
)
def test_a_drainer_is_refused_what_is_dangerous_by_name(world, drainer, command):
    node = world.node()
    said = drainer.run(*command.split(), node, code=1)
    assert f"error: {drainer.name} may not" in said
    assert "nodelife-operator" in said
    assert world.get(node).annotations == {}


def test_no_spelling_gets_an_option_past_the_policy(world, drainer, operator):
    node = world.node()
    dangerous = [
        '{"disableEviction":true}',
        '\ufeff \r\n{ "Disable_Eviction" \n : "true" }',
        '{"\\u0066orce":true}',
        '{"force":1}',
        '{"force":false,"force":true}',
        '{"reason":"\\\\","force":true}',
        '{"reason":"\\"","force":true,"id":"\\""}',
        '{"timeout":"1s","onTimeout":"force"}',
        '{"onTimeout":"Wait","onTimeout":"Forc\\u0065"}',
        '{"rules":[{"podSelector":{"matchLabels":{"a":"}"}},"deleteEmptyDirData":true}]}',
        '{"gracePeriodSeconds":0}',
        '{"rules":[]}',  # in place of the group's
        '{"deleteLocalVolumes":true}',
        '{"reason":"' + "x" * 16000 + '","force":true}',
    ]
    for value in dangerous:
        assert read_hold(HOLD, value).options, value
        assert "may not use an option" in drainer.refusal(node, {HOLD: value}), value
        assert not operator.refusal(node, {HOLD: value}), value
    harmless = [
        "",
        'force: true, "force": true',
        '{ "Reason": "\\"force\\": true", "pod_selector": "a=b", "onTimeout": "abort" }',
        '{"podSelector":{"matchLabels":{"force":"true","user":"x"}}}',
        '{"reason":"' + "x" * 16000 + '"}',
    ]
    assert [drainer.refusal(node, {HOLD: value}) for value in harmless] == [""] * len(harmless)


def test_every_option_is_either_harmless_or_known_to_need_permission():
    fields = {*DrainOptions.__struct_encode_fields__, *Termination.__struct_encode_fields__}
    assert fields - set(admission.HARMLESS_KEYS) == {
        *("force", "deleteEmptyDirData", "deleteLocalVolumes", "disableEviction", "onTimeout"),
        *("allowDowntime", "ignoreDoNotDisrupt", "gracePeriodSeconds", "rules"),
    }


@pytest.mark.parametrize(("timeout", "then"), [("1s", "Wait"), ("1h", "Force"), ("2h", "Force")])
def test_a_shorter_timeout_does_not_bring_the_groups_force_forward(timeout, then):
    policy = DrainPolicy(timeout="1h", on_timeout=OnTimeout.FORCE)
    assert read_hold(HOLD, json.dumps({"timeout": timeout}), policy).options.on_timeout == then


def test_nobody_signs_as_another(world, operator):
    node, own = world.node(), json.dumps(operator.name)
    forged = [
        '{"user":"bob"}',
        f'{{"user":{own[:-1]}x"}}',
        ' { "user" : "bob" }',
        '{"reason":"x","USER":"bob"}',
        '{"\\u0075ser":"bob"}',
        f'{{"user":{own},"user":"bob"}}',
        '{"user":"bob","reason":"' + "x" * 200_000 + '"}',
    ]
    for key in (HOLD, names.CORDON_PREFIX + "bob", names.TERMINATE, names.CHANGED_BY, names.PRESERVED_BY):
        for value in forged:
            assert "names another user" in operator.refusal(node, {key: value}), (key, value[:50])
    world.group()
    roll = {"metadata": {"annotations": {names.ROLL: '{"user":"bob","at":"2027-01-01T00:00:00Z"}'}}}
    with pytest.raises(ApiError, match="names another user"):
        world.api.patch(paths.of(paths.NODE_GROUPS, world.name), roll, Json)


def test_a_kubelet_gets_no_further_through_the_status_or_a_new_node(world, kubelet):
    node = world.node()
    world.group(drainOnDelete=True)
    world.hold(node)
    world.wait_for(node, names.DRAINED)
    for annotations in ({names.TERMINATE: "ScaleDown"}, {HOLD: '{"force":true}'}, {names.MARKS: "{}"}):
        assert "may not" in kubelet.refusal(node, annotations, "/status")
        with pytest.raises(ApiError, match="may not"):
            kubelet.api.create(paths.NODES, {"metadata": {"name": f"{node}x", "annotations": annotations}}, Json)
    assert "may not change" in kubelet.refusal(node, {names.MARKS: None})
    assert "may not change" in kubelet.refusal(node, {}, finalizers=None)


def test_a_write_that_leaves_our_keys_alone_is_never_refused(world, kubelet):
    node = world.node()
    world.run("drain", node, "--force")
    for subresource in ("", "/status"):
        assert not kubelet.refusal(node, {"example.com/nodelife.dev": '{"user":"bob","force":true}'}, subresource)
    assert not kubelet.refusal(node, {f"example.com/{number}": "" for number in range(5000)})


def test_a_plain_annotation_works_and_is_not_verified(world, drainer):
    node = world.loaded_node()
    world.box.kubectl("annotate", "node", node, f"{HOLD}=disk swap", user=drainer.name)
    world.wait_for(node, names.DRAINED)
    world.settle()
    assert {who(row) for row in world.rows(node) if row.action in ("hold", "evict")} == {("bob", None, False)}
    assert "bob (not verified): disk swap" in world.run("who-cordoned", node)


def test_a_termination_names_its_user_and_their_note(world, operator):
    node = world.loaded_node()
    world.group(world.machines())
    operator.run("terminate", node, "--yes", "--note", "rack 7 goes back")
    operation = world.wait_phase(node, "Succeeded")
    assert (operation.actor, operation.reason) == (operator.name, "ScaleDown: rack 7 goes back")
    world.settle()
    asked = next(row for row in world.rows(node, "annotation") if row.detail["key"] == names.TERMINATE)
    for row in (asked, *(row for row in world.rows(node) if row.action in ("evict", "provider", "delete"))):
        assert who(row) == (operator.name, operator.name, True), row
        assert "rack 7 goes back" in row.reason


def test_every_other_command_names_its_user(world, operator):
    preserved, _ = world.nodes(2, annotations={names.NEEDS_UPDATE: ""})
    world.group(world.machines())
    operator.run("preserve", preserved, "--reason", "core dump")
    assert f"Preserve: asked by {operator.name}: core dump" in world.run("status")
    for command in ("pause", "abort", "resume"):
        operator.run(command, world.name)
    operator.run("roll", world.name, "--holder", "night shift", code=1)
    group = paths.of(paths.NODE_GROUPS, world.name)
    until(lambda: '"only"' in world.api.get(group, Json)["metadata"]["annotations"][names.ROLL], what="the narrowing")
    operator.run("preserve", preserved, "--stop")
    world.wait_phase(preserved, "Succeeded")
    operator.run("cordon", preserved)
    operator.run("release", preserved)
    world.settle()
    on_the_group = [row for row in world.rows(world.name, "annotation") if row.actor_kind == "holder"]
    assert [who(row) for row in on_the_group] == [
        *[(operator.name, operator.name, True)] * 4,
        ("night shift", operator.name, True),
    ]
    assert names.CHANGED_BY not in world.api.get(group, Json)["metadata"].get("annotations", {})
    assert who(world.rows(preserved, "provider")[0]) == ("night shift", operator.name, True)
    by_hand = [row for row in world.rows(preserved) if row.detail.get("key") == names.PRESERVE]
    by_hand += [world.rows(preserved, action)[-1] for action in ("release", "uncordon")]
    assert [who(row) for row in by_hand] == [(operator.name, operator.name, True)] * 4
    rollouts = [(row.to_state, row.reason) for row in world.rows(world.name, "rollout")]
    assert rollouts[1] == ("Finished", f"1 node skipped: {preserved}")
    assert [state for state, _ in rollouts] == ["Started", "Finished"] * 2


def test_a_signature_from_a_time_without_the_policy_is_never_verified(world):
    node, other = world.loaded_node(), world.node()
    world.annotate(node, {names.PRE_DRAIN_HOOK + "wait": ""})

    def is_recorded():
        return bool(world.stage.query("SELECT FROM objects WHERE kind = 'ValidatingAdmissionPolicyBinding'"))

    try:
        world.api.delete(paths.of(paths.ADMISSION_BINDINGS, names.ADMISSION_POLICY), uid=None)
        until(lambda: not manifests.refuses_forgeries(world.api) and not is_recorded(), what="the policy to go")
        assert "the policy is not in force" in world.nodelife("doctor").stdout
        world.annotate(node, {HOLD: '{"user":"bob"}'})
        world.wait_rows(node, "hold")
    finally:
        manifests.install(world.api)
    until(is_recorded, what="the policy to be back")
    world.box.kubectl("annotate", "node", other, f'{HOLD}={{"user":"bob"}}', user="bob")
    assert who(world.wait_rows(other, "hold")[0]) == ("bob", "bob", True)
    world.annotate(node, {names.PRE_DRAIN_HOOK + "wait": None})
    assert {who(row) for row in world.wait_rows(node, "evict", 2)} == {("bob", "bob", False)}


def test_a_role_for_terminating_one_node_allows_no_more(world):
    mine, other = world.nodes(2)
    rules = [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]},
        {"apiGroups": [names.GROUP], "resources": ["nodes"], "verbs": ["terminate"], "resourceNames": [mine]},
    ]
    world.api.create(f"{RBAC}/clusterroles", {"metadata": {"name": world.name}, "rules": rules}, Json)
    person = Person(world, world.name)
    assert not person.refusal(mine, {names.TERMINATE: '{"reason":"ScaleDown","note":"old"}'})
    assert "may not terminate" in person.refusal(other, {names.TERMINATE: "ScaleDown"})
    with_volumes = '{"reason":"ScaleDown","deleteLocalVolumes":true}'
    assert "may not use an option" in person.refusal(mine, {names.TERMINATE: with_volumes})
