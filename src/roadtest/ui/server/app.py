"""Builds the web application from the receiver, the metrics and the viewer, and serves it."""

import errno
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware

from roadtest.core import SUITE_FILE_NAMES
from roadtest.core.errors import InputError
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.store import Location, Store
from roadtest.store.database import StoreError
from roadtest.ui.server import metrics, viewer
from roadtest.ui.server.errors import handle_error
from roadtest.ui.server.protection import Protection
from roadtest.ui.server.receiver import Intake
from roadtest.ui.server.sign_in import SignIn
from roadtest.ui.server.site import Settings, Site
from roadtest.ui.server.viewer.background import ReportCache, stop_subprocesses
from roadtest.ui.server.viewer.search import Search


def create_app(site: Site) -> Starlette:
    rejections = metrics.RejectionCounters()
    intake, sign_in = Intake(site, rejections), SignIn(site.settings.token)
    search = Search(site.store)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        with search.indexing():
            async with intake.lifespan(app):
                yield

    app = Starlette(
        routes=[*intake.routes(), *metrics.routes(site, rejections), *sign_in.routes(), *viewer.routes()],
        middleware=[Middleware(rejections.counting), Middleware(Protection, site.settings, sign_in)],
        exception_handlers=dict.fromkeys((HTTPException, StoreError, Exception), handle_error),
        lifespan=lifespan,
    )
    app.state.site, app.state.cache, app.state.search = site, ReportCache(), search
    return app


def serve(settings: Settings, suite: SuitePath | None, ready: Callable[[Site], None]) -> None:
    """Serves until stopped, calling `ready` once the port is open. `suite` defaults to the current folder's, if any."""
    if suite is None and any(Path(name).is_file() for name in SUITE_FILE_NAMES):
        suite = "."
    with listen(settings) as listener:
        settings = replace(settings, port=listener.getsockname()[1])
        with open_site(settings, suite) as site:
            server = server_for(site)
            ready(site)
            try:
                server.run([listener])
            finally:
                stop_subprocesses()


@contextmanager
def open_site(settings: Settings, suite: SuitePath | None, store: Location = None) -> Iterator[Site]:
    """Opens the store and the suite that the server uses."""
    with open_suite(suite) if suite else nullcontext() as loaded, Store(store) as opened:
        yield Site(opened, loaded, settings)


def server_for(site: Site) -> uvicorn.Server:
    """Configures uvicorn. The access log is off, because URLs may contain `?token=`."""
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
    """Opens the listening socket. Raises InputError if the port cannot be used."""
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
    """Returns the URL at which a browser on this machine reaches the server."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"
