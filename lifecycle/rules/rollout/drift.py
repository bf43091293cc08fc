"""Why a member is out of date."""

from datetime import datetime

from lifecycle.model import names
from lifecycle.model.calendar import instant_of
from lifecycle.model.effects import soonest
from lifecycle.model.groups import Group
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, Operation
from lifecycle.model.text import duration, format_rfc3339, parse_rfc3339
from lifecycle.model.versions import is_same_text, satisfies
from lifecycle.rules.rollout import reboot_check


def last_renewed(node: Node) -> datetime:
    return max(node.created_at, parse_rfc3339(node.annotations.get(names.UPDATED_AT)) or node.created_at)


def _deadlines(node: Node, group: Group) -> dict[str, tuple[datetime, str]]:
    """The causes that begin at a known time."""
    rules, renewed = group.spec.up_to_date, last_renewed(node)
    deadlines = {}
    if rules.max_age and (max_age := duration(rules.max_age)):
        deadlines[f"age={rules.max_age}"] = (renewed + max_age, f"Older than {rules.max_age}")
    if rules.rollout_after and renewed < (after := instant_of(rules.rollout_after)):
        deadlines[f"after={format_rfc3339(after)}"] = (after, "NodeGroup spec.upToDate.rolloutAfter expired")
    if (roll := group.roll) and roll.all and renewed < roll.at:
        deadlines[f"roll={format_rfc3339(roll.at)}"] = (roll.at, "A roll of all members was requested")
    return deadlines


def drift_reasons_of(node: Node, group: Group, now: datetime) -> dict[str, str]:
    """A line for each cause. Its key names what is wanted, so that a new requirement is another cause."""
    rules, info = group.spec.up_to_date, node.status.node_info
    versions = (
        ("Version", info.kubelet_version, rules.kubelet_version, satisfies),
        ("Kernel version", info.kernel_version, rules.kernel_version, is_same_text),
        ("OS image", info.os_image, rules.os_image, is_same_text),
    )
    drift_reasons = {
        f"{what}={wanted}": f"{what} {current or 'unknown'}, {wanted} required"
        for what, current, wanted, matches in versions
        if wanted and not matches(current, wanted)
    }
    for key, wanted in sorted(rules.labels.items()):
        if (current := node.labels.get(key)) != wanted:
            drift_reasons[f"label {key}={wanted}"] = (
                f"Label {key} {'missing' if current is None else current}, {wanted} required"
            )
    if rules.reboot_required and (report := reboot_check.report_on(node)) and report.cause:
        drift_reasons[reboot_check.CAUSE] = f"Reboot required: {report.cause}"
    if names.NEEDS_UPDATE in node.annotations:
        drift_reasons[names.NEEDS_UPDATE] = f"Annotation {names.NEEDS_UPDATE} is set"
    return drift_reasons | {key: line for key, (at, line) in _deadlines(node, group).items() if at <= now}


def next_cause_at(node: Node, group: Group, now: datetime) -> datetime | None:
    return soonest(*(at for at, _ in _deadlines(node, group).values() if at > now))


def annotations_after_update(node: Node, operation: Operation) -> dict[str, str | None]:
    """A nomination that came after the provider was called is a new one, and stays."""
    if (
        operation.committed_at is None
        or operation.kind is Kind.REPAIR
        or parse_rfc3339(node.annotations.get(names.UPDATED_AT)) == operation.committed_at
    ):
        return {}
    is_served = operation.kind is not Kind.UPDATE or names.NEEDS_UPDATE in operation.drift_reasons
    return dict.fromkeys([names.NEEDS_UPDATE] if is_served else []) | {
        names.UPDATED_AT: operation.committed_at.isoformat()
    }
