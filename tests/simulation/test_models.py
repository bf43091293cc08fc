"""The models, held against Postgres and Kubernetes."""

from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from random import Random
from unittest import mock

import pytest
from sqlalchemy import text

from lifecycle.model import work
from lifecycle.model.errors import OutdatedError
from lifecycle.store import work as due_work
from lifecycle.store.connections import checked_out, connect
from lifecycle.store.database import Tx
from lifecycle.store.migrate import migrate
from lifecycle.store.state import SqlRecords
from tests.simulation import history, scenario
from tests.simulation import service as simulated_service
from tests.simulation.database import Database
from tests.simulation.timeline import START, Timeline
from tests.simulation.work_queue import WorkQueue
from tests.simulation.world import AUTOMATIC, STALE, World
from tests.world import World as RealWorld

# Found before Postgres's own, so that its queries run on the simulation's clock.
CLOCK = """
    CREATE FUNCTION public.now() RETURNS timestamptz LANGUAGE sql
        AS $$ SELECT current_setting('sim.now')::timestamptz $$;
    CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS $$ SELECT public.now() $$;
    CREATE FUNCTION public.statement_timestamp() RETURNS timestamptz LANGUAGE sql AS $$ SELECT public.now() $$
"""
QUERIES = sorted({name for name in vars(SqlRecords) if not name.startswith("_")} - {"groups", "views_in_batches"})


@pytest.fixture(scope="module")
def engine(stage):
    engine = connect(stage.servers.create_database("models") + "?options=-c%20search_path%3Dpublic,pg_catalog")
    with engine.begin() as connection:
        connection.execute(text(CLOCK))
        connection.execute(text(f"ALTER DATABASE {engine.url.database} SET sim.now = '{START.isoformat()}'"))
    engine.dispose()  # a migration may read the clock, and only a new connection has it
    migrate(engine)
    yield engine
    engine.dispose()


def set_clock(tx, timeline):
    tx.run("SELECT set_config('sim.now', :now, true)", now=timeline.now().isoformat())


def assert_same(name, model, real):
    match name:
        case "read_reconcile_state":  # the rest is the watcher's copy of the groups, and of its own state
            fields = ("has_pending_writes", "record", "auto_preserve", "operation")
            assert [getattr(model, one) for one in fields] == [getattr(real, one) for one in fields]
        case "group_nodes":
            members = {member.uid: member for member in model[0]}
            assert [members.pop(member.uid) for member in real[0]] == real[0]
            by_reasons = Counter(counted.drift_reasons for counted in real[1] for _ in range(counted.size))
            assert by_reasons == Counter(member.record.drift_reasons for member in members.values())
        case "pending_writes_about" | "left_open_by":
            assert {(one.id, one.is_settled) for one in model} == {(one.id, one.is_settled) for one in real}
        case _ if isinstance(model, list):
            assert len(model) == len(real)
            assert all(one in real for one in model), name
        case _:
            assert model == real, name


class Twin(Database):
    """Asks Postgres whatever it is asked."""

    sql, asked, is_inside, ticked_at = None, Counter(), False, START

    @contextmanager
    def commit(self, claim):
        self.began = self.tick()
        with super().commit(claim) as opened:
            yield opened

    def tick(self):
        """The simulation's clock stands still for many statements, but the audit trail's must not."""
        self.ticked_at = max(self.clock.now(), self.ticked_at + timedelta(microseconds=100))
        return self.ticked_at.isoformat()

    def _declare(self, owner, pending_writes):
        self.sql.run("SELECT set_config('sim.now', :now, true)", now=self.began)
        return self._keep(owner, self.sql.declare(owner, pending_writes))

    def _both(self, name, *arguments, **options):
        model = getattr(Database, name)
        if self.is_inside:
            return model(self, *arguments, **options)
        arguments = [list(one) if hasattr(one, "__next__") else one for one in arguments]
        self.asked[name] += 1
        set_clock(self.sql, self.clock)
        if name in ("record", "settle"):
            self.sql.run("SELECT set_config('sim.now', :now, true)", now=self.tick())
        if name == "declare":
            return self._declare(*arguments)
        if name == "take_turns":  # it looks at which passes are failing
            self.sql.run("DELETE FROM work")
            due_work.wake(self.sql, {key: False for key in self.queue.rows if not self.queue.is_failing(key)})
        self.is_inside = True
        try:
            expected = model(self, *arguments, **options)
        except OutdatedError:
            with pytest.raises(OutdatedError), self.sql.savepoint():
                getattr(self.sql, name)(*arguments, **options)
            raise
        finally:
            self.is_inside = False
        assert_same(name, expected, getattr(self.sql, name)(*arguments, **options))
        return expected


