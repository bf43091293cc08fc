"""Deletes the Karpenter NodeClaim behind a Node."""

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.objects import HasConditions, Node, Object, Part
from lifecycle.model.policy import Updates
from lifecycle.model.provider import (
    Answer,
    Capabilities,
    Intent,
    MachineState,
    Outcome,
    ProviderRequest,
    SecondDrain,
    Target,
)
from lifecycle.model.spec import Spec
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import RefusedError
from lifecycle.providers.machines import refuse_surge

GROUP = "karpenter.sh"
NODE_CLAIMS, NODE_POOLS = f"/apis/{GROUP}/v1/nodeclaims", f"/apis/{GROUP}/v1/nodepools"
_STAGES = ("Drained", "VolumesDetached")  # of a deletion


class NodeClaimStatus(HasConditions, frozen=True):
    node_name: str = ""
    provider_id: str = msgspec.field(default="", name="providerID")


class NodeClaim(Object, frozen=True):
    status: NodeClaimStatus = NodeClaimStatus()

    def is_behind(self, target: Target) -> bool:
        return (self.status.node_name, self.status.provider_id) == (target.name, target.provider_id)

    @property
    def progress(self) -> str:
        """How its deletion stands."""
        if not self.is_deleting:
            return ""
        stage = next((one for kind in _STAGES if (one := self.status.condition(kind)) and not one.is_true), None)
        return f"NodeClaim {self.name} is being deleted" + (f": {stage.message or stage.reason}" if stage else "")


class NodePoolSpec(Part, frozen=True):
    replicas: int | None = None  # set only on a static one, which keeps that many nodes whatever the pods need


class NodePool(Object, frozen=True):
    spec: NodePoolSpec = NodePoolSpec()


class KarpenterSpec(Spec, frozen=True):
    pass


class Karpenter(Driver[KarpenterSpec]):
    """The Node's owner reference only says where to look. What the NodeClaim says decides."""

    name, description, spec_type = "karpenter", "Delete the Karpenter NodeClaim.", KarpenterSpec
    capabilities = Capabilities(
        Updates.REPLACE,
        confirms_the_end=True,
        second_drain=SecondDrain("Karpenter", names.KARPENTER_DISRUPTED, heeds_do_not_disrupt=True),
    )
    cluster_rules = ((GROUP, "nodeclaims", "get list delete"), (GROUP, "nodepools", "get"))

    def check(self, intent: Intent | None) -> None:
        if intent is None:
            try:
                self._api.call("GET", NODE_CLAIMS, query={"limit": 1})
            except ApiError as error:
                if error.code != 404:
                    raise
                raise RefusedError(f"{self._api.host} does not serve {GROUP}/v1; is Karpenter installed?") from None
            return
        if (claim := self._claim_of(intent.target)) is None:
            raise RefusedError(f"no NodeClaim points back at Node {intent.target.name}")
        if claim.is_deleting:
            raise RefusedError(f"NodeClaim {claim.name} is being deleted already")
        self._refuse_to_shrink(claim, replace=intent.replace)
        self._api.try_deleting(paths.of(NODE_CLAIMS, claim.name))

    def call(self, request: ProviderRequest) -> Answer:
        refuse_surge(request)
        target = request.target
        if (claim := self._claim_of(target)) is None or (claim.is_deleting and self._has_let_go(target)):
            is_replaced = self._static_pool(target.labels.get(names.KARPENTER_NODE_POOL, "")) is not None
            return Answer(Outcome.DONE, "the machine is gone", machine_is_gone=True, is_not_replaced=not is_replaced)
        if not claim.is_deleting:
            self._refuse_to_shrink(claim, replace=request.replace)
            self._api.delete(paths.of(NODE_CLAIMS, claim.name), uid=claim.uid)
        return Answer(Outcome.WORKING, claim.progress or f"NodeClaim {claim.name} is being deleted")

    def describe(self, target: Target) -> MachineState:
        if (claim := self._claim_of(target)) is None:
            return MachineState(is_gone=True)
        disruption = claim.status.condition("DisruptionReason")
        cause = disruption.reason if disruption and disruption.is_true else ""
        return MachineState(
            f"NodeClaim {claim.name}", is_deleting=claim.is_deleting, cause=cause, detail=claim.progress
        )

    def _has_let_go(self, target: Target) -> bool:
        """Karpenter lifts its finalizer once the machine has ended, and keeps the NodeClaim until ours goes too."""
        node = self._node_of(target)
        return node is not None and node.is_deleting and names.KARPENTER_FINALIZER not in node.metadata.finalizers

    def _node_of(self, target: Target) -> Node | None:
        node = self._api.find(paths.of(paths.NODES, target.name), Node)
        return node if node and node.uid == target.uid else None

    def _refuse_to_shrink(self, claim: NodeClaim, *, replace: bool) -> None:
        """Karpenter picks the node that a lower size falls on, and launches another for one that we delete."""
        if not replace and (pool := self._static_pool(claim.labels.get(names.KARPENTER_NODE_POOL, ""))):
            raise RefusedError(f"NodePool {pool.name} keeps {pool.spec.replicas} nodes; lower its replicas instead")

    def _static_pool(self, name: str) -> NodePool | None:
        pool = self._api.find(paths.of(NODE_POOLS, name), NodePool) if name else None
        return pool if pool and pool.spec.replicas is not None else None

    def _claim_of(self, target: Target) -> NodeClaim | None:
        named = self._api.find(paths.of(NODE_CLAIMS, target.owner), NodeClaim) if target.owner else None
        if named and named.is_behind(target):
            return named
        # A made-up owner must not pass for a machine that is off.
        found = [one for one in self._api.items(NODE_CLAIMS, NodeClaim) if one.status.node_name == target.name]
        if own := next((one for one in found if one.is_behind(target)), None):
            return own
        if named or (found and self._node_of(target)):
            raise RefusedError(f"NodeClaim {(named or found[0]).name} does not point back at Node {target.name}")
        return None
