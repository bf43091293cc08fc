"""Kubeconfigs with plugins and proxies, and a server that asks us to wait."""

import json
import select
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer
from types import SimpleNamespace
from uuid import uuid4

import pytest

from lifecycle.kube.api import Api
from lifecycle.kube.errors import ApiError
from lifecycle.kube.nodes import cluster_id
from lifecycle.model.errors import NodelifeError
from lifecycle.store.database import Store
from nodelife.local.processes import LOOPBACK
from workers.vitals import Part
from workers.watcher.nodes import NodeStream
from workers.watcher.reader import Reader


def kubeconfig(world, path, *, user=None, **cluster):
    config = json.loads(world.box.kubeconfig_for("alice").read_text())
    config["clusters"][0]["cluster"] |= cluster
    config["users"][0]["user"] = user or config["users"][0]["user"]
    path.write_text(json.dumps(config))
    return str(path)


def test_a_credential_plugin_that_fails_once_is_asked_again(world, tmp_path):
    def answer(token):
        status = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        said.write_text(json.dumps(status))

    said, version = tmp_path / "credential", "client.authentication.k8s.io/v1"
    plugin = {"exec": {"apiVersion": version, "command": "cat", "args": [str(said)]}}
    path = kubeconfig(world, tmp_path / "kubeconfig", user=plugin)
    with pytest.raises(NodelifeError, match=r"credential plugin has failed: .*No such file"):
        Api.connect(path)

    answer("expired")
    api = Api.connect(path)
    said.unlink()
    with pytest.raises(NodelifeError, match="credential plugin has failed"):
        cluster_id(api)
    answer(world.box.credentials.tokens["alice"])
    with pytest.raises(ApiError, match="401"):
        cluster_id(api)
    assert cluster_id(api) == cluster_id(world.api)


class Socks5(BaseRequestHandler):
    """It connects only to loopback."""

    def handle(self):
        client = self.request
        client.recv(256)
        client.sendall(b"\5\0")
        port = int.from_bytes(client.recv(256)[-2:])
        self.server.ports.append(port)
        with socket.create_connection((LOOPBACK, port)) as server:
            client.sendall(b"\5\0\0\1" + bytes(6))
            while data := (sender := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                (server if sender is client else client).sendall(data)


def test_a_socks_proxy_is_used_and_handed_on_to_the_service(world, tmp_path):
    with ThreadingTCPServer((LOOPBACK, 0), Socks5) as proxy:
        proxy.ports, url = [], f"socks5://{LOOPBACK}:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        env = {key: value for key, value in world.stage.env.items() if key.lower() != "no_proxy"}
        env["KUBECONFIG"] = kubeconfig(world, tmp_path / "kubeconfig", **{"proxy-url": url})
        done = world.nodelife("kubeconfig", env=env)
        proxy.shutdown()
    assert (url in done.stdout, bool(proxy.ports)) == (True, True), done.stderr


@pytest.mark.parametrize(
    "refusal",
    [
        ApiError("GET", "/", 429, b"slow down", 7),
        ApiError("WATCH", "/", None, b'{"code": 429, "details": {"retryAfterSeconds": 7}}', None),
    ],
)
def test_a_watch_waits_for_as_long_as_the_server_asks(world, refusal):
    def refuse(*_):
        raise refusal

    waits = []
    stop = SimpleNamespace(is_set=lambda: len(waits) == 2, wait=waits.append)
    service = SimpleNamespace(api=SimpleNamespace(get=refuse), store=Store(world.stage.engine, world.name))
    Reader(service, NodeStream(), str(uuid4()), stop, Part()).run()
    world.stage.query("DELETE FROM streams WHERE cluster = %s", world.name)
    assert waits == [7, 7]
