"""What the stand-ins share: a control loop, and a drain by eviction."""

import threading

from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError

TICK_SECONDS = 0.1


class Loop:
    """Calls `step` again and again, for the length of a `with` block."""

    def __enter__(self):
        self._stop, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _run(self):
        while not self._stop.wait(TICK_SECONDS):
            try:
                self.step()
            except Exception as error:
                if not (isinstance(error, ApiError) and error.code in (404, 409)):
                    self._error = error
                    return


def client(box, manager):
    return Api.connect(str(box.kubeconfig), manager=manager)


def is_deleting(found):
    return "deletionTimestamp" in found["metadata"]


def change(api, path, found, **parts):
    """A merge patch under the version that was read."""
    metadata = parts.pop("metadata", {}) | {"resourceVersion": found["metadata"]["resourceVersion"]}
    return api.patch(path, {"metadata": metadata, **parts}, Json)


def add_taint(api, node, key, effect):
    taints = node["spec"].get("taints", [])
    if all(one["key"] != key for one in taints):
        path = f"/api/v1/nodes/{node['metadata']['name']}"
        change(api, path, node, spec={"taints": [*taints, {"key": key, "effect": effect}]})


def condition(kind, status, reason, message=""):
    said = {"type": kind, "status": str(status), "reason": reason, "message": message}
    return said | {"lastTransitionTime": "2026-01-01T00:00:00Z"}


def set_conditions(api, path, found, *conditions):
    before = found.get("status", {}).get("conditions", [])
    after = list(({one["type"]: one for one in before} | {one["type"]: one for one in conditions}).values())
    if after != before:
        found |= change(api, f"{path}/status", found, status={"conditions": after})


def evict(api, pod):
    """A refusal is asked again on the next step."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        api.create(f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", body, Json)
    except ApiError as error:
        if error.code != 429:
            raise


def is_of_a_daemon_set(pod):
    return any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))
