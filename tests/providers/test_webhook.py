import base64
import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lifecycle.model.provider import Outcome, Target
from lifecycle.providers import guard
from tests.providers.asking import ask, intent, provider

TARGET = Target("n1", "uid-1", "metal://n1", "boot-1")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.calls.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.may_answer.wait(10)
        if self.server.code:
            self.send_response(self.server.code)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.code, server.may_answer = [], 200, threading.Event()
        server.may_answer.set()
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def test_posts_the_request_with_the_same_key_on_every_repeat(server):
    hook = provider(None, webhook={"url": f"http://{server.host}/hook?a=1"})
    for _ in range(2):
        hook.call(ask(TARGET, "terminate", replace=False, key="k-1"))

    assert [(path, headers["Idempotency-Key"]) for path, headers, _ in server.calls] == [("/hook?a=1", "k-1")] * 2
    assert "X-Nodelife-Signature" not in server.calls[0][1]
    assert json.loads(server.calls[0][2]) == {
        "action": "terminate",
        "replace": False,
        "operation": "op-1",
        "group": "workers",
        "node": {"name": "n1", "uid": "uid-1", "providerID": "metal://n1", "bootID": "boot-1"},
    }


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        *((code, Outcome.DONE) for code in (200, 204)),
        (202, Outcome.WORKING),
        *((code, Outcome.RETRY) for code in (408, 429, 500, 503, None)),
        *((code, Outcome.FAILED) for code in (201, 302, 307, 400, 401, 404, 409)),
    ],
)
def test_each_answer_takes_one_call_and_shows_nothing_of_the_url_but_its_host(server, code, outcome):
    server.code = code
    answer = provider(None, webhook={"url": f"http://me:hush@{server.host}/hush?token=hush"}).call(ask(TARGET))

    assert (answer.outcome, len(server.calls)) == (outcome, 1)
    assert server.host in answer.message
    assert "hush" not in answer.message


def test_a_password_in_the_url_is_sent_as_basic_auth(server):
    provider(None, webhook={"url": f"http://me:p%40ss@{server.host}/"}).call(ask(TARGET))
    assert server.calls[0][1]["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()


def test_a_failed_handshake_is_retried(server):
    answer = provider(None, webhook={"url": f"https://{server.host}/hush"}).call(ask(TARGET))
    assert answer.outcome is Outcome.RETRY
    assert answer.message == f"webhook: no answer from {server.host}: the TLS handshake failed"


def test_a_silent_endpoint_is_given_up_on_in_time(server, monkeypatch):
    monkeypatch.setattr(guard, "LIMIT_SECONDS", 0.2)
    server.may_answer.clear()
    answer = provider(None, webhook={"url": f"http://{server.host}/"}).call(ask(TARGET))
    assert (answer.outcome, answer.message) == (Outcome.RETRY, f"webhook: no answer from {server.host}: it timed out")


def test_a_malformed_url_is_a_problem_that_does_not_quote_it():
    problem = provider(None, webhook={"url": "http://127.0.0.1:hush/"}).check(None)
    assert problem == "webhook: spec.provider.webhook.url is not a valid URL"


def test_signs_the_body_and_the_time(server, service_api, add_secret):
    hook = provider(service_api, webhook={"url": f"http://{server.host}/", "secretRef": add_secret(b"s3cret\n")})
    assert hook.check(intent(TARGET)) == ""
    assert server.calls == []
    hook.call(ask(TARGET))

    ((_, headers, body),) = server.calls
    at = headers["X-Nodelife-Timestamp"]
    assert abs(int(at) - time.time()) < 30
    for header, message in (("X-Nodelife-Signature", body), ("X-Nodelife-Timed-Signature", f"{at}.".encode() + body)):
        assert headers[header] == "sha256=" + hmac.new(b"s3cret", message, hashlib.sha256).hexdigest()


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"name": "absent"}, "Secret nodelife/absent does not exist"),
        ({"key": "other"}, "has nothing under the key other"),
        ({"namespace": "kube-system"}, "Grant that permission"),
    ],
)
def test_nothing_is_sent_unsigned_when_the_secret_cannot_be_read(server, service_api, add_secret, change, problem):
    hook = provider(service_api, webhook={"url": f"http://{server.host}/", "secretRef": add_secret(b"x") | change})

    assert problem in hook.check(None)
    assert problem in hook.call(ask(TARGET)).message
    assert server.calls == []
