"""Using the tools of the user's MCP server, over stdio or streamable HTTP."""

import asyncio
import json
import os
import re
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from roadtest.core.errors import InfraError, InputError, ToolError, describe
from roadtest.core.processes import end_tree, new_mark, tree_options
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.values import Json, is_number, show
from roadtest.core.variables import expand
from roadtest.suite.spec.world import McpSpec
from roadtest.traces.outcomes import mcp_value
from roadtest.world.context import Context
from roadtest.world.declared import SchemaTool
from roadtest.world.loop import WorldLoop

_START_SECONDS = 120.0
_STOP_SECONDS = 10.0
_DOWN = frozenset({401, 404, 429, 502, 503, 504})
"""HTTP statuses that mean that the server is unavailable, and not that the call failed."""
_REFUSED = frozenset({401, 403})
_MISCONFIGURED = (
    r"(?i)(Import|ModuleNotFound|Syntax|Name|Key)Error|cannot find (module|package)|no module named|no such file"
    r"|command not found|environment variable|is not set|\b40[13]\b"
)
"""Finds in a server's log a failed import, a missing file or variable, or refused credentials."""
_PROTOCOL_CODES = {
    types.INVALID_PARAMS: "INVALID_ARGUMENT",
    types.METHOD_NOT_FOUND: "UNKNOWN_TOOL",
    types.INTERNAL_ERROR: "INTERNAL",
}
_PYTHON_SDK_PREFIX = r"^(?:Error executing tool [^\s:]+(?:: |$))+"
_statuses: ContextVar[list[int]] = ContextVar("roadtest_mcp_statuses")
"""The error statuses of the current task's HTTP request, which the SDK's exceptions do not include."""


class McpTool(SchemaTool):
    """A tool of the MCP server. It is called through the current attempt's session."""

    is_async = True

    async def run(self, ctx: Context, args: dict[str, Any]) -> Json:
        assert ctx._handles is not None and ctx._handles.mcp is not None
        return await ctx._handles.mcp.call(self.info.name, args)


