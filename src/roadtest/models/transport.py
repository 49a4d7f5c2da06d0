"""Intercepts requests to models inside Python's HTTP clients: httpx and httpx2, requests and urllib.

The clients' classes are patched, so it does not matter when a client was made or which address it holds. A request
still leaves through the client's own transport, with its proxy, certificates and time-outs.
"""

import copy
import functools
import io
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from roadtest.core.bodies import decompress
from roadtest.models.exchange import Headers, HttpReply, Send
from roadtest.models.paths import may_be_conversation, may_be_model, model_api

T = TypeVar("T")

MAX_BODY_BYTES = 64 << 20

_ABOUT_THE_BYTES = ("content-length", "content-encoding", "transfer-encoding")


@dataclass(frozen=True, slots=True)
class ProxiedRequest:
    """An agent's request to a model, and the way to its provider."""

    api: str
    """What `paths.model_api` gave."""
    body: bytes
    headers: Headers
    """With the parameters of the query, since either can hold the key that errors must not show."""
    send: Send
    url: str
    blocking: bool = False
    """It comes from a client that is not async, so nothing may wait on an event loop."""


Handler = Callable[[ProxiedRequest], Coroutine[Any, Any, HttpReply]]
FindHandler = Callable[[str], Handler | None]
"""Takes what `paths.model_api` gave. It returns None to have the request sent as it is, and raises to prevent that."""


def patch_httpx(find_handler: FindHandler, httpx: ModuleType) -> None:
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

    def __init__(self, httpx: ModuleType, inner: Any, find_handler: FindHandler) -> None:
        self._httpx, self._inner, self._find_handler = httpx, inner, find_handler
        self._extensions: dict[str, Any] = {}

    def handle_request(self, request: Any) -> Any:
        body = request.read() if _may_read(request) else None
        return without_loop(self._handle(request, body, blocking=True))

    async def handle_async_request(self, request: Any) -> Any:
        return await self._handle(request, await request.aread() if _may_read(request) else None, blocking=False)

    async def _handle(self, request: Any, body: bytes | None, *, blocking: bool) -> Any:
        body = body and _decompressed(body, request.headers)
        api = model_api(request.method, request.url.path, request.headers, body)
        if api is None or (handle := self._find_handler(api)) is None or body is None:
            return await self._send(request, blocking=blocking)

        async def send(data: bytes) -> HttpReply:
            response = await self._send(request if data is body else self._with_body(request, data), blocking=blocking)
            self._extensions = response.extensions
            return HttpxReply(response, blocking=blocking)

        given = [*request.headers.multi_items(), *request.url.params.multi_items()]
        reply = await handle(ProxiedRequest(api, body, given, send, str(request.url), blocking))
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
    """Whether a request's body may be read: a POST that is not an upload, which may be too large to hold."""
    is_upload = request.headers.get("content-type", "").startswith("multipart/")
    return request.method == "POST" and not is_upload and may_be_conversation(request.url.path)


def _decompressed(body: bytes, headers: Mapping[str, str]) -> bytes:
    """A body that cannot be decompressed stays as it is, and so counts as unreadable."""
    with suppress(ValueError):
        return decompress(body, headers.get("content-encoding", ""), MAX_BODY_BYTES)
    return body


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
            while piece := without_loop(self._reply.read()):
                yield piece

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while piece := await self._reply.read():
                yield piece

        def close(self) -> None:
            without_loop(self._reply.close())

        async def aclose(self) -> None:
            await self._reply.close()

    return ReplyStream


def patch_requests(find_handler: FindHandler, sessions: Any) -> None:
    choose = sessions.Session.get_adapter

    def get_adapter(session: Any, url: str) -> Any:
        adapter = choose(session, url)
        return _Adapter(sessions, adapter, find_handler) if may_be_model(urlsplit(url).path) else adapter

    sessions.Session.get_adapter = get_adapter


class _Adapter:
    """Wraps a transport adapter of `requests`, for one request."""

    def __init__(self, sessions: Any, inner: Any, find_handler: FindHandler) -> None:
        self._sessions, self._inner, self._find_handler = sessions, inner, find_handler
        self._last: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def send(self, request: Any, **options: Any) -> Any:
        url, body = urlsplit(request.url), as_bytes(request.body)
        body = body and _decompressed(body, request.headers)
        api = model_api(request.method, url.path, request.headers, body)
        if api is None or (handle := self._find_handler(api)) is None or body is None:
            return self._inner.send(request, **options)

        async def send(data: bytes) -> HttpReply:
            self._last = self._inner.send(request if data is body else self._with_body(request, data), **options)
            return _RequestsReply(self._last)

        given = [(name.lower(), value) for name, value in request.headers.items() if isinstance(value, str)]
        given += parse_qsl(url.query)
        reply = without_loop(handle(ProxiedRequest(api, body, given, send, request.url, blocking=True)))
        return self._response(request, reply)

    def _with_body(self, request: Any, body: bytes) -> Any:
        changed = copy.copy(request)
        changed.prepare_headers({k: v for k, v in request.headers.items() if k.lower() not in _ABOUT_THE_BYTES})
        changed.prepare_body(body, files=None)
        return changed

    def _response(self, request: Any, reply: HttpReply) -> Any:
        raw = _RawResponse(reply, getattr(getattr(self._last, "raw", None), "_original_response", None))
        response = self._sessions.HTTPAdapter().build_response(request, raw)
        response.connection = self._inner
        return response


