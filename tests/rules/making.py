"""Objects for the tests of pure rules, built from the JSON that the API server would send."""

from datetime import UTC, datetime, timedelta

import msgspec
from hypothesis import settings

from lifecycle.model.groups import Resource
from lifecycle.model.objects import Node
from lifecycle.model.workloads import Pod, PodDisruptionBudget
from lifecycle.providers.table import read_group

NOW = datetime(2027, 3, 3, 12, tzinfo=UTC)
SECOND, HOUR = timedelta(seconds=1), timedelta(hours=1)
WEBHOOK = {"webhook": {"url": "https://machines.example.com/"}}

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def _decoded(body, kind):
    return msgspec.json.decode(msgspec.json.encode(body), type=kind)


def _metadata(name, **fields):
    return {"name": name, "uid": f"uid-{name}", "resourceVersion": "1", "creationTimestamp": NOW - 48 * HOUR, **fields}


def node(name="n1", *, ready="True", spec=None, conditions=None, info=None, **metadata):
    listed = [{"type": kind, "status": status} for kind, status in {"Ready": ready, **(conditions or {})}.items()]
    status = {"conditions": listed, "nodeInfo": {"bootID": "boot-1", **(info or {})}}
    metadata["labels"] = {"pool": "workers", **metadata.get("labels", {})}
    return _decoded({"metadata": _metadata(name, **metadata), "spec": spec or {}, "status": status}, Node)


def pod(name, *, owner="ReplicaSet", phase="Running", ready=True, spec=None, **metadata):
    owners = [{"apiVersion": "apps/v1", "kind": owner, "name": "owner", "uid": owner, "controller": True}]
    body = {
        "metadata": _metadata(name, namespace="shop", ownerReferences=owners if owner else [], **metadata),
        "spec": {"nodeName": "n1", **(spec or {})},
        "status": {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]},
    }
    return _decoded(body, Pod)


def budget(name, app, disruptions_allowed):
    """Over ten pods, of which `room` may go; with no room, one of them is already out."""
    status = {
        "disruptionsAllowed": disruptions_allowed,
        "currentHealthy": 9,
        "desiredHealthy": 9 - disruptions_allowed,
        "expectedPods": 10,
    }
    spec = {"selector": {"matchLabels": {"app": app}}}
    return _decoded(
        {"metadata": _metadata(name, namespace="shop"), "spec": spec, "status": status}, PodDisruptionBudget
    )


def group(annotations=None, **spec):
    spec = {"selector": {"matchLabels": {"pool": "workers"}}, **spec}
    return read_group(
        _decoded({"metadata": _metadata("workers", annotations=annotations or {}), "spec": spec}, Resource)
    )
