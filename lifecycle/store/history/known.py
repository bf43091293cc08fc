"""The names that the audit trail holds, in any cluster, to suggest in place of one that it does not."""

from typing import NamedTuple

from lifecycle.store.database import Store
from lifecycle.store.history import search
from lifecycle.store.history.reading import fetch

EACH_SIDE = 500


class Names(NamedTuple):
    """The first column of an index, and what a row must be to count."""

    column: str
    condition: str = "true"


NODES = Names("name", "kind IN ('Node', 'Hypervisor')")
GROUPS, ACTORS, USERS = Names("node_group"), Names("actor"), Names("username")
NAMESPACES = Names(search.NAMESPACE, search.OF_A_POD)
WORKLOADS, BUDGETS = Names(search.WORKLOAD), Names(search.BUDGET)


def around(store: Store, names: Names, given: str) -> list[str]:
    """Those next to it in the alphabet. Each is one step in an index, however many rows it has."""

    def step(comparison: str, way: str) -> str:
        return f"""(SELECT {names.column} FROM transitions WHERE {names.column} {comparison} AND {names.condition}
                    ORDER BY 1 {way} LIMIT 1)"""

    sql = f"""
        WITH RECURSIVE above (seen) AS (
            SELECT {step(">= :given", "ASC")} UNION ALL SELECT {step("> seen", "ASC")} FROM above WHERE seen <> ''
        ), below (seen) AS (
            SELECT {step("< :given", "DESC")} UNION ALL SELECT {step("< seen", "DESC")} FROM below WHERE seen <> ''
        )
        (SELECT seen FROM above WHERE seen <> '' LIMIT {EACH_SIDE})
        UNION ALL (SELECT seen FROM below WHERE seen <> '' LIMIT {EACH_SIDE})
    """
    if names == NODES:  # so that a slip in the first letters finds a node of a large cluster too
        sql += "UNION ALL SELECT name FROM nodes"
    return fetch(store, str, sql, given=given)
