"""What must hold for a drain of any pods under any options."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.effects import Evict, Removed
from lifecycle.model.holds import options_from
from lifecycle.model.marks import DrainState
from lifecycle.model.operation import Kind, Operation, Plan, Refused
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.snapshot import LoadBalancers, NodeSnapshot
from lifecycle.model.workloads import SYSTEM_CRITICAL_PRIORITY, NodeWorkloads
from lifecycle.rules.drain.dry_run import forecast, forecast_pods
from lifecycle.rules.drain.evaluate import evaluate
from lifecycle.rules.drain.evictions import remember
from lifecycle.rules.drain.status import DrainRequest
from tests.rules import making
from tests.rules.making import HOUR, NOW, SECOND, seeded

NODE = making.node()
NO_LIMITS = {"ReplicaSet shop/owner": None, **{f"PodDisruptionBudget shop/{app}": None for app in "abc"}}
APPS = st.sampled_from(["a", "b", "c"])


def rarely(value, otherwise):
    return st.sampled_from([otherwise] * 5 + [value])


@st.composite
def pods(draw, name):
    return making.pod(
        name,
        owner=draw(st.sampled_from(["ReplicaSet"] * 6 + ["DaemonSet", None])),
        phase=draw(rarely("Succeeded", "Running")),
        labels={"app": draw(APPS), **draw(rarely({names.DRAIN_LABEL: "skip"}, {}))},
        annotations=draw(rarely({names.MIRROR_POD: "x"}, {})),
        spec={
            "volumes": draw(rarely([{"name": "scratch", "emptyDir": {}}], [])),
            "priority": draw(rarely(SYSTEM_CRITICAL_PRIORITY, 0)),
        },
    )


@st.composite
def node_workloads(draw, rooms=(0, 1, 2)):
    found = [draw(pods(f"p{number}")) for number in range(draw(st.integers(0, 8)))]
    budgets = [making.budget(app, app, draw(st.sampled_from(rooms))) for app in sorted(draw(st.sets(APPS)))]
    return NodeWorkloads(tuple(found), tuple(budgets), frozenset({"DaemonSet"}))


options = st.fixed_dictionaries(
    {
        "force": st.booleans(),
        "deleteEmptyDirData": st.booleans(),
        "onTimeout": st.sampled_from(["Wait", "Abort", "Force"]),
        "podSelector": rarely({"matchLabels": {"app": "a"}}, {}),
        "timeout": st.just("1h"),
    }
).map(lambda fields: options_from(DrainPolicy(), fields))


class Drain:
    """One node's drain, looked at again and again."""

    def __init__(self, found, *holders_options):
        self.node_workloads, self.now, self.node = found, NOW, NODE
        self.requests = [DrainRequest(f"h{n}", "d", Actor(f"h{n}"), one) for n, one in enumerate(holders_options)]
        self.operation = Operation("id", Kind.DRAIN, NODE.name, NODE.uid, "", Actor(), NOW, Plan.DRAIN, "Drain")

    def look(self):
        seen = {"node_workloads": self.node_workloads, "workloads": NO_LIMITS, "load_balancers": LoadBalancers()}
        snapshot = NodeSnapshot(self.now, NODE.name, NODE.uid, self.node, **seen)
        drain = evaluate(snapshot, self.node, self.operation, self.requests)
        self.operation = replace(self.operation, drain=drain.memory)
        self.statuses, self.effect = drain.statuses, drain.effect
        return drain.effect.removals if isinstance(drain.effect, Evict) else ()

    def answer(self, answers):
        memory = remember(self.operation.drain, answers, self.node_workloads.pods, self.now)
        self.operation = replace(self.operation, drain=memory)

    def accept(self, removals):
        self.answer(Removed(one, is_accepted=True) for one in removals)

    def finish_leaving(self):
        staying = (pod for pod in self.node_workloads.pods if pod.uid not in self.operation.drain.evicted)
        self.node_workloads = replace(self.node_workloads, pods=tuple(staying))

    def run(self):
        """Every eviction is accepted. Returns the pods of each round."""
        rounds = []
        while removals := self.look():
            rounds.append([one.pod for one in removals])
            self.accept(removals)
            self.finish_leaving()
        return rounds


def plan_of(found, asked):
    return forecast(NODE, forecast_pods(NODE, found, asked, NOW), found, asked, NO_LIMITS, ())


def stays(pod, asked):
    is_daemon = pod.metadata.controller and pod.metadata.controller.kind == "DaemonSet"
    is_spared = is_daemon or names.MIRROR_POD in pod.annotations or names.DRAIN_LABEL in pod.labels
    return bool(is_spared) or not asked.pod_selector.matches(pod.labels)


def needs_permission(pod, asked):
    would_be_lost = (not pod.metadata.controller and not asked.force) or (
        pod.spec.volumes and not asked.delete_empty_dir_data
    )
    return bool(would_be_lost) and not pod.is_finished and not stays(pod, asked)


@seeded
@given(node_workloads(), st.lists(options, min_size=1, max_size=3))
def test_a_pod_goes_once_and_only_if_one_holder_selected_and_allowed_it(found, asked):
    gone = [pod for evicted in Drain(found, *asked).run() for pod in evicted]
    assert len(gone) == len({pod.uid for pod in gone})
    assert all(any(not stays(pod, one) and not needs_permission(pod, one) for one in asked) for pod in gone)


