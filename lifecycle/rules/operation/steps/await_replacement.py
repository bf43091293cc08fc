"""A new member, in place of one that has gone or is to go."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.groups import is_aborted
from lifecycle.model.objects import Node
from lifecycle.model.operation import Phase, Plan, Wait
from lifecycle.model.steps import Look
from lifecycle.model.text import duration
from lifecycle.rules import node_return
from lifecycle.rules.operation.step import Context, Do, Done, End, Halted, NodeState, Result, Step, Switch
from lifecycle.rules.operation.steps.await_return import not_back, same_cause


class AwaitReplacement(Step):
    """Waits for a new member that is fit for pods. It replaces at most one old node, and one of its own role."""

    phase, node = Phase.RETURNING, NodeState.CORDONED
    can_cancel = False
    runs_while_halted = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        snapshot, operation = ctx.snapshot, ctx.operation
        if (group := ctx.group) is None:
            return End(operation, Phase.FAILED, "its group was deleted before a replacement joined")
        if snapshot.newcomers is None:
            return Do(operation, Look.NEWCOMERS)
        troubles = []
        for new in (one for one in snapshot.newcomers if one.node.is_control_plane == operation.is_control_plane):
            trouble = node_return.trouble(new.node, new.pods, group, operation.before, snapshot.daemon_sets)
            if isinstance(trouble, Look):
                return Do(operation, trouble)
            if trouble:
                troubles.append(f"{new.node.name} waits for {trouble}")
                continue
            claimed = replace(operation, replacement_uid=new.node.uid)
            if cause := same_cause(ctx, new.node):
                return Halted(claimed, f"its replacement {new.node.name} is out of date too: {cause}")
            return Done(claimed, f"{new.node.name} has joined")
        wait = Wait("Replacement", "; ".join(["Waiting for a new member to be Ready", *troubles[:3]]))
        return not_back(
            ctx, wait, work.members_of(group.name), *(work.pods_on(one.node.name) for one in snapshot.newcomers)
        )

    @classmethod
    def retry(cls, ctx: Context) -> Result:
        """A worker's replacement is given up on. The control plane's is awaited anew, unless the group is aborted."""
        operation, group = ctx.operation, ctx.group
        is_owed = operation.is_control_plane and operation.owes_a_machine and ctx.snapshot.node is None
        if is_owed and group and not is_aborted(group, ctx.snapshot.fleet):
            if ctx.snapshot.newcomers is None:
                return Do(operation, Look.NEWCOMERS)
            if replacement_of(ctx) is None:
                return_by = ctx.now + duration(ctx.rollout.return_timeout)
                return Switch(replace(operation, return_by=return_by, replacement_uid=None), Plan.NODE_GONE, "retried")
        return End(operation, Phase.FAILED, operation.halt_cause)


class AwaitSurgeNode(AwaitReplacement):
    """The same, while the old node is still in service."""

    node = NodeState.MARKED
    is_checkpoint = True


def replacement_of(ctx: Context) -> Node | None:
    newcomers = ctx.snapshot.newcomers or ()
    return next((one.node for one in newcomers if one.node.uid == ctx.operation.replacement_uid), None)
