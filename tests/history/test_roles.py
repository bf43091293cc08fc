import pytest
from sqlalchemy import make_url

from lifecycle.model.errors import DatabaseError
from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from lifecycle.store.migrate import check_schema
from lifecycle.store.roles import Role, grant_roles

PASSWORD = "it's 100% {secret}"


@pytest.fixture
def login(history, history_url, record):
    record.row("n1", "cordon", 0)
    for _ in range(2):
        grant_roles(history.engine, service=Role("the service", PASSWORD), reader=Role("sre", PASSWORD))

    def login(role):
        url = make_url(history_url).set(username=role, password=PASSWORD).render_as_string(hide_password=False)
        return Store(connect(url), history.cluster)

    return login


def is_allowed(store, sql):
    try:
        with store.transaction() as tx:
            tx.run(sql)
    except DatabaseError:
        return False
    return True


ADD = """
    INSERT INTO transitions (cluster, kind, name, uid, action, actor, actor_kind, reason, detail)
    VALUES ('c', 'Node', 'n', 'u', 'cordon', 'a', 'rule', '', '{}') ON CONFLICT DO NOTHING
"""
ALTERATIONS = (
    "UPDATE transitions SET actor = 'someone else'",
    "DELETE FROM transitions",
    "TRUNCATE transitions",
    "ALTER TABLE transitions DISABLE TRIGGER append_only",
    "DROP TABLE transitions CASCADE",
)


def test_the_service_adds_to_history_and_cannot_alter_it(login):
    service = login("the service")
    check_schema(service.engine)
    assert is_allowed(service, ADD)
    assert is_allowed(service, "DELETE FROM work")
    assert not any(is_allowed(service, sql) for sql in ALTERATIONS)


def test_the_reader_only_reads(login, history):
    reader = login("sre")
    check_schema(reader.engine)
    with history.transaction() as tx:
        views = tx.run("SELECT viewname FROM pg_views WHERE schemaname = current_schema()").scalars()
    assert all(is_allowed(reader, f"SELECT * FROM {name}") for name in ("transitions", "nodes_at(now())", *views))
    assert not any(is_allowed(reader, sql) for sql in (ADD, "DELETE FROM work", *ALTERATIONS))


def test_the_owner_is_refused_as_the_service_role(history):
    with pytest.raises(DatabaseError, match="could alter history"):
        grant_roles(history.engine, service=Role(history.engine.url.username))


def test_only_the_owner_grants(login):
    with pytest.raises(DatabaseError, match="cannot set up the roles: permission denied"):
        grant_roles(login("sre").engine, reader=Role("another"))
