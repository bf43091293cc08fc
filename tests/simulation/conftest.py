import pytest

from tests.simulation.world import World


@pytest.fixture
def world():
    """The invariants are checked throughout, beside what each test asserts."""
    return World()
