import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from lifecycle.model.errors import NodelifeError
from nodelife.local.processes import Process
from nodelife.waiting import until

OWNER = """
import sys, time
from pathlib import Path
from nodelife.local.servers import PrivateServers
from nodelife.sandbox.cluster import Sandbox

folder = Path(sys.argv[1])
with PrivateServers(folder / "servers", durable=False) as servers, Sandbox(folder / "box", controllers=False):
    servers.postgres.freeze()
    print("up", flush=True)
    time.sleep(120)
"""


def working_in(folder):
    """The programs that run in the folder or below it. Postgres overwrites its environment, so that cannot tell."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "comm").read_text().strip())
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_nothing_outlives_its_owner(tmp_path, number):
    command = [sys.executable, "-c", OWNER, tmp_path]
    with Process("owner", command, log=tmp_path / "log", cwd=tmp_path) as owner:
        until(lambda: "up\n" in owner.output() or not owner.running, 150, "the servers")
        assert {"redis-server", "etcd", "kube-apiserver", "sh"} <= set(working_in(tmp_path)), owner.output()
        assert working_in(tmp_path).count("postgres") > 1
        owner.send(number)
        until(lambda: not working_in(tmp_path), 10, "every process to end")


def test_a_child_outlives_the_thread_that_started_it(tmp_path):
    child = Process("sleep", ["sleep", "60"], log=tmp_path / "log")
    starter = threading.Thread(target=child.start)
    starter.start()
    starter.join()
    child.stop()
    assert child.wait() == -signal.SIGTERM


def test_a_child_that_ignores_the_request_to_stop_is_killed(tmp_path):
    command = ["sh", "-c", "trap '' TERM; echo deaf; sleep 60"]
    child = Process("deaf", command, log=tmp_path / "log", ready=lambda: "deaf" in child.output())
    child.start().stop(seconds=0.1)
    assert child.wait() == -signal.SIGKILL


def test_a_death_at_start_is_one_line_with_the_cause(tmp_path):
    command = ["sh", "-c", "echo starting; echo 'FATAL: port taken'; echo shut down; exit 3"]
    with pytest.raises(NodelifeError, match=r"^db exited with status 3 as it started: FATAL: port taken\. See \S+$"):
        Process("db", command, log=tmp_path / "log", ready=lambda: False).start()


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(NodelifeError, match=r"cannot start db: .*absent"):
        Process("db", [tmp_path / "absent"], log=tmp_path / "log").start()
