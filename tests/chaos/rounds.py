"""The work that the faults interrupt."""

import time
from collections import Counter

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.objects import Object
from nodelife.sandbox.pods import START_SECONDS
from tests.world import World

MAX_UNAVAILABLE = 3
UNBUDGETED = {"lone": (1, 1), "api": (5, 3), "queue": (3, 2)}  # replicas, and how many must always be Ready
CRITICAL = {"priorityClassName": "system-node-critical"}


class Round(World):
    """A group that rolls and loses a node, beside people who cordon and drain. Some of their pods have no budget."""

    def begin(self, random, *, agents_return=True):
        self.first_row = self.stage.query("SELECT coalesce(max(id), 0) FROM transitions")[0][0]
        self.stale = self.nodes(random.randint(4, 6), annotations={names.NEEDS_UPDATE: ""})
        control_plane = {"labels": {names.CONTROL_PLANE: ""}, "annotations": {names.NEEDS_UPDATE: ""}}
        self.control_plane = self.nodes(3 * (random.random() < 0.4), **control_plane)
        self.stale += self.control_plane
        self.died, self.retries = set(), 0
        self.doomed, self.foreign = self.nodes(2)
        self.drained = [self.node(labels={"outside": "yes"}) for _ in range(2)]
        self.app("web", 12, budget=2, start=0.1, stop=0.1)
        self.app("db", 2, kind="statefulset", budget=1, start=0.2)
        for app, (replicas, _) in UNBUDGETED.items():
            self.app(app, replicas, kind="statefulset" if app == "queue" else "deployment", start=0.4, stop=0.1)
        self.box.add_daemonset(self.name, "agent", node_selector={"pool": self.name}, start=0.2, pod_spec=CRITICAL)
        self.ready()
        if not agents_return:  # after a reboot
            never = f"{START_SECONDS}=3600"
            self.box.kubectl("annotate", "pods", f"--namespace={self.name}", "-l", "app=agent", "--overwrite", never)
        self.first_pod_version = int(
            self.api.get(paths.within(paths.PODS, self.name), Json)["metadata"]["resourceVersion"]
        )
        self.node(labels={"outside": "yes"})
        self.box.kubectl("cordon", self.foreign)
        self.provider = self.machines(reboot_seconds=0.3)
        self.provider.record_pods = True
        self.provider.replace_on_update = random.random() < 0.3
        self.provider.reboots_unnoticed = random.random() < 0.5
        self.provider.answers = random.choices([200, 202, 503, 422], [7, 1, 1, 1], k=10)
        inside = {"key": "outside", "operator": "DoesNotExist"}
        spec = {
            "selector": {"matchLabels": {"pool": self.name}, "matchExpressions": [inside]},
            "rollout": {"start": "Automatic", "maxUnavailable": MAX_UNAVAILABLE, "maxSurge": random.choice([0, 1, 2])},
            "provider": {"webhook": {"url": self.provider.url}},
        }
        self.stage.add_group(self.name, spec)
        self.holding = {self.foreign, *self.drained}
        for node in sorted(self.holding):
            self.hold(node)
        self.is_replaced = random.random() < 0.5
        self.annotate(self.doomed, {names.TERMINATE: names.UNHEALTHY if self.is_replaced else names.SCALE_DOWN})
        return self

    def lose_a_node(self, random):
        """For a few seconds, unless the provider reboots or ends it meanwhile."""

        def taken():
            return {
                one.body["node"]["name"]
                for one in self.provider.calls
                if one.code == 200 and one.body["action"] != "surge"
            }

        with self.provider.lock:
            up = [node.name for node in self.members() if node.is_ready and node.name not in taken()]
            self.died.add(name := random.choice(up))
            self.box.kill_node(name)
        time.sleep(random.uniform(1, 5))
        with self.provider.lock:
            if name not in taken():
                self.box.revive_node(name)

    def troubles(self):
        calls = self.provider.calls
        done = [one.body for one in calls if one.code == 200]
        return Counter(
            {
                "surges": len({body["operation"] for body in done if body["action"] == "surge"}),
                "control-plane updates": len({body["node"]["name"] for body in done} & set(self.control_plane)),
                "refusals": sum(one.code == 422 for one in calls),
                "retries": self.retries,
            }
        )

    def retry(self):
        """As a person would, for each halt and each node that was put back."""
        group = self.api.get(paths.of(paths.NODE_GROUPS, self.name), Object)
        halted = [key.removeprefix(names.HALT_PREFIX) for key in group.annotations if key.startswith(names.HALT_PREFIX)]
        if due := {*halted, *(node.name for node in self.members() if names.DECLINED_AT in node.annotations)}:
            self.retries += len(due)
            self.nodelife("retry", *sorted(due))

    def unfinished(self):
        """Release what is drained, as its holder would, and name the nodes that are not yet as they should end."""
        self.retry()
        nodes = {node.name: node for node in self.members()}
        for name in sorted(self.holding):
            if nodes[name].status.status_of(names.DRAINED) == "True":
                self.let_go(name)
                self.holding.remove(name)
        busy = {one.node_name for one in self.operations_so_far() if not one.finished_at}
        for name, node in nodes.items():
            if set(node.annotations) - {names.UPDATED_AT, names.CONTROL_PLANE_PEERS} or (
                node.spec.unschedulable and name != self.foreign
            ):
                busy.add(name)
        return sorted(busy)
