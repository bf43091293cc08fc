"""Finding the cluster and the user, as kubectl does. The official client is too slow to import for every command."""

import os
from base64 import b64decode
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct, field

from lifecycle.model.errors import NodelifeError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Cluster(Struct, frozen=True, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[dict[str, Any], ...] = ()


class Plugin(Struct, frozen=True, rename="camel"):
    api_version: str
    command: str
    args: list[str] | None = None
    env: list[dict[str, str]] | None = None
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(Struct, frozen=True, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    plugin: Plugin | None = field(default=None, name="exec")
    auth_provider: dict[str, Any] | None = None


class Context(Struct, frozen=True):
    """Paths in it are absolute."""

    cluster: Cluster
    user: User = User()
    name: str = ""

    def __repr__(self) -> str:
        return f"Context({self.name!r})"  # it holds credentials

    @property
    def host(self) -> str:
        return self.cluster.server.rstrip("/")

    def read_authority(self) -> bytes:
        return content(self.cluster.certificate_authority_data, self.cluster.certificate_authority)


def content(data: str, path: str) -> bytes:
    return b64decode(data) if data else Path(path).read_bytes() if path else b""


def load_context(kubeconfig: str | None, name: str | None) -> Context:
    """Read the named file, else KUBECONFIG, else the default file, else the pod's service account."""
    given, default = kubeconfig or os.environ.get("KUBECONFIG"), Path.home() / ".kube" / "config"
    if not given and not default.exists() and "KUBERNETES_SERVICE_HOST" in os.environ:
        return _in_cluster()
    files = [Path(one).expanduser().absolute() for one in (given or str(default)).split(os.pathsep) if one]
    try:
        if not (present := [file for file in files if file.exists()]):
            raise ValueError("there is no such file")
        return context_in([(yaml.load(file.read_bytes(), yaml.CSafeLoader), file.parent) for file in present], name)
    except (OSError, yaml.YAMLError, ValueError) as error:
        # A YAML error quotes the file, which holds credentials.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else str(error).rstrip(".")
        raise NodelifeError(
            f"cannot use the kubeconfig {given or default}: {cause}. Set KUBECONFIG, --kubeconfig or --context"
        ) from error


def bracketed(host: str) -> str:
    """As an IPv6 address stands in a URL."""
    return f"[{host}]" if ":" in host else host


def _in_cluster() -> Context:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://{bracketed(host)}:{port}"
    return Context(Cluster(server, str(SERVICE_ACCOUNT / "ca.crt")), User(token_file=str(SERVICE_ACCOUNT / "token")))


class _File(Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[dict[str, Any]] | None = None
    clusters: list[dict[str, Any]] | None = None
    users: list[dict[str, Any]] | None = None


def context_in(documents: list[tuple[Any, Path]], name: str | None = None) -> Context:
    """Each document comes with its folder. The first to have a name wins. Raises ValueError."""
    files = [(msgspec.convert(document or {}, _File), folder) for document, folder in documents]

    def entry(kind: str, wanted: object) -> dict[str, Any]:
        for file, folder in files:
            for one in getattr(file, f"{kind}s") or ():
                if one.get("name") == wanted:
                    return _with_absolute_paths(msgspec.convert(one.get(kind) or {}, dict[str, Any]), folder)
        if kind == "user":  # as behind `kubectl proxy`
            return {}
        raise ValueError(f"it has no {kind} named {wanted}")

    if not (name := name or next((file.current_context for file, _ in files if file.current_context), "")):
        raise ValueError("it has no current-context")
    context = entry("context", name)
    user = entry("user", context.get("user"))
    return msgspec.convert({"name": name, "cluster": entry("cluster", context.get("cluster")), "user": user}, Context)


def _with_absolute_paths(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    given = {key: value for key, value in entry.items() if value is not None}
    for key in given.keys() & {"certificate-authority", "client-certificate", "client-key", "tokenFile"}:
        given[key] = given[key] and str(folder / str(given[key]))
    if isinstance(plugin := given.get("exec"), dict) and os.sep in (command := str(plugin.get("command"))):
        given["exec"] = plugin | {"command": str(folder / command)}
    return given
