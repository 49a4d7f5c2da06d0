"""The proxy's HTTP route, through which `command` and `http` agents reach their model."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, quote, urlsplit

import httpx2
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from roadtest.agents.base import AgentSetup
from roadtest.agents.context import TrialContext
from roadtest.agents.proxy.trial import TrialProxy
from roadtest.core.bodies import ENCODINGS, TooLarge, read_limited
from roadtest.core.errors import InputError
from roadtest.core.jsonio import dumps
from roadtest.core.text import Text
from roadtest.models.codecs import CODECS
from roadtest.models.exchange import Headers, HttpReply
from roadtest.models.paths import SERVICE, model_api
from roadtest.models.transport import MAX_BODY_BYTES, HttpxReply, ProxiedRequest
from roadtest.suite.spec.agents import ModelProxySpec, check_url, is_loopback
from roadtest.world.recorder import TrialStopped

_OPENAI, _ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
_SDK_VARIABLES = {"OPENAI_BASE_URL": _OPENAI, "ANTHROPIC_BASE_URL": _ANTHROPIC}
_OTHER_VARIABLES = ("OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
"""Those of LangChain, LiteLLM and Azure. They are pointed at the proxy only if they are set."""
_NOT_FORWARDED = (
    *("host", "connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "upgrade"),
    *("content-length", "content-encoding", "transfer-encoding", "accept-encoding", "expect"),
)
_CONNECT_SECONDS = 10.0
_REDIRECTED = Text(
    "the model's endpoint redirected the agent past the proxy; set `model_proxy.upstream` to the new address",
    "模型端点把智能体重定向到了代理之外；请把 `model_proxy.upstream` 设为新地址",
)


class Refusal(Exception):
    """An error of the proxy's own."""

    def __init__(self, status: int, message: str) -> None:
        self._status, self._message = status, message

    def response(self, request: Request) -> Response:
        """Writes it in the format that the client expects."""
        codec = CODECS["messages" if "anthropic-version" in request.headers else "chat/completions"]
        body = dumps(codec.write_error(self._status, self._message))
        return Response(body, self._status, media_type="application/json")


class Upstreams:
    """Works out where a request goes. The addresses come from the suite and the environment, never from a request."""

    def __init__(self, spec: ModelProxySpec, environment: Mapping[str, str]) -> None:
        self._upstream = spec.upstream
        self._found = {name: environment.get(name) or None for name in (*_SDK_VARIABLES, *spec.env)}
        self._found |= {name: environment[name] for name in _OTHER_VARIABLES if environment.get(name)}
        addresses = {"model_proxy.upstream": spec.upstream} if spec.upstream else self._found
        for name, address in addresses.items():
            try:
                check_url(address or _OPENAI, name)
            except ValueError as error:
                raise InputError(str(error)) from None

    def variables(self, trial_url: str) -> dict[str, str]:
        """Gives each variable an address of its own, so that a key only goes where that variable pointed."""
        return {name: f"{trial_url}/model.{name}" for name in self._found}

    def url(self, variable: str | None, path: str, *, is_anthropic: bool) -> str | None:
        """Returns the URL for the part of a path that follows the proxy's address. None if it may not be forwarded."""
        if (variable is not None and variable not in self._found) or {".", ".."} & set(path.split("/")):
            return None
        sdk = "ANTHROPIC_BASE_URL" if is_anthropic else "OPENAI_BASE_URL"
        if variable is None and path.startswith("openai/") and "AZURE_OPENAI_ENDPOINT" in self._found:
            variable = "AZURE_OPENAI_ENDPOINT"
        sdk = variable if variable in _SDK_VARIABLES else sdk
        base = (self._upstream or self._found.get(variable or sdk) or self._found[sdk] or _SDK_VARIABLES[sdk]).rstrip(
            "/"
        )
        if base.endswith("/v1"):  # SDKs disagree on whether the base URL includes it
            path = path.removeprefix("v1/")
        elif is_anthropic and path.startswith("messages"):
            path = f"v1/{path}"
        return f"{base}/{quote(path, safe='/:@,=+')}"


