"""A program as the agent: it is run for each user turn, with the turn's JSON on its standard input."""

import asyncio
import errno
import json
import os
import shutil
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from roadtest.agents.base import AgentSetup
from roadtest.agents.python import file_digest
from roadtest.agents.remote.answers import TOO_LARGE, read_text
from roadtest.agents.remote.base import AgentError, RemoteAgent, Turn
from roadtest.agents.replies import Reply
from roadtest.core.errors import InfraError, InputError
from roadtest.core.jsonio import MOST_VALUE_BYTES, digest
from roadtest.host.processes import end_tree, new_mark, tree_options
from roadtest.host.threads import in_thread, set_result_once
from roadtest.spec.agents import CommandAgentSpec

_TEMPORARY_FAILURE = 75
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".go")
_TAIL_BYTES = 64 << 10
_TAIL_LINES = 12
_PIPE_SECONDS = 2.0


class _Output(asyncio.SubprocessProtocol):
    """Tells the program's exit from the end of its output, which a child that it left may hold open."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.stdout, self.stderr = bytearray(), bytearray()
        self.ended: asyncio.Future[None] = loop.create_future()
        self.closed: asyncio.Future[None] = loop.create_future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr += data
            del self.stderr[:-_TAIL_BYTES]
        elif len(self.stdout) <= MOST_VALUE_BYTES:
            self.stdout += data
        if len(self.stdout) > MOST_VALUE_BYTES:
            set_result_once(self.ended, None)

    def process_exited(self) -> None:
        set_result_once(self.ended, None)

    def connection_lost(self, exc: Exception | None) -> None:
        set_result_once(self.closed, None)

    def last_words(self) -> str:
        """Whole lines, since a secret that was cut in two could not be masked."""
        text = (self.stderr.strip() or self.stdout[-_TAIL_BYTES:].strip()).decode("utf-8", "replace")
        lines = [line if len(line) <= 2000 else "(a long line)" for line in text.splitlines()[-_TAIL_LINES:]]
        return ": " + "\n".join(lines) if lines else ""


class CommandAgent(RemoteAgent):
    def __init__(self, spec: CommandAgentSpec, setting: AgentSetup) -> None:
        super().__init__(spec, setting)
        self._folder = setting.folder
        self._env = _environment(spec.env)
        program, *args = spec.command
        self._command = [_find(program, setting.folder, self._env), *args]
        if args and args[0].endswith(_SCRIPTS) and args[0][0] != "-" and not _is_file(setting.folder / args[0]):
            raise InputError(f"there is no file {args[0]!r} in {setting.folder}")
        names = args if Path(program).is_absolute() else spec.command
        paths = [setting.folder / (name.partition("=")[2] if name[:1] == "-" else name) for name in names]
        self._versions["agent"] = digest([file_digest(path) for path in paths if _is_file(path)])

    async def ask(self, turn: Turn) -> Reply:
        status, output = await self._run(turn)
        if len(output.stdout) > MOST_VALUE_BYTES:
            raise AgentError(TOO_LARGE)
        if status != 0:
            kind = InfraError if status == _TEMPORARY_FAILURE else AgentError
            raise kind(f"the command {_ending(status)}{output.last_words()}")
        return read_text(output.stdout.decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n"))

    async def _run(self, turn: Turn) -> tuple[int, _Output]:
        """However it ends, no process that it started is left."""
        mark, transport, output = new_mark(), None, _Output()
        env = self._env | {"TRACEPARENT": turn.traceparent} | (_exporter(turn.url) if turn.spans else {})
        try:
            transport = await self._spawn(output, mark, env)
            stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            stdin.write(json.dumps(turn.message()).encode("ascii") + b"\n")  # escaped, so any code page reads it
            stdin.write_eof()
            await output.ended
        finally:
            with turn.episode.paused():
                await in_thread(partial(end_tree, mark, transport.get_pid() if transport else None))
                if transport is not None:
                    await asyncio.wait([output.closed], timeout=_PIPE_SECONDS)
                    transport.close()
        return transport.get_returncode() or 0, output

    async def _spawn(self, output: _Output, mark: str, env: dict[str, str]) -> asyncio.SubprocessTransport:
        loop = asyncio.get_running_loop()
        try:
            transport, _ = await loop.subprocess_exec(
                lambda: output, *self._command, cwd=self._folder, **tree_options(mark, env)
            )
        except OSError as error:
            kind = InputError if error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC) else InfraError
            raise kind(f"{Path(self._command[0]).name} cannot be run: {error.strerror}") from None
        return transport


def _is_file(path: Path) -> bool:
    with suppress(OSError, ValueError):  # an argument may be a whole program, too long for a file's name
        return path.is_file()
    return False


def _find(program: str, folder: Path, env: dict[str, str]) -> str:
    is_path = any(separator in program for separator in {"/", os.sep})
    if found := shutil.which(str(folder / program) if is_path else program, path=env.get("PATH")):
        return str(Path(found).absolute())
    if not _is_file(folder / program):
        raise InputError(f"there is no program {program!r} {f'in {folder}' if is_path else 'on the PATH'}")
    if is_path:
        raise InputError(f"{program!r} is not executable; name its interpreter before it")
    raise InputError(f"there is no program {program!r} on the PATH; write './{program}', or name its interpreter")


def _environment(own: dict[str, str]) -> dict[str, str]:
    env = {**os.environ, "PYTHONIOENCODING": "utf-8", **own}
    direct = env.get("no_proxy") or env.get("NO_PROXY")
    if direct != "*":
        names = ("NO_PROXY",) if os.name == "nt" else ("NO_PROXY", "no_proxy")
        env |= dict.fromkeys(names, ",".join(filter(None, [direct, "127.0.0.1", "localhost"])))
    return env


def _exporter(url: str) -> dict[str, str]:
    """The standard variables that point an OpenTelemetry SDK at this trial."""
    return {
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_TRACES_SAMPLER": "always_on",
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/v1/traces",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_BSP_SCHEDULE_DELAY": "200",
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "10000",
    }


def _ending(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
