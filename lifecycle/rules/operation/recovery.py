"""Counting a workload's Ready pods before an operation takes any, to know later that it has recovered."""

from collections.abc import Iterable

from msgspec.structs import replace

from lifecycle.model.controllers import Workload
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, Operation
from lifecycle.model.volumes import LocalVolume
from lifecycle.model.workloads import Pod
from lifecycle.rules.drain.replace_first import serving_before


def with_ready_before(
    operation: Operation, node: Node, taken: Iterable[tuple[Pod, Workload | None]], volumes: Iterable[LocalVolume] = ()
) -> Operation:
    """A pod is not expected back if it keeps to a node that goes for good, or if its volume goes with the machine."""
    memory, is_ended = operation.drain, operation.kind is Kind.TERMINATE
    lost_claims = {volume.claim for volume in volumes if is_ended}

    def is_expected(pod: Pod) -> bool:
        keeps_to_it = is_ended and not operation.owes_a_machine and (pod.spec.is_pinned_to(node) or pod.ignores_cordon)
        return not keeps_to_it and lost_claims.isdisjoint(pod.claims)

    workloads = {pod.workload: workload for pod, workload in taken if workload and is_expected(pod)}
    # The most that were seen, as another drain may have had some of them out when this one began.
    before = {name: max(serving_before(one), memory.ready_before.get(name, 0)) for name, one in workloads.items()}
    return replace(operation, drain=replace(memory, ready_before={**memory.ready_before, **before}))
