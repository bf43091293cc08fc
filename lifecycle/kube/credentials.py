"""What a kubeconfig's user shows to the API server: a token, a client certificate, or both."""

import os
import sys
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lifecycle.kube.kubeconfig import Context, Plugin, content
from lifecycle.model.errors import NodelifeError

REREAD_AFTER = timedelta(minutes=1)  # as client-go does; the kubelet rotates a pod's token
RENEW_AHEAD = timedelta(seconds=10)
PLUGIN_SECONDS = 300  # it may wait for a login in a browser


class Credentials(Struct, frozen=True):
    authorization: str = ""
    certificate_and_key: bytes = b""
    expires_at: datetime | None = None

    def __repr__(self) -> str:
        return "Credentials()"

    @property
    def are_expiring(self) -> bool:
        return self.expires_at is not None and self.expires_at - RENEW_AHEAD <= datetime.now(UTC)


def credentials_of(context: Context) -> Credentials:
    user = context.user
    certificate = content(user.client_certificate_data, user.client_certificate)
    own = Credentials("", certificate and certificate + b"\n" + content(user.client_key_data, user.client_key))
    if user.token or user.token_file:
        expires_at = None if user.token else datetime.now(UTC) + REREAD_AFTER
        token = user.token or Path(user.token_file).read_text()
        return replace(own, authorization=f"Bearer {token.strip()}", expires_at=expires_at)
    if user.auth_provider:
        return replace(own, authorization=_from_auth_provider(context), expires_at=datetime.now(UTC) + REREAD_AFTER)
    if user.plugin:
        issued = _from_plugin(context, user.plugin)
        return replace(issued, certificate_and_key=issued.certificate_and_key or own.certificate_and_key)
    basic = b64encode(f"{user.username}:{user.password}".encode()).decode()
    return replace(own, authorization=f"Basic {basic}") if user.username else own


def _from_auth_provider(context: Context) -> str:
    """The official client knows how to refresh these. It keeps a new token in the provider's entry."""
    from kubernetes import client, config

    document = {
        "clusters": [{"name": "one", "cluster": {"server": context.host}}],
        "users": [{"name": "one", "user": {"auth-provider": context.user.auth_provider}}],
        "contexts": [{"name": "one", "context": {"cluster": "one", "user": "one"}}],
    }
    try:
        config.load_kube_config_from_dict(document, "one", configuration := client.Configuration(), False)
        return str(configuration.api_key["BearerToken"])
    except Exception as error:  # it raises whatever its own libraries do
        raise NodelifeError("the kubeconfig's auth-provider gave no token. Log in again, as for kubectl") from error


class _Status(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Struct):
    status: _Status


def _from_plugin(context: Context, plugin: Plugin) -> Credentials:
    import subprocess

    is_interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec = {"interactive": is_interactive} | (
        {"cluster": _cluster_info(context)} if plugin.provide_cluster_info else {}
    )
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    env = {one.get("name", ""): one.get("value", "") for one in plugin.env or ()}
    try:
        done = subprocess.run(
            [plugin.command, *(plugin.args or ())],
            env={**os.environ, **env, "KUBERNETES_EXEC_INFO": request.decode()},
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if sys.stderr.isatty() else subprocess.PIPE,
            errors="replace",
            timeout=PLUGIN_SECONDS,
        )
        if done.returncode:
            raise ValueError(done.stderr or f"exit status {done.returncode}")
        status = msgspec.json.decode(done.stdout, type=_ExecCredential).status
        if not (status.token or status.client_certificate_data):
            raise ValueError("it printed neither a token nor a certificate")
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        is_late = isinstance(error, subprocess.TimeoutExpired)  # its text has the arguments, which may be secret
        cause = f"no answer in {PLUGIN_SECONDS} s" if is_late else " ".join(str(error).split())[:300].rstrip(".")
        raise NodelifeError(
            f"the kubeconfig's credential plugin has failed: {cause}. Run it by hand to see why"
        ) from None
    pair = status.client_certificate_data and f"{status.client_certificate_data}\n{status.client_key_data}"
    expires_at = status.expiration_timestamp and status.expiration_timestamp.astimezone(UTC)
    return Credentials(status.token and f"Bearer {status.token}", pair.encode(), expires_at)


def _cluster_info(context: Context) -> dict[str, Any]:
    cluster = context.cluster
    own = (one.get("extension") for one in cluster.extensions if one.get("name") == "client.authentication.k8s.io/exec")
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": context.read_authority(),
        "proxy-url": cluster.proxy_url,
        "config": next(own, None),
    }
    return {key: value for key, value in info.items() if value}
