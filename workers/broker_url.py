"""Reading NODELIFE_BROKER_URL."""

from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from lifecycle.model.errors import UsageError

_PORTS = {"redis": 6379, "rediss": 6379, "sentinel": 26379}
_CHECKED = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}  # kombu's default is to check nothing


class BrokerUrl(NamedTuple):
    url: str  # for Celery
    address: str  # without the password
    transport_options: dict[str, Any]


def read_broker_url(text: str) -> BrokerUrl:
    is_sentinel = text.startswith("sentinel://")
    servers = [_server(one.strip()) for one in text.split(";")] if is_sentinel else [_server(text)]
    query = {name: value for server in servers for name, value in parse_qsl(server.query)}
    address = ";".join(f"{one.scheme}://{one.hostname}:{one.port or _PORTS[one.scheme]}" for one in servers)
    if not is_sentinel:
        defaults = _CHECKED if servers[0].scheme == "rediss" and query.get("ssl_cert_reqs") != "none" else {}
        return BrokerUrl(servers[0]._replace(query=urlencode(defaults | query)).geturl(), address, {})
    if "master_name" not in query:
        raise UsageError("NODELIFE_BROKER_URL names Sentinels, so it must end in ?master_name=NAME")
    to_sentinels = {"password": query.get("sentinel_password"), "socket_timeout": 1}
    options = {"master_name": query["master_name"], "sentinel_kwargs": to_sentinels}
    return BrokerUrl(";".join(one._replace(query="").geturl() for one in servers), address, options)


def _server(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in _PORTS and parts.hostname and parts.port != 0 and not parts.path.strip("/0123456789"):
            return parts
    except ValueError:
        pass
    raise UsageError("NODELIFE_BROKER_URL must look like redis://:password@host:6379/0")