@seeded
@given(node_workloads(), options)
def test_a_blocker_stops_the_first_eviction_and_the_plan_foresees_it(found, asked):
    drain, is_blocked = Drain(found, asked), any(needs_permission(pod, asked) for pod in found.pods)
    removals = drain.look()
    assert (drain.statuses[0].state is DrainState.BLOCKED) == is_blocked
    assert any(finding.blocks for finding in plan_of(found, asked).findings) == is_blocked
    assert not (is_blocked and removals)


@seeded
@given(node_workloads(), st.lists(options, min_size=1, max_size=3))
def test_no_more_is_asked_of_a_budget_than_its_room(found, asked):
    removals = Drain(found, *asked).look()
    spent = Counter(one.pod.labels["app"] for one in removals if not one.pod.is_finished)
    assert all(spent[budget.name] <= budget.disruptions_allowed for budget in found.budgets)
    assert not any(one.delete for one in removals)


@seeded
@given(node_workloads(rooms=(1, 2)), options)
def test_with_room_it_ends_having_moved_what_the_plan_said_critical_pods_last(found, asked):
    asked = replace(asked, force=True, delete_empty_dir_data=True)
    drain, plan = Drain(found, asked), plan_of(found, asked)
    rounds = drain.run()
    assert drain.statuses[0].state is DrainState.DRAINED
    assert all(stays(pod, asked) for pod in drain.node_workloads.pods)
    assert {pod.key for evicted in rounds for pod in evicted} == {
        one.pod for one in plan.pods if one.decision != "Stay"
    }
    critical = [{pod.is_system_critical for pod in evicted if not pod.is_finished} for evicted in rounds]
    order = [kinds.pop() for kinds in critical if kinds]
    assert order == sorted(order)
    assert not any(critical)  # no round had both kinds


@seeded
@given(node_workloads(), options)
def test_it_is_not_drained_while_an_evicted_pod_is_still_there(found, asked):
    drain = Drain(found, asked)
    removals = drain.look()
    drain.accept(removals)
    drain.look()
    assert drain.statuses[0].state is not DrainState.DRAINED or all(one.pod.is_finished for one in removals)


@seeded
@given(node_workloads(), options, st.sampled_from(Refused), st.lists(st.integers(1, 2400), max_size=8))
def test_the_deadline_never_moves_and_forces_only_what_was_refused_after_it(found, asked, refusal, pauses):
    drain, refused_late = Drain(found, asked), set()
    for pause in (0, *pauses):
        drain.now += pause * SECOND
        removals, is_late = drain.look(), drain.now >= NOW + HOUR
        has_clock = asked.on_timeout == "Abort" or not any(needs_permission(pod, asked) for pod in found.pods)
        assert [clock.deadline for clock in drain.operation.drain.clocks.values()] == [NOW + HOUR] * has_clock
        running = [one for one in removals if not one.pod.is_finished]
        assert not (is_late and asked.on_timeout == "Abort" and running)
        for one in (one for one in removals if one.delete):
            assert asked.on_timeout == "Force"
            assert one.pod.uid in refused_late
            assert refusal in (Refused.BUDGET, Refused.OVERLAP, Refused.DENIED)
        drain.answer(Removed(one, refused=refusal) for one in removals)
        refused_late |= {one.pod.uid for one in removals if is_late}


@pytest.mark.parametrize(
    ("kind", "ready", "seconds", "is_given_up"),
    [
        (Kind.TERMINATE, "False", 9, False),
        (Kind.TERMINATE, "False", 10, True),
        (Kind.TERMINATE, "True", 600, False),
        (Kind.UPDATE, "False", 600, False),
    ],
)
def test_only_ending_a_broken_node_goes_on_past_a_pod_that_will_not_stop(kind, ready, seconds, is_given_up):
    drain = Drain(NodeWorkloads((making.pod("p", deletionTimestamp=NOW),)), options_from(DrainPolicy()))
    drain.node, drain.operation = making.node(ready=ready), replace(drain.operation, kind=kind)
    drain.now += seconds * SECOND
    drain.look()
    assert drain.statuses[0].is_given_up == is_given_up
    assert drain.statuses[0].state is not DrainState.DRAINED


def test_a_label_does_not_overrule_a_rule_that_skips():
    pod = making.pod("p", labels={names.DRAIN_LABEL: "wait-completed"})
    asked = options_from(DrainPolicy(), {"rules": [{"behavior": "Skip"}]})
    assert [one.decision for one in plan_of(NodeWorkloads((pod,)), asked).pods] == ["Stay"]


@pytest.mark.parametrize(("grace", "state"), [(30, DrainState.DRAINING), (0, DrainState.DRAINED)])
def test_a_pod_that_has_stopped_is_awaited_until_its_kubelet_lets_go(grace, state):
    deleting = {"deletionTimestamp": (NOW + grace * SECOND).isoformat(), "deletionGracePeriodSeconds": grace}
    pod = making.pod("stopped", phase="Succeeded", ready=False, finalizers=["example.com/keep"], **deleting)
    drain = Drain(NodeWorkloads((pod,)), options_from(DrainPolicy()))
    assert not drain.look()
    assert drain.statuses[0].state is state
