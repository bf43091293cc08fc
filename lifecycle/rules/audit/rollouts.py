"""The audit rows for the start and the end of a rollout."""

from collections.abc import Sequence

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import Action, Actor, Transition, rule
from lifecycle.model.groups import Group
from lifecycle.model.snapshot import RolloutRecord
from lifecycle.model.text import count, join_truncated
from lifecycle.rules.safety.approval import request_for

STARTED, FINISHED, ABORTED = "Started", "Finished", "Aborted"


def _row(name: str, uid: str, rollout: RolloutRecord, actor: Actor, state: str) -> Transition:
    was, once = None if state == STARTED else STARTED, f"rollout:{rollout.id}:{state}"
    return Transition(
        work.NODE_GROUP, name, uid, Action.ROLLOUT, actor, was, state, name, dedupe=once, rollout_id=rollout.id
    )


def start_row(group: Group, rollout: RolloutRecord, actor: Actor) -> Transition:
    return _row(group.name, group.resource.uid, rollout, actor, STARTED)


def end_row(group: Group, rollout: RolloutRecord, skipped: Sequence[str], *, is_cut_short: bool) -> Transition:
    if is_cut_short:
        state, why = ABORTED, "it is no longer asked for, and nodes are still out of date"
    elif skipped:
        state, why = FINISHED, f"{count(len(skipped), 'node')} skipped: {join_truncated(skipped, 10)}"
    else:
        state, why = FINISHED, "no node is left to update"
    row = _row(group.name, group.resource.uid, rollout, rule("rollout", why), state)
    return replace(row, detail={"skipped": len(skipped)}) if skipped else row


def dissolved_row(name: str, rollout: RolloutRecord) -> Transition:
    return _row(name, "", rollout, rule("rollout", "its group was deleted"), ABORTED)


def approval_row(group: Group, rollout: RolloutRecord, subject: str) -> Transition:
    row = _row(group.name, group.resource.uid, rollout, rule("approval", request_for(group)), "Awaited")
    return replace(row, action=Action.APPROVAL, from_state=None, dedupe=f"approval:{subject}")
