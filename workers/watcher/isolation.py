"""Recording a batch in which one change cannot be recorded, so that it harms only its own object."""

from collections.abc import Sequence

import psycopg
import structlog

from lifecycle.model.audit import Action, Transition, rule
from lifecycle.model.text import digest, printable
from lifecycle.model.work import Wakes
from lifecycle.store.connections import is_about_a_value
from workers.watcher.stream import Batch, Change, Stream

log = structlog.get_logger()


def apply_each(stream: Stream, batch: Batch, changes: Sequence[Change]) -> int:
    return sum(_apply(stream, batch, change) for change in changes)


def _apply(stream: Stream, batch: Batch, change: Change) -> int:
    wakes = Wakes()
    try:
        with batch.tx.savepoint():
            rows = stream.apply(batch._replace(wakes=wakes), [change])
    except Exception as error:
        if isinstance(error, psycopg.Error) and not is_about_a_value(error):
            raise
        _report(stream, batch, change, error)
        stream.pass_over(batch, change)
        return 0
    batch.wakes.keys |= wakes.keys
    batch.wakes.topics |= wakes.topics
    return rows


def _report(stream: Stream, batch: Batch, change: Change, error: BaseException | None) -> None:
    """Once for each object and kind of cause, however often the object changes."""
    head, kind = change.head, stream.kind or stream.name
    name = f"{head.namespace}/{head.name}".lstrip("/")
    log.error("cannot record a change", kind=kind, name=name, exc_info=error)
    why = f"A change to it cannot be recorded: {printable(repr(error)[:300])}"
    dedupe = f"unrecorded:{head.uid}:{digest(type(error).__name__)}"
    batch.tx.record([Transition(kind, name, head.uid, Action.PROBLEM, rule("watcher", why), dedupe=dedupe)])
