"""The endpoint's routes: `/tools`, `/tools/NAME`, `/mcp` and `/v1/traces`.

Under `/trial/SECRET` they belong to one trial. At the root, which only a stable endpoint serves, a header names it.
"""

import hmac
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from roadtest.agents.remote.mcp_server import McpDoor
from roadtest.agents.remote.trials import Desk, Desks
from roadtest.core.errors import ToolError
from roadtest.core.jsonio import MOST_VALUE_BYTES, dumps
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.values import Json
from roadtest.host.bodies import unpacked
from roadtest.ingest.fields import mapping, parse
from roadtest.spec.gateway import is_loopback
from roadtest.world.gateway import error_body

TRIAL_HEADER = "X-Roadtest-Trial"

_PATH = re.compile(r"(?:/trial/(?P<secret>[^/]+))?/(?P<route>tools|mcp|v1/traces|v1/metrics|v1/logs)(?:/(?P<tool>.*))?")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
_NO_TRIAL = f"a tool call named no trial; pass on the request's `traceparent` or `{TRIAL_HEADER}` header"
_NO_TOKEN = "a request to the gateway lacked its token; send `Authorization: Bearer TOKEN`"
_FOREIGN = Text(
    "a request for a tool was refused for its Host or Origin; set `gateway.public_url` to the address that is used",
    "有工具请求因 Host 或 Origin 不符被拒绝；请把 `gateway.public_url` 设为实际使用的地址",
)
_UNREADABLE = Text("a request from the agent could not be read", "智能体发来的某个请求无法读取")
_STRAY_SPAN = Text(
    "a tool's span named no trial, and may belong to this one; continue the trace of the request's `traceparent`",
    "有工具 span 不属于任何试验，可能本应属于本次试验；请沿用请求中 `traceparent` 的 trace",
)


@dataclass(frozen=True, slots=True)
class Policy:
    stable: bool = False
    token: str | None = None
    hosts: frozenset[str] = frozenset()
    """The names besides loopback by which it may be addressed."""
    any_host: bool = False
    """It listens beyond loopback, where the token and the secret URLs guard it."""


class _Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.response = _json({"ok": False, "error": {"code": code, "message": message}}, status)


@dataclass(frozen=True, slots=True)
class _Visit:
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


