"""What the API server holds, and what kubelets, people and Kubernetes itself do to it."""

import itertools

import msgspec
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.groups import Resource
from lifecycle.model.objects import Condition, ManagedFields, Metadata, Node, NodeInfo, NodeStatus, Taint
from tests.simulation.apps import Apps

KUBECTL_CORDON = (ManagedFields("kubectl", "Update", msgspec.Raw(b'{"f:spec":{"f:unschedulable":{}}}')),)
OLD_VERSION, NEW_VERSION, TOO_NEW_VERSION = "v1.33.5", "v1.34.3", "v1.35.0"


def merged(old, patch):
    """A JSON merge patch."""
    new = dict(old)
    for key, value in patch.items():
        new[key] = merged(old.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in new.items() if value is not None}


def with_kubectls_cordon(node, wanted):
    """The node's managedFields."""
    return tuple(one for one in node.metadata.managed_fields if one not in KUBECTL_CORDON) + KUBECTL_CORDON * wanted


class Cluster:
    def __init__(self, timeline):
        self.timeline, self.listeners = timeline, []
        self.nodes, self.groups, self.fleet = {}, {}, Resource(Metadata(names.FLEET_NAME, "", "fleet", "0"))
        self.running = set()  # the nodes whose kubelet runs, whatever their Ready condition still says
        self.managed_version = NEW_VERSION  # of the API server, if no node runs it
        self.apps, self._versions = Apps(self), itertools.count(1)

    def next_version(self):
        return str(next(self._versions))

    def announce(self, stream, found, is_deleted):
        for listener in self.listeners:
            listener(stream, found, is_deleted)

    def server_version(self):
        own = (node.status.node_info.kubelet_version for node in self.nodes.values() if node.is_control_plane)
        return min(own, default=self.managed_version)

    # Nodes.

    def add_node(self, name, labels, *, annotations=None, version=NEW_VERSION, kernel="1"):
        metadata = Metadata(name, "", f"uid-{name}-{self.next_version()}", "", 0, self.timeline.stamp())
        status = NodeStatus((Condition(names.READY, "True"),), NodeInfo("boot-0", version, kernel))
        self.running.add(name)
        return self.save_node(Node(metadata, status=status), labels=labels, annotations=annotations or {})

    def save_node(self, node, **metadata):
        node = replace(node, metadata=replace(node.metadata, resource_version=self.next_version(), **metadata))
        is_gone = node.is_deleting and not node.metadata.finalizers
        if is_gone:
            del self.nodes[node.name]
            self.running.discard(node.name)
        else:
            self.nodes[node.name] = node
        self.announce("nodes", node, is_gone)
        self.apps.changed()
        return node

    def delete_node(self, name):
        if (node := self.nodes.get(name)) and not node.is_deleting:
            self.save_node(node, deletion_timestamp=self.timeline.stamp())

    def annotate_node(self, name, annotations):
        if (node := self.nodes.get(name)) and (new := merged(node.annotations, annotations)) != node.annotations:
            self.save_node(node, annotations=new)

    def label_node(self, name, labels):
        if node := self.nodes.get(name):
            self.save_node(node, labels=merged(node.labels, labels))

    def taint(self, name, *keys):
        """These become its only NoSchedule taints."""
        node = self.nodes[name]
        taints = (
            *(one for one in node.spec.taints if one.effect != "NoSchedule"),
            *(Taint(key, "NoSchedule") for key in keys),
        )
        self.save_node(replace(node, spec=replace(node.spec, taints=taints)))

    def cordon(self, name, wanted=True):
        """As kubectl does."""
        if (node := self.nodes.get(name)) and node.spec.unschedulable != wanted:
            cordoned = replace(node, spec=replace(node.spec, unschedulable=wanted))
            self.save_node(cordoned, managed_fields=with_kubectls_cordon(node, wanted))

    def set_condition(self, name, kind, status, **info):
        if node := self.nodes.get(name):
            conditions = (Condition(kind, status), *(one for one in node.status.conditions if one.type != kind))
            self.save_node(replace(node, status=NodeStatus(conditions, replace(node.status.node_info, **info))))

    def power_off(self, name, noticed_after=0):
        self.running.discard(name)
        self.timeline.after(noticed_after, self._notice_silence, name)

    def _notice_silence(self, name):
        if name not in self.running and name in self.nodes and not self.nodes[name].is_silent:
            self.set_condition(name, names.READY, "Unknown")
            self.apps.node_went_silent(name)

    def power_on(self, name, *, boots=True, **info):
        if name in self.nodes:
            self.running.add(name)
            boot = {"boot_id": f"boot-{self.next_version()}"} if boots else {}
            self.set_condition(name, names.READY, "True", **boot, **info)
            self.apps.node_came_up(name)

    # NodeGroups and the Fleet. The name None stands for the Fleet.

    def resource(self, name):
        return self.fleet if name is None else self.groups.get(name)

    def add_group(self, name, spec):
        self.save_resource(Resource(Metadata(name, uid=f"uid-{name}-{self.next_version()}", generation=1), spec))

    def save_resource(self, resource, **metadata):
        metadata = replace(resource.metadata, resource_version=self.next_version(), **metadata)
        resource = replace(resource, metadata=metadata)
        if resource.uid == "fleet":
            self.fleet = resource
        else:
            self.groups[resource.name] = resource
        self.announce("policies", resource, False)
        return resource

    def edit(self, name, **patch):
        if (resource := self.resource(name)) and (spec := merged(resource.spec, patch)) != resource.spec:
            self.save_resource(replace(resource, spec=spec), generation=resource.metadata.generation + 1)

    def annotate(self, name, annotations):
        if resource := self.resource(name):
            self.save_resource(resource, annotations=merged(resource.annotations, annotations))

    def delete_group(self, name):
        if resource := self.groups.pop(name, None):
            self.announce("policies", resource, True)
