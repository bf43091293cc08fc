"""What spans groups. These tests change the Fleet, or remove it, so they have a cluster to themselves."""

import json

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife import manifests
from nodelife.waiting import until
from tests.upstream import install_crds
from tests.world import World, most_out

FLEET = paths.of(paths.FLEETS, names.FLEET_NAME)
STALE = {names.NEEDS_UPDATE: ""}


@pytest.fixture(scope="module")
def four_workers(own_stage):
    # As an admin, so that it goes on running when its roles are uninstalled.
    with own_stage.service({"KUBECONFIG": str(own_stage.box.kubeconfig_for("bob"))}, workers=4) as service:
        own_stage.wait_idle()
        yield service


@pytest.fixture
def world(own_stage, four_workers):
    with World(own_stage) as world:
        yield world


def rolling_out(world):
    fleet = world.api.get(FLEET, Json)
    (found,) = (one for one in fleet["status"]["conditions"] if one["type"] == names.ROLLING_OUT)
    return found if found["observedGeneration"] == fleet["metadata"]["generation"] else {"status": ""}


def test_four_workers_keep_each_groups_budget_and_the_fleets(world):
    machines = world.machines()
    sides = {side: world.nodes(8, labels={"side": side}, annotations=STALE) for side in "ab"}
    world.app("web", 16, budget=3)
    world.ready()
    world.api.patch(FLEET, {"spec": {"maxUnavailable": "19%"}}, Json)
    world.run("pause")
    for side in sides:
        spec = {"rollout": {"start": "Automatic", "maxUnavailable": 2}, "provider": {"webhook": {"url": machines.url}}}
        world.stage.add_group(world.name + side, spec | {"selector": {"matchLabels": {"side": side}}})
    both = f"* NodeGroups {world.name}a, {world.name}b:\n  * Rolling out 8 not up-to-date replicas\n"
    until(lambda: rolling_out(world).get("message", "").startswith(both), what="the Fleet's condition")
    assert (world.api.get(FLEET, Json)["status"]["nodes"], world.operations()) == (16, [])

    with world.watching() as states:
        world.run("resume")
        until(lambda: rolling_out(world)["status"] == "False", 90, "both rolls to end")
    assert most_out(states) == 3
    assert [most_out(states, among=nodes) for nodes in sides.values()] == [2, 2]
    assert len(machines.calls) == 16
    assert [row.to_state for row in world.rows(names.FLEET_NAME, "spec")] == ["19%"]

    until(lambda: all(one.finished_at for one in world.operations()), what="the last update to end")
    world.settle()
    offset = world.box.requests_offset()
    for path in (FLEET, paths.of(paths.NODE_GROUPS, world.name + "a")):  # a pass that finds nothing new
        world.api.patch(path, {"metadata": {"annotations": {"example.com/note": "hello"}}}, Json)
    world.settle()
    assert [one for one in world.box.requests(offset) if one.is_write and one.subresource == "status"] == []


def test_the_plan_keeps_to_the_fleets_cap_and_to_one_zone_at_a_time(world):
    world.node(annotations=STALE)
    for zone in "aaabbb":
        world.node(labels={names.ZONE: zone})
    world.api.patch(FLEET, {"spec": {"maxUnavailable": None}}, Json)
    world.group(world.machines(), rollout={"maxUnavailable": 6})
    world.run("roll", world.name)

    def pace():
        (plan,) = json.loads(world.run("plan", "--group", world.name, "--all", "-o", "json"))
        (past,) = world.operations()
        seconds = (past.finished_at - past.started_at).total_seconds()
        return plan["maxUnavailable"], round(plan["likelySeconds"] / seconds)

    assert pace() == (6, 2)
    world.api.patch(FLEET, {"spec": {"maxUnavailable": 2}}, Json)
    assert pace() == (2, 4)
    world.change_group(rollout={"oneZoneAtATime": True})
    assert pace() == (2, 5)


@pytest.fixture
def gardener(world):
    """A provider that replaces machines, and has none."""
    install_crds(world.api, "machine.sapcloud.io", "Machine")
    yield {"gardener": {"namespace": world.name}}
    world.box.kubectl("delete", "crd", "machines.machine.sapcloud.io")


def test_a_gardener_node_without_its_machine_is_skipped_after_one_try(world, gardener):
    node = world.node(labels={names.GARDENER_MACHINE: "m1"}, annotations=STALE)
    world.group(provider=gardener, hooks={"postAction": ["check"]})
    assert "postAction hook holds nothing back" in world.run("plan", "--group", world.name)
    assert f"Skipped: {node} (gardener: " in world.run("roll", world.name, code=1)
    assert [one.phase for one in world.operations()] == ["Cancelled"]


def test_a_roll_that_would_replace_the_only_control_plane_node_says_so_and_ends(world, gardener):
    node = world.node(labels={names.CONTROL_PLANE: ""}, annotations=STALE)
    world.group(provider=gardener)
    assert f"BLOCKER: {node}: The last node" in world.run("plan", "--group", world.name, code=1)
    assert "cannot go on, and stays asked for. The last node" in world.run("roll", world.name, code=1)
    assert not world.is_cordoned(node)


def test_uninstall_removes_every_mark_and_a_running_service_notices_an_install(world):
    held, theirs, preserved = world.nodes(3)
    world.group(drainOnDelete=True)
    world.box.kubectl("cordon", theirs)
    world.run("drain", held, theirs)
    world.annotate(preserved, {names.PRESERVE: "now"})
    world.wait_for(preserved, names.PRESERVED)
    assert "held by alice" in world.run("uninstall", code=1)

    world.run("uninstall", "--force")
    for node in world.members():
        assert (node.spec.unschedulable, node.metadata.finalizers) == (node.name == theirs, ())
        assert node.annotations == ({names.PRESERVE: "now"} if node.name == preserved else {})
        assert not any(node.status.condition(kind) for kind in names.NODE_CONDITIONS)
    assert world.box.kubectl("get", "crd", "-o", "name").stdout == ""

    world.run("drain", held)  # needs no install
    manifests.install(world.api)
    world.group()
    world.wait_for(held, names.UP_TO_DATE)
