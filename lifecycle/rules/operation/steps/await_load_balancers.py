"""The time that a cloud takes to stop sending traffic."""

from lifecycle.model.operation import Phase
from lifecycle.rules.operation.providers import provider_of
from lifecycle.rules.operation.step import Done, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.waiting import await_load_balancers


class AwaitLoadBalancers(Step):
    """Waits for loadBalancerDelay after the drain, if the cluster has a load balancer and the machine is to go down."""

    phase, node = Phase.DRAINED, NodeState.DRAINED

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation = ctx.operation
        if ctx.present.node.is_silent or provider_of(ctx.group, operation.action) is None:
            return Done(operation)
        return await_load_balancers(ctx, operation.drained_at or ctx.now, "let go of it") or Done(operation)
