"""Processes and servers die, and the work and its history survive."""

import re

import pytest
import redis

from lifecycle.model import names
from nodelife.waiting import until

RECOVERY_SECONDS = 15


def kill_worker(world, service):
    service.workers[0].kill()
    service.start()


def kill_watcher(world, service):
    service.watchers[0].kill()
    service.start()


def flush_redis(world, service):
    service.workers[0].freeze()  # so that there are messages to lose
    world.hold(world.node(labels={"pool": "other"}))
    with redis.Redis.from_url(world.stage.servers.broker_url) as client:
        until(lambda: any(client.llen(key) for key in client.keys("nodelife-*")), what="a message")
        client.flushall()
    service.workers[0].thaw()


def restart_redis(world, service):
    world.stage.servers.redis.kill()
    world.stage.servers.redis.start()


def restart_postgres(world, service):
    world.stage.servers.postgres.kill()
    world.stage.servers.postgres.start()
    world.stage.engine.dispose()


@pytest.mark.parametrize("fault", [kill_worker, kill_watcher, flush_redis, restart_redis, restart_postgres])
def test_a_drain_finishes_with_one_row_for_each_eviction(world, running, fault):
    node = world.loaded_node(replicas=6, budget=1, start=0.3)
    pods = world.pods(node)
    world.hold(node)
    world.wait_rows(node, "evict")
    fault(world, running)

    world.wait_for(node, names.DRAINED, seconds=RECOVERY_SECONDS)
    world.settle()
    rows = world.rows(node, "evict")
    assert sorted(row.detail["pod"].split("/")[1] for row in rows) == pods
    assert {row.actor for row in rows} == {"alice"}
    assert len(world.rows(node, "cordon")) == len(world.operations(node)) == 1


def test_without_postgres_nothing_is_written(world, running):
    node, postgres = world.loaded_node(), world.stage.servers.postgres
    seen = len((log := running.watchers[0].output)())
    postgres.stop()
    try:
        world.hold(node)
        until(lambda: re.search("cannot watch.*nodes|nodes.*cannot watch", log()[seen:]), what="the watcher to give up")
        assert "cannot use the database" in world.run("audit", code=1)
        assert world.writes(node) == []
    finally:
        postgres.start()
        world.stage.engine.dispose()
    world.wait_for(node, names.DRAINED, seconds=RECOVERY_SECONDS)


def test_what_changed_while_no_watcher_ran_is_recorded_as_late(world, running):
    cordoned, deleted = world.nodes(2)
    world.settle()
    running.watchers[0].stop()
    world.box.kubectl("cordon", cordoned)
    world.box.kubectl("uncordon", cordoned)
    world.box.kubectl("delete", "node", deleted)
    running.start()
    world.settle()
    rows = [*world.rows(cordoned, "cordon"), *world.rows(cordoned, "uncordon"), *world.rows(deleted, "delete")]
    assert [row.detail.get("late") for row in rows] == [True] * 3
    assert "caught up" in world.rows("nodes", "gap")[-1].reason

    (before,) = world.stage.query("SELECT max(id) FROM transitions")[0]
    running.watchers[0].restart()
    world.stage.wait_idle()
    world.settle()
    assert world.stage.query("SELECT * FROM transitions WHERE id > %s AND name NOT LIKE '%%-marker-%%'", before) == []


def test_when_the_server_has_lost_the_changes_a_list_finds_them(world, running):
    cordoned, replaced = world.nodes(2)
    world.settle()
    running.watchers[0].stop()
    world.box.kubectl("cordon", cordoned)
    world.box.kubectl("delete", "node", replaced)
    world.box.add_node(replaced, labels={"pool": world.name})
    world.box.apiserver.kill()
    world.box.apiserver.start()
    running.start()

    world.wait_rows(replaced, "delete")
    world.settle()
    assert [(row.actor, row.detail["late"]) for row in world.rows(cordoned, "cordon")] == [("kubectl", True)]
    assert len({row.uid for row in world.rows(replaced, "join")}) == 2
    assert "may be missing" in world.rows("nodes", "gap")[-1].reason


def test_a_standby_watcher_takes_over_and_a_frozen_one_adds_nothing(world, running):
    node = world.node()
    with running.process("watch", "standby"):
        running.watchers[0].freeze()
        world.hold(node)
        world.wait_for(node, names.DRAINED, seconds=RECOVERY_SECONDS)
        running.watchers[0].thaw()
        until(lambda: "standing by" in running.watchers[0].output(), what="the first watcher to notice")
        world.settle()
    assert [len(world.rows(node, action)) for action in ("join", "hold", "cordon")] == [1, 1, 1]
