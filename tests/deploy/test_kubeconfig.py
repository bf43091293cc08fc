import sys
from base64 import b64decode

import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError
from nodelife import manifests
from nodelife.sandbox.cluster import Sandbox
from nodelife.waiting import until

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@pytest.fixture
def connect(command, tmp_path):
    def with_printed_kubeconfig(*args):
        done = command("kubeconfig", *args)
        assert done.returncode == 0, done.stderr
        (tmp_path / "printed").write_text(done.stdout)
        return Api.connect(str(tmp_path / "printed"))

    return with_printed_kubeconfig


def user_of(api):
    return api.create(REVIEWS, {}, Json)["status"]["userInfo"]["username"]


def test_it_may_do_what_the_service_does_and_no_more(connect):
    api = connect()
    assert user_of(api) == "system:serviceaccount:nodelife:nodelife"
    assert api.get(paths.NODES, Json)["kind"] == "NodeList"
    with pytest.raises(ApiError, match="403"):
        api.get(paths.SECRETS, Json)


def test_a_plugin_and_a_certificate_file_are_left_behind(own_box, command, tmp_path):
    given = yaml.safe_load(own_box.kubeconfig.read_text())
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": given["users"][0]["user"]}
    plugin = {
        "apiVersion": version,
        "command": sys.executable,
        "args": ["-c", f"import json; print(json.dumps({answer}))"],
    }
    given["users"][0]["user"] = {"exec": plugin}
    given["clusters"][0]["cluster"] = {
        "server": own_box.url,
        "certificate-authority": str(own_box.credentials.certificate),
    }
    (tmp_path / "cloud").write_text(yaml.safe_dump(given))

    done = command("kubeconfig", "--kubeconfig", tmp_path / "cloud")

    printed = yaml.safe_load(done.stdout)
    assert list(printed["users"][0]["user"]) == ["token"]
    assert printed["clusters"][0]["cluster"]["certificate-authority-data"] == own_box.credentials.ca_bundle
    assert own_box.credentials.tokens["admin"] not in done.stdout
    assert "a container cannot reach" in done.stderr


def test_another_address_need_not_be_in_the_certificate(own_box, connect):
    api = connect("--server", own_box.url.replace("127.0.0.1", "localhost"))
    assert "localhost" in api.host
    assert user_of(api).endswith(":nodelife")


class SigningWithRsa(Sandbox):
    """As most clusters do. An RSA signature has no random part, so the same claims give the same token."""

    def _new_credentials(self):
        key = rsa.generate_private_key(65537, 2048)
        self._key = self.folder / "signing.key"
        self._key.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()))
        return super()._new_credentials()

    def _apiserver_flags(self):
        return {"service-account-key-file": self._key, "service-account-signing-key-file": self._key}

    def _controller_manager_flags(self):
        return {"service-account-private-key-file": self._key}


def test_a_token_lasts_until_it_is_revoked_and_never_comes_back(command, tmp_path):
    def printed():
        return yaml.safe_load(command("kubeconfig", KUBECONFIG=box.kubeconfig).stdout)["users"][0]["user"]["token"]

    def is_accepted(token):
        done = box.kubectl(f"--token={token}", "get", "--raw=/api", check=False)
        assert done.returncode == 0 or "Unauthorized" in done.stderr, done.stderr
        return done.returncode == 0

    def replaced_after_deleting(*what):
        box.kubectl("delete", "secret", "--namespace=nodelife", *what)
        token = printed()
        assert is_accepted(token)
        return token

    with SigningWithRsa(tmp_path / "sandbox") as box:
        manifests.install(box.api)
        as_0_1_0_made_it = {
            "metadata": {"name": "nodelife-token", "annotations": {"kubernetes.io/service-account.name": "nodelife"}},
            "type": "kubernetes.io/service-account-token",
        }
        secrets = paths.within(paths.SECRETS, "nodelife")
        box.api.create(secrets, as_0_1_0_made_it, Json)
        oldest = b64decode(until(lambda: box.api.get(f"{secrets}/nodelife-token", Json).get("data"))["token"]).decode()
        first = printed()
        assert printed() == first
        assert is_accepted(oldest)
        second = replaced_after_deleting("nodelife-token")
        third = replaced_after_deleting("nodelife-token", "--cascade=orphan")
        fourth = replaced_after_deleting("--field-selector=type=kubernetes.io/service-account-token")
        last = replaced_after_deleting("nodelife-token")

        revoked = (oldest, first, second, third, fourth)
        until(lambda: not any(map(is_accepted, revoked)), 40, "the revoked tokens to be refused")
        assert is_accepted(last)


def test_it_asks_for_an_install_first(command, without):
    without("serviceaccount", "--namespace=nodelife", "nodelife")
    done = command("kubeconfig")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("Run `nodelife install`\n")


@pytest.mark.parametrize(
    "server", ["", "example.com:6443", "http://example.com", "https://", "https://[", "https://a:b"]
)
def test_a_server_that_is_no_https_url_is_wrong_usage(command, server):
    done = command("kubeconfig", "--server", server)
    assert (done.returncode, done.stderr) == (2, "error: --server must look like https://host:6443\n")
