"""`nodelife status`: groups, operations, holders and blockers, read from the cluster alone."""

from collections.abc import Sequence
from typing import Annotated, Any

from lifecycle.kube.api import Api
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.kube.policies import fetch_fleet, fetch_groups
from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.decoding import LONG_AGO
from lifecycle.model.groups import Group, groups_of
from lifecycle.model.holds import period_of, read_holds
from lifecycle.model.marks import marks_to_show
from lifecycle.model.near_misses import near_misses
from lifecycle.model.neighbours import Activity, KnownMachine
from lifecycle.model.objects import Node
from lifecycle.model.termination import terminated_by
from lifecycle.model.text import count, format_rfc3339, printable
from lifecycle.providers.table import client_for
from lifecycle.rules.health.preservation import preserved_by
from lifecycle.rules.health.remedies import tried_on
from lifecycle.rules.neighbours.table import BY_NAME, IN_PLACE, activity_on, signs_on
from lifecycle.rules.node.activity import activity_of
from lifecycle.rules.node.machine import reading_of
from lifecycle.rules.node.ownership import has_foreign_cordon
from lifecycle.rules.operation.hooks import REASONS
from lifecycle.rules.operation.providers import provider_named
from nodelife.cli.common import Context, Format, Kubeconfig, Output, cluster, print_json, print_table, say
from nodelife.cli.parameters import Argument
from nodelife.cli.targets import all_nodes, find_nodes

MOST_CAUSES = 50  # each takes a few requests
_UNLISTED = (names.UP_TO_DATE, *names.MAINTENANCE_CONDITIONS)  # other columns say as much


def _neighbour(api: Api, node: Node, groups: tuple[Group, ...]) -> Activity | None:
    """The cause is on its Machine or NodeClaim, if the user may read that."""
    if not signs_on(node) or (reading := reading_of(node)) is None:
        return activity_on(node)
    client = client_for(provider_named(BY_NAME[reading.neighbour].provider, groups), api)
    return activity_on(node, KnownMachine(reading.neighbour, reading.target, LONG_AGO, client.describe(reading.target)))


def _asked(actor: Actor | None) -> dict[str, str] | None:
    return {"user": actor.user, "reason": actor.reason} if actor else None


def _describe_node(node: Node, groups: tuple[Group, ...], theirs: Activity | None) -> dict[str, Any]:
    own = activity_of(node, groups)
    marks, holds = marks_to_show(node), read_holds(node.annotations)
    cordon = "" if not node.spec.unschedulable else "someone else's" if has_foreign_cordon(node, marks) else "ours"
    return {
        "name": node.name,
        "groups": [group.name for group in groups_of(node.labels, groups)],
        "ready": node.is_ready,
        "cordon": cordon,
        "holders": [
            {
                "holder": hold.holder,
                "drain": hold.asks_for_drain,
                "reason": hold.reason,
                "problem": hold.problem,
                "user": hold.user,
                "at": hold.at,
                "until": hold.until,
            }
            for hold in holds
        ],
        "operation": marks.operation,
        "activity": own or str(theirs or ""),
        "trigger": marks.trigger.removeprefix("Trigger ")
        or ", ".join(
            key.removeprefix(names.TRIGGER_PREFIX) for key in marks.holds if key.startswith(names.TRIGGER_PREFIX)
        ),
        "remediesTried": tried_on(node).remedies,
        "ignored": list(near_misses(node).values()),
        "failed": node.annotations.get(names.FAILED, ""),
        "preservedBy": _asked(preserved_by(node.annotations)),
        "terminatedBy": _asked(terminated_by(node.annotations.get(names.TERMINATE, ""))),
        "deleting": node.is_deleting,
        "neighbour": theirs,
        "machineShield": node.annotations.get(names.MACHINE_SHIELD),
        "hooks": [key for key in node.annotations if key.startswith(tuple(REASONS))],
        "conditions": [one for one in node.status.conditions if one.type in names.NODE_CONDITIONS],
    }


def _describe_nodes(api: Api, nodes: Sequence[Node], groups: tuple[Group, ...]) -> list[dict[str, Any]]:
    causes = in_parallel(lambda node: _neighbour(api, node, groups), nodes[:MOST_CAUSES])
    activities = [*causes, *map(activity_on, nodes[MOST_CAUSES:])]
    return [_describe_node(node, groups, theirs) for node, theirs in zip(nodes, activities, strict=True)]


def _describe_group(group: Group) -> dict[str, Any]:
    return {"name": group.name, "paused": group.is_paused, "halts": group.halts, "status": group.resource.status}


def _is_notable(node: Node) -> bool:
    is_preserved = node.status.status_of(names.PRESERVED) == "True"
    is_out = node.spec.unschedulable or not node.is_ready or node.is_deleting or activity_on(node) is not None
    is_asked_for = not {names.TERMINATE, names.WAITING, names.FAILED}.isdisjoint(node.annotations) or bool(
        read_holds(node.annotations)
    )
    return (
        is_out or is_preserved or is_asked_for or bool(near_misses(node)) or marks_to_show(node).operation is not None
    )


