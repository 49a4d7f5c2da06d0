"""Calls that an agent makes in a child process. The child sends each one to its worker over a loopback socket.

A call of a world's tool, through the `Session` of a forked child, is run by the worker like any other. A call of one
of the agent's own tools runs in the child, and the worker only learns that it was made. The scripts in
`child_hooks` also report a child's requests to a model, and the marked files that it loads.
"""

import functools
import hmac
import json
import os
import re
import secrets
import socket
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from roadtest.agents.context import CURRENT, TrialContext
from roadtest.agents.instrumentation.attribution import CallAttribution
from roadtest.agents.instrumentation.background import BackgroundWork, current_caller, not_the_agent, process_is_running
from roadtest.agents.instrumentation.child_hooks import roadtest_watch
from roadtest.agents.instrumentation.child_hooks.roadtest_watch import WATCHED_FILES
from roadtest.agents.instrumentation.decorator import WORKER_ADDRESS, ActiveRouter, ChildRouter, ask_worker
from roadtest.core.errors import ToolError
from roadtest.core.jsonio import MAX_VALUE_BYTES
from roadtest.core.text import Text
from roadtest.core.trace import Declared, ToolStep
from roadtest.core.values import Json, plain
from roadtest.models.paths import SERVICE, model_api
from roadtest.world.gateway import Request, error_body
from roadtest.world.recorder import TrialStopped

_HOOKS = Path(roadtest_watch.__file__).parent
_NODE_HOOK = f'--require "{(_HOOKS / "preload.cjs").as_posix()}"'
_CALLED_IN_CHILD = Text(
    "one of the agent's own tools was called in a child process, where roadtest cannot see the outcome",
    "智能体自己的某个工具在子进程中被调用，roadtest 无法看到其结果",
)


def call_from_child(conversation_id: str, tool: str, args: dict[str, Any]) -> Json:
    """Has the worker run a world's tool, and returns the result. Raises what `Gateway.call` raises."""
    answer = ask_worker({"trial": conversation_id, "tool": tool, "args": plain(args)})
    if "error" in answer:
        raise ToolError(**answer["error"])
    if "result" not in answer:
        raise TrialStopped("the trial is over")
    return answer["result"]


