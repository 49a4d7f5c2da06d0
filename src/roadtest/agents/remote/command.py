"""The `command` agent: a program that is run for each user turn, with the turn's JSON on its standard input."""

import asyncio
import errno
import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from roadtest.agents.base import AgentSetup, file_digest
from roadtest.agents.context import TrialContext
from roadtest.agents.instrumentation.background import wait_while
from roadtest.agents.remote.base import TOO_LARGE, AgentError, RemoteAgent, TurnRequest
from roadtest.agents.replies import Reply, read_text
from roadtest.agents.trial_mark import marking_variables
from roadtest.core.errors import InfraError, InputError
from roadtest.core.jsonio import MAX_VALUE_BYTES, digest
from roadtest.core.processes import end_tree, new_mark, tree_options
from roadtest.core.text import Text
from roadtest.core.threads import in_thread, set_result_once
from roadtest.suite.spec.agents import CommandAgentSpec

_TEMPORARY_FAILURE = 75
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".go")
_TAIL_BYTES = 64 << 10
_TAIL_LINES = 12
_PIPE_SECONDS = 2.0
_CHILD_KILLED = Text(
    "the command left a process running, which was killed and may have had calls to make; end it before exiting",
    "命令留下的进程仍在运行，已被终止，它可能还有调用尚未发出；请在退出前结束该进程",
)


class _Output(asyncio.SubprocessProtocol):
    """Collects a program's output. `ended` is its exit; `closed` is the end of its pipes, which a child may delay."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.stdout, self.stderr = bytearray(), bytearray()
        self.ended: asyncio.Future[None] = loop.create_future()
        self.closed: asyncio.Future[None] = loop.create_future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr += data
            del self.stderr[:-_TAIL_BYTES]
        elif len(self.stdout) <= MAX_VALUE_BYTES:
            self.stdout += data
        if len(self.stdout) > MAX_VALUE_BYTES:
            set_result_once(self.ended, None)

    def process_exited(self) -> None:
        set_result_once(self.ended, None)

    def connection_lost(self, exc: Exception | None) -> None:
        set_result_once(self.closed, None)

    def last_lines(self) -> str:
        """Returns the end of the output for an error message. Lines stay whole, so that secrets can be masked."""
        text = (self.stderr.strip() or self.stdout[-_TAIL_BYTES:].strip()).decode("utf-8", "replace")
        lines = [line if len(line) <= 2000 else "[…]" for line in text.splitlines()[-_TAIL_LINES:]]
        return ": " + "\n".join(lines) if lines else ""


class CommandAgent(RemoteAgent):
    """Runs the program for each turn, and reads the answer from its standard output."""

    def __init__(self, spec: CommandAgentSpec, setup: AgentSetup) -> None:
        super().__init__(spec, setup)
        self._folder = setup.folder
        self._env = _environment(spec.env)
        program, *args = spec.command
        self._command = [_find_program(program, setup.folder, self._env), *args]
        if args and args[0].endswith(_SCRIPTS) and args[0][0] != "-" and not _is_file(setup.folder / args[0]):
            raise InputError(f"there is no file {args[0]!r} in {setup.folder}")
        names = args if Path(program).is_absolute() else spec.command
        paths = [setup.folder / (name.partition("=")[2] if name[:1] == "-" else name) for name in names]
        self._versions["agent"] = digest([file_digest(path) for path in paths if _is_file(path)])

    async def ask(self, request: TurnRequest) -> Reply:
        status, output = await self._run(request)
        if len(output.stdout) > MAX_VALUE_BYTES:
            raise AgentError(TOO_LARGE)
        if status != 0:
            kind = InfraError if status == _TEMPORARY_FAILURE else AgentError
            raise kind(Text("the command ", "命令") + _describe_exit(status) + output.last_lines())
        return read_text(output.stdout.decode("utf-8-sig", "replace").replace("\r\n", "\n").rstrip("\n"))

    async def _run(self, request: TurnRequest) -> tuple[int, _Output]:
        """Runs the program once. However it ends, every process that it started is then killed."""
        mark, transport, output = new_mark(), None, _Output()
        env = (
            self._env
            | {"TRACEPARENT": request.traceparent}
            | marking_variables(self._env, request.context)
            | (_exporter_variables(request.url) if request.spans else {})
            | (self.forwarder.upstreams.variables(request.url) if self.forwarder else {})
        )
        try:
            transport = await self._spawn(output, mark, env)
            stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            stdin.write(json.dumps(request.as_json()).encode("ascii") + b"\n")  # escaped, so any code page reads it
            stdin.write_eof()
            await output.ended
            if exited := transport.get_returncode() is not None:
                await _wait_for_children(request.context, transport.get_pid(), output)
        finally:
            with request.context.paused():
                holds_output = not output.closed.done()
                killed = await in_thread(partial(end_tree, mark, transport.get_pid() if transport else None))
                if transport is not None:
                    await asyncio.wait([output.closed], timeout=_PIPE_SECONDS)
                    transport.close()
        if exited and (killed or holds_output):
            request.context.report_gap(_CHILD_KILLED)
        return transport.get_returncode() or 0, output

    async def _spawn(self, output: _Output, mark: str, env: dict[str, str]) -> asyncio.SubprocessTransport:
        loop = asyncio.get_running_loop()
        try:
            transport, _ = await loop.subprocess_exec(
                lambda: output, *self._command, cwd=self._folder, **tree_options(mark, env)
            )
        except OSError as error:
            kind = InputError if error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC) else InfraError
            name = Path(self._command[0]).name
            raise kind(Text(f"{name} cannot be run: {error.strerror}", f"无法运行 {name}：{error.strerror}")) from None
        return transport


async def _wait_for_children(context: TrialContext, pid: int, output: _Output) -> None:
    """Waits briefly for the processes that the program left running, since they may be about to call a tool."""

    def has_children() -> bool:
        return not output.closed.done() or _group_is_alive(pid)

    context.turns[-1].answered_at = context.elapsed()
    with context.paused():
        await wait_while(has_children)


def _group_is_alive(pid: int) -> bool:
    """Whether any process is left in the program's process group. Windows has no such groups."""
    with suppress(OSError):
        if sys.platform != "win32":
            os.killpg(pid, 0)
            return True
    return False


def _is_file(path: Path) -> bool:
    with suppress(OSError, ValueError):  # an argument may be a whole program, too long for a file's name
        return path.is_file()
    return False


def _find_program(program: str, folder: Path, env: dict[str, str]) -> str:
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


def _exporter_variables(url: str) -> dict[str, str]:
    """Returns the standard variables that point an OpenTelemetry SDK at this trial."""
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


def _describe_exit(status: int) -> Text:
    if status > 0:
        return Text(f"exited with status {status}", f"以状态码 {status} 退出")
    return Text(f"was ended by signal {-status} ({signal.strsignal(-status)})", f"被信号 {-status} 终止")
