"""Who may do what. Each optional feature has a role of its own, so that a cluster without it can drop the role."""

from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.providers.table import PROVIDERS
from nodelife.admission import FORCE, MANAGE, TERMINATE

NAMESPACE = names.NAMESPACE
SERVICE_ACCOUNT = "nodelife"
RBAC = "rbac.authorization.k8s.io"

READ = "get list watch"
LEASES = "coordination.k8s.io"
ADMISSION = "admissionregistration.k8s.io"
HYPERVISORS = "kvm.cloud.sap"


def _allow(group: str, resources: str, verbs: str, *, name: str = "") -> Json:
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return rule | ({"resourceNames": [name]} if name else {})


# What it takes to foresee a drain, for the service and for `nodelife plan`.
_PLANNING = [
    _allow("", "pods", READ),
    _allow("", "namespaces", "get list"),
    _allow("", "persistentvolumeclaims", "get"),
    _allow("", "persistentvolumes services", "list"),
    _allow("networking.k8s.io", "networkpolicies", "list"),
    _allow("policy", "poddisruptionbudgets", "list watch"),
    _allow("apps", "daemonsets", "get"),
    _allow("apps", "deployments replicasets statefulsets", "get list"),
    _allow("storage.k8s.io", "volumeattachments", READ),
]
_REQUESTS = [
    _allow("", "nodes", f"{READ} patch"),
    _allow("", "nodes/status", "patch"),
    _allow(names.GROUP, "nodes", MANAGE),
    _allow("", "pods", "patch"),  # to detach a pod, and to give it back
    _allow(names.GROUP, "nodegroups fleets", f"{READ} patch"),
]
_SERVICE = [
    *_PLANNING,
    *_REQUESTS,
    _allow("", "nodes pods", "delete"),
    _allow("", "pods/eviction", "create"),
    _allow("", "events", "list create patch"),
    _allow("storage.k8s.io", "volumeattachments", "delete"),
    _allow(names.GROUP, "nodegroups/status fleets/status", "patch"),
    _allow(
        ADMISSION, "validatingadmissionpolicies validatingadmissionpolicybindings", READ, name=names.ADMISSION_POLICY
    ),
]
_LEASE = [
    _allow(LEASES, "leases", f"{READ} patch", name=names.LEASE_NAME),
    _allow(LEASES, "leases", "create"),  # RBAC cannot limit a create by name
]
_PROVIDERS = [_allow("", "secrets", "get"), *(_allow(*rule) for one in PROVIDERS for rule in one.namespace_rules)]
_REBOOT_CHECK = [_allow("apps", "daemonsets", "create patch delete"), _allow("", "pods", "create")]  # for a dry run
_MACHINES = [_allow(*rule) for one in PROVIDERS for rule in one.cluster_rules]
_HYPERVISORS = [
    _allow(HYPERVISORS, "hypervisors", f"{READ} create patch"),
    _allow(HYPERVISORS, "hypervisors/status", "patch"),
    _allow("", "nodes/finalizers", "update"),  # some clusters ask for this before they allow blockOwnerDeletion
]
_SIGNALS = [
    _allow("apps", "deployments", f"{READ} create patch delete"),
    _allow("policy", "poddisruptionbudgets", "get create patch delete"),
]
_VIEWER = [
    *_PLANNING,
    _allow("", "nodes", READ),
    _allow(names.GROUP, "nodegroups fleets", READ),
    _allow(LEASES, "leases", "get", name=names.LEASE_NAME),
    _allow("karpenter.sh", "nodeclaims", "get list"),  # `nodelife status` shows why a neighbour removes a node
    _allow("cluster.x-k8s.io", "machines machinesets machinedeployments", "get list"),
    _allow(HYPERVISORS, "hypervisors", "get list"),
]
_DRAINER = [*_VIEWER, _allow("", "nodes", "patch")]
_OPERATOR = [
    *_VIEWER,
    *_REQUESTS,
    _allow(names.GROUP, "nodes", f"{TERMINATE} {FORCE}"),
    _allow("batch", "jobs", "get delete"),  # `nodelife release --force` withdraws the provider's Job
    _allow("", "pods", "delete"),  # and that Job's pod
    _allow(HYPERVISORS, "hypervisors", "patch"),  # `nodelife release` ends a maintenance that we began
]


def _role(name: str, rules: list[Json], namespace: str = "") -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    kind = "Role" if namespace else "ClusterRole"
    return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules}


def _binding(role: Json) -> Json:
    return {
        "apiVersion": role["apiVersion"],
        "kind": f"{role['kind']}Binding",
        "metadata": role["metadata"],
        "roleRef": {"apiGroup": RBAC, "kind": role["kind"], "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": SERVICE_ACCOUNT, "namespace": NAMESPACE}],
    }


def roles() -> list[Json]:
    """The service's roles with their bindings, and three for people, which are bound to nobody."""
    of_the_service = [
        _role("nodelife", _SERVICE),
        _role("nodelife-lease", _LEASE, names.LEASE_NAMESPACE),
        _role("nodelife-providers", _PROVIDERS, NAMESPACE),
        _role("nodelife-reboot-check", _REBOOT_CHECK, NAMESPACE),
        _role("nodelife-machines", _MACHINES),
        _role("nodelife-hypervisors", _HYPERVISORS),
        _role("nodelife-hypervisors", _SIGNALS, "kube-system"),
    ]
    bound = [each for role in of_the_service for each in (role, _binding(role))]
    return [
        *bound,
        _role("nodelife-viewer", _VIEWER),
        _role("nodelife-drainer", _DRAINER),
        _role("nodelife-operator", _OPERATOR),
    ]
