"""The HTTP server through which one worker's trials offer their tools. It runs on the worker's event loop.

Its routes are `/tools`, `/tools/NAME`, `/approvals/NAME`, `/mcp`, `/model` and `/v1/traces`. Under `/trial/SECRET` they
belong to one trial. A stable endpoint also serves them at the root, where a header names the trial.
"""

import asyncio
import contextvars
import errno
import hmac
import re
import socket
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from roadtest.agents.proxy.forwarding import Forwarder
from roadtest.agents.remote.mcp_server import McpServer
from roadtest.agents.remote.model_route import ModelRoute
from roadtest.agents.remote.trials import RemoteTrial, TrialRoutes
from roadtest.core.bodies import read_limited
from roadtest.core.errors import InputError, ToolError
from roadtest.core.jsonio import MAX_VALUE_BYTES, dumps
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ToolStep
from roadtest.core.values import Json
from roadtest.suite.spec.agents import GatewaySpec, is_loopback
from roadtest.traces.fields import mapping, parse
from roadtest.traces.spans import Span, decode_otlp
from roadtest.traces.spans.conventions import role_of
from roadtest.world.gateway import error_body
from roadtest.world.recorder import TrialStopped

TRIAL_HEADER = "X-Roadtest-Trial"

_PATH = re.compile(
    r"(?:/trial/(?P<secret>[^/]+))?/(?P<route>tools|approvals|mcp|v1/traces|v1/metrics|v1/logs)(?:/(?P<tool>.*))?"
)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
_NO_TRIAL = Text(
    f"a tool call named no trial; pass on the request's `traceparent` or `{TRIAL_HEADER}` header",
    f"有工具调用未指明所属试验；请转发请求中的 `traceparent` 或 `{TRIAL_HEADER}` 请求头",
)
_NO_TOKEN = Text(
    "a request to the gateway lacked its token; send `Authorization: Bearer TOKEN`",
    "发往网关的请求缺少令牌；请发送 `Authorization: Bearer TOKEN`",
)
_FOREIGN_HOST = Text(
    "a request for a tool was refused for its Host or Origin; set `gateway.public_url` to the address that is used",
    "有工具请求因 Host 或 Origin 不符被拒绝；请把 `gateway.public_url` 设为实际使用的地址",
)
_UNREADABLE = Text("a request from the agent could not be read", "智能体发来的某个请求无法读取")
_STRAY_SPAN = Text(
    "a tool's span named no trial, and may belong to this one; continue the trace of the request's `traceparent`",
    "有工具 span 不属于任何试验，可能本应属于本次试验；请沿用请求中 `traceparent` 的 trace",
)


_PORT_WAIT_SECONDS = 3.0
"""How long to wait for the port, which the worker that this one replaces may still hold."""


