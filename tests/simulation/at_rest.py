"""What must be so once the faults have stopped and the service has had its time."""

from collections import Counter

from lifecycle.model import names
from lifecycle.model.provider import Shield
from tests.simulation.automation import FAULT
from tests.simulation.past import require
from tests.simulation.truth import DO_NOT_DISRUPT, is_cordoned_by_hand, marked, marks, pool


def check_at_rest(world):
    _needs_no_timer(world)
    _operations(world)
    _nodes(world)
    _groups(world)
    world.automation.check_at_rest()
    if world.neighbour:
        _shields(world)
    if world.service.databases == 1:
        _audit_log(world)
        world.story.check()


def _needs_no_timer(world):
    """Whatever would happen at the next 30 s look should have happened already."""
    for _ in range(20):  # so that a deadline which falls on this very moment is not taken for the timer's work
        if not world.service.queue.has_work_within(1):
            break
        world.run(1)
    before = world.invariants.writes
    world.recheck()
    require(world.invariants.writes == before, "needs no timer", "the service had more to do")


def _operations(world):
    for one in world.service.database.active.values():
        is_holding = one.kind in ("drain", "preserve", "trigger") and one.phase in ("Cordoned", "Drained")
        needs_a_person = one.phase == "Halted" or (one.blocker and one.blocker.is_stuck)
        is_in_service = (node := world.get(one.node_name)) and not node.spec.unschedulable
        is_explained = is_in_service and one.group in world.cluster.groups and not world.progressing(one.group).is_true
        detail = f"the {one.kind} of {one.node_name} is in {one.phase}: {one.blocker}"
        require(is_holding or needs_a_person or is_explained, "ends or is stuck", detail)


def _nodes(world):
    for node in world.cluster.nodes.values():
        is_busy = node.uid in world.service.database.active
        is_wanted = any(key.startswith((names.DRAIN_PREFIX, names.TERMINATE)) for key in node.annotations)
        is_wanted = is_wanted or node.status.status_of(FAULT) == "True"
        is_ours = node.spec.unschedulable and not is_cordoned_by_hand(node)
        require(
            not is_ours or is_busy or is_wanted or node.is_deleting or not node.is_ready, "no cordon is left", node.name
        )
        require(is_busy or not marked(node), "nothing outlives", f"the marks of {node.name}")
        require(
            is_busy or not world.service.api.detached_pods(node.name, since=""),
            "nothing outlives",
            f"a pod on {node.name}",
        )
        is_doomed = world.machines.holding(node.uid) or node.name in world.machines.ended
        require(node.spec.unschedulable or not is_doomed, "no pods on a doomed node", node.name)


def _shields(world):
    for name, machine in world.neighbour.machines.items():
        node = world.get(name)
        is_kept = node and (marks(node).get("cordoned") or names.PRESERVED_UNTIL in node.annotations)
        if world.neighbour.name == "karpenter":
            is_shielded = node and DO_NOT_DISRUPT in node.annotations
        else:
            is_shielded = machine.shield is Shield.OURS
        is_forgotten = node is None and world.service.databases > 1  # docs/limits.md
        if not machine.is_deleting and not is_forgotten:
            require(is_shielded or not is_kept, "what we hold is shielded", name)
            require(is_kept or not is_shielded or (node and marked(node)), "nothing outlives", f"the shield of {name}")


def _groups(world):
    invariants = world.invariants
    for name, group in world.cluster.groups.items():
        if not world.progressing(name).is_true:
            continue
        members = [node for node in world.cluster.nodes.values() if pool(node) == name]
        is_known = not invariants.given_up and world.service.databases == 1
        is_sized = invariants.smallest[name] <= len(members) <= invariants.largest[name]
        require(is_sized or not is_known, "the pool has its size", f"{name} has {len(members)} nodes")
        is_rolling = names.ROLL in group.annotations or group.spec.get("rollout", {}).get("start") == "Automatic"
        is_stopped = "provider" not in group.spec or invariants.past.present.is_paused(name)
        left = [node.name for node in members if names.NEEDS_UPDATE in node.annotations]
        is_busy = any(
            one.group == name and one.blocker and one.blocker.is_stuck for one in world.service.database.active.values()
        )
        require(
            not left or not is_rolling or is_stopped or is_busy, "a roll ends or says why", f"{left} are out of date"
        )


def _audit_log(world):
    actions = ("cordon", "uncordon", "evict")
    recorded = [row for row in world.service.database.rows if row.action in actions]
    rows = Counter((row.name, row.action) for row in recorded)
    in_doubt = Counter((row.name, row.action) for row in recorded if row.detail.get("unconfirmed"))
    missing, extra = world.invariants.changes - rows, rows - world.invariants.changes - in_doubt
    require(not missing and not extra, "one row for each change", f"missing {dict(missing)}, extra {dict(extra)}")
