"""Signing the changes that have no room for a signature of their own."""

import secrets
from collections.abc import Mapping

import msgspec

from lifecycle.kube.api import Api
from lifecycle.kube.nodes import annotate
from lifecycle.kube.users import user_name
from lifecycle.model import limits, names
from lifecycle.model.errors import UsageError
from lifecycle.model.objects import Object
from lifecycle.model.signatures import Stamp, signed

Annotations = Mapping[str, str | None]


def stamp(api: Api, changes: Mapping[str, str | None], reason: str = "") -> str:
    """`changes` are by audited field."""
    return signed(user_name(api), msgspec.to_builtins(Stamp(changes, secrets.token_hex(4), reason.strip())))


def stamped(api: Api, annotations: Annotations, *, key: str = names.CHANGED_BY, reason: str = "") -> Annotations:
    """On a Node, the service lifts the stamp."""
    changes = {f"annotation/{name}": value for name, value in annotations.items()}
    return {**annotations, key: stamp(api, changes, reason)}


def annotate_group[T: Object](api: Api, collection: str, target: T, annotations: Annotations) -> T:
    """The stamp is lifted at once: a copy of the group that had it could not be applied by anyone else."""
    return annotate(
        api, collection, annotate(api, collection, target, stamped(api, annotations)), {names.CHANGED_BY: None}
    )


def check_length(text: str, option: str) -> None:
    if len(msgspec.json.encode(text)) > limits.REQUEST_BYTES // 2:
        raise UsageError(f"{option} is over {limits.REQUEST_BYTES // 2} bytes; shorten it")