class _Server(uvicorn.Server):
    """Leaves signals to the worker."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Endpoint:
    """Starts and stops the server."""

    def __init__(
        self, spec: GatewaySpec | None, tools: Mapping[str, ToolInfo], forwarder: Forwarder | None = None
    ) -> None:
        self.trials = TrialRoutes()
        self._spec = spec
        self._address = ("127.0.0.1", 0)
        policy = Policy()
        if spec is not None:
            try:
                spec.check()
            except ValueError as error:
                raise InputError(f"gateway: {error}") from None
            self._address = spec.address
            public = urlsplit(spec.public_url or "").hostname
            hosts = frozenset([public] if public else [])
            policy = Policy(True, (spec.token or "").strip() or None, hosts, not is_loopback(self._address[0]))
            if spec.token is not None and policy.token is None:
                raise InputError("gateway: the token is empty")
        self.models = (
            ModelRoute(self.trials, forwarder, stable=policy.stable, token=policy.token) if forwarder else None
        )
        self._routes = Routes(self.trials, policy, tools, self.models)
        self._starting: asyncio.Task[str] | None = None
        self._serving: tuple[_Server, asyncio.Task[None]] | None = None

    async def url(self) -> str:
        """Returns the server's URL, starting it the first time. Raises InputError if it cannot listen."""
        if self._starting is None or (self._starting.done() and self._serving is None):
            self._starting = asyncio.create_task(self._start(), context=contextvars.Context())
        return await asyncio.shield(self._starting)

    async def close(self) -> None:
        if self._serving is not None:
            server, task = self._serving
            task.cancel()  # a graceful shutdown would wait for clients that are gone
            for listener in getattr(server, "servers", ()):
                listener.close()
        await self._routes.mcp.close()
        if self.models is not None:
            await self.models.forwarder.close()

    async def _start(self) -> str:
        listener = await self._listen()
        config = uvicorn.Config(
            self._routes,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=600,  # a client's idle connection must not be closed just as it calls a tool
        )
        server = _Server(config)
        self._serving = server, asyncio.create_task(server.serve([listener]))
        if self._spec is not None and self._spec.public_url:
            return self._spec.public_url.rstrip("/")
        host = self._address[0]
        return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

    async def _listen(self) -> socket.socket:
        loop, (host, port) = asyncio.get_running_loop(), self._address
        deadline = loop.time() + _PORT_WAIT_SECONDS
        while True:
            try:
                listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or loop.time() > deadline:
                    cause = "another program or run is using it" if error.errno == errno.EADDRINUSE else error.strerror
                    raise InputError(f"gateway: cannot listen on {host}:{port}: {cause}") from None
                await asyncio.sleep(0.1)
            else:
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return listener


@dataclass(frozen=True, slots=True)
class Policy:
    """Which requests the server accepts."""

    stable: bool = False
    """It has a fixed address, and also serves the routes at the root."""
    token: str | None = None
    hosts: frozenset[str] = frozenset()
    """The host names, besides loopback, that a request may use."""
    any_host: bool = False
    """It listens beyond loopback, so any host name is accepted. The token and the secret URLs protect it."""


class _HttpError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.response = _json({"ok": False, "error": {"code": code, "message": message}}, status)


@dataclass(frozen=True, slots=True)
class _Incoming:
    """A request whose path and body have been read."""

    request: Request
    route: str
    tool: str
    secret: str | None
    body: bytes | None
    """None if it was too large, or would not decompress."""
    message: dict[str, Any]
    """An MCP request's JSON."""

    @property
    def is_call(self) -> bool:
        if self.route == "mcp":
            return self.body is None or self.message.get("method") == "tools/call"
        return self.route == "tools" and bool(self.tool)

    @property
    def asks_for_tools(self) -> bool:
        return self.route == "tools" or self.message.get("method") in ("initialize", "server/discover", "tools/list")

    def as_step(self) -> ToolStep:
        """Returns the call that this request attempts."""
        params = mapping(self.message.get("params"))
        name, args = (
            (params.get("name"), params.get("arguments", {})) if self.message else (self.tool, _arguments(self.body))
        )
        return ToolStep(tool=str(name), args=args if isinstance(args, dict) else None, captured="attempt")


