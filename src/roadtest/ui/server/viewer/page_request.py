"""Reads a request for a viewer page, builds links, and renders the page or an error."""

import string
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_args
from urllib.parse import quote, unquote_to_bytes, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from roadtest.core.errors import InputError, suggest_text
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Trial
from roadtest.store import Store
from roadtest.store.database import StoreError
from roadtest.ui.report.html import Links, environment
from roadtest.ui.report.view import run_path, trial_path
from roadtest.ui.server.site import Site
from roadtest.ui.server.viewer.background import ReportCache
from roadtest.ui.server.viewer.search import Search

Choice = TypeVar("Choice", bound=str)
Found = TypeVar("Found")
Page = Callable[["PageRequest"], Response]

_LANGS: tuple[Lang, ...] = get_args(Lang)
_MAX_NUMBER = 10**9
_ERROR_TITLES = {
    400: Text("That cannot be done as asked", "无法按此请求处理"),
    403: Text("Not allowed", "不允许此请求"),
    404: Text("Not found", "没有找到"),
    500: Text("Something went wrong", "出错了"),
    503: Text("The store cannot be reached", "无法访问存储"),
}


Value = str | int | None


@dataclass(frozen=True, slots=True)
class Urls:
    """Builds the viewer's URLs. Any text survives the round trip, including lone surrogates."""

    path: str
    query: dict[str, str]
    """The current page's query parameters."""
    lang: Lang | None
    """The language that the visitor chose, which every link keeps."""

    def to(self, path: str, /, **query: Value) -> str:
        pairs = {name: value for name, value in {"lang": self.lang, **query}.items() if value is not None}
        return f"{path}?{urlencode(pairs, errors='surrogatepass', quote_via=quote)}" if pairs else path

    def here(self, **changes: Value) -> str:
        """Returns the current page's URL with some parameters changed. None removes a parameter."""
        return self.to(self.path, **{**self.query, **changes})

    def run(self, run: Run, page: str = "", /, **query: Value) -> str:
        return self.to(run_path(run.id) + (page and f"/{page}"), **query)

    def trial(self, run: Run, trial: str, /, **query: Value) -> str:
        if trial in ("", ".", ".."):  # a browser resolves these, however they are escaped
            return self.to(trial_path(run.id, ""), id=trial, **query)
        return self.to(trial_path(run.id, trial), **query)

    def traces(self, base: Run, candidate: Run, /, **query: Value) -> str:
        return self.to("/compare/traces", base=base.id, candidate=candidate.id, **query)

    def links(self, run: Run) -> Links:
        return Links(lambda id: self.trial(run, id), lambda task: self.run(run, task=task) + "#trials", to_calls=True)


def decoded(raw: bytes) -> str:
    """Decodes a percent-encoded part of a URL."""
    data = unquote_to_bytes(raw)
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return data.decode("utf-8", "replace")


def local_address(address: str) -> str:
    """Returns an address that is sure to stay on this site. A browser reads `//host` and `/\\host` as another site."""
    escaped = quote(address, safe=string.punctuation.replace("\\", ""), errors="surrogatepass")
    return "/" + escaped.lstrip("/") if escaped.startswith("/") else "/"


def read_query(raw: bytes) -> dict[str, str]:
    pairs = (pair.partition(b"=") for pair in raw.replace(b"+", b" ").split(b"&") if pair)
    return {decoded(name): decoded(value) for name, _, value in pairs}


class NotFound(InputError):
    pass


class BadParameter(InputError):
    """Some query parameters cannot be used. The page is shown without them, under this message."""

    def __init__(self, message: Text, *names: str) -> None:
        super().__init__(message)
        self.names = names


