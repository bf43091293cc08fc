"""What Cluster API and Gardener share: a Machine in a MachineSet in a MachineDeployment, removed by deleting it."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.model import names
from lifecycle.model.objects import Condition, HasConditions, Object, Part
from lifecycle.model.provider import Answer, Outcome, ProviderAction, ProviderRequest, Shield
from lifecycle.providers.driver import Rule
from lifecycle.providers.guard import RefusedError

# The UIDs of the last Machines that a pool was shrunk for. It is written with the new size, so none counts twice.
SHRUNK_FOR = f"{names.GROUP}/shrunk-for"
REMEMBERED = 100
_POOLS = {"MachineSet": "machinesets", "MachineDeployment": "machinedeployments"}

GONE = Answer(Outcome.DONE, "the Machine is gone", machine_is_gone=True, was_turned_away=True)


class Status(HasConditions, frozen=True):
    """Cluster API's v1beta1 keeps the conditions of v1beta2 under that name."""

    v1beta2: HasConditions | None = None

    def condition(self, kind: str) -> Condition | None:
        return self.v1beta2.condition(kind) if self.v1beta2 else HasConditions.condition(self, kind)


class Strategy(Part, frozen=True):
    type: str = ""


class HasStrategy(Part, frozen=True):
    strategy: Strategy = Strategy()


class PoolSpec(HasStrategy, frozen=True):
    replicas: int = 0
    paused: bool = False
    rollout: HasStrategy = HasStrategy()


class PoolStatus(Status, frozen=True):
    replicas: int = 0
    updated_replicas: int = 0


class Pool(Object, frozen=True):
    kind: str = ""
    spec: PoolSpec = PoolSpec()
    status: PoolStatus = PoolStatus()

    @property
    def shrunk_for(self) -> list[str]:
        return self.annotations.get(SHRUNK_FOR, "").split()

    @property
    def awaits_deletions(self) -> bool:
        """Its rollout goes on only as others delete its Machines, and replaces them with new ones."""
        return "OnDelete" in (self.spec.strategy.type, self.spec.rollout.strategy.type)

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Dialect(Struct, frozen=True):
    first_to_go: Mapping[str, str]  # the annotations that pick a scale-down's victim
    shield: tuple[str, str]  # the annotation that keeps a failed Machine from being replaced
    is_rolling: Callable[[Pool], bool]


def rules_for(api_group: str) -> tuple[Rule, ...]:
    return (api_group, "machines", "get list patch delete"), (api_group, "machinesets machinedeployments", "get patch")


def refuse_surge(request: ProviderRequest) -> None:
    if request.action is ProviderAction.SURGE:
        raise RefusedError("this provider cannot surge; set spec.rollout.maxSurge to 0")


