"""Open while a query returns nothing."""

from collections.abc import Mapping
from urllib.parse import urlencode

import msgspec
from msgspec import Raw, Struct

from lifecycle.gates.token import authorization
from lifecycle.kube.api import Api
from lifecycle.model.errors import NodelifeError
from lifecycle.model.gates import PrometheusGate
from lifecycle.model.text import join_truncated
from lifecycle.providers.endpoint import Endpoint

QUERY_PATH = "/api/v1/query"
MOST_SERIES = 100  # a server before Prometheus 3.2 ignores this


class _Series(Struct):
    metric: Mapping[str, str] = {}

    def __str__(self) -> str:
        name = self.metric.get("alertname") or self.metric.get("__name__", "")
        labels = (f'{key}="{value}"' for key, value in self.metric.items() if key not in ("__name__", "alertname"))
        return f"{name}{{{','.join(labels)}}}"[:200]


class _Data(Struct, rename="camel"):
    result_type: str
    result: Raw


class _Reply(Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: tuple[str, ...] = ()


def ask(gate: PrometheusGate, api: Api) -> str:
    endpoint = Endpoint(gate.url, "its url")
    path = (endpoint.url.path or "").rstrip("/").removesuffix(QUERY_PATH)
    endpoint.url = endpoint.url._replace(path=path + QUERY_PATH)
    headers = {"Content-Type": "application/x-www-form-urlencoded", **authorization(api, gate.token_secret_ref)}
    form = urlencode({"query": gate.query, "limit": MOST_SERIES}).encode()
    answer = endpoint.send("POST", headers, form, reads_the_body=True)
    try:
        reply = msgspec.json.decode(answer.data, type=_Reply)
    except msgspec.DecodeError:
        raise NodelifeError(f"{endpoint.answered(answer.status)}, and not as Prometheus does") from None
    if answer.status != 200 or reply.status != "success" or reply.data is None:
        raise NodelifeError(f"{endpoint.answered(answer.status)}: {reply.error}")
    if reply.data.result_type not in ("vector", "matrix"):
        raise NodelifeError(f"the query returns a {reply.data.result_type}, which is never nothing")
    if series := msgspec.json.decode(reply.data.result, type=list[_Series] | None):
        return f"the query returns {join_truncated(map(str, series))}"
    if reply.warnings:  # a store that did not answer may have the alert
        raise NodelifeError(f"the result may be incomplete: {reply.warnings[0]}")
    return ""
