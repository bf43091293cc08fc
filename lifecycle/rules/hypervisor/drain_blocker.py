"""The two objects that speak to Gardener for a hypervisor.

A critical pod that is Ready says that the node is usable. A budget that lets that pod go says that the node may go.
"""

from collections.abc import Mapping
from typing import Any

from lifecycle.model import hypervisor as kvm
from lifecycle.model import names
from lifecycle.model.hypervisor import Hypervisor, signal_name
from lifecycle.rules.audit.confirm_write import contains

Json = dict[str, Any]

_IDLE = 'trap "exit 0" TERM; while true; do sleep 3600 & wait; done'
# Maps in which a key that someone added changes the meaning.
_EXACT = ("matchLabels", "nodeSelector")
# Fields that someone could add to move the pod, or to change when it is Ready. None stands for "must be absent".
_NOT_IN_POD = dict.fromkeys(("nodeName", "affinity", "initContainers", "readinessGates", "schedulingGates"))
_NOT_IN_CONTAINER = dict.fromkeys(("args", "readinessProbe", "livenessProbe"))
_NOT_IN_TOLERATION = dict.fromkeys(("key", "tolerationSeconds"))


def pods_wanted(hypervisor: Hypervisor) -> int | None:
    """1 blocks a drain and 0 releases it. None keeps things as they are, until the HA service has let go."""
    status = hypervisor.status
    if status.status_of(kvm.OFFBOARDED) != "True":
        return 0 if hypervisor.is_evicted else 1
    is_leaving = hypervisor.maintenance == kvm.TERMINATION and status.status_of(kvm.ONBOARDING) == "False"
    return None if is_leaving and status.status_of(kvm.HA_ENABLED) != "False" else 0


def _selected(hypervisor: Hypervisor) -> dict[str, str]:
    return {kvm.SIGNAL_LABEL: signal_name(hypervisor.name, 63)}


def _metadata(hypervisor: Hypervisor) -> Json:
    owner = {"apiVersion": kvm.API_VERSION, "kind": kvm.KIND, "name": hypervisor.name, "uid": hypervisor.uid}
    return {
        "name": signal_name(hypervisor.name),
        "labels": _selected(hypervisor) | {names.MANAGED_BY_LABEL: names.FIELD_MANAGER},
        "ownerReferences": [owner],
    }


def budget(hypervisor: Hypervisor, pods: int) -> Json:
    spec = {
        "minAvailable": pods,
        "maxUnavailable": None,
        "unhealthyPodEvictionPolicy": None,
        "selector": {"matchLabels": _selected(hypervisor), "matchExpressions": None},
    }
    return {"metadata": _metadata(hypervisor), "spec": spec}


def deployment(hypervisor: Hypervisor, pods: int, image: str) -> Json:
    is_onboarded = hypervisor.status.status_of(kvm.ONBOARDING) == "False"
    probe = {
        "exec": {"command": ["/bin/true" if is_onboarded else "/bin/false"]},
        "initialDelaySeconds": None,
        "periodSeconds": 1,
        "failureThreshold": 1,
        "successThreshold": 1,
    }
    container = {"name": "sleep", "image": image, "command": ["/bin/sh", "-c", _IDLE], "startupProbe": probe}
    tolerations = [{"operator": "Exists", "effect": effect} for effect in ("NoExecute", "NoSchedule")]
    pod = {
        **_NOT_IN_POD,
        "hostNetwork": True,
        "automountServiceAccountToken": False,
        "nodeSelector": {names.HOSTNAME: hypervisor.labels.get(names.HOSTNAME) or hypervisor.name[:63].rstrip(".-")},
        "terminationGracePeriodSeconds": 1,
        "tolerations": [_NOT_IN_TOLERATION | one for one in tolerations],
        "containers": [_NOT_IN_CONTAINER | container],
    }
    spec = {
        "replicas": pods,
        "paused": None,
        "selector": {"matchLabels": _selected(hypervisor)},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": _selected(hypervisor) | {kvm.CRITICAL_LABEL: "true"}}, "spec": pod},
    }
    return {"metadata": _metadata(hypervisor), "spec": spec}


def is_ours(found: Mapping[str, Any]) -> bool:
    return bool(found["metadata"].get("labels", {}).get(names.MANAGED_BY_LABEL) == names.FIELD_MANAGER)


def correction(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> Json:
    """The merge patch that makes `found` as wanted; empty if it is. The server's defaults are no difference."""
    patch: Json = {}
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(inner := found.get(key), Mapping):
            if changes := correction(inner, dict.fromkeys(inner) | value if key in _EXACT else value):
                patch[key] = changes
        elif not contains(found.get(key), value):
            patch[key] = value
    return patch
