"""An operation: a place in a plan, bound to one node UID."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from lifecycle.model.audit import Actor
from lifecycle.model.formats import Versioned
from lifecycle.model.neighbours import Activity, Doing, KnownMachine
from lifecycle.model.provider import Outcome, Provider, Target


class Kind(StrEnum):
    DRAIN = "drain"
    UPDATE = "update"
    TERMINATE = "terminate"
    PRESERVE = "preserve"
    TRIGGER = "trigger"  # a trigger's cordon or drain, within the budget
    REPAIR = "repair"  # that keeps the machine

    @property
    def ends_with_a_provider(self) -> bool:
        return self in (Kind.UPDATE, Kind.TERMINATE, Kind.REPAIR)


class Plan(StrEnum):
    """`rules.operation.plans` has the steps of each."""

    DRAIN = "Drain"
    QUARANTINE = "Quarantine"
    TRIGGERED_CORDON = "TriggeredCordon"
    TRIGGERED_DRAIN = "TriggeredDrain"
    FENCE = "Fence"
    UPDATE = "Update"
    SURGE_REPLACE = "SurgeReplace"
    REMOVE_SURGED = "RemoveSurged"  # a cancelled operation has added the surge node already
    REPLACE = "Replace"
    REMOVE = "Remove"
    # An operation switches to one of these when things turn out otherwise than its first plan has it.
    MACHINE_GONE = "MachineGone"
    NODE_GONE = "NodeGone"
    NOT_REPLACED = "NotReplaced"
    GONE_NOT_REPLACED = "GoneNotReplaced"
    NOT_SHRUNK = "NotShrunk"
    TAKEN_OVER = "TakenOver"
    NO_PROVIDER = "NoProvider"
    PUT_BACK = "PutBack"


class Slot(StrEnum):
    NONE = "None"
    AWAITED = "Awaited"
    HELD = "Held"


class Phase(StrEnum):
    STARTING = "Starting"
    CORDONED = "Cordoned"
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
    """How long a drain waited for one workload, and how much of that for room in its budget."""

    workload: str
    budget: str  # if it waited for one
    seconds: float
    budget_seconds: float | None = None  # earlier releases charged the budget all of the time
    # Of a wait that goes on, and is not in those figures yet:
    since: datetime | None = None
    budget_since: datetime | None = None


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
    has_taken_pods: bool = False
    costs: tuple[Cost, ...] = ()
    detach_refusals: Mapping[str, Refusal] = {}  # by workload
    awaited_since: Mapping[str, datetime] = {}  # by the UID of a pod that is not Ready, or by a workload that lacks one
    waits_for_others: bool = False  # for pods that the operations of other nodes have taken
    ready_before: Mapping[str, int] = {}  # by workload, when we first took one of its pods


class Before(Stored, frozen=True):
    """What a node was like at the commit point. It, or its replacement, is back when it is like that again."""

    taints: tuple[str, ...] = ()  # as key:effect
    daemon_sets: tuple[str, ...] = ()  # as namespace/name: those that were Ready there, or are system-critical
    runs: Mapping[str, tuple[str, ...]] = {}  # by pod UID: a digest of each container's run
    ready: Mapping[str, int] = {}  # the drain's `ready_before`


class Blocker(Stored, frozen=True):
    reason: str
    message: str
    is_stuck: bool = False  # waiting alone will not end it
    is_deliberate: bool = False  # a person, the calendar or a safety check holds the work back

    @property
    def is_standstill(self) -> bool:
        return self.is_stuck or self.is_deliberate


class Health(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    UNKNOWN = "Unknown"
    FAILED = "Failed"


class RequestedAction(StrEnum):
    """What a node would have a slot for, in the order in which they get one."""

    TERMINATE = "terminate"
    FENCE = "fence"
    REBOOT = "reboot"
    REPAIR = "repair"  # by replacing it
    QUARANTINE = "quarantine"
    DRAIN = "drain"
    CORDON = "cordon"
    UPDATE = "update"

    @property
    def is_repair(self) -> bool:
        return self in (RequestedAction.FENCE, RequestedAction.REBOOT, RequestedAction.REPAIR)


class Call(Stored, frozen=True):
    """One request to the provider, over all its repeats."""

    attempt: int = 0  # each request of an operation has its own, and so its own idempotency key
    count: int = 0
    outcome: Outcome | None = None  # stays WORKING through a repeat that gets no answer
    message: str = ""
    again_at: datetime | None = None
    machine_is_gone: bool = False
    is_undelivered: bool = False  # it has not been sent, or was turned away each time
    is_not_replaced: bool = False
    is_node_going: bool = False  # as it was when the provider was last asked


# What is stored keeps the names that it was first given.
_OPERATION_KEYS = {"blocker": "wait", "drift_reasons": "causes", "committed_at": "acted_at"}
_RECORD_KEYS = {"action": "want", "drift_reasons": "causes", "surge_node": "stand_in"}


class Operation(Versioned, frozen=True, rename=_OPERATION_KEYS):
    id: str
    kind: Kind
    node_name: str
    node_uid: str
    group: str
    actor: Actor
    started_at: datetime
    plan: Plan
    step: str
    action: RequestedAction | None = None  # None for a person's drain
    rollout_id: str | None = None
    slot: Slot = Slot.NONE

    # Where it stands.
    phase: Phase = Phase.STARTING
    step_since: datetime | None = None
    blocker: Blocker | None = None
    waiting_since: datetime | None = None
    halt_cause: str = ""
    halt_is_posted: bool = False
    finished_at: datetime | None = None

    # The node as it was at the start.
    zone: str = ""
    is_control_plane: bool = False
    termination_reason: str = ""
    follows_deletion: bool = False  # nobody asked for the termination; its Node was deleted
    drift_reasons: tuple[str, ...] = ()  # the kinds of being out of date that an update is to cure

    # The drain.
    drain: DrainMemory = DrainMemory()
    drain_seconds: float | None = None
    drained_at: datetime | None = None
    reported_at: datetime | None = None  # when its progress was last written to the node
    leaves_load_balancers: bool = False
    skip_cause: str = ""  # why it gave up on its drain and put the node back

    # The machine.
    surged_at: datetime | None = None
    committed_at: datetime | None = None
    provider: Provider | None = None  # as its group had it then. Its spec may hold a secret, so it goes at the end
    target: Target | None = None
    is_replaced_on_demand: bool = False  # whoever launched it launches another only if pods need one
    before: Before | None = None  # format 1 kept none
    call: Call = Call()
    return_by: datetime | None = None
    replacement_uid: str | None = None

    @property
    def owes_a_machine(self) -> bool:
        """If its machine goes, another must come."""
        return self.plan in (Plan.UPDATE, Plan.REPLACE, Plan.MACHINE_GONE, Plan.NODE_GONE, Plan.TAKEN_OVER)

    @property
    def plan_without_its_node(self) -> Plan:
        """For an update whose Node goes, though no provider has said that its machine has."""
        return Plan.GONE_NOT_REPLACED if self.is_replaced_on_demand else Plan.NODE_GONE

    @property
    def can_leave_pods_behind(self) -> bool:
        """Pods that never stop may still run. Only stopping their machine, or keeping it aside, goes on regardless."""
        return self.kind in (Kind.TERMINATE, Kind.REPAIR, Kind.PRESERVE)

    @property
    def is_adding_a_machine(self) -> bool:
        return self.plan is Plan.SURGE_REPLACE and self.slot is Slot.NONE


class NodeRecord(Versioned, frozen=True, rename=_RECORD_KEYS):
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
    drift_reasons: tuple[str, ...] = ()  # why it is out of date, a line each
    next_cause_at: datetime | None = None  # from then on, `causes` is incomplete
    action: RequestedAction | None = None
    termination_reason: str = ""
    terminated_by: Actor | None = None
    preserved_by: Actor | None = None
    triggered_by: Actor | None = None  # if one of its group's triggers asks for the action
    declined_triggers: tuple[str, ...] = ()  # a person has uncordoned it under these, and it still matches
    is_flagged: bool = False  # it matches a trigger that has no deadline
    skip: str = ""  # why it is passed over
    provider_problem: str = ""
    reboot_check_problem: str = ""
    last_look_blocker: str = ""  # found just before a start, and looked for again until it has gone
    budgets: tuple[str, ...] = ()  # the disruption budget of each of its pods
    would_stall: bool = False  # one of those had no room when it got in line
    surge_node: str = ""
    problems: tuple[str, ...] = ()  # bad input that has been reported
    neighbour: Activity | None = None
    machine: KnownMachine | None = None
    kept_for: str = ""  # who or what keeps it from being removed, as in "held by alice"

    @property
    def removal(self) -> Activity | None:
        """What a neighbour is doing, if that is to drain the node and end its machine."""
        return self.neighbour if self.neighbour and self.neighbour.doing is Doing.REMOVING else None

    @property
    def is_left_to_neighbour(self) -> bool:
        """It is skipped, but needs no person: nobody asked for this node, and another controller is seeing to it."""
        is_unasked = self.action is not RequestedAction.TERMINATE
        return is_unasked and self.neighbour is not None and self.skip == self.neighbour.summary
