"""The request in a Node's `nodelife.dev/terminate` annotation."""

import functools

import msgspec
from msgspec.structs import replace

from lifecycle.model import limits, names
from lifecycle.model.audit import Actor, rule
from lifecycle.model.decoding import decode_annotation
from lifecycle.model.objects import Node
from lifecycle.model.signatures import asker, signed, split_signature
from lifecycle.model.spec import Spec
from lifecycle.model.text import normalize


class Termination(Spec, frozen=True):
    reason: str
    delete_local_volumes: bool = False
    note: str = ""

    def as_value(self, user: str) -> str:
        is_plain = not user and self == Termination(self.reason)
        return self.reason if is_plain else signed(user, msgspec.to_builtins(self))


def termination_reason(text: str) -> str | None:
    return next(
        (reason for reason in (names.SCALE_DOWN, names.UNHEALTHY) if normalize(reason) == normalize(text)), None
    )


def read_termination(node: Node) -> Termination | None:
    """None if there is no request, or none that can be read."""
    return _read(split_signature(node.annotations.get(names.TERMINATE, ""))[1].strip())


@functools.lru_cache(maxsize=64)  # each decision asks, mostly about no request at all
def _read(value: str) -> Termination | None:
    try:
        asked = decode_annotation(value, Termination) if value.startswith("{") else Termination(value)
    except msgspec.DecodeError:
        return None
    return replace(asked, reason=reason) if (reason := termination_reason(asked.reason)) else None


def terminated_by(value: str) -> Actor | None:
    """Who asks for the termination and why, if the request says more than its reason."""
    user, unsigned = split_signature(value)
    if (asked := _read(unsigned.strip())) is None or not (user or asked.note):
        return None
    why = f"{asked.reason}: {asked.note[: limits.REQUEST_BYTES]}" if asked.note else asked.reason
    return asker(user, why, user, value) if user else rule("terminate", why)
