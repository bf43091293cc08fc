"""How our own operations wait for a node's virtual machines, and ask for them to be moved."""

from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from lifecycle.model import hypervisor as kvm
from lifecycle.model import names
from lifecycle.model.hypervisor import Hypervisor
from lifecycle.model.marks import DrainState, OperationMark, read_marks, read_progress
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, Kind
from lifecycle.model.policy import Hypervisors
from lifecycle.model.text import count
from lifecycle.model.workloads import NodeWorkloads, Pod

_MAINTENANCE_MARKS = (kvm.OUR_MAINTENANCE, kvm.MAINTENANCE_OPERATION)
MOVING = "VirtualMachines"
COUNT_LAG = timedelta(minutes=1)  # the host counts its instances, and another controller ends the eviction


def is_host(node: Node, settings: Hypervisors) -> bool:
    return settings.enabled and names.VIRT_DRIVER in node.labels and settings.selector.matches(node.labels)


def is_managed(node: Node | None, hypervisor: Hypervisor | None, settings: Hypervisors) -> bool:
    """The Hypervisor's own labels are enough, so that no edit to the Node's can take the protection away."""
    if node and is_host(node, settings):
        return True
    return hypervisor is not None and settings.enabled and settings.selector.matches(hypervisor.labels)


def wait_for_guests(node: Node, hypervisor: Hypervisor | None, settings: Hypervisors, now: datetime) -> Blocker | None:
    hypervisor = hypervisor if hypervisor and hypervisor.belongs_to(node) else None
    if not is_managed(node, hypervisor, settings):
        return None
    name = f"Hypervisor {node.name}"
    if hypervisor is None:
        message = f"Waiting for {name} to exist; the Fleet's condition {kvm.FLEET_CONDITION} says if its CRD is missing"
        return Blocker("NoHypervisor", message)
    if not hypervisor.has_lifecycle:
        thaw = ", and in the same write spec.maintenance to ha, as its spec is frozen" if hypervisor.is_frozen else ""
        message = f"Nothing will move the virtual machines of {name}: set spec.lifecycleEnabled to true{thaw}"
        return Blocker("HypervisorLifecycleOff", message, True)
    if not hypervisor.maintenance:  # without it, new ones may still arrive
        return Blocker(MOVING, f"Asking for the virtual machines of {name} to be moved")
    return None if hypervisor.is_evicted else _wait_for_eviction(hypervisor, now)


def _wait_for_eviction(hypervisor: Hypervisor, now: datetime) -> Blocker:
    name, left = f"Hypervisor {hypervisor.name}", count(hypervisor.guests, "virtual machine")
    if hypervisor.has_failed_to_evict:
        message = f"The eviction of {name} failed with {left} left; see its condition Evicting"
        return Blocker("EvictionFailed", message, True)
    if (evicting := hypervisor.status.condition(kvm.EVICTING)) and evicting.status == "False":
        is_stuck = (evicting.last_transition_time or now) + COUNT_LAG <= now
        return Blocker(MOVING, f"The eviction of {name} has ended, but it still has {left}", is_stuck)
    message = f"Waiting for {name} to report Evicting=False; it has {left}"
    if evicting is None and hypervisor.status.status_of(kvm.ONBOARDING) == "True":
        message += ", and no eviction begins while it is onboarding"
    elif evicting is None and hypervisor.maintenance == kvm.HA:
        message += ", and no eviction begins while its spec.maintenance is ha"
    return Blocker(MOVING, message)


def maintenance_wanted(node: Node | None, hypervisor: Hypervisor, *, is_member: bool) -> str:
    """What our operation on the node needs, or the empty string."""
    operation = read_marks(node).operation if node else None
    if node and is_member and hypervisor.has_lifecycle and _is_removed_by_another(node, operation):
        return kvm.TERMINATION  # or its drain would wait for ever on our budget
    if node is None or operation is None or not hypervisor.has_lifecycle:
        return ""
    # Not before the drain waits for them: until then it waits for a hook, or for its turn among several nodes.
    is_awaited = any(progress.state is DrainState.EVACUATING for progress in read_progress(node).values())
    if not is_awaited and not hypervisor.maintenance_is_ours:
        return ""
    # `termination` cannot be taken back, so it waits until ours cannot either.
    is_final = operation.kind is Kind.TERMINATE and node.is_terminating
    # The other writer would answer it with its taint, and not wait for our evictions.
    is_too_soon = hypervisor.has_other_writer and node.status.status_of(names.DRAINED) != "True"
    return kvm.TERMINATION if is_final and not is_too_soon else kvm.AUTO


def _is_removed_by_another(node: Node, operation: OperationMark | None) -> bool:
    is_ours = names.FINALIZER in node.metadata.finalizers or (operation and operation.kind is Kind.TERMINATE)
    return node.is_deleting and not is_ours


def without_signal(node_workloads: NodeWorkloads) -> NodeWorkloads:
    return replace(node_workloads, pods=tuple(pod for pod in node_workloads.pods if not _is_signal(pod)))


def _is_signal(pod: Pod) -> bool:
    return pod.metadata.namespace == kvm.SIGNAL_NAMESPACE and kvm.SIGNAL_LABEL in pod.labels


def maintenance_patch(hypervisor: Hypervisor, wanted: str, operation_id: str | None = None) -> dict[str, Any]:
    """We set only a value that nobody has, and clear only one that we set. Empty if there is nothing to do."""
    is_ours = hypervisor.maintenance_is_ours
    may_change = not hypervisor.maintenance or (is_ours and not hypervisor.is_frozen)
    if may_change and wanted != hypervisor.maintenance:
        marks = {kvm.OUR_MAINTENANCE: wanted, kvm.MAINTENANCE_OPERATION: operation_id}
        annotations = marks if wanted else dict.fromkeys(marks)
        return {"metadata": {"annotations": annotations}, "spec": {"maintenance": wanted or None}}
    if kvm.OUR_MAINTENANCE in hypervisor.annotations and not is_ours:
        return {"metadata": {"annotations": dict.fromkeys(_MAINTENANCE_MARKS)}}
    return {}


def release_patch(hypervisor: Hypervisor, *, purge: bool) -> dict[str, Any]:
    """What a release by hand undoes. `purge` also removes the marks that have to stay otherwise."""
    patch = maintenance_patch(hypervisor, "")
    if purge and (marks := [key for key in (*_MAINTENANCE_MARKS, kvm.SEEN_LIFECYCLE) if key in hypervisor.annotations]):
        patch["metadata"] = {"annotations": dict.fromkeys(marks)}
    if purge and hypervisor.has_other_writer:
        patch["metadata"] = patch.get("metadata", {}) | {"labels": {kvm.OTHER_WRITER: None}}
    return patch
