"""Where a group asks for that, updates wait after the canary until a person has approved the rest."""

from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.groups import Group
from lifecycle.model.operation import Blocker
from lifecycle.model.policy import Approval
from lifecycle.model.snapshot import GroupMemory, Trial
from lifecycle.model.text import digest
from lifecycle.rules.safety.check import Proposal, Veto


def approval(proposal: Proposal) -> Veto | None:
    group = proposal.census.group
    if group and proposal.asks_for_a_turn_to_update and awaited(group, proposal.census.snapshot.memory):
        return Veto(Blocker("AwaitingApproval", request_for(group), is_deliberate=True), is_for_all=True)
    return None


def request_for(group: Group) -> str:
    return f"The first node is updated and back in service; `nodelife approve {group.name}` lets the rest go"


def subject_of(group: Group, memory: GroupMemory) -> str:
    """An approval is for one rollout of one change, whatever else is edited in the group meanwhile."""
    return digest(f"{memory.rollout.id} {group.spec.up_to_date} {group.spec.provider}") if memory.rollout else ""


def with_trial(memory: GroupMemory, group: Group | None, operation_id: str) -> GroupMemory:
    """Also where no approval is asked for, as the group may come to ask for one midway."""
    return replace(memory, trial=Trial(operation_id, subject_of(group, memory))) if group else memory


def awaited(group: Group, memory: GroupMemory) -> str:
    """What the group's annotation must say for the rollout to go on, if it does not yet."""
    if group.spec.rollout.approval is not Approval.AFTER_CANARY:
        return ""
    if memory.rollout is None:  # the status outlives the database
        subject = group.resource.status.awaiting_approval
    else:
        subject = memory.proven if memory.proven == subject_of(group, memory) else ""
    return "" if group.resource.annotations.get(names.APPROVED) == subject else subject
