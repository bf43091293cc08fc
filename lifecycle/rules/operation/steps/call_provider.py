"""Handing the machine to the provider."""

from msgspec.structs import replace

from lifecycle.model import effects as effects
from lifecycle.model import names, work
from lifecycle.model.effects import Fetch
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, Call, Kind, Operation, Phase, Plan
from lifecycle.model.policy import Updates
from lifecycle.model.provider import Outcome, Provider, ProviderAction, ProviderRequest
from lifecycle.model.text import duration
from lifecycle.rules.operation.node_return import before_of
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
    Switch,
)
from lifecycle.rules.operation.steps.drain import is_emptied
from lifecycle.rules.operation.waiting import await_safety, within_return_timeout

MOST_LOOKS = 6  # which take about half a minute


class CallProvider(Step):
    """Waits until the provider says that it is done. Until then the request may yet be carried out, reboot or not."""

    phase, node = Phase.ACTING, NodeState.DRAINED
    can_cancel = False
    runs_while_halted = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation, provider = ctx.operation, provider_in_use(ctx)
        node, confirms = ctx.snapshot.node, provider is not None and provider.capabilities.confirms_the_end
        if operation.call.machine_is_gone and (switch := _without_a_replacement(operation)):
            return switch
        if confirms and (node is None or node.is_deleting) and not operation.call.is_node_going:
            # The end is near, so the polls begin anew.
            call = replace(operation.call, count=min(operation.call.count, 1), again_at=None, is_node_going=True)
            return Do(replace(operation, call=call), Fetch.AGAIN)
        if operation.plan is not Plan.UPDATE:
            return ask(ctx, ProviderAction.TERMINATE, replace_it=operation.plan is Plan.REPLACE)
        if operation.call.machine_is_gone:
            return Switch(operation, Plan.MACHINE_GONE, "the machine is gone")
        if node is None and not confirms:
            return Switch(operation, operation.plan_without_its_node, "the Node is gone")
        if node and ctx.has_rebooted and operation.call.is_undelivered:
            return _count_from_this_boot(ctx, node)
        if (
            ctx.has_rebooted
            and provider
            and provider.capabilities.can_withdraw
            and operation.call.outcome is not Outcome.FAILED
            and not updates_in_place(ctx)
        ):
            return Done(operation, "the machine has booted anew")
        return ask(ctx, ProviderAction.UPDATE, replace_it=True)

    @classmethod
    def retry(cls, ctx: StepContext) -> StepAnswer:
        """An update begins anew, unless the provider may still hold its request."""
        operation, call, provider = ctx.operation, ctx.operation.call, provider_in_use(ctx)
        is_refused = call.outcome is Outcome.FAILED
        is_void = is_refused or (provider is not None and provider.capabilities.can_withdraw)
        is_removal = operation.plan is not Plan.UPDATE and not operation.is_adding_a_machine
        if is_void and (not is_removal or ctx.group is None):
            return End(operation, Phase.FAILED, operation.halt_cause)
        if call.outcome is not Outcome.WORKING:  # the person may have put the provider's spec right
            call, provider = Call(call.attempt + is_refused), provider_of(ctx.group, operation.action) or provider
        drain = replace(operation.drain, clocks={})
        return Again(replace(operation, call=call, provider=provider, return_by=None, drain=drain))


def _without_a_replacement(operation: Operation) -> Switch | None:
    """The machine is gone. If that was not our provider's doing, neither is what becomes of its pool."""
    call = operation.call
    if operation.plan is Plan.REMOVE and operation.termination_reason == names.SCALE_DOWN and call.is_undelivered:
        return Switch(operation, Plan.NOT_SHRUNK, "someone else has ended the machine")
    if not operation.owes_a_machine or not (call.is_undelivered or call.is_not_replaced):
        return None
    why = "someone else has ended the machine" if call.is_undelivered else "another comes only if pods need one"
    return Switch(operation, Plan.NOT_REPLACED, why if call.is_undelivered else f"the machine is gone; {why}")


