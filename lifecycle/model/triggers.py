"""A group's triggers: what to do about a member that has a condition, a taint or a label."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated

from msgspec import field

from lifecycle.model import names
from lifecycle.model.objects import Condition, Node
from lifecycle.model.spec import Duration, Name, Spec, doc, text
from lifecycle.model.text import duration

_KEY_AND_VALUE = r"^ *[A-Za-z0-9][A-Za-z0-9._/-]* *(= *[A-Za-z0-9._-]* *)?"
ConditionText = Annotated[
    str,
    text(
        r"(?i)^ *[a-z0-9][a-z0-9._/-]* *(= *(true|false|unknown) *)?$",
        "a condition such as GpuFault or Ready=False",
        330,
    ),
]
TaintText = Annotated[
    str,
    text(
        _KEY_AND_VALUE + r"(:(NoSchedule|PreferNoSchedule|NoExecute) *)?$",
        "a taint such as key, key=value or key=value:NoSchedule",
        400,
    ),
]
LabelText = Annotated[str, text(_KEY_AND_VALUE + "$", "a label such as key or key=value", 400)]

# Acting on a node sets these, so a trigger on one would never clear.
OWN_CONDITIONS = tuple(kind for kind in names.NODE_CONDITIONS if kind not in names.MAINTENANCE_CONDITIONS)
OWN_KEYS = (names.UNSCHEDULABLE_TAINT, names.UPDATE_TAINT, names.LOAD_BALANCER_EXCLUSION)


class TriggerAction(StrEnum):
    """The mildest first."""

    CORDON = "Cordon"
    DRAIN = "Drain"
    UPDATE = "Update"
    REPLACE = "Replace"


def _split(text: str) -> tuple[str, str | None]:
    key, has_value, value = text.partition("=")
    return key.strip(), value.strip() if has_value else None


class When(Spec, frozen=True):
    condition: Annotated[ConditionText | None, doc("A node condition that is True, or TYPE=STATUS.")] = None
    taint: Annotated[TaintText | None, doc("A taint, as KEY[=VALUE][:EFFECT].")] = None
    label: Annotated[LabelText | None, doc("A label, as KEY[=VALUE].")] = None
    lasting: Annotated[Duration, doc("How long it must have been there.")] = field(default="0s", name="for")

    def __str__(self) -> str:
        kind = "condition" if self.condition else "taint" if self.taint else "label"
        return f"{kind} {getattr(self, kind).strip()}"

    def condition_on(self, node: Node) -> Condition | None:
        kind, status = _split((self.condition or "").lower())
        own = (one for one in node.status.conditions if kind and one.type.lower() == kind)
        return next((one for one in own if one.status.lower() == (status or "true") and not _is_ours(one)), None)

    def matches(self, node: Node) -> bool:
        if self.condition:
            return self.condition_on(node) is not None
        wanted, _, effect = (self.taint or self.label or "").partition(":")
        key, value = _split(wanted)
        if self.label:
            return key in node.labels and value in (None, node.labels[key])
        taints = (one for one in node.spec.taints if one.key == key and value in (None, one.value))
        return any(effect.strip() in ("", one.effect) for one in taints)

    @property
    def is_our_own_doing(self) -> bool:
        key = _split((self.condition or self.taint or self.label or "").partition(":")[0])[0]
        return key.lower() in map(str.lower, OWN_CONDITIONS) if self.condition else key in OWN_KEYS


def _is_ours(condition: Condition) -> bool:
    return condition.reason == names.UPDATE_REASON


class Trigger(Spec, frozen=True):
    name: Annotated[Name, doc("What the status and the audit trail call it.")]
    when: Annotated[When, doc("Exactly one of a condition, a taint and a label.")]
    action: Annotated[TriggerAction, doc("A cordon or a drain is released when that has cleared.")]
    deadline: Annotated[
        Duration | None,
        doc("The machine goes this long after, whatever we do. Evict every pod by then, past budgets if need be."),
    ] = None

    @property
    def problem(self) -> str:
        when = self.when
        if [when.condition, when.taint, when.label].count(None) != 2:
            return f"Trigger {self.name} must have exactly one of when.condition, when.taint and when.label"
        if when.is_our_own_doing:
            return f"Trigger {self.name} is on the {when}, which nodelife's own work sets, so it would never clear"
        if self.deadline and self.action not in (TriggerAction.DRAIN, TriggerAction.REPLACE):
            return f"Trigger {self.name} has a deadline, which goes only with Drain or Replace"
        if self.deadline and timedelta() < duration(when.lasting) >= duration(self.deadline):
            return f"Trigger {self.name} would fire only after its deadline, which counts from the start of when.for"
        return ""
