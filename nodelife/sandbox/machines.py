"""A webhook provider whose machines are sandbox nodes."""

import hashlib
import hmac
import secrets
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

import msgspec

from lifecycle.kube.api import Json
from lifecycle.kube.errors import ApiError, UnreachableError
from nodelife.local.processes import LOOPBACK
from nodelife.sandbox.cluster import Sandbox
from nodelife.sandbox.nodes import HOSTNAME, NODE_INFO, NODES
from nodelife.sandbox.pods import FINISHED, Pod

SIGNATURE_HEADER = "X-Nodelife-Signature"
DONE = (200, 204)
# These describe one node, or its drain. A fresh machine would not have them.
NOT_INHERITED = (HOSTNAME, "node.kubernetes.io/exclude-from-external-load-balancers", "nodelife.dev/")


@dataclass(frozen=True)
class Call:
    body: Json
    key: str
    headers: dict[str, str]
    time: float  # seconds since the epoch
    pods: list[str] | None  # namespace/name of each unfinished pod on the node, DaemonSets aside; see `record_pods`
    code: int  # our answer


def signature(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


class Machines:
    """Serves the protocol at `url` for the length of a `with` block. Every setting may be changed meanwhile."""

    def __init__(self, box: Sandbox, reboot_seconds: float = 0.2, secret: str | None = None) -> None:
        self.reboot_seconds = reboot_seconds  # also how long a new machine takes to join
        self.secret = secret
        self.replace_on_update = False
        self.reboots_unnoticed = False
        self.record_pods = False
        self.node_info: dict[str, str] = {}  # kubelet_version, kernel_version and os_image of updated and new nodes
        self.labels: dict[str, str] = {}  # added to updated and new nodes
        self.answers: list[int] = []  # codes for the next calls, then 200. Only 200 and 204 do the work
        self.never_return: set[str] = set()  # these nodes stay down, and nothing joins in their place
        self.calls: list[Call] = []
        self.joined: list[str] = []
        self._box = box
        self._done: set[str] = set()
        self.lock = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self.url = f"http://{LOOPBACK}:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, raw: bytes, headers: Mapping[str, str]) -> int:
        """Record one call, act on it, and return its status code."""
        arrived, lowered = time.time(), {name.lower(): value for name, value in headers.items()}
        key, body, pods = lowered.get("idempotency-key", ""), _parse(raw), None
        with self.lock:  # a repeat that overlaps the first call must not act too
            try:
                if self.record_pods and body:
                    pods = self._pods_on(body["node"]["name"])
                if not self._signed(raw, lowered.get(SIGNATURE_HEADER.lower(), "")):
                    code = 401
                elif not (key and body):
                    code = 400
                else:
                    code = self._act_once(key, body)
            except ApiError, UnreachableError:
                code = 503
            self.calls.append(Call(body, key, dict(headers), arrived, pods, code))
        return code

    def _signed(self, raw: bytes, given: str) -> bool:
        return not self.secret or hmac.compare_digest(given.encode(), signature(self.secret, raw).encode())

    def _pods_on(self, node: str) -> list[str]:
        return [
            f"{pod.metadata.namespace}/{pod.metadata.name}"
            for pod in self._box.api.items("/api/v1/pods", Pod, {"fieldSelector": f"spec.nodeName={node}"})
            if pod.status.phase not in FINISHED and not (pod.controller and pod.controller.kind == "DaemonSet")
        ]

    def _act_once(self, key: str, body: Json) -> int:
        code = self.answers.pop(0) if self.answers else 200
        if code not in DONE or key in self._done:
            return code
        node = self._box.node(body["node"]["name"])
        if node is None or node["metadata"]["uid"] != body["node"]["uid"]:
            return code if body["action"] == "terminate" else 404  # a machine that is gone is off
        self._act(body["action"], node, replace=bool(body.get("replace")))
        self._done.add(key)
        return code

    def _act(self, action: str, node: Json, *, replace: bool) -> None:
        name = node["metadata"]["name"]
        returns = name not in self.never_return
        if action == "update" and not self.replace_on_update and returns:
            self._box.reboot_node(
                name, self.reboot_seconds, labels=self.labels, unnoticed=self.reboots_unnoticed, **self.node_info
            )
            return
        if action != "surge":
            self._box.kill_node(name)
        if action == "update" and self.replace_on_update:
            self._box.api.delete(f"{NODES}/{name}", uid=node["metadata"]["uid"])
        if returns and (replace or action != "terminate"):
            threading.Thread(target=self._join_like, args=(node,), daemon=True).start()

    def _join_like(self, old: Json) -> None:
        name = f"{old['metadata']['name'].split('-new-')[0]}-new-{secrets.token_hex(3)}"
        labels = {
            key: value
            for key, value in old["metadata"].get("labels", {}).items()
            if not any(part in key for part in NOT_INHERITED)
        }
        info: Json = {key: old["status"]["nodeInfo"][field] for key, field in NODE_INFO.items()} | self.node_info
        seconds = self.reboot_seconds
        while not self._closed.wait(seconds):
            seconds = 0.2  # like a real kubelet, keep trying until the API server is back
            try:
                self._box.add_node(name, labels | self.labels, **info)
            except UnreachableError:
                continue
            except ApiError as error:
                if error.code in (400, 422):
                    raise
                if error.code != 409:  # 409: an attempt whose answer was lost did succeed
                    continue
            self.joined.append(name)
            return


def _parse(raw: bytes) -> Json:
    """The request, or {} if it does not follow the protocol."""
    try:
        body = msgspec.json.decode(raw, type=Json)
    except msgspec.DecodeError:
        return {}
    match body:
        case {"action": "update" | "terminate" | "surge", "node": {"name": str(name), "uid": str()}} if name:
            return body
    return {}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, machines: Machines) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.machines = machines


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(self.server.machines.answer(raw, dict(self.headers)))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Calls are recorded in `Machines.calls`, and would clutter the demo."""
