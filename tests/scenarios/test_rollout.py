"""Rolling updates: which nodes go, in what order, and when each is back."""

import json

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.view import NEXT_IN_LINE
from nodelife.waiting import until
from tests.scenarios.rolling import STALE, updated, wait_rolled
from tests.world import most_out


def test_stale_nodes_wait_for_the_roll_then_one_goes_alone_and_the_rest_in_a_window(world):
    stale, fresh = world.nodes(6, annotations=STALE), world.node()
    world.app("web", 7, budget=2)
    world.ready()
    machines = world.machines()
    machines.record_pods = True
    world.group(machines, rollout={"maxUnavailable": "39%"})
    condition = world.condition(stale[0], names.UP_TO_DATE)
    assert (condition["reason"], condition["message"]) == ("NotUpToDate", f"* Annotation {names.NEEDS_UPDATE} is set")
    assert world.group_condition(names.ROLLING_OUT)["message"].startswith("Rolling out 6 not up-to-date replicas\n* ")
    (plan,) = json.loads(world.run("plan", "--group", world.name, "-o", "json"))
    assert ([turn["node"] for turn in plan["order"]], plan["likelySeconds"]) == (stale, None)
    assert (world.operations(), world.get(stale[0]).spec.taints) == ([], ())

    with world.watching() as states:
        assert "Done" in world.run("roll", world.name)
    assert most_out(states) == 2
    first, *others = world.operations()
    assert all(first.finished_at <= other.started_at for other in others)
    assert sorted(updated(machines)) == stale
    assert [call.pods for call in machines.calls] == [[]] * 6
    for node in stale:
        assert set(world.get(node).annotations) == {names.UPDATED_AT}
        assert sum(names.UPDATE_TAINT in row.detail["taint"] for row in world.rows(node, "taint")) == 1
    assert world.rows(fresh, "taint") == []
    assert "Likely duration" in world.run("plan", "--group", world.name, "--all")


def test_the_order_follows_the_pods_also_when_they_move_to_a_node_that_is_yet_to_go(world):
    host, other = world.nodes(2, annotations=STALE)
    first = world.node({"web": world.name}, annotations=STALE)
    for number, node in enumerate([host, other] * 2):
        world.pod(f"web{number}", node, labels={"app": "web"}, annotations={names.SAFE_TO_EVICT: "true"})
    world.box.add_deployment(world.name, "web", node_selector={"web": world.name}, start=1)
    world.box.add_budget(world.name, "web", min_available=0)
    world.ready()
    world.box.kubectl("label", "node", host, f"web={world.name}")
    machines = world.machines()
    machines.never_return = {first}
    world.group(machines)
    (plan,) = json.loads(world.run("plan", "--group", world.name, "-o", "json"))
    assert [turn["node"] for turn in plan["order"]] == [first, host, other]

    world.run("roll", world.name, "--no-wait")
    counted = "SELECT jsonb_array_length(state->'budgets') FROM members WHERE name = %s"
    until(lambda: world.stage.query(counted, host)[0][0] == 3, what="the pod that moved to be counted")
    world.wait_phase(first, "Returning")
    world.box.reboot_node(first)
    wait_rolled(world)
    assert updated(machines) == [first, other, host]


def test_a_group_too_large_to_read_whole_is_counted_whole_and_fills_every_slot(world):
    fresh = world.nodes(NEXT_IN_LINE)
    stale = world.nodes(NEXT_IN_LINE + 8, annotations=STALE)
    machines = world.machines()
    world.group(machines, rollout={"maxUnavailable": "50%"}, health={"maxUnhealthy": "100%"})
    assert [world.group_status()[key] for key in ("readyNodes", "upToDateNodes")] == [len(fresh + stale), len(fresh)]
    assert f"Rolling out {len(stale)} " in world.group_condition(names.ROLLING_OUT)["message"]

    machines.never_return = set(stale) - {min(stale, key=lambda name: (world.get(name).created_at, name))}
    world.run("roll", world.name, "--no-wait")
    half = len(fresh + stale) // 2
    until(lambda: len(machines.calls) == 1 + half, 60, "every slot to be taken")
    world.settle()
    assert (len(machines.calls), world.group_status()["unavailableNodes"]) == (1 + half, half)


