"""External worlds: a database, the user's own system behind hooks, an MCP server, or a mix of them."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from roadtest.core.errors import InfraError, InputError, Problem, describe_text
from roadtest.core.jsonio import digest
from roadtest.core.modules import describe_with_location
from roadtest.core.secrets import Scrubber
from roadtest.core.text import Text, with_detail
from roadtest.core.threads import in_thread, run_coroutine
from roadtest.core.values import MISSING, Json, merge_patch, plain
from roadtest.core.variables import CONVERSATION_ID, DATABASE_URL, names_in, secrets_in
from roadtest.suite.spec.task import Task
from roadtest.suite.spec.world import DatabaseSpec, WorldSpec
from roadtest.world.declared import Mistake
from roadtest.world.external_sandbox import ExternalSandbox, ExternalTool
from roadtest.world.loop import WorldLoop
from roadtest.world.scratch import exclusive_use
from roadtest.world.state import Fixture, StateSource
from roadtest.world.teardowns import PendingTeardown, Teardowns
from roadtest.world.world import Hooks, is_misconfigured

if TYPE_CHECKING:
    from roadtest.world.mcp_server import McpSession
    from roadtest.world.sql.source import SqlSource

T = TypeVar("T")

_FAILED_PREFLIGHT = Text("the world failed its preflight", "环境预检失败")
_TOOLS_UNLISTED = Text("the MCP server's tools could not be listed", "无法列出 MCP 服务器的工具")
_MAX_WAIT_SECONDS = 540.0
"""How long to wait for a hook in the parent process, or for another run. Less than the 600 s for a trial's setup."""


