"""Waits until a watcher follows the nodes, as every count of them rests on that."""

from datetime import datetime, timedelta

from lifecycle.model.operation import Blocker
from lifecycle.rules.safety.check import Proposal, Veto

RECHECK = timedelta(seconds=1)


def is_fresh(seeing_since: datetime | None, now: datetime) -> bool:
    """A watcher that has just caught up has woken nodes whose passes have yet to tell the group what is new."""
    return seeing_since is not None and seeing_since + RECHECK <= now


def fresh_view(proposal: Proposal) -> Veto | None:
    if proposal.census.snapshot.view_is_fresh:
        return None
    blocker = Blocker("ViewStale", "No watcher is following the nodes, so none is taken out of service")
    return Veto(blocker, proposal.census.now + RECHECK, is_for_all=True)
