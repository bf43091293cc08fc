"""Templates, and what they can call. Every value is escaped."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import partial
from urllib.parse import quote, unquote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2.runtime import Context

from lifecycle.model.errors import UsageError
from lifecycle.model.text import count, format_rfc3339, printable_lines
from nodelife.history import wording
from nodelife.history.times import last_instant, write_end
from nodelife.history.zones import read_zone

NO_GROUP = "-"  # in a URL; no group can have this name
ZONE_COOKIE = "nodelife-tz"


def zone_of(request: Request) -> tzinfo:
    """The zone in the URL, else the browser's, else UTC."""
    for given in filter(None, (request.query_params.get("tz"), unquote(request.cookies.get(ZONE_COOKIE, "")))):
        with suppress(UsageError):
            return read_zone(given)
    return UTC


def _plain(value: object) -> object:
    """Control characters are spelled out, so that they cannot reorder the page or follow a copy into a terminal."""
    if type(value) is str:
        return printable_lines(value)
    return "" if value is None else value


@jinja2.pass_context
def _clock(context: Context, at: datetime) -> str:
    return at.astimezone(context["tz"]).strftime("%Y-%m-%d %H:%M:%S")


def _workload(described: str | None) -> list[str]:
    """The namespace and the name in "Deployment shop/web". Nothing, if it is not of that form."""
    parts = (described or "").rpartition(" ")[2].split("/")
    return parts if len(parts) == 2 and all(parts) else []


def _age(at: datetime, end: datetime | None = None) -> str:
    return wording.length(((end or datetime.now(UTC)) - at).total_seconds())


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nodelife.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_plain,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    age=_age,
    change=wording.change,
    clock=_clock,
    counted=lambda number, noun: count(number, noun).replace(str(number), f"{number:,}"),
    duration=wording.length,
    last_instant=last_instant,
    number="{:,}".format,
    stamp=format_rfc3339,
    took=wording.took,
    workload=_workload,
)
_templates.globals.update(NO_GROUP=NO_GROUP, status=wording.status, signature=wording.signature, who=wording.who)


def _written(name: str, value: object) -> object:
    """A time in a URL reads back as exactly itself."""
    if not isinstance(value, datetime):
        return value
    return write_end(value) if name == "until" else value.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _link(request: Request, *path: object, **query: object) -> str:
    """A URL of ours that stays in the chosen cluster and zone."""
    given = {"cluster": request.query_params.get("cluster"), "tz": request.query_params.get("tz"), **query}
    parameters = urlencode({name: _written(name, value) for name, value in given.items() if value})
    return f"/{'/'.join(quote(str(part), safe='') for part in path)}?{parameters}".removesuffix("?")


def _here(request: Request, path: str = "", /, **changes: object) -> str:
    """This URL with some parameters changed or, for None, dropped."""
    kept = [item for item in request.query_params.multi_items() if item[0] not in (*changes, "token")]
    parameters = urlencode([(name, _written(name, value)) for name, value in (*kept, *changes.items()) if value])
    own = "/" + quote(request.scope["path"].lstrip("/"))  # two slashes would name another site
    return f"{path or own}?{parameters}"


def render(request: Request, template: str, /, *, status: int = 200, **values: object) -> Response:
    cluster, zone = getattr(request.state, "cluster", ""), zone_of(request)
    page = _templates.get_template(template).render(
        link=partial(_link, request),
        here=partial(_here, request),
        permalink=partial(_here, request, cluster=cluster, tz=str(zone)),
        tz=zone,
        liveness=getattr(request.state, "liveness", None),
        asked=request.query_params,
        section=request.scope["path"].split("/")[1],
        clusters=getattr(request.state, "clusters", []),
        cluster=cluster,
        now=datetime.now(UTC),
        **values,
    )
    return HTMLResponse(page, status)
