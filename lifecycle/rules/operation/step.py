"""What a step is given, what it declares, and what it can answer."""

from datetime import datetime
from enum import Enum, auto
from typing import ClassVar

from msgspec import Struct

from lifecycle.model.effects import Effect
from lifecycle.model.groups import Group
from lifecycle.model.operation import Blocker, Operation, Phase, Plan
from lifecycle.model.policy import Rollout
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.rules.drain.status import OWN_REQUEST, DrainStatus
from lifecycle.rules.node.evaluate import NodeEvaluation


class StepContext(Struct, frozen=True):
    snapshot: NodeSnapshot
    operation: Operation
    evaluation: NodeEvaluation | None = None  # None if the Node is gone
    statuses: tuple[DrainStatus, ...] = ()  # of the drain, if the step has one

    @property
    def now(self) -> datetime:
        return self.snapshot.now

    @property
    def present(self) -> NodeEvaluation:
        assert self.evaluation is not None, "this step needs the Node"
        return self.evaluation

    @property
    def group(self) -> Group | None:
        return self.snapshot.group_of(self.operation)

    @property
    def rollout(self) -> Rollout:
        return group.spec.rollout if (group := self.group) else Rollout()

    @property
    def own_status(self) -> DrainStatus | None:
        return next((status for status in self.statuses if status.request.key == OWN_REQUEST), None)

    @property
    def has_rebooted(self) -> bool:
        node, target = self.snapshot.node, self.operation.target
        return node is not None and target is not None and node.boot_id != target.boot_id


class Done(Struct, frozen=True):
    operation: Operation
    why: str = ""


class Blocked(Struct, frozen=True):
    operation: Operation
    blocker: Blocker | None  # None: it rests here, as it should
    topics: tuple[str, ...] = ()
    until: datetime | None = None


class Do(Struct, frozen=True):
    """Read or write something, and ask this step again."""

    operation: Operation
    effect: Effect


class Halted(Struct, frozen=True):
    """Stop the group until a person retries."""

    operation: Operation
    cause: str


class Switch(Struct, frozen=True):
    """Go on with the first step of another plan."""

    operation: Operation
    plan: Plan
    why: str


class Again(Struct, frozen=True):
    """Begin this step anew, after a halt."""

    operation: Operation


class End(Struct, frozen=True):
    operation: Operation
    outcome: Phase
    why: str = ""


StepAnswer = Done | Blocked | Do | Halted | Switch | Again | End


class NodeState(Enum):
    """What a step needs of its node. That is written before the step is run."""

    UNTOUCHED = auto()
    MARKED = auto()  # and in service
    CORDONED = auto()
    DRAINED = auto()  # cordoned, with the operation's own drain at work
    DELETED = auto()  # cordoned, and without our finalizer
    RETURNED = auto()


class Step:
    phase: ClassVar[Phase]
    node: ClassVar[NodeState]
    can_cancel: ClassVar[bool] = True  # if so, the operation also ends when its Node goes
    is_quiet: ClassVar[bool] = False  # its phase is recorded only if it has to wait
    is_checkpoint: ClassVar[bool] = False  # the marks record it, so that a new database goes on from here
    is_rechecked: ClassVar[bool] = False  # it must still hold during each later step that can be cancelled
    runs_while_halted: ClassVar[bool] = False  # so a late success still moves the operation on
    cordons_while_halted: ClassVar[bool] = False
    is_fenced: ClassVar[bool] = False  # our out-of-service taint stays, if it is there

    @classmethod
    def guard(cls, ctx: StepContext) -> StepAnswer | None:
        """Asked before the node is written as `node` says. An answer holds that write back."""
        return None

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        raise NotImplementedError

    @classmethod
    def retry(cls, ctx: StepContext) -> StepAnswer:
        """A person has cleared its halt."""
        return End(ctx.operation, Phase.FAILED, ctx.operation.halt_cause)
