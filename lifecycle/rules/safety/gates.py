"""A node is cordoned for an update only on a new answer from every gate. Past the cordon, no gate holds it."""

from datetime import timedelta

from lifecycle.model.gates import ClosedGate
from lifecycle.model.operation import Blocker, Phase, RequestedAction
from lifecycle.rules.safety.check import Proposal, Veto

RECHECK = timedelta(seconds=10)
FROM_ADMISSION_TO_CORDON = timedelta(seconds=30)  # if a worker dies in between, the node gets in line again
ASKING, CLOSED = "AskingGates", "GateClosed"


def gates(proposal: Proposal) -> Veto | None:
    snapshot, member = proposal.census.snapshot, proposal.member
    if not (snapshot.group and snapshot.group.spec.rollout.gates) or proposal.action is not RequestedAction.UPDATE:
        return None
    is_starting = member.operation is not None and member.operation.phase is Phase.STARTING
    if proposal.is_admitted and (not is_starting or member.is_cordoned or proposal.adds_a_machine):
        return None
    if answers := snapshot.gate_answers:
        if answers.closed:
            return Veto(closed_blocker(answers.closed), is_for_all=True)
        lasts = FROM_ADMISSION_TO_CORDON if proposal.is_admitted else RECHECK
        if snapshot.now < answers.at + lasts and answers.at != snapshot.memory.gates_used_at:
            return None
    return Veto(Blocker(ASKING, "Asking the gates"), is_for_all=True)


def closed_blocker(closed: tuple[ClosedGate, ...]) -> Blocker:
    return Blocker(CLOSED, "\n".join(map(str, closed)), is_deliberate=True)
