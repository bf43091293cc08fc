"""What every spec is made of. The CRD schemas are generated from these types."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from lifecycle.model.text import DURATION_PATTERN


def doc(description: str, **constraints: Any) -> Meta:
    return Meta(description=description, **constraints)


WORDING: dict[str, str] = {}  # what each pattern asks for, to say in its place


def text(pattern: str, wording: str, max_length: int) -> Meta:
    """Text of a certain form. `wording` goes after "must be"."""
    WORDING[pattern] = f"must be {wording}"
    return Meta(pattern=pattern, max_length=max_length)


def explained(error: Exception) -> str:
    said = str(error)
    for pattern, wording in WORDING.items():
        said = said.replace(f"Expected `str` matching regex {pattern!r}", f"The value {wording}")
    return said


Duration = Annotated[str, text(DURATION_PATTERN, "a duration with a unit, such as 90s, 5m, 1h30m or 30d", 40)]
Instant = Annotated[datetime, Meta(tz=True)]
Name = Annotated[
    str,
    text(
        r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$",
        "a name of letters and digits, with only - _ or . between them",
        63,
    ),
]
Url = Annotated[str, text(r"^https?://[^\s]+$", "a URL that begins with http:// or https://", 2048)]


class Spec(Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    pass


class SecretRef(Spec, frozen=True):
    name: Annotated[str, doc("The Secret's name.")]
    key: Annotated[str, doc("The entry in it.")]
    namespace: Annotated[str, doc("Its namespace.")] = "nodelife"
