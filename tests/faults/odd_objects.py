"""Objects that nobody would write, and that the API server accepts."""

import json

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import MERGE, STRATEGIC, Json
from lifecycle.model import names

TIMES = [
    "0000-01-01T00:00:00Z",
    "0000-02-29T12:00:00Z",
    "0001-01-01T00:00:01Z",
    "1969-12-31T23:59:59Z",
    "9999-12-31T23:59:59Z",
]
NUMBERS = [0, 1, 2**31, 999_999_999_999, 2**63 - 1]


def text(random):
    """The long ones do not compress, so they are too long for an index."""
    long = "".join(chr(random.randrange(0x4E00, 0x9FFF)) for _ in range(3000))
    return random.choice(
        [long, random.randbytes(1500).hex(), "a\0b", "../..", "%", "a/b?c#d", "\x1b[2J\n", "😀", "\\u0000"]
    )


def nested(random):
    """Around the recursion limit. With far more, the API server itself takes many seconds for each write."""
    depth = random.choice([150, 900, 990, 1200])
    return '{"f:a":' * depth + "{}" + "}" * depth


def annotation(random):
    number, time = random.choice([*NUMBERS, -1, 10**30]), random.choice([*TIMES, "9999-12-31T23:59:59-23:59"])
    return random.choice([text(random), nested(random), time, str(number), json.dumps({"at": time}), "{", "999999w"])


def hold(random):
    number = random.choice([*NUMBERS, 10**30])
    options = {
        "holder": text(random),
        "reason": text(random)[:500],
        "gracePeriodSeconds": number,
        "skipWaitForDeleteTimeout": number,
        "timeout": "999999w",
        "batch": {"id": text(random)[:200], "position": number, "size": 1},
    }
    return json.dumps({name: options[name] for name in random.sample(sorted(options), 2)}, ensure_ascii=False)


def _conditions(random, *kinds):
    return [
        {"type": kind, "status": random.choice(["True", "", text(random)]), "message": text(random)}
        | {"reason": text(random), "lastTransitionTime": random.choice(TIMES)}
        for kind in kinds
    ]


def _patch(world, path, body, content_type=MERGE):
    world.api.call("PATCH", path, body=body, content_type=content_type)


def _manage_deeply(world, path, random):
    entry = {"manager": "odd", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    fields = msgspec.Raw(nested(random).encode())
    _patch(world, path, {"metadata": {"managedFields": [entry | {"fieldsV1": fields}]}})


def add_node(world, random):
    keys = [names.PRESERVE, names.PRESERVED_UNTIL, names.UPDATED_AT, names.DECLINED_AT, names.PROGRESS, names.TERMINATE]
    keys += [names.CONTROL_PLANE_PEERS, names.PRE_ACTION_HOOK + "odd", names.CLUSTER_API_MACHINE]
    annotations = {key: annotation(random) for key in random.sample(keys, 3)}
    annotations[random.choice([names.CORDON_PREFIX, names.DRAIN_PREFIX]) + "tenant"] = hold(random)
    path = paths.of(paths.NODES, node := world.node(annotations=annotations))
    info = {"kernelVersion": text(random), "kubeletVersion": text(random), "bootID": text(random)}
    conditions = _conditions(random, text(random), names.MAINTENANCE_IN_PROGRESS)
    _patch(world, f"{path}/status", {"status": {"nodeInfo": info, "conditions": conditions}}, STRATEGIC)
    if random.random() < 0.3:
        _manage_deeply(world, path, random)
    return node


def add_pod(world, node, random):
    """No kubelet or collector is expected to finish it."""
    name = f"odd-{random.getrandbits(32):x}"
    kind = random.choice(["ReplicaSet", "StatefulSet", "DaemonSet", "Job", text(random)])
    owner = {"apiVersion": "odd.example.com/v1", "kind": kind, "name": text(random), "uid": text(random)}
    if kind.isalpha() and kind.isascii():
        owner["apiVersion"] = "apps/v1"
    metadata = {"name": name, "labels": {"app": "odd", names.POD_TEMPLATE_HASH: "1"}}
    metadata["annotations"] = {key: annotation(random) for key in (names.DETACHED, names.DO_NOT_DISRUPT)}
    metadata["ownerReferences"] = [owner | {"controller": True}] if random.random() < 0.7 else []
    container = {"name": "none", "image": "none", "resources": {"requests": {"cpu": random.choice(["1n", "9e99"])}}}
    spec = {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": random.choice(NUMBERS)}
    spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": text(random)}}]
    spec["tolerations"] = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": random.choice(NUMBERS)}]
    status = {"startTime": random.choice(TIMES), "conditions": _conditions(random, "Ready", "DisruptionTarget")}
    # With the pod itself, as the collector may take one that has a made-up owner at any moment.
    metadata["finalizers"] = ["example.com/odd"]
    world.api.create(paths.within(paths.PODS, world.name), {"metadata": metadata, "spec": spec}, Json)
    path = paths.of(paths.PODS, name, world.name)
    _patch(world, f"{path}/status", {"status": status})
    if random.random() < 0.3:
        _manage_deeply(world, path, random)
    _patch(world, path, {"metadata": {"finalizers": None}})


def add_budget(world, random):
    spec = {"selector": {"matchLabels": {"app": "odd"}}, "maxUnavailable": random.choice([2**31 - 1, "100%"])}
    name = f"odd-{random.getrandbits(32):x}"
    world.create(paths.BUDGETS, name, spec)
    status = {"disruptionsAllowed": 1, "disruptedPods": {text(random): random.choice(TIMES)}}
    _patch(world, paths.of(paths.BUDGETS, name, world.name) + "/status", {"status": status})


def add_group(world, random):
    first, last = "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"
    up_to_date = {"rolloutAfter": random.choice([first, last]), "maxAge": "999999w", "osImage": text(random)}
    spec = {"upToDate": up_to_date, "rollout": {"freezes": [{"from": first, "until": last}], "skipTimeout": "999999w"}}
    template = {"metadata": {"deep": msgspec.Raw(nested(random).encode())}}
    world.stage.add_group(world.name, spec | random.choice([{}, {"provider": {"job": {"template": template}}}]))
    keys = (names.ROLL, names.PAUSED, names.HALT_PREFIX + "odd")
    path = paths.of(paths.NODE_GROUPS, world.name)
    _patch(world, path, {"metadata": {"annotations": {key: annotation(random) for key in keys}}})
    odd = {"type": "Odd", "status": "True", "reason": "Odd", "message": "a\0b", "lastTransitionTime": TIMES[0]}
    _patch(world, f"{path}/status", {"status": {"conditions": [odd]}})


def add_loaded_node(world, random):
    node = add_node(world, random)
    for _ in range(3):
        add_pod(world, node, random)
    return node
