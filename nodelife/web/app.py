"""The web application: pages, API, metrics and health check."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import Engine
from starlette.exceptions import HTTPException

from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.store.database import Store
from lifecycle.store.history.reading import NotRecordedError
from nodelife.web import api, pages
from nodelife.web.access import HEALTH_PATH, METRICS_PATH, Guard, is_browser
from nodelife.web.metrics import Metrics
from nodelife.web.rendering import render


def create_app(engine: Engine, token: str, metrics_token: str = "") -> FastAPI:
    # The interactive docs are off because they load their scripts from another site.
    app = FastAPI(title="nodelife", version=version("nodelife"), docs_url=None, redoc_url=None)
    app.state.engine = engine
    app.include_router(api.router)
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(packages=[("nodelife.web", "static")]))
    for kind in (NodelifeError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(GZipMiddleware, compresslevel=3)
    app.add_middleware(Guard, token=token, metrics_token=metrics_token)

    @app.get(HEALTH_PATH, include_in_schema=False)
    async def health() -> Response:
        """Says nothing of the database: restarting this process would not bring that back."""
        return PlainTextResponse("ok\n")

    @app.get(METRICS_PATH, include_in_schema=False)
    def metrics() -> Response:
        return Response(generate_latest(Metrics(Store(engine, ""))), media_type=CONTENT_TYPE_LATEST)

    return app


def _explain(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            first = error.errors()[0]
            status, message = 400, f"{first['loc'][-1]}: {first['msg']}"
        case HTTPException():
            status, message = error.status_code, error.detail
        case UsageError():
            status, message = 400, str(error)
        case NotRecordedError():
            status, message = 404, str(error)
        case _:
            status, message = 503, str(error)
    if is_browser(request) and not request.url.path.startswith(api.router.prefix):
        return render(request, "error.html", status=status, message=message)
    return JSONResponse({"detail": message}, status)
