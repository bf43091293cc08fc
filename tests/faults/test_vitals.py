"""A process is healthy only while each of its parts does its job."""

import subprocess
import sys

import pytest

from lifecycle.model.errors import NodelifeError
from nodelife.cli.health import health
from workers.vitals import FAILING_AFTER, Vitals

START = "import threading, time; from workers import vitals; v = vitals.Vitals(''); vitals.CHECK_SECONDS = 0.001\n"


def test_health_names_the_part_that_keeps_failing_until_it_recovers(tmp_path, monkeypatch):
    monkeypatch.setenv("NODELIFE_HEARTBEAT_FILE", file := str(tmp_path / "heartbeat"))
    vitals = Vitals(file)
    part = vitals.part("nodes")
    for _ in range(FAILING_AFTER):
        part.failed(NodelifeError("the database is read-only"))
        vitals.check()
        health()
    vitals.check()
    with pytest.raises(NodelifeError, match="nodes: the database is read-only"):
        health()
    part.succeeded()
    vitals.check()
    health()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("v.start(); threading.Thread(target=lambda: 1 / 0).start()", "a thread has died"),
        ("v.part('queue'); v.start()", "a part of this process hangs"),
    ],
)
def test_a_part_that_dies_or_hangs_ends_the_process(code, cause):
    done = subprocess.run([sys.executable, "-c", f"{START}{code}; time.sleep(60)"], capture_output=True, text=True)
    assert (done.returncode, cause in done.stdout) == (1, True)
