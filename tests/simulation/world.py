"""One simulated cluster with its service and its people. Tests may also script one by hand."""

import json
from collections import Counter, defaultdict
from random import Random

from structlog.testing import capture_logs

from lifecycle.model import names, work
from lifecycle.model.groups import halt_key
from lifecycle.rules.node.control_plane import as_peers, peers_of
from tests.simulation.apps import App
from tests.simulation.automation import Automation
from tests.simulation.cluster import Cluster
from tests.simulation.invariants import Invariants
from tests.simulation.machines import PROVIDERS, Machines
from tests.simulation.service import Service
from tests.simulation.story import Story
from tests.simulation.timeline import Timeline

POOL = "workers"
STALE = {names.NEEDS_UPDATE: ""}
AUTOMATIC = {"start": "Automatic"}
HOOKS = (names.PRE_DRAIN_HOOK, names.PRE_ACTION_HOOK, names.POST_ACTION_HOOK)


class World:
    def __init__(self, seed=0):
        self.timeline = Timeline(Random(seed))
        self.cluster = Cluster(self.timeline)
        self.machines, self.invariants = Machines(self), Invariants(self)
        self.automation = Automation(self)
        self.service, self.story = Service(self), Story(self)
        self.local_volumes, self.has_load_balancers = {}, False
        self.neighbour = None
        self.hook_seconds = None  # how long hooks' owners take; None leaves them to the test
        self.moments, self.on_moment = Counter(), defaultdict(list)
        self._hooks_seen = set()
        self.cluster.listeners.append(self._tend_hooks)

    def moment(self, kind):
        """Faults are aimed at these, as in "the second cordon"."""
        self.moments[kind] += 1
        for delay, action in self.on_moment.pop((kind, self.moments[kind]), ()):
            self.timeline.after(delay, action)

    def _tend_hooks(self, stream, node, is_deleted):
        if stream == "nodes" and self.hook_seconds:
            for key, value in node.annotations.items():
                if key.startswith(HOOKS) and (key, value) not in self._hooks_seen:
                    self._hooks_seen.add((key, value))
                    seconds = self.hook_seconds * (1 + [key.startswith(hook) for hook in HOOKS].index(True))
                    self.timeline.after(seconds, self.remove_hook, node.name, key, value)

    def remove_hook(self, name, key, value):
        self._hooks_seen.discard((key, value))
        self.cluster.annotate_node(name, {key: None})

    # Setting the scene.

    def node(self, name, *, pool=POOL, is_control_plane=False, zone="a", **options):
        labels = {"pool": pool, names.ZONE: zone} | ({names.CONTROL_PLANE: ""} if is_control_plane else {})
        self.cluster.add_node(name, labels, **options)
        self.invariants.smallest[pool] += 1
        self.invariants.largest[pool] += 1
        return name

    def nodes(self, names, **options):
        return [self.node(name, **options) for name in names.split()]

    def app(self, *arguments, **options):
        self.cluster.apps.add(app := App(*arguments, **options))
        self.timeline.run(app.start + 1)
        return app

    def group(self, provider="reboot", name=POOL, **spec):
        chosen = {"provider": PROVIDERS[provider]} if provider else {}
        self.cluster.add_group(name, {"selector": {"matchLabels": {"pool": name}}, **chosen, **spec})

    def run(self, seconds=600):
        if not self.service.databases:
            self.timeline.run(2)  # creation times have whole seconds
            self.service.start()
            self.moment("start")
        with capture_logs():  # the story tells it better
            self.timeline.run(seconds)

    def recheck(self):
        """What the service's 30 s timer would do."""
        wakes = work.Wakes()
        wakes.add_all(self.service.queue.rows)
        self.timeline.tell("the 30 s timer fires")
        self.service.queue.wake(wakes)
        self.run(0.5)

    # What people do. Each writes what the command of that name writes.

    def roll(self, group=POOL):
        self.cluster.annotate(group, {names.ROLL: json.dumps({"at": self.timeline.now().isoformat(), "by": "alice"})})

    def pause(self, group=POOL):
        self.cluster.annotate(group, {names.PAUSED: "true"})

    def abort(self, group=POOL):
        self.cluster.annotate(group, {names.ABORTED: "true", names.ROLL: None})

    def resume(self, group=POOL):
        self.cluster.annotate(group, {names.PAUSED: None, names.ABORTED: None})

    def retry(self, name):
        self.invariants.on_retry(name)
        for group in list(self.cluster.groups.values()):
            if halt_key(name) in group.annotations:
                self.cluster.annotate(group.name, {halt_key(name): None})
        self.cluster.annotate_node(name, {names.DECLINED_AT: None, names.REMEDIES: None})
        for peer in self.service.api.control_plane_nodes() if self.get(name) is None else ():
            self.cluster.annotate_node(peer.name, {names.CONTROL_PLANE_PEERS: as_peers(peers_of(peer) - {name})})

    def set_budget(self, app, max_unavailable):
        app.max_unavailable = max_unavailable
        self.cluster.apps.count(app)

    def annotate(self, name, annotations):
        self.cluster.annotate_node(name, annotations)

    def hold(self, name, value="testing", holder="alice"):
        self.cluster.annotate_node(name, {names.DRAIN_PREFIX + holder: value})

    def terminate(self, name, reason=names.SCALE_DOWN):
        self.cluster.annotate_node(name, {names.TERMINATE: reason})

    # Looking.

    def get(self, name):
        return self.cluster.nodes.get(name)

    def is_cordoned(self, name):
        return self.get(name).spec.unschedulable

    def operations(self, name=None):
        return [one for one in self.service.database.operations.values() if name in (None, one.node_name)]

    def phases(self, name):
        return [one.phase for one in self.operations(name)]

    def rows(self, name, action):
        return [row for row in self.service.database.rows if (row.name, row.action) == (name, action)]

    def status(self, group=POOL):
        return self.cluster.groups[group].status

    def progressing(self, group=POOL):
        return self.status(group).condition(names.PROGRESSING)

    def orders(self):
        """What providers have accepted, as in "update n1"."""
        return [f"{one.request.action} {one.node.name}" for one in self.machines.orders.values()]
