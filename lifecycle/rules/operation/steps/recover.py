"""The last step: done means recovered."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.controllers import Workload
from lifecycle.model.effects import FetchWorkloads, soonest
from lifecycle.model.operation import Blocker, Operation, Phase
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.text import duration, join_truncated
from lifecycle.rules.drain.shortage import shortage_of
from lifecycle.rules.operation.step import Blocked, Do, Done, End, Halted, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.steps.await_replacement import AwaitReplacement


class Recover(Step):
    """Waits until the workloads that the operation took pods from have as many Ready as before."""

    phase, node = Phase.RECOVERING, NodeState.RETURNED
    can_cancel = False
    is_quiet = runs_while_halted = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation, workloads, before = ctx.operation, ctx.snapshot.workloads, ctx.operation.drain.ready_before
        if unread := before.keys() - workloads.keys():
            return Do(operation, FetchWorkloads(frozenset(unread)))
        # The list may be older than our last eviction.
        read = ((name, workloads[name]) for name in before)
        found = ((name, replace(one, serving=one.serving - operation.drain.evicted)) for name, one in read if one)
        if not (short := {name: one for name, one in found if len(one.serving) < min(before[name], one.replicas)}):
            return Done(operation)
        # What another drain does to a workload that has recovered is not ours to wait for.
        memory = replace(operation.drain, ready_before={name: before[name] for name in short})
        if operation.blocker is None:  # a pod that can run only on this node has had no chance to start so far
            memory = replace(memory, awaited_since={})
        return _await(ctx, replace(operation, drain=memory), short)

    @classmethod
    def retry(cls, ctx: StepContext) -> StepAnswer:
        return AwaitReplacement.retry(ctx)


class PutBack(Recover):
    """The same, for an update that has given up before its commit point."""

    can_cancel, is_quiet = True, False

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        answer = super().run(ctx)
        return End(answer.operation, Phase.CANCELLED) if isinstance(answer, Done) else answer


def _await(ctx: StepContext, operation: Operation, short: dict[str, Workload]) -> StepAnswer:
    now, memory, group = ctx.now, operation.drain, ctx.group
    timeout = duration(group.spec.replacement_timeout if group else DrainPolicy().replacement_timeout)
    # For pods that keep being made anew, and so never use up their own time.
    overdue_at = (operation.step_since or now) + duration(ctx.rollout.return_timeout)
    lines, topics, times, is_hopeless = [], set(), [], False
    since: dict[str, datetime] = {}
    for name, workload in short.items():
        shortage = shortage_of(workload, memory.awaited_since, timeout, now)
        topics |= {work.workload(name), *(work.workload(pod.workload) for pod in workload.pods)}
        cause = shortage.message
        if busy := [one.node for one in workload.disruptors if one.phase is not Phase.RECOVERING]:
            cause += f", during the work on {join_truncated(busy)}"
            topics.update(map(work.operation_on, busy))
        else:
            since |= shortage.awaited_since
            times += [shortage.again_at, overdue_at]
            is_hopeless |= shortage.is_hopeless or overdue_at <= now
        lines.append(
            f"{workload.name} has {len(workload.serving)} of {memory.ready_before[name]} pods Ready, as {cause}"
        )
    message = "; ".join(lines[:5]) + (f"; and {len(lines) - 5} more" if len(lines) > 5 else "")
    if is_hopeless and operation.phase is not Phase.HALTED:
        return Halted(operation, f"workloads did not recover. {message}")
    waiting = replace(operation, drain=replace(memory, awaited_since=since))
    until = soonest(*(at for at in times if at and at > now))
    return Blocked(waiting, Blocker("Recovery", f"Waiting for workloads to recover: {message}"), tuple(topics), until)
