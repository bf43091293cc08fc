"""A new member, in place of one that has gone or is to go."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.effects import Fetch
from lifecycle.model.groups import is_aborted
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, Phase, Plan
from lifecycle.model.text import duration
from lifecycle.rules.operation import node_return
from lifecycle.rules.operation.step import Do, Done, End, Halted, NodeState, Step, StepAnswer, StepContext, Switch
from lifecycle.rules.operation.steps.await_return import not_back, same_cause


class AwaitReplacement(Step):
    """Waits for a new member that is fit for pods. It replaces at most one old node, and one of its own role."""

    phase, node = Phase.RETURNING, NodeState.CORDONED
    can_cancel = False
    runs_while_halted = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        snapshot, operation = ctx.snapshot, ctx.operation
        if (group := ctx.group) is None:
            return End(operation, Phase.FAILED, "its group was deleted before a replacement joined")
        if snapshot.replacement_candidates is None:
            return Do(operation, Fetch.REPLACEMENT_CANDIDATES)
        troubles = []
        for new in (
            one for one in snapshot.replacement_candidates if one.node.is_control_plane == operation.is_control_plane
        ):
            trouble = node_return.trouble(new.node, new.pods, group, operation.before, snapshot.daemon_sets)
            if isinstance(trouble, Fetch):
                return Do(operation, trouble)
            if trouble:
                troubles.append(f"{new.node.name} waits for {trouble}")
                continue
            claimed = replace(operation, replacement_uid=new.node.uid)
            if cause := same_cause(ctx, new.node):
                return Halted(claimed, f"its replacement {new.node.name} is out of date too: {cause}")
            return Done(claimed, f"{new.node.name} has joined")
        blocker = Blocker("Replacement", "; ".join(["Waiting for a new member to be Ready", *troubles[:3]]))
        return not_back(
            ctx,
            blocker,
            work.members_of(group.name),
            *(work.pods_on(one.node.name) for one in snapshot.replacement_candidates),
        )

    @classmethod
    def retry(cls, ctx: StepContext) -> StepAnswer:
        """A worker's replacement is given up on. The control plane's is awaited anew, unless the group is aborted."""
        operation, group = ctx.operation, ctx.group
        is_owed = operation.is_control_plane and operation.owes_a_machine and ctx.snapshot.node is None
        if is_owed and group and not is_aborted(group, ctx.snapshot.fleet):
            if ctx.snapshot.replacement_candidates is None:
                return Do(operation, Fetch.REPLACEMENT_CANDIDATES)
            if replacement_of(ctx) is None:
                return_by = ctx.now + duration(ctx.rollout.return_timeout)
                return Switch(replace(operation, return_by=return_by, replacement_uid=None), Plan.NODE_GONE, "retried")
        return End(operation, Phase.FAILED, operation.halt_cause)


class AwaitSurgeNode(AwaitReplacement):
    """The same, while the old node is still in service."""

    node = NodeState.MARKED
    is_checkpoint = True


def replacement_of(ctx: StepContext) -> Node | None:
    replacement_candidates = ctx.snapshot.replacement_candidates or ()
    return next((one.node for one in replacement_candidates if one.node.uid == ctx.operation.replacement_uid), None)