@dataclass(frozen=True, slots=True)
class Paging:
    number: int
    size: int
    total: int

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size

    @property
    def last(self) -> int:
        return max(-(-self.total // self.size), 1)


class PageRequest:
    """One request for a page, with its parameters and the resources that a page needs."""

    def __init__(self, http_request: Request, form: FormData | None = None) -> None:
        self.http_request, self.form = http_request, form or FormData()
        self.cache: ReportCache = http_request.app.state.cache
        self.search: Search = http_request.app.state.search
        self.site: Site = http_request.app.state.site
        self.store: Store = self.site.store
        self.query = read_query(http_request.scope["query_string"])
        self.query.pop("token", None)  # so that no link repeats it
        self.ignored: list[Text] = []
        """Why some query parameters were ignored."""
        chosen = next((lang for lang in _LANGS if lang == self.query.get("lang")), None)
        self.lang = chosen or self.site.settings.lang
        self.urls = Urls(local_address(http_request.scope["raw_path"].decode("latin-1")), self.query, chosen)

    @cached_property
    def run(self) -> Run:
        """The run that the path names."""
        return self.find(self.http_request.path_params["run"])

    def find(self, reference: str) -> Run:
        return _or_not_found(lambda: self.store.find(reference))

    def trial(self, run: Run, reference: str) -> Trial:
        return _or_not_found(lambda: self.store.trial(run, reference))

    @property
    def path_trial(self) -> str:
        """The trial id in the path, or else in the `id` parameter."""
        return decoded(self.http_request.scope["raw_path"].partition(b"/trials/")[2]) or self.query.get("id", "")

    def required(self, name: str) -> str:
        if name not in self.query:
            raise InputError(Text(f"the URL lacks the parameter `{name}`", f"地址中缺少参数 `{name}`"))
        return self.query[name]

    def choice(self, name: str, choices: Collection[Choice]) -> Choice | None:
        """Reads an optional parameter that must be one of `choices`."""
        given = self.query.get(name)
        found = next((each for each in choices if each == given), None)
        if given and found is None:
            message = Text(f"`{name}` cannot be {given[:80]!r}", f"`{name}` 不能是 {given[:80]!r}")
            raise BadParameter(message + suggest_text(given[:80], choices), name)
        return found

    def number(self, name: str, least: int) -> int:
        """Reads a whole number from the query or the form. It defaults to `least`."""
        given = self.query.get(name) or self.field(name) or str(least)
        if not (given.isascii() and given.isdecimal() and len(given) <= 10 and least <= int(given) <= _MAX_NUMBER):
            message = Text(
                f"`{name}` must be a whole number from {least} to {_MAX_NUMBER:,}, not {given[:80]!r}",
                f"`{name}` 必须是 {least} 到 {_MAX_NUMBER:,} 之间的整数，不能是 {given[:80]!r}",
            )
            raise BadParameter(message, name)
        return int(given)

    def field(self, name: str) -> str:
        return value if isinstance(value := self.form.get(name), str) else ""

    def render(self, template: str, *, status: int = 200, **values: Any) -> Response:
        page = environment(self.lang, __package__).get_template(template)
        headers = {"Cache-Control": "no-cache"}
        status = 400 if self.ignored and status == 200 else status
        return HTMLResponse(page.render(urls=self.urls, ignored=self.ignored, **values), status, headers)

    def error_page(self, status: int, problems: Sequence[Text]) -> Response:
        run, self.ignored = vars(self).get("run"), []
        if self.http_request.method not in ("GET", "HEAD"):  # the language link must lead to a page that accepts GET
            self.urls = Urls(run_path(run.id) if run else "/", {}, self.urls.lang)
        title = _ERROR_TITLES.get(status, _ERROR_TITLES[400])
        return self.render("error.html", status=status, title=title, problems=problems, run=run)

    def redirect(self, address: str) -> Response:
        return RedirectResponse(address, 303)


def endpoint(page: Page) -> Callable[[Request], Awaitable[Response]]:
    """Adapts a page function to a Starlette endpoint."""

    async def respond(http_request: Request) -> Response:
        if http_request.method != "POST":
            return await run_in_threadpool(_respond, page, PageRequest(http_request))
        async with http_request.form(max_files=1, max_fields=20) as form:
            return await run_in_threadpool(_respond, page, PageRequest(http_request, form))

    return respond


def download(text: str, name: str, kind: str) -> Response:
    """Sends text as a file. The name may be any text: it is percent-encoded, as RFC 6266 has it."""
    encoded = quote(name.replace("/", "_").replace("\\", "_"), safe="", errors="replace")
    parameter = f'filename="{name}"' if encoded == name else f"filename*=utf-8''{encoded}"
    headers = {"Content-Disposition": f"attachment; {parameter}"}
    return Response(text.encode("utf-8", "backslashreplace"), headers=headers, media_type=f"{kind}; charset=utf-8")


def _respond(page: Page, request: PageRequest) -> Response:
    """Renders a page, or an error page if the request is invalid."""
    try:
        response = page(request)
    except BadParameter as error:
        if request.http_request.method == "POST" or not request.query.keys() & error.names:
            return request.error_page(400, [error.text])
        request.ignored.append(error.text)
        for name in error.names:
            request.query.pop(name, None)
        return _respond(page, request)
    except InputError as error:
        status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, StoreError) else 400
        return request.error_page(status, [*request.ignored, *(each.text for each in error.problems)])
    if request.ignored and not isinstance(response, HTMLResponse):  # a download has no place for the message
        return request.error_page(400, request.ignored)
    return response


def _or_not_found(find: Callable[[], Found]) -> Found:
    try:
        return find()
    except StoreError:
        raise
    except InputError as error:
        raise NotFound(*error.problems) from None
