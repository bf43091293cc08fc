"""Input as people type it, and the API server's answers as it words them."""

import json

import pytest

from lifecycle.kube.errors import ApiError
from lifecycle.kube.evictions import classify
from lifecycle.model import limits, names
from lifecycle.model.holds import read_holds
from lifecycle.model.operation import Refused
from lifecycle.model.policy import HealthPolicy
from lifecycle.model.text import duration
from lifecycle.rules.health.checks import failing_conditions
from tests.rules import making


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), (" 5 m ", 300), ("1H30M", 5400), ("1.5h", 5400), ("2D", 172800)]
)
def test_durations(text, seconds):
    assert duration(text).total_seconds() == seconds


@pytest.mark.parametrize("text", ["", "5", "3M", "-1h", "1mo"])
def test_a_duration_that_could_mean_two_things_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        duration(text)
    assert "maxAge" in making.group(upToDate={"maxAge": text}).problem


def test_listing_ready_among_the_conditions_fails_no_healthy_node():
    assert failing_conditions(making.node(), HealthPolicy(conditions=("Ready",))) == []


@pytest.mark.parametrize(("count", "evicts"), [(limits.HOLDERS, True), (limits.HOLDERS + 1, False)])
def test_the_limit_on_holders(count, evicts):
    holds = read_holds({f"{names.DRAIN_PREFIX}h{number}": "" for number in range(count)})
    assert [hold.options is not None for hold in holds] == [evicts] * count


@pytest.mark.parametrize(
    ("code", "message", "cause", "retry_after", "expected"),
    [
        (429, "Cannot evict pod", "DisruptionBudget", None, Refused.BUDGET),
        (429, "Cannot evict pod", "DisruptionBudget", "10", Refused.STALE_BUDGET),
        (429, "Too many requests", "", "1", Refused.THROTTLED),
        (429, 'admission webhook "db" denied the request: busy', "", None, Refused.DENIED),
        (404, 'admission webhook "db" denied the request: busy', "", None, Refused.DENIED),
        (500, "This pod has more than one PodDisruptionBudget", "", None, Refused.OVERLAP),
        (500, "etcdserver: leader changed", "", None, Refused.ERROR),
        (403, "it is being terminated", "NamespaceTerminating", None, Refused.NAMESPACE_TERMINATING),
        (403, "DisruptedPods map too big", "", None, Refused.STALE_BUDGET),
        (403, "cannot create resource", "", None, Refused.FORBIDDEN),
        (409, "Precondition failed: UID in precondition: a, UID in object meta: b", "", None, None),
        (404, "not found", "", None, None),
    ],
)
def test_eviction_answers(code, message, cause, retry_after, expected):
    body = json.dumps({"message": message, "details": {"causes": [{"reason": cause}]}}).encode()
    assert classify(ApiError("POST", "/", code, body, retry_after)) is expected
