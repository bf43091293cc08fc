"""Planning the drain of some nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.policies import fetch_groups
from lifecycle.model.groups import groups_of
from lifecycle.model.holds import DrainOptions, options_from, read_fields
from lifecycle.model.objects import Node
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.text import join_truncated
from lifecycle.rules.drain.dips import Taken
from lifecycle.rules.drain.dry_run import Finding, NodePlan
from lifecycle.rules.drain.second_drain import second_drain_blockers
from lifecycle.rules.neighbours.table import activity_on
from lifecycle.rules.operation import local_volumes
from nodelife.planning.capacity import Capacity
from nodelife.planning.survey import Survey


def plan_drains(api: Api, nodes: Sequence[Node], fields: Mapping[str, Any]) -> list[NodePlan]:
    groups = fetch_groups(api)

    def options_for(node: Node) -> DrainOptions:
        matching = groups_of(node.labels, groups)
        return options_from(matching[0].spec.drain if len(matching) == 1 else DrainPolicy(), read_fields(fields))

    options = {node.name: options_for(node) for node in nodes}
    survey = Survey(api, nodes, options, api.present())
    others = [node for node in api.cached_items(paths.NODES, Node) if node.name not in options]
    capacity = Capacity(others, survey.pods_on)
    plans = []
    taken: dict[str, Taken] = {}
    for node in nodes:
        dips = survey.dips(node, taken)
        taken |= {dip.workload.name: dip.taken for dip in dips}
        plan, findings = survey.plan(node, dips), survey.lack_of_room(node, capacity)
        if (volumes := survey.volumes[node.name]) and not options[node.name].delete_local_volumes:
            message = (
                f"has the local volumes {join_truncated(map(str, volumes), 5)}. A drain or a reboot keeps them, "
                "and ending its machine needs --delete-local-volumes (deleteLocalVolumes)"
            )
            findings.append(Finding(node.name, local_volumes.REASON, message))
        for group in groups_of(node.labels, groups):
            found = second_drain_blockers(group.provider, survey.decisions[node.name], survey.node_workloads[node.name])
            findings += [
                replace(one, message=f"if its machine is to end: {one.message}", blocks=False) for one in found
            ]
        if theirs := activity_on(node):
            findings.append(Finding(node.name, "Neighbour", theirs.summary))
        plans.append(replace(plan, findings=(*plan.findings, *findings)))
    return plans
