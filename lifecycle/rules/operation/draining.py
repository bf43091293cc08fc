"""The drain of a node for all who ask: its holders, and its operation."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.holds import options_from
from lifecycle.model.marks import DrainState, read_progress
from lifecycle.model.operation import Kind
from lifecycle.model.policy import DrainPolicy, OnTimeout
from lifecycle.model.steps import Evict, Move, either
from lifecycle.rules.drain import Drain, assess
from lifecycle.rules.operation.advance import apply
from lifecycle.rules.operation.begin import holder_actor
from lifecycle.rules.operation.plans import node_state, step_of
from lifecycle.rules.operation.step import Blocked, Context, NodeState
from lifecycle.rules.operation.waiting import await_safety
from lifecycle.rules.verdicts import OWN_REQUEST, Request


def drain_requests(ctx: Context) -> list[Request]:
    """Holders' requests are served whichever operation the node is in."""
    standing, operation = ctx.present, ctx.operation
    holds = (hold for hold in standing.holds if hold.asks_for_drain)
    requests = [Request(hold.key, hold.digest, holder_actor(hold), hold.options, hold.problem) for hold in holds]
    is_over = operation.acted_at and ctx.has_rebooted
    if operation.kind is Kind.DRAIN or node_state(operation) is not NodeState.DRAINED or is_over:
        return requests
    spec = group.spec if (group := ctx.group) else None
    policy = replace(spec.drain, replacement_timeout=spec.replacement_timeout) if spec else DrainPolicy()
    if operation.kind is Kind.PRESERVE:
        policy = replace(policy, on_timeout=OnTimeout.WAIT)
    return [*requests, Request(OWN_REQUEST, operation.id, operation.actor, options_from(policy))]


def evaluate_drain(ctx: Context, requests: list[Request]) -> Drain | Move:
    """The operation's own drain takes its first pod only if the safety checks agree."""
    snapshot, node, operation = ctx.snapshot, ctx.present.node, ctx.operation
    drain = assess(snapshot, node, operation, requests)
    if not _is_about_to_begin(replace(ctx, verdicts=drain.verdicts), drain) or (result := await_safety(ctx)) is None:
        return drain
    if not isinstance(result, Blocked):
        return apply(ctx, step_of(operation), result)
    requests = [replace(one, held_by=result.wait) if one.key == OWN_REQUEST else one for one in requests]
    drain = assess(snapshot, node, operation, requests)
    return replace(drain, next=either(drain.next, work.Next(result.until, frozenset(result.topics))))


def _is_about_to_begin(ctx: Context, drain: Drain) -> bool:
    verdict, operation = ctx.own_verdict, ctx.operation
    if (
        verdict is None
        or (not verdict.left and verdict.state is DrainState.DRAINED)
        or operation.drain.has_taken_pods
        or operation.acted_at
    ):
        return False
    if verdict.state is not DrainState.EVACUATING:
        return isinstance(drain.effect, Evict)
    reported = read_progress(ctx.present.node).get(OWN_REQUEST)  # the report is what sets virtual machines moving
    return reported is None or reported.state is not DrainState.EVACUATING
