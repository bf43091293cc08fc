"""No machine is ended while it holds a bound volume's data, unless someone has said so."""

import pytest

from lifecycle.model import names
from tests.scenarios.rolling import CLAIM, STALE, updated, wait_rolled

DRIVER = {"csi": {"driver": "disk.example.com", "volumeHandle": "1"}}


@pytest.mark.parametrize("updates", [None, "Replace"])
def test_a_roll_that_may_replace_machines_skips_those_with_local_volumes(world, updates):
    path, by_driver, zonal = (
        world.node({names.ZONE: "a", "disk/node": f"{world.name}-n{n}"}, annotations=STALE) for n in (1, 2, 3)
    )
    volumes = [world.local_volume("path", path), world.local_volume("lvm", by_driver, "disk/node", DRIVER)]
    world.local_volume("zonal", zonal, names.ZONE, DRIVER)
    machines = world.machines()
    machines.replace_on_update = True
    world.group(provider={"webhook": {"url": machines.url, "updates": updates}})

    for said in (world.run("plan", "--group", world.name, code=1), world.run("roll", world.name, code=1)):
        assert all(text in said for text in (*volumes, f"claim {world.name}/path", "deleteLocalVolumes"))
        assert ("webhook.updates to Reboot" in said) == (updates is None)
    assert (updated(machines), world.rows(path, "cordon")) == ([zonal], [])
    world.change_group(drain={"deleteLocalVolumes": True})
    wait_rolled(world)


def test_a_node_that_would_be_removed_after_a_surge_is_not_only_rebooted(world):
    node, machines = world.node(annotations=STALE), world.machines()
    volume = world.local_volume("data", node)
    world.group(provider={"webhook": {"url": machines.url, "updates": "Reboot"}}, rollout={"maxSurge": 1})
    assert volume in world.run("roll", world.name, code=1)
    assert machines.calls == []


def test_terminate_refuses_without_the_flag(world):
    node, machines = world.node(), world.machines()
    volume = world.local_volume("data", node)
    world.group(machines)
    assert volume in world.run("plan", node, "--strict", code=1)
    assert all(text in world.run("terminate", node, "--yes", code=1) for text in (volume, "--delete-local-volumes"))
    world.annotate(node, {names.TERMINATE: "ScaleDown"})
    assert volume in world.wait_rows(node, "skip")[0].reason
    assert volume in world.run("status", node)
    assert machines.calls == []
    world.run("terminate", node, "--yes", "--delete-local-volumes")
    world.wait_gone(node)


def test_a_termination_does_not_wait_for_a_pod_whose_volume_it_was_allowed_to_end(world):
    node = world.node()
    world.local_volume("data", node)
    world.app(
        "db",
        kind="statefulset",
        pod_spec={"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    )
    world.ready()
    world.group(world.machines())
    world.run("terminate", node, "--yes", "--delete-local-volumes")
    world.wait_phase(node, "Succeeded")


def test_the_plan_of_several_nodes_adds_up_the_pods_that_cannot_move(world):
    nodes = world.nodes(2)
    for number, node in enumerate(nodes):
        world.local_volume(f"data-db-{number}", node)
    world.app("db", 2, kind="statefulset", spec={"volumeClaimTemplates": [CLAIM]})
    world.ready()
    world.run("plan", nodes[1])
    assert "2 pods can run only on this node or those before it" in world.run("plan", *nodes, code=1)
