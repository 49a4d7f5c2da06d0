"""Posts a run's summary to chat webhooks. A webhook's URL is a credential, so warnings never quote it."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

import httpx2

from roadtest.analysis.results import Report
from roadtest.core.errors import InputError
from roadtest.core.escape import one_line
from roadtest.core.secrets import Scrubber
from roadtest.core.text import Text, verbatim
from roadtest.suite.spec.suite import NotifySpec
from roadtest.ui.report.notify.message import compose
from roadtest.ui.report.notify.services import accepted, request_for
from roadtest.world.suite_loading import Suite, expand_env

_HEADERS = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "roadtest"}
_MAX_REPLY_CHARS = 16_384
_WHEN = {"always": ("passed", "blocked", "undecided"), "not_passed": ("blocked", "undecided"), "blocked": ("blocked",)}


def send_notifications(suite: Suite, report: Report, *, timeout: float = 10) -> list[Text]:
    """Posts to each webhook whose `when` matches the gate's decision. Failures are returned as warnings."""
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
    """Posts one message. Returns the reason if it was not accepted."""
    url, body = request_for(spec, compose(report, spec.lang, spec.viewer_url), time.time())
    if not url.startswith(("https://", "http://")):
        return Text("its URL is empty, or does not start with https://", "地址为空，或不是以 https:// 开头")
    # A redirect is not followed, since that would turn the POST into a GET and lose the message.
    client = httpx2.Client(headers=_HEADERS, timeout=timeout, follow_redirects=False)
    with _unlogged(), client, client.stream("POST", url, content=body) as response:
        reply = next(response.iter_text(_MAX_REPLY_CHARS), "")
    if response.is_success and accepted(spec.service, reply):
        return None
    parts = re.split(r"[/?&=:@]", url)
    hidden = Scrubber([url, *variables, spec.secret or "", *parts, *map(unquote, parts)])
    return verbatim(f"HTTP {response.status_code} {one_line(hidden.text(reply), 200)}".rstrip())


@contextmanager
def _unlogged() -> Iterator[None]:
    """Stops httpx2 from logging the request's URL, which it does if a suite's code has turned on INFO logging."""
    logger = logging.getLogger("httpx2")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _failure(error: BaseException) -> Text:
    """Describes an exception by its type only, since its message may quote the URL."""
    if isinstance(error, httpx2.TimeoutException):
        return Text("it did not answer in time", "请求超时")
    return Text(f"it could not be reached ({type(error).__name__})", f"无法连接（{type(error).__name__}）")