def _count_from_this_boot(ctx: StepContext, node: Node) -> StepAnswer:
    """It was not the provider's doing, so that one's reboot is still to come."""
    operation, node_workloads = ctx.operation, ctx.snapshot.node_workloads
    if node_workloads is None:
        return Do(operation, Fetch.NODE_WORKLOADS)
    before = operation.before and replace(operation.before, runs=before_of(node, node_workloads.pods, {}).runs)
    return Do(replace(operation, target=target_of(node, node.boot_id), before=before), Fetch.AGAIN)


def provider_in_use(ctx: StepContext) -> Provider | None:
    """An operation that was taken up from the marks, or from format 1, has none of its own."""
    return ctx.operation.provider or provider_of(ctx.group, ctx.operation.action)


def updates_in_place(ctx: StepContext) -> bool:
    provider = provider_in_use(ctx) if ctx.operation.kind is Kind.UPDATE else None
    return provider is not None and provider.capabilities.updates is Updates.IN_PLACE


def ask(ctx: StepContext, action: ProviderAction, *, replace_it: bool) -> StepAnswer:
    operation, call, provider = ctx.operation, ctx.operation.call, provider_in_use(ctx)
    if call.outcome is Outcome.DONE:
        return Done(replace(operation, call=Call(call.attempt + 1)), "the provider is done")
    if call.outcome is Outcome.FAILED or (operation.phase is Phase.HALTED and call.outcome is not Outcome.WORKING):
        return Halted(operation, f"the provider failed: {call.message}")
    if provider is None or operation.target is None:
        message = (
            f"Group {operation.group} no longer has the provider that was being asked; put it back, or run "
            f"`nodelife release --force {operation.node_name}` once the machine is safe to use"
        )
        return Blocked(operation, Blocker("NoProvider", message, True), (work.POLICIES,))
    blocker = Blocker("Provider", f"Waiting for the provider to {action} the machine. {call.message}".strip())
    is_due = not ctx.snapshot.has_called and (call.again_at is None or call.again_at <= ctx.now)
    if (status := ctx.own_status) and not is_emptied(operation, status):  # pods that slipped in leave first
        blocker, is_due = status.blocker, False
    again_at = (
        call.again_at if call.again_at and call.again_at > ctx.now else ctx.now if ctx.snapshot.has_called else None
    )
    cause = f"the provider did not finish within returnTimeout. {call.message}".strip()
    waiting = within_return_timeout(ctx, Blocked(operation, blocker, until=again_at), cause)
    if not is_due or isinstance(waiting, Halted):
        return waiting
    # A request that it has not accepted is new to it each time. Nothing keeps a machine from being switched on again.
    is_accepted = call.outcome is Outcome.WORKING
    answer = None if is_accepted or action is ProviderAction.POWER_ON else await_safety(ctx)
    # A machine that we may have switched off is not left so, with its pods on it, for as long as a pause lasts.
    may_be_off = action is ProviderAction.POWER_OFF and not call.is_undelivered and call.count < MOST_LOOKS
    only_looks = may_be_off and isinstance(answer, Blocked)
    if answer and not only_looks:
        return _held_back(answer) if isinstance(answer, Blocked) else answer
    timeout = duration(ctx.rollout.return_timeout)
    key = f"{operation.id}-{call.attempt}" if call.attempt else operation.id
    request = ProviderRequest(
        action, replace_it, operation.id, operation.group, operation.target, key, timeout, is_accepted, only_looks
    )
    asking = replace(operation, provider=provider, return_by=operation.return_by or ctx.now + timeout)
    return Do(asking, effects.CallProvider(provider, request))


def _held_back(blocked: Blocked) -> Blocked:
    """returnTimeout does not run meanwhile. Past the commit point, only a person can put the node back."""
    operation, blocker = blocked.operation, blocked.blocker
    if blocker and blocker.is_stuck and operation.committed_at and operation.kind is Kind.UPDATE:
        remedy = (
            f"If the provider holds no request for it, `nodelife release --force {operation.node_name}` puts it back"
        )
        blocker = replace(blocker, message=f"{blocker.message}. {remedy}")
    return replace(blocked, operation=replace(operation, return_by=None), blocker=blocker)
