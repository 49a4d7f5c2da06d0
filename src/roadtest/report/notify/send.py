"""Sending. A webhook's URL is a credential, so no warning holds any part of it."""

import re
import time
from urllib.error import HTTPError, URLError
from urllib.parse import unquote
from urllib.request import HTTPRedirectHandler, Request, build_opener

from roadtest.analysis.results import Report
from roadtest.core.errors import InputError
from roadtest.core.escape import one_line
from roadtest.core.text import Text, verbatim
from roadtest.host.secrets import Scrubber
from roadtest.report.notify.message import compose
from roadtest.report.notify.services import accepted, request_for
from roadtest.spec.notify import NotifySpec
from roadtest.suite.loading import Suite, expand_env

_WHEN = {"always": ("passed", "blocked", "undecided"), "not_passed": ("blocked", "undecided"), "blocked": ("blocked",)}


class _NoRedirects(HTTPRedirectHandler):
    """Following one would turn the POST into a GET, and lose the message."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


def send_notifications(suite: Suite, report: Report, *, timeout: float = 10) -> list[Text]:
    """Posts to each webhook that wants this decision. Gives a warning for each failure, and never raises."""
    warnings = []
    for index, spec in enumerate(suite.spec.notify):
        if report.gate.status not in _WHEN[spec.when]:
            continue
        try:
            problem = _send(*expand_env(spec, suite, ("notify", index)), report, timeout)
        except InputError as error:
            problem = verbatim("; ".join(map(str, error.problems)))
        except Exception as error:
            problem = _failure(error)
        if problem:
            which = f"notify[{index}] ({spec.service})"
            warnings.append(Text(f"{which} was not sent: {problem.en}", f"{which} 通知未能发出：{problem.zh}"))
    return warnings


def _send(spec: NotifySpec, variables: list[str], report: Report, timeout: float) -> Text | None:
    url, body = request_for(spec, compose(report, spec.lang, spec.viewer_url), time.time())
    if not url.startswith(("https://", "http://")):
        return Text("its URL is empty, or does not start with https://", "地址为空，或不是以 https:// 开头")
    request = Request(url, body, {"Content-Type": "application/json; charset=utf-8", "User-Agent": "roadtest"})
    try:
        response = build_opener(_NoRedirects).open(request, timeout=timeout)
    except HTTPError as error:
        response = error
    with response:
        reply = response.read(16_384).decode("utf-8", "replace")
    if response.status < 300 and accepted(spec.service, reply):
        return None
    parts = re.split(r"[/?&=:@]", url)
    hidden = Scrubber([url, *variables, spec.secret or "", *parts, *map(unquote, parts)])
    return verbatim(f"HTTP {response.status} {one_line(hidden.text(reply), 200)}".rstrip())


def _failure(error: BaseException) -> Text:
    """Only the kind of failure, since an exception's own words may quote the URL."""
    if isinstance(error, URLError) and isinstance(error.reason, BaseException):
        error = error.reason
    if isinstance(error, TimeoutError):
        return Text("it did not answer in time", "请求超时")
    return Text(f"it could not be reached ({type(error).__name__})", f"无法连接（{type(error).__name__}）")
