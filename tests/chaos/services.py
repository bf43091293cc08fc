"""What the observer checks about workloads: they stay up, they have recovered, and nothing is left over.

Nodes and pods share one etcd, so their resourceVersions put all their changes in the order in which they happened.
"""

import json
from collections import Counter, defaultdict

import msgspec

from nodelife.sandbox.pods import Pod
from tests.chaos.rounds import UNBUDGETED


def violations(round, node_events, pod_events):
    story = Story(round)
    for kind, body in sorted([*node_events, *pod_events], key=lambda event: _version(event[1])):
        story.see(body, kind == "DELETED")
    story.found += [f"stray pod: {pod.metadata.name} at the end" for pod in story.pods.values() if pod.is_detached]
    rows = round.stage.query(
        "SELECT detail FROM transitions WHERE action = 'detach' AND name LIKE %s", f"{round.name}-%"
    )
    if (recorded := Counter(row.detail["pod_uid"] for row in rows)) != story.detachments:
        story.found.append(f"audit: pods were detached {dict(story.detachments)} times, with the rows {dict(recorded)}")
    return list(dict.fromkeys(story.found))


def _version(body):
    return int(body["metadata"]["resourceVersion"])


def _app(pod):
    return pod.metadata.labels["app"]


def _operation(node):
    return json.loads(node["metadata"].get("annotations", {}).get("nodelife.dev/marks", "{}")).get("operation", {})


class Story:
    def __init__(self, round):
        self.round, self.found, self.pods, self.nodes = round, [], {}, {}
        self.detachments = Counter()
        self.taken = defaultdict(dict)  # by node and app: the fewest Ready before its first pod went from there
        self.most_since = defaultdict(dict)  # by node and app: the most Ready since the node was opened to pods again
        self.died = defaultdict(set)  # by app: pods that are not Ready because their node died
        self.lost_pods = set()  # for these apps, what "as many as before" means depends on the instant
        self.reported = set()  # the nodes whose agent has turned Ready since their last boot

    def serving(self, app):
        return sum(pod.is_serving and _app(pod) == app for pod in self.pods.values())

    def see(self, body, is_gone):
        if body["kind"] == "Node":
            self.see_node(body, is_gone)
        else:
            self.see_pod(msgspec.convert(body, Pod), is_gone)

    def see_pod(self, pod, is_gone):
        uid, app, node = pod.metadata.uid, _app(pod), pod.spec.node_name
        earlier, ready_before = self.pods.pop(uid, None), self.serving(app) + 1
        if not is_gone:
            self.pods[uid] = pod
        self.detachments.update([uid] * (earlier is not None and pod.is_detached and not earlier.is_detached))
        if app == "agent" and pod.is_serving and not (earlier and earlier.is_serving):
            self.reported.add(node)
        if app not in UNBUDGETED or int(pod.metadata.resource_version) <= self.round.first_pod_version:
            return
        replicas, fewest = UNBUDGETED[app]
        has_stopped = earlier and earlier.is_serving and (is_gone or not pod.is_serving)
        if has_stopped and node in self.round.died and not is_gone and not pod.metadata.deletion_timestamp:
            self.died[app].add(uid)  # a drain may have counted on it a moment before
            self.lost_pods.add(app)
        elif pod.is_serving:
            self.died[app].discard(uid)
        elif has_stopped:
            self.taken[node].setdefault(app, min(ready_before, replicas))
            if self.serving(app) + len(self.died[app] & self.pods.keys()) < fewest:
                self.found.append(f"service down: {app} had {self.serving(app)} of {replicas} Ready after {node}")
        for most in self.most_since.values():
            most[app] = max(most.get(app, 0), self.serving(app))

    def see_node(self, node, is_gone):
        name = node["metadata"]["name"]
        earlier, self.nodes[name] = self.nodes.get(name, node), node
        if earlier["status"]["nodeInfo"]["bootID"] != node["status"]["nodeInfo"]["bootID"]:
            self.reported.discard(name)
        was_updated = _operation(earlier).get("kind") == "update" and "actedAt" in _operation(earlier)
        if earlier["spec"].get("unschedulable") and not node["spec"].get("unschedulable"):
            self.most_since[name] = {app: self.serving(app) for app in UNBUDGETED}
            if was_updated and name not in self.reported:
                self.found.append(f"back too soon: {name} was uncordoned before its agent had started again")
            if any(pod.is_detached and pod.spec.node_name == name for pod in self.pods.values()):
                self.found.append(f"stray pod: {name} was uncordoned with a detached pod")
        if was_updated and not is_gone and not _operation(node):
            most, taken = self.most_since.pop(name, {}), self.taken.pop(name, {})
            for app in (
                app for app, before in taken.items() if most.get(app, 0) < before and app not in self.lost_pods
            ):
                self.found.append(
                    f"done before recovery: {name} ended with {most.get(app)} of {taken[app]} {app} Ready"
                )
