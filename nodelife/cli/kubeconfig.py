"""`nodelife kubeconfig`."""

import re
from typing import Annotated
from urllib.parse import urlsplit

import yaml

from lifecycle.model.errors import UsageError
from nodelife import service_account
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.parameters import Option

Server = Annotated[str | None, Option(help="The API server's address as containers see it, if it differs.")]

_HTTPS_URL = re.compile(r"https://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/\S*)?")
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|::1|0\.0\.0\.0")


def kubeconfig(server: Server = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Print a kubeconfig with only the permissions that the service needs. It holds a token that does not expire."""
    if server is not None and not _HTTPS_URL.fullmatch(server):
        raise UsageError("--server must look like https://host:6443")
    api = cluster(kubeconfig, context)
    own = service_account.kubeconfig(api.context, service_account.token(api), server)
    print(yaml.safe_dump(own, sort_keys=False), end="")
    address = server or api.host
    if _LOOPBACK.fullmatch(urlsplit(address).hostname or ""):
        say(f"warning: a container cannot reach {address}. Name an address that it can with --server", error=True)