class Routes:
    """The ASGI application: checks each request, finds its trial and answers it."""

    def __init__(
        self, trials: TrialRoutes, policy: Policy, tools: Mapping[str, ToolInfo], models: ModelRoute | None
    ) -> None:
        self._trials, self._policy, self._tools, self._models = trials, policy, tools, models
        self.mcp = McpServer()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if self._models is not None and self._models.serves(scope["path"]):
                await self._serve_model(self._models, Request(scope, receive), send)
                return
            response = await self._answer(await self._read_request(Request(scope, receive)))
        except _HttpError as error:
            response = error.response
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _serve_model(self, models: ModelRoute, request: Request, send: Send) -> None:
        names = [request.headers.get(TRIAL_HEADER), _trace_id(request.headers.get("traceparent"))]
        hosts = [] if self._policy.any_host else [f"//{request.headers.get('host', '')}"]
        if not all(map(self._is_allowed_host, (*hosts, *request.headers.getlist("origin")))):
            raise _HttpError(403, "FORBIDDEN", "this Host or Origin is not served")
        await models.serve(request, next(filter(self._trials.find, names), names[0]), send)

    async def _read_request(self, request: Request) -> _Incoming:
        path = _PATH.fullmatch(request.scope["path"])
        if path is None or not (path["secret"] or self._policy.stable):
            raise _HttpError(404, "NOT_FOUND", "there is no such route")
        body = await _read_body(request)
        message = mapping(_arguments(body)) if path["route"] == "mcp" else {}
        return _Incoming(request, path["route"], path["tool"] or "", path["secret"], body, message)

    async def _answer(self, incoming: _Incoming) -> ASGIApp:
        name = incoming.secret or self._named_trial(incoming)
        self._check_access(incoming, name)
        trial = self._trials.running(name)
        if incoming.secret and (trial is None or trial.secret != incoming.secret):
            trial = None
        if trial is None and (incoming.secret or incoming.is_call or incoming.route == "approvals"):
            raise self._reject_without_trial(incoming, name)
        if incoming.route == "mcp":
            return await self._mcp(incoming, trial, self._tools_of(trial))
        if trial is not None and incoming.route == "approvals":
            return _approve(trial, incoming)
        if incoming.route == "tools" and not incoming.tool and incoming.request.method == "GET":
            keys = ("name", "description", "parameters")
            return _json(
                {"tools": [{key: getattr(info, key) for key in keys} for info in self._tools_of(trial).values()]}
            )
        if incoming.request.method != "POST" or (incoming.route == "tools") != bool(incoming.tool):
            raise _HttpError(405, "NOT_ALLOWED", "POST the arguments to {tools_url}/{name}")
        if incoming.route == "tools":
            assert trial is not None
            return await _call(trial, incoming)
        if incoming.route == "v1/traces":
            self._receive_spans(incoming, trial)
        is_json = "json" in incoming.request.headers.get("content-type", "")
        return _json({}) if is_json else Response(media_type="application/x-protobuf")

    def _tools_of(self, trial: RemoteTrial | None) -> Mapping[str, ToolInfo]:
        return {name: tool.info for name, tool in trial.context.gateway.offer().items()} if trial else self._tools

    def _named_trial(self, incoming: _Incoming) -> str | None:
        """Returns the trial's name. MCP's `_meta` comes first, since a long-lived client may send an old header."""
        headers, meta = incoming.request.headers, mapping(mapping(incoming.message.get("params")).get("_meta"))
        names = [_trace_id(meta.get("traceparent")), headers.get(TRIAL_HEADER), _trace_id(headers.get("traceparent"))]
        return next(filter(self._trials.find, names), None)

    def _check_access(self, incoming: _Incoming, name: str | None) -> None:
        policy, headers = self._policy, incoming.request.headers
        hosts = [] if policy.any_host else [f"//{headers.get('host', '')}"]
        if not all(self._is_allowed_host(each) for each in (*hosts, *headers.getlist("origin"))):
            if self._trials.running(name) or (incoming.is_call and "origin" not in headers):
                self._trials.report_gap(name, _FOREIGN_HOST)
            raise _HttpError(403, "FORBIDDEN", "this Host or Origin is not served")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if policy.token and not incoming.secret:  # noqa: SIM102
            if scheme.lower() != "bearer" or not hmac.compare_digest(token.encode("latin-1"), policy.token.encode()):
                if incoming.is_call or (incoming.route == "mcp" and incoming.message):
                    self._trials.stop_as_outage(name, _NO_TOKEN)
                raise _HttpError(401, "UNAUTHORIZED", _NO_TOKEN.en)

    def _is_allowed_host(self, url: str) -> bool:
        try:
            host = urlsplit(url).hostname
        except ValueError:
            return False
        return is_loopback(host) or host in self._policy.hosts

    def _reject_without_trial(self, incoming: _Incoming, name: str | None) -> _HttpError:
        if name is None:
            self._trials.stop_as_outage(None, _NO_TRIAL)
            return _HttpError(400, "NO_TRIAL", _NO_TRIAL.en)
        if incoming.is_call or incoming.asks_for_tools:
            self._trials.record_late_request(name, incoming.as_step() if incoming.is_call else None)
        elif incoming.route == "v1/traces" and (ended := self._trials.find(name)):
            self._receive_spans(incoming, ended)
        return _HttpError(404, "NOT_FOUND", "there is no such trial, or it is over")

    async def _mcp(self, incoming: _Incoming, trial: RemoteTrial | None, tools: Mapping[str, ToolInfo]) -> ASGIApp:
        if incoming.request.method != "POST":  # nothing is ever pushed, and there is no session to end
            return Response(status_code=405, headers={"Allow": "POST"})
        if incoming.body is None:
            self._trials.report_gap(incoming.secret, _UNREADABLE)
            raise _HttpError(413, "TOO_LARGE", f"a request may hold {MAX_VALUE_BYTES >> 20} MiB")
        return await self.mcp.app(incoming.body, incoming.message, trial, tools)

    def _receive_spans(self, incoming: _Incoming, trial: RemoteTrial | None) -> None:
        try:
            if incoming.body is None:
                raise ValueError(f"a request may hold {MAX_VALUE_BYTES >> 20} MiB, as it is or in gzip")
            spans = decode_otlp(incoming.body, json="json" in incoming.request.headers.get("content-type", ""))
        except ValueError as error:
            self._trials.report_gap(incoming.secret, _UNREADABLE)
            raise _HttpError(400, "INVALID_ARGUMENT", str(error)) from None
        batches: defaultdict[RemoteTrial, list[Span]] = defaultdict(list)
        for span in spans:
            if owner := self._trials.find(span.trace_id) or (trial if incoming.secret else None):
                batches[owner].append(span)
            elif role_of(span) == "tool":
                self._trials.report_gap(None, _STRAY_SPAN)
        for owner, batch in batches.items():
            if owner.spans is not None:
                owner.spans.add(batch)


