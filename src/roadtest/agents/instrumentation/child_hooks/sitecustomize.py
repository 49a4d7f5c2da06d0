"""Tells the worker when a Python child process sends a request that may be for a model, or loads a marked file.

The child finds this file through `PYTHONPATH`. It may be any Python, so only the standard library is used.
"""

# Importing pathlib or typing would slow the start of every child.
# ruff: noqa: PTH119, PTH120

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WATCHED_FILES = "ROADTEST_WATCHED_FILES"
"""The environment variable that lists the files with marked functions. A child that lacks it reports nothing."""
_REQUEST = rb"(?s)(POST|GET(?=.*(?i:upgrade: websocket))) (\S+) HTTP/1\.1\r\n"


def watch() -> None:
    """Starts reporting. Sockets are patched at the first connection, so a child that makes none pays nothing."""
    files = os.environ.get(WATCHED_FILES, "").split(os.pathsep)
    names = {os.path.basename(file) for file in files}

    def on_event(event: str, args: tuple[object, ...]) -> None:
        if event == "socket.connect":
            _patch_sockets()
        elif event == "exec" and os.path.basename(file := getattr(args[0], "co_filename", "")) in names:
            _ask_worker({"loaded": os.path.realpath(file)})

    sys.addaudithook(on_event)


def _patch_sockets() -> None:
    """Wraps the methods through which every HTTP client writes, before any encryption."""
    methods = {"socket.socket": ("send", "sendall", "sendmsg"), "ssl.SSLSocket": ("send",), "ssl.SSLObject": ("write",)}
    for path, names in methods.items():
        module, _, kind = path.partition(".")
        owner = getattr(sys.modules.get(module), kind, None)
        for name in names:
            if (send := getattr(owner, name, None)) and getattr(send, "__name__", "") != "send_and_report":
                setattr(owner, name, _reporting(send))


def _reporting(send: Any) -> Any:
    import re

    def send_and_report(self: object, data: Any, *args: Any, **options: Any) -> object:
        first = data
        if send.__name__ == "sendmsg":  # it takes several buffers
            first = next(iter(data := list(data)), b"")
        head = bytes(memoryview(first)[:8192])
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


def _load_hidden_sitecustomize() -> None:
    """Runs the `sitecustomize` that Python would have found without this one."""
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := PathFinder.find_spec(__name__)) and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if WATCHED_FILES in os.environ:
        watch()
    _load_hidden_sitecustomize()
