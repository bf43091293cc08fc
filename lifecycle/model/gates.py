"""Gates: what must be so before a node is cordoned for an update, and what they last answered."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from msgspec import Struct

from lifecycle.model.formats import Versioned
from lifecycle.model.spec import Name, SecretRef, Spec, Url, doc, text
from lifecycle.model.text import digest


class PrometheusGate(Spec, frozen=True):
    url: Annotated[Url, doc("Prometheus, or anything that has its query API.")]
    query: Annotated[str, doc("PromQL.", min_length=1, max_length=4096)]
    token_secret_ref: Annotated[SecretRef | None, doc("A bearer token to send.")] = None


class ResourceGate(Spec, frozen=True):
    api_version: Annotated[
        str,
        doc("As in the object."),
        text(r"^([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+$", "an API version such as v1 or apps/v1", 320),
    ]
    kind: Annotated[str, doc("Any but Secret."), text(r"^[A-Za-z0-9]+$", "a kind such as Deployment", 63)]
    name: Annotated[
        str, doc("The object's name."), text(r"^[A-Za-z0-9][^/%\s]*$", "an object's name, without its namespace", 253)
    ]
    json_path: Annotated[str, doc("The field, as for `kubectl get -o jsonpath`.", min_length=1, max_length=1024)]
    equals: Annotated[str, doc("The value that opens the gate. Letter case does not matter.", max_length=1024)]
    namespace: Annotated[
        str, doc("Its namespace, if it has one."), text(r"^[a-z0-9-]*$", "a namespace's name, in lower case", 63)
    ] = ""
    kubeconfig_secret_ref: Annotated[SecretRef | None, doc("The cluster that it is in. Unset: this one.")] = None


class WebhookGate(Spec, frozen=True):
    url: Annotated[Url, doc("It gets a GET request.")]
    token_secret_ref: Annotated[SecretRef | None, doc("A bearer token to send.")] = None


class Gate(Spec, frozen=True):
    name: Annotated[Name, doc("What the status and the audit trail call it.")]
    prometheus: Annotated[PrometheusGate | None, doc("Open while a query returns nothing.")] = None
    resource: Annotated[ResourceGate | None, doc("Open while a field of an object has a value.")] = None
    webhook: Annotated[WebhookGate | None, doc("Open while a URL answers 200.")] = None

    @property
    def problem(self) -> str:
        if [self.prometheus, self.resource, self.webhook].count(None) != 2:
            return f"Gate {self.name} must have exactly one of prometheus, resource and webhook"
        is_secret = self.resource and (self.resource.api_version, self.resource.kind.lower()) == ("v1", "secret")
        return f"Gate {self.name} cannot read a Secret" if is_secret else ""


class ClosedGate(Struct, frozen=True):
    name: str
    saw: str
    is_broken: bool = False  # it could not be asked

    def __str__(self) -> str:
        return f"Gate {self.name} {'cannot be asked, so it is closed' if self.is_broken else 'is closed'}: {self.saw}"


class GateAnswers(Versioned, frozen=True):
    of: str  # a digest of the gates that were asked
    at: datetime
    closed: tuple[ClosedGate, ...] = ()


def digest_of(gates: Iterable[Gate]) -> str:
    return digest(repr(list(gates)))
