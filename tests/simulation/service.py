"""The watcher and two workers: the shipped passes and recording, with what can go wrong around them."""

from contextlib import nullcontext
from typing import NamedTuple

from lifecycle.model import work
from lifecycle.model.errors import NodelifeError
from lifecycle.model.groups import read_fleet
from lifecycle.reconcile.kinds import reconcile
from lifecycle.reconcile.ports import Ports
from lifecycle.reconcile.record_nodes import NodeRecorder
from lifecycle.reconcile.record_pods import record_pods
from lifecycle.rules import wakes
from tests.simulation.api import Api
from tests.simulation.database import DATABASE_ID, Database
from tests.simulation.work_queue import LEASE_SECONDS, WorkQueue

WORKERS, CALL_SECONDS, WATCH_SECONDS = 2, 0.004, 0.01
BLIND_AFTER_SECONDS = 6  # the lease of a stream


class Crash(BaseException):
    """The worker was killed. Nothing in the product may catch that."""


class Batch(NamedTuple):
    tx: Database
    wakes: work.Wakes
    is_first_look: bool = False
    flag: str = ""


class Service:
    def __init__(self, world):
        self.world, self.timeline, self.cluster, self.api = world, world.timeline, world.cluster, Api(world)
        self.running = []  # each pass under way with its start, the innermost last
        self.passes, self.databases, self.mishaps = 0, 0, {}
        self.turns, self.has_frozen, self.started_at = 0, False, 0
        self.deaf_since, self.deaf_until, self.events, self.budgets_seen = 0, 0, [], {}
        self.cluster.listeners.append(self._hear)

    def start(self):
        """With a new database."""
        self.databases, self.started_at = self.databases + 1, self.timeline.seconds
        self.queue = WorkQueue(self.timeline, self._work_on)
        self.database = Database(self.timeline, self.queue)
        self.database.on_save = self.world.invariants.on_operation
        self.ports = Ports(
            self.api,
            self.database,
            self.world.machines.provider_for,
            self.timeline,
            DATABASE_ID,
            lambda *_: nullcontext(),
        )
        listed = [("nodes", node, False) for node in self.cluster.nodes.values()]
        self.events, self.deaf_until = [], 0
        self._record(listed + [("policies", one, False) for one in (self.cluster.fleet, *self.cluster.groups.values())])

    # The workers.

    def _work_on(self, key):
        queue = self.queue
        if len(self.running) >= WORKERS:
            self.timeline.after(0.05, self._work_on, key)
        elif claim := queue.claim(key):
            self.passes += 1
            self.running.append((claim, self.timeline.seconds, queue))
            self.world.invariants.on_pass()
            try:
                queue.finish(claim, reconcile(self.ports, claim))
            except Crash:
                self.timeline.after(LEASE_SECONDS, queue.expire, claim)
            except NodelifeError as error:
                self.timeline.tell(f"the pass of {key.name} fails: {error}")
                queue.fail(claim)
            finally:
                self.running.pop()

    @property
    def pass_began(self):
        return self.running[-1][1]

    @property
    def has_lost_its_lease(self):
        claim, _, queue = self.running[-1]
        return not queue.holds(claim)

    def yield_turn(self):
        """Called before and after each outside write."""
        if not self.running:
            return
        claim, _, queue = self.running[-1]
        self.turns += 1
        mishap = self.mishaps.pop(self.turns, None)
        if mishap:
            self.timeline.tell(f"the worker on {claim.key.name} {mishap}")
        if mishap == "freezes":
            self.has_frozen = True
            self.timeline.after(LEASE_SECONDS, queue.expire, claim)
        self.timeline.run({"freezes": LEASE_SECONDS + 1, "is slow": 3}.get(mishap, CALL_SECONDS))
        if mishap == "crashes" or queue is not self.queue:
            raise Crash

    # The watcher.

    def stall(self, seconds):
        if self.deaf_until <= self.timeline.seconds:
            self.deaf_since = self.timeline.seconds
        self.deaf_until = max(self.deaf_until, self.timeline.seconds + seconds)
        self.timeline.after(BLIND_AFTER_SECONDS, self._go_blind)
        self.timeline.after(seconds, self._watch)

    def _go_blind(self):
        if self.timeline.seconds < self.deaf_until:
            self.database.seeing_since = None

    def _hear(self, *event):
        if not self.events and self.databases:
            self.timeline.after(WATCH_SECONDS, self._watch)
        self.events.append(event)

    def _watch(self):
        if self.timeline.seconds < self.deaf_until:
            return
        self.database.seeing_since = self.database.seeing_since or self.timeline.now()
        events, self.events = self.events, []
        self._record(events)

    def _record(self, events):
        batch = Batch(self.database, work.Wakes())
        if nodes := [(node, is_deleted) for stream, node, is_deleted in events if stream == "nodes"]:
            recorder = NodeRecorder(batch, {node.uid for node, _ in nodes})
            for node, is_deleted in nodes:
                (recorder.see_deleted if is_deleted else recorder.see)(node)
            recorder.store()
        record_pods(batch, [(pod, is_deleted) for stream, pod, is_deleted in events if stream == "pods"])
        for stream, found, is_deleted in events:
            if stream == "budgets":
                wakes.for_budget(batch.wakes, self.budgets_seen, found, is_deleted=is_deleted)
            elif stream == "policies":
                self._copy(batch.wakes, found, is_deleted)
        self.queue.wake(batch.wakes)

    def _copy(self, due, resource, is_deleted):
        def request(one):
            return one and (one.uid, one.spec, one.annotations)

        database, name = self.database, resource.name
        if resource.uid == "fleet":
            before, database.fleet = database.fleet.resource, read_fleet(resource)
            wakes.for_fleet(due, database.group_copies, is_new_request=request(before) != request(resource))
            return
        before = database.group_copies.pop(name, None)
        if not is_deleted:
            database.group_copies[name] = self.api.read_group(resource)
        wakes.for_group(
            due, name, is_new_request=is_deleted or request(before and before.resource) != request(resource)
        )
