"""Serves the tools over MCP's streamable HTTP. The SDK is slow to import, so it is loaded at the first request."""

import asyncio
from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roadtest.agents.history import error_text, result_text
from roadtest.agents.remote.trials import RemoteTrial
from roadtest.core.errors import ToolError
from roadtest.core.text import Text
from roadtest.core.threads import in_thread
from roadtest.core.tools import ToolInfo
from roadtest.traces.fields import mapping

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

_POLL_SECONDS = 0.02
_BROKE_PROTOCOL = Text("an MCP tool call broke the protocol, and was not run", "有 MCP 工具调用不符合协议，未被执行")


@dataclass(slots=True)
class _RequestContext:
    """What the SDK's handlers need to know about one request."""

    trial: RemoteTrial | None
    tools: Mapping[str, ToolInfo]
    served: bool = False
    """The call in it has reached the gateway."""


class McpServer:
    """Answers MCP requests. It keeps no session, so a client that connects once can serve every trial and run."""

    def __init__(self) -> None:
        self._manager: StreamableHTTPSessionManager | None = None
        self._serving: asyncio.Task[None] | None = None
        self._waiting: set[RemoteTrial] = set()

    async def app(
        self, body: bytes, message: dict[str, Any], trial: RemoteTrial | None, tools: Mapping[str, ToolInfo]
    ) -> ASGIApp:
        """Returns the ASGI application that answers one request, whose body has already been read."""
        if self._serving is None:
            self._serving = asyncio.create_task(self._serve(), context=Context())
        while self._manager is None:
            if self._serving.done():
                self._serving.result()
            self._waiting |= {trial} if trial else set()
            await asyncio.sleep(_POLL_SECONDS)
        return partial(self._handle, self._manager, body, message, _RequestContext(trial, tools))

    async def close(self) -> None:
        if self._serving is not None:
            self._serving.cancel()
            await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        loading = asyncio.create_task(in_thread(_load_manager))
        while not loading.done():  # the import does not count against the waiting trials' time
            began = loop.time()
            await asyncio.wait([loading], timeout=_POLL_SECONDS)
            for trial in self._waiting:
                trial.context.excused += loop.time() - began
        self._waiting.clear()
        async with loading.result().run():
            self._manager = loading.result()
            await asyncio.Event().wait()

    @staticmethod
    async def _handle(
        manager: "StreamableHTTPSessionManager",
        body: bytes,
        message: dict[str, Any],
        request: _RequestContext,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_body() -> Message:
            return unread.pop() if unread else await receive()

        async def record_then_send(part: Message) -> None:
            """Records a call that the SDK rejected before it reached the gateway, and then sends the response."""
            params = mapping(message.get("params"))
            if request.trial and not request.served and message.get("method") == "tools/call":
                request.served = True
                if isinstance(params.get("arguments"), dict | None):
                    request.trial.context.report_gap(_BROKE_PROTOCOL)
                else:
                    await request.trial.call(str(params.get("name")), params["arguments"])
            await send(part)

        await manager.handle_request({**scope, "roadtest": request}, receive_body, record_then_send)


def _load_manager() -> "StreamableHTTPSessionManager":
    from mcp.server.lowlevel import Server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    server = Server("roadtest", on_list_tools=_list_tools, on_call_tool=_call_tool)
    server.middleware.clear()  # otherwise the SDK emits spans, which would look like the agent's
    return StreamableHTTPSessionManager(server, json_response=True, stateless=True, max_request_body_size=1 << 30)


async def _list_tools(ctx: Any, params: Any) -> Any:
    from mcp import types

    request: _RequestContext = ctx.request.scope["roadtest"]
    tools = [
        types.Tool(
            name=info.name,
            description=info.description,
            input_schema={"type": "object", **(info.parameters or {})},
            annotations=types.ToolAnnotations(read_only_hint=not info.writes, idempotent_hint=info.idempotent),
        )
        for info in request.tools.values()
    ]
    return types.ListToolsResult(tools=tools)


async def _call_tool(ctx: Any, params: Any) -> Any:
    from mcp import types

    request: _RequestContext = ctx.request.scope["roadtest"]
    assert request.trial is not None
    request.served = True
    outcome = await request.trial.call(params.name, params.arguments or {})
    failed = isinstance(outcome, ToolError)
    text = (error_text(outcome) if failed else result_text(outcome)).encode("utf-8", "backslashreplace").decode()
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=outcome if isinstance(outcome, dict) and text == result_text(outcome) else None,
        is_error=failed,
    )
