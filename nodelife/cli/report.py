"""`nodelife report`."""

from datetime import UTC, datetime
from typing import Annotated

from lifecycle.model.errors import UsageError
from lifecycle.model.text import format_rfc3339
from lifecycle.store.history import reports
from lifecycle.store.history.reports import Topic
from nodelife.cli.common import Context, Kubeconfig, print_json, say
from nodelife.cli.history import (
    Cluster,
    ListAs,
    Listing,
    Since,
    Until,
    history,
    print_records,
    warn_if_pruned,
    with_cluster,
)
from nodelife.cli.parameters import Argument, Option
from nodelife.history.tables import REPORTS
from nodelife.history.times import read_month

TABLE_ROWS = 20


def report(
    topic: Annotated[Topic | None, Argument(help="One report. By default, all.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int | None, Option(min=0, metavar="N", help=f"Only the worst N; 0 for all. A table has {TABLE_ROWS}.")
    ] = None,
    output: ListAs = Listing.TABLE,
    cluster: Cluster = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what cost the most drain time, how long operations took, and which nodes flap. By default, this month."""
    if topic is None and output in (Listing.CSV, Listing.JSONL):
        raise UsageError(f"{output} holds one report; name it, as in `nodelife report budgets -o {output}`")
    period = read_month(since, until, datetime.now(UTC))
    store = history(cluster, kubeconfig, context)
    if topic in (None, Topic.FLAPS):  # the others read `operations`, which is never pruned
        warn_if_pruned(store, period.start)
    if limit is None:
        limit = TABLE_ROWS if output is Listing.TABLE else 0
    if output is Listing.TABLE:
        say(f"From {format_rfc3339(period.start)} to {format_rfc3339(period.end)}")

    shown = {}
    for one in [topic] if topic else list(Topic):
        found = reports.report(store, one, *period)
        shown[one] = found[: limit or None]
        title, columns = REPORTS[one]
        if output is Listing.TABLE:
            say(f"\n{title}{'' if found else ': none'}")
        if topic or output is Listing.TABLE:
            print_records(output, reports.SOURCES[one].kind, with_cluster(store, columns), [shown[one]])
        if len(shown[one]) < len(found):
            say(f"Only the worst {limit} of {len(found)} {one}. --limit 0 prints all.", error=True)
    if topic is None and output is Listing.JSON:
        print_json(shown)
