"""A validating webhook that refuses the eviction of chosen pods, as a database operator's would."""

import json
import secrets
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lifecycle.kube.api import MERGE, Json
from lifecycle.kube.errors import ApiError
from nodelife.local.processes import LOOPBACK
from nodelife.waiting import until

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


class EvictionWebhook:
    """In force in one namespace for the length of a `with` block. Change `denied`, `code` and `message` at will."""

    def __init__(self, box, namespace, denied=(), code=429, message="this pod is busy"):
        self.denied = set(denied)
        self.code = code
        self.message = message
        self.asked = []  # pod names, in order
        self._box = box
        self._namespace = namespace
        self._name = f"deny-{secrets.token_hex(4)}.sandbox.nodelife.dev"

    def __enter__(self):
        identity = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        identity.load_cert_chain(self._box.credentials.certificate, self._box.credentials.key)
        self._server = ThreadingHTTPServer((LOOPBACK, 0), _Handler)
        self._server.socket = identity.wrap_socket(self._server.socket, server_side=True)
        self._server.webhook = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self._box.api.create(WEBHOOKS, self._configuration(), Json)
        until(self._consulted, what="the webhook to take effect")
        return self

    def __exit__(self, *_):
        self._box.api.delete(f"{WEBHOOKS}/{self._name}", uid=None)
        until(lambda: not self._consulted(), what="the webhook to be dropped")
        self._server.shutdown()
        self._server.server_close()

    def review(self, request):
        if request["name"] != self._name:
            self.asked.append(request["name"])
        if request["name"] != self._name and request["name"] not in self.denied:
            return {"uid": request["uid"], "allowed": True}
        return {"uid": request["uid"], "allowed": False, "status": {"code": self.code, "message": self.message}}

    def _consulted(self):
        """Admission comes before the pod is looked up, so evicting a made-up pod shows whether we are asked."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self._name}}
        path = f"/api/v1/namespaces/{self._namespace}/pods/{self._name}/eviction"
        try:
            self._box.api.call("POST", path, query={"dryRun": "All"}, body=eviction)
        except ApiError as error:
            return "denied the request" in error.message
        return False

    def _configuration(self):
        webhook = {
            "name": self._name,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://{LOOPBACK}:{self._server.server_port}/",
                "caBundle": self._box.credentials.ca_bundle,
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self._namespace}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
            ],
        }
        return {"metadata": {"name": self._name}, "webhooks": [webhook]}


class SilentWebhook(EvictionWebhook):
    """It answers no eviction until `may_answer` is set."""

    def __enter__(self):
        self.may_answer = threading.Event()
        return super().__enter__()

    def __exit__(self, *arguments):
        self.may_answer.set()
        super().__exit__(*arguments)

    def review(self, request):
        answer = super().review(request)
        if request["name"] != self._name:
            self.may_answer.wait(30)
        return answer

    def _configuration(self):
        configuration = super()._configuration()
        configuration["webhooks"][0]["timeoutSeconds"] = 30
        return configuration


class CordonWebhook(EvictionWebhook):
    """It refuses the cordon of one node."""

    def __init__(self, box, node):
        super().__init__(box, "", code=403, message="no cordons on Fridays")
        self._node = node

    def review(self, request):
        is_cordon = request["name"] == self._node and request["object"]["spec"].get("unschedulable", False)
        return {"uid": request["uid"], "allowed": not is_cordon, "status": {"code": self.code, "message": self.message}}

    def _consulted(self):
        cordon = {"spec": {"unschedulable": True}}
        try:
            self._box.api.call(
                "PATCH", f"/api/v1/nodes/{self._node}", query={"dryRun": "All"}, body=cordon, content_type=MERGE
            )
        except ApiError as error:
            return "denied the request" in error.message
        return False

    def _configuration(self):
        configuration = super()._configuration()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
        configuration["webhooks"][0] |= {"namespaceSelector": {}, "rules": [rule]}
        return configuration


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps({**review, "request": None, "response": self.server.webhook.review(review["request"])})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())
