"""The drain of a node for all who ask: its holders, and its operation."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.effects import Evict, StepResult, either
from lifecycle.model.holds import options_from
from lifecycle.model.marks import DrainState, read_progress
from lifecycle.model.operation import Kind
from lifecycle.model.policy import DrainPolicy, OnTimeout
from lifecycle.rules.drain.evaluate import Drain, evaluate
from lifecycle.rules.drain.status import OWN_REQUEST, DrainRequest
from lifecycle.rules.operation.advance import apply
from lifecycle.rules.operation.plans import node_state, step_of
from lifecycle.rules.operation.step import Blocked, NodeState, StepContext
from lifecycle.rules.operation.steps.drain import leaves_its_pods
from lifecycle.rules.operation.waiting import await_safety


def drain_requests(ctx: StepContext) -> list[DrainRequest]:
    """Holders' requests are served whichever operation the node is in."""
    evaluation, operation = ctx.present, ctx.operation
    holds = (hold for hold in evaluation.holds if hold.asks_for_drain)
    requests = [
        DrainRequest(hold.key, hold.digest, hold.actor, hold.options, hold.problem, hold.deadline) for hold in holds
    ]
    is_over = operation.committed_at and ctx.has_rebooted
    if (
        operation.kind is Kind.DRAIN
        or node_state(operation) is not NodeState.DRAINED
        or is_over
        or leaves_its_pods(ctx)
    ):
        return requests
    spec = group.spec if (group := ctx.group) else None
    policy = replace(spec.drain, replacement_timeout=spec.replacement_timeout) if spec else DrainPolicy()
    if operation.kind in (Kind.PRESERVE, Kind.TRIGGER):
        policy = replace(policy, on_timeout=OnTimeout.WAIT)
    return [*requests, DrainRequest(OWN_REQUEST, operation.id, operation.actor, options_from(policy))]


def evaluate_drain(ctx: StepContext, requests: list[DrainRequest]) -> Drain | StepResult:
    """The operation's own drain takes its first pod only if the safety checks agree."""
    snapshot, node, operation = ctx.snapshot, ctx.present.node, ctx.operation
    drain = evaluate(snapshot, node, operation, requests)
    if not _is_about_to_begin(replace(ctx, statuses=drain.statuses), drain) or (answer := await_safety(ctx)) is None:
        return drain
    if not isinstance(answer, Blocked):
        return apply(ctx, step_of(operation), answer)
    requests = [replace(one, held_by=answer.blocker) if one.key == OWN_REQUEST else one for one in requests]
    drain = evaluate(snapshot, node, operation, requests)
    return replace(drain, requeue=either(drain.requeue, work.Requeue(answer.until, frozenset(answer.topics))))


def _is_about_to_begin(ctx: StepContext, drain: Drain) -> bool:
    status, operation = ctx.own_status, ctx.operation
    if (
        status is None
        or (not status.left and status.state is DrainState.DRAINED)
        or operation.drain.has_taken_pods
        or operation.committed_at
    ):
        return False
    if status.state is not DrainState.EVACUATING:
        return isinstance(drain.effect, Evict)
    reported = read_progress(ctx.present.node).get(OWN_REQUEST)  # the report is what sets virtual machines moving
    return reported is None or reported.state is not DrainState.EVACUATING
