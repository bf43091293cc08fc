import json
import os
import secrets
import socket
import sys
from contextlib import ExitStack

import psycopg
import pytest

from nodelife.local.processes import LOOPBACK, Process
from nodelife.local.servers import PrivateServers
from nodelife.waiting import until

SERVICE_ACCOUNT = "system:serviceaccount:nodelife:nodelife"


@pytest.fixture(scope="module")
def own_servers(tmp_path_factory):
    with PrivateServers(tmp_path_factory.mktemp("servers"), durable=False) as servers:
        yield servers


@pytest.fixture(scope="module")
def settings(own_servers, command):
    """Those of a service that has a database role of its own."""
    owner, password = own_servers.database_url, secrets.token_hex(8)
    done = command("migrate", "--service-role=service", NODELIFE_DATABASE_URL=owner, NODELIFE_SERVICE_PASSWORD=password)
    assert done.returncode == 0, done.stderr
    url = f"postgresql://service:{password}@{owner.partition('@')[2]}"
    return {"NODELIFE_DATABASE_URL": url, "NODELIFE_BROKER_URL": own_servers.broker_url}


@pytest.fixture(scope="module")
def processes(own_box, own_servers, settings):
    env = {**dict.fromkeys(os.environ), **settings, "KUBECONFIG": str(own_box.kubeconfig)}
    with ExitStack() as stack:
        started = {}
        for name in ("watch", "worker"):
            log = own_servers.folder / f"{name}.log"
            started[name] = stack.enter_context(
                Process(name, [sys.executable, "-m", "nodelife", name], log=log, env=env)
            )
        for name, process in started.items():
            until(lambda process=process: " ready" in process.output(), 60, f"`nodelife {name}`")
        yield started


@pytest.fixture
def doctor(own_box, command, settings, processes):
    """Returns the result and the detail of each check that is not ok."""

    def run(*args, user=SERVICE_ACCOUNT, **changes):
        done = command("doctor", "-o", "json", *args, KUBECONFIG=own_box.kubeconfig_for(user), **settings | changes)
        assert done.stderr == ""
        found = {one["check"]: f"{one['result']}: {one['detail']}" for one in json.loads(done.stdout)}
        assert done.returncode == any(text.startswith("failed") for text in found.values())
        return {check: text for check, text in found.items() if not text.startswith("ok")}

    return run


def test_a_sound_service_passes_and_the_cluster_is_only_read(own_box, doctor):
    until(lambda: "watcher" not in doctor(), 30, "the watcher to catch up")
    since = own_box.requests_offset()
    assert doctor() == {}
    ours = [request for request in own_box.requests(since) if request.user == SERVICE_ACCOUNT]
    assert {request.resource for request in ours if request.is_write} == {
        "selfsubjectaccessreviews",
        "selfsubjectreviews",
    }


def test_a_worker_that_is_alive_but_takes_nothing_fails_and_no_probe_is_left(doctor, processes, settings):
    processes["worker"].freeze()
    try:
        assert doctor("--wait=1")["workers"].startswith("failed: none did a test task within 1 s")
        with psycopg.connect(settings["NODELIFE_DATABASE_URL"]) as connection:
            assert connection.execute("SELECT count(*) FROM work WHERE kind = 'Probe'").fetchone() == (0,)
    finally:
        processes["worker"].thaw()


def test_a_watcher_that_has_stopped_fails(doctor, processes):
    processes["watch"].stop()
    try:
        until(lambda: doctor().get("watcher", "").startswith("failed: none is reading"), what="the finding")
    finally:
        processes["watch"].start()
        until(lambda: "watcher" not in doctor(), 30, "the watcher to catch up")


def test_a_missing_optional_role_is_a_warning_and_a_missing_core_one_fails(doctor, without):
    without("clusterrolebinding", "nodelife-machines")
    assert doctor()["permissions"].startswith("warning: lacks all or part of nodelife-machines.")
    without("rolebinding", "--namespace=kube-system", "nodelife-lease")
    assert doctor()["permissions"].startswith("failed: may not create leases in kube-system, get leases in")


def test_missing_crds_are_a_warning(doctor, without):
    without("crd", "fleets.nodelife.dev")
    assert doctor()["crds"].startswith("warning: not installed")


def test_an_empty_database_and_then_a_second_one(doctor, command, own_servers):
    other = {"NODELIFE_DATABASE_URL": own_servers.create_database("other")}
    found = doctor(**other)
    assert found["schema"] == "failed: the database schema is behind (empty). Run `nodelife migrate`"
    assert found["workers"] == "skipped: needs schema"

    assert command("migrate", **other).returncode == 0
    found = doctor("--wait=1", **other)
    assert found.keys() == {"role", "lease", "watcher", "workers"}
    assert "owns the history" in found["role"]
    assert "so this one only records" in found["lease"]
    assert "Start `nodelife watch`" in found["watcher"]


def test_work_that_keeps_failing_is_named(doctor, settings):
    with psycopg.connect(settings["NODELIFE_DATABASE_URL"], autocommit=True) as connection:
        connection.execute(
            """INSERT INTO work (cluster, kind, name, uid, attempts, last_error)
               SELECT cluster, 'Node', 'n1', 'u1', 3, 'a webhook said no' FROM clusters"""
        )
        found = doctor()
        connection.execute("DELETE FROM work WHERE uid = 'u1'")
    assert found["passes"] == "warning: they keep failing for Node n1: a webhook said no"


def test_one_run_names_every_server_that_is_away_and_no_password(own_box, command):
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))  # ours, and refusing connections
        address = f"{LOOPBACK}:{closed.getsockname()[1]}"
        done = command(
            "doctor",
            KUBECONFIG=own_box.kubeconfig_for("admin", server=f"https://{address}"),
            NODELIFE_DATABASE_URL=f"postgresql://me:hunter2@{address}/nodelife",
            NODELIFE_BROKER_URL=f"redis://:hunter2@{address}/0",
        )
    assert (done.returncode, done.stderr) == (1, "")
    lines = [line.split() for line in done.stdout.splitlines()]
    assert [line[1] for line in lines if line[0] == "failed"] == ["cluster", "schema", "broker"]
    assert {line[0] for line in lines} == {"failed", "skipped"}
    assert "hunter2" not in done.stdout
