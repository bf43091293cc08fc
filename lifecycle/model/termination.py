"""The request in a Node's `nodelife.dev/terminate` annotation."""

import msgspec

from lifecycle.model import names
from lifecycle.model.decoding import decode_annotation
from lifecycle.model.objects import Node
from lifecycle.model.policy import Spec
from lifecycle.model.text import normalize


class Termination(Spec, frozen=True):
    reason: str
    delete_local_volumes: bool = False

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode() if self.delete_local_volumes else self.reason


def termination_reason(text: str) -> str | None:
    return next(
        (reason for reason in (names.SCALE_DOWN, names.UNHEALTHY) if normalize(reason) == normalize(text)), None
    )


def read_termination(node: Node) -> Termination | None:
    """None if there is no request, or none that can be read."""
    value = node.annotations.get(names.TERMINATE, "").strip()
    try:
        asked = decode_annotation(value, Termination) if value.startswith("{") else Termination(value)
    except msgspec.DecodeError:
        return None
    return Termination(reason, asked.delete_local_volumes) if (reason := termination_reason(asked.reason)) else None
