"""Writes a history with chosen times, as the service would have left it."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

from lifecycle.model import names
from lifecycle.store import schema

CLUSTER = "11111111-aaaa-4aaa-8aaa-111111111111"
START = datetime(2026, 3, 10, 12, tzinfo=UTC)
HOSTILE = "=cmd|' /C calc'!A0 <img src=x onerror=\"document.title='hit'\"><b>bold</b> \x1b[2J\x9b31m\nnext line"
FINAL = ("Succeeded", "Cancelled", "Failed")


class Recorder:
    """Times are seconds after `start`."""

    def __init__(self, store, start=START):
        self.store = store
        self.start = start
        with store.transaction() as tx:
            server = f"https://{store.cluster[:8]}.example.com"
            tx.run("INSERT INTO clusters VALUES (:cluster, :server) ON CONFLICT DO NOTHING", server=server)

    def time(self, seconds):
        return self.start + timedelta(seconds=seconds)

    def insert(self, table, **values):
        with self.store.engine.begin() as connection:
            connection.execute(table.insert().values(cluster=self.store.cluster, **values))

    def values(self, name, action, at=None, was=None, now=None, **more):
        known = {key: more.pop(key) for key in list(more) if key in schema.transitions.c}
        values = {"kind": "Node", "name": name, "uid": f"uid-{name}", "action": action, "detail": more}
        values |= {"from_state": was, "to_state": now, "actor": "unknown", "actor_kind": "unknown", "reason": ""}
        return values | known | ({} if at is None else {"at": self.time(at)})

    def row(self, *args, **more):
        """Keywords that name no column go into `detail`."""
        self.insert(schema.transitions, **self.values(*args, **more))

    def many(self, number):
        with self.store.transaction() as tx:
            sql = """
                INSERT INTO transitions (at, cluster, kind, name, uid, action, actor, actor_kind, reason, detail)
                SELECT :start + (n / 7) * interval '1 ms', :cluster, 'Node', 'n1', 'uid-n1', 'label', 'bulk', 'rule',
                       n, '{}'
                FROM generate_series(1, :number) n
            """
            tx.run(sql, start=self.start, number=number)

    def node(self, name, *, at=0, group=None, zone="", ready=True, cordoned=False, holds=None, member=None):
        """A node that is there now, and was Ready and schedulable when recording began."""
        first = {"condition/Ready": "True", "version/kubelet": "v1.33.0"}
        self.row(name, "discover", at, now="Ready", facts=first, node_group=group)
        facts = first | {f"annotation/{key}": reason for key, reason in (holds or {}).items()}
        key = {"uid": f"uid-{name}", "name": name}
        state = {"is_ready": ready, "is_cordoned": cordoned, "facts": facts, "batches": {}}
        self.insert(schema.nodes, **key, **state, created_at=self.time(at), labels={names.ZONE: zone} if zone else {})
        if group or member:
            self.insert(schema.members, **key, state={"groups": [group] if group else [], **(member or {})})

    def hold(self, name, holder, at, reason="", action="hold"):
        actor = {"actor": holder, "actor_kind": "holder", "reason": reason} if action == "hold" else {}
        self.row(name, action, at, key=names.DRAIN_PREFIX + holder, holder=holder, **actor)

    def operation(self, name, kind, steps, *, group="", wait=None, costs=(), drained=None, signed=None, **given):
        """`steps` are (phase, time) pairs. `wait` is (reason, message, is_stuck), since the last step.

        `signed` has more columns for its rows. Other keywords are columns of both: actor, reason and rollout_id.
        """
        operation_id, was = uuid4(), None
        who = {"actor": "alice", "reason": "", **given}
        for phase, at in steps:
            values = self.values(name, "phase", at, was, phase, operation_id=operation_id, **who)
            values |= {"detail": {"kind": kind}, "node_group": group or None, "actor_kind": "holder", **(signed or {})}
            self.insert(schema.transitions, **values)
            was = phase
        phase, at = steps[-1]
        self.insert(
            schema.operations,
            **who,
            id=operation_id,
            kind=kind,
            node_name=name,
            node_uid=f"uid-{name}",
            node_group=group,
            phase=phase,
            started_at=self.time(steps[0][1]),
            finished_at=self.time(at) if phase in FINAL else None,
            waiting_for=wait and wait[1],
            waiting_since=wait and self.time(at),
            is_stuck=bool(wait and wait[2]),
            drain_seconds=drained,
            costs=[dict(zip(("workload", "budget", "seconds"), cost, strict=True)) for cost in costs],
            state={"wait": {"reason": wait[0], "message": wait[1]}} if wait else {},
        )
        return operation_id
