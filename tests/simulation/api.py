"""The model cluster as a pass sees it. Around each write, the rest of the world goes on."""

import msgspec
from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.controllers import BUDGET, Controller, ControllerSpec, workload_of
from lifecycle.model.effects import DetachAnswer, EvictAnswers, Removed
from lifecycle.model.groups import read_fleet
from lifecycle.model.objects import Owner
from lifecycle.model.operation import Refused
from lifecycle.model.snapshot import LoadBalancers
from lifecycle.model.workloads import Leftovers, NodeWorkloads
from lifecycle.providers.table import read_group
from lifecycle.rules.drain.replace_first import detach_patch, reattach_patch
from tests.simulation.cluster import merged, with_kubectls_cordon
from tests.simulation.truth import is_cordoned_by_hand


def refusal(code):
    return ApiError("PATCH", "", code, b"{}", None)


class Api:
    def __init__(self, world):
        self.world, self.cluster, self.apps = world, world.cluster, world.cluster.apps
        self._groups = {}

    def find_node(self, name):
        return self.cluster.nodes.get(name)

    def control_plane_nodes(self):
        return [node for node in self.cluster.nodes.values() if node.is_control_plane]

    def now(self):
        """There is only one clock."""

    def server_version(self):
        return self.cluster.server_version()

    def pods_on(self, node_name, *, since):
        return sorted(self.apps.pods_on(node_name), key=lambda pod: pod.name)

    def read_node_workloads(self, pods, policies, *, budgets_since, known_daemon_sets):
        apps = self.apps.by_name.values()
        daemon_sets = frozenset(app.owner.uid for app in apps if app.kind == "DaemonSet" and pods)
        has_movable = any(pod.metadata.controller.uid not in daemon_sets and not pod.is_deleting for pod in pods)
        return NodeWorkloads(tuple(pods), tuple(app.budget for app in apps if app.budget and has_movable), daemon_sets)

    def read_workloads(self, wanted, *, moving, budgets, since):
        return {name: self._workload(name) for name in sorted(wanted)}

    def _workload(self, name):
        app = self.apps.by_name[name.rpartition("/")[2]]
        if not name.startswith(BUDGET):
            return workload_of(name, app.kind, app.controller, app.replicas, app.pods.values())
        controller = Controller(app.budget.metadata, ControllerSpec(app.replicas, app.budget.spec.selector))
        return workload_of(f"budget {app.budget.key}", BUDGET, controller, app.replicas, app.pods.values())

    def daemon_sets(self, keys):
        return [app.controller for app in self.apps.by_name.values() if app.controller.key in keys]

    def awaited_by_autoscaler(self, namespace):
        return frozenset()

    def attachments_on(self, node_name):
        return []

    def local_volumes(self, nodes):
        return {node.name: self.world.local_volumes.get(node.name, ()) for node in nodes}

    def read_load_balancers(self, node_name, pods):
        return LoadBalancers(self.world.has_load_balancers)

    def detached_pods(self, node_name, *, since):
        return [pod for pod in self.apps.pods_on(node_name) if pod.is_detached and not pod.is_deleting]

    def leftovers_on(self, node, groups, *, since):
        return Leftovers(tuple(self.detached_pods(node.name, since=since)), self.world.machines.unfinished_job(node))

    def read_group(self, resource):
        """The service keeps these too."""
        if (key := resource.metadata.resource_version) not in self._groups:
            self._groups[key] = read_group(resource)
        return self._groups[key]

    def fetch_groups(self):
        return tuple(map(self.read_group, self.cluster.groups.values()))

    def fetch_fleet(self):
        return read_fleet(self.cluster.fleet)

    def closed_gates(self, gates):
        self.world.service.yield_turn()
        closed = self.world.automation.ask(gates)
        self.world.service.yield_turn()
        return closed

    def sync_reboot_check(self, group):
        return ""

    def attached_claims(self, node_name, keys, *, since):
        return frozenset()

    def find_bodies(self, paths):
        return [msgspec.json.decode(msgspec.json.encode(self._find(path))) for path in paths]

    def _find(self, path):
        name = path.rpartition("/")[2]
        if path.startswith(paths.NODES):
            return self.cluster.nodes.get(name)
        return next((pod for pod in self.apps.pods() if pod.name == name), None)

    def write_node(self, node, desired):
        self.world.service.yield_turn()
        if (current := self.cluster.nodes.get(node.name)) is None:
            raise refusal(404)
        if current.metadata.resource_version != node.metadata.resource_version:
            raise refusal(409)
        self.world.invariants.on_node_write(current, desired)
        managed = with_kubectls_cordon(desired, desired.spec.unschedulable and is_cordoned_by_hand(desired))
        with self.world.story.by_the_service():
            written = self.cluster.save_node(desired, managed_fields=managed)
        self.world.service.yield_turn()
        return written

    write_node_status = write_node

    def _current(self, resource, *, if_unchanged):
        self.world.service.yield_turn()
        current = self.cluster.resource(None if resource.uid == "fleet" else resource.name)
        if current is None:
            raise refusal(404)
        if current.uid != resource.uid or (if_unchanged and current.version != resource.version):
            raise refusal(409)
        return current

    def write_status(self, collection, resource, status):
        return self.cluster.save_resource(replace(self._current(resource, if_unchanged=True), status=status))

    def annotate(self, collection, target, annotations, *, if_unchanged=False):
        current = self._current(target, if_unchanged=if_unchanged)
        written = self.cluster.save_resource(current, annotations=merged(current.annotations, annotations))
        if any(key.startswith(names.HALT_PREFIX) for key in annotations):
            self.world.moment("halt")
        self.world.service.yield_turn()
        return written

    def evict(self, step, stop_at):
        self.world.service.yield_turn()
        answers = EvictAnswers([], [], list(map(DetachAnswer, step.detachments)))
        if self.world.timeline.seconds < stop_at:
            answers = EvictAnswers(
                list(filter(None, map(self._remove, step.removals))), [], list(map(self._detach, step.detachments))
            )
        self.world.service.yield_turn()
        return answers

    def _remove(self, removal):
        if (pod := self.apps.current(removal.pod)) is None or pod.is_deleting:
            return Removed(removal)
        if removal.if_unchanged and pod.version != removal.pod.version:
            return None
        budget = self.apps.of(pod).budget
        if budget and not removal.delete and pod.status.phase == "Running":
            is_free = not pod.is_ready and budget.status.current_healthy >= budget.status.desired_healthy > 0
            if not is_free and not budget.status.disruptions_allowed:
                return Removed(removal, refused=Refused.BUDGET, message="it would violate the budget")
        self.world.invariants.on_removal(pod, is_eviction=not removal.delete)
        self.world.story.on_eviction(pod, is_ours=True)
        self.apps.terminate(pod) if removal.delete else self.apps.evict(pod)
        return Removed(removal, is_accepted=True)

    def _detach(self, detachment):
        if (pod := self.apps.current(detachment.pod)) is None or pod.version != detachment.pod.version:
            return DetachAnswer(detachment)
        self.world.timeline.tell(f"nodelife detaches {pod.name} on {pod.spec.node_name}")
        self.world.invariants.on_detachment(pod)
        self._patch(pod, detach_patch(detachment)["metadata"])
        return DetachAnswer(detachment, is_accepted=True)

    def reattach(self, pod):
        self.world.service.yield_turn()
        if current := self.apps.current(pod):
            self._patch(current, reattach_patch(pod)["metadata"])
        return current is not None

    def _patch(self, pod, patch):
        self.apps.save(
            pod,
            labels=merged(pod.labels, patch["labels"]),
            annotations=merged(pod.annotations, patch["annotations"]),
            owner_references=(msgspec.convert(patch["ownerReferences"][-1], Owner),),
        )

    def delete_job(self, job, pods):
        self.world.service.yield_turn()
        self.world.machines.withdraw(job.name)

    def delete(self, path, *, uid, version=None, grace_seconds=None):
        self.world.service.yield_turn()
        found = self._find(path)
        if found is None or found.uid != uid or version not in (None, found.metadata.resource_version):
            return False
        is_node = path.startswith(paths.NODES)
        self.world.invariants.on_forced_deletion(found.name if is_node else found.spec.node_name)
        with self.world.story.by_the_service():
            self.cluster.delete_node(found.name) if is_node else self.apps.remove(found)
        self.world.service.yield_turn()
        return True
