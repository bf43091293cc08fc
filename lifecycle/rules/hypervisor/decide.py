"""The decision for one Hypervisor: the next write, given all that is known. It is asked again after each."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from lifecycle.model import hypervisor as kvm
from lifecycle.model import names, work
from lifecycle.model.audit import Action, Transition
from lifecycle.model.groups import groups_of
from lifecycle.model.hypervisor import Host, Hypervisor, HypervisorSnapshot, Subject, Verb, Write
from lifecycle.model.marks import read_marks
from lifecycle.model.objects import Condition, Taint
from lifecycle.model.operation import Kind
from lifecycle.model.policy import Hypervisors
from lifecycle.model.text import join_truncated, slug
from lifecycle.model.workloads import Pod
from lifecycle.rules.audit import node_diff
from lifecycle.rules.audit.object_diff import Described
from lifecycle.rules.drain.pod_filters import daemon_set_of
from lifecycle.rules.hypervisor import drain_blocker, evacuation, other_writer
from lifecycle.rules.hypervisor.audit import ACTOR, as_ours, rows_for
from lifecycle.rules.node.conditions import condition, merged

Json = dict[str, Any]

_TERMINATING = condition(names.TERMINATING, True, "Terminating", "Node is terminating")
_OFFBOARDING = Taint(kvm.OFFBOARDING_TAINT, "NoExecute")
_KINDS = {Subject.BUDGET: "PodDisruptionBudget", Subject.DEPLOYMENT: "Deployment"}


def writes(snapshot: HypervisorSnapshot) -> Iterator[Write]:
    """All that is amiss, in the order in which to put it right. Each holds only for this snapshot."""
    node, hypervisor, settings = snapshot.node, snapshot.hypervisor, snapshot.settings
    if hypervisor is None:
        # A deletion in the foreground ends only once the Node owns nothing, so a new Hypervisor would hold it up.
        is_wanted = node and evacuation.is_host(node, settings) and "foregroundDeletion" not in node.metadata.finalizers
        if node and is_wanted and kvm.KIND in snapshot.watched:
            yield _creation(node, settings)
        return
    if hypervisor.is_deleting:
        return
    node = node if node and hypervisor.belongs_to(node) else None
    is_managed = evacuation.is_managed(node, hypervisor, settings)
    rival = other_writer.other_writer(snapshot)
    yield from _notice(hypervisor, rival if is_managed else "")
    if node and evacuation.is_host(node, settings) and not rival:
        yield from _from_the_node(node, hypervisor, settings)
    yield from _maintenance(snapshot, node if is_managed else None, hypervisor)
    if rival:
        yield from _surrenders(snapshot)
        return
    if node and is_managed:
        yield from _status(snapshot, node, hypervisor)
    if not is_managed or not hypervisor.has_lifecycle:
        yield from _withdrawals(snapshot, hypervisor)
        return
    if node:
        yield from _offboarding(snapshot, node, hypervisor)
    yield from _signals(snapshot, hypervisor)


def requeue_for(snapshot: HypervisorSnapshot) -> work.Requeue:
    """Changes to the Hypervisor and to a labelled Node wake the pass anyway."""
    node = snapshot.node
    is_labelled = node is not None and names.VIRT_DRIVER in node.labels
    if not snapshot.hypervisor and not is_labelled:
        return work.Requeue()
    if not snapshot.settings.enabled:  # if it is enabled again before the streams have stopped, no list will wake us
        return work.Requeue(topics=frozenset({work.POLICIES} if kvm.HOSTS in snapshot.watched else ()))
    topics = {work.POLICIES, kvm.signal_topic(kvm.signal_name(snapshot.name))}
    if not is_labelled:
        topics.add(work.node(snapshot.name))
    if snapshot.pods is not None:
        topics.add(work.pods_on(snapshot.name))
    is_under_way = node is not None and (read_marks(node).operation is not None or snapshot.pods is not None)
    return work.Requeue(topics=frozenset(topics), is_waiting=is_under_way)


def _row(hypervisor: Hypervisor, action: Action, was: str | None, now: str | None, **detail: Any) -> Transition:
    return Transition(kvm.KIND, hypervisor.name, hypervisor.uid, action, ACTOR, was, now, detail=detail)


def _is_terminating(node: Host) -> bool:
    return node.is_terminating or node.is_deleting


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _inherited(node: Host, settings: Hypervisors, seen_lifecycle: str | None) -> Json:
    """What a Hypervisor takes from its Node."""
    selector = settings.selector
    keys = (*kvm.COPIED_LABELS, *selector.match_labels, *(one.key for one in selector.match_expressions))
    metadata: Json = {"labels": {key: node.labels[key] for key in keys if key in node.labels}}
    spec: Json = {}
    # Once for each value of the label, so that a person can turn the lifecycle off again.
    if (lifecycle := node.labels.get(kvm.LIFECYCLE_LABEL)) != seen_lifecycle:
        metadata["annotations"] = {kvm.SEEN_LIFECYCLE: lifecycle}
        if lifecycle is not None:
            spec |= {"lifecycleEnabled": True, "skipTests": lifecycle == "skip-tests"}
    if kvm.AGGREGATES in node.annotations:
        aggregates = _listed(f"{node.annotations[kvm.AGGREGATES]},{node.labels.get(names.ZONE, '')}")
        spec["aggregates"] = list(dict.fromkeys(aggregates))
    if kvm.CUSTOM_TRAITS in node.annotations:
        spec["customTraits"] = _listed(node.annotations[kvm.CUSTOM_TRAITS])
    return {"metadata": metadata, "spec": spec}


def _creation(node: Host, settings: Hypervisors) -> Write:
    inherited = _inherited(node, settings, None)
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid, "blockOwnerDeletion": True}
    leaving = {"maintenance": kvm.TERMINATION} if _is_terminating(node) else {}
    body = {
        "apiVersion": kvm.API_VERSION,
        "kind": kvm.KIND,
        "metadata": {"name": node.name, "ownerReferences": [owner], **inherited["metadata"]},
        # Both default to true in the CRD.
        "spec": {"lifecycleEnabled": False, "evacuateOnReboot": False, **inherited["spec"], **leaving},
    }
    return Write(Verb.CREATE, Subject.HYPERVISOR, body)  # its row has to wait for its UID


def _patch(hypervisor: Hypervisor, patch: Json, operation_id: str | None = None) -> Write:
    spec = {key: value for key, value in {**hypervisor.spec, **patch.get("spec", {})}.items() if value is not None}
    after = Described(replace(hypervisor.metadata, generation=hypervisor.metadata.generation + 1), spec)
    rows = as_ours(rows_for(Described(hypervisor.metadata, hypervisor.spec), after), operation_id)
    labels = patch.get("metadata", {}).get("labels", {})
    copied = (_row(hypervisor, Action.LABEL, hypervisor.labels.get(key), now, key=key) for key, now in labels.items())
    return Write(Verb.PATCH, Subject.HYPERVISOR, patch, (*rows, *copied))


def _from_the_node(node: Host, hypervisor: Hypervisor, settings: Hypervisors) -> Iterator[Write]:
    inherited = _inherited(node, settings, hypervisor.annotations.get(kvm.SEEN_LIFECYCLE))
    if hypervisor.is_frozen:
        inherited = {"metadata": {"labels": inherited["metadata"]["labels"]}}
    current = {
        "metadata": {"labels": hypervisor.labels, "annotations": hypervisor.annotations},
        "spec": hypervisor.spec,
    }
    if patch := drain_blocker.correction(current, inherited):
        yield _patch(hypervisor, patch)


def _notice(hypervisor: Hypervisor, rival: str) -> Iterator[Write]:
    """The Fleet's pass and our drains learn of the other writer from this label."""
    label = slug(rival) if rival else None
    if hypervisor.labels.get(kvm.OTHER_WRITER) != label:
        yield _patch(hypervisor, {"metadata": {"labels": {kvm.OTHER_WRITER: label}}})


