"""Asks an HTTP endpoint to act on the machine."""

import hashlib
import hmac
import time
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec.structs import replace

from lifecycle.model.policy import Updates
from lifecycle.model.provider import Answer, Capabilities, Intent, Outcome, ProviderRequest
from lifecycle.model.spec import SecretRef, Spec, Url, doc
from lifecycle.providers.credentials import read_secret
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import NoAnswerError

if TYPE_CHECKING:
    from lifecycle.providers.endpoint import Endpoint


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


class WebhookSpec(Spec, frozen=True):
    url: Annotated[Url, doc("Where requests are posted.")]
    secret_ref: Annotated[SecretRef | None, doc("The key that signs each request.")] = None
    updates: Annotated[Updates | None, doc("What an update does to the machine. Unset: it may do either.")] = None


class Webhook(Driver[WebhookSpec]):
    """An answer's body is never read, as it may echo a secret in the URL."""

    name, description, spec_type = "webhook", "Call an HTTP endpoint.", WebhookSpec
    capabilities = Capabilities(can_surge=True)

    @classmethod
    def capabilities_of(cls, spec: WebhookSpec) -> Capabilities:
        return replace(cls.capabilities, updates=spec.updates)

    def check(self, intent: Intent | None) -> None:
        self._endpoint()
        self._secret()

    def call(self, request: ProviderRequest) -> Answer:
        endpoint, body = self._endpoint(), body_of(request)
        headers = {"Content-Type": "application/json", "Idempotency-Key": request.idempotency_key}
        if secret := self._secret():
            headers |= signatures(secret, body, int(time.time()))
        try:
            status = endpoint.send("POST", headers, body, reads_the_body=False).status
        except NoAnswerError as error:
            return Answer(Outcome.RETRY, f"{self.name}: {error}", was_turned_away=error.never_connected)
        return Answer(outcome_of(status), endpoint.answered(status), was_turned_away=status in (408, 429, 503))

    def _endpoint(self) -> Endpoint:
        from lifecycle.providers.endpoint import Endpoint  # urllib3 is slow to load, and every command reads groups

        return Endpoint(self._spec.url, "spec.provider.webhook.url")

    def _secret(self) -> bytes:
        # A Secret made from a file ends in a newline, which the receiver's copy would not have.
        return read_secret(self._api, self._spec.secret_ref).rstrip(b"\r\n") if self._spec.secret_ref else b""
