"""Where things are in the API."""

from urllib.parse import quote

from lifecycle.model import names

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"
NAMESPACES = "/api/v1/namespaces"
BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
DEPLOYMENTS = "/apis/apps/v1/deployments"
REPLICA_SETS = "/apis/apps/v1/replicasets"
STATEFUL_SETS = "/apis/apps/v1/statefulsets"
DAEMON_SETS = "/apis/apps/v1/daemonsets"
JOBS = "/apis/batch/v1/jobs"
CLAIMS = "/api/v1/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
SERVICES = "/api/v1/services"
NETWORK_POLICIES = "/apis/networking.k8s.io/v1/networkpolicies"
EVENTS = "/api/v1/events"
SECRETS = "/api/v1/secrets"
LEASES = "/apis/coordination.k8s.io/v1/leases"
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
ADMISSION_POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
ADMISSION_BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
NODE_GROUPS = f"/apis/{names.API_VERSION}/nodegroups"
FLEETS = f"/apis/{names.API_VERSION}/fleets"


def within(collection: str, namespace: str) -> str:
    api, _, plural = collection.rpartition("/")
    return f"{api}/namespaces/{quote(namespace, safe='')}/{plural}"


def of(collection: str, name: str, namespace: str = "") -> str:
    return f"{within(collection, namespace) if namespace else collection}/{quote(name, safe='')}"
