"""What the tests of rolling updates share."""

from lifecycle.model import names
from nodelife.waiting import until

STALE = {names.NEEDS_UPDATE: "false"}  # presence counts, whatever the value
CLAIM = {
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}},
}


def updated(machines):
    return [call.body["node"]["name"] for call in machines.calls]


def wait_rolled(world):
    until(lambda: world.group_condition(names.ROLLING_OUT)["status"] == "False", 30, "the rollout to end")
    world.settle()
