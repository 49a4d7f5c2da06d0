"""The HTTP server on which one worker's trials serve their tools. It shares the worker's event loop."""

import asyncio
import errno
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context
from urllib.parse import urlsplit

import uvicorn

from roadtest.agents.remote.server import Policy, Routes
from roadtest.agents.remote.trials import Desks
from roadtest.core.errors import InputError
from roadtest.core.tools import ToolInfo
from roadtest.spec.gateway import GatewaySpec, is_loopback

_HANDOVER_SECONDS = 3.0
"""How long to wait for the port, which the worker that this one replaces may still hold."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Endpoint:
    def __init__(self, spec: GatewaySpec | None, tools: Mapping[str, ToolInfo]) -> None:
        self.desks = Desks()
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
        self._routes = Routes(self.desks, policy, tools)
        self._starting: asyncio.Task[str] | None = None
        self._serving: tuple[_Server, asyncio.Task[None]] | None = None

    async def url(self) -> str:
        """Starts the server the first time. Raises InputError if its address cannot be had."""
        if self._starting is None or (self._starting.done() and self._serving is None):
            self._starting = asyncio.create_task(self._start(), context=Context())
        return await asyncio.shield(self._starting)

    async def close(self) -> None:
        if self._serving is not None:
            server, task = self._serving
            task.cancel()  # a graceful shutdown would wait for clients that are gone
            for listener in getattr(server, "servers", ()):
                listener.close()
        await self._routes.mcp.close()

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
        deadline = loop.time() + _HANDOVER_SECONDS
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
