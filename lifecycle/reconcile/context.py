"""What every kind of pass has: its connections, its lease, and writes that each leave exactly one audit row."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta

from lifecycle.kube.errors import ApiError
from lifecycle.model import work
from lifecycle.model.audit import PendingWrite, StoredWrite
from lifecycle.model.objects import Node
from lifecycle.model.provider import Provider
from lifecycle.model.reconcile_state import ReconcileState
from lifecycle.model.text import digest
from lifecycle.model.work import Wakes, WorkLease, owner_of
from lifecycle.reconcile.ports import Ports, Records


class ReconcileContext:
    def __init__(self, ports: Ports, claim: WorkLease, stored: ReconcileState) -> None:
        self.claim, self.stored, self.key = claim, stored, claim.key
        self.cluster, self.state, self.clock = ports.cluster, ports.state, ports.clock
        self.provider_for, self.only_nodes = ports.provider_for, ports.only_nodes
        self._share_of = ports.share_of
        self.owner = owner_of(claim.key)
        self._began = self.clock.monotonic()

    def now(self) -> datetime:
        return self.stored.now + timedelta(seconds=self.clock.monotonic() - self._began)

    def calling(self, callee: work.Callee | Provider) -> AbstractContextManager[None]:
        """Around a call that may hang, and around its pending write."""
        if isinstance(callee, Provider):
            callee = work.machines(f"{callee.name} {digest(repr(callee.spec))}")
        return self._share_of(callee, self.key)

    def read_node(self, name: str, uid: str) -> Node | None:
        """None if it is gone. A new node with its name is a stranger."""
        node = self.cluster.find_node(name)
        return node if node and node.uid == uid else None

    def commit(self) -> AbstractContextManager[tuple[Records, Wakes]]:
        return self.state.commit(self.claim)

    def declare(self, pending: PendingWrite) -> list[StoredWrite]:
        with self.commit() as (tx, _):
            return tx.declare(self.owner, [pending])

    @contextmanager
    def settling(self, declared: list[StoredWrite]) -> Iterator[None]:
        """Around one outside write. If no answer tells whether it happened, the next pass finds out by looking."""
        try:
            yield
        except ApiError as error:
            if error.code < 500:
                self.settle([], declared)
            raise
        self.settle(declared, [])

    def settle(self, happened: list[StoredWrite], failed: list[StoredWrite]) -> None:
        if happened or failed:
            with self.state.statements() as tx:
                tx.settle(happened, failed)
