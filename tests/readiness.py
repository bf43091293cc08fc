"""Follows pods from outside the service, to tell how low each app went."""

import json
import threading
from collections import Counter
from contextlib import suppress

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError, UnreachableError
from nodelife.sandbox.waiting import until


def is_serving(pod):
    is_ready = any((one["type"], one["status"]) == ("Ready", "True") for one in pod["status"].get("conditions", []))
    return is_ready and "deletionTimestamp" not in pod["metadata"]


def is_detached(pod):
    """By what Kubernetes sees, and not by our own label."""
    is_deployments = "generateName" in pod["metadata"] and not {"controller-revision-hash", "job-name"} & set(
        _labels(pod)
    )
    return is_deployments and "pod-template-hash" not in _labels(pod) and "deletionTimestamp" not in pod["metadata"]


def _labels(pod):
    return pod["metadata"].get("labels", {})


class Readiness:
    """For the length of a `with` block, by the label `app`: the fewest pods that served, and the most detached."""

    def __init__(self, api, namespace=None):
        self._api, self._path = api, paths.within(paths.PODS, namespace) if namespace else paths.PODS
        self._namespace, self._has_ended = namespace or "default", threading.Event()
        self._states, self._serving, self._detached = {}, Counter(), Counter()
        self.fewest, self.most_detached = {}, Counter()

    def __enter__(self):
        listed = json.loads(self._api.call("GET", self._path))
        for pod in listed["items"]:
            self._see(pod, is_gone=False)
        self.fewest = dict(+self._serving)
        self._marker = f"marker-{listed['metadata']['resourceVersion']}-{id(self)}"
        threading.Thread(target=self._follow, args=(listed["metadata"]["resourceVersion"],), daemon=True).start()
        return self

    def __exit__(self, *_):
        """A pod of its own comes after every change so far."""
        spec = {"containers": [{"name": "none", "image": "none"}], "schedulerName": "none"}
        pods = paths.within(paths.PODS, self._namespace)
        self._api.call("POST", pods, body={"metadata": {"name": self._marker}, "spec": spec})
        self._api.delete(f"{pods}/{self._marker}", uid=None)
        until(self._has_ended.is_set, what="the watch of the pods to catch up")

    def _follow(self, version):
        with suppress(ApiError, UnreachableError):  # then it never catches up, which fails its user
            while True:
                for event in self._api.watch(self._path, version):
                    pod = json.loads(bytes(event.object))
                    version = pod["metadata"]["resourceVersion"]
                    if pod["metadata"].get("name") == self._marker:
                        self._has_ended.set()
                        return
                    if event.type != "BOOKMARK":
                        self._see(pod, is_gone=event.type == "DELETED")

    def _see(self, pod, *, is_gone):
        app, uid = _labels(pod).get("app"), pod["metadata"]["uid"]
        app = app if self._path != paths.PODS else f"{pod['metadata']['namespace']}/{app}"
        served, was_detached = self._states.get(uid, (False, False))
        serves, detached = self._states[uid] = (False, False) if is_gone else (is_serving(pod), is_detached(pod))
        self._serving[app] += serves - served
        self._detached[app] += detached - was_detached
        self.most_detached[app] = max(self.most_detached[app], self._detached[app])
        if app in self.fewest:
            self.fewest[app] = min(self.fewest[app], self._serving[app])
