"""Hooks: annotations that an operation waits on until their owners remove them."""

from lifecycle.model import names
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, Kind
from lifecycle.model.policy import Hooks
from lifecycle.model.text import join_truncated

REASONS = {
    names.PRE_DRAIN_HOOK: "PreDrainHook",
    names.PRE_ACTION_HOOK: "PreActionHook",
    names.POST_ACTION_HOOK: "PostActionHook",
}


def hook_blocker(node: Node, prefix: str) -> Blocker | None:
    if keys := [key for key in node.annotations if key.startswith(prefix)]:
        return Blocker(
            REASONS[prefix], f"Waiting for the owners of these hooks to remove them: {join_truncated(keys, 10)}"
        )
    return None


def hooks_to_stamp(hooks: Hooks, kind: Kind) -> tuple[str, ...]:
    keys = [names.PRE_DRAIN_HOOK + name for name in hooks.pre_drain]
    if kind.ends_with_a_provider:
        keys += [names.PRE_ACTION_HOOK + name for name in hooks.pre_action]
        keys += [names.POST_ACTION_HOOK + name for name in hooks.post_action]
    return tuple(keys)