class McpSession:
    """One attempt's connection to the server. For a `command`, this includes the server's process."""

    def __init__(self, spec: McpSpec, folder: Path, variables: Mapping[str, str], loop: WorldLoop) -> None:
        self._spec, self._folder, self._variables, self._loop = spec, folder, variables, loop
        self._mark = new_mark()
        self._client: Future[Client] = Future()
        self._session_task: Future[None] | None = None
        self._scope: anyio.CancelScope | None = None
        self._failures: list[int] = []
        self._log = tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")  # noqa: SIM115  see close()

    def connect(self) -> None:
        """Starts or connects to the server. Raises InputError if it is misconfigured, and InfraError if it is down."""
        self._session_task = self._loop.start(self._keep_open())
        try:
            self._client.result(_START_SECONDS)
        except InputError:
            raise
        except TimeoutError:
            raise self._outage(
                Text(f"it did not answer within {_START_SECONDS:g} s", f"{_START_SECONDS:g} 秒内没有响应")
            ) from None
        except Exception as error:
            down = self._outage(f"HTTP {self._failures[-1]}" if self._failures else _cause(error))
            self._log.seek(0)
            misconfigured = _REFUSED.intersection(self._failures[-1:]) or re.search(_MISCONFIGURED, self._log.read())
            raise InputError(down.text) if misconfigured else down from None

    def list_tools(self) -> list[McpTool]:
        async def pages() -> list[types.Tool]:
            page = await self._client.result().list_tools()
            tools = list(page.tools)
            cursors: set[str | None] = {None}
            while page.next_cursor not in cursors:  # "" is a cursor too, but some servers end their last page with it
                cursors.add(page.next_cursor)
                page = await self._client.result().list_tools(cursor=page.next_cursor)
                tools += page.tools
            return tools

        tools = self._loop.start(asyncio.wait_for(pages(), _START_SECONDS)).result()
        if not tools:
            raise InputError(Text("it has none", "它没有任何工具"))
        return [McpTool(tool_info(tool)) for tool in {tool.name: tool for tool in tools}.values()]

    async def call(self, name: str, args: dict[str, Json]) -> Json:
        statuses: list[int] = []
        _statuses.set(statuses)
        try:
            answer = await self._client.result().call_tool(name, args)
        except MCPError as error:
            if statuses and statuses[-1] == 403:
                raise ToolError("PERMISSION_DENIED", "the MCP server answered HTTP 403") from None
            if statuses and statuses[-1] in _DOWN:
                raise self._outage(f"HTTP {statuses[-1]}") from None
            # Servers use this code for errors of their own too.
            if error.code == types.CONNECTION_CLOSED and not await self._is_alive():
                raise self._outage(error.message) from None
            raise protocol_error(error) from None
        except Exception as error:
            if not await self._is_alive():
                raise self._outage(_cause(error)) from None
            raise
        return result_of(answer)

    async def _is_alive(self) -> bool:
        with suppress(Exception):
            await asyncio.wait_for(self._client.result().list_tools(), _STOP_SECONDS)
            return True
        return False

    def close(self) -> None:
        async def cancel() -> None:
            if self._scope is not None:
                self._scope.cancel()

        try:
            if self._session_task is not None:
                self._loop.start(cancel())
                with suppress(Exception):
                    self._session_task.result(_STOP_SECONDS)
        finally:
            if self._spec.command:
                end_tree(self._mark)
            self._log.close()

    async def _keep_open(self) -> None:
        """Keeps the session open until it is cancelled. The SDK requires one task to both enter and leave it."""
        try:
            with anyio.CancelScope() as self._scope:
                async with AsyncExitStack() as stack:
                    transport = self._stdio() if self._spec.command else await self._http(stack)
                    client = Client(transport, cache=None, validate_tool_results=False)
                    self._client.set_result(await stack.enter_async_context(client))
                    await anyio.sleep_forever()
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(self._explained(error))

    def _stdio(self) -> Any:
        program, *args = (expand(part, self._variables) for part in self._spec.command or ())
        if os.path.dirname(program):  # noqa: PTH120  pathlib would drop a leading "./"
            program = str(self._folder / program)
        own = {name: expand(value, self._variables) for name, value in self._spec.env.items()}
        env = tree_options(self._mark, own)["env"]
        return stdio_client(StdioServerParameters(command=program, args=args, env=env, cwd=self._folder), self._log)

    async def _http(self, stack: AsyncExitStack) -> Any:
        url = expand(self._spec.url or "", self._variables)
        if not url.startswith(("http://", "https://")):
            raise InputError("its `url` must start with http:// or https://")
        client = httpx2.AsyncClient(
            headers={name: expand(value, self._variables) for name, value in self._spec.headers.items()},
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [self._record_status]},
        )
        await stack.enter_async_context(client)
        return streamable_http_client(url, http_client=client, keep_open_on_network_error=True)

    async def _record_status(self, response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            _statuses.get(self._failures).append(response.status_code)

    def _explained(self, error: Exception) -> Exception:
        if self._spec.command and isinstance(error, FileNotFoundError | PermissionError):
            return InputError(
                Text(
                    f"cannot start {self._spec.command[0]!r}: {error.strerror}",
                    f"无法启动 {self._spec.command[0]!r}：{error.strerror}",
                )
            )
        return error

    def _outage(self, cause: Text | str) -> InfraError:
        self._log.seek(0)
        lines = [line.strip() for line in self._log if line.strip()]
        failed = Text("the MCP server failed (", "MCP 服务器出现故障（") + cause + Text(")", "）")
        return InfraError(failed + Text("; its last log line: ", "；其最后一行日志：") + lines[-1] if lines else failed)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.message if isinstance(error, MCPError) else describe(error)


def tool_info(tool: types.Tool) -> ToolInfo:
    """Converts a tool that an MCP server lists. It counts as writing unless the server says that it is read-only."""
    hints = tool.annotations or types.ToolAnnotations()
    return ToolInfo(
        name=tool.name,
        description=tool.description or "",
        parameters=tool.input_schema,
        writes=hints.read_only_hint is not True,
        idempotent=hints.idempotent_hint is True,
    )


def result_of(answer: types.CallToolResult) -> Json:
    """Converts a server's answer to a tool result. Raises ToolError if the answer is an error.

    The result is the structured content, or else the text, which is parsed if it is a JSON object or list.
    """
    parts = [
        _parsed(part.text) if isinstance(part, types.TextContent) else part.model_dump(by_alias=True, exclude_none=True)
        for part in answer.content
    ]
    shown, structured = parts[0] if len(parts) == 1 else parts or None, answer.structured_content
    if answer.is_error:
        raise _failure(answer, shown)
    return mcp_value(shown, structured)


def _failure(answer: types.CallToolResult, shown: Json) -> ToolError:
    """Builds the error of a failed call. Its words are in the text, and its code may be in the structured content."""
    parts = [part.resource if isinstance(part, types.EmbeddedResource) else part for part in answer.content]
    texts = [
        part.text for part in parts if isinstance(part, types.TextContent | types.TextResourceContents) and part.text
    ]
    from_text = _tool_error("\n".join(texts) if texts else shown)
    if answer.structured_content is None:
        return from_text
    stated = _tool_error(answer.structured_content)
    if not texts:
        return stated
    if stated.code == "TOOL_ERROR":
        return from_text
    said = from_text.message
    return ToolError(stated.code, said if stated.message in said else f"{stated.message}\n{said}", stated.retry_after)


def protocol_error(error: MCPError) -> ToolError:
    return _tool_error(error.message, _PROTOCOL_CODES.get(error.code, "TOOL_ERROR"))


def _parsed(text: str) -> Json:
    try:
        return json.loads(text, parse_constant=str) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text


def _tool_error(reported: Json, code: str = "TOOL_ERROR") -> ToolError:
    """Builds a ToolError from a server's error, using the code in it if there is one."""
    if isinstance(reported, str):
        text = re.sub(_PYTHON_SDK_PREFIX, "", reported)
        if reported and not text:  # that SDK hides the cause of a crash
            return ToolError("INTERNAL", reported)
        if re.match(r"\d+ validation errors? for |(?:MCP error -32602|Input validation error): ", text):
            return ToolError("INVALID_ARGUMENT", text)
        if found := re.match(r"([A-Z][A-Z0-9_]{2,})(?::\s*|$)", text):
            return ToolError(found[1], text[found.end() :])
        reported = _parsed(text)
    body = reported["error"] if isinstance(reported, dict) and isinstance(reported.get("error"), dict) else reported
    if isinstance(body, dict) and isinstance(body.get("code"), str):
        wait = body.get("retry_after")
        return ToolError(body["code"], str(body.get("message", "")), wait if is_number(wait) else None)
    return ToolError(code, reported if isinstance(reported, str) else show(reported, 2000))
