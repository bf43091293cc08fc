"""What stops automatic work. The same gates apply before a start and again before the provider is called."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from lifecycle.model import names
from lifecycle.model.groups import Fleet, Group
from lifecycle.model.operation import Wait, Want
from lifecycle.model.policy import ProviderSpec
from lifecycle.model.text import some
from lifecycle.rules import calendar


class Gate(Struct, frozen=True):
    wait: Wait
    opens_at: datetime | None = None


NO_PROVIDER = Wait(
    "NoProvider", "Drained, and no provider can end this machine: switch it off, then delete the Node", True
)


def provider_of(group: Group | None, want: Want | None) -> ProviderSpec | None:
    """The provider that would be called for this, if there is one that can do it."""
    provider = group.spec.provider if group else None
    if provider is None or want in (None, Want.QUARANTINE):
        return None
    return provider if want is Want.UPDATE or provider.can_terminate else None


def is_standstill(wait: Wait | None) -> bool:
    """Whether it takes a person or the calendar to end this wait."""
    return wait is not None and (wait.is_stuck or wait.reason in ("Paused", "Frozen", "OutsideWindow"))


def closed_gate(want: Want, group: Group | None, fleet: Fleet, now: datetime) -> Gate | None:
    if fleet.problem:
        return Gate(Wait("InvalidSpec", f"The Fleet: {fleet.problem}", True))
    if fleet.is_paused:
        return Gate(Wait("Paused", f"The fleet is paused; {_how_to_resume(fleet.spec.paused, '')}"))
    if group is None:
        return None
    if group.problem:
        return Gate(Wait("InvalidSpec", group.problem, True))
    if group.is_paused:
        return Gate(Wait("Paused", f"The group is paused; {_how_to_resume(group.spec.paused, ' ' + group.name)}"))
    if want in (Want.UPDATE, Want.REPAIR) and (wait := halted(group)):
        return Gate(wait)
    if want is Want.UPDATE and (closed := calendar.closed(group.spec.rollout, now)):
        return Gate(*closed)
    return None


def _how_to_resume(in_spec: bool, argument: str) -> str:
    return "set spec.paused to false to go on" if in_spec else f"`nodelife resume{argument}` goes on"


def halted(group: Group) -> Wait | None:
    lines = [f"Halted by {halt.node}: {halt.cause}. `nodelife retry {halt.node}` goes on" for halt in group.halts[:5]]
    return Wait("Halted", "\n".join(lines), True) if lines else None


def control_plane_wait(others: Iterable[tuple[str, bool]], *, ends_machine: bool) -> Wait | None:
    """`others` gives the name of each other control-plane node, and whether it is Ready and in service."""
    in_service = dict(others)
    if ends_machine and not in_service:
        return Wait("LastControlPlane", f"The last node labelled {names.CONTROL_PLANE} is never terminated", True)
    if out := [name for name, is_in_service in in_service.items() if not is_in_service]:
        return Wait("ControlPlaneBusy", f"Waiting for control-plane nodes to be Ready and in service: {some(out)}")
    return None
