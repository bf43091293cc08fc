"""Every state that format 1 could store has its place in a plan."""

import pytest

from lifecycle.rules.operation.plans import step_of
from lifecycle.store.formats import open_operation

ACTED = {"acted_at": "2027-01-01T00:00:00Z"}
GONE, REPLACE = ACTED | {"machine_is_gone": True}, {"replace": True}
EMPTYING = [(phase, {}) for phase in ("Starting", "PreDrain", "Draining", "Drained")]
AFTERWARDS = [(phase, ACTED) for phase in ("Acting", "Returning", "PostAction", "Settling", "Recovering")]
REMOVING = [*EMPTYING, ("Acting", ACTED), ("PostAction", GONE), ("Recovering", GONE), ("Recovering", {})]
WITH_NO_PROVIDER = [("PostAction", {}), ("PostAction", {"is_cleared": True})]
STATES = [
    *((kind, *state) for kind in ("drain", "preserve") for state in EMPTYING),
    *(("surge", phase, flags | REPLACE) for phase, flags in [EMPTYING[0], *AFTERWARDS] if phase != "PostAction"),
    *(("update", *state) for state in REMOVING),
    *(("terminate", *state) for state in REMOVING + WITH_NO_PROVIDER),
    *(("update", phase, flags | REPLACE) for phase, flags in REMOVING + AFTERWARDS),
    *(("terminate", phase, flags | REPLACE) for phase, flags in REMOVING + AFTERWARDS + WITH_NO_PROVIDER),
]


@pytest.mark.parametrize(("kind", "phase", "flags"), STATES)
def test_an_operation_keeps_its_phase_also_when_halted(kind, phase, flags):
    stored = {"id": "1", "kind": kind, "node_name": "n1", "node_uid": "u", "group": "", "actor": {}, **flags}
    stored |= {"started_at": "2027-01-01T00:00:00Z"}
    running = open_operation(stored | {"phase": phase})
    halted = open_operation(stored | {"phase": "Halted", "halted_in": phase, "halt_cause": "why"})
    assert (running.phase, halted.phase, halted.step) == (phase, "Halted", running.step)
    assert step_of(running).phase == phase or (kind, phase) == ("surge", "Recovering")
    assert bool(running.committed_at or running.surged_at) == ("acted_at" in flags)
    assert bool(running.drained_at) == bool(running.committed_at)  # which tells a scale-down from a lost node
