"""The version of the JSON that we store, in the database and on objects. Format 1 has none."""

from msgspec import Struct

from lifecycle.model.errors import NodelifeError

VERSION = 2


class Versioned(Struct, frozen=True, omit_defaults=True, tag_field="version", tag=VERSION):
    """Decoding fails for any other version."""


class UnreadableError(NodelifeError):
    """A later release, or a person, stored something that this one does not know. Its object is left alone."""
