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
    """The same token until its Secret is deleted. A requested one would not do: clouds end those within days."""
    if api.find(f"{paths.NAMESPACES}/{NAMESPACE}/serviceaccounts/{SERVICE_ACCOUNT}", Object) is None:
        raise NodelifeError(f"{api.host} has no service account {NAMESPACE}/{SERVICE_ACCOUNT}. Run `nodelife install`")
    metadata = {
        "name": SECRET,
        "namespace": NAMESPACE,
        "labels": {names.APP_NAME_LABEL: "nodelife"},
        "annotations": {"kubernetes.io/service-account.name": SERVICE_ACCOUNT},
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"}
    api.patch(path_of(secret), secret, Object, content_type=APPLY)

    def stored() -> str:
        return b64decode(api.get(path_of(secret), Json).get("data", {}).get("token", "")).decode()

    wait_until(lambda: bool(stored()), f"the cluster to put a token in the Secret {NAMESPACE}/{SECRET}")
    return stored()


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