def status(
    node: Annotated[str | None, Argument(metavar="[NODE]")] = None,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the groups, and the nodes that are held, busy or down. With a node, all about it."""
    api = cluster(kubeconfig, context)
    groups, fleet = fetch_groups(api), fetch_fleet(api)
    if node is not None:
        (described,) = _describe_nodes(api, find_nodes(api, [node]), groups)
        print_json(described) if output is Format.JSON else _print_node(described)
        return
    nodes, is_paused = all_nodes(api), fleet.is_paused
    notable = _describe_nodes(api, list(filter(_is_notable, nodes)), groups)
    notable.sort(key=lambda one: not (one["failed"] or one["preservedBy"] or one["activity"].startswith("skipped")))
    if output is Format.JSON:
        print_json({"paused": is_paused, "groups": list(map(_describe_group, groups)), "nodes": notable})
        return
    say(
        f"{api.host}: {count(len(nodes), 'node')}, {len(notable)} held, busy or down"
        + ("; the fleet is paused" * is_paused)
    )
    if groups:
        _print_groups(groups)
    if notable:
        _print_nodes(notable)


def _print_groups(groups: tuple[Group, ...]) -> None:
    rows, notes = [], []
    for group in groups:
        state, progressing = group.resource.status, group.resource.status.condition(names.PROGRESSING)
        counts = (
            state.nodes,
            state.ready_nodes,
            state.up_to_date_nodes,
            state.unavailable_nodes,
            state.preserved_nodes,
        )
        reason = progressing.reason if progressing else "NotReported"
        rows.append([group.name, *map(str, counts), "Paused" if group.is_paused else reason])
        if progressing and progressing.reason != "Idle" and progressing.message:
            notes.append(f"{group.name}: {progressing.message}".replace("\n", "\n  "))
    say()
    print_table(["GROUP", "NODES", "READY", "UP-TO-DATE", "UNAVAILABLE", "PRESERVED", "STATE"], rows)
    for note in notes:
        say(note)


def _state(node: dict[str, Any]) -> str:
    true = [one.type for one in node["conditions"] if one.is_true and one.type not in _UNLISTED]
    flags = [
        word for word, key in (("Failed", "failed"), ("Cordoned", "cordon"), ("Deleting", "deleting")) if node[key]
    ]
    return ",".join(["Ready" if node["ready"] else "NotReady", *flags, *true])


def _requests(node: dict[str, Any]) -> list[tuple[str, str]]:
    """Why it has Failed, and who has asked for what, other than holds."""
    asked = (("Preserve", node["preservedBy"]), ("Terminate", node["terminatedBy"]))
    causes = (("Failed", node["failed"]), ("Tried", ", ".join(node["remediesTried"])), ("Trigger", node["trigger"]))
    ignored = [("Ignored", text) for text in node["ignored"]]
    return (
        ignored
        + [(what, text) for what, text in causes if text]
        + [
            (what, f"asked by {one['user'] or 'someone'}" + (f": {one['reason']}" if one["reason"] else ""))
            for what, one in asked
            if one
        ]
    )


def _period(hold: dict[str, Any]) -> str:
    return f" {period}" if (period := period_of(hold["at"], hold["until"])) else ""


def _print_nodes(nodes: list[dict[str, Any]]) -> None:
    rows = [
        [
            node["name"],
            ",".join(node["groups"]) or "-",
            _state(node),
            node["operation"].kind if node["operation"] else "-",
            ",".join(hold["holder"] for hold in node["holders"]) or "-",
            node["activity"].partition("\n")[0] or ("cordoned by someone else" * (node["cordon"] == "someone else's")),
        ]
        for node in nodes
    ]
    say()
    print_table(["NODE", "GROUP", "STATE", "OPERATION", "HOLDERS", "NOW"], rows)
    for node in nodes:
        if "\n" in node["activity"]:
            say(f"{node['name']}: {node['activity']}".replace("\n", "\n  "))
        for hold in filter(_period, node["holders"]):
            what = "drain" if hold["drain"] else "cordon"
            say(f"{node['name']}: {what} for {printable(hold['holder'])}{_period(hold)}")
        for label, text in _requests(node):
            say(f"{node['name']}: {label}: {printable(text)}")
        if node["neighbour"] and node["operation"]:
            say(f"{node['name']}: {node['neighbour']}".replace("\n", "\n  "))
        if node["machineShield"] not in (None, IN_PLACE):
            say(f"{node['name']}: {node['machineShield']}")


def _print_node(node: dict[str, Any]) -> None:
    operation = node["operation"]
    lines = [
        ("Node", node["name"]),
        ("State", _state(node)),
        ("Group", ", ".join(node["groups"])),
        ("Cordon", node["cordon"]),
    ]
    for hold in node["holders"]:
        reason = printable(hold["problem"] or hold["reason"])
        who = hold["holder"] + (f" (user {hold['user']})" if hold["user"] not in ("", hold["holder"]) else "")
        lines.append(
            ("Drain hold" if hold["drain"] else "Cordon hold", who + _period(hold) + (f": {reason}" if reason else ""))
        )
    lines += [(label, printable(text)) for label, text in _requests(node)]
    lines += [("Operation", f"{operation.kind} {operation.id}" if operation else ""), ("Now", node["activity"])]
    theirs = str(node["neighbour"] or "")
    lines += [("Neighbour", "" if theirs == node["activity"] else theirs), ("Machine shield", node["machineShield"])]
    lines += [("Hook", key) for key in node["hooks"]]
    for one in node["conditions"]:
        since = f" since {format_rfc3339(one.last_transition_time)}" if one.last_transition_time else ""
        message = "" if one.message in ("", node["activity"]) else f"\n{one.message}"
        lines.append((one.type, f"{one.status} ({one.reason}){since}{message}"))
    shown = [(f"{label}: ", text) for label, text in lines if text]
    width = max(17, *(len(label) for label, _ in shown))
    for label, text in shown:
        say(f"{label:<{width}}{text}".replace("\n", "\n" + " " * width))
