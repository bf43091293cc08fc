"""Which rows of the audit trail are worth a notification, how grave each is, and its headline."""

from enum import IntEnum
from typing import NamedTuple

from lifecycle.model import names, work
from lifecycle.model.audit import Action, ActorKind
from lifecycle.model.operation import Health, Phase, RequestedAction
from lifecycle.rules.audit.rollouts import ABORTED, FINISHED, STARTED
from lifecycle.rules.rollout.gating import BROKEN
from lifecycle.store.history.search import Row

ACTIONS = (
    *(Action.STUCK, Action.SKIP, Action.HALT, Action.LOST, Action.RESOLVED),
    *(Action.ROLLOUT, Action.HEALTH, Action.PHASE, Action.CONDITION, Action.GATE, Action.APPROVAL),
)


class Level(IntEnum):
    """Apprise's types, the gravest last. A failure is a trouble: it needs a person."""

    INFO = 0
    SUCCESS = 1
    WARNING = 2
    FAILURE = 3


class News(NamedTuple):
    level: Level
    headline: str


def news_of(row: Row) -> News | None:
    if row.kind == work.NODE_GROUP:
        return _of_a_group(row)
    return _of_a_node(row) if row.kind == work.NODE else None


def _of_a_group(row: Row) -> News | None:
    rollout = f"the rollout of {row.name}"
    finished = News(Level.SUCCESS, f"{rollout} has finished")
    if row.detail.get("skipped"):
        finished = News(Level.WARNING, f"{rollout} has finished with nodes skipped")
    known: dict[tuple[str, str | None], News] = {
        (Action.ROLLOUT, STARTED): News(Level.INFO, f"{rollout} has started"),
        (Action.ROLLOUT, FINISHED): finished,
        (Action.ROLLOUT, ABORTED): News(Level.WARNING, f"{rollout} was aborted"),
        (Action.HALT, Phase.HALTED): News(Level.FAILURE, f"{rollout} has halted"),
        (Action.HALT, "Cleared"): News(Level.SUCCESS, f"a halt of {rollout} was cleared"),
        (Action.APPROVAL, "Awaited"): News(Level.WARNING, f"{rollout} waits for approval"),
        (Action.GATE, BROKEN): News(Level.WARNING, f"a gate of {row.name} cannot be asked"),
    }
    if (row.action, row.from_state) == (Action.GATE, BROKEN):
        return News(Level.SUCCESS, f"a gate of {row.name} answers again")
    return known.get((row.action, row.to_state))


def _of_a_node(row: Row) -> News | None:
    operation = f"the {row.detail.get('kind', 'operation')} of {row.name}"
    is_repair = (row.actor_kind, row.actor) == (ActorKind.RULE, RequestedAction.REPAIR)
    match row.action, row.from_state, row.to_state:
        case Action.STUCK, _, _:
            return News(Level.FAILURE, f"{operation} is stuck")
        case Action.SKIP, _, _:
            return News(Level.FAILURE, f"the {row.actor} of {row.name} is skipped")
        case Action.LOST, _, _:
            return News(Level.FAILURE, f"{row.name} has been lost")
        case Action.RESOLVED, "Skipped", _:
            return News(Level.SUCCESS, f"the {row.actor} of {row.name} is no longer skipped")
        case Action.RESOLVED, _, Phase.CANCELLED | Phase.FAILED:
            return News(Level.WARNING, f"{operation} was stuck, and has ended as {row.to_state}")
        case Action.RESOLVED, _, _:
            return News(Level.SUCCESS, f"{operation} is no longer stuck")
        case Action.HEALTH, _, Health.FAILED:
            return News(Level.FAILURE, f"{row.name} has failed")
        case Action.HEALTH, Health.FAILED, Health.RUNNING:
            return News(Level.SUCCESS, f"{row.name} is healthy again")
        case Action.PHASE, _, Phase.SUCCEEDED if is_repair:
            return News(Level.SUCCESS, f"{row.name} has been repaired")
        case Action.PHASE, _, Phase.FAILED if is_repair:
            return News(Level.FAILURE, f"the repair of {row.name} has failed")
        case Action.CONDITION, _, "True" if row.detail.get("type") == names.PRESERVED:
            return News(Level.INFO, f"{row.name} is preserved")
    return None
