"""An API server that is known by name, when the name server is slow, dead or changes its mind."""

import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from lifecycle.kube import deadlines, name_lookup
from lifecycle.kube.api import Api
from lifecycle.kube.errors import UnreachableError
from lifecycle.kube.kubeconfig import Cluster, Context
from nodelife.local.processes import LOOPBACK
from nodelife.sandbox.credentials import Credentials
from nodelife.waiting import until
from tests.nodes import namespaces

# As in a container whose API server is in `extra_hosts`. The socket is a name server that never answers.
WITH_A_SILENT_NAME_SERVER = """
import os, socket, subprocess, sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from lifecycle.kube.api import Api
from lifecycle.kube.errors import ApiError
from lifecycle.kube.kubeconfig import Cluster, Context
from tests.nodes import namespaces

namespaces.prepare(hidden=[])
for name, text in (("hosts", "127.0.0.1 api.test"), ("resolv.conf", "nameserver 127.0.0.1")):
    Path(sys.argv[1], name).write_text(text + "\\n")
    subprocess.run(["mount", "--bind", Path(sys.argv[1], name), f"/etc/{name}"], check=True)
name_server = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
name_server.bind(("127.0.0.1", 53))
server = ThreadingHTTPServer(("127.0.0.1", 80), BaseHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for cluster in (Cluster("http://api.test"), Cluster("http://behind.test", proxy_url="http://api.test")):
    for ask in (lambda api: api.call("GET", "/"), lambda api: api.watch("/", "1")):
        try:
            ask(Api(Context(cluster)))
        except ApiError as error:
            print(error.code, flush=True)
try:
    print(name_server.recv(512), flush=True)
finally:
    os._exit(0)
"""


def test_a_name_from_the_hosts_file_waits_for_no_name_server(tmp_path):
    if obstacle := namespaces.obstacle(["ip", "mount"], "iproute2 mount util-linux"):
        pytest.skip(obstacle)
    program = [*namespaces.UNSHARE, sys.executable, "-c", WITH_A_SILENT_NAME_SERVER, tmp_path]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["501"] * 4, done.stderr


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(LOOPBACK)))
        self.end_headers()
        self.wfile.write(self.connection.getsockname()[0].encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    servers = []

    def on(address, port=0, tls=None):
        servers.append(server := ThreadingHTTPServer((address, port), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return server.server_address[1]

    yield on
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def dns(monkeypatch):
    """Answers for api.test with `address`, while `is_up` is set."""
    dns, real = SimpleNamespace(address=LOOPBACK, is_up=threading.Event(), questions=0), socket.getaddrinfo

    def answer(name, *args, **options):
        if name == "api.test":
            dns.questions += 1
            dns.is_up.wait()
            if (name := dns.address) is None:
                raise socket.gaierror("no such name")
        return real(name, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", answer)
    monkeypatch.setattr(name_lookup, "FRESH_SECONDS", 0)
    dns.is_up.set()
    yield dns
    dns.is_up.set()


def test_a_server_that_moves_is_followed_and_its_last_address_outlasts_the_name_server(serve, dns):
    api = Api(Context(Cluster(f"http://api.test:{serve('127.0.0.2', serve(LOOPBACK))}")))
    assert api.call("GET", "/") == LOOPBACK.encode()
    dns.address = "127.0.0.2"
    until(lambda: api.call("GET", "/") == b"127.0.0.2")
    dns.address = None
    assert api.call("GET", "/") == b"127.0.0.2"
    dns.is_up.clear()
    before = dns.questions
    assert [api.call("GET", "/") for _ in range(5)] == [b"127.0.0.2"] * 5
    assert dns.questions <= before + 1


def test_a_first_look_up_ends_at_the_deadline_or_says_why_it_failed(serve, dns):
    api = Api(Context(Cluster(f"http://api.test:{serve(LOOPBACK)}")))
    dns.is_up.clear()
    with deadlines.within(0.2), pytest.raises(UnreachableError, match=r"cannot look up api\.test: timed out"):
        api.call("GET", "/")
    dns.address = None
    dns.is_up.set()
    with pytest.raises(UnreachableError, match="no such name"):
        api.watch("/", "1")
    dns.address = LOOPBACK
    assert api.call("GET", "/")


def test_a_proxy_over_tls_is_checked_against_the_systems_authorities(serve, tmp_path, monkeypatch):
    own, tls = Credentials(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(own.certificate, own.key)
    context = Context(Cluster("http://behind.test", proxy_url=f"https://{LOOPBACK}:{serve(LOOPBACK, tls=tls)}"))
    with pytest.raises(UnreachableError, match="certificate"):
        Api(context).call("GET", "/")
    monkeypatch.setenv("SSL_CERT_FILE", str(own.certificate))
    assert Api(context).call("GET", "/") == LOOPBACK.encode()
