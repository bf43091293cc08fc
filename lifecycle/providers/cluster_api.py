"""Deletes the Cluster API Machine behind a Node."""

import re
from typing import Annotated

import msgspec

from lifecycle.kube import paths
from lifecycle.model.errors import NodelifeError
from lifecycle.model.objects import Object, Part
from lifecycle.model.policy import SecretRef, Spec, Updates, doc
from lifecycle.model.provider import Answer, Capabilities, ProviderRequest, Target
from lifecycle.model.text import join_truncated
from lifecycle.providers.credentials import cluster_of
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import RefusedError
from lifecycle.providers.machines import GONE, Machines, refuse_surge, rules_for

GROUP = "cluster.x-k8s.io"
MACHINE = f"{GROUP}/machine"
NAMESPACE = f"{GROUP}/cluster-namespace"
FIRST_TO_GO = {f"{GROUP}/delete-machine": "nodelife"}
TOPOLOGY_OWNED = f"topology.{GROUP}/owned"
AUTOSCALED = f"{GROUP}/cluster-api-autoscaler-node-group-min-size"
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


class MachineStatus(Part, frozen=True):
    node_ref: NodeRef = NodeRef()


class Machine(Object, frozen=True):
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()


class ClusterApiSpec(Spec, frozen=True):
    kubeconfig_secret_ref: Annotated[SecretRef | None, doc("The management cluster, if it is not this one.")] = None
    namespace: Annotated[str | None, doc("The namespace of the Machines; unset, any.")] = None
    cluster_name: Annotated[str | None, doc("The Cluster that the Machines belong to; unset, any.")] = None


class ClusterApi(Driver[ClusterApiSpec]):
    """The Node's annotations only say where to look. What the Machine says decides."""

    name, description, spec_type = "clusterAPI", "Delete the Cluster API Machine.", ClusterApiSpec
    capabilities = Capabilities(Updates.REPLACE)
    cluster_rules = rules_for(GROUP)

    def check(self, target: Target | None) -> None:
        machines = self._connect()
        if target is None:
            machines.api.call("GET", self._scope(machines), query={"limit": 1})
        elif self._machine_of(machines, target) is None:
            where = f"{target.annotations[NAMESPACE]}/{target.annotations[MACHINE]}"
            raise RefusedError(f"Machine {where}, which Node {target.name} names, does not exist")

    def call(self, request: ProviderRequest) -> Answer:
        refuse_surge(request)
        machines = self._connect()
        if (machine := self._machine_of(machines, request.target)) is None:
            return GONE
        if not request.replace and not machine.is_deleting:
            for pool in machines.pools_of(machine)[-1:]:
                if TOPOLOGY_OWNED in pool.labels and AUTOSCALED not in pool.annotations:
                    raise RefusedError(
                        f"the Cluster's topology sets the size of {pool.kind} {pool.key}; lower it there"
                    )
        return machines.remove(machine, replace=request.replace)

    def _connect(self) -> Machines:
        api = cluster_of(self._api, self._spec.kubeconfig_secret_ref)
        if (group := api.find(f"/apis/{GROUP}", ApiGroup)) is None:
            raise NodelifeError(
                f"{api.host} does not serve {GROUP}; name the management cluster in kubeconfigSecretRef"
            )
        return Machines(api, f"/apis/{GROUP}/{group.preferred_version.version}", FIRST_TO_GO)

    def _scope(self, machines: Machines) -> str:
        return paths.within(machines.collection, self._spec.namespace) if self._spec.namespace else machines.collection

    def _is_in_scope(self, machine: Machine) -> bool:
        in_namespace = self._spec.namespace in (None, machine.metadata.namespace)
        return in_namespace and self._spec.cluster_name in (None, machine.spec.cluster_name)

    def _machine_of(self, machines: Machines, target: Target) -> Machine | None:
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
        if not (machine.is_deleting or (self._spec.namespace and self._spec.cluster_name)):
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
