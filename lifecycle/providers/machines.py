"""What Cluster API and Gardener share: a Machine in a MachineSet in a MachineDeployment, removed by deleting it."""

from collections.abc import Mapping

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.model import names
from lifecycle.model.objects import Object, Part
from lifecycle.model.provider import Answer, Outcome, ProviderAction, ProviderRequest
from lifecycle.providers.driver import Rule
from lifecycle.providers.guard import RefusedError

# The UIDs of the last Machines that a pool was shrunk for. It is written with the new size, so none counts twice.
SHRUNK_FOR = f"{names.GROUP}/shrunk-for"
REMEMBERED = 100
_POOLS = {"MachineSet": "machinesets", "MachineDeployment": "machinedeployments"}

GONE = Answer(Outcome.DONE, "the Machine is gone", machine_is_gone=True)


class PoolSpec(Part, frozen=True):
    replicas: int = 0


class Pool(Object, frozen=True):
    kind: str = ""
    spec: PoolSpec = PoolSpec()

    @property
    def shrunk_for(self) -> list[str]:
        return self.annotations.get(SHRUNK_FOR, "").split()


def rules_for(api_group: str) -> tuple[Rule, ...]:
    return (api_group, "machines", "get list patch delete"), (api_group, "machinesets machinedeployments", "get patch")


def refuse_surge(request: ProviderRequest) -> None:
    if request.action is ProviderAction.SURGE:
        raise RefusedError("this provider cannot surge; set spec.rollout.maxSurge to 0")


class Machines:
    """`root` is the API group and version. `first_to_go` are the annotations that pick a scale-down's victim."""

    def __init__(self, api: Api, root: str, first_to_go: Mapping[str, str]) -> None:
        self.api = api
        self.collection = f"{root}/machines"
        self._root = root
        self._first_to_go = first_to_go

    def remove(self, machine: Object, *, replace: bool) -> Answer:
        """One step. Only the Machine's absence confirms that it is off: its controller holds it until then."""
        owner = machine.metadata.controller
        if replace and owner is None and not machine.is_deleting:
            raise RefusedError(f"Machine {machine.key} has no owner, so nothing would replace it")
        if not replace and owner and (wait := self._shrink(machine)):
            return Answer(Outcome.WORKING, wait)
        if not machine.is_deleting:
            self.api.delete(self._path(machine), uid=machine.uid)
        return Answer(Outcome.WORKING, f"Machine {machine.key} is being deleted")

    def pools_of(self, member: Object) -> list[Pool]:
        """Its MachineSet, then that one's MachineDeployment, as far as they exist."""
        owner = member.metadata.controller
        if owner is None:
            return []
        if owner.kind not in _POOLS:
            raise RefusedError(f"cannot shrink {owner.kind} {owner.name}; lower its replicas there instead")
        path = paths.of(f"{self._root}/{_POOLS[owner.kind]}", owner.name, member.metadata.namespace)
        pool = self.api.find(path, Pool)
        return [pool, *self.pools_of(pool)] if pool and pool.uid == owner.uid else []

    def _shrink(self, machine: Object) -> str:
        """Lower the pool's size by one, once. Returns what the deletion must still wait for."""
        if not (pools := self.pools_of(machine)):
            return ""
        machine_set, pool = pools[0], pools[-1]
        # While they differ, a lower size may fall on another set, and so on a machine that was never drained.
        is_settled = machine_set.spec.replicas == pool.spec.replicas
        if machine.uid not in pool.shrunk_for:
            if machine.is_deleting and machine.annotations.get(SHRUNK_FOR) != machine.uid:
                return ""  # someone else removes it, and has settled the pool's size
            if not is_settled and not machine.is_deleting:
                return f"{pool.kind} {pool.key} is rolling out or scaling; waiting to shrink it"
            if pool.spec.replicas < 1:
                return ""
            picked = {"uid": machine.uid, "annotations": {**self._first_to_go, SHRUNK_FOR: machine.uid}}
            self.api.patch(self._path(machine), {"metadata": picked}, Object)
            self._lower(pool, machine)
            is_settled = pool is machine_set
        # Deleted before its set knows the new size, it would be replaced.
        return "" if is_settled or machine.is_deleting else f"Waiting for MachineSet {machine_set.key} to shrink"

    def _lower(self, pool: Pool, machine: Object) -> None:
        noted = {SHRUNK_FOR: " ".join([*pool.shrunk_for, machine.uid][-REMEMBERED:])}
        patch = {
            "metadata": {"resourceVersion": pool.metadata.resource_version, "annotations": noted},
            "spec": {"replicas": pool.spec.replicas - 1},
        }
        self.api.patch(paths.of(f"{self._root}/{_POOLS[pool.kind]}", pool.name, pool.metadata.namespace), patch, Object)

    def _path(self, machine: Object) -> str:
        return paths.of(self.collection, machine.name, machine.metadata.namespace)
