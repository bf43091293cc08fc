"""Asking for the surge node."""

from msgspec.structs import replace

from lifecycle.model.operation import Phase
from lifecycle.model.provider import ProviderAction
from lifecycle.model.steps import Look
from lifecycle.rules import node_return
from lifecycle.rules.operation.step import Context, Do, End, NodeState, Result
from lifecycle.rules.operation.steps.call_provider import CallProvider, ask
from lifecycle.rules.providers import provider_of, target_of


class AddMachine(CallProvider):
    """Waits until the provider says that it has added a machine."""

    node = NodeState.MARKED
    is_checkpoint = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        operation, contents = ctx.operation, ctx.snapshot.contents
        if operation.surged_at:
            return ask(ctx, ProviderAction.SURGE, replace_it=True)
        if (node := ctx.snapshot.node) is None or (provider := provider_of(ctx.group, operation.action)) is None:
            return End(operation, Phase.CANCELLED, "its Node or its provider has gone")
        if contents is None:
            return Do(operation, Look.CONTENTS)
        before, target = node_return.before_of(node, contents.pods, {}), target_of(node, node.boot_id)
        return Do(replace(operation, surged_at=ctx.now, provider=provider, before=before, target=target), Look.AGAIN)
