"""Limits that hold whatever the drains do, and how long a pod that is not Ready is waited for."""

from datetime import timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.controllers import DEPLOYMENT, STATEFUL_SET, Controller, workload_of
from lifecycle.model.effects import Evict, InFlight
from lifecycle.model.holds import options_from
from lifecycle.model.operation import Before, Kind, Operation, Plan
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.workloads import NodeWorkloads, PodStatus
from lifecycle.rules.drain.evaluate import evaluate
from lifecycle.rules.drain.shortage import fault_of, shortage_of
from lifecycle.rules.drain.status import DrainRequest
from lifecycle.rules.drain.workload_limits import may_leave, within_limits
from lifecycle.rules.operation import node_return
from tests.rules import making
from tests.rules.making import NOW, SECOND, seeded

TIMEOUT = timedelta(minutes=10)


def pod(name, node="n1", ready=True, **status):
    made = making.pod(name, ready=ready, labels={names.POD_TEMPLATE_HASH: "1"}, spec={"nodeName": node})
    return replace(made, status=msgspec.json.decode(msgspec.json.encode(status), type=PodStatus)) if status else made


def workload(pods, replicas=None, kind=DEPLOYMENT, **spec):
    controller = msgspec.convert({"metadata": {}, "spec": spec}, Controller)
    return workload_of("web", kind, controller, replicas or len(pods), pods)


def asked_by(node, found):
    here = tuple(one for one in found.pods if one.spec.node_name == node)
    snapshot = NodeSnapshot(
        NOW, node, node, None, node_workloads=NodeWorkloads(here), workloads={found.pods[0].workload: found}
    )
    request = DrainRequest("hold", "1", Actor(), options_from(DrainPolicy()))
    step = evaluate(
        snapshot,
        making.node(node),
        Operation("id", Kind.DRAIN, node, node, "", Actor(), NOW, Plan.DRAIN, "Drain"),
        [request],
    ).effect
    return step if isinstance(step, Evict) else Evict(())


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(["n1", "n2", "n3", "other"]), st.integers(0, 4)), min_size=2, max_size=12),
    st.sampled_from([DEPLOYMENT, STATEFUL_SET]),
    st.permutations(["n1", "n2", "n3"]),
)
def test_drains_that_all_read_the_same_pods_stay_within_the_limit_together(placement, kind, nodes):
    found = workload([pod(f"p{n}", node, ready=bool(luck)) for n, (node, luck) in enumerate(placement)], kind=kind)
    leaving, detached = set(), set()
    for node in nodes:
        step = within_limits(asked_by(node, found), (), InFlight(frozenset(leaving), frozenset(detached)), NOW)
        leaving |= {one.pod.uid for one in step.removals}
        detached |= {one.pod.uid for one in step.detachments}
    fewest = found.replicas - (1 if kind == STATEFUL_SET else found.replicas // 2)
    elsewhere = sum(one.is_ready and one.spec.node_name == "other" for one in found.pods)
    assert len(found.serving - leaving) == max(min(fewest, len(found.serving)), elsewhere)
    assert len(detached) <= (-(-found.replicas // 4) if kind == DEPLOYMENT else 0)
    assert all(one.uid in leaving for one in found.pods if not one.is_ready and one.spec.node_name != "other")


def test_a_pod_that_its_replica_set_is_about_to_delete_is_not_counted_on():
    old, new = pod("old"), pod("new", "n2")
    assert not may_leave(old, workload([old, new], replicas=1), 1, set(), NOW)


def waiting(reason):
    return {"containerStatuses": [{"name": "app", "state": {"waiting": {"reason": reason}}}]}


UNSCHEDULABLE = {"node": "", "conditions": [{"type": "PodScheduled", "status": "False"}]}


def seconds_to_give_up(*states, autoscaler=False):
    """Each state of the new pod begins at its second."""
    since = {}
    for second in range(2000):
        new = pod("new", ready=False, **[state for at, state in states if at <= second][-1])
        found = replace(workload([new]), awaited_by_autoscaler=frozenset([new.uid] * autoscaler))
        shortage = shortage_of(found, since, TIMEOUT, NOW + second * SECOND)
        if shortage.is_hopeless:
            return second
        since = shortage.awaited_since
    return None


@pytest.mark.parametrize(
    ("states", "autoscaler", "seconds"),
    [
        pytest.param([(0, {})], False, 600, id="only-slow"),
        pytest.param([(0, waiting("ImagePullBackOff"))], False, 60, id="bad-image"),
        pytest.param([(0, UNSCHEDULABLE)], False, 60, id="no-room"),
        pytest.param([(0, UNSCHEDULABLE)], True, 600, id="an-autoscaler-is-adding-a-node"),
        pytest.param([(0, UNSCHEDULABLE), (300, {})], True, 900, id="its-time-begins-anew-on-the-node"),
        pytest.param([(0, {}), (90, waiting("ErrImagePull")), (100, {})], False, 600, id="a-pull-that-fails-once"),
    ],
)
def test_how_long_a_pod_is_waited_for(states, autoscaler, seconds):
    assert seconds_to_give_up(*states, autoscaler=autoscaler) == seconds


def test_a_pod_that_was_broken_all_along_does_not_make_a_replacement_that_has_just_started_fail():
    broken = pod("broken", ready=False, **waiting("ImagePullBackOff"))
    since = shortage_of(workload([broken, pod("new", ready=False)]), {}, TIMEOUT, NOW).awaited_since
    assert not shortage_of(workload([broken, pod("new")]), since, TIMEOUT, NOW + 90 * SECOND).is_hopeless


@pytest.mark.parametrize(("reason", "is_fault"), [("Error", True), ("Unknown", False)])
def test_a_container_that_reboots_have_ended_is_not_crashing(reason, is_fault):
    container = {"name": "app", "restartCount": 2, "lastState": {"terminated": {"exitCode": 255, "reason": reason}}}
    assert bool(fault_of(pod("p", containerStatuses=[container]))) == is_fault


@pytest.mark.parametrize(
    ("taint", "is_back"),
    [
        ("node.kubernetes.io/not-ready:NoExecute", True),
        ("node.kubernetes.io/not-ready:NoSchedule", False),
        ("example.com/agent-not-ready:NoExecute", False),
    ],
)
def test_a_ready_node_is_back_unless_a_new_taint_keeps_pods_away(taint, is_back):
    node = making.node(spec={"taints": [dict(zip(("key", "effect"), taint.split(":"), strict=True))]})
    assert (not node_return.trouble(node, [], None, Before(), None)) == is_back
