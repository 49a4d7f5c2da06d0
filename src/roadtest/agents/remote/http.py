"""A web service as the agent: each user turn is one POST."""

import asyncio
import re
import urllib.request
from contextlib import suppress
from functools import partial
from urllib.parse import quote, urlsplit

import httpx2

from roadtest.agents.base import AgentSetup
from roadtest.agents.remote.answers import TOO_LARGE, as_json, read_text
from roadtest.agents.remote.base import AgentError, RemoteAgent, Turn
from roadtest.agents.remote.server import TRIAL_HEADER
from roadtest.agents.remote.shapes import fill, fill_text, pick
from roadtest.agents.replies import Reply
from roadtest.core.errors import InfraError, InputError, describe
from roadtest.core.jsonio import MOST_VALUE_BYTES, dumps
from roadtest.core.text import Text
from roadtest.core.values import show
from roadtest.spec.agents import HttpAgentSpec
from roadtest.spec.gateway import check_url, is_loopback

_CONNECT_SECONDS = 10.0
_LONGEST_RETRY_AFTER = 30.0


class HttpAgent(RemoteAgent):
    def __init__(self, spec: HttpAgentSpec, setting: AgentSetup) -> None:
        super().__init__(spec, setting)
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
        self._let_in = False
        """Some request has got past the service's door, so its `headers` are right."""
        self._open_requests = 0

    async def preflight(self) -> list[Text]:
        """Only connects. A request of any kind could set the agent to work, or crash one that expects a turn."""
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

    async def ask(self, turn: Turn) -> Reply:
        self._open_requests += 1
        try:
            response, text = await self._post(turn)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise InfraError(f"the agent cannot be reached: {describe(error)}") from None
        except httpx2.HTTPError as error:
            raise AgentError(f"the agent gave no whole response: {describe(error)}") from None
        finally:
            self._open_requests -= 1
        if not response.is_success:
            await self._fail(turn, response, text)
        self._let_in = True
        media = response.headers.get("content-type", "")
        if self._spec.answer is not None:
            return pick(self._spec.answer, text, streamed="event-stream" in media)
        if "event-stream" in media:
            raise InputError("the agent streams its answer; add `answer`, such as \"join('', [].text)\"")
        if "json" in media and text.lstrip().startswith('"') and isinstance(said := as_json(text), str):
            return Reply(said)
        return read_text(text)

    async def _post(self, turn: Turn) -> tuple[httpx2.Response, str]:
        """On a client of its own, so that trials share no cookie and no stale connection."""
        spec, message = self._spec, turn.message()
        headers = httpx2.Headers({"Content-Type": "application/json", "traceparent": turn.traceparent}, "utf-8")
        headers[TRIAL_HEADER] = turn.episode.conversation_id
        headers.update({name: fill_text(value, message).strip() for name, value in spec.headers.items()})
        url = fill_text(spec.http, message, partial(quote, safe=""))
        body = dumps(message if spec.body is None else fill(spec.body, message))
        timeout = httpx2.Timeout(None, connect=min(_CONNECT_SECONDS, turn.episode.task.budget.seconds / 2))
        proxied = not is_loopback(self._address.hostname)
        async with (
            httpx2.AsyncClient(verify=self._tls, trust_env=proxied, timeout=timeout) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            data = bytearray()
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MOST_VALUE_BYTES:
                    raise AgentError(TOO_LARGE)
        return response, data.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")

    async def _fail(self, turn: Turn, response: httpx2.Response, text: str) -> None:
        status = response.status_code
        body = f": {show(text.strip(), 2000)}" if text.strip() else ""
        said = f"HTTP {status} {response.reason_phrase}".strip() + body
        if status in (401, 403):
            with turn.episode.paused():
                while self._open_requests and not self._let_in:  # the others will show whether it is this task alone
                    await asyncio.sleep(0.01)
            if not self._let_in:
                raise InputError(f"the agent answered {said}; check its `headers`")
        if status in (429, 503):
            with turn.episode.paused(), suppress(ValueError):
                await asyncio.sleep(min(_LONGEST_RETRY_AFTER, float(response.headers.get("retry-after", 0))))
            raise InfraError(f"the agent answered {said}")
        if 300 <= status < 400:
            place = response.headers.get("location", "nowhere")
            raise AgentError(
                f"the agent redirects to {place} (HTTP {status}), which is not followed; put that in `http`"
            )
        raise AgentError(f"the agent answered {said}")
