"""A Hypervisor's pass: make the one write that was asked for, and decide again, until there is none."""

import msgspec
import structlog
from msgspec.structs import replace

from lifecycle.kube import hypervisors
from lifecycle.kube.errors import ApiError
from lifecycle.model import work
from lifecycle.model.audit import PendingWrite, Transition
from lifecycle.model.hypervisor import Host, Hypervisor, HypervisorSnapshot, Subject, Verb, Write
from lifecycle.model.objects import Object
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.rules.audit.object_diff import Described
from lifecycle.rules.hypervisor.audit import as_ours, rows_for
from lifecycle.rules.hypervisor.decide import requeue_for, writes
from lifecycle.store import streams

MOST_STEPS = 30  # far more than any pass needs, unless another writer keeps getting in first

log = structlog.get_logger()


def reconcile_hypervisor(ctx: ReconcileContext) -> work.Requeue:
    fleet = ctx.stored.fleet
    if fleet.problem:  # a spec that we cannot read is no reason to take a block away
        return work.Requeue(topics=frozenset({work.POLICIES}))
    watched = frozenset(name for name, position in ctx.stored.positions.items() if position != streams.ABSENT)
    blank = HypervisorSnapshot(ctx.now(), ctx.key.name, fleet.spec.hypervisors, watched, groups=ctx.stored.groups)
    try:
        snapshot = _observe(ctx, blank)
    except ApiError as error:
        if error.code != 403 or blank.settings.enabled:
            raise
        log.warning("cannot clean up after the hypervisor feature", error=str(error))
        return work.Requeue()
    return _put_right(ctx, snapshot)


def _observe(ctx: ReconcileContext, snapshot: HypervisorSnapshot) -> HypervisorSnapshot:
    return ctx.cluster.observe_hypervisor(snapshot, pods_since=ctx.stored.position(work.PODS))


def _put_right(ctx: ReconcileContext, snapshot: HypervisorSnapshot) -> work.Requeue:
    # No write is made twice, or an admission webhook that undoes it would keep us here.
    tried: list[Write] = []
    refusal: ApiError | None = None
    for _ in range(MOST_STEPS):
        if (write := next((one for one in writes(snapshot) if one not in tried), None)) is None:
            if refusal:
                raise refusal
            return requeue_for(snapshot)
        try:
            with ctx.calling(work.admission("hypervisor objects")):
                snapshot = _with_answer(snapshot, write.subject, _make(ctx, snapshot, write))
            tried.append(write)
        except ApiError as error:
            if error.code == 409 or (error.code == 404 and write.verb is not Verb.CREATE):
                snapshot = _observe(ctx, snapshot)
            elif error.code < 500 and write.subject in (Subject.HYPERVISOR, Subject.STATUS):
                tried.append(write)  # the virtual machines need their budget all the same
                refusal = error
            else:
                raise
    raise RuntimeError(f"the Hypervisor did not settle in {MOST_STEPS} steps; is another controller at work on it?")


def _found(snapshot: HypervisorSnapshot, subject: Subject) -> Object | None:
    if subject in (Subject.BUDGET, Subject.DEPLOYMENT):
        found = snapshot.budget if subject is Subject.BUDGET else snapshot.deployment
        return msgspec.json.decode(msgspec.json.encode(found), type=Object) if found else None
    return snapshot.node if subject is Subject.NODE else snapshot.hypervisor


def _pending_write(write: Write, path: str, found: Object | None) -> PendingWrite:
    pending = PendingWrite(write.rows, path, found.uid, found.version) if found else PendingWrite(write.rows, path)
    pending = replace(pending, is_watched=found is not None and write.subject in (Subject.HYPERVISOR, Subject.STATUS))
    if write.verb is Verb.DELETE:
        return replace(pending, removes=True)
    metadata = {key: value for key, value in write.body.get("metadata", {}).items() if key != "managedFields"}
    return (
        replace(pending, shows={**write.body, "metadata": metadata})
        if write.facts is None
        else replace(pending, facts=write.facts)
    )


def _make(ctx: ReconcileContext, snapshot: HypervisorSnapshot, write: Write) -> bytes | None:
    found = _found(snapshot, write.subject)
    pending = _pending_write(write, hypervisors.path_of(write.subject, snapshot.name), found)
    declared = ctx.declare(pending)
    with ctx.settling(declared):
        answer = ctx.cluster.write_hypervisor(snapshot.name, write, found)
        declared[0] = declared[0]._replace(pending=replace(pending, rows=_rows_of(write, found, answer)))
    return answer


def _rows_of(write: Write, found: Object | None, answer: bytes | None) -> tuple[Transition, ...]:
    """Only the answer has a new Hypervisor's UID, and tells whether a patch changed anything."""
    written = msgspec.json.decode(answer, type=Described) if answer else None
    if found is None and write.subject is Subject.HYPERVISOR:
        return as_ours(rows_for(None, written))
    return () if written and found and written.version == found.version else write.rows


def _with_answer(snapshot: HypervisorSnapshot, subject: Subject, answer: bytes | None) -> HypervisorSnapshot:
    match subject:
        case Subject.NODE:
            return replace(snapshot, node=msgspec.json.decode(answer or b"", type=Host))
        case Subject.BUDGET:
            return replace(snapshot, budget=msgspec.json.decode(answer) if answer else None)
        case Subject.DEPLOYMENT:
            return replace(snapshot, deployment=msgspec.json.decode(answer) if answer else None)
        case _:
            return replace(snapshot, hypervisor=msgspec.json.decode(answer or b"", type=Hypervisor))
