"""Each parser of ours, with what is done next to its result. None may raise anything but its stated error."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from lifecycle.model import groups, holds, marks, names, selector, termination, text
from lifecycle.model.errors import NodelifeError
from lifecycle.model.formats import UnreadableError
from lifecycle.model.objects import Metadata, Node
from lifecycle.rules.audit import node_diff
from lifecycle.store.database import to_json
from nodelife.history import times

NOW, LONGEST = datetime(2030, 1, 1, tzinfo=UTC), text.duration("999999w")


def node_with(key, value):
    return Node(Metadata("n1", uid="uid", resource_version="1", annotations={key: value}))


def _use(at):
    if at is not None:
        text.format_rfc3339(max(at + LONGEST, at - LONGEST, NOW))


def hold(value):
    node = node_with(names.DRAIN_PREFIX + "a", value)
    (read,) = holds.read_holds(node.annotations)
    to_json([node_diff.view_of(node), node_diff.describe({}, node)])
    if options := read.options:
        _use(NOW + timedelta(seconds=(options.grace_period_seconds or 0) + options.skip_wait_for_delete_timeout))
        for length in (options.timeout, options.volume_detach_timeout, options.replacement_timeout):
            _use(NOW + text.duration(length))
        options.pod_selector.matches({"app": "web"})


def mark(value):
    with suppress(UnreadableError):
        read = marks.read_marks(node := node_with(names.MARKS, value))
        assert marks.read_marks(marks.with_marks(node, read)).operation == read.operation
        for at in (read.operation.surged_at, read.operation.committed_at) if read.operation else ():
            _use(at)


def annotation(value):
    marks.read_progress(node_with(names.PROGRESS, value))
    termination.read_termination(node_with(names.TERMINATE, value))
    groups.read_halt("n1", value)
    with suppress(msgspec.DecodeError):
        _use(groups.read_roll(value).at)


def duration(value):
    try:
        _use(NOW + text.duration(value))
    except ValueError as error:
        if "is not a duration" not in str(error):
            raise


def time(value):
    _use(text.parse_rfc3339(value))
    with suppress(NodelifeError):
        text.format_rfc3339(times.read_span(value, NOW).start)


def label_selector(value):
    with suppress(ValueError):
        selector.parse_selector(value).matches({"app": "web"})


ID = "00000000-0000-0000-0000-000000000000"
OPERATION = f'"id":"{ID}","kind":"update","plan":"Update","step":"Drain","actedAt":"2030-01-01T00:00:00Z"'
# Each with inputs to begin from.
PARSERS = {
    hold: [
        '{"holder":"a","timeout":"5m","podSelector":"a in (b),!c","gracePeriodSeconds":1,"onTimeout":"abort"}',
        '{"batch":{"id":"a","position":1,"size":2},"rules":[{"behavior":"skip","order":1}],"replacementTimeout":0}',
    ],
    mark: [
        f'{{"version":2,"uid":"uid","owned":["cordon"],"shieldWas":"a","operation":{{{OPERATION}}}}}',
        f'{{"owned":["cordon"],"holds":{{"a":"b"}},"standIn":"a","operation":{{{OPERATION},"phase":"Acting"}}}}',
    ],
    annotation: ['{"at":"2030-01-01T00:00:00+01:00","only":["a"]}', '{"reason":"ScaleDown"}', '{"a":{"digest":"b"}}'],
    duration: ["1h30m", "0.5 s", "7D"],
    time: ["2030-01-01T00:00:00+01:00", "yesterday 14:00", "3 days ago", "1 Jan 2030 5pm UTC", "2030-01"],
    label_selector: ["a=b,c!=d,e in (f, g),!h,i notin (j)"],
}
