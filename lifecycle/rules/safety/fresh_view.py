"""Waits until a watcher follows the nodes, as every count of them rests on that."""

from datetime import timedelta

from lifecycle.model.operation import Blocker
from lifecycle.rules.safety.check import Proposal, Veto

RECHECK = timedelta(seconds=2)


def fresh_view(proposal: Proposal) -> Veto | None:
    if proposal.census.snapshot.view_is_fresh:
        return None
    blocker = Blocker("ViewStale", "No watcher is following the nodes, so none is taken out of service")
    return Veto(blocker, proposal.census.now + RECHECK, is_for_all=True)