for _name in QUERIES:
    setattr(Twin, _name, lambda self, *arguments, _name=_name, **options: self._both(_name, *arguments, **options))


def test_postgres_answers_every_query_as_its_model_does(engine):
    for seed in range(400):
        if seed >= 15 and not (unasked := set(QUERIES) - Twin.asked.keys()):
            break
        faults = [fault for fault in scenario.draw_faults(seed) if fault.name != "database_is_lost"]
        if seed >= 15 and not asks_any(seed, faults, unasked):
            continue
        with (
            checked_out(engine, autocommit=False) as connection,
            mock.patch.object(simulated_service, "Database", Twin),
        ):
            Twin.sql = SqlRecords(connection, "simulated")
            world, broken = history.run(seed, faults)
            assert not broken, f"seed {seed}: {broken[1]}"
            sql = 'SELECT uid, action, to_state, actor FROM transitions ORDER BY uid COLLATE "C", at, id'
            rows = sorted(world.service.database.rows, key=lambda row: row.uid)
            assert Twin.sql.run(sql) == [(row.uid, row.action, row.to_state, row.actor.name) for row in rows]
    assert Twin.asked.keys() == set(QUERIES)


def asks_any(seed, faults, queries):
    """On the model alone, which is much quicker."""
    spies = {
        name: mock.create_autospec(getattr(Database, name), side_effect=getattr(Database, name)) for name in queries
    }
    with mock.patch.multiple(Database, **spies):
        history.run(seed, faults)
    return any(spy.called for spy in spies.values())


def test_work_becomes_due_in_postgres_as_in_its_model(engine):
    random, timeline = Random(1), Timeline(Random(1))
    model, claims = WorkQueue(timeline, lambda key: None), {}
    keys = [work.Key(work.NODE, name) for name in "abc"]
    with checked_out(engine, autocommit=False) as connection:
        tx = Tx(connection, "simulated")
        for _ in range(600):
            timeline.run(1)
            set_clock(tx, timeline)
            for _, real in claims.values():
                due_work.renew(tx, real)
            key, topic, wakes = random.choice(keys), random.choice("xyz"), work.Wakes()
            if (action := random.choice(["wake", "fire", "work", "work", "work"])) == "wake":
                wakes.add(key)
                due_work.wake(tx, wakes.keys)
            elif action == "fire":
                wakes.topics.add(topic)
                due_work.wake_listeners(tx, wakes.topics)
            elif key in claims:
                at = random.choice([None, timeline.now() + timedelta(seconds=2.5)])
                after, (own, real) = (
                    work.Requeue(at, frozenset(random.sample("xyz", random.randint(0, 2)))),
                    claims.pop(key),
                )
                model.finish(own, after)
                due_work.finish(tx, real, after)
            else:
                own, real = model.claim(key), due_work.claim(tx, key)
                assert (own and own.topics) == (real and real.topics)
                claims |= {key: (own, real)} if own else {}
            model.wake(wakes)


TOLD = ("cordon", "uncordon", "detach", "evict", "provider", "reboot", "deleting", "delete")


@pytest.mark.parametrize("provider", ["reboot", "replace"])
def test_a_roll_tells_the_same_story_on_kubernetes_as_on_its_model(stage, service, provider):
    spec = {"rollout": AUTOMATIC, "drainOnDelete": True}
    model = World()
    model.node("n1", annotations=STALE)
    model.app("lone")
    model.app("db", "StatefulSet", 3, budget=1)
    model.node("n2")
    model.group(provider, **spec)
    model.run()

    with RealWorld(stage) as real:
        node = real.node(annotations=STALE)
        real.app("lone", start=1)
        real.app("db", 3, kind="statefulset", budget=1, start=0.3)
        real.ready()
        real.node()
        machines = real.machines()
        machines.replace_on_update = provider == "replace"
        real.group(machines, **spec)
        real.wait_phase(node, "Succeeded", seconds=40)
        real.settle()
        assert Counter(row.action for row in real.rows(node) if row.action in TOLD) == Counter(
            row.action for row in model.service.database.rows if row.name == "n1" and row.action in TOLD
        )
        phases = [row.to_state for row in real.rows(node, "phase") if row.to_state != "Recovering"]
        assert phases == [row.to_state for row in model.rows("n1", "phase") if row.to_state != "Recovering"]
        assert real.evictions(429) == []
