"""Which steps, outcomes, triggers and safety checks the histories reach, and what it is like without a check."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

from lifecycle.model.operation import Kind
from lifecycle.rules.operation import advance
from lifecycle.rules.operation.plans import PLANS
from lifecycle.rules.operation.step import Step
from lifecycle.rules.safety import table as safety
from lifecycle.rules.triggers import table as triggers

CHECKS = {check.__name__: check for check in safety.SAFETY_CHECKS}
_OUTCOMES = {
    Kind.DRAIN: ("Succeeded", "Cancelled"),
    Kind.PRESERVE: ("Succeeded", "Cancelled"),
    Kind.TRIGGER: ("Succeeded", "Cancelled"),
    Kind.REPAIR: ("Succeeded", "Cancelled", "Failed"),
    Kind.UPDATE: ("Succeeded", "Cancelled", "Failed"),
    Kind.TERMINATE: ("Succeeded", "Cancelled", "Failed"),
}


def goals():
    steps = {step for plan in PLANS.values() for step in plan}
    has_own_retry = (
        step for step in steps if step.retry.__func__ is not Step.retry.__func__ and step.__name__ != "PutBack"
    )
    return {
        *(f"step {step.__name__} of {plan}" for plan, own in PLANS.items() for step in own),
        *(f"halt in {step.__name__}" for step in has_own_retry),
        *(f"outcome {outcome} of {kind}" for kind, own in _OUTCOMES.items() for outcome in own),
        *(f"check {name}" for name in CHECKS),
        *(f"trigger {trigger.__name__}" for trigger in triggers.TRIGGERS),
    }


def outcomes(world):
    return {f"outcome {one.phase} of {one.kind}" for one in world.operations() if one.finished_at}


@contextmanager
def recording():
    """Yields a counter of the goals that are reached meanwhile."""
    reached, apply = Counter(), advance.apply

    def counted(function, kind):
        def call(given):
            if answer := function(given):
                reached[f"{kind} {function.__name__}"] += 1
            return answer

        return call

    def apply_and_count(ctx, step, result):
        reached[f"step {step.__name__} of {ctx.operation.plan}"] += 1
        reached[f"halt in {step.__name__}"] += isinstance(result, advance.Halted)
        return apply(ctx, step, result)

    with (
        mock.patch.object(advance, "apply", apply_and_count),
        mock.patch.object(safety, "SAFETY_CHECKS", [counted(one, "check") for one in safety.SAFETY_CHECKS]),
        mock.patch.object(triggers, "TRIGGERS", [counted(one, "trigger") for one in triggers.TRIGGERS]),
    ):
        yield reached


def without(name):
    return mock.patch.object(safety, "SAFETY_CHECKS", [check for other, check in CHECKS.items() if other != name])
