"""The tools over MCP's streamable HTTP. The SDK is slow to import, so that waits for the first MCP request."""

import asyncio
from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roadtest.agents.history import error_text, result_text
from roadtest.agents.remote.trials import Desk
from roadtest.core.errors import ToolError
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.host.threads import in_thread
from roadtest.ingest.fields import mapping

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

_TICK = 0.02
_TURNED_AWAY = Text("an MCP tool call broke the protocol, and was not run", "有 MCP 工具调用不符合协议，未被执行")


@dataclass(slots=True)
class _Guest:
    desk: Desk | None
    tools: Mapping[str, ToolInfo]
    served: bool = False


class McpDoor:
    """Stateless, so that a client which connects once can serve every trial, and every later run."""

    def __init__(self) -> None:
        self._manager: StreamableHTTPSessionManager | None = None
        self._serving: asyncio.Task[None] | None = None
        self._waiting: set[Desk] = set()

    async def app(
        self, body: bytes, message: dict[str, Any], desk: Desk | None, tools: Mapping[str, ToolInfo]
    ) -> ASGIApp:
        """The application that answers this one request, whose body has been read."""
        if self._serving is None:
            self._serving = asyncio.create_task(self._serve(), context=Context())
        while self._manager is None:
            if self._serving.done():
                self._serving.result()
            self._waiting |= {desk} if desk else set()
            await asyncio.sleep(_TICK)
        return partial(self._handle, self._manager, body, message, _Guest(desk, tools))

    async def close(self) -> None:
        if self._serving is not None:
            self._serving.cancel()
            await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        loading = asyncio.create_task(in_thread(_manager))
        while not loading.done():  # the wait is no agent's fault, and is left out of its time
            began = loop.time()
            await asyncio.wait([loading], timeout=_TICK)
            for desk in self._waiting:
                desk.episode.excused += loop.time() - began
        self._waiting.clear()
        async with loading.result().run():
            self._manager = loading.result()
            await asyncio.Event().wait()

    @staticmethod
    async def _handle(
        manager: "StreamableHTTPSessionManager",
        body: bytes,
        message: dict[str, Any],
        guest: _Guest,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def record_then_send(part: Message) -> None:
            """The SDK itself turns away arguments that are not an object, but the agent did try the call."""
            params = mapping(message.get("params"))
            if guest.desk and not guest.served and message.get("method") == "tools/call":
                guest.served = True
                if isinstance(params.get("arguments"), dict | None):
                    guest.desk.episode.report_gap(_TURNED_AWAY)
                else:
                    await guest.desk.call(str(params.get("name")), params["arguments"])
            await send(part)

        await manager.handle_request({**scope, "roadtest": guest}, replay, record_then_send)


def _manager() -> "StreamableHTTPSessionManager":
    from mcp.server.lowlevel import Server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    server = Server("roadtest", on_list_tools=_list_tools, on_call_tool=_call_tool)
    server.middleware.clear()  # its own spans are not the agent's
    return StreamableHTTPSessionManager(server, json_response=True, stateless=True, max_request_body_size=1 << 30)


async def _list_tools(ctx: Any, params: Any) -> Any:
    from mcp import types

    guest: _Guest = ctx.request.scope["roadtest"]
    tools = [
        types.Tool(
            name=info.name,
            description=info.description,
            input_schema={"type": "object", **(info.parameters or {})},
            annotations=types.ToolAnnotations(read_only_hint=not info.writes, idempotent_hint=info.idempotent),
        )
        for info in guest.tools.values()
    ]
    return types.ListToolsResult(tools=tools)


async def _call_tool(ctx: Any, params: Any) -> Any:
    from mcp import types

    guest: _Guest = ctx.request.scope["roadtest"]
    assert guest.desk is not None
    guest.served = True
    outcome = await guest.desk.call(params.name, params.arguments or {})
    failed = isinstance(outcome, ToolError)
    text = (error_text(outcome) if failed else result_text(outcome)).encode("utf-8", "backslashreplace").decode()
    return types.CallToolResult(
        content=[types.TextContent(text=text)],
        structured_content=outcome if isinstance(outcome, dict) and text == result_text(outcome) else None,
        is_error=failed,
    )
