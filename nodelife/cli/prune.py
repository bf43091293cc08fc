"""`nodelife prune`."""

import gzip
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated

from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.text import count, format_rfc3339, printable
from lifecycle.store.database import Store
from lifecycle.store.history import pruning
from nodelife.cli.common import recorded_history, say
from nodelife.cli.history import text_option
from nodelife.cli.parameters import Option
from nodelife.history.formats import as_json_lines
from nodelife.history.times import read_span

BATCH = 5000


def prune(
    before: Annotated[str, text_option("--before", "TIME", "Remove rows older than this, such as 400d or a date.")],
    export: Annotated[
        Path | None, text_option("--export", "FILE", "A new file for the rows, as JSON Lines. May end in .gz.")
    ] = None,
    reason: Annotated[str, text_option("--reason", "TEXT", "Why, for the history.")] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Count the rows, and change nothing.")] = False,
) -> None:
    """Export the old rows of every cluster's history to a file, then remove them. For the database's owner."""
    now = datetime.now(UTC)
    cutoff = read_span(before, now).start
    if cutoff > now:
        raise UsageError(f"--before {format_rfc3339(cutoff)} is in the future")
    if export is None and not dry_run:
        raise UsageError("give --export FILE: rows are removed only once they are in a file")
    store = Store(recorded_history(), "")
    pruning.require_owner(store)
    if export is None or dry_run:
        rows = sum(map(len, pruning.prunable(store, cutoff)))
        say(f"Would remove {count(rows, 'row')} before {format_rfc3339(cutoff)}.")
        return

    _export(store, cutoff, export)
    rows = sum(1 for _ in _ids_in(export))
    if not rows:
        export.unlink()
        say(f"Nothing to remove before {format_rfc3339(cutoff)}.")
        return
    with export.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    # Recorded first, so that no row goes unaccounted for if this is interrupted.
    detail = {"before": cutoff, "rows": rows, "file": printable(str(export.absolute())), "sha256": checksum}
    pruning.record(store, printable(reason), detail)
    ids = _ids_in(export)
    while batch := list(islice(ids, BATCH)):
        pruning.remove(store, batch)
    say(f"Removed {count(rows, 'row')} before {format_rfc3339(cutoff)}. They are in {export} (SHA-256 {checksum}).")


def _export(store: Store, cutoff: datetime, path: Path) -> None:
    try:
        path.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise NodelifeError(f"cannot create {path}: {error.strerror}. Name a new file in a writable folder") from error
    try:
        with path.open("wb") as file:
            with gzip.open(file, "wb", compresslevel=6) if path.suffix == ".gz" else nullcontext(file) as out:
                for lines in as_json_lines(pruning.prunable(store, cutoff)):
                    out.write(lines.encode())
            file.flush()
            os.fsync(file.fileno())
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except BaseException as error:
        path.unlink()
        if isinstance(error, OSError):
            raise NodelifeError(f"cannot write {path}: {error.strerror}. Nothing was removed") from error
        raise


def _ids_in(path: Path) -> Iterator[int]:
    """Only what can be read back from the file is removed."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
        for line in lines:
            yield json.loads(line)["id"]
