"""The API server as a pass uses it: the functions of this package, bound to one connection."""

import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lifecycle.gates import asking
from lifecycle.kube import (
    evictions,
    hypervisors,
    leftovers,
    load_balancers,
    node_workloads,
    nodes,
    paths,
    policies,
    reboot_check,
    volumes,
    workloads,
)
from lifecycle.kube.api import Api, Json
from lifecycle.model.controllers import Controller
from lifecycle.model.effects import DetachAnswer, Detachment, Evict, EvictAnswers


class KubeCluster(Api):
    find_node = nodes.find_node
    control_plane_nodes = nodes.control_plane_nodes
    server_version = nodes.server_version
    write_node = nodes.write_node
    write_node_status = nodes.write_status
    report_on_node = nodes.report
    annotate = nodes.annotate
    pods_on = node_workloads.pods_on
    read_node_workloads = node_workloads.read_node_workloads
    read_workloads = workloads.read_workloads
    awaited_by_autoscaler = workloads.awaited_by_autoscaler
    attachments_on = volumes.attachments_on
    attached_claims = volumes.attached_claims
    local_volumes = volumes.local_volumes
    read_load_balancers = load_balancers.read_load_balancers
    detached_pods = leftovers.detached_pods
    leftovers_on = leftovers.leftovers_on
    reattach = leftovers.reattach
    delete_job = leftovers.delete_job
    fetch_groups = policies.fetch_groups
    fetch_fleet = policies.fetch_fleet
    write_status = policies.write_status
    reboot_check_pods = reboot_check.pods_on
    sync_reboot_check = reboot_check.sync
    closed_gates = asking.closed_gates
    hypervisor_of = hypervisors.hypervisor_of
    hypervisor_refusal = hypervisors.refusal
    hypervisors_with_other_writer = hypervisors.with_other_writer
    observe_hypervisor = hypervisors.observe
    write_hypervisor = hypervisors.send

    def daemon_sets(self, keys: Iterable[str]) -> list[Controller]:
        found = node_workloads.find_all(self, paths.DAEMON_SETS, keys, Controller)
        return [one for one in found.values() if not one.is_deleting]

    def find_bodies(self, paths: Sequence[str]) -> list[Mapping[str, Any] | None]:
        return node_workloads.in_parallel(lambda path: self.find(path, Json) if path else None, paths)

    def evict(self, effect: Evict, stop_at: float) -> EvictAnswers:
        """No call begins after `stop_at`, by the monotonic clock."""

        def detach_in_time(one: Detachment) -> DetachAnswer:
            return leftovers.detach(self, one) if time.monotonic() < stop_at else DetachAnswer(one)

        with ThreadPoolExecutor(1 if effect.one_at_a_time else node_workloads.PARALLEL_CALLS) as pool:
            detaching = pool.map(detach_in_time, effect.detachments)
            return EvictAnswers(*evictions.remove_all(self, effect, stop_at), list(detaching))
