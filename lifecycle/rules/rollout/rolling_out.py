"""The RollingOut condition of a group and of the fleet, worded as Cluster API words it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lifecycle.model import names
from lifecycle.model.objects import Condition
from lifecycle.model.text import count, join_truncated
from lifecycle.rules.node.conditions import condition

MOST_CAUSES = 20
MOST_ENTRIES = 3
_NOT_ROLLING_OUT = condition(names.ROLLING_OUT, False, "NotRollingOut")
_UNREPORTED = condition(names.ROLLING_OUT, None, "", f"Condition {names.ROLLING_OUT} not yet reported")


def of_group(out_of_date: Sequence[Iterable[str]]) -> Condition:
    """From the causes of each member that is out of date."""
    if not out_of_date:
        return _NOT_ROLLING_OUT
    drift_reasons = sorted(
        {cause for record in out_of_date for cause in record},
        key=lambda cause: (not cause.startswith("Version"), cause),
    )
    lines = [
        f"Rolling out {len(out_of_date)} not up-to-date replicas",
        *(f"* {cause}" for cause in drift_reasons[:MOST_CAUSES]),
    ]
    if len(drift_reasons) > MOST_CAUSES:
        lines.append(f"* And {count(len(drift_reasons) - MOST_CAUSES, 'other cause')}")
    return condition(names.ROLLING_OUT, True, "RollingOut", "\n".join(lines))


def of_fleet(groups: Iterable[tuple[str, Condition | None]]) -> Condition:
    """From each group's name and its own condition."""
    names_by_message: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, reported in groups:
        if (one := reported or _UNREPORTED).status != "False":
            names_by_message[one.status, one.message].append(name)
    if not names_by_message:
        return _NOT_ROLLING_OUT
    entries = sorted(names_by_message.items(), key=lambda item: (item[0][0] != "True", -len(item[1]), sorted(item[1])))
    lines = [
        f"* NodeGroup{'s' if len(group_names) > 1 else ''} {join_truncated(group_names)}:{_indented(message)}"
        for (_, message), group_names in entries[:MOST_ENTRIES]
    ]
    for status, what in (("True", "with other issues"), ("Unknown", "with status unknown")):
        if rest := sum(len(group_names) for (theirs, _), group_names in entries[MOST_ENTRIES:] if theirs == status):
            lines.append(f"And {count(rest, 'NodeGroup')} {what}")
    is_rolling = entries[0][0][0] == "True"
    return condition(
        names.ROLLING_OUT,
        True if is_rolling else None,
        "RollingOut" if is_rolling else "RollingOutUnknown",
        "\n".join(lines),
    )


def _indented(message: str) -> str:
    lines = message.split("\n")
    bulleted = [line.startswith("* ") for line in lines]
    if len(lines) == 1 and not bulleted[0]:
        return f" {message}"
    if all(bulleted):
        return "".join(f"\n  {line}" for line in lines)
    return "".join(
        f"\n    {line}" if is_bulleted else f"\n  * {line}" for line, is_bulleted in zip(lines, bulleted, strict=True)
    )
