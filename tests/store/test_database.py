"""What the database itself holds to."""

import json
import secrets
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace

from lifecycle.model.audit import Action, Actor, Transition
from lifecycle.model.errors import OutdatedError
from lifecycle.model.formats import UnreadableError
from lifecycle.model.operation import Kind, Operation, Phase, Plan
from lifecycle.model.work import Key, Requeue
from lifecycle.rules.operation.phases import new_id
from lifecycle.store import audit_log, group_nodes, operations, reconcile_state, schema, work
from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from lifecycle.store.migrate import migrate

KEY = Key("Node", "n1", "uid")


@pytest.fixture(scope="module")
def engine(stage):
    """Not the scenarios' database: work that is left due here would keep them from ever seeing their service idle."""
    engine = connect(stage.servers.create_database("store"))
    migrate(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def tx(engine):
    with Store(engine, secrets.token_hex(4)).statements() as tx:
        yield tx


def test_the_migrations_give_the_declared_schema(engine):
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


@pytest.mark.parametrize(
    "sql", ["UPDATE transitions SET reason = 'x'", "DELETE FROM transitions", "TRUNCATE transitions"]
)
def test_not_even_the_owner_can_alter_history(tx, sql):
    audit_log.record(tx, [Transition("Node", "n1", "uid", Action.CORDON)])
    with pytest.raises(psycopg.Error, match="append-only"):
        tx.run(sql)


def test_a_burst_collapses_into_one_message_and_one_pass(tx):
    assert [len(work.wake(tx, {KEY: True})) for _ in range(3)] == [1, 0, 0]
    claim = work.claim(tx, KEY)
    assert work.claim(tx, KEY) is None
    assert not work.finish(tx, claim, Requeue())
    assert (work.claim(tx, KEY), work.sweep(tx, 10)) == (None, [])


def test_a_change_in_mid_pass_causes_another_pass(tx):
    work.wake(tx, {KEY: True})
    claim = work.claim(tx, KEY)
    assert work.wake(tx, {KEY: True}) == []
    work.renew(tx, claim)
    assert work.finish(tx, claim, Requeue())


def test_waiting_work_is_woken_by_its_topic_alone(tx):
    work.wake(tx, {KEY: True})
    waiting = Requeue(topics=frozenset({"pods:n1"}))
    assert work.finish(tx, work.claim(tx, KEY), waiting)  # the event may have come before it was listening
    assert not work.finish(tx, work.claim(tx, KEY), waiting)
    assert work.wake_listeners(tx, ["pods:n2"]) == []
    assert work.wake_listeners(tx, ["pods:n1"]) == [work.Due(KEY, True)]


def test_a_pass_that_lost_its_lease_can_store_nothing(tx):
    work.wake(tx, {KEY: True})
    frozen = work.claim(tx, KEY)
    tx.run("UPDATE work SET lease_until = now(), due_at = now() WHERE cluster = :cluster")
    assert work.sweep(tx, 10) == [work.Due(KEY, True)]
    successor = work.claim(tx, KEY)
    with pytest.raises(OutdatedError):
        work.fence(tx, frozen)
    work.finish(tx, frozen, Requeue())
    work.fence(tx, successor)


def test_failures_back_off_up_to_a_limit_and_are_never_dropped(tx):
    for attempt in range(40):
        work.wake(tx, {KEY: True})
        work.fail(tx, work.claim(tx, KEY), "no answer")
        seconds = tx.run("SELECT extract(epoch FROM due_at - now()) FROM work WHERE cluster = :cluster").scalar()
        assert seconds <= min(0.25 * 2**attempt, work.LONGEST_BACKOFF)
    assert seconds > work.LONGEST_BACKOFF / 4


def test_a_persons_request_is_swept_ahead_of_a_backlog(tx):
    work.wake(tx, {Key("Node", f"other-{number}"): False for number in range(20)})
    work.wake(tx, {KEY: True})
    tx.run("UPDATE work SET published_at = NULL WHERE cluster = :cluster")  # as after a flush
    assert work.sweep(tx, 1) == [work.Due(KEY, True)]


def test_a_node_has_one_operation_and_a_finished_one_stays_so(tx):
    now = datetime.now(UTC)
    first, second = (
        Operation(new_id(tx.cluster, Kind.DRAIN, at), Kind.DRAIN, "n1", "uid", "", Actor(), at, Plan.DRAIN, "Drain")
        for at in (now, now + timedelta(seconds=1))
    )
    operations.save(tx, first)
    with pytest.raises(OutdatedError):
        operations.save(tx, second)
    operations.save(tx, replace(first, phase=Phase.CANCELLED, finished_at=now))
    operations.save(tx, second)
    with pytest.raises(OutdatedError):
        operations.save(tx, first)


@pytest.mark.parametrize("unknown", [{"version": 3}, {"plan": "Teleport"}, {"step": "Levitate"}, {"phase": "Limbo"}])
def test_an_operation_that_cannot_be_read_stops_only_its_own_node(tx, unknown):
    now = datetime.now(UTC)
    operation = Operation(new_id(tx.cluster, "", now), Kind.DRAIN, "n1", "uid", "", Actor(), now, Plan.DRAIN, "Drain")
    operations.save(tx, operation)
    tx.run(
        "UPDATE operations SET state = state || CAST(:new AS jsonb) WHERE cluster = :cluster", new=json.dumps(unknown)
    )
    with pytest.raises(UnreadableError, match="Upgrade nodelife"):
        reconcile_state.read_reconcile_state(tx, KEY)
    assert reconcile_state.read_reconcile_state(tx, Key("Node", "n2", "other")).operation is None
    (member,), _ = group_nodes.group_nodes(tx, None)
    assert (member.name, member.is_cordoned) == ("n1", True)


def test_an_earlier_release_cannot_take_an_operation_back(tx):
    now = datetime.now(UTC)
    operations.save(
        tx, Operation(new_id(tx.cluster, "", now), Kind.DRAIN, "n1", "uid", "", Actor(), now, Plan.DRAIN, "Drain")
    )
    with pytest.raises(psycopg.Error, match="later release"):
        tx.run("UPDATE operations SET state = state - 'version' WHERE cluster = :cluster")
