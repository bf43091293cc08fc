"""What each kind of operation does, in order."""

from collections.abc import Mapping

from lifecycle.model.formats import UnreadableError
from lifecycle.model.marks import OperationMark
from lifecycle.model.operation import Operation, Phase, Plan
from lifecycle.rules.operation.step import NodeState, Step
from lifecycle.rules.operation.steps.add_machine import AddMachine
from lifecycle.rules.operation.steps.await_deletion import AwaitDeletion
from lifecycle.rules.operation.steps.await_load_balancers import AwaitLoadBalancers
from lifecycle.rules.operation.steps.await_min_ready import AwaitMinReady, AwaitSurgeMinReady
from lifecycle.rules.operation.steps.await_release import AwaitRelease, StayCordoned
from lifecycle.rules.operation.steps.await_replacement import AwaitReplacement, AwaitSurgeNode
from lifecycle.rules.operation.steps.await_return import AwaitReturn
from lifecycle.rules.operation.steps.await_slot import AwaitSlot
from lifecycle.rules.operation.steps.call_provider import CallProvider
from lifecycle.rules.operation.steps.check_new_members import CheckNewMembers
from lifecycle.rules.operation.steps.commit import Commit
from lifecycle.rules.operation.steps.cordon import Cordon
from lifecycle.rules.operation.steps.delete_node import DeleteNode
from lifecycle.rules.operation.steps.drain import Drain
from lifecycle.rules.operation.steps.fence import AwaitBoot, FailOver, PowerOff, PowerOn
from lifecycle.rules.operation.steps.post_action_hooks import PostActionHooks, PostTerminationHooks
from lifecycle.rules.operation.steps.pre_action_hooks import PreActionHooks
from lifecycle.rules.operation.steps.pre_drain_hooks import PreDrainHooks
from lifecycle.rules.operation.steps.preflight import Preflight, SecondPreflight
from lifecycle.rules.operation.steps.recover import PutBack, Recover
from lifecycle.rules.operation.steps.report_not_shrunk import ReportNotShrunk
from lifecycle.rules.operation.steps.uncordon import Uncordon

_EMPTY = (Cordon, PreDrainHooks, Drain)
_COMMIT = (*_EMPTY, PreActionHooks, AwaitLoadBalancers, Commit)
_HAND_OVER = (*_COMMIT, CallProvider)
_RETURN = (AwaitReturn, PostActionHooks, Uncordon, AwaitMinReady, Recover)
_DELETE = (PostTerminationHooks, DeleteNode, AwaitDeletion)
_SURGE = (AddMachine, AwaitSurgeNode, AwaitSurgeMinReady, AwaitSlot)

PLANS: Mapping[Plan, tuple[type[Step], ...]] = {
    Plan.DRAIN: (*_EMPTY, AwaitRelease),
    Plan.QUARANTINE: (Preflight, *_EMPTY, AwaitRelease),
    Plan.TRIGGERED_CORDON: (Preflight, Cordon, StayCordoned),
    Plan.TRIGGERED_DRAIN: (Preflight, *_EMPTY, AwaitRelease),
    Plan.FENCE: (Preflight, *_COMMIT, PowerOff, FailOver, PowerOn, AwaitBoot, *_RETURN),
    Plan.UPDATE: (Preflight, *_HAND_OVER, *_RETURN),
    Plan.SURGE_REPLACE: (Preflight, *_SURGE, SecondPreflight, *_HAND_OVER, *_DELETE, Recover),
    Plan.REMOVE_SURGED: (Preflight, *_HAND_OVER, *_DELETE, Recover),
    Plan.REPLACE: (Preflight, *_HAND_OVER, *_DELETE, AwaitReplacement, AwaitMinReady, Recover),
    Plan.REMOVE: (Preflight, *_HAND_OVER, *_DELETE, Recover),
    Plan.MACHINE_GONE: (*_DELETE, AwaitReplacement, AwaitMinReady, Recover),
    Plan.NODE_GONE: (AwaitDeletion, AwaitReplacement, AwaitMinReady, Recover),
    Plan.NOT_REPLACED: (*_DELETE, AwaitMinReady, Recover, CheckNewMembers),
    Plan.GONE_NOT_REPLACED: (AwaitDeletion, AwaitMinReady, Recover, CheckNewMembers),
    Plan.NOT_SHRUNK: (*_DELETE, Recover, ReportNotShrunk),
    Plan.TAKEN_OVER: _RETURN,
    Plan.NO_PROVIDER: (PostActionHooks, AwaitDeletion, Recover),
    Plan.PUT_BACK: (PutBack,),
}

_PLACES = {(plan, step.__name__): place for plan, steps in PLANS.items() for place, step in enumerate(steps)}


def place_of(plan: Plan, step: str) -> int:
    if (place := _PLACES.get((plan, step))) is None:
        raise UnreadableError(f"This release has no step {step[:60]!r} in the plan {plan}. Upgrade nodelife")
    return place


def step_of(operation: Operation | OperationMark) -> type[Step]:
    return PLANS[operation.plan][place_of(operation.plan, operation.step)]


def steps_before(operation: Operation) -> tuple[type[Step], ...]:
    return PLANS[operation.plan][: place_of(operation.plan, operation.step)]


def step_after(operation: Operation) -> type[Step] | None:
    return next(iter(PLANS[operation.plan][place_of(operation.plan, operation.step) + 1 :]), None)


def step_after_commit(plan: Plan) -> type[Step]:
    return PLANS[plan][place_of(plan, Commit.__name__) + 1]


def last_checkpoint(operation: Operation) -> type[Step] | None:
    return next((step for step in (step_of(operation), *reversed(steps_before(operation))) if step.is_checkpoint), None)


def node_state(operation: Operation | None) -> NodeState:
    if operation is None:
        return NodeState.UNTOUCHED
    step = step_of(operation)
    is_stopped = operation.phase is Phase.HALTED and (step.cordons_while_halted or step.node is NodeState.DRAINED)
    return NodeState.CORDONED if is_stopped else step.node


def takes_out_of_service(operation: Operation | None) -> bool:
    return node_state(operation) in (NodeState.CORDONED, NodeState.DRAINED, NodeState.DELETED)
