"""Asks an HTTP endpoint to act on the machine."""

import hashlib
import hmac
import time
from typing import Annotated
from urllib.parse import unquote

import msgspec
import urllib3
from msgspec.structs import replace
from urllib3.exceptions import HTTPError, LocationParseError, NewConnectionError, SSLError
from urllib3.util import Url

from lifecycle.kube import deadlines
from lifecycle.model.policy import SecretRef, Spec, Updates, doc
from lifecycle.model.provider import Answer, Capabilities, Intent, Outcome, ProviderRequest
from lifecycle.providers.credentials import read_secret
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import RefusedError

CONNECT_SECONDS, TOTAL_SECONDS = 3, 9


def body_of(request: ProviderRequest) -> bytes:
    target = request.target
    node = {"name": target.name, "uid": target.uid, "providerID": target.provider_id, "bootID": target.boot_id}
    return msgspec.json.encode(
        {
            "action": request.action,
            "replace": request.replace,
            "operation": request.operation,
            "group": request.group,
            "node": node,
        }
    )


def signatures(secret: bytes, body: bytes, timestamp: int) -> dict[str, str]:
    """Ready-made receivers check a signature of the body alone. The timed one also lets a receiver refuse a replay."""

    def sign(message: bytes) -> str:
        return "sha256=" + hmac.new(secret, message, hashlib.sha256).hexdigest()

    return {
        "X-Nodelife-Signature": sign(body),
        "X-Nodelife-Timestamp": str(timestamp),
        "X-Nodelife-Timed-Signature": sign(b"%d.%s" % (timestamp, body)),
    }


def outcome_of(status: int) -> Outcome:
    if status in (200, 204):
        return Outcome.DONE
    if status == 202:
        return Outcome.WORKING
    return Outcome.RETRY if status in (408, 429) or 500 <= status < 600 else Outcome.FAILED


def _cause(error: Exception) -> str:
    """In our own words, since the library's may quote the URL."""
    if isinstance(error, SSLError):
        return "the TLS handshake failed"
    if isinstance(error, NewConnectionError):
        return "cannot connect"
    return "it timed out" if isinstance(error, urllib3.exceptions.TimeoutError) else "the connection broke"


class WebhookSpec(Spec, frozen=True):
    url: Annotated[str, doc("Where requests are posted.", pattern=r"^https?://[^\s]+$", max_length=2048)]
    secret_ref: Annotated[SecretRef | None, doc("The key that signs each request.")] = None
    updates: Annotated[Updates | None, doc("What an update does to the machine. Unset: it may do either.")] = None


class Webhook(Driver[WebhookSpec]):
    """Messages name only the host. The rest of the URL may be a secret, and an answer's body may echo it."""

    name, description, spec_type = "webhook", "Call an HTTP endpoint.", WebhookSpec
    capabilities = Capabilities(can_surge=True)

    @classmethod
    def capabilities_of(cls, spec: WebhookSpec) -> Capabilities:
        return replace(cls.capabilities, updates=spec.updates)

    def check(self, intent: Intent | None) -> None:
        self._url()
        self._secret()

    def call(self, request: ProviderRequest) -> Answer:
        url, body = self._url(), body_of(request)
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "nodelife",
            "Idempotency-Key": request.idempotency_key,
        }
        if secret := self._secret():
            headers |= signatures(secret, body, int(time.time()))
        if url.auth:
            headers |= urllib3.make_headers(basic_auth=unquote(url.auth), basic_auth_encoding="utf-8")
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, total=deadlines.at_most(TOTAL_SECONDS))
        try:
            with deadlines.enforced(urllib3.PoolManager(retries=False, timeout=timeout)) as pool:
                address = url._replace(auth=None).url
                response = pool.urlopen("POST", address, False, body=body, headers=headers, preload_content=False)
                response.close()
        except (HTTPError, OSError) as error:
            message = f"{self.name}: no answer from {url.netloc}: {_cause(error)}"
            return Answer(Outcome.RETRY, message, was_turned_away=isinstance(error, NewConnectionError))
        note = "; redirects are not followed" if 300 <= response.status < 400 else ""
        message = f"{url.netloc} answered {response.status}{note}"
        return Answer(outcome_of(response.status), message, was_turned_away=response.status in (408, 429, 503))

    def _url(self) -> Url:
        try:
            url = urllib3.util.parse_url(self._spec.url)
        except LocationParseError:
            url = Url()
        if not url.host:
            raise RefusedError("spec.provider.webhook.url is not a valid URL")
        return url

    def _secret(self) -> bytes:
        # A Secret made from a file ends in a newline, which the receiver's copy would not have.
        return read_secret(self._api, self._spec.secret_ref).rstrip(b"\r\n") if self._spec.secret_ref else b""
