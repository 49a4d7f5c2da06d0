"""Opening the port, the store and the suite, and serving until stopped."""

import errno
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import uvicorn

from roadtest.api.suites import SuitePath, open_suite
from roadtest.core import SUITE_FILE_NAMES
from roadtest.core.errors import InputError
from roadtest.server.app import create_app
from roadtest.server.site import Settings, Site
from roadtest.store import Location, Store


def serve(settings: Settings, suite: SuitePath | None, ready: Callable[[Site], None]) -> None:
    """With no `suite`, the one in the current folder is used if there is one."""
    if suite is None and any(Path(name).is_file() for name in SUITE_FILE_NAMES):
        suite = "."
    with listen(settings) as listener:
        settings = replace(settings, port=listener.getsockname()[1])
        with open_site(settings, suite) as site:
            server = server_for(site)
            ready(site)
            server.run([listener])


@contextmanager
def open_site(settings: Settings, suite: SuitePath | None, store: Location = None) -> Iterator[Site]:
    with open_suite(suite) if suite else nullcontext() as loaded, Store(store) as opened:
        yield Site(opened, loaded, settings)


def server_for(site: Site) -> uvicorn.Server:
    """It keeps no access log, which would hold `?token=`."""
    config = uvicorn.Config(
        create_app(site),
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=120,  # longer than an exporter's pause between batches
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def listen(settings: Settings) -> socket.socket:
    host, port = settings.host, settings.port
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        busy = error.errno == errno.EADDRINUSE
        cause = "another program is using that port; choose another with --port" if busy else error.strerror
        raise InputError(f"cannot listen on {host}:{port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"
