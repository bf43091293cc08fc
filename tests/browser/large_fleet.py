"""5,000 nodes on a bad day: the benchmark's history, with a rollout, an outage and stuck drains on top."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

from benchmarks.history_data import GROUPS, NODES, fill
from lifecycle.store import schema
from tests.history.incident import BLOCKER, add_group
from tests.history.recording import Recorder

STUCK, UNDER_WAY, UPDATED, DOWN = 30, 25, 220, 120
_UPDATE = [("Starting", 0), ("Draining", 2), ("Acting", 70), ("Returning", 75), ("Succeeded", 260)]


def large_fleet(store, rows):
    now = datetime.now(UTC)
    fill(store, rows, timedelta(days=60), end=now - timedelta(days=1))
    record = Recorder(store, now - timedelta(hours=1))
    record.insert(schema.streams, name="nodes", seen_at=record.time(86400))
    for number in range(GROUPS):
        add_group(record, f"group-{number}")

    rollout = uuid4()
    rolled = [f"node-{number}" for number in range(0, NODES, GROUPS)][: UPDATED + UNDER_WAY]
    for place, node in enumerate(rolled):
        steps = [(step, at + place * 14) for step, at in _UPDATE[: 5 if place < UPDATED else 2 + place % 3]]
        record.operation(node, "update", steps, group="group-0", actor="rollout", rollout_id=rollout)
    stuck = [f"node-{number}" for number in range(7, NODES, GROUPS)][:STUCK]
    for place, node in enumerate(stuck):
        wait = ("BudgetNeverAllows", BLOCKER, True)
        record.operation(node, "drain", [("Draining", place * 60)], group="group-7", wait=wait)
    down = [f"node-{number}" for number in range(2, NODES, 3 * 5)][:DOWN]
    with store.statements() as tx:
        tx.run("UPDATE operations o SET node_uid = n.uid FROM nodes n WHERE node_uid = 'uid-' || n.name")
        tx.run("UPDATE nodes SET is_cordoned = true WHERE name = ANY(:names)", names=stuck + rolled[UPDATED:])
        tx.run("UPDATE nodes SET is_ready = false WHERE name = ANY(:names)", names=down)
        tx.run("ANALYZE")
