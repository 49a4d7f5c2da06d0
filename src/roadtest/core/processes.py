"""Child processes and signals: running Python in a child, killing a process tree, and deferring Ctrl-C."""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, Self

from roadtest.core.text import Text

_MARK = "ROADTEST_PROCESS_TREE"

Inbox = SimpleQueue[tuple["ChildProcess", Any]]
"""Messages from children, each with its sender. The message None means that the child's output has ended."""


def new_mark() -> str:
    """A random value that identifies the processes of one tree."""
    return os.urandom(8).hex()


def tree_options(mark: str, env: dict[str, str] | None = None) -> dict[str, Any]:
    """`Popen` options for a process that `end_tree` can kill, and that the terminal's Ctrl-C does not reach.

    The mark is an environment variable. Descendants inherit it, so it also finds those that left the process group
    or lost their parent.
    """
    env = dict(os.environ if env is None else env)
    env[_MARK] = f"{os.environ.get(_MARK, '')} {mark}".strip()
    if sys.platform == "win32":
        return {"env": env, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"env": env, "start_new_session": True}


def end_tree(mark: str, root: int | None = None) -> bool:
    """Kills the process group of `root`, every process that carries `mark`, and their descendants.

    Returns whether any process with the mark was still running.
    """
    import psutil

    for round in range(3):  # a process may fork while it is being found
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.pid != os.getpid() and mark in process.environ().get(_MARK, ""):
                    found += [process, *process.children(recursive=True)]
        if root is not None and sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(root, signal.SIGKILL)
            root = None
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if not found:
            return round > 0
    return True


def python_command(module: str, *args: str, first: str = "pass") -> list[str]:
    """The command that calls `module.main()` in this interpreter, with this process's import path.

    The statement `first` runs before the import. What the import creates is kept from the garbage collector, which
    saves a sixth of a worker's start and exit.
    """
    load = f"gc.disable(); from {module} import main; gc.freeze(); gc.enable()"
    program = f"import gc, sys; sys.path[:] = {sys.path!a}; {first}; {load}; main()"
    return [sys.executable, "-P", "-c", program, *args]


def describe_exit(status: int) -> Text:
    """An exit status in words, such as "was ended by SIGSEGV"."""
    if status >= 0:
        return Text(f"exited with status {status}", f"以状态码 {status} 退出")
    try:
        return Text(f"was ended by {signal.Signals(-status).name}", f"被 {signal.Signals(-status).name} 信号终止")
    except ValueError:
        return Text(f"was ended by signal {-status}", f"被信号 {-status} 终止")


class ChildProcess:
    """Runs `module.main()` in a child, and exchanges pickled messages with it. See `connect_to_parent`.

    Threads do the reading and writing, so that a full pipe never blocks the parent.
    """

    def __init__(self, module: str, mark: str, inbox: Inbox | None = None) -> None:
        self.last_heard = time.monotonic()
        """When its latest message arrived."""
        self._mark = mark
        self._inbox: Inbox = inbox or SimpleQueue()
        self._outbox: SimpleQueue[object] = SimpleQueue()
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(python_command(module), stdin=pipe, stdout=pipe, **tree_options(mark))
        self.pid = self._process.pid
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def exit_status(self) -> int | None:
        """Returns the child's exit status, or None while it runs."""
        return self._process.poll()

    def send(self, message: object) -> None:
        self._outbox.put(message)

    def receive(self, timeout: float | None = None) -> Any:
        """The next message, or None once the child has ended. Raises `queue.Empty` after `timeout` seconds."""
        return self._inbox.get(timeout=timeout)[1]

    def close_input(self) -> None:
        """Tells the child that no more messages will come, which asks it to exit."""
        self._outbox.put(None)

    def wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(seconds, 0))

    def stop(self, patience: float = 0) -> int:
        """Gives the child `patience` seconds to exit, kills it and all that it started, and returns its status."""
        self.close_input()
        try:
            if patience:
                self.wait(patience)
        finally:
            end_tree(self._mark, self.pid if self._process.returncode is None else None)
            self._process.kill()
        return self._process.wait()

    def _write(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            while (message := self._outbox.get()) is not None:
                _write_messages(pipe, [message])

    def _read(self) -> None:
        assert self._process.stdout is not None
        try:
            with self._process.stdout as pipe:
                for message in _read_messages(pipe):
                    self.last_heard = time.monotonic()
                    self._inbox.put((self, message))
        finally:
            self._inbox.put((self, None))


class ParentConnection:
    """The child's side of a `ChildProcess`. Iterating gives messages until the parent closes the pipe or dies."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._queued: list[object] = []
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Any]:
        return _read_messages(self._incoming)

    def send(self, message: object) -> None:
        """Sends a message from any thread, after those that are queued. Does nothing if the parent has died."""
        self.queue(message)
        self.flush()

    def queue(self, message: object) -> None:
        """Keeps a message until the next `send` or `flush`."""
        with self._lock:
            self._queued.append(message)

    def flush(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            queued, self._queued = self._queued, []
            if queued:
                _write_messages(self._outgoing, queued)


def connect_to_parent() -> ParentConnection:
    """Takes over standard input and output for messages. What users' code prints then goes to standard error."""
    connection = ParentConnection(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    return connection


def _write_messages(pipe: IO[bytes], messages: list[object]) -> None:
    pipe.write(pickle.dumps(messages, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _read_messages(pipe: IO[bytes]) -> Iterator[Any]:
    with contextlib.suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
        while True:
            yield from pickle.load(pipe)


class ProcessGroup:
    """Starts children that end, with all their descendants, when the `with` block does or this process is killed.

    A small helper process, the reaper, handles the second case. It gives the children `patience` seconds to exit,
    kills the rest, and removes the `scratch` folder.
    """

    def __init__(self, patience: float = 1.0) -> None:
        self._patience = patience
        self._mark = new_mark()
        self._children: list[ChildProcess] = []

    def __enter__(self) -> Self:
        self.scratch = Path(tempfile.mkdtemp(prefix="roadtest-"))
        await_parents_death = "sys.stdin.buffer.read()"  # before any import, since the reaper is seldom needed
        self._reaper = subprocess.Popen(
            python_command(__name__, self._mark, str(self._patience), str(self.scratch), first=await_parents_death),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **tree_options("reaper"),
        )
        return self

    def start(self, module: str, inbox: Inbox | None = None) -> ChildProcess:
        child = ChildProcess(module, f"{self._mark}-{new_mark()}", inbox)
        self._children = [*(each for each in self._children if each.exit_status is None), child]
        return child

    def __exit__(self, *_: object) -> None:
        end_tree(self._mark)
        for child in self._children:
            if child.exit_status is None:
                child.stop()
        self._reaper.kill()
        self._reaper.communicate()
        shutil.rmtree(self.scratch, ignore_errors=True)


def main() -> None:
    """The reaper's work, once its parent has died."""
    import psutil

    mark, patience, scratch = sys.argv[1:]
    marked = [each for each in psutil.process_iter(["environ"]) if mark in (each.info["environ"] or {}).get(_MARK, "")]
    psutil.wait_procs(marked, timeout=float(patience))
    end_tree(mark)
    shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Holds back SIGINT and SIGTERM, so that they cannot interrupt a write.

    Yields a function that raises KeyboardInterrupt if one has arrived. A second signal raises at once.
    """
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            raise KeyboardInterrupt

    def check() -> None:
        if received:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        n for n in (signal.SIGINT, signal.SIGTERM) if is_main and signal.getsignal(n) not in (signal.SIG_IGN, None)
    ]
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield check
        check()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
