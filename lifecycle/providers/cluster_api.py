"""Deletes the Cluster API Machine behind a Node."""

import re
from typing import Annotated

import msgspec
from msgspec.structs import replace

from lifecycle.kube import paths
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
from lifecycle.providers.machines import GONE, Dialect, Machines, Pool, Status, refuse_surge, rules_for

GROUP = "cluster.x-k8s.io"
MACHINE = names.CLUSTER_API_MACHINE
NAMESPACE = f"{GROUP}/cluster-namespace"
FIRST_TO_GO = {f"{GROUP}/delete-machine": "nodelife"}
TOPOLOGY_OWNED = f"topology.{GROUP}/owned"
AUTOSCALED = f"{GROUP}/cluster-api-autoscaler-node-group-min-size"
PAUSED = f"{GROUP}/paused"
DIALECT = Dialect(
    FIRST_TO_GO,
    (f"{GROUP}/skip-remediation", names.FIELD_MANAGER),
    lambda pool: pool.status.status_of(names.ROLLING_OUT) == "True",
)
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


class Version(Part, frozen=True):
    version: str


class ApiGroup(Part, frozen=True):
    preferred_version: Version


class NodeRef(Part, frozen=True):
    name: str = ""


class MachineSpec(Part, frozen=True):
    cluster_name: str = ""
    provider_id: str = msgspec.field(default="", name="providerID")


class MachineStatus(Status, frozen=True):
    node_ref: NodeRef = NodeRef()


class Machine(Object, frozen=True):
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()

    @property
    def is_outdated(self) -> bool:
        return self.status.status_of(names.UP_TO_DATE) == "False"

    @property
    def cause(self) -> str:
        """Why Cluster API deletes it, or is going to."""
        for cause, kind in (("Unhealthy", "HealthCheckSucceeded"), ("Rollout", names.UP_TO_DATE)):
            if (said := self.status.condition(kind)) and said.status == "False":
                return f"{cause} ({words})" if (words := _in_one_line(said.message or said.reason)) else cause
        return "" if self.annotations.keys().isdisjoint(FIRST_TO_GO) else names.SCALE_DOWN

    @property
    def progress(self) -> str:
        """How its deletion stands."""
        said = self.status.condition("Deleting")
        return _in_one_line(said.message) if self.is_deleting and said and said.is_true else ""


def _in_one_line(message: str) -> str:
    return " ".join(message.replace("* ", "").split())


class ClusterApiSpec(Spec, frozen=True):
    kubeconfig_secret_ref: Annotated[SecretRef | None, doc("The management cluster, if it is not this one.")] = None
    namespace: Annotated[str | None, doc("The namespace of the Machines; unset, any.")] = None
    cluster_name: Annotated[str | None, doc("The Cluster that the Machines belong to; unset, any.")] = None