class _RequestsReply(HttpReply):
    """A response of `requests` whose body has not been read."""

    def __init__(self, response: Any) -> None:
        pairs = [(name.lower(), value) for name, value in response.headers.items()]
        super().__init__(response.status_code, [pair for pair in pairs if pair[0] not in _ABOUT_THE_BYTES])
        self._response, self._pieces = response, filter(None, response.iter_content(None))

    async def read(self) -> bytes:
        return next(self._pieces, b"")

    async def close(self) -> None:
        self._response.close()


class _RawResponse:
    """A reply, in the place of the urllib3 response from which `requests` reads."""

    def __init__(self, reply: HttpReply, original: Any) -> None:
        self.status, self.headers, self.reason = reply.status, reply.headers, getattr(original, "reason", "")
        self._original_response = original  # `requests` takes cookies from it
        self._reply, self._unread = reply, b""

    def read(self, amt: int | None = None, decode_content: bool = True) -> bytes:
        if amt is None:
            return b"".join(self.stream())
        piece = self._unread or without_loop(self._reply.read())
        self._unread = piece[amt:]
        return piece[:amt]

    def stream(self, amt: int | None = None, decode_content: bool = True) -> Iterator[bytes]:
        return iter(lambda: self.read(amt or 1 << 16), b"")

    def close(self) -> None:
        without_loop(self._reply.close())


def patch_urllib(find_handler: FindHandler, module: Any) -> None:
    send_as_is = module.AbstractHTTPHandler.do_open

    def do_open(opener: Any, connection: Any, request: Any, **options: Any) -> Any:
        url, headers = urlsplit(request.full_url), {name.lower(): value for name, value in request.header_items()}
        body = as_bytes(request.data) if may_be_conversation(url.path) else None
        body = body and _decompressed(body, headers)
        api = model_api(request.get_method(), url.path, headers, body) if body else None
        if api is None or body is None or (handle := find_handler(api)) is None:
            return send_as_is(opener, connection, request, **options)

        async def send(data: bytes) -> HttpReply:
            changed = copy.copy(request)
            changed.unredirected_hdrs = {}
            changed.headers = {k: v for k, v in headers.items() if k not in (*_ABOUT_THE_BYTES, "accept-encoding")}
            changed.data = data
            return _UrllibReply(send_as_is(opener, connection, changed, **options))

        given = [*headers.items(), *parse_qsl(url.query)]
        reply = without_loop(handle(ProxiedRequest(api, body, given, send, request.full_url, blocking=True)))
        received = module.http.client.HTTPMessage()
        for name, value in reply.headers:
            received[name] = value
        response = module.addinfourl(io.BufferedReader(_ReplyFile(reply)), received, request.full_url, reply.status)
        response.msg = response.reason = module.http.client.responses.get(reply.status, "")
        response.getheader, response.getheaders = received.get, received.items
        return response

    module.AbstractHTTPHandler.do_open = do_open


class _UrllibReply(HttpReply):
    """A response of urllib whose body has not been read."""

    def __init__(self, response: Any) -> None:
        pairs = [(name.lower(), value) for name, value in response.getheaders()]
        super().__init__(response.status, [pair for pair in pairs if pair[0] not in _ABOUT_THE_BYTES])
        self._response = response

    async def read(self) -> bytes:
        return bytes(self._response.read1(1 << 16))

    async def close(self) -> None:
        self._response.close()


class _ReplyFile(io.RawIOBase):
    """A reply as the file from which urllib's caller reads."""

    def __init__(self, reply: HttpReply) -> None:
        self._raw = _RawResponse(reply, None)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._raw.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        self._raw.close()
        super().close()


def as_bytes(body: Any) -> bytes | None:
    return body.encode() if isinstance(body, str) else body if isinstance(body, bytes) else None


def without_loop(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that blocks instead of waiting, so that sync and async clients share one implementation."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise RuntimeError("a request from a blocking client tried to wait on an event loop")
