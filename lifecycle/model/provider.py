"""What we ask of a provider, and what it can answer."""

from enum import StrEnum

from msgspec import Struct

from lifecycle.model.objects import Condition, HasConditions, Node, Object, Part
from lifecycle.model.operation import Target


class ProviderAction(StrEnum):
    UPDATE = "update"
    TERMINATE = "terminate"
    SURGE = "surge"


class ProviderRequest(Struct, frozen=True):
    action: ProviderAction
    replace: bool
    operation: str
    group: str
    target: Target
    idempotency_key: str  # the same on every repeat


class Outcome(StrEnum):
    DONE = "Done"
    WORKING = "Working"  # accepted; ask again
    RETRY = "Retry"  # no usable answer; ask again, with backoff
    FAILED = "Failed"


class Answer(Struct, frozen=True):
    outcome: Outcome
    message: str = ""
    machine_is_gone: bool = False  # with DONE: an update ended the machine, so its Node may be deleted


class JobSpec(Part, frozen=True):
    suspend: bool = False


class Run(Object, frozen=True):
    """A Job of the `job` provider."""

    spec: JobSpec = JobSpec()
    status: HasConditions = HasConditions()

    def reached(self, kind: str) -> Condition | None:
        return condition if (condition := self.status.condition(kind)) and condition.is_true else None

    @property
    def is_finished(self) -> bool:
        return bool(self.reached("Complete") or self.reached("Failed"))

    def is_for(self, node: Node) -> bool:
        return any(owner.uid == node.uid for owner in self.metadata.owner_references)