class Machines:
    """`root` is the API group and version."""

    def __init__(self, api: Api, root: str, dialect: Dialect) -> None:
        self.api = api
        self.collection = f"{root}/machines"
        self._root = root
        self._dialect = dialect

    def check(self, machine: Object, pools: list[Pool], *, replace: bool) -> None:
        """Raises what `remove` would refuse or wait for."""
        if machine.is_deleting:
            raise RefusedError(f"Machine {machine.key} is being deleted already")
        _refuse_the_impossible(machine, replace=replace)
        if wait := self._reason_to_wait(pools, replace=replace):
            raise RefusedError(wait)
        self.api.try_deleting(self._path(machine))

    def remove(self, machine: Object, pools: list[Pool], *, replace: bool) -> Answer:
        """One step. Only the Machine's absence confirms that it is off: its controller holds it until then."""
        is_picked = machine.annotations.get(SHRUNK_FOR) == machine.uid
        is_shrunk = bool(pools) and machine.uid in pools[-1].shrunk_for
        if machine.is_deleting and not is_picked:
            is_theirs = not replace and bool(pools) and pools[-1].spec.replicas > 0  # we pick before we shrink
            message = f"Machine {machine.key} is being deleted"
            return Answer(Outcome.WORKING, message, was_turned_away=True, is_anothers_doing=is_theirs)
        if not machine.is_deleting and not is_shrunk:
            _refuse_the_impossible(machine, replace=replace)
            if wait := self._reason_to_wait(pools, replace=replace):
                return Answer(Outcome.RETRY, wait, was_turned_away=True)
            if not replace and pools and pools[0].spec.replicas != pools[-1].spec.replicas:
                wait = f"Waiting for MachineSet {pools[0].key} to follow an earlier scale-down"
                return Answer(Outcome.WORKING, wait, was_turned_away=True)
        if not replace and pools and (wait := self._shrink(machine, pools[0], pools[-1])):
            return Answer(Outcome.WORKING, wait)
        if not machine.is_deleting:
            self.api.delete(self._path(machine), uid=machine.uid)
        return Answer(Outcome.WORKING, f"Machine {machine.key} is being deleted")

    def pools_of(self, member: Object) -> list[Pool]:
        """Its MachineSet, then that one's MachineDeployment, as far as they exist."""
        owner = member.metadata.controller
        if owner is None or owner.kind not in _POOLS:
            return []
        path = paths.of(f"{self._root}/{_POOLS[owner.kind]}", owner.name, member.metadata.namespace)
        pool = self.api.find(path, Pool)
        return [pool, *self.pools_of(pool)] if pool and pool.uid == owner.uid else []

    def shield_of(self, machine: Object) -> Shield:
        key, value = self._dialect.shield
        if key not in machine.annotations:
            return Shield.NONE
        managers = set(machine.metadata.managers_of("f:metadata", "f:annotations", f"f:{key}"))
        return Shield.OURS if machine.annotations[key] == value and managers == {names.FIELD_MANAGER} else Shield.THEIRS

    def shield(self, machine: Object, *, is_wanted: bool) -> None:
        key, value = self._dialect.shield
        if not machine.is_deleting and self.shield_of(machine) is (Shield.NONE if is_wanted else Shield.OURS):
            annotations = {key: value if is_wanted else None}
            metadata = {"resourceVersion": machine.metadata.resource_version, "annotations": annotations}
            self.api.patch(self._path(machine), {"metadata": metadata}, Object)

    def _reason_to_wait(self, pools: list[Pool], *, replace: bool) -> str:
        if not pools:
            return ""
        machine_set, pool = pools[0], pools[-1]
        is_rolling = pool is not machine_set and self._dialect.is_rolling(pool)
        if replace:  # an old MachineSet would make another old machine
            return f"{pool} is rolling out" if is_rolling and not pool.awaits_deletions else ""
        # A lower size could fall on another set, and so on a machine that was never drained.
        if is_rolling or machine_set.spec.replicas < pool.spec.replicas:
            return f"{pool} is rolling out or scaling, so it cannot be shrunk by this machine now"
        return f"{pool} is paused, so it cannot be shrunk now" if pool.spec.paused else ""

    def _shrink(self, machine: Object, machine_set: Pool, pool: Pool) -> str:
        """Lower the pool's size by one, once. Returns what the deletion must still wait for."""
        is_settled = machine_set.spec.replicas == pool.spec.replicas
        if machine.uid not in pool.shrunk_for:
            if pool.spec.replicas < 1:
                return ""
            picked = {"uid": machine.uid, "annotations": {**self._dialect.first_to_go, SHRUNK_FOR: machine.uid}}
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


def _refuse_the_impossible(machine: Object, *, replace: bool) -> None:
    owner = machine.metadata.controller
    if replace and owner is None:
        raise RefusedError(f"Machine {machine.key} has no owner, so nothing would replace it")
    if not replace and owner and owner.kind not in _POOLS:
        raise RefusedError(f"cannot shrink {owner.kind} {owner.name}; lower its replicas there instead")