class Routes:
    """An ASGI application."""

    def __init__(self, desks: Desks, policy: Policy, tools: Mapping[str, ToolInfo]) -> None:
        self._desks, self._policy, self._tools = desks, policy, tools
        self.mcp = McpDoor()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(await self._visit(Request(scope, receive)))
        except _Refusal as refusal:
            response = refusal.response
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def _visit(self, request: Request) -> _Visit:
        path = _PATH.fullmatch(request.scope["path"])
        if path is None or not (path["secret"] or self._policy.stable):
            raise _Refusal(404, "NOT_FOUND", "there is no such route")
        body = await _read(request)
        message = mapping(_arguments(body)) if path["route"] == "mcp" else {}
        return _Visit(request, path["route"], path["tool"] or "", path["secret"], body, message)

    async def _answer(self, visit: _Visit) -> ASGIApp:
        name = visit.secret or self._named_trial(visit)
        self._admit(visit, name)
        desk = self._desks.find(name)
        if visit.secret and (desk is None or desk.secret != visit.secret):
            desk = None
        if desk is None and (visit.secret or visit.is_call):
            raise self._unplaced(visit, name)
        if visit.route == "mcp":
            return await self._mcp(visit, desk, self._offer(desk))
        if visit.route == "tools" and not visit.tool and visit.request.method == "GET":
            keys = ("name", "description", "parameters")
            return _json({"tools": [{key: getattr(info, key) for key in keys} for info in self._offer(desk).values()]})
        if visit.request.method != "POST" or (visit.route == "tools") != bool(visit.tool):
            raise _Refusal(405, "NOT_ALLOWED", "POST the arguments to {tools_url}/{name}")
        if visit.route == "tools":
            assert desk is not None
            return await _call(desk, visit)
        if visit.route == "v1/traces":
            self._take_spans(visit, desk)
        is_json = "json" in visit.request.headers.get("content-type", "")
        return _json({}) if is_json else Response(media_type="application/x-protobuf")

    def _offer(self, desk: Desk | None) -> Mapping[str, ToolInfo]:
        return {name: tool.info for name, tool in desk.episode.gateway.offer().items()} if desk else self._tools

    def _named_trial(self, visit: _Visit) -> str | None:
        """A client that was set up once may send a stale header with a fresh `_meta`, so that comes first."""
        headers, meta = visit.request.headers, mapping(mapping(visit.message.get("params")).get("_meta"))
        names = [_trace_id(meta.get("traceparent")), headers.get(TRIAL_HEADER), _trace_id(headers.get("traceparent"))]
        return next(filter(self._desks.knows, names), None)

    def _admit(self, visit: _Visit, name: str | None) -> None:
        policy, headers = self._policy, visit.request.headers
        hosts = [] if policy.any_host else [f"//{headers.get('host', '')}"]
        if not all(self._is_ours(each) for each in (*hosts, *headers.getlist("origin"))):
            if self._desks.find(name) or (visit.is_call and "origin" not in headers):
                self._desks.doubt(name, _FOREIGN)
            raise _Refusal(403, "FORBIDDEN", "this Host or Origin is not served")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if policy.token and not visit.secret:  # noqa: SIM102
            if scheme.lower() != "bearer" or not hmac.compare_digest(token.encode("latin-1"), policy.token.encode()):
                if visit.is_call or (visit.route == "mcp" and visit.message):
                    self._desks.void(name, _NO_TOKEN)
                raise _Refusal(401, "UNAUTHORIZED", _NO_TOKEN)

    def _is_ours(self, url: str) -> bool:
        try:
            host = urlsplit(url).hostname
        except ValueError:
            return False
        return is_loopback(host) or host in self._policy.hosts

    def _unplaced(self, visit: _Visit, name: str | None) -> _Refusal:
        if name is None:
            self._desks.void(None, _NO_TRIAL)
            return _Refusal(400, "NO_TRIAL", _NO_TRIAL)
        if visit.is_call or visit.message:
            self._desks.missed(name)
        return _Refusal(404, "NOT_FOUND", "there is no such trial, or it is over")

    async def _mcp(self, visit: _Visit, desk: Desk | None, tools: Mapping[str, ToolInfo]) -> ASGIApp:
        if visit.request.method != "POST":  # nothing is ever pushed, and there is no session to end
            return Response(status_code=405, headers={"Allow": "POST"})
        if visit.body is None:
            self._desks.doubt(visit.secret, _UNREADABLE)
            raise _Refusal(413, "TOO_LARGE", f"a request may hold {MOST_VALUE_BYTES >> 20} MiB")
        return await self.mcp.app(visit.body, visit.message, desk, tools)

    def _take_spans(self, visit: _Visit, desk: Desk | None) -> None:
        from roadtest.ingest.spans import Span, decode_otlp
        from roadtest.ingest.spans.conventions import role_of

        try:
            if visit.body is None:
                raise ValueError(f"a request may hold {MOST_VALUE_BYTES >> 20} MiB, as it is or in gzip")
            spans = decode_otlp(visit.body, json="json" in visit.request.headers.get("content-type", ""))
        except ValueError as error:
            self._desks.doubt(visit.secret, _UNREADABLE)
            raise _Refusal(400, "INVALID_ARGUMENT", str(error)) from None
        batches: defaultdict[Desk, list[Span]] = defaultdict(list)
        for span in spans:
            if self._desks.knows(span.trace_id):
                owner = self._desks.find(span.trace_id)
            elif (owner := desk if visit.secret else None) is None and role_of(span) == "tool":
                self._desks.doubt(None, _STRAY_SPAN)
            if owner is not None:
                batches[owner].append(span)
        for owner, batch in batches.items():
            if owner.inbox is not None:
                owner.inbox.add(batch)


async def _call(desk: Desk, visit: _Visit) -> Response:
    outcome = await desk.call(visit.tool, _arguments(visit.body))
    if not isinstance(outcome, ToolError):
        return _json({"ok": True, "result": outcome})
    status = 404 if outcome.code == "TRIAL_ENDED" else 413 if visit.body is None else 200
    return _json({"ok": False, "error": error_body(outcome)}, status)


async def _read(request: Request) -> bytes | None:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_VALUE_BYTES:
            return None
    try:
        return unpacked(bytes(body), request.headers.get("content-encoding", ""), MOST_VALUE_BYTES)
    except ValueError:
        return None


def _arguments(body: bytes | None) -> Json:
    """What is not JSON stays text, which the gateway records and refuses."""
    if body is None:
        return f"more than {MOST_VALUE_BYTES >> 20} MiB"
    try:
        return parse(body) if body.strip() else {}
    except ValueError:
        return body[:200].decode("utf-8", "replace")


def _trace_id(traceparent: Json) -> str | None:
    found = _TRACEPARENT.match(traceparent) if isinstance(traceparent, str) else None
    return found[1] if found else None


def _json(value: Json, status: int = 200) -> Response:
    return Response(dumps(value), status, media_type="application/json")
