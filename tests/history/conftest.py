import os
import secrets
import subprocess
import sys

import pytest
from sqlalchemy import text

from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from lifecycle.store.migrate import migrate
from nodelife.cli.main import run
from nodelife.local.servers import PrivateServers
from tests.history.recording import CLUSTER, Recorder
from tests.history.serving import serving


@pytest.fixture(scope="package")
def own_servers(tmp_path_factory):
    """Not the ones that the scenarios share: these tests restart Postgres and create roles in it."""
    with PrivateServers(tmp_path_factory.mktemp("history"), durable=False) as servers:
        engine = connect(servers.create_database("migrated"))
        migrate(engine)
        engine.dispose()
        yield servers


@pytest.fixture
def history_url(own_servers):
    name = f"t{secrets.token_hex(4)}"
    engine = connect(own_servers.database_url)
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        connection.execute(text(f"CREATE DATABASE {name} TEMPLATE migrated"))
    engine.dispose()
    return own_servers.create_database(name)


@pytest.fixture
def history(history_url):
    engine = connect(history_url)
    yield Store(engine, CLUSTER)
    engine.dispose()


@pytest.fixture
def record(history):
    return Recorder(history)


@pytest.fixture
def ask(history_url, monkeypatch, capsys):
    """Runs a command in this process, which spares each test the start of an interpreter."""
    monkeypatch.setenv("NODELIFE_DATABASE_URL", history_url)

    def ask(*args, code=0):
        monkeypatch.setattr(sys, "argv", ["nodelife", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            run()
        printed = capsys.readouterr()
        assert stopped.value.code == code, printed.err
        return printed

    return ask


@pytest.fixture
def spawn(history_url):
    processes = []

    def spawn(*args, **env):
        env = {**os.environ, "NODELIFE_DATABASE_URL": history_url, **env}
        command = [sys.executable, "-m", "nodelife", *args]
        processes.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def site(history):
    with serving(history.engine) as url:
        yield url
