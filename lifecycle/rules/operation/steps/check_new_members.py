"""The end of an operation whose machine nobody is bound to replace."""

from lifecycle.model.effects import Fetch
from lifecycle.model.operation import Phase
from lifecycle.rules.operation.step import Do, Done, Halted, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.steps.await_return import same_cause


class CheckNewMembers(Step):
    """Waits for nothing. If members that joined meanwhile are out of date too, the roll would never end."""

    phase, node = Phase.RECOVERING, NodeState.RETURNED
    can_cancel = False
    is_quiet = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation, joined = ctx.operation, ctx.snapshot.replacement_candidates
        if not operation.drift_reasons:
            return Done(operation)
        if joined is None:
            return Do(operation, Fetch.REPLACEMENT_CANDIDATES)
        for new in joined:
            if cause := same_cause(ctx, new.node):
                return Halted(operation, f"the new member {new.node.name} is out of date too: {cause}")
        return Done(operation)
