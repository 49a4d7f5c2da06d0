"""`roadtest serve` on loopback, in a thread of this process or as the real command."""

import re
import subprocess
import threading
from contextlib import contextmanager

import httpx2

from tests.support.internals import Settings, address, listen, open_site, server_for
from tests.support.project import wait_until


@contextmanager
def serving(project, **settings):
    """Yields a client of a server on the project's store, with its suite if it has one.

    The client carries the token, if there is one. `client.url` is the server's address and `client.site` its `Site`.
    """
    suite = project.folder if (project.folder / "roadtest.yaml").exists() else None
    with listen(Settings(port=0)) as listener:
        chosen = Settings(port=listener.getsockname()[1], **settings)
        with open_site(chosen, suite, project.store) as site:
            server = server_for(site)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                wait_until(lambda: server.started or not thread.is_alive())
                with _client(address(chosen), chosen.token) as client:
                    client.site = site
                    yield client
            finally:
                server.should_exit = True
                thread.join(30)


@contextmanager
def serving_command(project, *args):
    """Yields a client of the command, whose process is `client.process`. It is killed afterwards."""
    with project.start("serve", "--port", 0, *args, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            with _client(re.search(r"http://[^/]+", process.stdout.readline())[0], None) as client:
                client.process = process
                yield client
        finally:
            process.kill()


def _client(url, token):
    headers = {"Authorization": f"Bearer {token}".encode()} if token else {}
    client = httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False)
    client.url = url
    return client
