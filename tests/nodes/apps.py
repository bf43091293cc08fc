"""Web servers that start slowly and shut down gracefully, each behind a Service. None has an affinity."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lifecycle.kube.api import Json
from tests.nodes import images

PORT = 8080
START_SECONDS = 5
PRE_STOP_SECONDS = 3  # for kube-proxy to drop the pod. Shorter than the start, so that it cannot hide a gap

# Each start adds a line to the page. On a volume, the earlier lines are the data that must survive.
SERVE = f"""
trap exit TERM
mkdir -p /data
cat /proc/sys/kernel/random/boot_id >>/data/index.html
sleep {START_SECONDS}
httpd -f -p {PORT} -h /data &
wait
"""


@dataclass(frozen=True)
class App:
    name: str
    title: str
    nodes: tuple[str, ...]  # where each replica starts out
    must_stay_ready: int = 1
    kind: str = "Deployment"
    budget: Mapping[str, int] = field(default_factory=dict, hash=False)
    has_local_volumes: bool = False
    image: str = images.BUSYBOX


LONE = App("lone", "1 replica", ("n1",))
UNEVICTABLE = App("lone-min", "1 replica, `minAvailable: 1`", ("n1",), budget={"minAvailable": 1})
MOVABLE = (
    App("trio", "3 replicas on one node", ("n1", "n1", "n1"), must_stay_ready=2),
    LONE,
    UNEVICTABLE,
    App("lone-max", "1 replica, `maxUnavailable: 1`", ("n1",), budget={"maxUnavailable": 1}),
    App("pair", "2 replicas on one node, `maxUnavailable: 1`", ("n1", "n1"), budget={"maxUnavailable": 1}),
    App("members", "StatefulSet of 3, two on one node", ("n1", "n1", "n2"), must_stay_ready=2, kind="StatefulSet"),
)
DATABASE = App(
    "database",
    "StatefulSet of 3 on `local` volumes",
    ("n1", "n2", "n3"),
    must_stay_ready=2,
    kind="StatefulSet",
    has_local_volumes=True,
)


def volume_path(app: App) -> str:
    return f"/var/lib/volumes/{app.name}"


def manifests(app: App) -> list[Json]:
    """The workload has no replicas yet."""
    labels, metadata = {"app": app.name}, {"name": app.name}
    selector = {"matchLabels": labels}
    container = web_server(app.image)
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": selector, "template": template}
    found = [
        _object("apps/v1", app.kind, metadata, spec),
        _object("v1", "Service", metadata, {"selector": labels, "ports": [{"port": PORT}]}),
    ]
    if app.budget:
        found.append(_object("policy/v1", "PodDisruptionBudget", metadata, {"selector": selector, **app.budget}))
    if app.has_local_volumes:
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
        container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
        found += [part for member in range(len(app.nodes)) for part in _bound_volume(app, member, claim)]
    return found


def fragile_agent(boot_ids: list[str]) -> Json:
    """A critical DaemonSet that crashes on any boot but these."""
    check = f'echo "{" ".join(boot_ids)}" | grep -q -f /proc/sys/kernel/random/boot_id || exit 1'
    pod = {"priorityClassName": "system-node-critical", "containers": [web_server(images.BUSYBOX, first=check)]}
    labels = {"app": "agent"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return _object("apps/v1", "DaemonSet", {"name": "agent"}, spec)


def web_server(image: str, first: str = "") -> Json:
    return {
        "name": "web",
        "image": image,
        "command": ["sh", "-c", first + SERVE],
        "readinessProbe": {"httpGet": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP_SECONDS}}},
    }


def _bound_volume(app: App, member: int, claim: Json) -> list[Json]:
    name = f"data-{app.name}-{member}"
    on_its_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [app.nodes[member]]}
    volume = {
        "accessModes": claim["accessModes"],
        "capacity": claim["resources"]["requests"],
        "local": {"path": volume_path(app)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_its_node]}]}},
    }
    return [
        _object("v1", "PersistentVolume", {"name": name}, volume),
        _object("v1", "PersistentVolumeClaim", {"name": name}, claim | {"volumeName": name}),
    ]


def _object(version: str, kind: str, metadata: Json, spec: Json) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
