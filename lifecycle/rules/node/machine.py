"""When to read the Machine or NodeClaim behind a node, and when to set or lift our shield on it."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.effects import ReadMachine, ShieldMachine
from lifecycle.model.holds import is_hold
from lifecycle.model.marks import marks_to_show
from lifecycle.model.neighbours import KnownMachine
from lifecycle.model.objects import Node
from lifecycle.model.operation import NodeRecord
from lifecycle.model.provider import Provider, Shield
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.rules.neighbours.table import (
    BY_NAME,
    IN_PLACE,
    hide_a_removal,
    is_shielded_on_machine,
    keeper_of,
    signs_on,
)
from lifecycle.rules.operation.providers import target_of

# Machines may be in another cluster, so nothing watches them.
POLL, QUICK_POLL = work.RECHECK, timedelta(seconds=5)
RETRY = timedelta(seconds=1)


def reading_of(node: Node) -> ReadMachine | None:
    keeper = keeper_of(node)
    return ReadMachine(keeper.name, target_of(node, ""), signs_on(node)) if keeper else None


def first_reading(snapshot: NodeSnapshot, node: Node) -> ReadMachine | None:
    """The Node has changed in a way that only its machine's record explains."""
    if keeper_of(node) is None:
        return None
    known, signs = snapshot.record.machine, signs_on(node)
    if not marks_to_show(node).cordoned and any(is_hold(*item) for item in node.annotations.items()):
        return None  # a person's cordon comes first, as that record may be slow to read
    return reading_of(node) if signs != (known.signs if known else "") else None


def last_reading(snapshot: NodeSnapshot, node: Node, provider: Provider) -> ReadMachine | None:
    """Our cordon may hide a removal, and only the keeper's own provider would notice that by itself."""
    keeper = keeper_of(node)
    is_needed = keeper is not None and keeper.is_shielded_on_machine and keeper.provider != provider.name
    return reading_of(node) if is_needed and not snapshot.has_read_machine else None


def tending(snapshot: NodeSnapshot, record: NodeRecord, *, wants_shield: bool) -> ReadMachine | ShieldMachine | None:
    """Asked when all else is done, so that no cordon or eviction waits for another cluster."""
    node, known = snapshot.node, record.machine
    wants_shield = wants_shield and node is not None and is_shielded_on_machine(node)
    if known is None:
        is_owed = node is not None and names.MACHINE_SHIELD in node.annotations  # the database has been lost
        return reading_of(node) if node and (wants_shield or is_owed) else None
    is_fresh = snapshot.has_read_machine and not known.state.problem
    if is_fresh and not snapshot.has_shielded_machine and not known.state.is_leaving:
        if wants_shield and known.state.shield is Shield.NONE:
            return ShieldMachine(known, is_wanted=True)
        if not wants_shield and known.state.shield is Shield.OURS:
            return ShieldMachine(known, is_wanted=False)
    is_amiss = (
        not known.state.problem and not known.state.is_leaving and wants_shield != _has_shield(known, wants_shield)
    )
    is_due = is_amiss or ((at := next_reading(record, wants_shield)) is not None and at <= snapshot.now)
    # A mistake in the set-up shows at once, so it costs little to see on each pass whether it has been put right.
    is_due |= bool(known.state.problem) and not known.state.may_mend and known.read_at + RETRY <= snapshot.now
    if snapshot.has_read_machine or not is_due:
        return None
    return (node and reading_of(node)) or ReadMachine(known.neighbour, known.target, known.signs)


def _has_shield(known: KnownMachine, counts_theirs: bool) -> bool:
    return known.is_shielded or (counts_theirs and known.state.shield is Shield.THEIRS)


def next_reading(record: NodeRecord, wants_shield: bool) -> datetime | None:
    if (known := record.machine) is None:
        return None
    if record.removal and not known.state.problem:
        return known.read_at + (POLL if known.state.cause else QUICK_POLL)
    is_unsure = bool(known.signs and known.state.may_mend) if known.state.problem else hide_a_removal(known.signs)
    is_tended = known.is_shielded or (wants_shield and BY_NAME[known.neighbour].is_shielded_on_machine)
    return known.read_at + POLL if is_tended or is_unsure else None


def forgotten(record: NodeRecord, *, wants_shield: bool) -> NodeRecord:
    """Without the machine, once there is nothing left to know or to undo."""
    known = record.machine
    is_needed = known and (wants_shield or known.is_shielded or record.neighbour or known.signs)
    return record if is_needed or known is None else replace(record, machine=None)


def shield_report(node: Node, known: KnownMachine | None, *, wants_shield: bool) -> str | None:
    """For the annotation that tells commands how the shield stands, and a new database that it must be lifted."""
    said = node.annotations.get(names.MACHINE_SHIELD)
    if known is None or not is_shielded_on_machine(node):
        return said if is_shielded_on_machine(node) else None
    if not wants_shield:
        return said if known.is_shielded else None
    if _has_shield(known, counts_theirs=True) and not known.state.problem:
        return IN_PLACE
    why = known.state.problem or ("its Machine is gone, or is being deleted" if known.state.is_leaving else "")
    return f"not shielded from {known.neighbour}: {why}" if why else said
