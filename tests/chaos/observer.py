"""Judges a round from its own watches, the API server's audit log and the provider's calls.

It shares no rule with the service, and reads the database only to compare the audit trail with what it saw.
"""

import json
import threading
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from nodelife.waiting import until
from tests.chaos import services
from tests.chaos.rounds import MAX_UNAVAILABLE

OUR_TAINT = "nodelife.dev/scheduled-for-update"
WATCH_LAG = timedelta(seconds=3)  # a watcher may not yet have had what happened just before it last heard anything


class Observer:
    """Follows the API server that no fault touches, so it misses nothing."""

    def __init__(self, api):
        self.events = defaultdict(list)  # by round
        self._api, self._is_closed = api, False

    def __enter__(self):
        for path in ("/api/v1/nodes", "/api/v1/pods"):
            version = json.loads(self._api.call("GET", path))["metadata"]["resourceVersion"]
            threading.Thread(target=self._follow, args=(path, version), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._is_closed = True

    def _follow(self, path, version):
        try:
            while True:
                for event in self._api.watch(path, version):
                    body = json.loads(bytes(event.object))
                    metadata = body["metadata"]
                    version = metadata["resourceVersion"]
                    owner = metadata.get("namespace") or metadata.get("name", "").partition("-")[0]
                    if event.type != "BOOKMARK":
                        self.events[owner].append((event.type, body | {"seen_at": datetime.now(UTC)}))
        except Exception:
            if not self._is_closed:
                raise

    def violations(self, round, requests):
        """Call it once the round has settled, which leaves a marker node and a marker pod behind its last change."""
        seen = self.events[round.name]
        until(
            lambda: {body["kind"] for kind, body in seen if kind == "DELETED" and _is_marker(body)} == {"Node", "Pod"}
        )
        events = [(kind, body) for kind, body in seen if not _is_marker(body)]
        nodes = [(kind, body) for kind, body in events if body["metadata"].get("labels", {}).get("pool") == round.name]
        pod_events = [(kind, body) for kind, body in events if body["kind"] == "Pod"]
        pods = [body for kind, body in pod_events if kind == "DELETED" or "deletionTimestamp" in body["metadata"]]
        del self.events[round.name]
        return [
            *_budget(round, nodes),
            *_control_plane(nodes),
            *_size(round),
            *_foreign_cordon(round, nodes),
            *_machines(round),
            *_bypasses(round, requests),
            *services.violations(round, nodes, pod_events),
            *_audit(round, nodes, pods),
            *_story(round, nodes),
            *_evictors(round, requests),
        ]


def _is_marker(body):
    return "-marker-" in body["metadata"]["name"]


def _conditions(node):
    return {one["type"]: one["status"] for one in node["status"]["conditions"]}


def _is_cordoned(node):
    return bool(node["spec"].get("unschedulable"))


def _budget(round, events):
    in_service, meant_to_be = {}, 0
    for kind, node in events:
        name = node["metadata"]["name"]
        if "outside" in node["metadata"]["labels"]:
            continue
        in_service[name] = (
            kind != "DELETED"
            and not _is_cordoned(node)
            and (_conditions(node)["Ready"] == "True" or name in round.died)
        )
        meant_to_be += kind == "ADDED" and "-new-" not in name
        meant_to_be -= kind == "DELETED" and name == round.doomed and not round.is_replaced
        if (out := meant_to_be - sum(in_service.values())) > MAX_UNAVAILABLE:
            yield f"budget exceeded: {out} nodes of {round.name} were out, the last {name}"
            return


def _control_plane(events):
    """Out of service by our doing: cordoned, or gone with no new one yet."""
    in_service, most = {}, 0
    for kind, node in events:
        if "node-role.kubernetes.io/control-plane" in node["metadata"]["labels"]:
            in_service[node["metadata"]["name"]] = kind != "DELETED" and not _is_cordoned(node)
            most = max(most, sum(in_service.values()))
            if most - sum(in_service.values()) > 1:
                yield f"quorum at stake: two control-plane nodes were out, the last {node['metadata']['name']}"
                return


def _size(round):
    members, size = (
        sum("outside" not in node.labels for node in round.members()),
        len(round.stale) + 1 + round.is_replaced,
    )
    if members != size:
        yield f"wrong size: {round.name} ended with {members} nodes, not {size}"


def _foreign_cordon(round, events):
    states = [_is_cordoned(node) for _, node in events if node["metadata"]["name"] == round.foreign]
    if not all(states[states.index(True) :]):
        yield f"foreign cordon lifted: {round.foreign}"


def _machines(round):
    keys, done = defaultdict(set), set()
    for call in round.provider.calls:
        name = call.body["node"]["name"]
        if call.body["action"] == "surge":
            continue
        if call.pods and call.key not in done:  # a provider does nothing on a repeat of what it has done
            yield f"acted on while it held pods: {name} had {call.pods}"
        if call.code == 200:
            keys[name].add(call.key)
            done.add(call.key)
    for name in {*keys, *round.stale, round.doomed}:
        if len(keys[name]) != (name in (*round.stale, round.doomed)):
            yield f"not acted on exactly once: {name} had {len(keys[name])} requests"


def _bypasses(round, requests):
    for one in requests:
        # What is left on a machine that is gone has to be deleted.
        if (one.verb, one.resource, one.namespace) == ("delete", "pods", round.name) and not one.name.startswith(
            "agent"
        ):
            yield f"pod deleted past its budget: {one.name}"


def _changes(before, after):
    """Each as an action and its subject."""
    if _is_cordoned(before) != _is_cordoned(after):
        yield "cordon" if _is_cordoned(after) else "uncordon", ""
    was, now = _conditions(before), _conditions(after)
    yield from (("condition", f"{kind}={now.get(kind)}") for kind in was | now if was.get(kind) != now.get(kind))
    was, now = (any(one["key"] == OUR_TAINT for one in node["spec"].get("taints", [])) for node in (before, after))
    if was != now:
        yield "taint" if now else "untaint", OUR_TAINT
    was, now = ("drain.nodelife.dev/alice" in node["metadata"].get("annotations", {}) for node in (before, after))
    if was != now:
        yield "hold" if now else "release", ""
    if before["status"]["nodeInfo"]["bootID"] != after["status"]["nodeInfo"]["bootID"]:
        yield "reboot", ""


def _seen(events, pods):
    """When each change happened."""
    seen, latest = defaultdict(list), {}
    for kind, node in events:
        name = node["metadata"]["name"]
        changes = _changes(latest[name], node) if name in latest else [("join", "")]
        for change in [*changes, *[("delete", "")] * (kind == "DELETED")]:
            seen[name, *change].append(node["seen_at"])
        latest[name] = node
    for pod in pods:  # the pod garbage collector may later overwrite that reason
        if any(one.get("reason") == "EvictionByEvictionAPI" for one in pod["status"].get("conditions", [])):
            seen.setdefault((pod["spec"]["nodeName"], "evict", pod["metadata"]["uid"]), [pod["seen_at"]])
    return seen


def _subject(row):
    """None for the kinds of row that the observer does not follow."""
    match row.action:
        case "condition":
            return f"{row.detail['type']}={row.to_state}"
        case "taint" | "untaint":
            return OUR_TAINT if OUR_TAINT in row.detail["taint"] else None
        case "evict" if row.reason != "DeletionByPodGC":  # those come by a timer, also while a round is being judged
            return row.detail["pod_uid"]
        case "cordon" | "uncordon" | "hold" | "release" | "reboot" | "join" | "delete":
            return ""
    return None


def _rows(round):
    return round.stage.query("SELECT * FROM transitions WHERE name LIKE %s ORDER BY at, id", f"{round.name}-n%")


def _gaps(round):
    return round.stage.query(
        """SELECT CAST(detail->>'since' AS timestamptz), at FROM transitions
           WHERE action = 'gap' AND name = 'nodes' AND reason LIKE '%%missing' AND id > %s""",
        round.first_row,
    )


def _story(round, events):
    """Each node's rows are in the order of its changes, and name who made them. `_audit` judges what is missing."""
    happened, latest = defaultdict(list), {}
    for kind, node in events:
        name = node["metadata"]["name"]
        if kind == "DELETED":
            happened[name].append({("delete", "")})
        else:
            happened[name].append(set(_changes(latest[name], node)) if name in latest else {("join", "")})
        latest[name] = node
    rows = _rows(round)
    # What is found by comparing with a list is known only to have happened during the gap.
    with_gaps = {row.name for row in rows if row.detail.get("late") and _gaps(round)}
    for row in rows:
        if (subject := _subject(row)) is None or row.action == "evict" or row.detail.get("unconfirmed"):
            continue
        changes = happened[row.name]
        while changes and (row.action, subject) not in changes[0]:
            changes.pop(0)
        if not changes and row.name not in with_gaps:
            yield f"audit: {row.name} {row.action} {subject} is out of order"
            return
        if changes:
            changes[0].remove((row.action, subject))
        if row.actor not in _actors(round, row):
            yield f"audit: {row.name} {row.action} is credited to {row.actor}"


def _actors(round, row):
    """Who may have done this, by what the round has asked of the node."""
    if row.action == "cordon" and row.name == round.foreign:
        return {"kubectl"}
    if row.action not in ("hold", "cordon", "uncordon", "evict"):
        return {row.actor}
    if row.name in (round.foreign, *round.drained):
        return {"alice"}
    return {"terminate"} if row.name == round.doomed else {"rollout", "update"}


def _evictors(round, requests):
    """An eviction is ours only if the API server has accepted one from us."""
    accepted = {one.name for one in requests if one.subresource == "eviction" and one.code in (201, 500, 504)}
    for row in _rows(round):
        if row.action == "evict" and row.operation_id:
            if row.actor not in _actors(round, row):
                yield f"audit: the eviction of {row.detail['pod']} is credited to {row.actor}"
            if row.detail["pod"].partition("/")[2] not in accepted and not row.detail.get("unconfirmed"):
                yield f"audit: the eviction of {row.detail['pod']} was not ours"
        elif row.action == "evict" and row.reason == "EvictionByEvictionAPI":
            yield f"audit: the eviction of {row.detail['pod']} was ours, and is credited to {row.actor}"


def _audit(round, events, pods):
    rows = _rows(round)
    recorded = Counter((row.name, row.action, subject) for row in rows if (subject := _subject(row)) is not None)
    gaps = _gaps(round)
    seen = _seen(events, pods)
    for change in sorted({*seen, *recorded}):
        (name, action, subject), times = change, seen[change]
        is_others = action in ("hold", "release", "reboot") or subject.startswith("Ready=")
        is_others |= (name, action) == (round.foreign, "cordon")
        # What others did while the API server was losing its history may have only the gap's row.
        excused = sum(is_others and any(since - WATCH_LAG <= at <= end for since, end in gaps) for at in times)
        if not len(times) - excused <= recorded[change] <= len(times):
            yield f"audit: {name} {action} {subject} happened {len(times)} times and has {recorded[change]} rows"
