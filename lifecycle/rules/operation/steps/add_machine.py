"""Asking for the surge node."""

from msgspec.structs import replace

from lifecycle.model.effects import Fetch
from lifecycle.model.operation import Phase
from lifecycle.model.provider import ProviderAction
from lifecycle.rules.operation import node_return
from lifecycle.rules.operation.providers import provider_of, target_of
from lifecycle.rules.operation.step import Do, End, NodeState, StepAnswer, StepContext
from lifecycle.rules.operation.steps.call_provider import CallProvider, ask


class AddMachine(CallProvider):
    """Waits until the provider says that it has added a machine."""

    node = NodeState.MARKED
    is_checkpoint = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation, node_workloads = ctx.operation, ctx.snapshot.node_workloads
        if ctx.group is None:
            return End(operation, Phase.CANCELLED, "its group was deleted")
        if operation.surged_at:
            return ask(ctx, ProviderAction.SURGE, replace_it=True)
        if (node := ctx.snapshot.node) is None or (provider := provider_of(ctx.group, operation.action)) is None:
            return End(operation, Phase.CANCELLED, "its Node or its provider has gone")
        if node_workloads is None:
            return Do(operation, Fetch.NODE_WORKLOADS)
        before, target = node_return.before_of(node, node_workloads.pods, {}), target_of(node, node.boot_id)
        return Do(replace(operation, surged_at=ctx.now, provider=provider, before=before, target=target), Fetch.AGAIN)
