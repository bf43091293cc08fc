"""The safety checks. The first veto is the one that people are told of."""

from collections.abc import Iterator

from lifecycle.rules.safety.approval import approval
from lifecycle.rules.safety.canary import canary
from lifecycle.rules.safety.check import Proposal, SafetyCheck, Veto
from lifecycle.rules.safety.control_plane_first import control_plane_first
from lifecycle.rules.safety.fleet_budget import fleet_budget
from lifecycle.rules.safety.fresh_view import fresh_view
from lifecycle.rules.safety.gates import gates
from lifecycle.rules.safety.group_budget import group_budget
from lifecycle.rules.safety.halted import halted
from lifecycle.rules.safety.max_surge import max_surge
from lifecycle.rules.safety.max_unhealthy import max_unhealthy
from lifecycle.rules.safety.neighbour_rollout import neighbour_rollout
from lifecycle.rules.safety.one_repair_at_a_time import one_repair_at_a_time
from lifecycle.rules.safety.one_zone_at_a_time import one_zone_at_a_time
from lifecycle.rules.safety.paused import paused
from lifecycle.rules.safety.provider_ready import provider_ready
from lifecycle.rules.safety.quorum import quorum
from lifecycle.rules.safety.surge_node_ready import surge_node_ready
from lifecycle.rules.safety.valid_spec import valid_spec
from lifecycle.rules.safety.version_skew import version_skew
from lifecycle.rules.safety.window import window

SAFETY_CHECKS: tuple[SafetyCheck, ...] = (
    valid_spec,
    paused,
    halted,
    approval,
    window,
    fresh_view,
    provider_ready,
    neighbour_rollout,
    max_unhealthy,
    quorum,
    control_plane_first,
    version_skew,
    surge_node_ready,
    max_surge,
    canary,
    one_zone_at_a_time,
    one_repair_at_a_time,
    group_budget,
    fleet_budget,
    gates,  # last, so that they are asked only when nothing else stands in the way
)


def vetoes(proposal: Proposal) -> Iterator[Veto]:
    return (veto for check in SAFETY_CHECKS if (veto := check(proposal)))


def first_veto(proposal: Proposal) -> Veto | None:
    return next(vetoes(proposal), None)
