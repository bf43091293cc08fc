"""An HTTP endpoint that a spec names. Messages name only its host, as the rest of its URL may be a secret."""

from collections.abc import Mapping
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError, NewConnectionError, SSLError

from lifecycle.kube import deadlines
from lifecycle.providers import watchdog
from lifecycle.providers.guard import NoAnswerError, RefusedError

CONNECT_SECONDS, TOTAL_SECONDS = 3, 9


def _cause(error: Exception) -> str:
    """In our own words, since the library's may quote the URL."""
    if isinstance(error, SSLError):
        return "the TLS handshake failed"
    if isinstance(error, NewConnectionError):
        return "cannot connect"
    return "it timed out" if isinstance(error, urllib3.exceptions.TimeoutError) else "the connection broke"


class Endpoint:
    def __init__(self, url: str, field: str) -> None:
        try:
            self.url = urllib3.util.parse_url(url)
        except LocationParseError:
            self.url = urllib3.util.Url()
        if not self.url.host:
            raise RefusedError(f"{field} is not a valid URL")
        self.host = self.url.netloc or ""

    def send(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None, *, reads_the_body: bool
    ) -> urllib3.BaseHTTPResponse:
        """It follows no redirect, which could take credentials elsewhere."""
        headers = {"User-Agent": "nodelife", **headers}
        if self.url.auth:
            headers |= urllib3.make_headers(basic_auth=unquote(self.url.auth), basic_auth_encoding="utf-8")
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, total=deadlines.at_most(TOTAL_SECONDS))
        try:
            with watchdog.enforced(urllib3.PoolManager(retries=False, timeout=timeout)) as pool:
                address = self.url._replace(auth=None).url
                answer = pool.urlopen(
                    method, address, False, body=body, headers=headers, preload_content=reads_the_body
                )
                answer.close()
        except (HTTPError, OSError) as error:
            said = f"no answer from {self.host}: {_cause(error)}"
            raise NoAnswerError(said, never_connected=isinstance(error, NewConnectionError)) from None
        return answer

    def answered(self, status: int) -> str:
        return f"{self.host} answered {status}" + ("; redirects are not followed" if 300 <= status < 400 else "")
