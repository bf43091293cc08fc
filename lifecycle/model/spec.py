"""What every spec is made of. The CRD schemas are generated from these types."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from lifecycle.model.text import DURATION_PATTERN


def doc(description: str, **constraints: Any) -> Meta:
    return Meta(description=description, **constraints)


Duration = Annotated[str, Meta(pattern=DURATION_PATTERN, max_length=40)]
Instant = Annotated[datetime, Meta(tz=True)]
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$", max_length=63)]
Url = Annotated[str, Meta(pattern=r"^https?://[^\s]+$", max_length=2048)]


class Spec(Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    pass


class SecretRef(Spec, frozen=True):
    name: Annotated[str, doc("The Secret's name.")]
    key: Annotated[str, doc("The entry in it.")]
    namespace: Annotated[str, doc("Its namespace.")] = "nodelife"
