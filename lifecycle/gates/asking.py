"""Asking all of a group's gates at once, each within a time limit."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from lifecycle.gates import prometheus, resource, webhook
from lifecycle.kube import deadlines
from lifecycle.kube.api import Api
from lifecycle.model import limits
from lifecycle.model.errors import NodelifeError
from lifecycle.model.gates import ClosedGate, Gate
from lifecycle.model.text import printable

LIMIT_SECONDS = 10
LONGEST_LINE = 700


def closed_gates(api: Api, gates: Sequence[Gate]) -> tuple[ClosedGate, ...]:
    with ThreadPoolExecutor(limits.GATES) as pool:
        return tuple(filter(None, pool.map(lambda gate: _closed(api, gate), gates)))


def _closed(api: Api, gate: Gate) -> ClosedGate | None:
    with deadlines.within(LIMIT_SECONDS):
        try:
            saw, is_broken = _ask(api, gate), False
        except (NodelifeError, msgspec.DecodeError, RecursionError) as error:
            saw, is_broken = f"no answer within {LIMIT_SECONDS} s" if deadlines.has_passed() else str(error), True
    return ClosedGate(gate.name, printable(saw[:LONGEST_LINE]), is_broken) if saw or is_broken else None


def _ask(api: Api, gate: Gate) -> str:
    if gate.prometheus:
        return prometheus.ask(gate.prometheus, api)
    if gate.resource:
        return resource.ask(gate.resource, api)
    if gate.webhook:
        return webhook.ask(gate.webhook, api)
    raise NodelifeError(gate.problem)
