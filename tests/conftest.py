"""One control plane for most tests. Those that break it, or change the whole fleet, bring their own."""

import os
import signal

import pytest

from nodelife.sandbox.stage import staged
from tests.world import World

# A background job starts with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The tests are short of CPU and not of memory, and the control planes' garbage collectors take much of it.
os.environ.setdefault("GOGC", "400")


@pytest.fixture(scope="session")
def stage(tmp_path_factory):
    with staged(folder=tmp_path_factory.mktemp("shared")) as stage:
        yield stage


@pytest.fixture(scope="session")
def box(stage):
    return stage.box


@pytest.fixture(scope="session")
def service(stage):
    """A watcher and two workers of four threads each, running as the shipped service account."""
    with stage.service() as service:
        stage.wait_idle()
        yield service


@pytest.fixture
def world(stage, service):
    with World(stage) as world:
        yield world


@pytest.fixture(scope="module")
def own_stage(tmp_path_factory):
    with staged(folder=tmp_path_factory.mktemp("own")) as stage:
        yield stage
