"""What a group's provider can be asked for, and what to remember of its answer."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model.groups import Group
from lifecycle.model.objects import Node
from lifecycle.model.operation import Call, RequestedAction
from lifecycle.model.provider import Answer, Capabilities, Outcome, Provider, Target

LONGEST_POLL, LONGEST_BACKOFF = 10, 30
_MACHINE_ANNOTATIONS = "cluster.x-k8s.io/"


def provider_of(group: Group | None, action: RequestedAction | None) -> Provider | None:
    """The provider that would be called for this, if there is one that can do it."""
    provider = group.provider if group else None
    match action:
        case RequestedAction.UPDATE | RequestedAction.REBOOT:
            return provider
        case RequestedAction.FENCE:
            return provider if provider and provider.capabilities.can_fence else None
        case RequestedAction.TERMINATE | RequestedAction.REPAIR:
            return provider if provider and provider.capabilities.can_terminate else None
    return None


def provider_named(name: str, groups: Iterable[Group]) -> Provider:
    """A cluster's Machines are all in one place, so any group can tell where. With none, they are looked for here."""
    providers = (group.provider for group in groups if group.provider and group.provider.name == name)
    return next(providers, Provider(name, {}, Capabilities()))


def target_of(node: Node, boot_id: str) -> Target:
    annotations = {key: value for key, value in node.annotations.items() if key.startswith(_MACHINE_ANNOTATIONS)}
    owner = next((one.name for one in node.metadata.owner_references), "")
    return Target(node.name, node.uid, node.spec.provider_id, boot_id, node.labels, annotations, owner)


def answered(call: Call, answer: Answer, now: datetime, jitter: float) -> Call:
    """`jitter` is between 0 and 1."""
    longest = LONGEST_POLL if answer.outcome is Outcome.WORKING else LONGEST_BACKOFF
    again_at = now + timedelta(
        seconds=(answer.poll_seconds or min(2 ** min(call.count, 10), longest)) * (0.5 + jitter / 2)
    )
    outcome = Outcome.WORKING if (call.outcome, answer.outcome) == (Outcome.WORKING, Outcome.RETRY) else answer.outcome
    is_undelivered = answer.is_anothers_doing or (call.is_undelivered and answer.was_turned_away)
    return replace(
        call,
        count=call.count + 1,
        outcome=outcome,
        message=answer.message[:500],
        again_at=again_at,
        machine_is_gone=answer.machine_is_gone,
        is_undelivered=is_undelivered,
        is_not_replaced=answer.is_not_replaced,
    )
