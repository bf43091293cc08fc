"""What we ask of a provider, and what it can answer."""

from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from typing import Any

from msgspec import Struct

from lifecycle.model.objects import Condition, HasConditions, Node, Object, Part
from lifecycle.model.policy import Updates


class Capabilities(Struct, frozen=True, omit_defaults=True):
    """All that a rule may know about a provider."""

    updates: Updates | None = None  # None: it may reboot or replace
    can_terminate: bool = True
    can_surge: bool = False
    can_withdraw: bool = False  # a request that it has yet to carry out is taken back before the uncordon
    surges_by_detaching: bool = False  # its pool then counts the surge node, and no longer the old one


class Provider(Struct, frozen=True):
    name: str
    spec: Mapping[str, Any]
    capabilities: Capabilities


class Target(Struct, frozen=True, omit_defaults=True):
    """The machine as it was at the commit point. Its Node may be gone by the time we need this."""

    name: str
    uid: str
    provider_id: str = ""
    boot_id: str = ""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    needs_successor: bool = False  # set only for the check before an update, unless it has a surge node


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
    timeout: timedelta  # after this, it must not begin


class Outcome(StrEnum):
    DONE = "Done"
    WORKING = "Working"  # accepted; ask again
    RETRY = "Retry"  # no usable answer; ask again, with backoff
    FAILED = "Failed"


class Answer(Struct, frozen=True):
    outcome: Outcome
    message: str = ""
    machine_is_gone: bool = False  # with DONE: an update ended the machine, so its Node may be deleted
    was_turned_away: bool = False  # with RETRY: the provider did not take this request in


class RunSpec(Part, frozen=True):
    suspend: bool = False


class Run(Object, frozen=True):
    """A Job of the `job` provider."""

    spec: RunSpec = RunSpec()
    status: HasConditions = HasConditions()

    def reached(self, kind: str) -> Condition | None:
        return condition if (condition := self.status.condition(kind)) and condition.is_true else None

    @property
    def is_finished(self) -> bool:
        return bool(self.reached("Complete") or self.reached("Failed"))

    @property
    def has_timed_out(self) -> bool:
        """Its controller has then deleted its pod, so there is no log to keep it for."""
        return (failure := self.reached("Failed")) is not None and failure.reason == "DeadlineExceeded"

    def is_for(self, node: Node) -> bool:
        return any(owner.uid == node.uid for owner in self.metadata.owner_references)
