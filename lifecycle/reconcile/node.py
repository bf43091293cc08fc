"""A node's pass: decide, take the one step that was asked for, and decide again, until there is none."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import (
    CallProvider,
    CheckProvider,
    Effect,
    Evict,
    Look,
    LookAtWorkloads,
    PostHalt,
    RemoveNode,
    Withdraw,
    WriteNode,
)
from lifecycle.model.workloads import Leftovers
from lifecycle.reconcile import acts, evicting, guests, looks, withdrawing
from lifecycle.reconcile.journal import Journal
from lifecycle.reconcile.passes import Pass
from lifecycle.rules.node import decide

MOST_STEPS = 100  # far more than any pass needs, unless another writer keeps undoing ours


def reconcile_node(this: Pass) -> work.Next:
    situation, key = this.situation, this.key
    journal = Journal(this)
    snapshot = NodeSnapshot(
        situation.now,
        key.name,
        key.uid,
        None,
        situation.groups,
        situation.fleet,
        auto_preserve=situation.auto_preserve,
        seeing_since=situation.seeing_since,
    )
    snapshot = looks.with_node(this, journal, snapshot, this.read_node(key.name, key.uid))
    for _ in range(MOST_STEPS):
        snapshot = replace(snapshot, now=this.now(), member=journal.member, operation=journal.operation)
        decision = decide(snapshot)
        journal.note(decision.operation, decision.rows, decision.member)
        if decision.effect is None:
            journal.save()
            return decision.next
        snapshot = _take(this, journal, snapshot, decision.effect)
    journal.save()
    raise RuntimeError(f"the node did not settle in {MOST_STEPS} steps; is another controller undoing our changes?")


def _take(this: Pass, journal: Journal, snapshot: NodeSnapshot, step: Effect) -> NodeSnapshot:
    if isinstance(step, Look):
        return guests.after_look(this, looks.look(this, journal, snapshot, step), step)
    if isinstance(step, LookAtWorkloads):
        return looks.with_workloads(this, snapshot, step.names)
    if isinstance(step, CheckProvider):
        return looks.with_provider_checked(this, snapshot, step)
    # A write takes time, so what must be checked at the last moment is checked again after it.
    snapshot = replace(snapshot, policies_are_fresh=False)
    match step:
        case WriteNode():
            return acts.write(this, journal, snapshot, step)
        case Evict():
            return evicting.evict(this, journal, snapshot, step)
        case Withdraw():
            assert snapshot.node is not None, "this step needs the Node"
            withdrawing.withdraw(this, snapshot.node, step)
            # What we have read of these pods no longer holds, so nothing is evicted in this pass.
            again_at = this.now() + withdrawing.SETTLING_TIME
            return replace(snapshot, leftovers=Leftovers(), has_evicted=True, evict_again_at=again_at)
        case CallProvider():
            return acts.call_provider(this, journal, snapshot, step)
        case RemoveNode():
            return acts.remove_node(this, journal, snapshot)
        case PostHalt():
            return acts.post_halt(this, journal, snapshot, step)
