"""Who has asked. A command signs what it writes with its user's name, and the admission policy checks that name.

CEL cannot parse JSON, so a signature has one spelling and one place: the very start of the value.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from lifecycle.model import limits
from lifecycle.model.audit import Actor, ActorKind
from lifecycle.model.decoding import decode_annotation
from lifecycle.model.spec import Spec
from lifecycle.model.text import digest

START = '{"user":'
_SIGNATURE = re.compile(re.escape(START) + r'"((?:[^"\\]|\\["\\])+)"(?:,|(?=\}))')


def signed(user: str, fields: Mapping[str, Any]) -> str:
    """Without a user, as from a cluster that does not tell, it is only the fields."""
    return msgspec.json.encode({"user": user, **fields} if user else fields).decode()


def split_signature(value: str) -> tuple[str, str]:
    """The user, or the empty string, and the value without the signature."""
    if found := _SIGNATURE.match(value):
        return re.sub(r"\\(.)", r"\1", found[1]), "{" + value[found.end() :]
    return "", value


def asker(label: str, reason: str, user: str, request: str) -> Actor:
    """`request` is any text that tells this request from the user's others."""
    return Actor(label, ActorKind.HOLDER, reason, user, digest(request) if user else "")


class Stamp(Spec, frozen=True):
    """Signs a change that has no room for a signature, such as the removal of a hold. It is written in that patch."""

    changes: Mapping[str, str | None]  # by audited field: the new value
    id: str = ""  # makes a repeated change a new one
    reason: str = ""


def stamped_by(stamp: str | None, field: str, value: str | None) -> Actor | None:
    """Whoever has set the field to this value, if the stamp says so."""
    if stamp is None or len(stamp) > limits.REQUEST_BYTES:
        return None
    user, rest = split_signature(stamp)
    try:
        said = decode_annotation(rest, Stamp)
    except msgspec.DecodeError:
        return None
    if (field, value) not in said.changes.items():
        return None
    return asker(user, said.reason, user, stamp) if user else Actor(reason=said.reason)
