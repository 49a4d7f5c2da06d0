"""Middleware that checks each request's token, host, origin and size, and adds security headers."""

from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roadtest.core.text import Text
from roadtest.suite.spec.agents import is_loopback
from roadtest.ui.server.errors import error_response
from roadtest.ui.server.sign_in import SignIn
from roadtest.ui.server.site import Settings

_READS = ("GET", "HEAD")
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_FOREIGN_HOST = Text(
    "this Host is not served; to serve other names, start with a token",
    "不为此主机名提供服务；如需使用其他主机名，请带令牌启动",
)
_FOREIGN_WRITE = Text("a page of another site may not write here", "其他网站的页面不能向这里写入")


class Protection:
    def __init__(self, app: ASGIApp, settings: Settings, sign_in: SignIn) -> None:
        self._app = RequestBodyLimitMiddleware(app, settings.max_bytes)
        self._settings, self._sign_in = settings, sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if scope["scheme"] == "https":
                    message["headers"] = [
                        (name, value + b"; Secure" if name == b"set-cookie" else value) for name, value in headers.raw
                    ]
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            request = Request(scope)
            if request.headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower() == "https":
                scope["scheme"] = "https"  # for cookies, redirects and the addresses that pages show
            await (self._intercept(request) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        """Returns a response if the request must not reach its route, and otherwise None."""
        token, limit = self._settings.token, self._settings.max_bytes
        if token is None and not _names_loopback(request):
            return error_response(request, 403, _FOREIGN_HOST)
        if request.method not in _READS and _is_from_another_site(request):
            return error_response(request, 403, _FOREIGN_WRITE)
        if (response := self._sign_in.intercept(request)) is not None:
            return response
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > limit:
            too_large = Text(f"a request may hold {limit:,} bytes", f"一个请求最多 {limit:,} 字节")
            return error_response(request, 413, too_large)
        return None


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
