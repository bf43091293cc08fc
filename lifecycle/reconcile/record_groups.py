"""The watcher's rows for the nodes that a NodeGroup takes in or lets go when it comes, goes or changes its selector."""

from collections.abc import Sequence

from lifecycle.model.audit import Transition, field_manager
from lifecycle.model.groups import Group, Resource, groups_of
from lifecycle.model.view import NodeView
from lifecycle.providers.table import read_group
from lifecycle.rules.audit import node_diff
from lifecycle.rules.audit.object_diff import Described


def regrouped_by(
    before: Described | None,
    after: Described | None,
    groups: Sequence[Group],
    nodes: Sequence[NodeView],
    *,
    is_first_look: bool,
) -> list[Transition]:
    """`groups` are all of them, as they were before."""
    now = [group for group in groups if before is None or group.name != before.name]
    now += [read_group(Resource(after.metadata, after.spec))] if after else []
    why = "the group was deleted" if after is None else "the group's selector changed" if before else "the group is new"
    why = "it was a member when recording began" if is_first_look else why
    actor = field_manager(after.metadata.managers_of("f:spec", "f:selector") if after else [], why)

    def names_of(node: NodeView, among: Sequence[Group]) -> list[str]:
        return [group.name for group in groups_of(node.labels, among)]

    return [
        row for node in nodes for row in node_diff.regrouping(node, names_of(node, groups), names_of(node, now), actor)
    ]
