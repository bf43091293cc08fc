"""The earlier row that says who asked for what a row reports."""

from lifecycle.model.audit import Action
from lifecycle.store.database import Store
from lifecycle.store.history import search
from lifecycle.store.history.search import Row, Where


def start_of(store: Store, row: Row) -> Row | None:
    """The first row of its operation, or else of its rollout."""
    first = Where().also("from_state IS NULL")
    if row.operation_id:
        return _last(store, first.also("operation_id = :id", id=row.operation_id), Action.PHASE)
    return _last(store, first.also("rollout_id = :id", id=row.rollout_id), Action.ROLLOUT) if row.rollout_id else None


def last_change(store: Store, row: Row, annotation: str) -> Row | None:
    """The change of one annotation on the row's object that came last before it."""
    sql = "name = :name AND uid = :uid AND at <= :at AND detail ->> 'key' = :key"
    return _last(store, Where().also(sql, name=row.name, uid=row.uid, at=row.at, key=annotation), Action.ANNOTATION)


def _last(store: Store, where: Where, action: Action) -> Row | None:
    return next(iter(search.newest(store, where.also("action = :action", action=action.value), 1)), None)
