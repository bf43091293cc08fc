"""Triggers, gates, `--local`, `plan -f` and completion, each timed on a cluster that `scale` has filled."""

import json
from collections.abc import Callable
from statistics import median

from benchmarks.figures import seconds_of
from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.kube.node_workloads import pods_on
from lifecycle.model import names, work
from nodelife.cli.completion import VARIABLE
from nodelife.sandbox.stage import Stage
from nodelife.waiting import until

_IS_ACTIVE = {"apiVersion": "v1", "kind": "Namespace", "name": "kube-system", "jsonPath": ".status.phase"}


def group_spec(provider_url: str) -> Json:
    return {
        "selector": {"matchLabels": {"pool": "all"}},
        "provider": {"webhook": {"url": provider_url}},
        "rollout": {"start": "Automatic", "gates": [{"name": "open", "resource": _IS_ACTIVE | {"equals": "Active"}}]},
        "triggers": [
            {"name": "fault", "when": {"label": "fault"}, "action": "Cordon"},
            {"name": "spot", "when": {"label": "spot"}, "action": "Drain", "deadline": "60s"},
        ],
    }


def without_a_service(stage: Stage, nodes: list[str]) -> dict[str, float]:
    """In a database of its own. The first run also creates that."""
    env = {key: value for key, value in stage.env.items() if not key.endswith(("DATABASE_URL", "BROKER_URL"))}
    env["NODELIFE_DATA_DIR"] = str(stage.servers.folder.parent / "local")
    times = [seconds_of(lambda node=node: stage.nodelife("drain", node, "--local", env=env)) for node in nodes]
    seconds_of(lambda: stage.nodelife("uncordon", *nodes, "--local", env=env))
    return {"`nodelife drain NODE --local`, the first time": times[0], "The same later": median(times[1:])}


def with_a_service(stage: Stage, spec: Json, nodes: list[str]) -> dict[str, float]:
    def change(node: str, **metadata: Json) -> None:
        stage.box.api.patch(paths.of(paths.NODES, node), {"metadata": metadata}, Json)

    def is_cordoned(node: str) -> bool:
        return bool((stage.box.node(node) or {})["spec"].get("unschedulable"))

    def is_empty(node: str) -> bool:
        return not pods_on(stage.box.api, node, since="")  # a consistent list takes seconds on a large cluster

    def trigger(label: str, is_done: Callable[[str], bool]) -> Callable[[str], float]:
        def timed(node: str) -> float:
            seconds = seconds_of(lambda: change(node, labels={label: ""}) or until(lambda: is_done(node), 60))
            change(node, labels={label: None})
            until(lambda: not is_cordoned(node), 60)
            return seconds

        return timed

    def update(node: str) -> float:
        done = "SELECT 1 FROM operations WHERE node_name = %s AND kind = 'update' AND phase = 'Succeeded'"
        due = {names.NEEDS_UPDATE: ""}
        return seconds_of(lambda: change(node, annotations=due) or until(lambda: stage.query(done, node), 60))

    group = json.dumps(
        {"apiVersion": names.API_VERSION, "kind": work.NODE_GROUP, "metadata": {"name": "all"}, "spec": spec}
    )
    typing = stage.env | {VARIABLE: "bash_complete", "COMP_WORDS": "nodelife drain n1", "COMP_CWORD": "2"}
    timers: dict[str, Callable[[str], float]] = {
        "`nodelife plan -f FILE`": lambda _: seconds_of(
            lambda: stage.nodelife("plan", "-f", "-", stdin=None, input=group)
        ),
        "Completing a node's name": lambda _: seconds_of(lambda: stage.nodelife(env=typing)),
        "A trigger, from the label to the cordon": trigger("fault", is_cordoned),
        "A trigger with a deadline, until the node is empty": trigger("spot", is_empty),
        "An automatic update behind a gate, from the nomination to its end": update,
    }
    fresh = iter(nodes)
    return {name: median(timer(next(fresh)) for _ in range(3)) for name, timer in timers.items()}
