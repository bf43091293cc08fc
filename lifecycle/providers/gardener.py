"""Deletes the Gardener Machine behind a Node."""

from typing import Annotated

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.objects import Object, Part
from lifecycle.model.policy import Updates
from lifecycle.model.provider import Answer, Capabilities, Intent, MachineState, ProviderRequest, SecondDrain, Target
from lifecycle.model.spec import SecretRef, Spec, doc
from lifecycle.model.text import join_truncated
from lifecycle.providers.credentials import cluster_of
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import RefusedError, only_reading
from lifecycle.providers.machines import GONE, Dialect, Machines, refuse_surge, rules_for

ROOT = "/apis/machine.sapcloud.io/v1alpha1"
NODE_LABEL = "node"
FIRST_TO_GO = {"machinepriority.machine.sapcloud.io": "1"}
# Gardener then keeps the Machine if it fails, and does nothing before.
DIALECT = Dialect(
    FIRST_TO_GO, (names.PRESERVE, "when-failed"), lambda pool: pool.status.updated_replicas < pool.status.replicas
)


class MachineSpec(Part, frozen=True):
    provider_id: str = msgspec.field(default="", name="providerID")


class CurrentStatus(Part, frozen=True):
    preserve_expiry_time: str | None = None


class MachineStatus(Part, frozen=True):
    current_status: CurrentStatus = CurrentStatus()


class Machine(Object, frozen=True):
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()


def _instance(provider_id: str) -> str:
    """Gardener's drivers and the cloud controllers spell the rest of a provider ID differently."""
    return provider_id.rpartition("/")[2].lower()


def _is_behind(machine: Machine, target: Target) -> bool:
    ours, theirs = _instance(target.provider_id), _instance(machine.spec.provider_id)
    is_named = target.labels.get(names.GARDENER_MACHINE, machine.name) == machine.name
    return is_named and (ours == theirs or not ours or not theirs)


def _refuse_if_preserved(machine: Machine, *, replace: bool) -> None:
    if not replace and not machine.is_deleting and machine.status.current_status.preserve_expiry_time:
        raise RefusedError(f"Machine {machine.key} is preserved, so a scale-down would take another machine")


class GardenerSpec(Spec, frozen=True):
    namespace: Annotated[str, doc("The namespace of the Machines.")]
    kubeconfig_secret_ref: Annotated[SecretRef | None, doc("The control cluster, if it is not this one.")] = None


class Gardener(Driver[GardenerSpec]):
    """The Machine is found by its own `node` label, which no kubelet can write. The Node must then agree."""

    name, description, spec_type = "gardener", "Delete the Gardener Machine.", GardenerSpec
    capabilities = Capabilities(Updates.REPLACE, confirms_the_end=True, second_drain=SecondDrain("Gardener"))
    cluster_rules = rules_for("machine.sapcloud.io")

    def check(self, intent: Intent | None) -> None:
        machines = self._connect()
        if intent is None:
            self._labelled(machines, "none")  # any name will do to learn whether we may list Machines there
            return
        if (machine := self._machine_of(machines, intent.target)) is None:
            raise RefusedError(f"no Machine in {self._spec.namespace} points back at Node {intent.target.name}")
        _refuse_if_preserved(machine, replace=intent.replace)
        machines.check(machine, machines.pools_of(machine), replace=intent.replace)

    def call(self, request: ProviderRequest) -> Answer:
        refuse_surge(request)
        with only_reading():
            machines = self._connect()
            if (machine := self._machine_of(machines, request.target)) is None:
                return GONE
            pools = machines.pools_of(machine)
        _refuse_if_preserved(machine, replace=request.replace)
        return machines.remove(machine, pools, replace=request.replace)

    def describe(self, target: Target) -> MachineState:
        machines = self._connect()
        if (machine := self._machine_of(machines, target)) is None:
            return MachineState(is_gone=True)
        return MachineState(
            f"Machine {machine.key}", is_deleting=machine.is_deleting, shield=machines.shield_of(machine)
        )

    def shield(self, target: Target, *, is_wanted: bool) -> None:
        machines = self._connect()
        if machine := self._machine_of(machines, target):
            machines.shield(machine, is_wanted=is_wanted)

    def _connect(self) -> Machines:
        return Machines(cluster_of(self._api, self._spec.kubeconfig_secret_ref), ROOT, DIALECT)

    def _labelled(self, machines: Machines, node_name: str) -> list[Machine]:
        collection = paths.within(machines.collection, self._spec.namespace)
        try:
            return machines.api.items(collection, Machine, {"labelSelector": f"{NODE_LABEL}={node_name}"})
        except ApiError as error:
            if error.code != 404:
                raise
        raise NodelifeError(f"{machines.api.host} has no Gardener Machines; name that cluster in kubeconfigSecretRef")

    def _machine_of(self, machines: Machines, target: Target) -> Machine | None:
        labelled = self._labelled(machines, target.name)
        if len(labelled) == 1 and _is_behind(labelled[0], target):
            return labelled[0]
        if labelled:
            found = join_truncated(one.key for one in labelled)
            raise RefusedError(f"Node {target.name} and Machine {found} do not agree that they belong together")
        name = target.labels.get(names.GARDENER_MACHINE)
        if name and machines.api.find(paths.of(machines.collection, name, self._spec.namespace), Object):
            raise RefusedError(f"Machine {self._spec.namespace}/{name} does not point back at Node {target.name}")
        return None
