"""Patches Python's HTTP and WebSocket clients, so that no request to a model goes unnoticed.

`transport` hands the requests of httpx, requests and urllib to a handler. In the other clients a request is only
noticed, so that its trial does not count as fully seen.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from roadtest.models.exchange import HttpReply
from roadtest.models.paths import UNREAD, is_model_event, may_be_model, model_api
from roadtest.models.transport import (
    FindHandler,
    Handler,
    ProxiedRequest,
    as_bytes,
    patch_httpx,
    patch_requests,
    patch_urllib,
    without_loop,
)

_SOCKET_SENDERS = {
    "websockets.asyncio.connection": ("Connection", "send"),
    "websockets.sync.connection": ("Connection", "send"),
    "websockets.legacy.protocol": ("WebSocketCommonProtocol", "send"),
    "websocket._core": ("WebSocket", "send"),
    "aiohttp.client_ws": ("ClientWebSocketResponse", "send_str"),
}


def intercept_clients(find_handler: FindHandler) -> None:
    """Patches each library now, or when it is imported. `find_handler` is called in the context of each request."""
    patches = {
        "httpx": patch_httpx,
        "httpx2": patch_httpx,
        "requests.sessions": patch_requests,
        "urllib.request": patch_urllib,
        "http.client": _watch_connection,
        "urllib3.connection": _watch_connection,
        "aiohttp.client": _watch_aiohttp,
        **dict.fromkeys(_SOCKET_SENDERS, _watch_websocket),
    }

    def patch(name: str, module: ModuleType) -> None:
        patches[name](find_handler, module)

    for name in patches.keys() & sys.modules.keys():
        patch(name, sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(patches.keys() - sys.modules.keys(), patch))


class _AfterImport:
    """An import hook that calls a function with each of some modules, once it has been loaded."""

    def __init__(self, names: set[str], then: Callable[[str, ModuleType], None]) -> None:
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
                    self._then(name, module)

            spec.loader.exec_module = load_and_call  # type: ignore[method-assign]
        return spec


def _watch_connection(find_handler: FindHandler, module: Any) -> None:
    """Patches `http.client`, or urllib3, on which boto3 is built."""
    send = module.HTTPConnection.request

    @functools.wraps(send)
    def request(connection: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
        given = {**dict(zip(("body", "headers"), args, strict=False)), **options}
        _notice(find_handler, method, url, given.get("headers"), given.get("body"))
        return send(connection, method, url, *args, **options)

    module.HTTPConnection.request = request


def _watch_aiohttp(find_handler: FindHandler, module: Any) -> None:
    send = module.ClientSession._request

    @functools.wraps(send)
    async def request(session: Any, method: str, url: Any, **options: Any) -> Any:
        keys = options["json"] if isinstance(options.get("json"), dict) else ()
        body = options.get("data") or " ".join(f'"{key}"' for key in keys)
        _notice(find_handler, method, f"/{str(url).lstrip('/')}", options.get("headers"), body)
        return await send(session, method, url, **options)

    module.ClientSession._request = request


def _watch_websocket(find_handler: FindHandler, module: Any) -> None:
    """Patches the sending of messages, and not the opening of a socket, since one socket may serve many trials."""
    kind, name = _SOCKET_SENDERS[module.__name__]
    send = getattr(getattr(module, kind), name)

    @functools.wraps(send)
    def send_message(socket: Any, *args: Any, **options: Any) -> Any:
        if is_model_event(as_bytes(next(iter([*args, *options.values()]), None)) or b""):
            _report_unread(find_handler(UNREAD), b"")
        return send(socket, *args, **options)

    setattr(getattr(module, kind), name, send_message)


def _notice(find_handler: FindHandler, method: str, url: str, headers: Any, body: Any) -> None:
    """Tells the handler of a request that it cannot read. The client sends it, unless the handler raises."""
    path = url.partition("?")[0]
    if not may_be_model(path):
        return
    names, data = [str(name).lower() for name in dict(headers or ())], as_bytes(body)
    api = model_api(method.upper(), path, names, data)
    if api is not None:
        _report_unread(find_handler(api), data or b"")


def _report_unread(handle: Handler | None, body: bytes) -> None:
    if handle is not None:
        without_loop(handle(ProxiedRequest(UNREAD, body, [], _send_nothing, "", blocking=True)))


async def _send_nothing(body: bytes) -> HttpReply:
    return HttpReply(200, [])