async def _call(trial: RemoteTrial, incoming: _Incoming) -> Response:
    outcome = await trial.call(incoming.tool, _arguments(incoming.body))
    if not isinstance(outcome, ToolError):
        return _json({"ok": True, "result": outcome})
    status = 404 if outcome.code == "TRIAL_ENDED" else 413 if incoming.body is None else 200
    return _json({"ok": False, "error": error_body(outcome)}, status)


def _approve(trial: RemoteTrial, incoming: _Incoming) -> Response:
    if incoming.request.method != "POST" or not incoming.tool:
        raise _HttpError(405, "NOT_ALLOWED", "POST the arguments to {approvals_url}/{name}")
    if not isinstance(args := _arguments(incoming.body), dict):
        raise _HttpError(400, "INVALID_ARGUMENT", "the arguments must be a JSON object")
    try:
        return _json({"ok": True, "approved": trial.context.approvals.ask(incoming.tool, args)})
    except TrialStopped:
        raise _HttpError(404, "TRIAL_ENDED", "the trial is over") from None


async def _read_body(request: Request) -> bytes | None:
    """Returns the body, decompressed, or None if it is too large or damaged."""
    try:
        return await read_limited(request.stream(), request.headers.get("content-encoding", ""), MAX_VALUE_BYTES)
    except ValueError:
        return None


def _arguments(body: bytes | None) -> Json:
    """Parses a body. What is not JSON is returned as text, which the gateway records and rejects."""
    if body is None:
        return f"more than {MAX_VALUE_BYTES >> 20} MiB"
    try:
        return parse(body) if body.strip() else {}
    except ValueError:
        return body[:200].decode("utf-8", "replace")


def _trace_id(traceparent: Json) -> str | None:
    found = _TRACEPARENT.match(traceparent) if isinstance(traceparent, str) else None
    return found[1] if found else None


def _json(value: Json, status: int = 200) -> Response:
    return Response(dumps(value), status, media_type="application/json")
