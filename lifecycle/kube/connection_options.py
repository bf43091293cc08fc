"""What libcurl is told about an API server: whom to trust, who we are, and which proxy to go through."""

import ipaddress
import os
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import pycurl

from lifecycle.kube.kubeconfig import Context, bracketed
from lifecycle.kube.name_lookup import NameLookup

Options = dict[int, object]  # None takes a default away

_ALWAYS: Options = {
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,  # a kubeconfig may come from a Secret
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.NOSIGNAL: True,
    pycurl.PATH_AS_IS: True,
    pycurl.TCP_KEEPALIVE: True,
    pycurl.NOPROXY: "",  # `proxy_for` has read the environment, by Go's rules
}


class Route(NamedTuple):
    url: str
    headers: list[str]
    options: Options
    lookup: NameLookup | None  # of the proxy, or else of the server. None if that has no name


def route_to(context: Context, certificate_and_key: bytes) -> Route:
    if not context.host.isprintable():
        raise ValueError("its server has an odd character in it")
    server, name, proxy = urlsplit(context.host), context.cluster.tls_server_name, proxy_for(context)
    first_hop, options = _through(proxy) if proxy else (server, {pycurl.PROXY: ""})
    options, lookup = _ALWAYS | options | _trust(context), _lookup_of(first_hop)
    if certificate_and_key:
        options |= {pycurl.SSLCERT_BLOB: certificate_and_key, pycurl.SSLKEY_BLOB: certificate_and_key}
    if not (name and server.scheme == "https"):
        return Route(context.host, [], options, lookup)
    # libcurl checks the certificate against the URL's host, so that becomes the name, and it connects elsewhere.
    options[pycurl.CONNECT_TO] = [f"::{bracketed(server.hostname or '')}:{_port_of(server)}".encode()]
    return Route(server._replace(netloc=bracketed(name)).geturl(), [f"Host: {server.netloc}"], options, lookup)


def _port_of(url: SplitResult) -> int:
    """As in Go. libcurl would look for an HTTP proxy at 1080."""
    return url.port or {"http": 80, "https": 443}.get(url.scheme, 1080)


def _lookup_of(url: SplitResult) -> NameLookup | None:
    with suppress(ValueError):
        ipaddress.ip_address(url.hostname or "")
        return None
    return NameLookup(url.hostname, _port_of(url)) if url.hostname else None


def _through(proxy: str) -> tuple[SplitResult, Options]:
    """The login is kept out of the URL, which libcurl quotes in its errors."""
    scheme, _, rest = proxy.partition("://") if "://" in proxy else ("http", "", proxy)
    login, _, address = rest.rpartition("@")
    scheme = "socks5h" if scheme.lower() == "socks5" else scheme  # as in Go, the proxy looks the name up
    url = urlsplit(f"{scheme}://{address}")
    options: Options = {pycurl.PROXY: url.geturl().encode(), pycurl.PROXYPORT: _port_of(url)}
    if login:
        options[pycurl.PROXYUSERPWD] = login.encode()  # libcurl undoes its percent signs
    if url.scheme == "https":
        options |= _system_authorities(pycurl.PROXY_CAINFO, pycurl.PROXY_CAPATH)
    return url, options


def _trust(context: Context) -> Options:
    if context.cluster.insecure_skip_tls_verify:
        return {pycurl.SSL_VERIFYPEER: 0, pycurl.SSL_VERIFYHOST: 0}
    if authority := context.read_authority():
        return {pycurl.CAINFO_BLOB: authority, pycurl.CAINFO: None, pycurl.CAPATH: None}
    return _system_authorities(pycurl.CAINFO, pycurl.CAPATH)


def _system_authorities(file: int, folder: int) -> Options:
    """Python's, which heed SSL_CERT_FILE."""
    import ssl

    found = ssl.get_default_verify_paths()
    given = {file: found.cafile, folder: found.capath}
    return {option: path and os.fsencode(path) for option, path in given.items()} if any(given.values()) else {}


def proxy_for(context: Context) -> str:
    """The kubeconfig's, else the environment's by Go's rules."""
    if context.cluster.proxy_url:
        return context.cluster.proxy_url
    server = urlsplit(context.host)
    proxy, exempt = (
        os.environ.get(name.upper()) or os.environ.get(name, "") for name in (f"{server.scheme}_proxy", "no_proxy")
    )
    host, port = server.hostname or "", _port_of(server)
    entries = ["localhost", "127.0.0.0/8", "::1", *exempt.lower().split(",")]
    if not proxy or any(_covers(entry.strip().removesuffix(f":{port}"), host) for entry in entries):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return entry in ("*", host) or (bool(entry) and host.endswith("." + entry.lstrip("*.")))
