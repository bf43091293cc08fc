"""Updates and repairs wait until a person has cleared each halt of the group."""

from lifecycle.model.groups import Group
from lifecycle.model.operation import Blocker, RequestedAction
from lifecycle.rules.safety.check import Proposal, Veto


def halted(proposal: Proposal) -> Veto | None:
    group = proposal.census.group
    is_held_up = proposal.action is RequestedAction.UPDATE or proposal.action.is_repair
    blocker = halt_blocker(group) if group and is_held_up else None
    return Veto(blocker, is_for_all=True) if blocker else None


def halt_blocker(group: Group) -> Blocker | None:
    lines = [f"Halted by {halt.node}: {halt.cause}. `nodelife retry {halt.node}` goes on" for halt in group.halts[:5]]
    return Blocker("Halted", "\n".join(lines), True) if lines else None