class Forwarder:
    """Serves the model requests of one worker's trials."""

    def __init__(self, spec: ModelProxySpec, setup: AgentSetup, environment: Mapping[str, str]) -> None:
        self.upstreams = Upstreams(spec, environment)
        self._setup, self._steer = setup, spec.steer
        self._clients: dict[bool, httpx2.AsyncClient] = {}

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def serve(
        self, context: TrialContext, request: Request, body: bytes, target: tuple[str | None, str], send: Send
    ) -> None:
        """Answers one request. If the client hangs up, the request to the provider ends too. Raises Refusal.

        `target` is the variable whose address the client used, and the path that follows that address.
        """
        url = self.upstreams.url(*target, is_anthropic="anthropic-version" in request.headers)
        if url is None:
            raise Refusal(404, "there is no such route")
        answering = asyncio.create_task(self._answer(context, request, url, body, send))
        hanging_up = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answering, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hanging_up.cancel()
            answering.cancel()
        with suppress(asyncio.CancelledError):
            await answering

    async def _answer(self, context: TrialContext, request: Request, url: str, body: bytes, send: Send) -> None:
        pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.scope["headers"]]
        headers = [(name, value) for name, value in pairs if name not in _NOT_FORWARDED and "x-roadtest" not in name]
        if encoding := _unknown_encoding(request):
            headers.append(("content-encoding", encoding))
        query = request.scope["query_string"].decode("latin-1")

        async def forward(data: bytes) -> HttpReply:
            return await self._send(request.method, f"{url}?{query}" if query else url, headers, data)

        api = model_api(request.method, request.scope["path"], request.headers, body)
        try:
            if api is None or api == SERVICE:
                context.stop_if_offline()
                reply = await forward(body)
            else:
                proxy = TrialProxy.of(context, self._setup, steer=self._steer)
                reply = await proxy.handle(ProxiedRequest(api, body, [*headers, *parse_qsl(query)], forward, url))
                if 300 <= reply.status < 400:
                    context.report_gap(_REDIRECTED)
        except TrialStopped:
            raise Refusal(400, "the trial is over") from None
        except httpx2.HTTPError as error:
            raise Refusal(502, f"roadtest cannot reach the model's endpoint ({type(error).__name__})") from None
        with suppress(TrialStopped, httpx2.HTTPError):  # the connection is dropped, as the provider's was
            await _write(reply, send)

    async def _send(self, method: str, url: str, headers: Headers, body: bytes) -> HttpReply:
        """Sends a request upstream. It is built apart from the client, so that trials share no cookie."""
        use_proxy = not is_loopback(urlsplit(url).hostname)
        if use_proxy not in self._clients:
            self._clients[use_proxy] = httpx2.AsyncClient(trust_env=use_proxy, limits=httpx2.Limits())
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS).as_dict()
        request = httpx2.Request(method, url, headers=_encoded(headers), content=body, extensions={"timeout": timeout})
        return HttpxReply(await self._clients[use_proxy].send(request, stream=True), blocking=False)


async def read_body(request: Request) -> bytes:
    """Returns a request's body, decompressed if its encoding is a known one. Raises Refusal."""
    encoding = "" if _unknown_encoding(request) else request.headers.get("content-encoding", "")
    try:
        return await read_limited(request.stream(), encoding, MAX_BODY_BYTES)
    except TooLarge:
        raise Refusal(413, f"a request may hold {MAX_BODY_BYTES >> 20} MiB") from None
    except ValueError as error:
        raise Refusal(400, str(error)) from None


def _unknown_encoding(request: Request) -> str | None:
    encoding = request.headers.get("content-encoding", "")
    return None if encoding.lower() in ENCODINGS else encoding


async def _write(reply: HttpReply, send: Send) -> None:
    headers = _encoded([pair for pair in reply.headers if pair[0] not in (*_NOT_FORWARDED, "date", "server")])
    if type(reply) is HttpReply:  # it is whole, so the client need not wait for a last, empty chunk
        body = await reply.read()
        headers.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        return
    try:
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        while piece := await reply.read():
            await send({"type": "http.response.body", "body": piece, "more_body": True})
    finally:
        await reply.close()
    await send({"type": "http.response.body"})


def _encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
