"""The token that every route but the health check needs, and the headers that keep the page to itself."""

import hashlib
import hmac
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nodelife.web.rendering import render

HEALTH_PATH = "/healthz"
METRICS_PATH = "/metrics"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def is_browser(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


class Guard:
    """A browser trades the token in its link for a cookie, so that the URLs people share do not carry it.

    Plain ASGI, because Starlette's `BaseHTTPMiddleware` ends a stream that has failed as if it were complete.
    """

    def __init__(self, app: ASGIApp, token: str, metrics_token: str = "") -> None:
        self._app = app
        self._proof = _hashed(token)
        self._metrics_proof = _hashed(metrics_token or token)
        # Cookies ignore ports, and two pages on one host must not log each other out.
        self._cookie = f"nodelife-{_hashed(self._proof)[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        has_link = _matches(_hashed(request.query_params.get("token", "").strip()), self._proof)
        answer = self._app
        if not (has_link or self._admits(request)):
            answer = _refusal(request)
        elif "token" in request.query_params and is_browser(request):
            answer = RedirectResponse(_without_token(request), 303)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                if has_link:
                    headers.append("Set-Cookie", self._sign_in(request))
            await send(message)

        await answer(scope, receive, send_with_headers)

    def _sign_in(self, request: Request) -> str:
        is_https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))  # a lie only adds safety
        secure = "; Secure" if is_https else ""
        return f"{self._cookie}={self._proof}; HttpOnly; Path=/; SameSite=lax{secure}"

    def _admits(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        sent = _hashed(bearer.strip()) if scheme.lower() == "bearer" else ""
        return (
            request.scope["path"] == HEALTH_PATH
            or _matches(sent, self._proof)
            or _matches(request.cookies.get(self._cookie, ""), self._proof)
            or (request.scope["path"] == METRICS_PATH and _matches(sent, self._metrics_proof))
        )


def _matches(given: str, proof: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), proof.encode())


def _other_parameters(request: Request) -> list[tuple[str, str]]:
    return [(name, value) for name, value in request.query_params.multi_items() if name != "token"]


def _without_token(request: Request) -> str:
    path = quote(request.scope["path"].lstrip("/"))  # two slashes would name another site
    return f"/{path}?{urlencode(_other_parameters(request))}".removesuffix("?")


def _refusal(request: Request) -> Response:
    if is_browser(request):
        response = render(request, "login.html", status=401, kept=_other_parameters(request))
    else:
        response = JSONResponse({"detail": "send the token as `Authorization: Bearer TOKEN`"}, 401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response
