"""A kubeconfig for the service account that `nodelife install` made. It needs no plugin and no other file."""

from base64 import b64decode, b64encode
from urllib.parse import urlsplit
from uuid import uuid4

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.connection_options import proxy_for
from lifecycle.kube.kubeconfig import Context
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.objects import Object
from nodelife.manifests import wait_until
from nodelife.roles import NAMESPACE, SERVICE_ACCOUNT

SECRET = f"{SERVICE_ACCOUNT}-token"
_SECRETS = paths.within(paths.SECRETS, NAMESPACE)
_LABELS = {names.APP_NAME_LABEL: "nodelife"}
_TOKEN_LABELS = _LABELS | {"app.kubernetes.io/component": "service-token"}


def token(api: Api) -> str:
    """The same token until it is revoked. A requested one would not do: clouds end those within days.

    With an RSA key, a Secret that is made again under its old name gets its old token back. So each token has a
    Secret with a new name, and `SECRET` only owns that one.
    """
    if (account := api.find(f"{paths.NAMESPACES}/{NAMESPACE}/serviceaccounts/{SERVICE_ACCOUNT}", Object)) is None:
        raise NodelifeError(f"{api.host} has no service account {NAMESPACE}/{SERVICE_ACCOUNT}. Run `nodelife install`")
    wanted = {"metadata": {"name": SECRET, "labels": _LABELS, **_owned_by("ServiceAccount", account)}}
    owner = api.find(f"{_SECRETS}/{SECRET}", Object) or api.create(_SECRETS, wanted, Object)
    name = _token_secret(api, owner).name

    def stored() -> str:
        return b64decode(api.get(f"{_SECRETS}/{name}", Json).get("data", {}).get("token", "")).decode()

    wait_until(lambda: bool(stored()), f"the cluster to put a token in the Secret {NAMESPACE}/{name}")
    return stored()


def _token_secret(api: Api, owner: Object) -> Object:
    """Those of an earlier owner are deleted, in case the garbage collector has left them."""
    current = []
    for secret in api.items(_SECRETS, Object, {"labelSelector": ",".join(map("=".join, _TOKEN_LABELS.items()))}):
        if any(one.uid == owner.uid for one in secret.metadata.owner_references):
            current.append(secret)
        else:
            api.delete(f"{_SECRETS}/{secret.name}", uid=secret.uid)
    if current:
        return current[0]
    metadata = {
        "name": f"{SECRET}-{uuid4()}",
        "labels": _TOKEN_LABELS,
        "annotations": {"kubernetes.io/service-account.name": SERVICE_ACCOUNT},
        **_owned_by("Secret", owner),
    }
    return api.create(_SECRETS, {"metadata": metadata, "type": "kubernetes.io/service-account-token"}, Object)


def _owned_by(kind: str, owner: Object) -> Json:
    return {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": owner.name, "uid": owner.uid}]}


def kubeconfig(context: Context, token: str, server: str | None) -> Json:
    """Trusts what the caller's `context` trusts. `server` is another address of the same API server."""
    cluster: Json = {"server": server or context.host}
    if context.cluster.insecure_skip_tls_verify:
        cluster["insecure-skip-tls-verify"] = True
    elif authority := context.read_authority():
        cluster["certificate-authority-data"] = b64encode(authority).decode()
    if not server and (proxy := proxy_for(context)):
        cluster["proxy-url"] = proxy
    if server or context.cluster.tls_server_name:
        # The certificate need not list the other address: it is checked against the name that works for the caller.
        cluster["tls-server-name"] = context.cluster.tls_server_name or urlsplit(context.host).hostname
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "cluster", "cluster": cluster}],
        "users": [{"name": SERVICE_ACCOUNT, "user": {"token": token}}],
        "contexts": [{"name": "nodelife", "context": {"cluster": "cluster", "user": SERVICE_ACCOUNT}}],
        "current-context": "nodelife",
    }
