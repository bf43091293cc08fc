"""The kinds of Redis that people have, and what happens to them."""

import signal
from contextlib import ExitStack

import pytest
import redis

from lifecycle.model import names
from nodelife.local.binaries import Package, programs
from nodelife.local.processes import LOOPBACK, Process, free_port, listening
from nodelife.sandbox.credentials import Credentials
from nodelife.waiting import until


@pytest.fixture
def start(tmp_path):
    """Starts another redis-server with these lines of configuration. Returns it, with its port."""

    def start(*lines, port_setting="port", arguments=()):
        port, folder = free_port(), tmp_path / f"redis-{free_port()}"
        folder.mkdir()
        (folder / "conf").write_text("\n".join([f"bind {LOOPBACK}", "port 0", f"{port_setting} {port}", *lines, ""]))
        command = [programs("redis-server")["redis-server"], folder / "conf", *arguments]
        options = {"cwd": folder, "env": {"LC_ALL": "C"}, "stop_signal": signal.SIGKILL}
        process = Process("redis", command, log=folder / "log", ready=lambda: listening(port), **options)
        return stack.enter_context(process), port

    with ExitStack() as stack:
        yield start


def complaint(world, command, url):
    done = world.nodelife(command, env=world.stage.env | {"NODELIFE_BROKER_URL": url}, timeout=60)
    assert (done.returncode > 0, done.stderr.count("\n")) == (True, 1), done.stderr
    return done.stderr


@pytest.mark.parametrize("release", [Package("redis-server", "6.2"), Package("valkey-server")])
def test_the_oldest_redis_and_valkey(world, serving, roll, release):
    with redis.Redis.from_url(world.stage.servers.broker_url) as client:
        about = client.info("server")
    assert about["redis_version"].startswith("6.2") if release.version else about["server_name"] == "valkey"
    with serving():
        roll()


def test_a_spell_as_a_replica(world, serving):
    node = world.loaded_node()
    with serving() as service, redis.Redis.from_url(world.stage.servers.broker_url) as client:
        client.replicaof(LOOPBACK, free_port())
        world.hold(node)
        until(lambda: "read only replica" in service.workers[0].output(), what="the worker to notice")
        world.wait_rows(node, "hold")
        client.replicaof("NO", "ONE")
        world.wait_for(node, names.DRAINED, seconds=40)


def test_a_watcher_starts_and_records_while_redis_is_down(world):
    node = world.node()
    world.stage.servers.redis.kill()
    with world.stage.service(workers=0) as service:
        world.wait_rows(node, "discover")
        world.hold(node)
        world.wait_rows(node, "hold")
        world.stage.servers.redis.start()
        with service.process("worker", "worker"):
            world.wait_for(node, names.DRAINED)


def test_tls_is_used_only_with_a_certificate_that_is_trusted_and_names_the_host(world, serving, start, tmp_path):
    identity = Credentials(tmp_path)
    files = (f"tls-cert-file {identity.certificate}", f"tls-key-file {identity.key}", "tls-auth-clients no")
    _, port = start(*files, port_setting="tls-port")
    trust = f"?ssl_ca_certs={identity.certificate}"
    assert "certificate verify failed" in complaint(world, "worker", f"rediss://{LOOPBACK}:{port}/0")
    assert "mismatch" in complaint(world, "worker", f"rediss://localhost:{port}/0{trust}")
    with serving(NODELIFE_BROKER_URL=f"rediss://{LOOPBACK}:{port}/0{trust}"):
        world.hold(node := world.node())
        world.wait_for(node, names.DRAINED)


def test_sentinel_fails_over_in_the_middle_of_an_update(world, serving, roll, start):
    def fail_over():
        until(
            lambda: any(one["master-link-status"] == "ok" for one in sentinel.sentinel_slaves("main")), 30, "a replica"
        )
        primary.kill()

    secret = ("requirepass hush", "masterauth hush", "repl-diskless-sync-delay 0")
    primary, port = start(*secret)
    start(*secret, f"replicaof {LOOPBACK} {port}")
    watch = (f"monitor main {LOOPBACK} {port} 1", "auth-pass main hush", "down-after-milliseconds main 1000")
    _, own = start("requirepass other", *(f"sentinel {line}" for line in watch), arguments=["--sentinel"])
    sentinel = redis.Redis(LOOPBACK, own, password="other")
    assert "sentinel mode" in complaint(world, "worker", f"redis://:other@{LOOPBACK}:{own}/0")

    hosts = ";".join(f"sentinel://:hush@{LOOPBACK}:{one}/0" for one in (free_port(), own))
    assert "master_name" in complaint(world, "worker", hosts)
    with serving(NODELIFE_BROKER_URL=f"{hosts}?master_name=main&sentinel_password=other"):
        roll(fail_over)


@pytest.mark.parametrize("command", ["watch", "worker"])
def test_redis_cluster_is_refused_by_name(world, start, command):
    _, port = start("cluster-enabled yes", f"cluster-port {free_port()}")
    assert "Celery cannot use Redis Cluster" in complaint(world, command, f"redis://{LOOPBACK}:{port}/0")
