"""What a decision asks for. Each effect is safe to repeat."""

from datetime import datetime, timedelta
from enum import Enum, auto

from msgspec import Struct

from lifecycle.model.audit import Actor, Transition
from lifecycle.model.controllers import Detached, Workload
from lifecycle.model.groups import Group, Halt
from lifecycle.model.neighbours import KnownMachine
from lifecycle.model.objects import Node
from lifecycle.model.operation import NodeRecord, Operation, Refused, RequestedAction
from lifecycle.model.provider import Provider, ProviderRequest, Target
from lifecycle.model.work import Requeue
from lifecycle.model.workloads import Leftovers, Pod, PodDisruptionBudget

REPORT_INTERVAL = timedelta(seconds=1)  # between writes that change only a count or a message


class Fetch(Enum):
    """Read more before deciding. Most passes need none of it, and the cordon waits for none of it."""

    AGAIN = auto()  # nothing to read; the stored state moved on
    NODE_WORKLOADS = auto()
    CONFIRMATION = auto()
    POLICIES = auto()  # and all else that the safety checks need
    CONTROL_PLANE = auto()
    VOLUMES = auto()
    PEERS = auto()
    REPLACEMENT_CANDIDATES = auto()
    LOCAL_VOLUMES = auto()
    LOAD_BALANCERS = auto()
    DAEMON_SETS = auto()
    LEFTOVERS = auto()


class FetchWorkloads(Struct, frozen=True):
    names: frozenset[str]


class CheckProvider(Struct, frozen=True):
    action: RequestedAction
    termination_reason: str


class ReadMachine(Struct, frozen=True):
    neighbour: str
    target: Target
    signs: str


class ShieldMachine(Struct, frozen=True):
    known: KnownMachine
    is_wanted: bool
    actor: Actor = Actor()


class WriteNode(Struct, frozen=True):
    """Make the Node look like this, unless it has changed since we read it."""

    desired: Node
    rows: tuple[Transition, ...] = ()
    is_status: bool = False


class Removal(Struct, frozen=True):
    pod: Pod
    actor: Actor
    budgets: tuple[PodDisruptionBudget, ...] = ()
    spends_budget: bool = False
    delete: bool = False  # past the budget, because the user said so
    grace_seconds: int | None = None
    workload: Workload | None = None  # if the pod serves it
    fewest_ready: int = 0  # how many of that workload's pods must go on serving
    if_unchanged: bool = False  # it may go only because it is not Ready, and no budget would check that again


class Detachment(Struct, frozen=True):
    """Take a pod from its ReplicaSet, which then starts another."""

    pod: Pod
    actor: Actor
    workload: Workload
    record: Detached


class Removed(Struct, frozen=True):
    """The API server's answer to a removal."""

    removal: Removal
    is_accepted: bool = False
    refused: Refused | None = None  # neither accepted nor refused: the pod was gone already
    message: str = ""
    retry_after: int | None = None


class DetachAnswer(Struct, frozen=True):
    detachment: Detachment
    is_accepted: bool = False
    refused: Refused | None = None  # neither accepted nor refused: the pod has changed or gone
    message: str = ""


class EvictAnswers(Struct, frozen=True):
    removed: list[Removed]
    unanswered: list[Removal]
    detached: list[DetachAnswer]


class InFlight(Struct, frozen=True):
    """What drains have done or are about to do to some pods, and a list of them may not show yet. By UID."""

    leaving: frozenset[str] = frozenset()
    detached: frozenset[str] = frozenset()


class Evict(Struct, frozen=True):
    removals: tuple[Removal, ...]
    one_at_a_time: bool = False
    detachments: tuple[Detachment, ...] = ()  # for pods that cannot go now, as far as maxSurge allows


class Withdraw(Struct, frozen=True):
    """Take back what an operation made, and no longer needs."""

    leftovers: Leftovers
    actor: Actor
    operation_id: str | None = None


class CallProvider(Struct, frozen=True):
    provider: Provider
    request: ProviderRequest


class RemoveNode(Struct, frozen=True):
    """Delete the Node, and whatever its dead kubelet can no longer clean up."""


class DeletePods(Struct, frozen=True):
    """At once, as their machine is confirmed off."""

    pods: tuple[Pod, ...]


class PostHalt(Struct, frozen=True):
    group: Group
    halt: Halt


Effect = (
    Fetch
    | FetchWorkloads
    | CheckProvider
    | ReadMachine
    | ShieldMachine
    | WriteNode
    | Evict
    | Withdraw
    | CallProvider
    | RemoveNode
    | DeletePods
    | PostHalt
)


class StepResult(Struct, frozen=True):
    """What an operation does next."""

    operation: Operation
    effect: Effect | None = None
    requeue: Requeue = Requeue()
    why: str = ""  # for the audit, if the phase changed


class Decision(Struct, frozen=True):
    record: NodeRecord
    operation: Operation | None = None  # to be stored; it may have just ended
    rows: tuple[Transition, ...] = ()
    effect: Effect | None = None
    requeue: Requeue = Requeue()


def soonest(*times: datetime | None) -> datetime | None:
    return min((time for time in times if time is not None), default=None)


def either(*requeues: Requeue) -> Requeue:
    topics = frozenset().union(*(one.topics for one in requeues))
    return Requeue(soonest(*(one.at for one in requeues)), topics, any(one.is_waiting for one in requeues))
