"""What we ask of a provider, and what it can answer."""

from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from typing import Any

from msgspec import Struct

from lifecycle.model.objects import Condition, HasConditions, Node, Object, Part
from lifecycle.model.policy import Updates


class SecondDrain(Struct, frozen=True, omit_defaults=True):
    """How a provider's own controller drains a node before it ends the machine."""

    by: str
    taint: str = ""  # if set, it evicts every pod that does not tolerate this; else all but those of DaemonSets
    heeds_drain_label: bool = False
    heeds_do_not_disrupt: bool = False


class Capabilities(Struct, frozen=True, omit_defaults=True):
    """All that a rule may know about a provider."""

    updates: Updates | None = None  # None: it may reboot or replace
    can_terminate: bool = True
    can_surge: bool = False
    can_fence: bool = False  # it switches a machine off and on, and says "done" only of one that it sees so
    can_withdraw: bool = False  # a request that it has yet to carry out is taken back before the uncordon
    surges_by_detaching: bool = False  # its pool then counts the surge node, and no longer the old one
    confirms_the_end: bool = False  # of a machine that it updates, so it is still asked once the Node has gone
    second_drain: SecondDrain | None = None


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
    owner: str = ""  # the name of the object that owns the Node, if one does


class ProviderAction(StrEnum):
    UPDATE = "update"
    TERMINATE = "terminate"
    SURGE = "surge"
    POWER_OFF = "power off"
    POWER_ON = "power on"


class Intent(Struct, frozen=True):
    """What a provider is going to be asked for, so that it can refuse before the cordon."""

    action: ProviderAction
    replace: bool
    target: Target


class ProviderRequest(Struct, frozen=True):
    action: ProviderAction
    replace: bool
    operation: str
    group: str
    target: Target
    idempotency_key: str  # the same on every repeat
    timeout: timedelta  # after this, it must not begin
    is_accepted: bool = False  # an earlier call has been answered with WORKING
    only_looks: bool = False  # change nothing. The answer is DONE if it is so already, and else RETRY


class Outcome(StrEnum):
    DONE = "Done"
    WORKING = "Working"  # accepted; ask again
    RETRY = "Retry"  # no usable answer; ask again, with backoff
    FAILED = "Failed"


class Answer(Struct, frozen=True):
    outcome: Outcome
    message: str = ""
    machine_is_gone: bool = False  # with DONE: an update ended the machine, so its Node may be deleted
    was_turned_away: bool = False  # this call did not take the request in, though an earlier one may have
    is_anothers_doing: bool = False  # the machine is being ended, and no call of ours has brought that about
    is_not_replaced: bool = False  # with DONE: another machine comes only if pods need one
    poll_seconds: float | None = None  # with WORKING, if it is worth asking again that soon


class Shield(StrEnum):
    NONE = "None"
    OURS = "Ours"
    THEIRS = "Theirs"


class MachineState(Struct, frozen=True, omit_defaults=True):
    """What another controller's record of a machine says."""

    name: str = ""  # with its kind
    is_gone: bool = False
    is_deleting: bool = False
    awaits_deletion: bool = False  # its rollout deletes no machine itself, and leaves that to others
    cause: str = ""  # why it is being deleted, or is to be
    detail: str = ""  # how its deletion stands
    shield: Shield = Shield.NONE
    problem: str = ""  # why it could not be read or written; the rest then says nothing
    may_mend: bool = False  # by itself

    @property
    def is_leaving(self) -> bool:
        return self.is_gone or self.is_deleting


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