class ClusterApi(Driver[ClusterApiSpec]):
    """The Node's annotations only say where to look. What the Machine says decides."""

    name, description, spec_type = "clusterAPI", "Delete the Cluster API Machine.", ClusterApiSpec
    capabilities = Capabilities(
        Updates.REPLACE, confirms_the_end=True, second_drain=SecondDrain("Cluster API", heeds_drain_label=True)
    )
    cluster_rules = rules_for(GROUP)

    def check(self, intent: Intent | None) -> None:
        machines = self._connect()
        if intent is None:
            machines.api.call("GET", self._scope(machines), query={"limit": 1})
            return
        target = intent.target
        if (machine := self._machine_of(machines, target)) is None:
            where = f"{target.annotations[NAMESPACE]}/{target.annotations[MACHINE]}"
            raise RefusedError(f"Machine {where}, which Node {target.name} names, does not exist")
        pools = machines.pools_of(machine)
        machines.check(machine, pools, replace=intent.replace)
        if not intent.replace:
            _refuse_to_shrink(pools)
        if machine.is_outdated and not (
            pools and pools[-1].awaits_deletions
        ):  # a control plane's rollout shows only so
            raise RefusedError(f"Cluster API is going to replace Machine {machine.key} itself: {machine.cause}")
        if PAUSED in machine.annotations or machine.status.status_of("Paused") == "True":
            raise RefusedError(f"Machine {machine.key} or its Cluster is paused, so nothing would delete it")

    def call(self, request: ProviderRequest) -> Answer:
        refuse_surge(request)
        with only_reading():
            machines = self._connect()
            if (machine := self._machine_of(machines, request.target)) is None:
                return GONE
            pools = machines.pools_of(machine)
        if not request.replace and not machine.is_deleting and not any(machine.uid in one.shrunk_for for one in pools):
            _refuse_to_shrink(pools)
        answer = machines.remove(machine, pools, replace=request.replace)
        return replace(answer, message=f"{answer.message}: {machine.progress}") if machine.progress else answer

    def describe(self, target: Target) -> MachineState:
        machines = self._connect()
        if (machine := self._machine_of(machines, target, only_reads=True)) is None:
            return MachineState(is_gone=True)
        return MachineState(
            f"Machine {machine.key}",
            is_deleting=machine.is_deleting,
            awaits_deletion=any(pool.awaits_deletions for pool in machines.pools_of(machine)),
            cause=machine.cause,
            detail=machine.progress,
            shield=machines.shield_of(machine),
        )

    def shield(self, target: Target, *, is_wanted: bool) -> None:
        machines = self._connect()
        if machine := self._machine_of(machines, target, only_reads=not is_wanted):
            machines.shield(machine, is_wanted=is_wanted)

    def _connect(self) -> Machines:
        api = cluster_of(self._api, self._spec.kubeconfig_secret_ref)
        if (group := api.find(f"/apis/{GROUP}", ApiGroup)) is None:
            raise NodelifeError(
                f"{api.host} does not serve {GROUP}; name the management cluster in a group's "
                "spec.provider.clusterAPI.kubeconfigSecretRef"
            )
        return Machines(api, f"/apis/{GROUP}/{group.preferred_version.version}", DIALECT)

    def _scope(self, machines: Machines) -> str:
        return paths.within(machines.collection, self._spec.namespace) if self._spec.namespace else machines.collection

    def _is_in_scope(self, machine: Machine) -> bool:
        in_namespace = self._spec.namespace in (None, machine.metadata.namespace)
        return in_namespace and self._spec.cluster_name in (None, machine.spec.cluster_name)

    def _machine_of(self, machines: Machines, target: Target, *, only_reads: bool = False) -> Machine | None:
        name, namespace = target.annotations.get(MACHINE, ""), target.annotations.get(NAMESPACE, "")
        if not (_NAME.fullmatch(name) and _NAME.fullmatch(namespace)):
            raise RefusedError(f"Node {target.name} does not name its Machine in {MACHINE} and {NAMESPACE}")
        machine = machines.api.find(paths.of(machines.collection, name, namespace), Machine)
        if machine is None:
            self._refuse_rivals(machines, target, "")  # a made-up name must not pass for a machine that is off
            return None
        if not self._is_in_scope(machine):
            raise RefusedError(f"Machine {machine.key} is outside spec.provider.clusterAPI's namespace or clusterName")
        if machine.status.node_ref.name != target.name or machine.spec.provider_id != target.provider_id:
            raise RefusedError(f"Machine {machine.key} does not point back at Node {target.name}")
        # Node names repeat across the clusters of one management cluster.
        if not (only_reads or machine.is_deleting or (self._spec.namespace and self._spec.cluster_name)):
            self._refuse_rivals(machines, target, machine.uid)
        return machine

    def _refuse_rivals(self, machines: Machines, target: Target, own_uid: str) -> None:
        rivals = [
            one.key
            for one in machines.api.items(self._scope(machines), Machine)
            if one.status.node_ref.name == target.name and one.uid != own_uid and self._is_in_scope(one)
            # Once ours is gone, its successor may take the name.
            if own_uid or one.spec.provider_id == target.provider_id
        ]
        if rivals:
            raise RefusedError(
                f"Node {target.name} does not name Machine {join_truncated(rivals)}, which points at a node of that"
                " name. If that is another cluster's, set namespace and clusterName in spec.provider.clusterAPI"
            )


def _refuse_to_shrink(pools: list[Pool]) -> None:
    for pool in pools[-1:]:
        smallest = pool.annotations.get(AUTOSCALED)
        if TOPOLOGY_OWNED in pool.labels and smallest is None:
            raise RefusedError(f"the Cluster's topology sets the size of {pool}; lower it there")
        if smallest and smallest.isdecimal() and pool.spec.replicas <= int(smallest):
            raise RefusedError(f"{pool} has the fewest machines that its annotation {AUTOSCALED} allows")
