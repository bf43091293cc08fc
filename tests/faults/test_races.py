"""Others act at the same time as we do, and the audit trail still tells it as it was. Faults 60 and 61."""

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.workloads import Pod
from nodelife.sandbox.proxy import Proxy
from nodelife.sandbox.stage import SERVICE_USER
from nodelife.waiting import until


def test_rows_are_in_the_order_of_events_although_the_node_stream_is_behind(world, running):
    node = world.node()
    world.run("cordon", node)
    world.settle()
    with world.stage.engine.begin() as stall:
        stall.exec_driver_sql("SELECT FROM streams WHERE name = 'nodes' FOR UPDATE")
        world.box.kubectl("uncordon", node)
        world.annotate(node, {names.CORDON_PREFIX + "bob": "again"})
        wake = """INSERT INTO work (cluster, kind, name, uid, due_at) SELECT cluster, 'Node', name, uid, now()
                  FROM nodes WHERE name = %s ON CONFLICT (cluster, kind, name, uid) DO UPDATE SET due_at = now()"""
        world.stage.query(wake, node)
        world.wait_rows(node, "cordon", 2)
        assert not world.rows_so_far(node, "uncordon")
    world.settle()
    told = [(row.action, row.actor) for row in world.rows(node) if row.action in ("hold", "cordon", "uncordon")]
    assert told == [("hold", "alice"), ("cordon", "alice"), ("uncordon", "unknown"), ("hold", "bob"), ("cordon", "bob")]
    assert world.stage.query("SELECT is_cordoned FROM nodes_at(now()) WHERE node = %s", node) == [(True,)]
    assert "uncordoned" not in world.run("who-cordoned", node)


@pytest.mark.parametrize("budget", [None, "100%"])
def test_another_tools_evictions_are_not_ours(world, budget):
    node = world.loaded_node(replicas=6, budget=budget, stop=20)
    pods = world.api.items(paths.within(paths.PODS, world.name), Pod)
    with Proxy(world.box) as proxy, world.stage.service({"KUBECONFIG": str(proxy.kubeconfig_for(SERVICE_USER))}):
        world.settle()
        proxy.delay(2, "/pods/")
        world.hold(node, allowDowntime=True)
        until(lambda: world.stage.query("SELECT FROM intents WHERE dedupe LIKE 'evict:%%'"), what="our evictions")
        for pod in pods[:4]:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
            world.api.create(paths.of(paths.PODS, pod.name, world.name) + "/eviction", eviction, Json)
        proxy.clear()
        rows = world.wait_rows(node, "evict", 6)
    assert {row.detail["pod"]: row.actor == "alice" for row in rows} == {pod.key: pod in pods[4:] for pod in pods}


def test_a_watcher_that_cannot_read_makes_way_for_a_standby(world):
    node = world.node()
    with Proxy(world.box) as proxy:
        cut_off = world.stage.service({"KUBECONFIG": str(proxy.kubeconfig_for(SERVICE_USER))}, workers=0)
        with cut_off, world.stage.service(workers=1, watchers=0) as service:
            world.settle()
            with service.process("watch", "standby"):
                proxy.process.stop()
                world.hold(node)
                world.wait_cordoned(node)
