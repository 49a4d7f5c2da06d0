"""The `http` agent: a running web service, which gets one POST for each user turn."""

import asyncio
import re
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from urllib.parse import quote, urlsplit

import httpx2
import jmespath

from roadtest.agents.base import AgentSetup, Respond
from roadtest.agents.context import TrialContext
from roadtest.agents.remote.base import TOO_LARGE, AgentError, RemoteAgent, TurnRequest
from roadtest.agents.remote.server import TRIAL_HEADER
from roadtest.agents.replies import Reply, parse_json, read_reply, read_text
from roadtest.agents.trial_mark import with_mark
from roadtest.core.errors import InfraError, InputError, describe
from roadtest.core.jsonio import MAX_VALUE_BYTES, dumps
from roadtest.core.text import Text
from roadtest.core.values import MISSING, Json, show
from roadtest.suite.spec.agents import HttpAgentSpec, check_url, is_loopback
from roadtest.suite.templates import fill, fill_text

_CONNECT_SECONDS = 10.0
_MAX_RETRY_AFTER_SECONDS = 30.0
_WATCH_SECONDS = 1.5
"""How long the run stays open after a trial for a late call. A service's background work cannot be seen."""


class HttpAgent(RemoteAgent):
    """Posts each turn to the service, and reads the answer from the response."""

    def __init__(self, spec: HttpAgentSpec, setup: AgentSetup) -> None:
        super().__init__(spec, setup)
        try:
            check_url(spec.http, "http")
        except ValueError as error:
            raise InputError(str(error)) from None
        for name, value in spec.headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or re.search(r"[\r\n\0]", value.strip()):
                raise InputError(f"the header {name!r} holds a line break or another character that HTTP forbids")
        self._spec, self.spans_wait = spec, spec.spans_wait
        self._address = urlsplit(spec.http)
        self._tls = httpx2.create_ssl_context()
        self._has_succeeded = False
        """The service has accepted a request, so the credentials in `headers` are right."""
        self._open_requests = 0

    async def preflight(self) -> list[Text]:
        """Opens a connection and sends nothing. Any request could start the agent, or crash one that expects a turn."""
        warnings, address = await super().preflight(), self._address
        host, port = address.hostname or "", address.port or (443 if address.scheme == "https" else 80)
        if not is_loopback(host) and urllib.request.getproxies() and not urllib.request.proxy_bypass(host):
            return warnings
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), _CONNECT_SECONDS)
            writer.close()
        except (OSError, UnicodeError) as error:
            at = f"{host}:{port} ({describe(error)})"
            warnings.append(Text(f"nothing answers at {at}; is the agent running?", f"无法连接 {at}；智能体启动了吗？"))
        return warnings

    @asynccontextmanager
    async def talk(self, context: TrialContext) -> AsyncIterator[Respond]:
        context.watch_seconds = _WATCH_SECONDS
        async with super().talk(context) as respond:
            yield respond

    async def ask(self, request: TurnRequest) -> Reply:
        self._open_requests += 1
        try:
            response, text = await self._post(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise InfraError(
                Text(f"the agent cannot be reached: {describe(error)}", f"无法连接智能体：{describe(error)}")
            ) from None
        except httpx2.HTTPError as error:
            raise AgentError(
                Text(f"the agent gave no whole response: {describe(error)}", f"智能体的响应不完整：{describe(error)}")
            ) from None
        finally:
            self._open_requests -= 1
        if not response.is_success:
            await self._raise_for_status(request, response, text)
        self._has_succeeded = True
        media = response.headers.get("content-type", "")
        if self._spec.answer is not None:
            return _pick_answer(self._spec.answer, text, streamed="event-stream" in media)
        if "event-stream" in media:
            raise InputError(
                Text(
                    "the agent streams its answer; add `answer`, such as \"join('', [].text)\"",
                    "智能体以流式返回回答；请添加 `answer`，如 \"join('', [].text)\"",
                )
            )
        if "json" in media and text.lstrip().startswith('"') and isinstance(said := parse_json(text), str):
            return Reply(said)
        return read_text(text)

    async def _post(self, request: TurnRequest) -> tuple[httpx2.Response, str]:
        """Sends the turn with a new client, so that trials share no cookie and no stale connection."""
        spec, message = self._spec, request.as_json()
        headers = httpx2.Headers({"Content-Type": "application/json", "traceparent": request.traceparent}, "utf-8")
        headers[TRIAL_HEADER] = request.context.conversation_id
        headers.update({name: fill_text(value, message, _header_part).strip() for name, value in spec.headers.items()})
        headers["baggage"] = with_mark(headers.get("baggage"), request.context)
        url = fill_text(spec.http, message, _url_part)
        body = dumps(message if spec.body is None else fill(spec.body, message))
        timeout = httpx2.Timeout(None, connect=min(_CONNECT_SECONDS, request.context.task.budget.seconds / 2))
        proxied = not is_loopback(self._address.hostname)
        async with (
            httpx2.AsyncClient(verify=self._tls, trust_env=proxied, timeout=timeout) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            data = bytearray()
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MAX_VALUE_BYTES:
                    raise AgentError(TOO_LARGE)
        return response, data.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")

    async def _raise_for_status(self, request: TurnRequest, response: httpx2.Response, text: str) -> None:
        status = response.status_code
        body = f": {show(text.strip(), 2000)}" if text.strip() else ""
        said = f"HTTP {status} {response.reason_phrase}".strip() + body
        answered = Text(f"the agent answered {said}", f"智能体返回 {said}")
        if status in (401, 403):
            with request.context.paused():
                while self._open_requests and not self._has_succeeded:  # another trial may yet show the key is good
                    await asyncio.sleep(0.01)
            if not self._has_succeeded:
                raise InputError(answered + Text("; check its `headers`", "；请检查其 `headers`"))
        if status in (429, 503):
            with request.context.paused(), suppress(ValueError):
                await asyncio.sleep(min(_MAX_RETRY_AFTER_SECONDS, float(response.headers.get("retry-after", 0))))
            raise InfraError(answered)
        if 300 <= status < 400:
            place = response.headers.get("location", "?")
            raise AgentError(
                Text(
                    f"the agent redirects to {place} (HTTP {status}), which is not followed; put that in `http`",
                    f"智能体重定向到 {place}（HTTP {status}），roadtest 不跟随重定向；请把该地址写入 `http`",
                )
            )
        raise AgentError(answered)


def _url_part(text: str) -> str:
    """Escapes a value for a URL. Dots alone would be read as a step up the path."""
    return quote(text, safe="", errors="replace") if text.strip(".") else text.replace(".", "%2E")


def _header_part(text: str) -> str:
    if re.search(r"[\r\n\0]", text.strip()):
        raise InputError(
            Text(
                f"{show(text, 60)} holds a line break, so it cannot be sent in a header",
                f"{show(text, 60)} 含有换行，不能放在请求头中",
            )
        )
    return text


def _pick_answer(path: str, text: str, *, streamed: bool) -> Reply:
    """Reads the answer at a JMESPath, and any `steps` beside it. A stream is read as the list of its events' data."""
    value = _events(text) if streamed else parse_json(text)
    if value is MISSING:
        raise AgentError(
            Text(
                f"the response is not JSON, so `answer` cannot be found in it: {show(text, 2000)}",
                f"响应不是 JSON，无法从中取出 `answer`：{show(text, 2000)}",
            )
        )
    try:
        found = jmespath.search(path, value)
    except jmespath.exceptions.JMESPathError as error:
        raise AgentError(
            Text(f"`answer` fails on the response: {error}", f"对响应求值 `answer` 失败：{error}")
        ) from None
    if found is None or (isinstance(found, dict) and found.get("output", "") is None):
        raise AgentError(
            Text(
                f"`answer: {path}` finds nothing in the response {show(value, 2000)}",
                f"`answer: {path}` 在响应中没有取到内容：{show(value, 2000)}",
            )
        )
    reply = read_reply(found)
    if reply.steps is None and isinstance(value, dict) and "steps" in value:
        return replace(reply, steps=read_reply({"answer": reply.output, "steps": value["steps"]}).steps)
    return reply


def _events(text: str) -> list[Json]:
    """Returns the JSON data of each server-sent event."""
    blocks = text.replace("\r\n", "\n").split("\n\n")
    data = ["\n".join(line[5:] for line in block.split("\n") if line.startswith("data:")) for block in blocks]
    return [value for each in data if (value := parse_json(each)) is not MISSING]
