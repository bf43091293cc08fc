"""`nodelife audit`."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Annotated

from lifecycle.model.errors import DatabaseError
from lifecycle.model.text import count, format_rfc3339, printable
from lifecycle.model.work import NODE
from lifecycle.store.database import Store
from lifecycle.store.history import follow as following
from lifecycle.store.history import search
from lifecycle.store.history.search import Row, Where
from nodelife.cli.common import Context, Kubeconfig, say
from nodelife.cli.history import (
    Cluster,
    ListAs,
    Listing,
    Since,
    Until,
    history,
    print_records,
    short,
    text_option,
    warn_if_pruned,
    with_cluster,
)
from nodelife.cli.parameters import Option
from nodelife.history.filters import read_filter
from nodelife.history.hints import hints
from nodelife.history.tables import Columns
from nodelife.history.times import last_instant
from nodelife.history.wording import change, signature

TABLE_ROWS = 200
POLL_SECONDS = 0.25
LONGEST_COMMIT = timedelta(seconds=30)

ROW_COLUMNS: Columns = {
    "TIME": lambda row: format_rfc3339(row.at),
    "OBJECT": lambda row: row.name if row.kind == NODE else f"{row.kind.lower()}/{row.name}",
    "ACTION": lambda row: row.action,
    "CHANGE": change,
    "ACTOR": lambda row: row.actor,
    "USER": lambda row: signature(row.actor_kind, row.username, row.is_verified),
    "OPERATION": lambda row: short(row.operation_id),
    "REASON": lambda row: row.reason,
}

Limit = Annotated[
    int | None,
    Option(min=0, max=10**12, metavar="N", help=f"Only the newest N rows; 0 for all. A table has {TABLE_ROWS}."),
]


def audit(
    node: Annotated[list[str] | None, text_option("--node", "NAME", "Only this node. May be repeated.")] = None,
    group: Annotated[str | None, text_option("--group", "NAME", "Only this NodeGroup and its nodes.")] = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", metavar="NS", help="Only this namespace's pods.")
    ] = None,
    workload: Annotated[str | None, text_option("--workload", "NS/NAME", "Only this workload's pods.")] = None,
    pod: Annotated[str | None, text_option("--pod", "[NS/]NAME", "Only this pod, or those that start so.")] = None,
    budget: Annotated[str | None, text_option("--budget", "NS/NAME", "Only evictions under this budget.")] = None,
    operation: Annotated[str | None, text_option("--operation", "ID", "Only this operation; a prefix will do.")] = None,
    rollout: Annotated[str | None, text_option("--rollout", "ID", "Only this rollout; a prefix will do.")] = None,
    action: Annotated[list[str] | None, text_option("--action", "ACTION", "Such as evict. May be repeated.")] = None,
    actor: Annotated[str | None, text_option("--actor", "NAME", "Only this holder, rule or field manager.")] = None,
    user: Annotated[str | None, text_option("--user", "NAME", "Only what this user signed for.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing new rows.")] = False,
    output: ListAs = Listing.TABLE,
    cluster: Cluster = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the history, oldest first. Needs only the database."""
    store = history(cluster, kubeconfig, context)
    wanted = read_filter(
        store,
        nodes=node or (),
        group=group,
        namespace=namespace,
        workload=workload,
        pod=pod,
        budget=budget,
        rollout=rollout,
        operation=operation,
        actions=action or (),
        actor=actor,
        user=user,
        since=since,
        until=until,
    )
    if earliest := wanted.since or wanted.until:
        start = format_rfc3339(wanted.since) if wanted.since else "the start of the history"
        end = format_rfc3339(last_instant(wanted.until)) if wanted.until else "now"
        say(f"Searching from {start} to {end} (UTC).", error=True)
        warn_if_pruned(store, earliest)
    if limit is None:
        limit = TABLE_ROWS if output is Listing.TABLE else 0
    if follow and output is Listing.JSON:  # an array that never ends is of no use to its reader
        output = Listing.JSONL

    position = following.present(store) if follow else None
    past = following.up_to(wanted.where(), position) if position else wanted.where()
    past, is_cut = search.last(store, past, limit) if limit else (past, False)
    notice = f"Only the newest {count(limit, 'row')} of the history; there are more. --limit 0 prints all."
    pages = search.pages(store, past)
    first = next(pages, [])
    pages = chain([first], pages)
    mistyped = hints(store, wanted, has_rows=bool(first))
    for hint in mistyped:
        say(printable(hint.message), error=True)
    if position:
        pages = chain(pages, _news(store, wanted.where(), position, wanted.until))
        if is_cut:
            say(notice, error=True)
    if not print_records(output, Row, with_cluster(store, ROW_COLUMNS), pages):
        if not mistyped:
            say("No rows match.", error=True)
    elif is_cut and not follow:
        say(notice, error=True)


def _news(store: Store, where: Where, position: following.Position, until: datetime | None) -> Iterator[list[Row]]:
    """Outlasts a restart of the database, with no row lost or repeated."""
    end, rest, is_away = position, where, False
    while True:
        try:
            for page in following.between(store, rest, position, end):
                yield page
                rest = where.also("id > :printed", printed=max(row.id for row in page))
            position, rest = end, where
            if until and datetime.now(UTC) - LONGEST_COMMIT > until:
                return
            time.sleep(POLL_SECONDS)
            end, is_away = following.present(store, position), False
        except DatabaseError as error:
            if not is_away:
                say(f"Still trying: {error}", error=True)
            is_away = True
            time.sleep(1)
