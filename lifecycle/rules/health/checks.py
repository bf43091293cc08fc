"""Pending, Running, Unknown and Failed."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.objects import Node
from lifecycle.model.operation import Health, NodeRecord
from lifecycle.model.policy import HealthPolicy
from lifecycle.model.text import duration, join_truncated

CHECK_INTERVAL = timedelta(seconds=30)
LONGEST_COUNTED_GAP = 2 * CHECK_INTERVAL  # a longer one between two passes means that nobody was looking


def failing_conditions(node: Node, policy: HealthPolicy) -> list[str]:
    listed = {name.strip().lower() for name in policy.conditions} - {names.READY.lower()}
    found = [
        f"{one.type}={one.status}"
        for one in node.status.conditions
        if one.type.lower() in listed and one.status != "False"
    ]
    return found if node.is_ready else [f"Ready={node.status.status_of(names.READY) or 'absent'}", *found]


def is_starting(node: Node) -> bool:
    return any(taint.key == names.GARDENER_NOT_READY_TAINT for taint in node.spec.taints)


def evaluate(
    node: Node,
    record: NodeRecord,
    policy: HealthPolicy,
    *,
    is_excused: bool,
    is_quarantined: bool,
    seeing_since: datetime | None,
    now: datetime,
) -> tuple[NodeRecord, datetime | None]:
    """The record with the node's health, and when to look again. The clock stands still while it is excused."""
    is_new = now - node.created_at < duration(policy.creation_timeout)
    is_pending = record.health is Health.PENDING or (record.health is None and is_new)
    if not failing_conditions(node, policy) and not (is_pending and is_starting(node)):
        return replace(record, health=Health.RUNNING, ailing_seconds=0, ailing_checked_at=None), None
    if record.health is Health.FAILED or (record.health is None and is_quarantined):
        return replace(record, health=Health.FAILED), None

    ailing = timedelta(seconds=record.ailing_seconds)
    if record.ailing_checked_at and seeing_since:
        ailing += max(timedelta(), min(now - max(record.ailing_checked_at, seeing_since), LONGEST_COUNTED_GAP))
    is_running = seeing_since is not None and not is_excused
    remaining = duration(policy.creation_timeout if is_pending else policy.timeout) - ailing
    if is_running and remaining <= timedelta():
        return replace(record, health=Health.FAILED, ailing_checked_at=None), None
    record = replace(
        record,
        health=Health.PENDING if is_pending else Health.UNKNOWN,
        ailing_seconds=ailing.total_seconds(),
        ailing_checked_at=now if is_running else None,
    )
    if is_excused:  # whatever ends the excuse changes the node, which wakes it
        return record, None
    return record, now + (min(remaining, CHECK_INTERVAL) if is_running else timedelta(seconds=5))


def why_unhealthy(node: Node, policy: HealthPolicy) -> str:
    return join_truncated(failing_conditions(node, policy), 10)