def test_all_means_every_member_once(world):
    nodes, machines = world.nodes(3), world.machines()
    world.group(machines, rollout={"maxUnavailable": 3})
    world.run("roll", world.name)
    assert machines.calls == []
    world.run("roll", world.name, "--all")
    assert sorted(updated(machines)) == nodes


def test_without_a_provider_nodes_are_only_reported(world):
    node = world.node(kubelet_version="v1.33.0")
    world.group(upToDate={"kubeletVersion": "v1.34.3"}, rollout={"start": "Automatic"})
    assert world.condition(node, names.UP_TO_DATE)["message"] == "* Version v1.33.0, v1.34.3 required"
    assert "spec.provider" in world.run("roll", world.name, code=1)
    assert world.operations() == []


@pytest.mark.parametrize("replicas", [1, 2], ids=["never allows", "a replica is missing"])
def test_a_node_that_would_stall_is_not_sent_alone_first(world, replicas):
    slow, other = world.nodes(2, annotations=STALE)
    evictable = {"annotations": {names.SAFE_TO_EVICT: "true"}}
    world.pod("stuck", slow, **evictable)
    world.box.add_budget(world.name, "stuck", min_available=1)
    if replicas == 2:
        world.pod("crashing", None, labels={"app": "stuck"}, node_selector={"no": "such-node"})
    for name in ("web1", "web2"):
        world.pod(name, other, labels={"app": "web"}, **evictable)
    world.box.add_budget(world.name, "web", min_available=0)
    world.ready()
    machines = world.machines()
    world.group(machines)
    (plan,) = json.loads(world.run("plan", "--group", world.name, "-o", "json"))
    assert [turn["node"] for turn in plan["order"]] == [other, slow]
    world.run("roll", world.name, "--no-wait")
    world.wait_cordoned(slow)
    assert updated(machines) == [other]


def test_a_roll_that_leaves_a_member_alone_does_not_claim_to_be_done(world):
    world.node()
    twice = world.node({"rack": world.name}, annotations=STALE)
    world.group(world.machines())
    world.stage.add_group(f"{world.name}-rack", {"selector": {"matchLabels": {"rack": world.name}}})
    world.wait_says(twice, names.UP_TO_DATE, "OverlappingGroups")
    said = world.run("roll", world.name, code=1)
    assert f"Only 1 of 2 up to date. Also in another group, so left alone: {twice}" in said


def test_blocked_held_cordoned_and_preserved_nodes_are_skipped_and_named(world):
    blocked, held, cordoned, preserved, free = world.nodes(5, annotations=STALE)
    world.pod("bare", blocked)
    world.annotate(held, {names.CORDON_PREFIX + "bob": ""})
    world.box.kubectl("cordon", cordoned)
    world.annotate(preserved, {names.PRESERVE: "now"})
    world.ready()
    machines = world.machines()
    world.group(machines, rollout={"maxUnavailable": 3})
    assert "/bare" in world.run("plan", "--group", world.name, code=1)

    said = world.run("roll", world.name, code=1)
    assert all(text in said for text in ("/bare", "held by bob", "cordoned by someone else", "(preserved)"))
    assert (updated(machines), world.rows(blocked, "cordon")) == ([free], [])

    later = world.node(annotations=STALE)  # the roll still stands, but only for those that it skipped
    world.wait_for(later, names.UP_TO_DATE, "False")
    world.api.delete(paths.of(paths.PODS, "bare", world.name), uid=None)
    world.wait_phase(blocked, "Succeeded")
    world.settle()
    assert updated(machines) == [free, blocked]


