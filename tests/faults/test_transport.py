"""What the connection to an API server does when the other end misbehaves."""

import base64
import gzip
import os
import resource
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lifecycle.kube import deadlines
from lifecycle.kube.api import Api
from lifecycle.kube.errors import ApiError, UnreachableError
from lifecycle.kube.kubeconfig import Cluster, Context, User
from lifecycle.kube.server_clock import ServerClock
from lifecycle.kube.transport import Transport
from lifecycle.model.errors import NodelifeError
from nodelife.local.processes import LOOPBACK
from nodelife.waiting import until

WHOLE = gzip.compress(b"{}" * 99)
GZIPPED = {"/whole": WHOLE, "/short": WHOLE[:-9], "/garbled": WHOLE[:10] + b"\xff" * 9}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, path := self.path.partition("?")[0], body))
        if path == "/hang":
            self.server.is_over.wait()
        if path in ("/drop", "/hang"):
            self.close_connection = True
            return
        if path in GZIPPED:
            self.send_response(200)
            self.send_header("Content-Length", str(len(GZIPPED[path])))
            self.end_headers()
            self.wfile.write(GZIPPED[path])
            return
        if "Proxy-Authorization" in self.headers:
            self.server.login, path = base64.b64decode(self.headers["Proxy-Authorization"].split()[1]).decode(), "/"
        self.send_response(429 if path == "/busy" else 200)
        self.send_header("Retry-After", "7")
        self.send_header("Content-Length", "2" if path in ("/", "/busy") else "1000")
        self.end_headers()
        self.wfile.write(b"{}")
        if path == "/silent":
            self.server.is_over.wait()
        self.close_connection = path == "/cut"

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        server.seen, server.is_over = [], threading.Event()
        server.context = Context(Cluster(f"http://{LOOPBACK}:{server.server_address[1]}"))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.is_over.set()
        server.shutdown()


def test_a_write_is_not_sent_again_when_a_kept_connection_dies(server):
    api = Api(server.context)
    api.call("GET", "/")
    with pytest.raises(UnreachableError, match="the connection broke"):
        api.call("POST", "/drop", body=1)
    assert server.seen == [("GET", "/", b""), ("POST", "/drop", b"1")]


def test_nothing_of_one_call_stays_for_the_next(server):
    api = Api(server.context)
    calls = [("POST", 1), ("DELETE", None), ("POST", 2), ("GET", None)]
    assert [api.call(method, "/", body=body) for method, body in calls] == [b"{}"] * 4
    assert server.seen == [("POST", "/", b"1"), ("DELETE", "/", b""), ("POST", "/", b"2"), ("GET", "/", b"")]


@pytest.mark.parametrize("ask", [lambda api, path: api.call("GET", path), lambda api, path: list(api.watch(path, "1"))])
def test_half_an_answer_is_none_and_a_refusal_says_how_long_to_wait(server, ask):
    with pytest.raises(UnreachableError):
        ask(Api(server.context), "/cut")
    with pytest.raises(ApiError) as raised:
        ask(Api(server.context), "/busy")
    assert (raised.value.code, raised.value.retry_after) == (429, 7)


@pytest.mark.parametrize("path", ["/hang", "/silent"])
def test_a_watch_that_falls_silent_is_cut_off(server, path):
    with pytest.raises(UnreachableError, match="timed out"):
        list(Transport(server.context, b"", ServerClock()).stream(path, [], 0.2))


def test_ctrl_c_ends_a_call_that_hangs(server):
    program = f"""
from lifecycle.kube.api import Api
from lifecycle.kube.kubeconfig import Cluster, Context
try:
    Api(Context(Cluster({server.context.host!r}))).call("GET", "/hang")
except KeyboardInterrupt:
    raise SystemExit(130)
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        until(lambda: server.seen)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=10)[1], process.returncode) == (b"", 130)


def test_a_token_cannot_add_a_header_and_a_server_cannot_be_a_file(server):
    with pytest.raises(NodelifeError, match="line break"):
        Api(Context(server.context.cluster, User(token="a\r\nImpersonate-User: b")))
    with pytest.raises(UnreachableError):
        Api(Context(Cluster(f"file://{__file__}"))).call("GET", "")


@pytest.mark.parametrize(
    "ask", [lambda api, path: api.call("GET", path), lambda api, path: b"".join(api.stream(path, {}))]
)
def test_a_compressed_answer_is_whole_or_an_error(server, ask):
    assert ask(Api(server.context), "/whole") == b"{}" * 99
    for path in ("/short", "/garbled"):
        with pytest.raises(UnreachableError, match="damaged"):
            ask(Api(server.context), path)


def test_a_deadline_ends_a_stream(server):
    with deadlines.within(0.2), pytest.raises(UnreachableError, match="timed out"):
        list(Api(server.context).stream("/silent", {}, seconds=600))


def test_a_watch_with_a_high_descriptor_waits_and_does_not_spin(server):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    transport = Transport(server.context, b"", ServerClock())
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1024):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        transport._aim(curl := transport._new_handle(), "/silent", [])
        steps = []
        with pytest.raises(UnreachableError):
            steps.extend(transport._steps(curl, 0.5))
    assert len(steps) < 50


@pytest.mark.parametrize(("typed", "sent"), [("se@c ret", "se@c ret"), ("s%40%25é:x", "s@%é:x")])
def test_a_proxys_password_is_sent_and_never_shown(server, typed, sent):
    def through(address):
        return Api(Context(Cluster(f"http://{LOOPBACK}:1", proxy_url=f"http://me:{typed}@{address}")))

    through(f"{LOOPBACK}:{server.server_address[1]}").call("GET", "/")
    assert server.login == f"me:{sent}"
    for address, kind in (
        (f"{LOOPBACK}:port", NodelifeError),
        (f"{LOOPBACK}:1", UnreachableError),
        ("", UnreachableError),
    ):
        with pytest.raises(kind) as raised:
            through(address).call("GET", "/")
        assert raised.type is kind
        assert typed not in str(raised.value)
