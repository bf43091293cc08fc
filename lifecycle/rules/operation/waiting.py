"""Ways to wait that several steps share."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.effects import (
    Fetch,
    soonest,
)
from lifecycle.model.operation import Blocker, Kind, Operation, Phase, Plan
from lifecycle.model.text import duration, format_rfc3339
from lifecycle.model.view import GroupNode, group_node_of
from lifecycle.rules.operation import hooks, phases
from lifecycle.rules.operation.step import Blocked, Do, End, Halted, StepAnswer, StepContext, Switch
from lifecycle.rules.rollout import slots
from lifecycle.rules.safety.check import Census, Proposal, Veto
from lifecycle.rules.safety.table import first_veto

PATIENCE = timedelta(hours=1)  # then a wait for a hook or a safety check needs a person
LONGEST_QUIET_WAIT = timedelta(hours=12)  # one that is known to last longer needs a person at once
GIVE_WAY_AFTER = timedelta(minutes=10)
RECENT = timedelta(seconds=1)


def patiently(ctx: StepContext, blocker: Blocker, *topics: str, until: datetime | None = None) -> Blocked:
    """Nobody waits for days in silence."""
    stuck_at = phases.waiting_since(ctx.operation, blocker, ctx.now) + PATIENCE
    if blocker.is_stuck or stuck_at <= ctx.now or (until and ctx.now + LONGEST_QUIET_WAIT < until):
        return Blocked(ctx.operation, replace(blocker, is_stuck=True), topics, until)
    return Blocked(ctx.operation, blocker, topics, soonest(until, stuck_at))


def await_hooks(ctx: StepContext, prefix: str) -> Blocked | None:
    node = ctx.snapshot.node
    return patiently(ctx, blocker) if node and (blocker := hooks.hook_blocker(node, prefix)) else None


def census_of(ctx: StepContext) -> tuple[GroupNode, Census]:
    """The node as this pass has read it, and its group as the safety checks last saw it."""
    safety, operation, evaluation = ctx.snapshot.safety, ctx.operation, ctx.evaluation
    gone = GroupNode(operation.node_uid, operation.node_name, operation=operation)  # its machine may still run
    own = group_node_of(evaluation.node, evaluation.record, operation) if evaluation else gone
    assert safety is not None, "the policies are fetched first"
    members = (own, *(member for member in safety.members if member.uid != own.uid))
    others = tuple(member for member in safety.other_nodes if member.uid != own.uid)
    return own, Census(replace(safety, now=ctx.now, members=members, other_nodes=others))


def await_safety(
    ctx: StepContext, *, max_age: timedelta = RECENT, give_way_after: timedelta | None = None
) -> StepAnswer | None:
    """Ask the safety checks. None if all agree. What was read before this pass's last write counts for `max_age`."""
    snapshot, operation = ctx.snapshot, ctx.operation
    if snapshot.safety is None or not (snapshot.policies_are_fresh or ctx.now - snapshot.safety.now < max_age):
        return Do(operation, Fetch.POLICIES)
    assert operation.action is not None, "a person's drain asks nobody"
    own, census = census_of(ctx)
    proposal = Proposal(census, own, operation.action, operation.plan, operation.is_adding_a_machine, is_admitted=True)
    if (veto := first_veto(proposal)) is None:
        return None
    patience = _give_way_after(ctx, veto) if give_way_after is None else give_way_after
    give_way_at = None if patience is None else phases.waiting_since(ctx.operation, veto.blocker, ctx.now) + patience
    if give_way_at and give_way_at <= ctx.now:
        if operation.phase is Phase.STARTING:
            return End(operation, Phase.CANCELLED, veto.blocker.message)
        return put_back(operation, veto.blocker.message)
    blocked = patiently(ctx, replace(veto.blocker, is_deliberate=True), work.POLICIES, work.SLOTS, until=veto.until)
    return replace(blocked, until=soonest(blocked.until, give_way_at))


def _give_way_after(ctx: StepContext, veto: Veto) -> timedelta | None:
    """While the cluster is short of nodes, this one is better back in service. Its slot may also be what mends that."""
    operation = ctx.operation
    if (
        veto.waits_for is None
        or operation.kind is not Kind.UPDATE
        or operation.committed_at
        or operation.is_adding_a_machine
    ):
        return None
    in_line = (one for one in veto.waits_for if one.uid == operation.node_uid or not slots.has_slot(one))
    return timedelta() if any(one.record.action and not one.record.skip for one in in_line) else GIVE_WAY_AFTER


def put_back(operation: Operation, why: str, *, needs_retry: bool = False) -> Switch:
    """An update that cannot empty its node, or must not end its machine, gives both back."""
    return Switch(
        replace(operation, skip_cause=why if needs_retry else ""), Plan.PUT_BACK, f"putting the node back. {why}"
    )


def await_load_balancers(ctx: StepContext, since: datetime, to_do: str) -> StepAnswer | None:
    """A cloud takes a while to act on a node that has left its load balancers, or has joined them."""
    if (group := ctx.group) is None or (until := since + duration(group.spec.drain.load_balancer_delay)) <= ctx.now:
        return None
    if ctx.snapshot.load_balancers is None:
        return Do(ctx.operation, Fetch.LOAD_BALANCERS)
    blocker = Blocker(
        "LoadBalancers", f"Waiting until {format_rfc3339(until)} for load balancers to {to_do} (loadBalancerDelay)"
    )
    return Blocked(ctx.operation, blocker, (work.POLICIES,), until) if ctx.snapshot.load_balancers.exist else None


def within_return_timeout(ctx: StepContext, blocked: Blocked, cause: str) -> StepAnswer:
    """The time does not run out while we cannot see the nodes, as the node may well be back."""
    return_by = ctx.operation.return_by
    if return_by is None or ctx.operation.phase is Phase.HALTED:
        return blocked
    if ctx.now < return_by or ctx.snapshot.seeing_since is None:
        return replace(blocked, until=soonest(blocked.until, max(return_by, ctx.now + RECENT)))
    return Halted(ctx.operation, cause)
