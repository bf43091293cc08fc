"""The one kind of error that people are meant to read."""


class NodelifeError(Exception):
    """A problem that a person can fix. The message is one line that names the cause and the fix."""


class UsageError(NodelifeError):
    """A wrong argument or setting."""


class DatabaseError(NodelifeError):
    """Postgres is away, or refuses us. No object is to blame."""


class OutdatedError(DatabaseError):
    """Someone else has taken over or changed what this transaction was based on."""


class DeferredError(NodelifeError):
    """An outside call has not been made, because too many like it are waiting for their answers."""
