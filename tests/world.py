"""One test's corner of a shared cluster: a namespace, a pool of nodes and a group, all with one fresh name."""

import json
import secrets
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.kube.errors import ApiError
from lifecycle.kube.nodes import cluster_id
from lifecycle.model import names, work
from lifecycle.model.objects import Node, Object
from nodelife.cli.following import Feed
from nodelife.local.service import COMMAND
from nodelife.sandbox.machines import Machines
from nodelife.sandbox.pods import Pod
from nodelife.sandbox.readiness import Readiness
from nodelife.sandbox.stage import SERVICE_USER
from nodelife.waiting import until


def most_out(states, among=None):
    """The most nodes that were cordoned or down at once, in what `World.watching` recorded."""
    return max(
        sum(node.spec.unschedulable or not node.is_ready for name, node in state.items() if name in (among or state))
        for state in states
    )


class World:
    def __init__(self, stage):
        self.stage, self.box, self.api = stage, stage.box, stage.box.api
        self.name = f"t{secrets.token_hex(4)}"
        self.nodelife, self.condition, self.wait_for = stage.nodelife, stage.condition, stage.wait_for
        self._count, self._namespaces = 0, [self.name]
        self._stack = ExitStack()

    def __enter__(self):
        self.box.add_namespace(self.name)
        self._offset = self.box.requests_offset()
        return self

    def __exit__(self, *_):
        self._stack.close()
        for group in self.api.items(paths.NODE_GROUPS, Json):
            if group["metadata"]["name"].startswith(self.name):
                self.api.delete(paths.of(paths.NODE_GROUPS, group["metadata"]["name"]), uid=None)
        for namespace in self._namespaces:
            for collection in ("deployments", "statefulsets", "daemonsets", "replicasets"):
                self.api.call("DELETE", f"/apis/apps/v1/namespaces/{namespace}/{collection}")
            for collection in (paths.BUDGETS, paths.PODS):
                self.api.call("DELETE", paths.within(collection, namespace), body={"gracePeriodSeconds": 0})
        self.api.call("DELETE", paths.NODES, query={"labelSelector": f"pool={self.name}"})

    # Setting the scene.

    def namespace(self, suffix):
        self._namespaces.append(name := f"{self.name}-{suffix}")
        self.box.add_namespace(name)
        return name

    def node(self, labels=None, **options):
        self._count += 1
        name = f"{self.name}-n{self._count}"
        self.box.add_node(name, labels={"pool": self.name, **(labels or {})}, **options)
        return name

    def nodes(self, count, **options):
        return [self.node(**options) for _ in range(count)]

    def app(self, name, replicas=1, *, budget=None, kind="deployment", **options):
        """A workload on this world's nodes. `budget` is its maxUnavailable."""
        getattr(self.box, f"add_{kind}")(self.name, name, replicas, node_selector={"pool": self.name}, **options)
        if budget is not None:
            self.box.add_budget(self.name, name, max_unavailable=budget)

    def loaded_node(self, name="web", replicas=2, **options):
        """A node that has all the pods of an app, beside an empty one that they can move to."""
        node = self.node()
        self.app(name, replicas, **options)
        self.ready()
        self.node()
        return node

    def pod(self, name, node, **options):
        return self.box.add_pod(self.name, name, node, **options)

    def attach_volume(self, node):
        """The path of the attachment, to this node, of the volume behind the claim `data`."""
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}, "volumeName": self.name}
        self.api.create(paths.within(paths.CLAIMS, self.name), {"metadata": {"name": "data"}, "spec": claim}, Json)
        spec = {"attacher": "csi.example.com", "nodeName": node, "source": {"persistentVolumeName": self.name}}
        self.api.create(paths.ATTACHMENTS, {"metadata": {"name": self.name}, "spec": spec}, Json)
        return paths.of(paths.ATTACHMENTS, self.name)

    def local_volume(self, claim, node, key=names.HOSTNAME, source=None):
        """A volume on the node's own disk, bound to a new claim. Returns the volume's name."""
        name, size, modes = f"{self.name}-{claim}", {"storage": "1"}, {"accessModes": ["ReadWriteOnce"]}
        # The claim first: the binder looks at a claim again when a volume names its UID, and else only every 15 s.
        uid = self.create(paths.CLAIMS, claim, modes | {"resources": {"requests": size}})["metadata"]["uid"]
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [self.get(node).labels[key]]}]}
        spec = modes | (source or {"local": {"path": "/data"}})
        spec |= {"capacity": size, "claimRef": {"namespace": self.name, "name": claim, "uid": uid}}
        spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        self.api.create(paths.VOLUMES, {"metadata": {"name": name}, "spec": spec}, Json)
        self._stack.callback(self.api.delete, paths.of(paths.VOLUMES, name), uid=None)
        path = paths.of(paths.CLAIMS, claim, self.name)
        until(lambda: self.api.get(path, Json)["status"]["phase"] == "Bound", what=f"claim {claim} to be bound")
        return name

    def service(self, app, **spec):
        self.create(paths.SERVICES, app, {"selector": {"app": app}, "ports": [{"port": 80}], **spec})
        self._stack.callback(self.api.delete, paths.of(paths.SERVICES, app, self.name), uid=None)

    def create(self, collection, name, spec):
        return self.api.create(paths.within(collection, self.name), {"metadata": {"name": name}, "spec": spec}, Json)

    def ready(self):
        for namespace in self._namespaces:
            self.box.wait_ready(namespace)

    def machines(self, **options):
        return self._stack.enter_context(Machines(self.box, **options))

    def group(self, machines=None, **spec):
        """The NodeGroup of this world's nodes. Returns once the service has looked at each."""
        provider = {"provider": {"webhook": {"url": machines.url}}} if machines else {}
        self.stage.add_group(self.name, provider | spec)
        until(lambda: self.group_status().get("nodes", -1) == len(self.members()), what="the group's status")

    # Acting as a user.

    def annotate(self, node, annotations):
        self.api.patch(paths.of(paths.NODES, node), {"metadata": {"annotations": annotations}}, Json)

    def hold(self, node, holder="alice", value="testing", **options):
        self.annotate(node, {names.DRAIN_PREFIX + holder: json.dumps(options) if options else value})

    def let_go(self, node, holder="alice"):
        self.annotate(node, {names.DRAIN_PREFIX + holder: None})

    def change_group(self, **spec):
        self.api.patch(paths.of(paths.NODE_GROUPS, self.name), {"spec": spec}, Json)

    def change_budget(self, name, **spec):
        self.api.patch(paths.of(paths.BUDGETS, name, self.name), {"spec": spec}, Json)

    def run(self, *arguments, code=0):
        """Run a command, check its exit code, and return all that it printed."""
        done = self.nodelife(*arguments, timeout=120)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def start(self, *arguments):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": self.stage.env}
        process = self._stack.enter_context(subprocess.Popen([*COMMAND, *arguments], **options))
        self._stack.callback(process.kill)
        return process

    # Looking.

    def members(self):
        return self.api.items(paths.NODES, Node, {"labelSelector": f"pool={self.name}"})

    def get(self, node):
        return self.api.find(paths.of(paths.NODES, node), Node)

    def is_cordoned(self, node):
        return self.get(node).spec.unschedulable

    def pods(self, node=None):
        found = self.api.items(paths.within(paths.PODS, self.name), Json)
        return sorted(pod["metadata"]["name"] for pod in found if node in (None, pod["spec"].get("nodeName")))

    def detached(self):
        return [
            pod.metadata.name for pod in self.api.items(paths.within(paths.PODS, self.name), Pod) if pod.is_detached
        ]

    def readiness(self):
        return Readiness(self.api, self.name)

    def plan(self, *arguments, code=0):
        (plan,) = json.loads(self.run("plan", *arguments, "-o", "json", code=code))
        return plan

    def group_status(self):
        return self.api.get(paths.of(paths.NODE_GROUPS, self.name), Json).get("status", {})

    def group_condition(self, kind):
        return next((one for one in self.group_status().get("conditions", []) if one["type"] == kind), {})

    def rows(self, name, action=None):
        """The audit rows about an object, with those for whatever the cluster has shown of it so far."""
        self._await_reconciles(name)
        if node := self.get(name):
            self._await_streams({work.NODES: node.version})
        else:
            sql, cluster = "SELECT FROM nodes WHERE name = %s AND cluster = %s", cluster_id(self.api)
            until(lambda: not self.stage.query(sql, name, cluster), what=f"the watcher to see {name} go")
        return self.rows_so_far(name, action)

    def rows_so_far(self, name, action=None):
        """For when the service is stopped or kept waiting, and for polling."""
        found = self.stage.query("SELECT * FROM transitions WHERE name = %s ORDER BY at, id", name)
        return [row for row in found if action in (None, row.action)]

    def operations(self, node=None):
        """As far along as the cluster has shown them."""
        self._await_reconciles(node or f"%{self.name}%")
        return self.operations_so_far(node)

    def operations_so_far(self, node=None):
        sql = "SELECT * FROM operations WHERE node_name LIKE %s ORDER BY started_at"
        return self.stage.query(sql, node or f"%{self.name}%")

    def requests(self):
        """The service's requests about this world's objects."""
        made = (request for request in self.box.requests(self._offset) if request.user == SERVICE_USER)
        return [request for request in made if self.name in request.uri]

    def evictions(self, code=201):
        return [one.name for one in self.requests() if one.subresource == "eviction" and code in (None, one.code)]

    def writes(self, node):
        return [one for one in self.requests() if one.is_write and one.resource == "nodes" and one.name == node]

    @contextmanager
    def watching(self):
        """Yields a list that gets the state of all this world's nodes, by name, after each change to one."""
        members, states, done = self.members(), [], threading.Event()

        def record():
            current = {}
            with suppress(ApiError), Feed(self.api) as feed:
                for seen in feed.add(paths.NODES, members, {"labelSelector": f"pool={self.name}"}):
                    if seen is None and done.is_set():
                        return
                    if seen:
                        current = {**current, seen.object.name: None if seen.is_gone else seen.object}
                        states.append({name: node for name, node in current.items() if node})

        thread = threading.Thread(target=record, daemon=True)
        thread.start()
        try:
            yield states
        finally:
            done.set()
            thread.join()

    # Waiting.

    def wait_says(self, node, kind, text, seconds=20):
        def says():
            found = self.condition(node, kind)
            return found if text in f"{found.get('reason')} {found.get('message')}" else None

        return until(says, seconds, f"{kind} of {node} to say {text!r}")

    def wait_group(self, reason, seconds=20):
        def has_reason():
            return found if (found := self.group_condition(names.PROGRESSING)).get("reason") == reason else None

        return until(has_reason, seconds, f"the group to be {reason}")

    def wait_cordoned(self, node, wanted=True):
        until(lambda: self.is_cordoned(node) == wanted, what=f"{node} to be {'' if wanted else 'un'}cordoned")

    def wait_gone(self, node):
        until(lambda: self.get(node) is None, what=f"{node} to go")

    def wait_rows(self, name, action, count=1, seconds=20):
        until(lambda: len(self.rows_so_far(name, action)) >= count, seconds, f"{count} {action} rows")
        return self.rows_so_far(name, action)

    def wait_phase(self, node, phase, seconds=20):
        def reached():
            return found[-1] if (found := self.operations_so_far(node)) and found[-1].phase == phase else None

        return until(reached, seconds, f"the operation on {node} to be {phase}")

    def settle(self):
        """Return once the service has seen every change so far and has nothing due, to show that it did nothing."""
        marker = f"{self.name}-marker-{secrets.token_hex(3)}"
        nobody = {"selector": {"matchLabels": {"marker": marker}}}
        pod = {"containers": [{"name": "none", "image": "none"}], "schedulerName": "none"}
        volume = {"attacher": "none", "nodeName": marker, "source": {"persistentVolumeName": marker}}
        markers = {
            work.NODES: (paths.NODES, {"unschedulable": True}),
            work.PODS: (paths.within(paths.PODS, self.name), pod),
            work.BUDGETS: (paths.within(paths.BUDGETS, self.name), nobody),
            work.ATTACHMENTS: (paths.ATTACHMENTS, volume),
        }
        # A stream keeps its order, so one that has reached its marker has seen all that came before.
        wanted = {}
        for stream, (path, spec) in markers.items():
            made = self.api.create(path, {"metadata": {"name": marker}, "spec": spec}, Object)
            self.api.delete(f"{path}/{marker}", uid=None, grace_seconds=0)
            wanted[stream] = made.version
        self._await_streams(wanted)
        self.stage.wait_idle()
        # No marker here, as a new group would wake the work that a test expects to be woken by something else.
        for stream, path in ((work.NODE_GROUP, paths.NODE_GROUPS), (work.FLEET, paths.FLEETS)):
            self._await_streams({stream: max((one.version for one in self.api.items(path, Object)), default=0)})
        self.stage.wait_idle()

    def _await_reconciles(self, pattern):
        """A write shows in the cluster before the reconcile that made it has stored its outcome."""

        def running():
            return set(self.stage.query("SELECT lease FROM work WHERE name LIKE %s AND lease_until > now()", pattern))

        if begun := running():
            until(lambda: begun.isdisjoint(running()), what=f"the running reconciles of {pattern} to end")

    def _await_streams(self, versions):
        cluster = cluster_id(self.api)  # some tests record a second one in the same database

        def have_arrived():
            positions = dict(self.stage.query("SELECT name, position FROM streams WHERE cluster = %s", cluster))
            return all(int(positions.get(stream) or 0) >= version for stream, version in versions.items())

        try:
            until(have_arrived, what=f"the watcher to reach {versions}")
        except TimeoutError as error:
            error.add_note(f"Streams: {self.stage.query('SELECT *, now() FROM streams')}")
            for log in self.stage.logs.glob("watcher-*.log"):
                error.add_note(f"{log.name}: {log.read_text()[-3000:]}")
            raise
