"""Checks the server's token, and signs a browser in with a form or with `?token=`."""

import hmac
import re
from typing import Final
from unicodedata import normalize

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from roadtest.ui.server.errors import error_response, is_from_browser
from roadtest.ui.server.viewer.page_request import PageRequest, decoded, local_address

PATH: Final = "/sign-in"
_CHALLENGE: Final = {"WWW-Authenticate": "Bearer"}
_NO_TOKEN: Final = "this server needs its token: send `Authorization: Bearer TOKEN`, or sign in with a browser"


class SignIn:
    """Admits those who have the token. With no token, everyone is admitted."""

    def __init__(self, token: str | None) -> None:
        self._token = token
        self._cookie_value = hmac.new(_comparable(token or ""), b"browser", "sha256").hexdigest()
        """Derived from the token. Cookies ignore ports, so each token also gets a cookie name of its own."""
        self._cookie = f"roadtest_{hmac.new(self._cookie_value.encode(), b'name', 'sha256').hexdigest()[:8]}"

    def routes(self) -> list[Route]:
        return [Route(PATH, self._page, methods=["GET", "POST"])]

    def intercept(self, request: Request) -> Response | None:
        """Returns the sign-in page, a 401 or a redirect if the request may not go on, and otherwise None."""
        if self._token is None or request.scope["path"] == PATH:
            return None
        in_address = _tokens_in_address(request) if request.method == "GET" else []
        if self._is_among(in_address):
            return self._admit(_page_asked_for(request))
        if self._has_cookie(request) or self._is_among(_bearer_tokens(request)):
            return None
        if is_from_browser(request):
            return _form(request, _page_asked_for(request), wrong=bool(in_address))
        return error_response(request, 401, _NO_TOKEN, _CHALLENGE)

    async def _page(self, request: Request) -> Response:
        page = PageRequest(request)
        target = local_address(page.query.get("next") or page.urls.to("/"))
        if self._token is None or self._has_cookie(request):
            return RedirectResponse(target, 303)
        if request.method != "POST":
            return _form(request, target, wrong=False)
        async with request.form(max_files=0, max_fields=5) as form:
            given = str(form.get("token", ""))
        return self._admit(target) if self._is_among([given]) else _form(request, target, wrong=True)

    def _is_among(self, given: list[str]) -> bool:
        return any(hmac.compare_digest(_comparable(each), _comparable(self._token or "")) for each in given)

    def _has_cookie(self, request: Request) -> bool:
        return hmac.compare_digest(_comparable(request.cookies.get(self._cookie, "")), self._cookie_value.encode())

    def _admit(self, target: str) -> Response:
        """Sets the cookie and redirects. `SameSite=Lax` sends it with another site's link, but not with its form."""
        response = RedirectResponse(target, 303, {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"})
        response.set_cookie(self._cookie, self._cookie_value, httponly=True, samesite="lax")
        return response


def _form(request: Request, target: str, *, wrong: bool) -> Response:
    page = PageRequest(request)
    response = page.render("sign_in.html", status=401, action=page.urls.to(PATH, next=target), wrong=wrong)
    response.headers.update({**_CHALLENGE, "Cache-Control": "no-store"})
    return response


def _page_asked_for(request: Request) -> str:
    """Returns the request's address without its token. For a form that was sent, it is the page that held the form."""
    if request.method in ("GET", "HEAD"):
        path, query = request.scope["raw_path"], request.scope["query_string"]
    else:
        path, _, query = re.sub("^https?://[^/]*", "", request.headers.get("referer", "")).encode().partition(b"?")
    kept = b"&".join(pair for pair in query.split(b"&") if decoded(pair.partition(b"=")[0]) != "token")
    return local_address((path + b"?" + kept if kept else path).decode("latin-1"))


def _tokens_in_address(request: Request) -> list[str]:
    """Reads `?token=`. A `+` in it may be a space, as a program writes one, or itself, as a person pastes it."""
    pairs = (pair.partition(b"=") for pair in request.scope["query_string"].split(b"&"))
    values = [value for name, _, value in pairs if name == b"token"][:1]
    return [decoded(each) for value in values for each in (value, value.replace(b"+", b" "))]


def _bearer_tokens(request: Request) -> list[str]:
    """Reads `Authorization: Bearer`. Some clients send a header as Latin-1, some as UTF-8, and some as ASCII only."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    data = token.encode("latin-1")
    return [token, data.decode("utf-8", "replace"), decoded(data)] if scheme.lower() == "bearer" else []


def _comparable(token: str) -> bytes:
    """Drops the spaces around a token, and evens out how its accents were typed."""
    return normalize("NFC", token.strip()).encode("utf-8", "surrogatepass")