def test_workers_do_not_overtake_a_control_plane_node_that_is_skipped(world):
    worker = world.node(annotations=STALE)
    control_plane, machines = world.node(annotations=STALE, labels={names.CONTROL_PLANE: ""}), world.machines()
    world.pod("unmanaged", control_plane)
    world.ready()
    world.group(machines)
    assert f"go first, and these are skipped: {control_plane}" in world.run("roll", world.name, code=1)
    assert machines.calls == []
    world.annotate(control_plane, dict.fromkeys(STALE))
    wait_rolled(world)
    assert updated(machines) == [worker]


def test_the_job_provider_runs_once_on_the_node(world):
    node = world.node(annotations=STALE)
    template = {"spec": {"containers": [{"name": "reboot", "image": "busybox"}]}}
    world.group(provider={"job": {"template": template}}, rollout={"start": "Automatic"})
    world.wait_phase(node, "Returning", seconds=30)
    world.box.reboot_node(node, 0.1)
    wait_rolled(world)
    created = [one for one in world.box.requests() if (one.verb, one.resource, one.code) == ("create", "jobs", 201)]
    assert sum(world.operations(node)[0].started_at <= one.time for one in created) == 1


def test_the_slot_is_held_until_system_critical_pods_are_ready(world):
    node, other = world.nodes(2, annotations=STALE)
    critical = {"priorityClassName": "system-node-critical"}
    world.pod("cni", node, ready=False, labels={names.DRAIN_LABEL: "skip"}, pod_spec=critical)
    world.group(world.machines(), rollout={"start": "Automatic", "minReadySeconds": 1})
    until(lambda: any("/cni" in (one.waiting_for or "") for one in world.operations(node)), what="the gate")
    assert world.is_cordoned(node)
    world.box.set_pod_ready(world.name, "cni", True)
    world.wait_cordoned(other)
    assert (world.rows(other, "cordon")[0].at - world.rows(node, "uncordon")[0].at).total_seconds() >= 0.9


def test_a_group_that_is_not_applied_can_be_planned(world, tmp_path):
    node = world.node(os_image="Old")
    text = f"""apiVersion: nodelife.dev/v1alpha1
kind: NodeGroup
metadata: {{name: {world.name}}}
spec:
  selector: {{matchLabels: {{pool: {world.name}}}}}
  upToDate: {{osImage: New, rolloutAfter: 2020-01-01T00:00:00Z}}
  hooks:
  rollout:
    windows:
    - start: 22:00
      end: 22:00
  provider: {{webhook: {{url: "http://127.0.0.1:1/"}}}}
"""
    file = tmp_path / "group.yaml"
    for content in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
        file.write_bytes(content)
        assert f"{node}  -     0          OS image Old, New required" in world.run("plan", "-f", str(file))
    file.write_text(text.replace("upToDate", "uptodate"))
    assert "uptodate" in world.run("plan", "-f", str(file), code=1)
    file.write_text("a: [")
    assert "cannot read" in world.run("plan", "-f", str(file), code=2)
    assert world.api.find(paths.of(paths.NODE_GROUPS, world.name), Json) is None


def test_a_surge_is_one_operation_and_all_of_a_rollout_carries_its_id(world):
    old, machines = world.nodes(3, annotations=STALE), world.machines()
    world.group(machines, rollout={"maxUnavailable": 0, "maxSurge": 1})
    world.run("roll", world.name)
    assert [call.body["action"] for call in machines.calls] == ["surge", "update", "update", "terminate"]
    surge, *_, removal = machines.calls
    assert (surge.body["operation"], surge.key != removal.key) == (removal.body["operation"], True)
    assert (len(world.operations()), len(world.members())) == (3, 3)
    (rollout,) = world.stage.query("SELECT * FROM rollouts WHERE node_group = %s", world.name)
    assert (rollout.actor, rollout.finished_at is not None) == ("alice", True)
    rows = [row for node in old for row in world.rows(node) if row.operation_id]
    assert {one.rollout_id for one in (*world.operations(), *rows)} == {rollout.id}
