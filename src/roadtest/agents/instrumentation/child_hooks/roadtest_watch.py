"""Tells the worker when a Python child process sends a request that may be for a model, or loads a marked file.

The child may be any Python from 3.8 on, so only the standard library is used.
"""

# Importing pathlib or typing would slow the start of every child.
# ruff: noqa: PTH119

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WATCHED_FILES = "ROADTEST_WATCHED_FILES"
"""The environment variable that lists the files with marked functions. A child that lacks it reports nothing."""
_REQUEST = rb"(?s)(POST|GET(?=.*(?i:upgrade: websocket))) (\S+) HTTP/1\.1\r\n"
_SENDERS = {
    "socket": ("socket.send", "socket.sendall", "socket.sendmsg"),
    "ssl": ("SSLSocket.send", "SSLObject.write"),
    "gevent.socket": ("socket.send",),
    "gevent.ssl": ("SSLSocket.send",),
}
"""By module: the methods through which every HTTP client writes, before any encryption."""


def watch_requests() -> None:
    """Patches the sockets, now or once their modules are imported."""
    for name in _SENDERS.keys() & sys.modules.keys():
        _patch(name, sys.modules[name])
    sys.meta_path.insert(0, _PatchAfterImport())


def watch_files() -> None:
    """Reports the marked files that this process runs. An audit hook slows Python, so it is added only for those."""
    files = set(filter(None, os.environ[WATCHED_FILES].split(os.pathsep)))
    names = {os.path.basename(file) for file in files}

    def on_event(event: str, args: tuple[object, ...]) -> None:
        if event == "exec":
            file = getattr(args[0], "co_filename", "")
            if os.path.basename(file) in names and os.path.realpath(file) in files:
                _ask_worker({"loaded": True})

    if files:
        sys.addaudithook(on_event)


class _PatchAfterImport:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _SENDERS:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                _patch(name, module)

            spec.loader.exec_module = load_and_patch
        return spec


def _patch(name: str, module: Any) -> None:
    for kind, method in (each.split(".") for each in _SENDERS[name]):
        owner = getattr(module, kind, None)
        if (send := getattr(owner, method, None)) and send.__name__ != "send_and_report":
            setattr(owner, method, _reporting(send))


def _reporting(send: Any) -> Any:
    def send_and_report(self: object, data: Any, *args: Any, **options: Any) -> object:
        import re

        first = data
        if send.__name__ == "sendmsg":  # it takes several buffers
            first = next(iter(data := list(data)), b"")
        head = bytes(first[:8192]) if isinstance(first, (bytes, bytearray, memoryview)) else b""
        if found := re.match(_REQUEST, head):
            request = {"method": found[1].decode(), "path": found[2].decode("latin-1").partition("?")[0]}
            keys = re.findall(r'(?m)^[\w-]+(?=:)|"(?:model|input|messages)"', head.decode("latin-1").lower())
            if _ask_worker({**request, "keys": keys}):
                raise ConnectionAbortedError("roadtest has ended this trial")
        return send(self, data, *args, **options)

    return send_and_report


def _ask_worker(message: dict[str, object]) -> bool:
    """Sends a message to `children.ChildCallServer`, and returns whether the child must stop."""
    import json
    import socket

    port, token = os.environ["ROADTEST_WORKER_ADDRESS"].split()
    line = json.dumps({**message, "pids": [os.getpid(), os.getppid()]})
    try:
        with socket.create_connection(("127.0.0.1", int(port))) as connection, connection.makefile("rb") as answers:
            connection.sendall(f"{token}\n{line}\n".encode())
            return b"stop" in answers.readline()
    except OSError:  # the run is over
        return False
