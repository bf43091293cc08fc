"""Who gets a slot. The scenarios follow those of kOps's rolling update, and say where we differ."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lifecycle.model import groups, names
from lifecycle.model.groups import Fleet, Resource
from lifecycle.model.objects import Metadata
from lifecycle.model.operation import Blocker, DrainMemory, Health, Kind, NodeRecord, Phase, Plan, RequestedAction, Slot
from lifecycle.model.policy import FleetSpec
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot
from lifecycle.model.view import GroupNode
from lifecycle.rules.rollout.amounts import max_unavailable, rounded_up
from lifecycle.rules.rollout.decide import decide
from tests.rules import making
from tests.rules.making import NOW, SECOND, WEBHOOK, seeded


class Roll:
    """A group whose operations end when the test says so. Its nodes are a, b, c and so on; the first are stale."""

    def __init__(self, stale, size, *, control_plane="", annotations=None, **rollout):
        self.group = making.group(annotations, provider=WEBHOOK, rollout={"start": "Automatic", **rollout})
        self.fleet, self.other_nodes, self.is_fresh = Fleet(), (), True
        self.members, self.memory = {}, GroupMemory(self.group.revision(self.fleet))
        for number, name in enumerate("abcdefghijkl"[:size]):
            self.join(name, is_stale=number < stale, labels={names.CONTROL_PLANE: ""} if name in control_plane else {})

    def join(self, name, *, is_stale=False, labels=None):
        record = NodeRecord(("workers",), self.group.revision(self.fleet), Health.RUNNING)
        record = replace(record, action=RequestedAction.UPDATE, drift_reasons=("old",)) if is_stale else record
        self.members[name] = GroupNode(name, name, labels or {}, NOW + len(self.members) * SECOND, True, False, record)

    def change(self, name, record=None, **fields):
        member = self.members[name]
        self.members[name] = replace(member, record=replace(member.record, **(record or {})), **fields)

    def start(self):
        """The names of the nodes that get a slot now, and with a plus those whose surge begins."""
        members, size = tuple(self.members.values()), len(self.members) + len(self.other_nodes)
        known = (self.other_nodes, size, self.is_fresh, self.memory)
        self.decision = decide(GroupSnapshot(NOW, self.group, self.fleet, members, *known))
        admissions, self.memory = self.decision.admissions, self.decision.memory
        self.members = {member.name: member for member in admissions.snapshot.members}
        self.reasons = [blocker.reason for blocker in admissions.blockers]
        return "".join(
            "+" * one.is_adding_a_machine + one.node_name for one in (*admissions.starts, *admissions.granted)
        )

    def pass_canary(self):
        self.memory = replace(self.memory, has_passed_canary=True)

    def finish(self, name):
        operation = self.members[name].operation
        if operation.is_adding_a_machine:
            self.join(f"new-{name}")
            waiting = replace(operation, slot=Slot.AWAITED, replacement_uid=f"new-{name}")
            self.change(name, {"surge_node": f"new-{name}"}, operation=waiting)
            return
        if operation.id == self.memory.canary:
            self.pass_canary()
        if operation.owes_a_machine:
            self.change(name, {"action": None, "drift_reasons": ()}, operation=None)
        else:
            del self.members[name]

    def busy(self):
        return [
            name
            for name, member in self.members.items()
            if member.operation and member.operation.slot is not Slot.AWAITED
        ]

    def rounds(self):
        started = []
        while names := self.start():
            started.append(names)
            for name in self.busy():
                self.finish(name)
        return " ".join(started)


@pytest.mark.parametrize(
    ("roll", "expected"),
    [
        pytest.param(Roll(3, 3), "a b c", id="all stale"),
        pytest.param(Roll(0, 3), "", id="none stale"),
        pytest.param(Roll(2, 3), "a b", id="two of three"),
        pytest.param(Roll(7, 7, maxUnavailable=2), "a bc de fg", id="one alone, then two at a time"),
        pytest.param(Roll(6, 7, maxUnavailable=2), "a bc de f", id="one alone even beside a fresh node, unlike kOps"),
        pytest.param(Roll(10, 10, maxUnavailable="39%"), "a bcd efg hij", id="a percentage rounds down"),
        pytest.param(Roll(4, 4, control_plane="cd", maxUnavailable=4), "c d ab", id="control plane first, singly"),
        pytest.param(Roll(2, 2, control_plane="ab", maxSurge=2), "a b", id="control plane never surges"),
        pytest.param(Roll(2, 2, control_plane="a", maxUnavailable=0, maxSurge=1), "a +b b", id="but gets a slot"),
        pytest.param(Roll(6, 6, maxUnavailable=0, maxSurge=2), "+f +e a bc de f", id="surged nodes go last"),
        pytest.param(Roll(2, 6, maxUnavailable=0, maxSurge=10), "+b +a a b", id="surge is capped at the stale"),
        pytest.param(Roll(3, 3, annotations={names.PAUSED: "x"}), "", id="paused"),
        pytest.param(Roll(3, 3, annotations={names.HALT_PREFIX + "z": "broke"}), "", id="halted"),
    ],
)
def test_order(roll, expected):
    assert roll.rounds() == expected


def test_nodes_that_already_have_a_stand_in_count_toward_the_surge():
    roll = Roll(5, 5, maxUnavailable=0, maxSurge=2)
    for name in "ab":
        roll.join(f"new-{name}")
        roll.change(name, {"surge_node": f"new-{name}"})
    assert roll.rounds() == "c de ab"


@pytest.mark.parametrize(
    ("amount", "unavailable", "surge"), [("39%", 3, 4), ("31%", 3, 4), ("0%", 1, 0), ("100%", 10, 10), (0, 0, 0)]
)
def test_rounding(amount, unavailable, surge):
    assert (max_unavailable(amount, 10), rounded_up(amount, 10)) == (unavailable, surge)


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"rollout": {"maxUnavailable": 0}}, "both 0"),
        ({"rollout": {"maxSurge": -1}}, "maxSurge"),
        ({"rollout": {"maxUnavailable": "many"}}, "maxUnavailable"),
        ({"rollout": {"maxSurge": 1}, "provider": {"clusterAPI": {}}}, "clusterAPI provider cannot surge"),
    ],
)
def test_rejected_settings(spec, problem):
    assert problem in making.group(**spec).problem


def test_a_slot_is_refilled_as_it_frees():
    roll = Roll(6, 6, maxUnavailable=2)
    roll.start()
    roll.finish("a")
    assert roll.start() == "bc"
    for done, following in ("cd", "de", "ef"):
        roll.finish(done)
        assert roll.start() == following


def test_a_node_that_stays_skipped_does_not_spare_the_next_rollout_its_trial():
    roll = Roll(4, 4, maxUnavailable=3)
    roll.change("d", {"skip": "held by alice"})
    assert roll.rounds() == "a bc"
    for name in "abc":
        roll.change(name, {"action": RequestedAction.UPDATE, "drift_reasons": ("old again",)})
    assert roll.rounds() == "a bc"


def test_a_stand_in_that_is_out_of_date_waits_until_its_node_has_gone():
    roll = Roll(2, 2, maxUnavailable=0, maxSurge=1)
    assert roll.start() == "+b"
    roll.finish("b")
    roll.change("new-b", {"action": RequestedAction.UPDATE, "drift_reasons": ("old",)})
    assert roll.rounds() == "a b +new-b new-b"
    assert len(roll.members) == 2


@pytest.mark.parametrize(
    ("provider", "failed", "surge_node", "is_replaced"),
    [
        pytest.param(WEBHOOK, "a", "b", False, id="its surge machine is there"),
        pytest.param(WEBHOOK, "a", "gone", True, id="its surge machine has gone"),
        pytest.param(WEBHOOK, "b", "b", False, id="it is the surge machine"),
        pytest.param({"aws": {}}, "a", "gone", False, id="a detached instance gets no other"),
        pytest.param({"aws": {}}, "b", "b", True, id="the Auto Scaling group keeps its size"),
    ],
)
def test_a_repair_in_mid_surge_leaves_the_group_at_its_size(provider, failed, surge_node, is_replaced):
    roll = Roll(0, 3)
    roll.group = making.group(provider=provider)
    roll.memory = GroupMemory(revision := roll.group.revision(roll.fleet))
    roll.change("a", {"surge_node": surge_node})
    roll.change(failed, {"action": RequestedAction.REPAIR, "termination_reason": names.UNHEALTHY, "revision": revision})
    assert roll.start() == failed
    assert roll.members[failed].operation.plan is (Plan.REPLACE if is_replaced else Plan.REMOVE)


def test_the_next_in_line_are_counted_again_once_and_not_during_a_halt():
    roll = Roll(3, 3)
    roll.start()
    assert (roll.start(), roll.decision.recount) == ("", ())
    roll.change("a", operation=replace(roll.members["a"].operation, committed_at=NOW))
    assert (roll.start(), [member.name for member in roll.decision.recount]) == ("", ["b", "c"])
    assert (roll.start(), roll.decision.recount) == ("", ())
    roll.memory = replace(roll.memory, canary="")  # as a halt leaves it
    assert [(roll.start(), roll.decision.recount) for _ in range(2)] == [("", ())] * 2


def test_an_update_that_waits_for_its_window_is_named_by_what_needs_its_slot():
    roll = Roll(1, 2)
    roll.start()
    roll.change(
        "a", operation=replace(roll.members["a"].operation, blocker=Blocker("Frozen", "A freeze", is_deliberate=True))
    )
    roll.change("b", {"action": RequestedAction.TERMINATE})
    assert roll.start() == ""
    said = roll.decision.status.condition(names.PROGRESSING)
    assert (said.reason, said.message) == ("Frozen", "A freeze\nThe group has 1 slot, in use by: a")


def with_pods(*nodes, **rollout):
    """Each node is given as a letter for the budget of each of its pods."""
    roll = Roll(len(nodes), len(nodes), **rollout)
    for name, budgets in zip(roll.members, nodes, strict=True):
        roll.change(name, {"budgets": tuple(budgets)})
    return roll


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        pytest.param(("x", "x", "y"), "ac", id="no shared budget"),
        pytest.param(("xy", "xxy", "xy"), "ac", id="all are shared, so the shortest queue"),
        pytest.param(("x", "xy", "yy"), "ac", id="of two equal queues, the one that is its own"),
        pytest.param(("x", "yyy", "x"), "ac", id="a short wait beats a long drain"),
    ],
)
def test_the_next_node_is_the_one_whose_drain_ends_soonest(nodes, expected):
    roll = with_pods(*nodes, maxUnavailable=2)
    roll.pass_canary()
    assert roll.start() == expected
    first, second = (roll.members[name].operation for name in expected)
    assert first.started_at < second.started_at  # which decides their turns at a budget


def test_the_node_that_goes_alone_is_the_quickest_to_drain():
    assert with_pods("xx", "xyz", "yyy", maxUnavailable=3).start() == "b"


@pytest.mark.parametrize(("is_stuck", "expected"), [(False, "b"), (True, "d")])
def test_a_drain_is_in_the_way_at_the_budgets_that_it_still_needs(is_stuck, expected):
    roll = with_pods("xy", "x", "y", "z", maxUnavailable=2)
    assert roll.start() == "a"
    roll.pass_canary()
    draining = {"phase": Phase.DRAINING, "blocker": Blocker("", "", is_stuck), "drain": DrainMemory(queued_on=("y",))}
    roll.change("a", operation=replace(roll.members["a"].operation, **draining))
    assert roll.start() == expected


@pytest.mark.parametrize(
    ("where", "expected"),
    [("another group", "a b"), ("the same group", ""), ("the control plane", "")],
)
def test_a_node_that_is_down_stops_the_roll_unless_it_is_another_groups(where, expected):
    roll = Roll(2, 5)
    labels = {names.CONTROL_PLANE: ""} if where == "the control plane" else {}
    if where == "the same group":
        roll.change("e", is_ready=False)
    else:
        roll.other_nodes = (GroupNode("z", "z", labels, NOW, is_ready=False, record=NodeRecord(("other",))),)
    assert roll.rounds() == expected


def test_the_fleets_cap_counts_other_groups():
    roll = Roll(4, 4, maxUnavailable=4)
    roll.fleet = Fleet(Resource(Metadata()), FleetSpec(max_unavailable=3))
    roll.other_nodes = (GroupNode("z", "z", {}, NOW, is_ready=True, is_cordoned=True, record=NodeRecord(("other",))),)
    assert roll.rounds() == "a bc d"


def test_a_stale_view_hands_out_nothing():
    roll = Roll(2, 2)
    roll.is_fresh = False
    assert (roll.start(), roll.reasons) == ("", ["ViewStale"])


def test_a_failed_and_preserved_node_does_not_count():
    roll = Roll(2, 5)
    roll.change("e", {"health": Health.FAILED, "is_preserved": True}, is_ready=False, is_cordoned=True)
    assert roll.rounds() == "a b"


@seeded
@given(st.integers(1, 12), st.integers(0, 4), st.integers(0, 3), st.sets(st.sampled_from("abc")), st.randoms())
def test_in_any_order_of_endings_capacity_holds_and_the_roll_ends(size, unavailable, surge, control_plane, random):
    unavailable = unavailable or int(not surge)
    roll = Roll(size, size, control_plane=control_plane, maxUnavailable=unavailable, maxSurge=surge)
    while roll.start() or roll.busy():
        out = [member for member in roll.members.values() if member.operation and member.operation.slot is Slot.HELD]
        assert len(roll.members) - len(out) >= size - max(unavailable, any(member.is_control_plane for member in out))
        assert len(roll.members) <= size + surge
        assert sum(member.is_control_plane for member in out) <= 1
        roll.finish(random.choice(roll.busy()))
    assert len(roll.members) == size
    assert not any(member.record.drift_reasons for member in roll.members.values())


@pytest.mark.parametrize(("own_version", "expected"), [("v1.33.0", ""), ("v1.34.3", "a")])
def test_no_kubelet_is_upgraded_before_a_control_plane_that_is_not_being_rolled(own_version, expected):
    roll = Roll(1, 1)
    roll.group = making.group(provider=WEBHOOK, rollout={"start": "Automatic"}, upToDate={"kubeletVersion": "v1.34.3"})
    roll.change("a", kubelet_version=own_version)
    roll.other_nodes = (GroupNode("cp", "cp", {names.CONTROL_PLANE: ""}, NOW, True, kubelet_version="v1.33.0"),)
    assert roll.start() == expected


def test_counts_are_reported_once_a_second_and_at_once_when_the_roll_ends():
    def reported():
        roll.start()
        if status := roll.decision.status:
            roll.group = replace(roll.group, resource=replace(roll.group.resource, status=status))
        return status and (status.up_to_date_nodes, status.nodes)

    roll = Roll(
        1, 3, annotations={names.ROLL: groups.Roll(NOW - 60 * SECOND, False, "me").as_value()}, maxUnavailable=2
    )
    assert reported() == (2, 3)
    update = roll.members["a"].operation
    roll.change(
        "c", operation=replace(update, id="x", kind=Kind.TERMINATE, node_name="c", node_uid="c", rollout_id=None)
    )
    roll.change("a", {"drift_reasons": (), "action": None})
    roll.join("new")
    roll.change("new", {"revision": ""})
    assert reported() == (3, 4)
    roll.change("new", {"revision": roll.group.revision(roll.fleet)})
    assert (reported(), roll.decision.requeue.at) == (None, NOW + SECOND)
    roll.change("a", operation=None)
    assert (reported(), roll.decision.roll) == ((4, 4), None)
