"""The triggers. The first that fires decides what the node asks a slot for."""

from lifecycle.rules.triggers.configured import configured
from lifecycle.rules.triggers.deletion import deletion
from lifecycle.rules.triggers.drift import drift
from lifecycle.rules.triggers.quarantine import quarantine
from lifecycle.rules.triggers.repair import repair
from lifecycle.rules.triggers.terminate_request import terminate_request
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate, Trigger

TRIGGERS: tuple[Trigger, ...] = (
    terminate_request,
    deletion,
    quarantine,
    repair,
    configured,
    drift,
)


def first_request(candidate: Candidate) -> ActionRequest | None:
    return next((request for trigger in TRIGGERS if (request := trigger(candidate))), None)
