"""The decisions alone, for the cases that a cluster reaches slowly or only by a race."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from lifecycle.model import hypervisor as kvm
from lifecycle.model import names
from lifecycle.model.audit import Action, Actor, Transition, field_manager
from lifecycle.model.hypervisor import Host, Hypervisor, HypervisorSnapshot, HypervisorStatus, Instance, Subject
from lifecycle.model.objects import Condition, Metadata, Owner
from lifecycle.model.policy import Hypervisors
from lifecycle.rules.hypervisor.audit import ACTOR, for_the_watcher
from lifecycle.rules.hypervisor.decide import writes
from lifecycle.rules.hypervisor.evacuation import COUNT_LAG, maintenance_patch, wait_for_guests

NOW = datetime(2027, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)
ON = Hypervisors(enabled=True)
NODE = Host(Metadata(name="n1", uid="node-uid", labels={names.VIRT_DRIVER: "kvm"}))


def hypervisor(maintenance="auto", *, mark=None, owner=NODE.uid, evicted_at=None, **status):
    annotations = {kvm.OUR_MAINTENANCE: mark} if mark else {}
    metadata = Metadata("n1", "", "uid", "7", annotations=annotations, owner_references=(Owner("Node", "n1", owner),))
    conditions = (Condition(kvm.EVICTING, "False", "Succeeded", "", evicted_at),) if evicted_at else ()
    return Hypervisor(metadata, {"maintenance": maintenance}, HypervisorStatus(**{"conditions": conditions} | status))


def decided(node, found):
    return list(writes(HypervisorSnapshot(NOW, "n1", ON, frozenset({kvm.KIND}), node, found)))


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        pytest.param(hypervisor(evicted_at=NOW), None, id="evicted"),
        pytest.param(hypervisor("", evicted_at=NOW), ("VirtualMachines", False), id="new-ones-may-arrive"),
        pytest.param(hypervisor(), ("VirtualMachines", False), id="empty-but-not-evicted"),
        pytest.param(hypervisor(evicted_at=NOW, instances=(Instance("a"),)), ("VirtualMachines", False), id="listed"),
        pytest.param(
            hypervisor(evicted_at=NOW - COUNT_LAG + SECOND, num_instances=1),
            ("VirtualMachines", False),
            id="the-count-may-lag",
        ),
        pytest.param(
            hypervisor(evicted_at=NOW - COUNT_LAG, num_instances=1), ("VirtualMachines", True), id="but-not-for-long"
        ),
        pytest.param(hypervisor(evicted_at=NOW, owner="earlier"), ("NoHypervisor", False), id="an-earlier-nodes"),
        pytest.param(None, ("NoHypervisor", False), id="missing"),
    ],
)
def test_what_a_drain_waits_for(found, expected):
    blocker = wait_for_guests(NODE, found, ON, NOW)
    assert (blocker and (blocker.reason, blocker.is_stuck)) == expected


def test_removing_the_nodes_label_does_not_lift_the_wait():
    unlabelled = Host(replace(NODE.metadata, labels={}))
    assert wait_for_guests(unlabelled, hypervisor(num_instances=1), ON, NOW).reason == "VirtualMachines"
    assert wait_for_guests(unlabelled, None, ON, NOW) is None


@pytest.mark.parametrize(
    ("value", "mark", "wanted", "spec"),
    [
        ("", None, "auto", {"maintenance": "auto"}),
        ("", "auto", "auto", {"maintenance": "auto"}),
        ("auto", "auto", "termination", {"maintenance": "termination"}),
        ("auto", "auto", "", {"maintenance": None}),
        ("auto", None, "", None),
        ("auto", None, "termination", None),
        ("manual", "auto", "", None),
        ("ha", "termination", "termination", None),
        ("termination", "termination", "", None),
    ],
)
def test_only_our_own_maintenance_changes(value, mark, wanted, spec):
    assert maintenance_patch(hypervisor(value, mark=mark), wanted).get("spec") == spec


def test_an_edited_operation_mark_does_not_reach_the_audit():
    found = hypervisor(mark="auto")
    annotations = {**found.annotations, kvm.MAINTENANCE_OPERATION: "no id"}
    clearing = decided(NODE, replace(found, metadata=replace(found.metadata, annotations=annotations)))[0]
    assert [(row.from_state, row.to_state, row.operation_id) for row in clearing.rows] == [("auto", None, None)]


def test_a_new_node_is_not_tainted_for_its_predecessor():
    def subjects(owner):
        return [write.subject for write in decided(NODE, hypervisor("termination", evicted_at=NOW, owner=owner))]

    assert subjects(NODE.uid) == [Subject.NODE, Subject.BUDGET, Subject.DEPLOYMENT]
    assert subjects("earlier") == [Subject.BUDGET, Subject.DEPLOYMENT]


def test_no_hypervisor_holds_up_a_deletion_in_the_foreground():
    deleting = replace(NODE.metadata, deletion_timestamp=NOW)
    assert [write.subject for write in decided(Host(deleting), None)] == [Subject.HYPERVISOR]
    assert decided(Host(replace(deleting, finalizers=("foregroundDeletion",))), None) == []


def test_a_terminating_condition_with_the_nodes_reason_is_reworded_and_keeps_its_time():
    began = NOW - SECOND
    found = hypervisor("", conditions=(Condition("Terminating", "True", "ScaleDown", "", began),))
    (said,) = decided(Host(replace(NODE.metadata, deletion_timestamp=NOW)), found)[0].body["status"]["conditions"]
    assert (said["reason"], datetime.fromisoformat(said["lastTransitionTime"])) == ("Terminating", began)


@pytest.mark.parametrize("longest", [63, 240])
def test_a_shortened_name_is_valid_wherever_the_cut_falls(longest):
    nodes = [f"{'a' * place}.{'b' * (252 - place)}" for place in range(1, 252)]
    shortened = {kvm.signal_name(node, longest) for node in nodes}
    assert len(shortened) == len(nodes)
    assert all(len(name) <= longest and re.fullmatch(r"\w[\w-]*\w(\.\w([\w-]*\w)?)*", name) for name in shortened)


CLEARED = Transition(kvm.KIND, "n1", "uid", Action.SPEC, Actor(), "auto", None, dedupe="spec:uid:3:maintenance")
DECLARED = replace(CLEARED, actor=ACTOR)
BY_US, BY_BOB = (replace(CLEARED, actor=field_manager([name])) for name in (names.FIELD_MANAGER, "bob"))


@pytest.mark.parametrize(
    ("seen", "declared", "offered"),
    [
        pytest.param(CLEARED, [DECLARED], [DECLARED], id="our-write-before-it-is-settled"),
        pytest.param(BY_US, [], [], id="our-write-after-it-is-settled"),
        pytest.param(BY_BOB, [DECLARED], [BY_BOB], id="someone-got-in-first"),
        pytest.param(CLEARED, [], [CLEARED], id="nobody-is-guessed"),
    ],
)
def test_whom_the_watcher_credits(seen, declared, offered):
    assert list(for_the_watcher([seen], declared)) == offered
