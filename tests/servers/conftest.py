"""Each test has a Postgres and a Redis of its own, to break as it likes."""

import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from lifecycle.kube import lease
from lifecycle.model import names
from nodelife.local import binaries, postgres, servers
from nodelife.local.servers import PrivateServers
from nodelife.sandbox.stage import Stage
from tests.world import World


@pytest.fixture
def release():
    """A conda-forge package, to run in place of the usual one. Tests may parametrise this."""


@pytest.fixture
def folder(tmp_path, release, monkeypatch):
    """Where the servers keep their data."""
    if release and "NODELIFE_BIN_DIR" in os.environ:
        pytest.skip("NODELIFE_BIN_DIR chooses the servers")
    is_postgres = release and release.name == "postgresql"
    for program in ("postgres", "initdb") if is_postgres else ["redis-server"] * bool(release):
        monkeypatch.setitem(binaries.PACKAGES, program, release)
    if not is_postgres:
        yield tmp_path
        return
    # An old one changes its directory as it starts, so it must be able to reach its data by the real path.
    monkeypatch.setattr(postgres, "OWN_CWD", tmp_path / "missing")
    monkeypatch.setattr(servers, "private_folder", Path.mkdir)
    with TemporaryDirectory() as reachable:
        Path(reachable).chmod(0o711)
        yield Path(reachable)


@pytest.fixture
def world(own_stage, folder):
    own_stage.box.api.delete(lease.PATH, uid=None)
    with PrivateServers(folder / "servers", durable=False) as private, World(Stage(own_stage.box, private)) as world:
        yield world
        world.stage.engine.dispose()


@pytest.fixture
def serving(world):
    """Runs the service, and checks that no process has died or logged a traceback."""

    @contextmanager
    def serving(**env):
        with world.stage.service(env, workers=1) as service:
            world.stage.wait_idle()
            yield service
            assert all(process.running for process in service.processes)
            assert "Traceback" not in service.watchers[0].output()

    return serving


@pytest.fixture
def roll(world):
    """Replaces a node that has pods, and checks that the audit trail has each step once."""

    def roll(meanwhile=lambda: None):
        node, machines = world.loaded_node(budget=1), world.machines()
        machines.replace_on_update = True
        world.group(machines, rollout={"start": "Automatic"})
        world.annotate(node, {names.NEEDS_UPDATE: "", names.PRE_ACTION_HOOK + "test": ""})
        world.wait_for(node, names.DRAINED)
        meanwhile()
        world.annotate(node, {names.PRE_ACTION_HOOK + "test": None})
        assert world.wait_phase(node, "Succeeded", 60).replacement_uid
        world.wait_rows(node, "delete")
        assert [len(world.rows(node, action)) for action in ("cordon", "evict", "provider", "delete")] == [1, 2, 1, 1]
        return node

    return roll
