"""Updates and repairs wait until a person has cleared each halt of the group."""

from lifecycle.model.groups import Group
from lifecycle.model.operation import Wait, Want
from lifecycle.rules.safety.check import Proposal, Veto


def halted(proposal: Proposal) -> Veto | None:
    group = proposal.census.group
    wait = halt_wait(group) if group and proposal.action in (Want.UPDATE, Want.REPAIR) else None
    return Veto(wait, is_for_all=True) if wait else None


def halt_wait(group: Group) -> Wait | None:
    lines = [f"Halted by {halt.node}: {halt.cause}. `nodelife retry {halt.node}` goes on" for halt in group.halts[:5]]
    return Wait("Halted", "\n".join(lines), True) if lines else None
