"""A group's pass: hand out slots from the database's view, then report on the NodeGroup."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import names, work
from lifecycle.model.errors import DeferredError
from lifecycle.model.groups import Group
from lifecycle.model.operation import Kind, Operation
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot, RolloutRecord
from lifecycle.model.view import GroupNode
from lifecycle.model.work import Wakes
from lifecycle.reconcile.census import observe_group, server_version_for
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.ports import Records
from lifecycle.reconcile.reboot_check import with_reboot_check_synced
from lifecycle.rules.audit.rollouts import dissolved_row
from lifecycle.rules.operation import phases
from lifecycle.rules.operation.cancel import cancel
from lifecycle.rules.rollout import reboot_check
from lifecycle.rules.rollout.decide import PROVIDER_RECHECK, GroupDecision, decide, remembered

_NOUNS = {Kind.TERMINATE: "termination", Kind.PRESERVE: "preservation"}


def reconcile_group(ctx: ReconcileContext) -> work.Requeue:
    name = ctx.key.name
    group = next((group for group in ctx.stored.groups if group.name == name), None)
    if name and group is None:
        return _dissolve(ctx)
    with ctx.state.statements() as tx:
        saved = tx.group_memory(name)
    memory = _with_provider_checked(ctx, group, remembered(saved, group, ctx.stored.fleet, ctx.now()))
    memory = with_reboot_check_synced(ctx, group, memory) if group else memory
    server_version = server_version_for(ctx, group)
    with ctx.commit() as (tx, wakes):
        tx.lock_slots()
        snapshot = observe_group(ctx, tx, group, ctx.stored.groups, ctx.stored.fleet, memory)
        # After the nodes, so that a canary that has just left them is seen to have succeeded.
        if memory.canary and not memory.has_passed_canary:
            memory = replace(memory, has_passed_canary=tx.has_succeeded(memory.canary))
        if memory.trial and tx.has_succeeded(memory.trial.operation_id):
            memory = replace(memory, trial=None, proven=memory.trial.subject)
        decision = decide(replace(snapshot, memory=memory, server_version=server_version))
        _store_rollout(tx, name, saved.rollout, decision.memory.rollout)
        tx.record(decision.rows)
        _store(tx, wakes, snapshot, decision)
        if decision.memory != saved:
            tx.save_group_memory(name, decision.memory)
        if decision.asks_gates:
            wakes.add(work.Key(work.GATES, name))
        if decision.memory.revision != saved.revision:
            _wake_members(tx, wakes, name, snapshot.members)
            if reboot_check.is_wanted(group):  # a new database has seen none of their reports
                wakes.add_all((work.Key(work.REBOOT_CHECK, one.name) for one in snapshot.members), urgent=False)
    if group:
        _report(ctx, group, decision)
    return decision.requeue


def _key(member: GroupNode) -> work.Key:
    return work.Key(work.NODE, member.name, member.uid)


def _wake_members(tx: Records, wakes: Wakes, name: str, members: Iterable[GroupNode]) -> None:
    """Those in an operation go first: the change may be an abort."""
    wakes.add_all({*map(_key, members), *tx.last_known_members(name)})
    for member in members:
        if member.operation:
            wakes.add(_key(member))


def _dissolve(ctx: ReconcileContext) -> work.Requeue:
    name = ctx.key.name
    with ctx.commit() as (tx, wakes):
        members, _ = tx.group_nodes(None)
        busy = [member for member in members if member.operation and member.operation.group == name]
        if rollout := tx.group_memory(name).rollout:
            tx.end_rollout(rollout)
            tx.record([dissolved_row(name, rollout)])
        tx.save_group_memory(name, None)
        _wake_members(tx, wakes, name, busy)
    return work.Requeue()


def _with_provider_checked(ctx: ReconcileContext, group: Group | None, memory: GroupMemory) -> GroupMemory:
    checked_at = memory.provider_checked_at
    is_due = checked_at is None or (memory.provider_problem and checked_at + PROVIDER_RECHECK <= ctx.now())
    if group is None or group.problem or group.provider is None or not is_due:
        return memory
    try:
        with ctx.calling(group.provider):
            problem = ctx.provider_for(group.provider).check(None)
    except DeferredError:  # the status is due all the same, and each operation checks again before its cordon
        return memory
    return replace(memory, provider_problem=problem, provider_checked_at=ctx.now())


def _store_rollout(tx: Records, group: str, before: RolloutRecord | None, after: RolloutRecord | None) -> None:
    if before and before != after:
        tx.end_rollout(before)
    if after and after != before:
        tx.begin_rollout(group, after)


def _store(tx: Records, wakes: Wakes, snapshot: GroupSnapshot, decision: GroupDecision) -> None:
    members = {member.uid: member for member in snapshot.members}
    for operation in decision.admissions.starts:
        member = members[operation.node_uid]
        if member.operation:
            _supersede(tx, member.operation, operation, snapshot.now)
        tx.save_operation(operation)
        tx.record(phases.rows_for(None, operation))
        wakes.add(_key(member))
    for operation in decision.admissions.granted:
        tx.grant_slot(operation.id)
        wakes.add(_key(members[operation.node_uid]))
    tx.save_auto_preserve(decision.admissions.auto_preserve)
    wakes.add_all(_key(members[uid]) for uid in decision.admissions.auto_preserve)
    wakes.add_all(map(_key, decision.recount), urgent=False)


def _supersede(tx: Records, operation: Operation, by: Operation, now: datetime) -> None:
    result = cancel(operation, now, f"its {_NOUNS.get(by.kind, by.kind)} takes over")
    tx.save_operation(result.operation)
    tx.record(phases.rows_for(operation, result.operation, result.why))


def _report(ctx: ReconcileContext, group: Group, decision: GroupDecision) -> None:
    """The watcher records these writes when it sees them, and wakes this group again if its copy was behind."""
    resource = group.resource
    try:
        if decision.status and decision.status != resource.status:
            resource = ctx.cluster.write_status(paths.NODE_GROUPS, resource, decision.status)
        if decision.roll != group.roll:
            value = decision.roll.as_value_in_place_of(resource.annotations[names.ROLL]) if decision.roll else None
            ctx.cluster.annotate(paths.NODE_GROUPS, resource, {names.ROLL: value}, if_unchanged=True)
    except ApiError as error:
        if error.code not in (404, 409):
            raise
