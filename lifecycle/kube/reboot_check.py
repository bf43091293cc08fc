"""The DaemonSet that looks on each member of a group whether its OS needs a reboot."""

from importlib.resources import files

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import APPLY, Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.groups import Group
from lifecycle.model.objects import Object
from lifecycle.model.selector import Requirement
from lifecycle.model.text import digest, join_truncated
from lifecycle.model.workloads import Pod
from lifecycle.rules.drain.shortage import fault_of

NOBODY = 65534
_PODS = paths.within(paths.PODS, names.NAMESPACE)


def pods_on(api: Api, node_name: str, *, since: str) -> list[Pod]:
    query = {"labelSelector": names.REBOOT_CHECK, "fieldSelector": f"spec.nodeName={node_name}"}
    return api.cached_items(_PODS, Pod, query, since=since)


def sync(api: Api, group: Group) -> str:
    """Have it there exactly while the group asks for it. Returns why it cannot run, if it cannot."""
    name = f"reboot-check-{group.name[:30].rstrip('.-').replace('.', '-')}-{digest(group.name)[:6]}"
    path, is_wanted = paths.of(paths.DAEMON_SETS, name, names.NAMESPACE), group.spec.up_to_date.reboot_required
    try:
        if is_wanted:
            wanted = _daemon_set(name, group)
            # Admission judges a DaemonSet's pods only as they are made, and tells nobody but its Events.
            trial = {"metadata": {"name": name}, "spec": wanted["spec"]["template"]["spec"]}
            api.call("POST", _PODS, query={"dryRun": "All"}, body=trial)
            api.patch(path, wanted, Object, content_type=APPLY, force=True)
            return _unschedulable(api, group)
        if found := api.find(path, Object):
            api.delete(path, uid=found.uid)
    except ApiError as error:
        return error.message[:500] if is_wanted else ""
    return ""


def _unschedulable(api: Api, group: Group) -> str:
    """Such a pod is on no node, so no node's report can tell of it."""
    query = {"labelSelector": f"{names.REBOOT_CHECK}={digest(group.name)}", "fieldSelector": "spec.nodeName="}
    return join_truncated(
        [f"{pod.key}: {why}" for pod in api.cached_items(_PODS, Pod, query) if (why := fault_of(pod))], 2
    )


def _daemon_set(name: str, group: Group) -> Json:
    labels = {names.REBOOT_CHECK: digest(group.name)}
    owner = {"apiVersion": names.API_VERSION, "kind": "NodeGroup", "name": group.name, "uid": group.resource.uid}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "labels": {names.MANAGED_BY_LABEL: names.FIELD_MANAGER}, "ownerReferences": [owner]},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}},
            "template": {"metadata": {"labels": labels}, "spec": _pod(group)},
        },
    }


def _pod(group: Group) -> Json:
    selector, script = group.spec.selector, files(__package__).joinpath("reboot_check.sh").read_text()
    members = [*selector.match_expressions, Requirement("kubernetes.io/os", "NotIn", ("windows",))]
    terms = {"nodeSelectorTerms": [{"matchExpressions": msgspec.to_builtins(members)}]}

    def container(mode: str) -> Json:
        # Without propagation, it would keep the mounts that are below /run when it starts from ever being released.
        of_the_host = {"readOnly": True, "mountPropagation": "HostToContainer"}
        return {
            "name": mode,
            "image": group.spec.up_to_date.reboot_check_image,
            "command": ["sh", "-c", script.replace("$", "$$"), "reboot-check", mode],  # the kubelet expands $(NAME)
            "resources": {"requests": {"cpu": "1m", "memory": "4Mi"}, "limits": {"memory": "32Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
            "volumeMounts": [
                {"name": "run", "mountPath": "/host/run", **of_the_host},
                {"name": "usr", "mountPath": "/host/usr", "readOnly": True},
                {"name": "state", "mountPath": "/state"},
            ],
        }

    return {
        "nodeSelector": dict(selector.match_labels),
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": NOBODY,
            "runAsGroup": NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "initContainers": [container("look")],
        "containers": [container("watch")],
        "volumes": [
            {"name": "run", "hostPath": {"path": "/run", "type": "Directory"}},
            {"name": "usr", "hostPath": {"path": "/usr", "type": "Directory"}},
            {"name": "state", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
        ],
    }
