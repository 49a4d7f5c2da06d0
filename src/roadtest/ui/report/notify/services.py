"""Each chat service's request format, signature, size limit and error replies."""

import base64
import hmac
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from roadtest.core.jsonio import dumps
from roadtest.core.values import Json
from roadtest.suite.spec.suite import NotifySpec, Service
from roadtest.ui.report.notify.message import Line, Message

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
