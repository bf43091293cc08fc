"""A set-up that cannot work gets one line that names the cause and the fix."""

import pytest

from nodelife.local.processes import LOOPBACK, free_port


def complaint(world, command, code=1, **settings):
    done = world.nodelife(*command.split(), env=world.stage.env | settings, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (code, 1), done.stderr
    assert "hush" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("command", "setting", "value", "code", "cause"),
    [
        ("watch", "NODELIFE_DATABASE_URL", "postgresql://me:hush@{closed}/db", 1, "Check NODELIFE_DATABASE_URL"),
        ("worker", "NODELIFE_DATABASE_URL", "mysql://me:hush@{closed}/db", 2, "must look like postgresql://"),
        ("worker", "NODELIFE_BROKER_URL", "redis://:hush@{closed}/0", 1, "Check NODELIFE_BROKER_URL"),
        ("watch", "NODELIFE_BROKER_URL", "amqp://me:hush@{closed}", 2, "must look like redis://"),
        ("watch", "NODELIFE_BROKER_URL", "", 1, "NODELIFE_BROKER_URL is not set"),
        ("worker", "NODELIFE_CONCURRENCY", "many", 2, "NODELIFE_CONCURRENCY"),
        ("status", "KUBECONFIG", "missing.yaml", 1, "Set KUBECONFIG"),
    ],
)
def test_a_bad_setting(world, command, setting, value, code, cause):
    value = value.format(closed=f"{LOOPBACK}:{free_port()}")
    assert cause in complaint(world, command, code, **{setting: value})


def test_a_schema_that_is_behind(world):
    empty = world.stage.servers.create_database(world.name)
    assert "Run `nodelife migrate`" in complaint(world, "worker", NODELIFE_DATABASE_URL=empty)


def test_an_api_server_that_is_not_there(world):
    kubeconfig = world.box.kubeconfig_for("alice", server=f"https://{LOOPBACK}:{free_port()}")
    assert "cannot reach the API server" in complaint(world, "drain n1", KUBECONFIG=str(kubeconfig))


@pytest.mark.parametrize("command", ["drain n1", "watch"])
def test_missing_permissions(world, command):
    assert "Grant that permission" in complaint(world, command, KUBECONFIG=str(world.box.kubeconfig_for("nobody")))
