"""Which remedies a failed node has had. They are listed on the Node, so that no loss of ours makes a repair loop."""

from datetime import datetime, timedelta

import msgspec

from lifecycle.model import names
from lifecycle.model.decoding import LONG_AGO, bound_times, decode_annotation
from lifecycle.model.marks import as_annotation
from lifecycle.model.objects import Node, Part
from lifecycle.model.operation import Health, Kind, Operation, Phase, RequestedAction
from lifecycle.model.policy import Remedy, Updates
from lifecycle.model.provider import Provider
from lifecycle.model.spec import Instant

ACTIONS = {
    Remedy.REBOOT: RequestedAction.REBOOT,
    Remedy.FENCE: RequestedAction.FENCE,
    Remedy.REPLACE: RequestedAction.REPAIR,
}
RELAPSE_TIME = timedelta(hours=1)  # a node that fails again this soon gets the next remedy, and not the same


class Tried(Part, frozen=True):
    uid: str = ""
    remedies: tuple[Remedy, ...] = ()
    at: Instant = LONG_AGO

    def __post_init__(self) -> None:
        bound_times(self, "at")


def tried_on(node: Node) -> Tried:
    try:
        tried = decode_annotation(node.annotations.get(names.REMEDIES, "{}"), Tried)
    except msgspec.DecodeError:
        return Tried()
    return tried if tried.uid == node.uid else Tried()


def forget_at(node: Node, now: datetime) -> datetime | None:
    at = tried_on(node).at + RELAPSE_TIME if names.REMEDIES in node.annotations else now
    return at if at > now else None


def annotation_for(node: Node, health: Health | None, operation: Operation | None, now: datetime) -> str | None:
    tried = tried_on(node)
    # The `nodelife retry` that ends a halt also removes this.
    if operation and operation.kind is Kind.REPAIR and operation.committed_at and operation.phase is not Phase.HALTED:
        own = (remedy for remedy, action in ACTIONS.items() if action is operation.action)
        return as_annotation(Tried(node.uid, tuple(dict.fromkeys((*tried.remedies, *own))), operation.committed_at))
    return None if health is Health.RUNNING and forget_at(node, now) is None else as_annotation(tried)


def needs_no_drain(node: Node, action: RequestedAction | None, provider: Provider | None) -> bool:
    """A node that is not Ready may never stop a pod. A reboot loses no data, and a fence is meant to move pods."""
    only_reboots = action is RequestedAction.REBOOT and provider and provider.capabilities.updates is Updates.REBOOT
    return not node.is_ready and bool(only_reboots or action is RequestedAction.FENCE)
