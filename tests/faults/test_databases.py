"""One database acts on a cluster, stored work stays with its cluster, and the marks outlive the database."""

import pytest

from lifecycle.kube import lease
from lifecycle.model import names
from nodelife.sandbox.cluster import Sandbox
from nodelife.sandbox.stage import Stage
from nodelife.waiting import until
from tests.world import World


@pytest.fixture
def second(world):
    """The same corner of the cluster, as another database sees it."""
    other = World(Stage(world.box, world.stage.servers, world.name))
    other.name = world.name
    yield other
    other.stage.engine.dispose()
    world.api.delete(lease.PATH, uid=None)


def test_a_second_database_only_records_until_a_person_hands_over(world, running, second):
    node = world.node()
    running.workers[0].stop()
    with second.stage.service(workers=1) as other:
        world.hold(node)
        until(lambda: {"hold", "discover"} & {row.action for row in second.rows_so_far(node)}, what="its record")
        second.settle()
        until(lambda: "only recording" in other.watchers[0].output(), what="it to say so")
        assert world.writes(node) == []

        second.run("take-over")
        running.start()
        world.wait_for(node, names.DRAINED)
        world.settle()
    assert (len(second.operations(node)), world.operations(node)) == (1, [])
    assert len(world.rows(node, "cordon")) == len(second.rows_so_far(node, "cordon")) == 1


def test_an_observer_writes_nothing_at_all(world, second):
    world.api.delete(lease.PATH, uid=None)
    node, offset = world.node(), world.box.requests_offset()
    with second.stage.service({"NODELIFE_OBSERVE_ONLY": "true"}, workers=1):
        second.stage.wait_idle()
        world.hold(node)
        second.wait_rows(node, "hold")
        second.settle()
    assert [one for one in world.box.requests(offset) if one.is_write and one.user != "admin"] == []


def test_a_new_database_takes_up_an_update_and_nothing_reboots_twice(world, running, second):
    node, machines = world.node(annotations={names.NEEDS_UPDATE: ""}), world.machines()
    machines.never_return = {node}
    world.group(machines, rollout={"start": "Automatic"})
    world.wait_phase(node, "Returning")
    running.stop()
    assert "may do so at any moment" in world.run("release", node, code=1)
    world.box.reboot_node(node)
    until(lambda: world.get(node).is_ready, what="the node to be back")

    second.run("take-over")
    with second.stage.service(workers=1):
        assert second.wait_phase(node, "Succeeded").id == world.operations(node)[0].id
    assert (len(machines.calls), world.is_cordoned(node)) == (1, False)


def test_the_marks_alone_are_enough_to_release(world, running):
    ours, theirs = world.nodes(2)
    world.box.kubectl("cordon", theirs)
    world.run("drain", ours, theirs)
    running.stop()

    bare = {key: value for key, value in world.stage.env.items() if not key.endswith("_URL")}
    assert world.nodelife("release", "--all", env=bare).returncode == 0
    for node in world.members():
        assert (node.spec.unschedulable, node.annotations) == (node.name == theirs, {})
        assert node.status.status_of(names.DRAINED) == "False"
    running.start()
    world.settle()
    assert not world.is_cordoned(ours)


def test_work_is_not_applied_to_another_cluster(world, running, tmp_path):
    node = world.loaded_node(budget=0)
    world.hold(node)
    world.wait_says(node, names.DRAINED, "allows no disruption")
    running.stop()

    with Sandbox(tmp_path, controllers=False) as other:
        other.add_node(node)
        with world.stage.service({"KUBECONFIG": str(other.kubeconfig_for("bob"))}, workers=1):
            other.kubectl("taint", "node", node, "elsewhere:NoSchedule")
            until(lambda: len({row.cluster for row in world.rows_so_far(node) if row.action in ("taint", "hold")}) == 2)
        assert [one for one in other.requests() if one.user == "bob" and one.name == node] == []
    assert ([one.phase for one in world.operations(node)], world.rows_so_far(node, "delete")) == (["Draining"], [])


def with_a_detached_pod(world):
    node = world.loaded_node(replicas=1)
    (pod,) = world.pods(node)
    world.box.set_pulls(world.name, work=False)
    world.hold(node)
    world.wait_says(node, names.DRAINED, "ImagePullBackOff")
    assert world.detached() == [pod]
    return node, pod


def test_release_gives_a_detached_pod_back(world, running):
    node, pod = with_a_detached_pod(world)
    running.stop()
    assert f"{pod} given back" in world.run("release", node)
    until(lambda: world.pods() == [pod], what="the ReplicaSet to drop the new pod")
    assert (world.detached(), world.is_cordoned(node)) == ([], False)


@pytest.mark.parametrize("stands", [True, False], ids=["the request stands", "it was withdrawn"])
def test_a_new_database_leaves_no_stray_pod(world, running, second, stands):
    node, pod = with_a_detached_pod(world)
    running.stop()
    with world.readiness() as seen:
        world.box.set_pulls(world.name, work=stands)
        if not stands:
            world.let_go(node)
        second.run("take-over")
        with second.stage.service(workers=1):
            world.wait_for(node, names.DRAINED) if stands else world.wait_cordoned(node, False)
            assert world.detached() == []
            until(lambda: len(world.pods()) == 1, what="one pod to be left")
    assert (seen.fewest, pod in world.pods()) == ({"web": 1}, not stands)
