"""The scenarios are only as good as the isolation and the count of lost requests."""

import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from nodelife.local.processes import LOOPBACK
from nodelife.waiting import until
from tests.nodes import boot, cgroups, enclosure, traffic
from tests.nodes.machine import Machine

FLAGS = {"pid": "--pid", "mnt": "--mount", "net": "--net", "uts": "--uts", "ipc": "--ipc", "cgroup": "--cgroup"}
CAP_SYS_BOOT = 22


@pytest.mark.parametrize("shared", FLAGS)
def test_a_node_does_not_boot_in_a_shared_namespace(shared, tmp_path):
    own = [flag for kind, flag in FLAGS.items() if kind != shared]
    no_disk = tmp_path / "missing"  # so that nothing starts even if the refusal is broken
    command = ["unshare", "--fork", *own, sys.executable, "-I", boot.__file__, no_disk, "n1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith(f"this one shares: {shared}\n")


def test_no_machine_is_made_outside_the_enclosure():
    make = "from tests.nodes.machine import Machine; Machine('n1', 1, None, {})"
    command = ["unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-c", make]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Run `make test-nodes`" in done.stderr


def test_a_machine_is_shut_in_and_leaves_nothing(tmp_path):
    with Machine("spare", 8, tmp_path / "spare", {}) as machine:
        until(lambda: "boot" in machine.console(), what="the machine to boot")
        status = dict(line.split(":", 1) for line in machine.run("cat", "/proc/1/status").splitlines())
        assert not int(status["CapBnd"], 16) >> CAP_SYS_BOOT & 1
        options = {
            line.split()[1]: line.split()[3].split(",") for line in machine.run("cat", "/proc/mounts").splitlines()
        }
        assert "ro" in options["/proc/sys"]
        assert "ro" in options["/sys"]
        assert machine.run("ls", "-A", "/mnt", "/home").split() == ["/home:", "/mnt:"]
        assert machine.run("find", "/dev", "-type", "b") == ""
    assert list(Path("/run/netns").iterdir()) == []
    assert not any((own / enclosure.scratch().name / "spare").exists() for own in cgroups.hierarchies().values())


@pytest.mark.parametrize(
    ("answer", "is_lost"),
    [
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\npage", False, id="whole"),
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\n", True, id="cut-short"),
        pytest.param(b"HTTP/1.0 503 Unavailable\r\n\r\npage", True, id="error"),
        pytest.param(b"", True, id="closed"),
    ],
)
def test_only_a_whole_answer_counts(answer, is_lost):
    def serve():
        with server.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(answer)

    with socket.create_server((LOOPBACK, 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        assert bool(traffic.request(*server.getsockname())) == is_lost


def test_a_refused_connection_is_lost():
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        assert "refused" in traffic.request(*deaf.getsockname())
