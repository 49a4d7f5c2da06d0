"""The child process in which the viewer computes large reports and makes tasks."""

import os
import signal
import socket
import threading
from contextlib import suppress

import httpx2
import psutil
import pytest

from tests.support.project import task, wait_until

HANGS_IN_A_CHILD = """
import multiprocessing, os, pathlib, threading
from bank import world
if multiprocessing.parent_process():
    pathlib.Path("child.pid").write_text(str(os.getpid()))
    threading.Event().wait()
"""


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.skipif(os.name == "nt", reason="it sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_hung_child_neither_keeps_the_server_alive_nor_outlives_it(project, name):
    project.write("hangs.py", HANGS_IN_A_CHILD)
    project.suite([task("unpaid", [])], world="hangs:world")
    project.run(name="r")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    pid_file = project.folder / "child.pid"
    server = project.start("serve", "--port", port)

    def confirm():
        with suppress(httpx2.HTTPError):
            url = f"http://127.0.0.1:{port}/runs/r/confirm?trial=unpaid.0.0"
            httpx2.post(url, follow_redirects=True, timeout=60, trust_env=False)

    try:
        wait_until(lambda: any(each.status == "LISTEN" for each in psutil.Process(server.pid).net_connections()))
        threading.Thread(target=confirm, daemon=True).start()
        child = int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))
        server.send_signal(getattr(signal, name))
        server.wait(60)
        wait_until(lambda: has_ended(child))
    finally:
        server.kill()
