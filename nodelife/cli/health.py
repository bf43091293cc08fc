"""`nodelife health`."""

import os
import time
from pathlib import Path

from lifecycle.model.errors import NodelifeError, UsageError

STALE_SECONDS = 30


def health() -> None:
    """Exit 0 if the watcher or worker in this container is healthy. For health checks; it opens no connection."""
    if not (name := os.environ.get("NODELIFE_HEARTBEAT_FILE")):
        raise UsageError("no heartbeat to check. Set NODELIFE_HEARTBEAT_FILE, here and for the watcher or worker")
    try:
        age = time.time() - Path(name).stat().st_mtime
        problems = Path(name).read_text().splitlines()[1:]
    except OSError as error:
        raise NodelifeError(f"no heartbeat in {name}: {error.strerror}. See the log of the process") from error
    if problems:
        raise NodelifeError(f"not working: {problems[0]}")
    if age > STALE_SECONDS:
        raise NodelifeError(f"the last heartbeat was {age:.0f} s ago. See the log, or run `nodelife doctor`")
