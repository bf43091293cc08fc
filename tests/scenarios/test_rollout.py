"""Rolling updates: which nodes go, in what order, and when each is back."""

import json

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.view import NEXT_IN_LINE
from nodelife.sandbox.waiting import until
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


def test_a_blocked_node_keeps_only_its_own_slot(world):
    world.node(annotations=STALE)
    slow = world.node(annotations=STALE)
    world.pod("stuck", slow, annotations={names.SAFE_TO_EVICT: "true"})
    world.box.add_budget(world.name, "stuck", min_available=1)
    world.ready()
    machines = world.machines()
    world.group(machines, rollout={"maxUnavailable": 2, "start": "Automatic"})
    world.wait_says(slow, names.DRAINED, "allows no disruption")
    world.nodes(4, annotations=STALE)  # only now, as they would go before it
    until(lambda: [one.phase for one in world.operations()].count("Succeeded") == 5, what="the other five")
    assert slow in world.wait_group("OperationStuck")["message"]
    assert world.is_cordoned(slow)
    world.change_budget("stuck", minAvailable=0)
    wait_rolled(world)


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


def test_surge_adds_capacity_first_and_its_nodes_go_last(world):
    old, machines = world.nodes(4, annotations=STALE), world.machines()
    world.group(machines, rollout={"maxUnavailable": 0, "maxSurge": 2})
    with world.watching() as states:
        world.run("roll", world.name)
    in_service = [sum(node.is_ready and not node.spec.unschedulable for node in state.values()) for state in states[3:]]
    assert (min(in_service), max(map(len, states))) == (4, 6)
    assert [call.body["action"] for call in machines.calls[:2]] == ["surge", "surge"]
    started = {one.node_name: one.started_at for one in world.operations() if one.kind == "update"}
    assert max(started[node] for node in old[:2]) <= min(started[node] for node in old[2:])
    removed = {call.body["node"]["name"] for call in machines.calls if not call.body["replace"]}
    assert removed == set(old[2:])
    assert len(world.members()) == 4


def test_a_node_that_an_autoscaler_is_removing_is_skipped(world):
    leaving, other = world.nodes(2, annotations=STALE)
    world.box.kubectl("taint", "node", leaving, "ToBeDeletedByClusterAutoscaler=1798880000:NoSchedule")
    machines = world.machines()
    world.group(machines)
    assert f"{leaving} (an autoscaler is removing it)" in world.run("roll", world.name, code=1)
    assert updated(machines) == [other]


def test_a_node_is_not_back_until_it_can_take_pods_and_a_nomination_meanwhile_is_kept(world):
    node = world.node(kernel_version="1")
    machines = world.machines()
    machines.never_return = {node}
    world.group(machines, upToDate={"kernelVersion": "2"})
    world.run("roll", world.name, "--no-wait")
    world.wait_phase(node, "Returning")
    taint = "node.cloudprovider.kubernetes.io/uninitialized"
    world.box.kubectl("taint", "node", node, f"{taint}=true:NoSchedule")
    world.box.reboot_node(node, kernel_version="2")
    until(lambda: taint in (world.operations(node)[0].waiting_for or ""), what="the wait for the taint")

    world.annotate(node, STALE)
    machines.never_return = set()
    world.box.kubectl("taint", "node", node, f"{taint}-")
    wait_rolled(world)
    assert updated(machines) == [node, node]


def test_a_nomination_during_the_drain_is_served_by_that_update(world):
    node, machines = world.node(kernel_version="1"), world.machines()
    machines.node_info = {"kernel_version": "2"}
    world.group(machines, upToDate={"kernelVersion": "2"}, hooks={"preAction": ["check"]})
    world.run("roll", world.name, "--no-wait")
    world.wait_phase(node, "Drained")
    world.annotate(node, STALE | {names.PRE_ACTION_HOOK + "check": None})
    wait_rolled(world)
    assert updated(machines) == [node]


@pytest.mark.parametrize("drain_on_delete", [False, True])
def test_each_replacement_settles_one_operation(world, drain_on_delete):
    old, machines = world.nodes(4, annotations=STALE), world.machines()
    machines.replace_on_update = True
    world.group(machines, rollout={"maxUnavailable": 3}, drainOnDelete=drain_on_delete)
    world.run("roll", world.name)
    assert sorted(updated(machines)) == old
    assert {one.replacement_uid for one in world.operations()} == {node.uid for node in world.members()}


def test_control_plane_nodes_go_first_and_one_by_one(world):
    world.nodes(2, annotations=STALE)
    control_plane, machines = world.nodes(3, annotations=STALE, labels={names.CONTROL_PLANE: ""}), world.machines()
    world.group(machines, rollout={"maxUnavailable": 5})
    with world.watching() as states:
        world.run("roll", world.name)
    assert updated(machines)[:3] == control_plane
    assert most_out(states, among=control_plane) == 1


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


def test_the_last_control_plane_node_is_never_terminated(world):
    node = world.node(labels={names.CONTROL_PLANE: ""})
    world.group(world.machines())
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    world.wait_group("LastControlPlane")
    assert not world.is_cordoned(node)


def test_one_zone_at_a_time(world):
    for zone in "ababab":
        world.node(annotations=STALE, labels={names.ZONE: zone})
    world.group(world.machines(), rollout={"maxUnavailable": 4, "oneZoneAtATime": True})
    with world.watching() as states:
        world.run("roll", world.name)
    assert (
        max(len({one.labels[names.ZONE] for one in state.values() if one.spec.unschedulable}) for state in states) == 1
    )
    assert most_out(states) > 1


def test_the_job_provider_runs_once_on_the_node(world):
    node = world.node(annotations=STALE)
    template = {"spec": {"containers": [{"name": "reboot", "image": "busybox"}]}}
    world.group(provider={"job": {"template": template}}, rollout={"start": "Automatic"})
    world.wait_phase(node, "Returning", seconds=30)
    world.box.reboot_node(node, 0.1)
    wait_rolled(world)
    created = [one for one in world.box.requests() if (one.verb, one.resource, one.code) == ("create", "jobs", 201)]
    assert sum(world.operations(node)[0].started_at <= one.time for one in created) == 1


def test_a_nomination_within_min_ready_seconds_is_kept(world):
    node = world.node(annotations=STALE)
    world.group(world.machines(), rollout={"minReadySeconds": 600})
    world.run("roll", world.name, "--no-wait")
    until(lambda: "MinReady" in [row.to_state for row in world.rows(node, "wait")], what="it to be back")
    assert names.NEEDS_UPDATE not in world.get(node).annotations
    world.annotate(node, STALE)
    world.settle()
    assert names.NEEDS_UPDATE in world.get(node).annotations
    assert world.condition(node, names.UP_TO_DATE)["status"] == "False"


def test_a_preserved_failure_does_not_stall_the_roll(world):
    failed, *stale = world.node(), *world.nodes(4, annotations=STALE)
    machines = world.machines()
    world.group(machines, health={"timeout": "300ms", "repair": True}, preservation={"autoPreserveMax": 1})
    world.box.set_condition(failed, "KernelDeadlock", True)
    world.wait_for(failed, names.DRAINED)
    world.run("roll", world.name)
    assert updated(machines) == stale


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
    text = f"""kind: NodeGroup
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
