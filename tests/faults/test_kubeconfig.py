"""Kubeconfigs as kubectl reads them."""

import base64
import json
import os
import subprocess

import pytest

from lifecycle.kube import credentials
from lifecycle.kube.api import Api
from lifecycle.kube.connection_options import proxy_for
from lifecycle.kube.kubeconfig import Cluster, Context, Plugin, User, load_context
from lifecycle.kube.users import user_name
from lifecycle.model.errors import NodelifeError
from nodelife.local.processes import LOOPBACK
from nodelife.sandbox.cluster import Sandbox

VERSION = "client.authentication.k8s.io/v1"


def write(path, **parts):
    path.parent.mkdir(exist_ok=True)
    named = {f"{kind}s": [{"name": "a", kind: parts[kind]}] for kind in ("cluster", "user", "context") if kind in parts}
    path.write_text(json.dumps(named | {"current-context": "a"}))
    return str(path)


class TrustsCertificates(Sandbox):
    def _apiserver_flags(self):
        return {"client-ca-file": self.folder.parent / "carol.crt"}


@pytest.fixture(scope="module")
def carols(tmp_path_factory):
    folder = tmp_path_factory.mktemp("carol")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=carol -keyout carol.key -out carol.crt"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    with TrustsCertificates(folder / "box") as box:
        yield box, folder


@pytest.mark.parametrize("how", ["files", "data", "plugin", "tokenFile", "auth-provider"])
def test_each_kind_of_credential_with_paths_relative_to_its_own_file(carols, tmp_path, how):
    box, folder = carols
    certificate, key = ((folder / f"carol.{part}").read_text() for part in ("crt", "key"))
    status = {"clientCertificateData": certificate, "clientKeyData": key, "expirationTimestamp": "2020-01-01T00:00:00Z"}
    (folder / "plugin").write_text(f"#!/bin/sh\ncat <<'END'\n{json.dumps({'status': status})}\nEND\n")
    (folder / "plugin").chmod(0o755)
    (folder / "token").write_text(box.credentials.tokens["bob"] + "\n")
    encoded = [base64.b64encode(one.encode()).decode() for one in (certificate, key)]
    users = {
        "files": {"client-certificate": "carol.crt", "client-key": "carol.key"},
        "data": {"client-certificate-data": encoded[0], "client-key-data": encoded[1]},
        "plugin": {"exec": {"apiVersion": VERSION, "command": "./plugin", "args": None, "env": None}},
        "tokenFile": {"tokenFile": "token"},
        "auth-provider": {"auth-provider": {"name": "gcp", "config": {"access-token": box.credentials.tokens["bob"]}}},
    }
    cluster = {"server": box.url, "certificate-authority": str(box.credentials.certificate)}
    files = [
        str(tmp_path / "missing"),
        write(tmp_path / "first", cluster=cluster, context={"cluster": "a", "user": "a"}),
        write(folder / "second", cluster={"server": "https://127.0.0.1:1"}, user=users[how]),
    ]
    assert user_name(Api.connect(os.pathsep.join(files))) == (
        "bob" if how in ("tokenFile", "auth-provider") else "carol"
    )


@pytest.mark.parametrize(
    ("cluster", "complaint"),
    [({"certificate-authority": "carol.crt"}, "certificate problem"), ({"tls-server-name": "other"}, "name matches")],
)
def test_a_server_that_is_not_the_one_named_is_refused(carols, cluster, complaint):
    box, folder = carols
    trusted = {"server": box.url, "certificate-authority": str(box.credentials.certificate)}
    path = write(folder / "wrong", cluster=trusted | cluster, context={"cluster": "a"})
    with pytest.raises(NodelifeError, match=complaint):
        user_name(Api.connect(path))


def test_only_the_kubeconfigs_authority_is_trusted_if_it_has_one(carols, monkeypatch):
    box, folder = carols
    monkeypatch.setenv("SSL_CERT_FILE", str(box.credentials.certificate))
    user = User(token=box.credentials.tokens["bob"])
    assert user_name(Api(Context(Cluster(box.url), user))) == "bob"
    with pytest.raises(NodelifeError, match="certificate"):
        user_name(Api(Context(Cluster(box.url, str(folder / "carol.crt")), user)))


def test_a_certificate_is_checked_against_the_tls_server_name(carols):
    box, _ = carols
    url = box.url.replace(LOOPBACK, "localhost")  # a name that its certificate lacks
    cluster = Cluster(url, str(box.credentials.certificate), tls_server_name=LOOPBACK)
    assert user_name(Api(Context(cluster, User(token=box.credentials.tokens["bob"])))) == "bob"


def test_a_key_that_cannot_be_read_is_not_taken_for_an_outage(carols):
    box, folder = carols
    user = User(client_certificate=str(folder / "carol.crt"), client_key=str(box.credentials.key))
    with pytest.raises(NodelifeError, match="cannot use the credentials"):
        user_name(Api(Context(Cluster(box.url, str(box.credentials.certificate)), user)))


def test_a_user_without_an_entry_is_anonymous(tmp_path):
    path = write(tmp_path / "config", cluster={"server": "http://127.0.0.1:1"}, context={"cluster": "a", "user": "b"})
    assert load_context(path, None).user == User()


def test_a_plugin_that_hangs_is_not_quoted(monkeypatch):
    monkeypatch.setattr(credentials, "PLUGIN_SECONDS", 0.1)
    user = User(plugin=Plugin(VERSION, "sh", ["-c", "exec sleep 5", "hush"]))
    with pytest.raises(NodelifeError, match="no answer in") as raised:
        credentials.credentials_of(Context(Cluster("https://127.0.0.1:1"), user))
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("host", "exempt", "is_proxied"),
    [
        ("api.example.com", "", True),
        ("api.example.com", "other.com, .example.com", False),
        ("api.example.com", "ample.com", True),
        ("api.example.com:6443", "example.com:6443", False),
        ("10.1.2.3", "10.0.0.0/8", False),
        ("127.0.0.1", "", False),
    ],
)
def test_the_environments_proxy(monkeypatch, host, exempt, is_proxied):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(Context(Cluster(f"https://{host}"))) == ("http://127.0.0.1:1" if is_proxied else "")
