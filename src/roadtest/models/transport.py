"""Intercepts requests to models inside httpx and httpx2, the HTTP clients of the providers' Python SDKs.

The clients' classes are patched, so it does not matter when a client was made or which address it holds. A request
still leaves through the client's own transport, with its proxy, certificates and time-outs.
"""

import functools
import importlib.util
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

from roadtest.models.exchange import Headers, HttpReply, Send
from roadtest.models.paths import may_be_model, model_api

T = TypeVar("T")

_LIBRARIES = ("httpx", "httpx2")
_ABOUT_THE_BYTES = ("content-length", "content-encoding", "transfer-encoding")


@dataclass(frozen=True, slots=True)
class ProxiedRequest:
    """An agent's request to a model, and the way to its provider."""

    api: str
    """What `paths.model_api` gave."""
    body: bytes
    headers: Headers
    send: Send
    blocking: bool = False
    """It comes from a client that is not async, so nothing may wait on an event loop."""


Handler = Callable[[ProxiedRequest], Awaitable[HttpReply]]


def intercept_httpx(find_handler: Callable[[], Handler | None]) -> None:
    """Patches each library now, or when it is imported. `find_handler` is called in the context of each request."""
    patch = functools.partial(_patch, find_handler)
    for name in _LIBRARIES:
        if name in sys.modules:
            patch(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(set(_LIBRARIES) - sys.modules.keys(), patch))


class _AfterImport:
    """An import hook that calls a function with each of some modules, once it has been loaded."""

    def __init__(self, names: set[str], then: Callable[[ModuleType], None]) -> None:
        self._names, self._then = names, then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        self._names.remove(name)  # so that the search below passes this hook by
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._names.add(name)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_call(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:
                    self._then(module)

            spec.loader.exec_module = load_and_call  # type: ignore[method-assign]
        return spec


def _patch(find_handler: Callable[[], Handler | None], httpx: ModuleType) -> None:
    def intercepted(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def transport_for_url(client: Any, url: Any) -> Any:
            transport = choose(client, url)
            return _Transport(httpx, transport, find_handler) if may_be_model(url.path) else transport

        return transport_for_url

    for client in (httpx.Client, httpx.AsyncClient):
        if client._transport_for_url.__module__ != __name__:  # httpx2 can be installed as an alias of httpx
            client._transport_for_url = intercepted(client._transport_for_url)


class _Transport:
    """Wraps a client's transport, sync or async, for one request."""

    def __init__(self, httpx: ModuleType, inner: Any, find_handler: Callable[[], Handler | None]) -> None:
        self._httpx, self._inner, self._find_handler = httpx, inner, find_handler
        self._extensions: dict[str, Any] = {}

    def handle_request(self, request: Any) -> Any:
        body = request.read() if _may_read(request) else None
        return _without_loop(self._handle(request, body, blocking=True))

    async def handle_async_request(self, request: Any) -> Any:
        return await self._handle(request, await request.aread() if _may_read(request) else None, blocking=False)

    async def _handle(self, request: Any, body: bytes | None, *, blocking: bool) -> Any:
        api = model_api(request.method, request.url.path, request.headers, body)
        if api is None or body is None or (handle := self._find_handler()) is None:
            return await self._send(request, blocking=blocking)

        async def send(data: bytes) -> HttpReply:
            response = await self._send(request if data is body else self._with_body(request, data), blocking=blocking)
            self._extensions = response.extensions
            return HttpxReply(response, blocking=blocking)

        reply = await handle(ProxiedRequest(api, body, request.headers.multi_items(), send, blocking))
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.headers]
        extensions = {key: value for key, value in self._extensions.items() if key != "reason_phrase"}
        stream = _stream_class(self._httpx)(reply)
        return self._httpx.Response(reply.status, headers=headers, stream=stream, extensions=extensions)

    async def _send(self, request: Any, *, blocking: bool) -> Any:
        return self._inner.handle_request(request) if blocking else await self._inner.handle_async_request(request)

    def _with_body(self, request: Any, body: bytes) -> Any:
        headers = [pair for pair in request.headers.raw if pair[0].decode("latin-1").lower() not in _ABOUT_THE_BYTES]
        return self._httpx.Request("POST", request.url, headers=headers, content=body, extensions=request.extensions)


def _may_read(request: Any) -> bool:
    """An upload is left as it is, since it may be too large to hold."""
    return request.method == "POST" and not request.headers.get("content-type", "").startswith("multipart/")


class HttpxReply(HttpReply):
    """A response of httpx or httpx2 whose body has not been read."""

    def __init__(self, response: Any, *, blocking: bool) -> None:
        pairs = [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in response.headers.raw]
        super().__init__(response.status_code, [pair for pair in pairs if pair[0] not in _ABOUT_THE_BYTES])
        self._response, self._blocking = response, blocking
        self._pieces = response.iter_bytes() if blocking else response.aiter_bytes()

    async def read(self) -> bytes:
        return next(self._pieces, b"") if self._blocking else await anext(self._pieces, b"")

    async def close(self) -> None:
        if self._blocking:
            self._response.close()
        else:
            await self._response.aclose()


@functools.cache
def _stream_class(httpx: Any) -> Any:
    class ReplyStream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, reply: HttpReply) -> None:
            self._reply = reply

        def __iter__(self) -> Iterator[bytes]:
            while piece := _without_loop(self._reply.read()):
                yield piece

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while piece := await self._reply.read():
                yield piece

        def close(self) -> None:
            _without_loop(self._reply.close())

        async def aclose(self) -> None:
            await self._reply.close()

    return ReplyStream


def _without_loop(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that blocks instead of waiting, so that sync and async clients share one implementation."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a request from a blocking client tried to wait on an event loop")
