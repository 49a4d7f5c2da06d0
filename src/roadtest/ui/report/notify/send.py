"""Posts a run's summary to chat webhooks, each in its service's format and within its size limit.

A webhook's URL is a credential, so warnings never quote it.
"""

import base64
import hmac
import json
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlencode

import httpx2

from roadtest.analysis.results import Report
from roadtest.core.errors import InputError
from roadtest.core.escape import one_line
from roadtest.core.jsonio import dumps
from roadtest.core.secrets import Scrubber
from roadtest.core.text import Text, verbatim
from roadtest.core.values import Json
from roadtest.suite.spec.suite import NotifySpec, Service
from roadtest.ui.report.notify.message import Line, Message, compose
from roadtest.world.suite_loading import Suite, expand_env

_FULL_WIDTH = str.maketrans("<>[]@*`", "＜＞［］＠＊｀")
"""Markdown in DingTalk and WeCom has no reliable escaping, so markup characters are replaced by full-width ones."""


@dataclass(frozen=True, slots=True)
class Format:
    body: Callable[[Message], Json]
    limit: int
    """The largest body in bytes, leaving room for a signature."""
    code_key: str | None
    """The key of the error code in a reply, which may be set even with HTTP 200. None for Slack, which replies `ok`."""


def request_for(spec: NotifySpec, message: Message, now: float) -> tuple[str, bytes]:
    """Returns the URL and body to post. Lines that do not fit are dropped, and a secret adds a signature."""
    form = FORMATS[spec.service]
    while len(dumps(body := form.body(message))) > form.limit and message.lines:
        message = replace(message, lines=message.lines[:-1])
    url, secret = spec.url.strip(), spec.secret and spec.secret.strip()
    if secret and spec.service == "feishu":
        body |= {"timestamp": str(int(now)), "sign": _signature(key=f"{int(now)}\n{secret}", text="")}
    elif secret:
        stamp = int(now * 1000)
        query = urlencode({"timestamp": stamp, "sign": _signature(key=secret, text=f"{stamp}\n{secret}")})
        url += f"{'&' if '?' in url else '?'}{query}"
    return url, dumps(body)


def accepted(service: Service, reply: str) -> bool:
    """Whether the body of a 2xx reply says that the message was posted."""
    key = FORMATS[service].code_key
    if key is None:
        return reply.strip() == "ok"
    try:
        answer = json.loads(reply)
    except ValueError:
        return False
    return isinstance(answer, dict) and answer.get(key, answer.get("StatusCode")) in (0, "0")


def _signature(key: str, text: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()


def _slack(message: Message) -> Json:
    blocks: list[Json] = [{"type": "header", "text": {"type": "plain_text", "text": message.title}}]
    for line in message.lines:
        text = _slack_escaped(re.sub(r"[*`~]", "\u200b\\g<0>\u200b", line.text))[:1900]
        if line.link:
            text += f" <{_slack_escaped(line.link[1])}|{line.link[0]}>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}})
    return {"text": message.title, "blocks": blocks, "unfurl_links": False}


def _slack_escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _feishu(message: Message) -> Json:
    def paragraph(line: Line) -> Json:
        link = [{"tag": "a", "text": line.link[0], "href": line.link[1]}] if line.link else []
        return [{"tag": "text", "text": line.text.replace("<", "＜") + " " * len(link)}, *link]

    post = {"title": message.title, "content": [paragraph(line) for line in message.lines]}
    return {"msg_type": "post", "content": {"post": {"zh_cn" if message.lang == "zh" else "en_us": post}}}


def _dingtalk(message: Message) -> Json:
    return {"msgtype": "markdown", "markdown": {"title": message.title, "text": _markdown(message, "\n\n")}}


def _wecom(message: Message) -> Json:
    return {"msgtype": "markdown", "markdown": {"content": _markdown(message, "\n")}}


def _markdown(message: Message, gap: str) -> str:
    lines = [
        line.text.translate(_FULL_WIDTH) + (f" [{line.link[0]}]({line.link[1]})" if line.link else "")
        for line in message.lines
    ]
    return gap.join([f"### {message.title}", *lines])


FORMATS: dict[Service, Format] = {
    "slack": Format(_slack, 12_000, None),  # a section holds 3,000 characters, and a header 150
    "feishu": Format(_feishu, 19_000, "code"),  # 20 KB a request
    "dingtalk": Format(_dingtalk, 19_000, "errcode"),  # 20,000 bytes a message
    "wecom": Format(_wecom, 4_096, "errcode"),  # 4,096 bytes of content
}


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
