"""A node leaves the load balancers only once no pod that must still serve depends on it."""

from lifecycle.model import names
from nodelife.waiting import until
from tests.scenarios.rolling import STALE

LOCAL = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}


def is_excluded(world, node):
    return names.LOAD_BALANCER_EXCLUSION in world.get(node).labels


def test_nodes_that_wait_their_turn_stay_in(world):
    nodes = world.nodes(3)
    world.app("ingress", 3, budget=1, stop=600)
    world.service("ingress", **LOCAL)
    world.ready()
    world.node()
    world.run("drain", *nodes, "--no-wait")
    for place, node in enumerate(nodes):
        world.wait_rows(node, "evict")
        world.settle()
        assert [is_excluded(world, one) for one in nodes] == [number < place for number in range(3)]
        world.box.kubectl("delete", "pod", *world.pods(node), "-n", world.name, "--force", "--grace-period=0")
        world.wait_for(node, names.DRAINED)
        assert is_excluded(world, node)
    world.run("uncordon", *nodes)
    assert not any(is_excluded(world, node) for node in nodes)


def test_blocked_and_partial_drains_leave_it_in(world):
    node = world.loaded_node()
    world.pod("bare", node)
    world.ready()
    world.run("drain", node, code=1)
    world.run("drain", node, "--pod-selector", "app=web")
    world.settle()
    assert world.rows(node, "label") == []


def test_the_last_node_with_a_daemon_set_behind_a_load_balancer_stays_in(world):
    first, last = world.nodes(2)
    world.box.add_daemonset(world.name, "ingress", node_selector={"pool": world.name})
    world.service("ingress", **LOCAL)
    world.ready()
    world.run("drain", first)
    assert f"no node in service has a pod of {world.name}/ingress" in world.run("drain", last)
    assert (is_excluded(world, first), is_excluded(world, last)) == (True, False)


def test_the_provider_is_called_only_once_the_load_balancers_have_had_their_time(world):
    node, machines = world.node(annotations=STALE), world.machines()
    world.service("web", type="LoadBalancer")
    world.group(machines, rollout={"start": "Automatic"})
    world.wait_phase(node, "Drained")
    until(lambda: "loadBalancerDelay" in world.run("status", node), what="the status to name the wait")
    assert (machines.calls, is_excluded(world, node)) == ([], True)

    world.change_group(drain={"loadBalancerDelay": "6s"})
    world.wait_phase(node, "Succeeded", seconds=30)
    left, rejoined = (row.at.timestamp() for row in world.rows(node, "label"))
    assert machines.calls[0].time - left >= 6
    assert world.operations(node)[0].finished_at.timestamp() - rejoined >= 6
