"""We undo only what we did."""

from hypothesis import given
from hypothesis import strategies as st

from lifecycle.model import names
from lifecycle.model.marks import Owned
from lifecycle.rules.node.ownership import DesiredNodeState, apply
from tests.rules import making
from tests.rules.making import seeded


def maybe(value):
    return st.sampled_from([type(value)(), value])


nodes = st.builds(
    making.node,
    annotations=st.sampled_from([{}, {names.AUTOSCALER_SHIELD: "true"}, {names.AUTOSCALER_SHIELD: "false"}]),
    labels=maybe({names.LOAD_BALANCER_EXCLUSION: ""}),
    finalizers=maybe(["example.com/theirs"]),
    spec=st.fixed_dictionaries(
        {"unschedulable": st.booleans(), "taints": maybe([{"key": "theirs", "effect": "NoSchedule"}])}
    ),
)
desired_state = st.builds(DesiredNodeState, st.frozensets(st.sampled_from(Owned)), st.booleans(), st.booleans())


@seeded
@given(nodes, st.lists(desired_state, max_size=4))
def test_any_wishes_are_met_at_once_and_leave_no_trace(node, history):
    current = node
    for wished in history:
        current = apply(current, wished)
        assert apply(current, wished) == current
        assert current.spec.unschedulable == (Owned.CORDON in wished.things or node.spec.unschedulable)
        assert Owned.SHIELD not in wished.things or current.annotations[names.AUTOSCALER_SHIELD] == "true"
    assert apply(current, DesiredNodeState()) == node
