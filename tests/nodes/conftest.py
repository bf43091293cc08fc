"""Each scenario has a cluster of its own, so that one that halts or fails leaves nothing for the next."""

import pytest

from tests.nodes.cluster import staged


@pytest.fixture
def stage(tmp_path):
    with staged(tmp_path) as stage:
        yield stage


@pytest.fixture
def cluster(stage):
    return stage.box
