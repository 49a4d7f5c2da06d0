"""Reads a request for a viewer page, builds links, and renders the page or an error."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_args
from urllib.parse import quote, unquote_to_bytes, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from roadtest.core.errors import InputError, suggest
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Trial
from roadtest.store import Store
from roadtest.store.database import StoreError
from roadtest.ui.report.html import Links, environment
from roadtest.ui.report.view import run_path, trial_path
from roadtest.ui.server.site import Site
from roadtest.ui.server.viewer.background import ReportCache

Choice = TypeVar("Choice", bound=str)
Found = TypeVar("Found")
Page = Callable[["PageRequest"], Response]

_LANGS: tuple[Lang, ...] = get_args(Lang)
_MAX_NUMBER = 10**9
_ERROR_TITLES = {
    400: Text("That cannot be done as asked", "无法按此请求处理"),
    404: Text("Not found", "没有找到"),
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


def read_query(raw: bytes) -> dict[str, str]:
    pairs = (pair.partition(b"=") for pair in raw.replace(b"+", b" ").split(b"&") if pair)
    return {decoded(name): decoded(value) for name, _, value in pairs}


class NotFound(InputError):
    pass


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

    def __init__(self, http_request: Request, cache: ReportCache, form: FormData) -> None:
        self.http_request, self.cache, self.form = http_request, cache, form
        self.site: Site = http_request.app.state.site
        self.store: Store = self.site.store
        self.query = read_query(http_request.scope["query_string"])
        chosen = next((lang for lang in _LANGS if lang == self.query.get("lang")), None)
        self.lang = chosen or self.site.settings.lang
        self.urls = Urls(http_request.scope["raw_path"].decode("latin-1"), self.query, chosen)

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
            raise InputError(f"the URL lacks the parameter `{name}`")
        return self.query[name]

    def choice(self, name: str, choices: Collection[Choice]) -> Choice | None:
        """Reads an optional parameter that must be one of `choices`."""
        given = self.query.get(name)
        found = next((each for each in choices if each == given), None)
        if given and found is None:
            raise InputError(f"`{name}` cannot be {given[:80]!r}{suggest(given[:80], choices)}")
        return found

    def number(self, name: str, least: int) -> int:
        """Reads a whole number from the query or the form. It defaults to `least`."""
        given = self.query.get(name) or self.field(name) or str(least)
        if not (given.isascii() and given.isdecimal() and len(given) <= 10 and least <= int(given) <= _MAX_NUMBER):
            raise InputError(f"`{name}` must be a whole number from {least} to {_MAX_NUMBER:,}, not {given[:80]!r}")
        return int(given)

    def field(self, name: str) -> str:
        return value if isinstance(value := self.form.get(name), str) else ""

    def render(self, template: str, *, status: int = 200, **values: Any) -> Response:
        page = environment(self.lang, __package__).get_template(template)
        headers = {"Cache-Control": "no-cache"}
        return HTMLResponse(page.render(urls=self.urls, **values), status, headers)

    def redirect(self, address: str) -> Response:
        return RedirectResponse(address, 303)


def endpoint(page: Page, cache: ReportCache) -> Callable[[Request], Awaitable[Response]]:
    """Adapts a page function to a Starlette endpoint."""

    async def respond(http_request: Request) -> Response:
        if http_request.method != "POST":
            return await run_in_threadpool(_respond, page, PageRequest(http_request, cache, FormData()))
        async with http_request.form(max_files=1, max_fields=20) as form:
            return await run_in_threadpool(_respond, page, PageRequest(http_request, cache, form))

    return respond


def no_such_page(request: PageRequest) -> Response:
    raise NotFound("there is no page at this address")


def download(text: str, name: str, kind: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text.encode("utf-8", "backslashreplace"), headers=headers, media_type=f"{kind}; charset=utf-8")


def _respond(page: Page, request: PageRequest) -> Response:
    """Renders a page, or an error page if the request is invalid."""
    try:
        return page(request)
    except InputError as error:
        status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, StoreError) else 400
        run = vars(request).get("run")
        if request.http_request.method == "POST":  # the language link must lead to a page that accepts GET
            request.urls = Urls(request.urls.run(run).partition("?")[0] if run else "/", {}, request.urls.lang)
        problems = [str(each) for each in error.problems]
        return request.render("error.html", status=status, title=_ERROR_TITLES[status], problems=problems, run=run)


def _or_not_found(find: Callable[[], Found]) -> Found:
    try:
        return find()
    except StoreError:
        raise
    except InputError as error:
        raise NotFound(*error.problems) from None
