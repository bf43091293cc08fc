"""`nodelife plan`: what a drain or a rollout would do. It writes nothing."""

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
import yaml

from lifecycle.kube.api import Api
from lifecycle.model.errors import UsageError
from lifecycle.model.objects import Node
from lifecycle.model.policy import DrainRule
from lifecycle.model.text import count
from lifecycle.rules.drain.dry_run import Finding, NodePlan, WorkloadPlan
from nodelife.cli.common import Context, Format, Kubeconfig, Output, cluster, print_json, print_table, say
from nodelife.cli.drain_flags import (
    AllowDowntime,
    DeleteData,
    DisableEviction,
    Force,
    IgnoreDoNotDisrupt,
    PodSelector,
    Surge,
    policy_fields,
)
from nodelife.cli.group_targets import find_group
from nodelife.cli.parameters import Option
from nodelife.cli.targets import NodeNames, NodeSelector, find_nodes
from nodelife.planning.drains import plan_drains
from nodelife.planning.rollouts import RolloutPlan, plan_rollout


def plan(
    nodes: NodeNames = None,
    selector: NodeSelector = "",
    group: Annotated[str, Option(help="Plan this group's rollout.")] = "",
    filename: Annotated[str, Option("--filename", "-f", help="Plan the groups in this YAML file; - is stdin.")] = "",
    everything: Annotated[bool, Option("--all", help="For a group: as `roll --all` would.")] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning too.")] = False,
    force: Force = None,
    delete_emptydir_data: DeleteData = None,
    allow_downtime: AllowDowntime = None,
    ignore_do_not_disrupt: IgnoreDoNotDisrupt = None,
    pod_selector: PodSelector = "",
    disable_eviction: DisableEviction = False,
    surge: Surge = None,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Preview a drain or a rollout, with a fix for whatever would block it."""
    gc.disable()  # it ends soon, and a large cluster's pods make each search for garbage slow
    if bool(nodes or selector) + bool(group) + bool(filename) != 1:
        raise UsageError("name some nodes, or pass one of --group and -f")
    fields = policy_fields(
        force=force,
        delete_empty_dir_data=delete_emptydir_data,
        allow_downtime=allow_downtime,
        ignore_do_not_disrupt=ignore_do_not_disrupt,
        pod_selector=pod_selector,
        disable_eviction=disable_eviction,
        surge=surge,
    )
    if nodes or selector:
        api = cluster(kubeconfig, context)
        plan_nodes(api, find_nodes(api, nodes, selector), fields, output, strict=strict)
        return
    if fields:
        raise UsageError("a rollout drains as its group's spec.drain says, so drain flags do not apply")
    from nodelife.planning.files import read_groups

    groups = read_groups(filename) if filename else []
    api = cluster(kubeconfig, context)
    plans = [plan_rollout(api, one, groups, everything=everything) for one in groups or [find_group(api, group)]]
    if output is Format.JSON:
        print_json(plans)
    for one in plans if output is Format.TABLE else ():
        _print_rollout(one)
    sys.stdout.flush()
    # Python would first free each pod of a large cluster, which takes a tenth of the whole command.
    os._exit(_fails(plans, strict))


def plan_nodes(
    api: Api, nodes: Sequence[Node], fields: Mapping[str, Any], output: Format, *, strict: bool = False
) -> None:
    plans = plan_drains(api, nodes, fields)
    if output is Format.JSON:
        print_json(plans)
    for one in plans if output is Format.TABLE else ():
        _print_drain(one)
    if _fails(plans, strict):
        raise SystemExit(1)


def _fails(plans: Sequence[NodePlan | RolloutPlan], strict: bool) -> bool:
    return any(finding.blocks or strict for one in plans for finding in one.findings)


def _print_findings(findings: Sequence[Finding]) -> None:
    for finding in sorted(findings, key=lambda finding: not finding.blocks):
        say(f"{'BLOCKER' if finding.blocks else 'warning'}: {finding.subject}: {finding.message}")


def _print_workloads(workloads: Sequence[WorkloadPlan]) -> None:
    rows = [
        [one.workload, f"{one.ready}/{one.replicas}", str(one.moving), str(one.fewest_ready), one.why]
        for one in workloads
    ]
    if rows:
        print_table(["WORKLOAD", "READY", "MOVING", "FEWEST READY", "WHY"], rows)


def _print_rules(rules: Sequence[DrainRule]) -> None:
    if rules:
        say("To allow this for these pods alone, put these first in the group's spec.drain.rules:")
        listed = yaml.safe_dump(msgspec.to_builtins(list(rules)), default_flow_style=None, sort_keys=False, width=200)
        say(listed.rstrip())


def _print_drain(one: NodePlan) -> None:
    blockers = sum(finding.blocks for finding in one.findings)
    warnings = len(one.findings) - blockers
    say(f"{one.node}: {count(len(one.pods), 'pod')}, {count(blockers, 'blocker')}, {count(warnings, 'warning')}")
    if one.pods:
        rows = [
            [pod.pod, pod.decision, str(pod.wave or "-"), ",".join(pod.budgets) or "-", pod.why] for pod in one.pods
        ]
        print_table(["POD", "ACTION", "WAVE", "PDB", "WHY"], rows)
    _print_workloads(one.workloads)
    _print_findings(one.findings)
    _print_rules(one.rules)


def _print_rollout(one: RolloutPlan) -> None:
    surge = f" and {one.max_surge} by surge" if one.max_surge else ""
    pace = f"; one alone first, then {one.max_unavailable} at a time{surge}" if one.order else ""
    say(f"{one.group}: {len(one.order)} of {count(one.members, 'member')} to update{pace}")
    if one.order:
        rows = [
            [str(place), turn.node, turn.zone or "-", str(turn.evictions), "; ".join(turn.drift_reasons)]
            for place, turn in enumerate(one.order, 1)
        ]
        print_table(["ORDER", "NODE", "ZONE", "EVICTIONS", "CAUSES"], rows)
        say("After the first, the order adapts to where pods move and to the budgets that running drains use.")
    _print_workloads(one.workloads)
    _print_findings(one.findings)
    _print_rules(one.rules)
    if one.likely_seconds is not None:
        length = f"{one.likely_seconds / 60:.0f} min" if one.likely_seconds >= 120 else f"{one.likely_seconds:.0f} s"
        say(f"Likely duration: {length}, from {count(one.past_updates, 'past update')}, windows and freezes aside.")
