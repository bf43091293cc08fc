"""Audit rows and lengths of time, in a few words."""

from lifecycle.model.attribution import who as who
from lifecycle.model.audit import Action, ActorKind
from lifecycle.model.operation import Phase
from lifecycle.store.history.operations import Step
from lifecycle.store.history.search import Row

FINAL_STEPS = tuple(phase.value for phase in Phase if phase.is_final)
_SUBJECTS = (
    *("pod", "deployment", "job", "type", "taint", "component", "key", "field"),
    *("provider", "action", "kind", "stream", "object", "node"),
)
_FLAGS = {"late": "noticed late", "unconfirmed": "unconfirmed"}
_LONGEST_STATE = 48
# Their action and subject say it all.
_WITHOUT_STATES = (
    *(Action.CORDON, Action.UNCORDON, Action.KEEP_CORDON, Action.HOLD, Action.RELEASE),
    *(Action.EVICT, Action.DETACH, Action.REATTACH, Action.SKIP, Action.LOST, Action.CLEAR),
)


def change(row: Row) -> str:
    """What the row is about, and how that changed."""
    subject = next((str(row.detail[key]) for key in _SUBJECTS if row.detail.get(key)), "")
    if row.action in (Action.JOIN_GROUP, Action.LEAVE_GROUP):
        return row.to_state or row.from_state or ""
    if row.action == Action.RESOLVED:
        return " ".join(filter(None, [subject, f"(was {row.from_state})" if row.from_state else ""]))
    if row.action == Action.ROLLOUT:
        return f"{str(row.rollout_id or '')[:8]} {row.to_state}".strip()
    states = [] if row.action in _WITHOUT_STATES else [row.from_state, row.to_state]
    moved = " -> ".join(_shortened(state) for state in states if state)
    if row.from_state and row.to_state is None and moved:
        moved += " -> (none)"
    flags = [f"({words})" for key, words in _FLAGS.items() if row.detail.get(key)]
    return " ".join(filter(None, [subject, moved, *flags]))


def _shortened(state: str) -> str:
    return state if len(state) <= _LONGEST_STATE else f"{state[: _LONGEST_STATE - 3]}..."


def length(seconds: float) -> str:
    """The two largest units, as in 1h05m."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def took(step: Step) -> str:
    if step.ended_at is None:
        return f"{length(step.seconds)} so far"
    return "" if step.step in FINAL_STEPS else length(step.seconds)


def signature(kind: str, username: str | None, is_verified: bool) -> str:
    """Anyone can write any holder's name. Only a signature that the admission policy has checked proves one."""
    if username:
        return username if is_verified else f"{username} (not verified)"
    return "(not verified)" if kind == ActorKind.HOLDER else ""


def status(is_ready: bool, is_cordoned: bool) -> str:
    """As kubectl puts it."""
    return ("Ready" if is_ready else "NotReady") + (",SchedulingDisabled" if is_cordoned else "")
