"""Simulated nodes: joining, dying, coming back and rebooting."""

import signal
import threading
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lifecycle.kube.api import STRATEGIC, Json
from lifecycle.kube.errors import ApiError, UnreachableError
from nodelife.sandbox.control_plane import ControlPlane
from nodelife.sandbox.hosts import Hosts
from nodelife.sandbox.pods import timestamp

NODES = "/api/v1/nodes"
HOSTNAME = "kubernetes.io/hostname"
NODE_INFO = {"kubelet_version": "kubeletVersion", "kernel_version": "kernelVersion", "os_image": "osImage"}
CAPACITY = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "1000"}
# With the beta names too, or the node lifecycle controller would write to every new node to add them.
PLATFORM = {
    f"{prefix}kubernetes.io/{key}": value
    for prefix in ("", "beta.")
    for key, value in (("os", "linux"), ("arch", "amd64"))
}
PRESSURES = ("Memory", "Disk", "PID")
READY_REASONS = {"True": "KubeletReady", "False": "KubeletNotReady", "Unknown": "NodeStatusUnknown"}


class Nodes(ControlPlane):
    def __init__(self, folder: Path, controllers: bool = True) -> None:
        super().__init__(folder, controllers)
        self._reboots: dict[str, threading.Event] = {}  # set one to cancel that reboot
        self._hosts = Hosts(self._down)

    def __exit__(self, *_: object) -> None:
        for name in list(self._reboots):
            self._cancel_reboot(name)
        super().__exit__()

    def node(self, name: str) -> Json | None:
        return self.api.find(f"{NODES}/{name}", Json)

    def add_node(
        self,
        name: str,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        provider_id: str | None = None,
        kubelet_version: str = "v1.34.3",
        kernel_version: str = "6.1.0",
        os_image: str = "Sandbox Linux 1",
        ready: bool = True,
    ) -> Json:
        """Join a node. It takes pods at once, or with `ready=False` after `revive_node`."""
        pressures = [_condition(f"{kind}Pressure", "False", f"KubeletHasNo{kind}Pressure") for kind in PRESSURES]
        body = {
            "metadata": {
                "name": name,
                "labels": {**PLATFORM, HOSTNAME: name[:63].rstrip("-."), **(labels or {})},
                "annotations": dict(annotations or {}),
            },
            "spec": {"providerID": f"sandbox://{name}" if provider_id is None else provider_id},
            "status": {
                "capacity": CAPACITY,
                "allocatable": CAPACITY,
                "conditions": [*pressures, _condition("Ready", str(ready))],
                "nodeInfo": {
                    "bootID": str(uuid.uuid4()),
                    "kubeletVersion": kubelet_version,
                    "kernelVersion": kernel_version,
                    "osImage": os_image,
                    "operatingSystem": "linux",
                    "architecture": "amd64",
                },
            },
        }
        node = self.api.create(NODES, body, Json)
        self._cancel_reboot(name)  # of an earlier node with this name
        self._set_kubelet(name, up=ready)
        return node

    def add_nodes(self, names: Iterable[str], *args: Any, **options: Any) -> list[Json]:
        """`add_node` for each name, in parallel."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda name: self.add_node(name, *args, **options), names))

    def kill_node(self, name: str) -> None:
        """The kubelet goes silent: its pods turn unready, and none starts or finishes terminating."""
        self._take_down(name, "Unknown")

    def revive_node(self, name: str) -> None:
        """The kubelet is back, on the same boot."""
        self._cancel_reboot(name)
        self.set_condition(name, "Ready", "True")
        self._set_kubelet(name, up=True)

    def reboot_node(
        self,
        name: str,
        seconds: float = 0.0,
        *,
        labels: Mapping[str, str] | None = None,
        unnoticed: bool = False,
        **node_info: str,
    ) -> None:
        """Go NotReady now. After `seconds`, be Ready with a new boot ID and these labels and versions.

        With `unnoticed`, the node and its pods look Ready throughout, as in a reboot within the monitor's grace period.
        """
        if unknown := node_info.keys() - NODE_INFO.keys():
            raise TypeError(f"a node does not report {', '.join(unknown)}; choose from {', '.join(NODE_INFO)}")
        info = {NODE_INFO[key]: value for key, value in node_info.items()} | {"bootID": str(uuid.uuid4())}
        node = self._take_down(name, None if unnoticed else "False")
        self._hosts.set_boot(name, info["bootID"])
        metadata = {"uid": node["metadata"]["uid"], "labels": dict(labels or {})}
        cancelled = self._reboots[name] = threading.Event()
        threading.Thread(target=self._boot, args=(name, seconds, cancelled, metadata, info), daemon=True).start()

    def set_condition(self, name: str, type: str, status: str | bool, reason: str = "") -> Json:
        """Report a condition. The kubelet keeps running, whatever it says."""
        condition = _condition(type, str(status), reason)
        for old in self.api.get(f"{NODES}/{name}", Json)["status"].get("conditions", ()):
            if (old["type"], old["status"]) == (type, str(status)):
                del condition["lastTransitionTime"]
        return self._patch_status(name, {"status": {"conditions": [condition]}})

    def _take_down(self, name: str, status: str | None) -> Json:
        node = self.api.get(f"{NODES}/{name}", Json)  # an unknown name must not leave a mark
        self._cancel_reboot(name)
        self._set_kubelet(name, up=False, is_missed=status is not None)
        return self.set_condition(name, "Ready", status) if status else node

    def _boot(self, name: str, seconds: float, cancelled: threading.Event, metadata: Json, info: Json) -> None:
        while not cancelled.wait(seconds):
            status = {"conditions": [_condition("Ready", "True")], "nodeInfo": info}
            try:
                self._patch_status(name, {"metadata": metadata, "status": status})
            except (ApiError, UnreachableError) as error:
                if isinstance(error, ApiError) and error.code in (404, 409, 422):  # deleted while it was down
                    return
                seconds = 0.2  # like a real kubelet, keep trying until the API server is back
            else:
                if not cancelled.is_set():
                    self._set_kubelet(name, up=True)
                return

    def _cancel_reboot(self, name: str) -> None:
        if reboot := self._reboots.pop(name, None):
            reboot.set()

    def _patch_status(self, name: str, patch: Json) -> Json:
        return self.api.patch(f"{NODES}/{name}/status", patch, Json, content_type=STRATEGIC)

    def _set_kubelet(self, name: str, *, up: bool, is_missed: bool = True) -> None:
        if not up:
            self._hosts.set_down(name, is_missed=is_missed)
        if not up or self._hosts.set_up(name):
            self.kubelet.send(signal.SIGUSR1)


def _condition(kind: str, status: str, reason: str = "") -> Json:
    now = timestamp()
    reason = reason or (READY_REASONS.get(status, "") if kind == "Ready" else "")
    return {"type": kind, "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now}
