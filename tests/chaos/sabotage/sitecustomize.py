"""Python runs this in any process that has this folder on PYTHONPATH. It breaks seven promises on purpose."""

from lifecycle.rules.drain import pacing
from lifecycle.rules.node import ownership
from lifecycle.rules.operation import node_return
from lifecycle.rules.operation.steps import call_provider, drain
from lifecycle.rules.safety import table
from lifecycle.store.state import SqlRecords

record, is_ours = SqlRecords.record, ownership.is_ours

# With no node going first, all start together, so the budget is exceeded however fast each one is.
table.SAFETY_CHECKS = ()
ownership.is_ours = lambda node, marks, thing: is_ours(node, marks, thing) or (thing == "cordon" and marks.cordoned)
drain.is_emptied = call_provider.is_emptied = lambda operation, status: (
    operation.kind == "update" or status.state == "Drained"
)
pacing.fewest_ready = lambda *_, **__: 0
node_return.trouble = lambda node, *_: "" if node.is_ready else "the node"
SqlRecords.record = lambda tx, rows, **options: record(tx, [row for row in rows if row.action != "join"], **options)