class ChildCallServer:
    """The worker's end of the socket. Children find its port and its token in their environment.

    Make it before the agent is imported, since the import may start processes.
    """

    def __init__(self, attribution: CallAttribution, marked_files: Iterable[str]) -> None:
        """`marked_files` are the files that may hold the suite's marked functions."""
        self._attribution = attribution
        self._background: BackgroundWork | None = None
        self.loaders: list[int] = []
        """The children that have loaded a marked file. Any of them may go on to work for a later trial."""
        self.on_model_request: Callable[[TrialContext], None] = lambda trial: None
        """Is called for each trial that a child's request may belong to. It raises TrialStopped to prevent it."""
        self._token = secrets.token_hex(16)
        self._listener = socket.create_server(("127.0.0.1", 0))
        os.environ[WORKER_ADDRESS] = f"{self._listener.getsockname()[1]} {self._token}"
        os.environ[WATCHED_FILES] = os.pathsep.join(marked_files)
        os.environ.update(_with_hooks(os.environ))
        self._follow_programs()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._become_child)
        threading.Thread(target=self._accept, name="roadtest-children", daemon=True).start()

    def start(self, background: BackgroundWork, marked_files: Iterable[str]) -> None:
        """Follows the agent's import, which has shown where the marked functions are."""
        self._background = background
        os.environ[WATCHED_FILES] = os.pathsep.join(marked_files)
        for pid in [pid for pid in self.loaders if not process_is_running(pid)]:
            self.loaders.remove(pid)

    def close(self) -> None:
        self._listener.close()

    def _become_child(self) -> None:
        ActiveRouter.router = ChildRouter()
        self._listener.close()
        if self._is_agents_child():
            roadtest_watch.watch_requests()

    def _is_agents_child(self) -> bool:
        return self._background is None or current_caller() is not None

    def _follow_programs(self) -> None:
        """Gives the hooks to the agent's programs that get an environment of their own, and hides them from others."""
        open_process, run_shell = subprocess.Popen.__init__, os.system

        @functools.wraps(open_process)
        def popen(process: Any, *args: Any, **options: Any) -> None:
            given = os.environ if options.get("env") is None else options["env"]
            options["env"] = env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
            command = str(args[0] if args else options.get("args"))
            if self._is_agents_child():
                self._read_command(command)
                env |= _with_hooks(env)
            else:
                env.pop(WATCHED_FILES, None)
            if re.search(r"--(?:experimental-)?permission(?![\w-])", command):  # Node.js may then read no other file
                env["NODE_OPTIONS"] = env.get("NODE_OPTIONS", "").replace(_NODE_HOOK, "")
            open_process(process, *args, **options)

        @functools.wraps(run_shell)
        def system(command: Any) -> int:
            if self._is_agents_child():
                self._read_command(str(command))
            return run_shell(command)

        subprocess.Popen.__init__ = popen  # type: ignore[method-assign,assignment]
        os.system = system

    def _read_command(self, command: str) -> None:
        """Notes a command that has a model's URL in it, as for `curl`. Raises TrialStopped if it must not run."""
        paths = re.findall(r"""(?:https?://|\$)[^/\s]+(/[^\s?"']+)""", command)
        keys = re.findall(r'"\w+"|[\w-]+(?=:)', command.replace("\\", "").lower())
        if (trial := CURRENT.get()) and any(_is_for_model("POST", path, keys) for path in paths):
            self.on_model_request(trial)

    def _trial_of_process(self, pids: list[int]) -> TrialContext | None:
        return self._background.trial_of_process(*pids) if self._background else None

    def _accept(self) -> None:
        with suppress(OSError):  # it was closed
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(connection,), name="roadtest-child", daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        """Reads the token and one message, each on a line, and sends one line back."""
        with suppress(OSError), connection, connection.makefile("rwb") as stream:
            if not hmac.compare_digest(stream.readline(64).strip(), self._token.encode()):
                return
            try:
                message = plain(json.loads(stream.readline(2 * MAX_VALUE_BYTES)))
            except (ValueError, RecursionError):
                self._report_gaps(self._attribution.running_trials())
                return
            stream.write(json.dumps(self._answer(message)).encode() + b"\n")

    def _answer(self, message: dict[str, Any]) -> dict[str, Json]:
        if "loaded" in message:
            self.loaders.append(message["pids"][0])
            return {}
        if "path" in message:
            return self._note_request(message)
        return self._run_world_tool(message) if "trial" in message else self._record_own_call(message)

    def _note_request(self, message: dict[str, Any]) -> dict[str, Json]:
        """Reports a request to a model to every trial that it may belong to, and says whether the child must stop."""
        answer: dict[str, Json] = {}
        if _is_for_model(message["method"], message["path"], message["keys"]):
            for trial in filter(None, {*self._attribution.running_trials(), self._trial_of_process(message["pids"])}):
                try:
                    self.on_model_request(trial)
                except TrialStopped:
                    answer["stop"] = True
        return answer

    def _run_world_tool(self, message: dict[str, Any]) -> dict[str, Json]:
        running = self._attribution.running_trials()
        candidates = filter(None, [*running, self._trial_of_process(message["pids"])])
        trial = next((each for each in candidates if each.conversation_id == message["trial"]), None)
        if trial is None:
            self._report_gaps(running)
            return {}
        CURRENT.set(trial)
        try:
            with not_the_agent():
                return {"result": trial.gateway.call(Request(message["tool"], message["args"]))}
        except ToolError as error:
            return {"error": error_body(error)}
        except TrialStopped:
            return {}

    def _record_own_call(self, message: dict[str, Any]) -> dict[str, Json]:
        """Records the call if only one trial can have made it. A pool's process may work for any running trial."""
        declared = msgspec.convert(message.get("declared"), Declared | None)
        step = ToolStep(tool=message["tool"], args=message["args"], captured="attempt", declared=declared)
        running, starter = self._attribution.running_trials(), self._trial_of_process(message["pids"])
        if not running and starter is not None:
            starter.record_late_call(step)
        elif len(running) == 1 and starter in (None, running[0]):
            step.start = running[0].elapsed()
            running[0].add(step)
        self._report_gaps([*running, starter] if starter else running)
        return {}

    @staticmethod
    def _report_gaps(trials: list[TrialContext]) -> None:
        for trial in trials:
            trial.report_gap(_CALLED_IN_CHILD)


def _with_hooks(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables to add to an environment, so that Python and Node.js load the scripts in `child_hooks`."""
    added = {name: os.environ.get(name, "") for name in (WORKER_ADDRESS, WATCHED_FILES)}
    for name, hook, separator in (("PYTHONPATH", str(_HOOKS), os.pathsep), ("NODE_OPTIONS", _NODE_HOOK, " ")):
        if hook not in (given := environment.get(name, "")):
            added[name] = hook + separator + given if given else hook
    return added


def _is_for_model(method: str, path: str, keys: list[str]) -> bool:
    """Whether a child's request asks a model for a reply. `keys` has names from its headers and its body."""
    if method == "GET":  # it opens a WebSocket. Feeds of prices and the like are at a bare `/realtime` too.
        prefix = "" if "authorization" in keys else r"/(?:v\d\w*|openai)"
        return re.search(prefix + r"/(?:realtime|responses)/?$|BidiGenerateContent", path) is not None
    return model_api(method, path, keys, " ".join(keys).encode()) not in (None, SERVICE)