def _surrenders(snapshot: HypervisorSnapshot) -> Iterator[Write]:
    for subject, found in ((Subject.BUDGET, snapshot.budget), (Subject.DEPLOYMENT, snapshot.deployment)):
        if found and (metadata := other_writer.surrender(found)):
            yield Write(Verb.PATCH, subject, {"metadata": metadata})


def _maintenance(snapshot: HypervisorSnapshot, node: Host | None, hypervisor: Hypervisor) -> Iterator[Write]:
    is_member = node is not None and len(groups_of(node.labels, snapshot.groups)) == 1
    wanted = evacuation.maintenance_wanted(node, hypervisor, is_member=is_member)
    operation = read_marks(node).operation if node and wanted else None
    operation_id = operation.id if operation else hypervisor.annotations.get(kvm.MAINTENANCE_OPERATION)
    if patch := evacuation.maintenance_patch(hypervisor, wanted, operation_id):
        yield _patch(hypervisor, patch, operation_id)


def _as_json(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _status(snapshot: HypervisorSnapshot, node: Host, hypervisor: Hypervisor) -> Iterator[Write]:
    patch: Json = {}
    before = after = Described(hypervisor.metadata, status=hypervisor.status)
    if node.internal_ip and node.internal_ip != hypervisor.status.internal_ip:
        patch["internalIp"] = node.internal_ip
    wanted: dict[str, Condition] = {}
    said = hypervisor.status.condition(names.TERMINATING)
    if _is_terminating(node) and not (said and said.is_true and said.reason == _TERMINATING.reason):
        wanted[names.TERMINATING] = _TERMINATING
    if snapshot.pods is not None and _has_offboarding_taint(node):
        wanted[kvm.AGENT_PODS_EVICTED] = _agent_pods_evicted(snapshot.pods)
    # A merge patch replaces the list. The resourceVersion makes sure that the others' are still as we copy them.
    if (conditions := merged(hypervisor.status, wanted, snapshot.now)) != hypervisor.status.conditions:
        patch["conditions"] = [{"reason": "", "message": "", **one} for one in _as_json(conditions)]
        after = replace(before, status=replace(hypervisor.status, conditions=conditions))
    if patch:
        yield Write(Verb.PATCH, Subject.STATUS, {"status": patch}, as_ours(rows_for(before, after)))


def _agent_pods_evicted(pods: tuple[Pod, ...]) -> Condition:
    """Whether the pods that the taint deletes have gone. The offboarding controller waits for this."""

    def may_stay(pod: Pod) -> bool:
        return any(one.tolerates(_OFFBOARDING) and one.toleration_seconds is None for one in pod.spec.tolerations)

    if running := [pod.key for pod in pods if not pod.is_finished and not may_stay(pod)]:
        message = f"{len(running)} agent pod(s) still running on node: {join_truncated(running, 10)}"
        return condition(kvm.AGENT_PODS_EVICTED, False, "AgentPodsRunning", message)
    return condition(kvm.AGENT_PODS_EVICTED, True, "NoAgentPods", "No agent pod is running on the node")


def _has_offboarding_taint(node: Host) -> bool:
    return any((one.key, one.effect) == (_OFFBOARDING.key, _OFFBOARDING.effect) for one in node.spec.taints)


def _has_pods_to_evict(pods: Iterable[Pod]) -> bool:
    moving = (pod for pod in pods if not daemon_set_of(pod) and names.MIRROR_POD not in pod.annotations)
    return any(not pod.is_finished and not pod.spec.tolerates(_OFFBOARDING) for pod in moving)


def _offboarding(snapshot: HypervisorSnapshot, node: Host, hypervisor: Hypervisor) -> Iterator[Write]:
    if not hypervisor.is_offboarding or _has_offboarding_taint(node):
        return
    known, operation = node_diff.audited_fields_of(node), read_marks(node).operation
    # The taint deletes pods past their budgets, so a termination of our own evicts them first.
    if operation and operation.kind is Kind.TERMINATE and node.status.status_of(names.DRAINED) != "True":
        return
    is_left_to_neighbour = hypervisor.maintenance_is_ours and not (operation and operation.kind is Kind.TERMINATE)
    if is_left_to_neighbour and node.is_deleting and (snapshot.pods is None or _has_pods_to_evict(snapshot.pods)):
        return
    tainted = replace(node, spec=replace(node.spec, taints=(*node.spec.taints, _OFFBOARDING)))
    rows = as_ours(node_diff.describe(known, tainted), operation.id if operation else None)
    patch = {"spec": {"taints": _as_json(tainted.spec.taints)}}
    yield Write(
        Verb.PATCH, Subject.NODE, patch, rows, node_diff.difference(known, node_diff.audited_fields_of(tainted))
    )


def _pods_of(found: Mapping[str, Any] | None) -> str | None:
    return None if found is None else str(found["spec"].get("replicas", found["spec"].get("minAvailable")))


def _signals(snapshot: HypervisorSnapshot, hypervisor: Hypervisor) -> Iterator[Write]:
    if (pods := drain_blocker.pods_wanted(hypervisor)) is None:
        return
    # The budget goes first, so that the pod is never there unprotected.
    for subject, found, wanted in (
        (Subject.BUDGET, snapshot.budget, drain_blocker.budget(hypervisor, pods)),
        (Subject.DEPLOYMENT, snapshot.deployment, drain_blocker.deployment(hypervisor, pods, snapshot.settings.image)),
    ):
        row = _row(hypervisor, Action.SIGNAL, _pods_of(found), str(pods), object=_KINDS[subject])
        if found is None:
            yield Write(Verb.CREATE, subject, wanted, (row,))
        elif patch := drain_blocker.correction(found, wanted):
            fields = sorted(f"{part}.{key}" for part, changes in patch.items() for key in changes)
            if adoption := other_writer.adoption(found):
                patch["metadata"] = patch.get("metadata", {}) | adoption
            yield Write(Verb.PATCH, subject, patch, (replace(row, detail={**row.detail, "fields": fields}),))


def _withdrawals(snapshot: HypervisorSnapshot, hypervisor: Hypervisor) -> Iterator[Write]:
    for subject, found in ((Subject.BUDGET, snapshot.budget), (Subject.DEPLOYMENT, snapshot.deployment)):
        if found and drain_blocker.is_ours(found) and "deletionTimestamp" not in found["metadata"]:
            rows = (_row(hypervisor, Action.SIGNAL, _pods_of(found), None, object=_KINDS[subject]),)
            yield Write(Verb.DELETE, subject, rows=rows)