class ExternalSource(StateSource):
    """Sets up an external world for each attempt, and cleans up after failed or killed ones."""

    external = True

    def __init__(self, spec: WorldSpec, hooks: Hooks, seed: Json, folder: Path) -> None:
        self._spec, self._hooks, self._seed, self._folder = spec, hooks, seed, folder
        self._name = f"{folder} {spec.python}"
        self._loop = WorldLoop()
        self._teardowns = Teardowns(self._name, self._scrubber)
        self._sql = _sql_source(spec.database, folder) if spec.database else None
        self._unpatched: Fixture | None = None
        self._listing_error: Text | None = None
        """The configuration error that kept the MCP server's tools from being listed, if there was one."""
        self._used = False
        disposable = bool(spec.database and spec.database.disposable)
        self._server_on_copy = spec.mcp is not None and DATABASE_URL in names_in(spec.mcp.texts)
        shared = bool(hooks) or disposable or (spec.mcp is not None and spec.mcp.url is not None)
        self.has_state = bool(hooks.snapshot or spec.database)
        self.exclusive = shared if spec.exclusive is None else spec.exclusive
        all_in_database = bool(spec.database) and (spec.mcp is None or self._server_on_copy or disposable)
        self.resets = bool(hooks.setup or hooks.teardown) or (all_in_database and not hooks.snapshot)
        if self._server_on_copy and not spec.database:
            raise InputError(f"${{{DATABASE_URL}}} needs a `database`")
        if spec.database and not (all_in_database or spec.python):
            raise InputError(
                "the MCP server would not use the trial's copy of the database, so no write would be seen; "
                f'pass it "${{{DATABASE_URL}}}" in `env` or `command`, or mark the database that it uses `disposable`'
            )
        if spec.mcp:
            self._list_tools()

    @property
    def version(self) -> str | None:
        parts = [self._seed, self._sql and self._sql.version]
        return digest(parts) if any(parts) else None

    def secrets(self) -> list[str]:
        database, mcp = self._spec.database, self._spec.mcp
        return list(secrets_in([(database and database.url) or "", *(mcp.texts if mcp else ())]))

    def _scrubber(self) -> Scrubber:
        return Scrubber(self.secrets())

    def problems(self, task: Task) -> Iterator[Mistake]:
        if "reference" in task.reads and not self.resets:
            cause = "`same_state_as` replays these calls for real, and nothing resets this world; add a `setup` hook"
            yield ("reference",), cause
        if task.setup.state and not (self._hooks.setup or self._sql):
            yield ("setup", "state"), "`setup.state` needs a `setup` hook to put it into your system"
        if self._sql is None:
            yield from super().problems(task)

    def preflight(self, tasks: Iterable[Task] = ()) -> list[Text]:
        """Clears what a killed run left, then sets the world up, reads it and tears it down once."""
        if self._listing_error is not None:
            raise InputError(self._listing_error)
        if self.down is not None:
            return [with_detail(_FAILED_PREFLIGHT, self.down)]
        clean = self._scrubber().text
        try:
            warnings = _run_with_timeout(partial(self._try_once, list(tasks)))
        except InputError as error:
            raise InputError(*(Problem(clean(each.message), each.file, each.line) for each in error.problems)) from None
        except (Exception, SystemExit) as error:
            cause = describe_with_location(error).map(clean)
            if is_misconfigured(error):
                raise InputError(f"the world cannot work as it is set up: {cause}") from None
            return [with_detail(_FAILED_PREFLIGHT, cause)]
        return [each.map(clean) for each in warnings]

    def _try_once(self, tasks: list[Task]) -> list[Text]:
        self._used = True
        with exclusive_use(self._name, _MAX_WAIT_SECONDS) if self.exclusive else nullcontext():
            causes = self._teardowns.run_pending(self._tear_down_orphan, last_try=True)
            warnings = [
                Text(f"an earlier run's trial could not be torn down: {cause}", f"未能清理之前运行遗留的试验：{cause}")
                for cause in causes[:1]
            ]
            if self._sql:
                warnings += self._sql.preflight(tasks, bool(self._hooks.setup), bool(self._hooks.snapshot))
        if self._hooks:
            self._open(os.urandom(16).hex(), None, None, MISSING, played=False).close()
        return warnings

    def open(self, task: Task, key: str, start: Json = MISSING) -> ExternalSandbox:
        if self.down is not None:  # it may be up by now, but the tool names in the tasks were never checked
            raise InfraError(Text("when the run began, ", "运行开始时，") + self.down)
        try:
            return self._open(key, task.setup.state, task.setup.clock, start, played=True)
        except InputError as error:
            raise InfraError(error.text.map(self._scrubber().text)) from None

    def _open(self, key: str, patch: Json, clock: str | None, start: Json, played: bool) -> ExternalSandbox:
        self._used = True
        hooks = self._hooks
        sandbox = ExternalSandbox(plain(merge_patch(self._seed, patch or {})), key, clock, self._loop)
        pending = PendingTeardown(key, clock, sandbox.state.state)
        try:
            self._acquire_world(sandbox)
            if self._sql:
                sandbox.use_database(self._sql.copy(patch, other_keys=hooks.setup is not None))
            if hooks.teardown:
                self._teardowns.add(pending)
                sandbox.cleanup.callback(self._teardowns.run, pending, partial(sandbox.call, hooks.teardown))
            if hooks.setup:
                sandbox.call(hooks.setup)
            if hooks.teardown:
                pending.state, pending.played = sandbox.state.state, played
                self._teardowns.add(pending)
            if self._spec.mcp:
                sandbox.state.mcp = self._connect(sandbox)
            always_same = not (patch or hooks or self._spec.mcp or (self._sql and self._sql.disposable))
            sandbox.begin(hooks.snapshot, self._unpatched if always_same else None, start)
            if always_same and start is MISSING:
                self._unpatched = sandbox.fixture
        except BaseException:
            with suppress(Exception, SystemExit):  # the first failure is the one to report
                sandbox.close()
            raise
        return sandbox

    def _acquire_world(self, sandbox: ExternalSandbox) -> None:
        """In an exclusive world, waits for the lock, and then runs any teardown that is still pending."""
        if not self.exclusive:
            return
        sandbox.cleanup.enter_context(exclusive_use(self._name, _MAX_WAIT_SECONDS))
        if self._hooks.teardown and (causes := self._teardowns.run_pending(self._tear_down_orphan)):
            raise InfraError(
                Text(
                    f"an earlier trial's teardown keeps failing, so its writes may be there: {causes[0]}",
                    f"此前试验的清理反复失败，其写入可能仍然残留：{causes[0]}",
                )
            )

    def _connect(self, sandbox: ExternalSandbox) -> "McpSession":
        from roadtest.world.mcp_server import McpSession

        assert self._spec.mcp is not None
        handles = sandbox.state
        own = {CONVERSATION_ID: handles.key} | ({DATABASE_URL: handles.database.url} if handles.database else {})
        session = sandbox.cleanup.enter_context(closing(McpSession(self._spec.mcp, self._folder, own, self._loop)))
        session.connect()
        if not self.tools:
            self.tools = {tool.info.name: ExternalTool(tool) for tool in session.list_tools()}
        return session

    def _list_tools(self) -> None:
        """Asks the MCP server for its tools. A failure is kept for `preflight`, so that the suite still loads."""
        self.tools = None
        try:
            with closing(ExternalSandbox({}, os.urandom(16).hex(), None, self._loop)) as sandbox:
                if self._sql and self._server_on_copy:
                    sandbox.use_database(self._sql.open_unseeded())
                self._connect(sandbox)
        except Exception as error:
            why = error.text if isinstance(error, InputError | InfraError) else describe_text(error)
            cause = with_detail(_TOOLS_UNLISTED, why.map(self._scrubber().text))
            self._listing_error, self.down = (cause, None) if is_misconfigured(error) else (None, cause)
            self.warnings = [f"{cause}; so no tool's name was checked, and it is not known which tools write"]

    def _tear_down_orphan(self, pending: PendingTeardown) -> None:
        with closing(ExternalSandbox(pending.state, pending.key, pending.clock, self._loop)) as sandbox:
            if self._hooks.teardown:
                if self._sql:
                    sandbox.use_database(self._sql.open_unseeded())
                sandbox.call(self._hooks.teardown)

    def abandon(self, task: Task, key: str) -> None:
        self._clean_up()

    def _clean_up(self) -> None:
        """Runs pending teardowns and drops abandoned databases. The next trial or run reports what fails."""
        if self._hooks.teardown:
            with suppress(Exception):
                _run_with_timeout(partial(self._teardowns.run_pending, self._tear_down_orphan))
        if self._sql:
            with suppress(Exception):
                self._sql.sweep()

    def close(self) -> None:
        try:
            self._teardowns.close()
            if self._used:
                self._clean_up()
        finally:
            self._used, self._unpatched = False, None
            if self._sql:
                with suppress(Exception):
                    self._sql.close()
            self._loop.close()


def _sql_source(spec: DatabaseSpec, folder: Path) -> "SqlSource":
    from roadtest.world.sql.source import SqlSource

    return SqlSource(spec, folder)


def _run_with_timeout(work: Callable[[], T]) -> T:
    """Runs the user's code with a time limit. Its printing goes to stderr, to keep a command's JSON output clean."""

    async def limited() -> tuple[T] | BaseException:
        try:
            return (await asyncio.wait_for(in_thread(work), _MAX_WAIT_SECONDS),)
        except SystemExit as error:
            return error

    with redirect_stdout(sys.stderr):
        outcome = run_coroutine(limited())
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome[0]
