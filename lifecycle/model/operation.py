"""An operation: a stored state machine bound to one node UID."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from lifecycle.model.audit import Actor


class Kind(StrEnum):
    DRAIN = "drain"
    UPDATE = "update"
    SURGE = "surge"
    TERMINATE = "terminate"
    PRESERVE = "preserve"


class Phase(StrEnum):
    STARTING = "Starting"
    PRE_DRAIN = "PreDrain"
    DRAINING = "Draining"
    DRAINED = "Drained"
    ACTING = "Acting"
    RETURNING = "Returning"
    POST_ACTION = "PostAction"
    SETTLING = "Settling"
    RECOVERING = "Recovering"
    HALTED = "Halted"
    SUCCEEDED = "Succeeded"
    CANCELLED = "Cancelled"
    FAILED = "Failed"

    @property
    def is_final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.CANCELLED, Phase.FAILED)


class Stored(Struct, frozen=True, omit_defaults=True):
    pass


class Refused(StrEnum):
    """Why the API server did not evict a pod."""

    BUDGET = "DisruptionBudget"
    STALE_BUDGET = "BudgetNotCurrent"
    OVERLAP = "OverlappingBudgets"
    THROTTLED = "Throttled"
    DENIED = "AdmissionDenied"
    FORBIDDEN = "Forbidden"
    NAMESPACE_TERMINATING = "NamespaceTerminating"
    ERROR = "Error"


class Refusal(Stored, frozen=True):
    kind: Refused
    message: str
    at: datetime
    retry_at: datetime
    attempts: int = 1
    budgets_seen: str = ""  # a change in the pod's budgets is a reason to ask again sooner
    of_delete: bool = False


class Cost(Stored, frozen=True):
    """How long a drain waited for one workload."""

    workload: str
    budget: str
    seconds: float
    is_waiting: bool = False


class Clock(Stored, frozen=True):
    started_at: datetime
    deadline: datetime | None


class DrainMemory(Stored, frozen=True):
    clocks: Mapping[str, Clock] = {}  # by request
    evicted: frozenset[str] = frozenset()  # pod UIDs
    first_generation: Mapping[str, frozenset[str]] = {}  # controller UID: its pods here when we first evicted one
    refusals: Mapping[str, Refusal] = {}  # by pod UID
    claims: frozenset[str] = frozenset()  # of evicted pods, until their volumes have detached
    daemon_sets: frozenset[str] = frozenset()  # by UID: seen to exist, and looked up again only to confirm the drain
    volumes_deadline: datetime | None = None
    queued_on: tuple[str, ...] = ()  # the budget of each pod that waits for room
    total: int = 0
    costs: tuple[Cost, ...] = ()
    detach_refusals: Mapping[str, Refusal] = {}  # by workload
    awaited_since: Mapping[str, datetime] = {}  # by the UID of a pod that is not Ready, or by a workload that lacks one
    waits_for_others: bool = False  # for pods that the operations of other nodes have taken
    ready_before: Mapping[str, int] = {}  # by workload, when we first took one of its pods


class Before(Stored, frozen=True):
    """What a node was like at the point of no return. It, or its replacement, is back when it is like that again."""

    taints: tuple[str, ...] = ()  # as key:effect
    daemon_sets: tuple[str, ...] = ()  # as namespace/name: those that were Ready there, or are system-critical
    runs: Mapping[str, tuple[str, ...]] = {}  # by pod UID: a digest of each container's run
    ready: Mapping[str, int] = {}  # the drain's `ready_before`


class Target(Stored, frozen=True):
    """The machine as it was at the point of no return. Its Node may be gone by the time we need this."""

    name: str
    uid: str
    provider_id: str = ""
    boot_id: str = ""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    needs_successor: bool = False  # set only for the check before an update, unless a surge machine stands in


class Wait(Stored, frozen=True):
    reason: str
    message: str
    is_stuck: bool = False  # waiting alone will not end it


class Operation(Stored, frozen=True):
    id: str
    kind: Kind
    node_name: str
    node_uid: str
    group: str
    actor: Actor
    started_at: datetime
    phase: Phase = Phase.STARTING
    has_slot: bool = False
    finished_at: datetime | None = None
    wait: Wait | None = None
    waiting_since: datetime | None = None
    drain: DrainMemory = DrainMemory()
    drain_seconds: float | None = None
    reported_at: datetime | None = None  # when its progress was last written to the node
    zone: str = ""
    is_control_plane: bool = False
    termination_reason: str = ""
    causes: tuple[str, ...] = ()  # the kinds of being out of date that an update is to cure
    replace: bool = False
    target: Target | None = None
    before: Before | None = None  # format 1 kept none
    leaves_load_balancers: bool = False
    left_load_balancers_at: datetime | None = None
    skip_cause: str = ""  # why it gave up on its drain and put the node back
    acted_at: datetime | None = None
    return_by: datetime | None = None
    attempt: int = 0  # goes up when a call failed for good, so that a retry is a new request
    calls: int = 0
    call_again_at: datetime | None = None
    provider_message: str = ""
    machine_is_gone: bool = False
    is_cleared: bool = False  # nothing is left to do before the Node object may go
    replacement_uid: str | None = None
    settled_at: datetime | None = None
    halt_cause: str = ""
    halted_in: Phase | None = None
    halt_is_posted: bool = False

    @property
    def is_back(self) -> bool:
        """Its node may take pods again. What is left is to see that all is well."""
        is_unrecovered = self.phase is Phase.HALTED and self.halted_in is Phase.RECOVERING
        return self.phase in (Phase.SETTLING, Phase.RECOVERING) or is_unrecovered


class Health(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    UNKNOWN = "Unknown"
    FAILED = "Failed"


class Want(StrEnum):
    """What a node would have a slot for."""

    TERMINATE = "terminate"
    REPAIR = "repair"
    QUARANTINE = "quarantine"
    UPDATE = "update"


class Member(Stored, frozen=True):
    """What a node's last pass concluded. Its group's pass hands out slots from these."""

    groups: tuple[str, ...] = ()
    revision: str = ""  # of the group that this was concluded under
    health: Health | None = None
    ailing_seconds: float = 0
    ailing_checked_at: datetime | None = None  # None while the health clock stands still
    is_preserved: bool = False
    is_auto_preserved: bool = False
    may_auto_preserve: bool = False
    preservation_spent: bool = False  # in this failure, so it is not preserved unasked again
    quarantine_declined: bool = False  # a person uncordoned it in this failure
    causes: tuple[str, ...] = ()  # why it is out of date, a line each
    next_cause_at: datetime | None = None  # from then on, `causes` is incomplete
    want: Want | None = None
    termination_reason: str = ""
    skip: str = ""  # why it is passed over
    provider_problem: str = ""
    last_look_blocker: str = ""  # found just before a start, and looked for again until it has gone
    budgets: tuple[str, ...] = ()  # the disruption budget of each of its pods
    would_stall: bool = False  # one of those had no room when it got in line
    stand_in: str = ""
    problems: tuple[str, ...] = ()  # bad input that has been reported
