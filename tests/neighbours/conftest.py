"""The real programs under `make test-neighbours`, and stand-ins elsewhere."""

from contextlib import contextmanager, nullcontext

import pytest

from tests.neighbours import programs
from tests.neighbours.cluster_api_stand_in import StandInMachinePool
from tests.neighbours.machine_pool import GROUP, RealMachinePool, install_infrastructure
from tests.neighbours.node_pool import RealNodePool, StandInNodePool, add_node_class
from tests.upstream import install_crds


@contextmanager
def _with_cluster_api(box):
    install_infrastructure(box.api)
    if not programs.are_real():
        install_crds(box.api, GROUP, "Machine", "MachineSet", "MachineDeployment")
    with programs.cluster_api(box) if programs.are_real() else nullcontext():
        yield lambda world: (RealMachinePool if programs.are_real() else StandInMachinePool)(world, box)


@pytest.fixture(scope="session")
def with_cluster_api():
    """Makes a sandbox a management cluster, and yields what makes a pool there."""
    return _with_cluster_api


@pytest.fixture(scope="module")
def new_machine_pool(box):
    with _with_cluster_api(box) as new:
        yield new


@pytest.fixture
def machines(world, new_machine_pool):
    with new_machine_pool(world) as pool:
        yield pool


@pytest.fixture(scope="module")
def new_node_pool(box):
    if not programs.are_real():
        install_crds(box.api, "karpenter.sh", "NodeClaim", "NodePool")
        yield StandInNodePool
        return
    with programs.karpenter(box):
        add_node_class(box.api)
        yield RealNodePool


@pytest.fixture
def karpenter(world, new_node_pool):
    with new_node_pool(world) as pool:
        yield pool
