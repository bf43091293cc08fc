"""The kinds of Postgres that people have, and what happens to them."""

import time
from pathlib import Path

import pytest

from lifecycle.model import names
from lifecycle.model.errors import DatabaseError
from lifecycle.model.work import Key
from lifecycle.store import outbox, work
from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from lifecycle.store.migrate import OLDEST_POSTGRES
from nodelife.local.binaries import Package
from nodelife.local.processes import Process
from nodelife.waiting import until
from tests.servers.postgres import Pair, pgbouncer, read_only


@pytest.mark.parametrize("release", [Package("postgresql", str(OLDEST_POSTGRES))])
def test_the_oldest_postgres(world, serving, roll):
    assert world.stage.query("SHOW server_version")[0][0].startswith(f"{OLDEST_POSTGRES}.")
    with serving():
        node = roll()
    assert ("evict" in world.run("audit", "--node", node), "update" in world.run("report")) == (True, True)


def test_pgbouncer_in_transaction_mode(world, serving, roll, tmp_path):
    with pgbouncer(world.stage.database_url, tmp_path) as url:
        world.stage.env["NODELIFE_DATABASE_URL"] = url
        world.run("migrate")
        with serving() as service:
            node = roll()
            assert not any('"error":' in process.output() for process in service.processes)
        assert "evict" in world.run("audit", "--node", node)


@pytest.mark.parametrize("mode", ["transaction", "statements"])
def test_timeouts_hold_behind_pgbouncer_and_touch_no_other_client(world, tmp_path, mode):
    with pgbouncer(world.stage.database_url, tmp_path) as url:
        limited, other = Store(connect(url, settings={"statement_timeout": "100ms"}), ""), Store(connect(url), "")
        with pytest.raises(DatabaseError, match="statement timeout"), getattr(limited, mode)() as tx:
            tx.run("SELECT pg_sleep(5)")
        with other.statements() as tx:
            assert {tx.run("SHOW statement_timeout").scalar() for _ in range(10)} == {"0"}


def test_a_failover_in_the_middle_of_an_update(world, serving, roll):
    with Pair(world.stage) as pair, serving():
        roll(pair.fail_over)


def test_what_a_standby_had_not_received_is_recorded_again_and_served(world, serving):
    def drain():
        world.hold(node)
        world.wait_for(node, names.DRAINED)
        world.wait_rows(node, "evict", 2)

    node = world.loaded_node()
    with Pair(world.stage) as pair, serving():
        pair.fail_over(drain)
        world.wait_phase(node, "Drained")
        world.let_go(node)
        world.wait_cordoned(node, False)
        world.settle()
        assert [len(world.rows(node, action)) for action in ("hold", "cordon", "evict", "uncordon")] == [1, 1, 2, 1]


def test_a_read_only_spell_while_redis_is_down_fails_health_and_loses_nothing(world, serving, tmp_path):
    def health():
        return world.nodelife("health", env=world.stage.env | settings)

    node, servers = world.loaded_node(), world.stage.servers
    settings = {"NODELIFE_HEARTBEAT_FILE": str(tmp_path / "heartbeat")}
    with serving() as service:
        service.watchers[0].stop()
        service.env |= settings
        service.watchers[0] = service.process("watch", "watched")
        service.start()
        assert health().returncode == 0
        servers.redis.kill()
        with read_only(world.stage):
            world.hold(node)
            time.sleep(20)
            until(lambda: "read-only" in health().stderr, 60, "the health check to fail")
        servers.redis.start()
        world.wait_for(node, names.DRAINED, seconds=40)
        until(lambda: health().returncode == 0, what="the health check to pass")
        assert len(world.rows(node, "hold")) == 1


def test_a_database_that_stays_read_only_is_left_for_the_other_host(world):
    with Pair(world.stage) as pair:
        store = Store(connect(world.stage.database_url), "")
        with store.statements() as tx:
            work.prove_writable(tx)
        with read_only(world.stage):
            until(lambda: world.stage.nodelife("migrate").returncode, what="the setting to arrive")
            with pytest.raises(DatabaseError, match="read-only"), store.statements() as tx:
                work.prove_writable(tx)
            assert store.engine.pool.checkedin() == 0
        pair.fail_over()
        with store.statements() as tx:
            work.prove_writable(tx)


@pytest.mark.parametrize("skew", [90, -90])
def test_a_clock_that_differs_from_the_api_servers(world, serving, roll, skew):
    if (library := next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)) is None:
        pytest.skip("Debian's libfaketime is not installed")
    real = world.stage.servers.postgres
    real.stop()
    world.stage.engine.dispose()
    env = {"LD_PRELOAD": str(library), "FAKETIME": f"{skew:+}", "FAKETIME_DONT_FAKE_MONOTONIC": "1", "LC_ALL": "C"}
    options = {"log": real.log, "ready": real._ready, "stop_signal": real._stop_signal, **real._options}
    with Process("postgres", real.command, env=env, **options), serving():
        assert world.stage.query("SELECT now()")[0][0].timestamp() - time.time() == pytest.approx(skew, abs=10)
        roll()
        node = world.node()
        world.run("preserve", node, "--for", "4s")
        world.wait_for(node, names.PRESERVED)
        until(lambda: names.PRESERVED_UNTIL not in world.get(node).annotations, what="its preservation to end")


def test_a_claim_keeps_to_its_limit_whatever_the_statistics(world):
    store, rows = Store(world.stage.engine, "c"), 400
    world.stage.query("ANALYZE")
    with store.transaction() as tx:
        work.wake(tx, {Key("Node", str(number)): False for number in range(rows)})
        tx.run("SET LOCAL enable_material = off")
        tx.run("SET LOCAL enable_hashagg = off")
        assert len(work.sweep(tx, 20)) == 20
        outbox.add(tx, "events", range(rows))
    outbox.claim(store, "events", 20)
    assert world.stage.query("SELECT count(*) FROM announcements WHERE due_at > now()") == [(20,)]
