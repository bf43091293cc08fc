"""Fencing: switch the machine off, let Kubernetes move what was on it, and switch it on again."""

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.effects import DeletePods, Fetch, WriteNode
from lifecycle.model.operation import Blocker, Call, Health, Operation, Phase
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.provider import Outcome, ProviderAction
from lifecycle.model.text import duration, format_rfc3339, join_truncated
from lifecycle.model.workloads import Pod
from lifecycle.rules.node.ownership import OUT_OF_SERVICE, fenced
from lifecycle.rules.operation.providers import provider_of, target_of
from lifecycle.rules.operation.step import (
    Again,
    Blocked,
    Do,
    Done,
    End,
    Halted,
    NodeState,
    Step,
    StepAnswer,
    StepContext,
)
from lifecycle.rules.operation.steps.await_return import not_back
from lifecycle.rules.operation.steps.call_provider import ask


class _Fencing(Step):
    phase, node = Phase.ACTING, NodeState.CORDONED
    can_cancel = False
    is_fenced = runs_while_halted = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        if ctx.snapshot.node is None or ctx.snapshot.node.is_deleting:
            return End(ctx.operation, Phase.FAILED, "its Node was deleted, so its machine is left as it is, maybe off")
        return cls.go_on(ctx)

    @classmethod
    def go_on(cls, ctx: StepContext) -> StepAnswer:
        raise NotImplementedError


class PowerOff(_Fencing):
    """Waits until the provider sees the machine off, and sets the out-of-service taint in that very pass."""

    node = NodeState.DRAINED

    @classmethod
    def go_on(cls, ctx: StepContext) -> StepAnswer:
        operation, call, node = ctx.operation, ctx.operation.call, ctx.present.node
        if ctx.present.marks.fenced:
            return Done(replace(operation, call=Call(call.attempt + 1), return_by=None), "its machine is off")
        if call.is_undelivered and call.outcome is not Outcome.DONE and ctx.present.record.health is Health.RUNNING:
            return End(operation, Phase.CANCELLED, "it has recovered by itself")
        is_outdated = call.outcome is Outcome.DONE and not ctx.snapshot.has_called
        if ctx.has_rebooted or is_outdated:  # whatever we have heard of its power may no longer hold
            anew = Call(call.attempt, min(call.count, 1), is_undelivered=call.is_undelivered)
            return Do(replace(operation, target=target_of(node, node.boot_id), call=anew), Fetch.AGAIN)
        if call.outcome is Outcome.DONE:
            return Do(operation, WriteNode(fenced(node)))
        return ask(ctx, ProviderAction.POWER_OFF, replace_it=False)


class FailOver(_Fencing):
    """Waits for its pods to go and their volumes to detach. Kubernetes would delete them too, but only every 20 s."""

    is_checkpoint = True

    @classmethod
    def go_on(cls, ctx: StepContext) -> StepAnswer:
        operation, snapshot = ctx.operation, ctx.snapshot
        if ctx.has_rebooted:
            return Done(operation, "someone has switched it on, so its kubelet sees to its pods")
        if snapshot.node_workloads is None or not snapshot.is_confirmed:
            return Do(operation, Fetch.CONFIRMATION)
        # One that is bound to the node later, past the scheduler, has never run. It might also come again and again.
        earlier = (pod for pod in snapshot.node_workloads.pods if pod.created_at <= (operation.step_since or ctx.now))
        if (left := tuple(filter(_must_go, earlier))) and not snapshot.has_evicted:
            claims = operation.drain.claims.union(*(pod.claims for pod in left))
            return Do(replace(operation, drain=replace(operation.drain, claims=claims)), DeletePods(left))
        return _await_volumes(ctx, operation) or Done(operation, "it is clean")


def _must_go(pod: Pod) -> bool:
    is_gone = pod.is_deleting and not pod.metadata.deletion_grace_period_seconds  # but for a finalizer
    return not (is_gone or pod.spec.tolerates(OUT_OF_SERVICE) or names.MIRROR_POD in pod.annotations)


def _await_volumes(ctx: StepContext, operation: Operation) -> StepAnswer | None:
    timeout = (ctx.group.spec.drain if ctx.group else DrainPolicy()).volume_detach_timeout
    if not operation.drain.claims or (until := (operation.step_since or ctx.now) + duration(timeout)) <= ctx.now:
        return None
    if (attached := ctx.snapshot.attached_claims) is None:
        return Do(operation, Fetch.VOLUMES)
    message = f"Waiting until {format_rfc3339(until)} for volumes to detach: {join_truncated(attached)}"
    topics = (work.volumes_on(operation.node_name),)
    return Blocked(operation, Blocker("VolumeDetach", message), topics, until) if attached else None


class PowerOn(_Fencing):
    """Waits until the provider sees the machine on."""

    is_checkpoint = True

    @classmethod
    def go_on(cls, ctx: StepContext) -> StepAnswer:
        answer = ask(ctx, ProviderAction.POWER_ON, replace_it=False)
        if isinstance(answer, Halted):
            return replace(answer, cause=f"its machine is still switched off, as {answer.cause}")
        return answer

    @classmethod
    def retry(cls, ctx: StepContext) -> StepAnswer:
        operation = ctx.operation
        provider = provider_of(ctx.group, operation.action) or operation.provider  # its spec may have been put right
        return Again(replace(operation, call=Call(operation.call.attempt + 1), provider=provider, return_by=None))


class AwaitBoot(_Fencing):
    """Waits for the kubelet to be back. The taint is lifted after this, so that DaemonSets can start."""

    phase = Phase.RETURNING
    is_checkpoint = True

    @classmethod
    def go_on(cls, ctx: StepContext) -> StepAnswer:
        if ctx.has_rebooted and ctx.present.node.is_ready:
            return Done(ctx.operation)
        return not_back(ctx, Blocker("Reboot", "Waiting for its machine to boot"))
