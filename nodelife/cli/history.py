"""What the commands that read the history share."""

import sys
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any
from uuid import UUID

from lifecycle.model.text import format_rfc3339
from lifecycle.store.database import Store
from lifecycle.store.history import answers, reading
from nodelife.cli import common
from nodelife.cli.parameters import Option
from nodelife.history import formats
from nodelife.history.tables import Columns


class Listing(StrEnum):
    TABLE = "table"
    JSON = "json"
    JSONL = "jsonl"
    CSV = "csv"


def text_option(name: str, metavar: str, about: str) -> Any:
    return Option(name, metavar=metavar, help=about)


ListAs = Annotated[Listing, Option("--output", "-o", help="How to print.")]
Since = Annotated[str | None, text_option("--since", "TIME", "From this time: 2h, 7d, a date or RFC 3339.")]
Until = Annotated[str | None, text_option("--until", "TIME", "Up to this time. A date includes its whole day.")]
Cluster = Annotated[str | None, text_option("--cluster", "ID", "Only this cluster: its server URL or its UID.")]


def history(cluster: str | None, kubeconfig: str | None, context: str | None) -> Store:
    """Every recorded cluster, unless an option names one."""
    store = Store(common.recorded_history(), "")
    if cluster is None and (kubeconfig or context):
        cluster = _cluster_of(store, kubeconfig, context)
    return store if cluster is None else reading.of_cluster(store, cluster)


def _cluster_of(store: Store, kubeconfig: str | None, context: str | None) -> str:
    """The cluster itself is asked only if the service knows it by another address."""
    from lifecycle.kube import paths
    from lifecycle.model.objects import Object

    api = common.cluster(kubeconfig, context)
    known = [one.cluster for one in reading.clusters(store) if one.server == api.host]
    return known[0] if len(known) == 1 else api.get(paths.of(paths.NAMESPACES, "kube-system"), Object).uid


def warn_if_pruned(store: Store, since: datetime) -> None:
    if (before := answers.pruned_before(store)) and since < before:
        common.say(f"The history before {format_rfc3339(before)} was pruned, so this may be incomplete.", error=True)


def short(operation_id: UUID | None) -> str:
    return str(operation_id or "")[:8]


def with_cluster(store: Store, columns: Columns) -> Columns:
    """Names alone do not tell the nodes of several clusters apart."""
    if store.cluster or len(reading.clusters(store)) < 2:
        return columns
    return {"CLUSTER": lambda record: record.cluster[:8], **columns}


def print_records(output: Listing, kind: type[Any], columns: Columns, pages: formats.Pages) -> bool:
    """Tells whether anything was printed: a table of no rows is left out."""
    match output:
        case Listing.TABLE:
            cells = ([[cell(record) or "" for cell in columns.values()] for record in page] for page in pages)
            return _write(formats.as_table(list(columns), cells))
        case Listing.JSON:
            return _write(formats.as_json(pages))
        case Listing.JSONL:
            return _write(formats.as_json_lines(pages))
        case Listing.CSV:
            return _write(formats.as_csv(kind, pages))


def _write(chunks: Iterable[str]) -> bool:
    has_written = False
    for chunk in chunks:
        encoding = sys.stdout.encoding
        print(chunk.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
        has_written = True
    return has_written
