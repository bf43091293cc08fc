"""Follows pods from outside the service, and with none of its rules, to tell how low each app went."""

import secrets
import threading
from collections import Counter
from contextlib import suppress
from typing import Self

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Page
from lifecycle.kube.errors import ApiError, UnreachableError
from nodelife.sandbox.pods import Pod
from nodelife.waiting import until


class Readiness:
    """For the length of a `with` block. An app goes by its label `app`; with no namespace, as namespace/app."""

    def __init__(self, api: Api, namespace: str = "") -> None:
        self.fewest: dict[str, int] = {}  # serving pods, of each app that had any at the start
        self.most_detached: Counter[str] = Counter()
        self._api, self._namespace = api, namespace
        self._path = paths.within(paths.PODS, namespace) if namespace else paths.PODS
        self._marker, self._has_ended = f"marker-{secrets.token_hex(4)}", threading.Event()
        self._states: dict[str, tuple[bool, bool]] = {}
        self._serving: Counter[str] = Counter()
        self._detached: Counter[str] = Counter()

    def __enter__(self) -> Self:
        listed = self._api.get(self._path, Page[Pod])
        for pod in listed.items or ():
            self._see(pod, is_gone=False)
        self.fewest = dict(+self._serving)
        threading.Thread(target=self._follow, args=(listed.metadata.version,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        """A pod of its own comes after every change so far."""
        spec = {"containers": [{"name": "none", "image": "none"}], "schedulerName": "none"}
        pods = paths.within(paths.PODS, self._namespace or "default")
        self._api.call("POST", pods, body={"metadata": {"name": self._marker}, "spec": spec})
        self._api.delete(f"{pods}/{self._marker}", uid=None)
        until(self._has_ended.is_set, what="the watch of the pods to catch up")

    def _follow(self, version: str) -> None:
        with suppress(ApiError, UnreachableError):  # then it never catches up, which fails its user
            while True:
                for event in self._api.watch(self._path, version):
                    if event.type == "BOOKMARK":
                        continue
                    pod = msgspec.json.decode(event.object, type=Pod)
                    version = pod.metadata.resource_version
                    if pod.metadata.name == self._marker:
                        self._has_ended.set()
                        return
                    self._see(pod, is_gone=event.type == "DELETED")

    def _see(self, pod: Pod, *, is_gone: bool) -> None:
        app, uid = pod.metadata.labels.get("app", ""), pod.metadata.uid
        app = app if self._namespace else f"{pod.metadata.namespace}/{app}"
        served, was_detached = self._states.get(uid, (False, False))
        serves, is_detached = self._states[uid] = (False, False) if is_gone else (pod.is_serving, pod.is_detached)
        self._serving[app] += serves - served
        self._detached[app] += is_detached - was_detached
        self.most_detached[app] = max(self.most_detached[app], self._detached[app])
        if app in self.fewest:
            self.fewest[app] = min(self.fewest[app], self._serving[app])
