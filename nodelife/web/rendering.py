"""Templates, and what they can call. Every value is escaped."""

from datetime import UTC, datetime
from functools import partial
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from lifecycle.model.text import count, format_rfc3339, printable
from nodelife.history import wording

NO_GROUP = "-"  # in a URL; no group can have this name


def _plain(value: object) -> object:
    """Control characters are spelled out, so that they cannot reorder the page or follow a copy into a terminal."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(printable, value.split("\n")))
    return "" if value is None else value


def _clock(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")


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
    number="{:,}".format,
    stamp=format_rfc3339,
    took=wording.took,
)
_templates.globals.update(NO_GROUP=NO_GROUP, status=wording.status, who=wording.who)


def _link(request: Request, *path: object, **query: object) -> str:
    """A URL of ours that stays in the chosen cluster."""
    given = {"cluster": request.query_params.get("cluster"), **query}
    parameters = urlencode({name: value for name, value in given.items() if value})
    return f"/{'/'.join(quote(str(part), safe='') for part in path)}?{parameters}".removesuffix("?")


def _here(request: Request, path: str = "", /, **changes: object) -> str:
    """This URL with some parameters changed or, for None, dropped."""
    kept = [item for item in request.query_params.multi_items() if item[0] not in (*changes, "token")]
    parameters = urlencode([(name, value) for name, value in (*kept, *changes.items()) if value])
    return f"{path}?{parameters}"


def render(request: Request, template: str, /, *, status: int = 200, **values: object) -> Response:
    page = _templates.get_template(template).render(
        link=partial(_link, request),
        here=partial(_here, request),
        asked=request.query_params,
        section=request.scope["path"].split("/")[1],
        clusters=getattr(request.state, "clusters", []),
        cluster=getattr(request.state, "cluster", ""),
        now=datetime.now(UTC),
        **values,
    )
    return HTMLResponse(page, status)
