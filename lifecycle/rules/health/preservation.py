"""Keeping a node, usually a failed one, for diagnosis until an expiry."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.objects import Node
from lifecycle.model.policy import Preservation as Policy
from lifecycle.model.signatures import stamped_by
from lifecycle.model.text import choice, duration, format_rfc3339, parse_rfc3339


class Preserve(StrEnum):
    NOW = "now"
    WHEN_FAILED = "when-failed"
    NEVER = "false"
    AUTO = "auto-preserved"  # written by us


class Preservation(Struct, frozen=True):
    until: datetime | None = None  # None if it is not preserved
    is_auto: bool = False
    annotations: Mapping[str, str | None] = {}
    problem: str = ""


def preserved_by(annotations: Mapping[str, str]) -> Actor | None:
    """Who has given the request its present value, if they did so with `nodelife preserve`."""
    value = annotations.get(names.PRESERVE)
    return stamped_by(annotations.get(names.PRESERVED_BY), f"annotation/{names.PRESERVE}", value) if value else None


def is_preserved_by_gardener(node: Node) -> bool:
    """Its condition is False when its drain of a preserved node has failed, and absent until it has seen a request."""
    is_tainted = any(taint.key == names.GARDENER_PRESERVED_TAINT for taint in node.spec.taints)
    is_asked = choice(Preserve, node.annotations.get(names.PRESERVE, "")) is Preserve.NOW
    return is_tainted or is_asked or node.status.status_of(names.PRESERVED) == "True"


def preservation_of(
    node: Node, policy: Policy, *, is_failed: bool, auto_preserve: bool | None, now: datetime
) -> Preservation:
    """`auto_preserve` is whether its group has chosen to preserve this node unasked, if it has decided."""
    value, expiry = node.annotations.get(names.PRESERVE), node.annotations.get(names.PRESERVED_UNTIL)
    request = None if value is None else choice(Preserve, value)
    until = parse_rfc3339(expiry)
    stop: dict[str, str | None] = {names.PRESERVED_UNTIL: None}
    if expiry is not None and until is None:
        problem = (
            f"{names.PRESERVED_UNTIL}={expiry[:60]!r} is not an RFC 3339 time; set it with `nodelife preserve --for`"
        )
        return Preservation(problem=problem)
    has_expired = until is not None and until <= now
    if value is not None and request is None:
        problem = f"{names.PRESERVE}={value[:60]!r} is not now, when-failed or false; correct it or remove it"
        return Preservation(annotations=stop, problem=problem) if has_expired else Preservation(until, problem=problem)

    is_withdrawn = request is Preserve.AUTO and (not is_failed or auto_preserve is False)
    if is_withdrawn or (has_expired and request is not Preserve.NEVER):
        return Preservation(annotations=stop | {names.PRESERVE: None})  # or it would begin again at once
    changes: dict[str, str | None] = {}
    if request is None and until is None and is_failed and auto_preserve:
        request, changes = Preserve.AUTO, {names.PRESERVE: Preserve.AUTO.value}
    if not (request is Preserve.NOW or (is_failed and request in (Preserve.WHEN_FAILED, Preserve.AUTO))):
        return Preservation(annotations=stop)
    if until is None:
        until = (now + duration(policy.timeout)).replace(microsecond=0)
        changes[names.PRESERVED_UNTIL] = format_rfc3339(until)
    return Preservation(until, request is Preserve.AUTO, changes)
