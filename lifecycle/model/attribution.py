"""Who asked and why, in the same words in commands, pages, Events and notifications."""

from lifecycle.model.audit import ActorKind


def who(actor: str, kind: str, reason: str, username: str | None = None, is_verified: bool = False) -> str:
    """A field manager names a tool, and says nothing of who ran it."""
    name = {ActorKind.RULE.value: f"the rule {actor}", ActorKind.FIELD_MANAGER.value: f"the tool {actor}"}.get(
        kind, actor
    )
    if username and username != actor:
        name += f" (user {username}{'' if is_verified else ', not verified'})"
    elif kind == ActorKind.HOLDER and not is_verified:
        name += " (not verified)"
    return f"{name}: {reason}" if reason else name
