"""Middleware that checks each request's token, host, origin and size, and adds security headers."""

import hmac
from html import escape
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roadtest.suite.spec.agents import is_loopback
from roadtest.ui.server.errors import error_response
from roadtest.ui.server.site import Settings

_READS = ("GET", "HEAD")
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_NO_TOKEN = "this server needs its token: send `Authorization: Bearer TOKEN`, or open a page once with ?token=TOKEN"


class Protection:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = RequestBodyLimitMiddleware(app, settings.max_bytes)
        self._settings = settings
        self._cookie_value = hmac.new((settings.token or "").encode(), b"browser", "sha256").hexdigest()
        """Derived from the token. Cookies ignore ports, so each token also gets a cookie name of its own."""
        self._cookie = f"roadtest_{hmac.new(self._cookie_value.encode(), b'name', 'sha256').hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """Returns a response if the request must not reach its route, and otherwise None."""
        token, limit = self._settings.token, self._settings.max_bytes
        if token is None and not _names_loopback(request):
            return error_response(request, 403, "this Host is not served; to serve other names, start with a token")
        if request.method not in _READS and _is_from_another_site(request):
            return error_response(request, 403, "a page of another site may not write here")
        if token is not None:
            if request.method == "GET" and _same(request.query_params.get("token"), token):
                return self._sign_in(request)
            if not (_same(_bearer(request), token) or _same(request.cookies.get(self._cookie), self._cookie_value)):
                return error_response(request, 401, _NO_TOKEN, {"WWW-Authenticate": "Bearer"})
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > limit:
            return error_response(request, 413, f"a request may hold {limit:,} bytes")
        return None

    def _sign_in(self, request: Request) -> Response:
        """Sets the sign-in cookie, and redirects to the same page without the token in its URL."""
        query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        target = "/" + quote(request.scope["path"].lstrip("/")) + (f"?{query}" if query else "")
        response: Response = RedirectResponse(target, 303)
        if request.headers.get("sec-fetch-site") == "cross-site":  # a redirect would go without the strict cookie
            response = HTMLResponse(f'<!doctype html><meta http-equiv="refresh" content="0; url={escape(target)}">')
        secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        response.set_cookie(self._cookie, self._cookie_value, httponly=True, samesite="strict", secure=secure)
        response.headers.update({"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"})
        return response


def _names_loopback(request: Request) -> bool:
    """Whether the Host header names this machine. Any other name may be a DNS rebinding attack."""
    try:
        parts = urlsplit(f"//{request.headers.get('host', '')}")
    except ValueError:
        return False
    return is_loopback(parts.hostname) and parts.username is None


def _is_from_another_site(request: Request) -> bool:
    """Whether a browser sent the request from another site's page.

    `Sec-Fetch-Site` is preferred to `Origin`, because a proxy may have rewritten the Host header.
    """
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    own = headers.get("host", "").lower()
    return any(origin.lower() not in (f"http://{own}", f"https://{own}") for origin in headers.getlist("origin"))


def _bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _same(given: str | None, secret: str) -> bool:
    return given is not None and hmac.compare_digest(given.encode("utf-8", "replace"), secret.encode())
