"""Runs `python -m roadtest` in a fork of a process that has already imported it, which saves a second a command.

The command still has a process of its own, with real arguments, folder, environment, output files and exit status,
and its workers start as they always do. This file is both the client and, as a script, the server.
"""

import atexit
import gc
import json
import os
import re
import runpy
import select
import signal
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, CompletedProcess, Popen, TimeoutExpired

_PRELOADED = [
    "alembic.command",
    "charset_normalizer",
    "sqlalchemy.dialects.sqlite",
    "roadtest.production.exporting",
    "roadtest.production.importing",
    "roadtest.production.review",
    "roadtest.production.triage",
    "roadtest.release.history",
    "roadtest.runner.probes.commands",
    "roadtest.runner.running",
    "roadtest.ui.cli.progress",
    "roadtest.ui.report.formats",
    "roadtest.ui.report.html",
    "roadtest.ui.report.terminal",
]
_READ_AT_START = re.compile(r"PYTHON\w+|LANG|LC_\w+|TZ")
_ENVIRONMENT = dict(os.environ)  # now, before a test can change it
_idle_servers = []


def can_fork(env):
    """Whether a fork would behave as a new interpreter does, which reads some variables only when it starts."""
    changed = {name for name, _ in env.items() ^ _ENVIRONMENT.items()}
    return sys.platform == "linux" and not any(map(_READ_AT_START.fullmatch, changed))


def run_forked(args, cwd, env, timeout):
    """Like `subprocess.run` of `python -m roadtest *args`, with its output captured as text."""
    with _server() as server, tempfile.TemporaryDirectory(prefix="roadtest-test-output-") as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        request = {"args": args, "cwd": cwd, "env": env, "outputs": outputs}
        server.stdin.write(json.dumps(request, default=str).encode() + b"\n")
        pid = int(server.stdout.readline())
        try:
            if not select.select([server.stdout], [], [], timeout)[0]:
                raise TimeoutExpired(args, timeout)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            status = int(server.stdout.readline())
        return CompletedProcess(args, status, *(file.read_text(encoding="utf-8") for file in outputs))


@contextmanager
def _server():
    """A server runs one command at a time, so threads that overlap each get their own."""
    try:
        server = _idle_servers.pop()
    except IndexError:
        server = Popen([sys.executable, "-P", __file__], stdin=PIPE, stdout=PIPE, env=_ENVIRONMENT, bufsize=0)
        atexit.register(server.communicate)
    yield server
    _idle_servers.append(server)


def _serve():
    """Forks for each request, and answers with the child's id and then its status. Only a child returns a request."""
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def _become_command(args, cwd, env, outputs):
    for descriptor, path in enumerate([os.devnull, *outputs]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = args
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` does
    runpy.run_module("roadtest", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for module in _PRELOADED:
        import_module(module)
    import_module("roadtest.suite.schema").definitions()  # pydantic builds the specs on first use
    gc.freeze()  # or each child would copy every page that its collector visits
    _become_command(**_serve())
