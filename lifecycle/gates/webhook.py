"""Open while a URL answers 200."""

from urllib.parse import unquote

from lifecycle.gates.token import authorization
from lifecycle.kube.api import Api
from lifecycle.model.errors import NodelifeError
from lifecycle.model.gates import WebhookGate
from lifecycle.providers.endpoint import Endpoint

LONGEST_QUOTE = 200


def ask(gate: WebhookGate, api: Api) -> str:
    endpoint = Endpoint(gate.url, "its url")
    answer = endpoint.send("GET", authorization(api, gate.token_secret_ref), reads_the_body=True)
    if answer.status == 200:
        return ""
    if answer.status in (401, 404, 405) or 300 <= answer.status < 400:
        raise NodelifeError(endpoint.answered(answer.status))
    # A body may echo the request, so it is quoted only where that cannot give a secret away.
    said, url = answer.data.decode(errors="replace").strip(), endpoint.url
    has_secret = url.auth or url.query or gate.token_secret_ref
    is_echo = any(part in unquote(said) for part in unquote(url.path or "").split("/") if len(part) > 12)
    is_text = "html" not in answer.headers.get("Content-Type", "")
    quote = f": {said[:LONGEST_QUOTE]}" if said and is_text and not (has_secret or is_echo) else ""
    return endpoint.answered(answer.status) + quote
