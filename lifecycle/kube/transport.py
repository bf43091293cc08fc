"""Connections to an API server: whom they trust, and which proxy they go through."""

import ipaddress
import os
import socket
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from lifecycle.kube import deadlines
from lifecycle.kube.kubeconfig import Context

CONNECTIONS = 64


def pool_for(context: Context, certificate_and_key: bytes) -> urllib3.PoolManager:
    cluster = context.cluster
    keepalive = (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options: dict[str, Any] = {
        "retries": False,
        "maxsize": CONNECTIONS,
        "socket_options": [*urllib3.connection.HTTPConnection.default_socket_options, keepalive],
    }
    if context.host.startswith("https:"):
        tls = _tls(context, certificate_and_key)
        options |= {
            "ssl_context": tls,
            "cert_reqs": tls.verify_mode,
            "server_hostname": cluster.tls_server_name or None,
        }
    if not (proxy := proxy_for(context)):
        return deadlines.enforced(urllib3.PoolManager(**options))
    if proxy.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager

        return deadlines.enforced(SOCKSProxyManager(proxy, **options))
    login = urllib3.make_headers(
        proxy_basic_auth=unquote(auth) if (auth := urllib3.util.parse_url(proxy).auth) else None
    )
    return deadlines.enforced(urllib3.ProxyManager(proxy, proxy_headers=login, **options))


def _tls(context: Context, certificate_and_key: bytes) -> ssl.SSLContext:
    """Checks as Go does. Python's default is stricter, and refuses the authorities of many older clusters."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if context.cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif authority := context.read_authority():
        tls.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    else:
        tls.load_default_certs()
    if certificate_and_key:
        from tempfile import NamedTemporaryFile

        with NamedTemporaryFile(buffering=0) as file:  # OpenSSL reads these only from a file
            file.write(certificate_and_key)
            tls.load_cert_chain(file.name)
    return tls


def proxy_for(context: Context) -> str:
    """The kubeconfig's, else the environment's by Go's rules."""
    if context.cluster.proxy_url:
        return context.cluster.proxy_url
    server = urlsplit(context.host)
    proxy, exempt = (
        os.environ.get(name.upper()) or os.environ.get(name, "") for name in (f"{server.scheme}_proxy", "no_proxy")
    )
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    entries = ["localhost", "127.0.0.0/8", "::1", *exempt.lower().split(",")]
    if not proxy or any(_covers(entry.strip().removesuffix(f":{port}"), host) for entry in entries):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return entry in ("*", host) or (bool(entry) and host.endswith("." + entry.lstrip("*.")))
