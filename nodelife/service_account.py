"""A kubeconfig for the service account that `nodelife install` made. It needs no plugin and no other file."""

from base64 import b64decode, b64encode
from urllib.parse import urlsplit

from lifecycle.kube import paths
from lifecycle.kube.api import APPLY, Api, Json
from lifecycle.kube.connection_options import proxy_for
from lifecycle.kube.kubeconfig import Context
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.objects import Object
from nodelife.manifests import path_of, wait_until
from nodelife.roles import NAMESPACE, SERVICE_ACCOUNT

SECRET = f"{SERVICE_ACCOUNT}-token"


def token(api: Api) -> str:
    """The same token until `SECRET` is deleted. A requested one would not do: clouds end those within days.

    With an RSA key, a Secret that is made again under its old name gets its old token back. So each token has a
    Secret with a name of its own, and `SECRET` only owns it.
    """
    if (account := api.find(f"{paths.NAMESPACES}/{NAMESPACE}/serviceaccounts/{SERVICE_ACCOUNT}", Object)) is None:
        raise NodelifeError(f"{api.host} has no service account {NAMESPACE}/{SERVICE_ACCOUNT}. Run `nodelife install`")
    owner = _secret(SECRET, "ServiceAccount", account)
    found = api.find(path_of(owner), Object) or api.patch(path_of(owner), owner, Object, content_type=APPLY)
    secret = _secret(f"{SECRET}-{found.uid}", "Secret", found)
    secret["type"] = "kubernetes.io/service-account-token"
    secret["metadata"]["annotations"] = {"kubernetes.io/service-account.name": SERVICE_ACCOUNT}
    name = api.patch(path_of(secret), secret, Object, content_type=APPLY).name

    def stored() -> str:
        return b64decode(api.get(path_of(secret), Json).get("data", {}).get("token", "")).decode()

    wait_until(lambda: bool(stored()), f"the cluster to put a token in the Secret {NAMESPACE}/{name}")
    return stored()


def _secret(name: str, owner_kind: str, owner: Object) -> Json:
    metadata = {
        "name": name,
        "namespace": NAMESPACE,
        "labels": {names.APP_NAME_LABEL: "nodelife"},
        "ownerReferences": [{"apiVersion": "v1", "kind": owner_kind, "name": owner.name, "uid": owner.uid}],
    }
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}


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
