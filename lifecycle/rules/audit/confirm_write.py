"""Whether a write whose answer was lost has happened."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import msgspec

from lifecycle.model.audit import Action, PendingWrite
from lifecycle.model.objects import Node
from lifecycle.rules.audit import node_diff
from lifecycle.rules.drain.evictions import DISRUPTION_TARGET


class Finding(Enum):
    HAPPENED = auto()
    NOT_HAPPENED = auto()
    UNCONFIRMED = auto()


def finding_for(pending: PendingWrite, body: Mapping[str, Any] | None) -> Finding:
    """`body` is the object that now has the write's path, if there is one."""
    if body is not None and pending.uid and body["metadata"]["uid"] != pending.uid:
        body = None
    if not pending.path:
        return Finding.UNCONFIRMED
    if pending.removes:  # someone else may have removed it
        return Finding.UNCONFIRMED if body is None or _may_go_by(pending, body) else Finding.NOT_HAPPENED
    if body is None:  # without a UID, the write was to create it
        return Finding.UNCONFIRMED if pending.uid else Finding.NOT_HAPPENED
    if pending.facts is not None:
        node = msgspec.json.decode(msgspec.json.encode(body), type=Node)
        is_shown = node.version > pending.base_version and node_diff.shows(
            node_diff.audited_fields_of(node), pending.facts
        )
    else:
        is_shown = contains(body, pending.shows)
    return Finding.HAPPENED if is_shown else Finding.NOT_HAPPENED


def _may_go_by(pending: PendingWrite, body: Mapping[str, Any]) -> bool:
    """An eviction leaves a condition on its pod."""
    is_eviction = any(row.action is Action.EVICT for row in pending.rows)
    has_condition = any(one.get("type") == DISRUPTION_TARGET for one in body.get("status", {}).get("conditions", ()))
    return "deletionTimestamp" in body["metadata"] and (has_condition or not is_eviction)


def contains(found: Any, wanted: Any) -> bool:
    """As after a merge patch of `wanted`. The server may have added defaults, also inside lists."""
    if isinstance(wanted, list):
        return isinstance(found, list) and len(found) == len(wanted) and all(map(contains, found, wanted, strict=True))
    if not isinstance(wanted, Mapping):
        return bool(found == wanted)
    return all(contains(found.get(key) if isinstance(found, Mapping) else None, one) for key, one in wanted.items())
