"""UpToDate and RollingOut, in Cluster API's words."""

import pytest

from lifecycle.model import names
from lifecycle.model.objects import Condition
from lifecycle.rules.rollout import rolling_out
from lifecycle.rules.rollout.drift import drift_reasons_of, next_cause_at
from tests.rules import making
from tests.rules.making import HOUR, NOW

VERSION = "Version v1.25.0, v1.26.0 required"


def told(condition):
    return condition.status, condition.reason, condition.message


def says(status, message=""):
    return Condition(names.ROLLING_OUT, status, message=message)


@pytest.mark.parametrize(
    ("rules", "annotations", "expected"),
    [
        ({}, {}, []),
        ({"kubeletVersion": " 1.25.0"}, {}, []),
        ({"kubeletVersion": "v1.26.0"}, {names.NEEDS_UPDATE: ""}, [VERSION, f"Annotation {names.NEEDS_UPDATE} is set"]),
        ({"labels": {"image": "2"}}, {}, ["Label image missing, 2 required"]),
        ({"maxAge": "48h"}, {}, ["Older than 48h"]),
        ({"maxAge": "49h"}, {}, []),
        ({"maxAge": "48h"}, {names.UPDATED_AT: (NOW - HOUR).isoformat()}, []),
        ({"rolloutAfter": NOW}, {}, ["NodeGroup spec.upToDate.rolloutAfter expired"]),
        ({"rolloutAfter": NOW + HOUR}, {}, []),
        ({"rolloutAfter": NOW - 49 * HOUR}, {}, []),
    ],
)
def test_causes(rules, annotations, expected):
    node = making.node(annotations=annotations, info={"kubeletVersion": "v1.25.0"})
    assert list(drift_reasons_of(node, making.group(upToDate=rules), NOW).values()) == expected


def test_a_node_is_looked_at_again_when_it_comes_of_age():
    assert next_cause_at(making.node(), making.group(upToDate={"maxAge": "50h"}), NOW) == NOW + 2 * HOUR


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ([], ("False", "NotRollingOut", "")),
        ([[]], ("True", "RollingOut", "Rolling out 1 not up-to-date replicas")),
        (
            [["Older than 1h", VERSION], ["Label a missing", VERSION]],
            (
                "True",
                "RollingOut",
                f"Rolling out 2 not up-to-date replicas\n* {VERSION}\n* Label a missing\n* Older than 1h",
            ),
        ),
    ],
)
def test_of_a_group(members, expected):
    assert told(rolling_out.of_group(members)) == expected


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({}, ("False", "NotRollingOut", "")),
        ({"a": says("False")}, ("False", "NotRollingOut", "")),
        (
            {"a": None, "b": says("False")},
            ("Unknown", "RollingOutUnknown", "* NodeGroup a: Condition RollingOut not yet reported"),
        ),
        (
            {"a": says("Unknown", "why"), "b": says("True", "five")},
            ("True", "RollingOut", "* NodeGroup b: five\n* NodeGroup a: why"),
        ),
        (
            dict.fromkeys("edcba", says("True", "one")),
            ("True", "RollingOut", "* NodeGroups a, b, c, ... (2 more): one"),
        ),
        (
            {"a": says("True", f"Rolling out 2 not up-to-date replicas\n* {VERSION}")},
            ("True", "RollingOut", f"* NodeGroup a:\n  * Rolling out 2 not up-to-date replicas\n    * {VERSION}"),
        ),
        (
            {name: says("True", name) for name in "abcde"} | {"f": None},
            (
                "True",
                "RollingOut",
                "* NodeGroup a: a\n* NodeGroup b: b\n* NodeGroup c: c\n"
                "And 2 NodeGroups with other issues\nAnd 1 NodeGroup with status unknown",
            ),
        ),
    ],
)
def test_of_the_fleet(groups, expected):
    assert told(rolling_out.of_fleet(groups.items())) == expected
