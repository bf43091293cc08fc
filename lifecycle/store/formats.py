"""Opening stored JSON, of this format or an earlier one."""

from typing import Any

import msgspec

from lifecycle.model.format_1 import upgraded_operation
from lifecycle.model.formats import UnreadableError
from lifecycle.model.operation import Operation
from lifecycle.rules.operation.plans import step_of

# A group's pass grants a slot in a column of its own, so that the node's pass, which saves the rest, cannot undo it.
OPERATION = """CASE WHEN slot_granted THEN state || '{"slot": "Held"}' ELSE state END"""


def opened[T](stored: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`", "")[:200]
        raise UnreadableError(
            f"cannot read its stored {kind.__name__} ({cause}), so it is left alone. Upgrade nodelife"
        ) from None


def open_operation(stored: dict[str, Any]) -> Operation:
    operation = opened(stored if "version" in stored else upgraded_operation(stored), Operation)
    step_of(operation)
    return operation
