"""Calls that an agent makes in a child process. The child sends each one to its worker over a loopback socket.

A call of a world's tool, through the `Session` of a forked child, is run by the worker like any other. A call of one
of the agent's own tools runs in the child, and the worker only learns that it was made.
"""

import hmac
import json
import os
import secrets
import socket
import threading
from contextlib import suppress
from typing import Any

import msgspec

from roadtest.agents.context import CURRENT, TrialContext
from roadtest.agents.instrumentation.attribution import CallAttribution
from roadtest.agents.instrumentation.background import BackgroundWork, not_the_agent
from roadtest.agents.instrumentation.decorator import WORKER_ADDRESS, ActiveRouter, ChildRouter, ask_worker
from roadtest.core.errors import ToolError
from roadtest.core.jsonio import MAX_VALUE_BYTES
from roadtest.core.text import Text
from roadtest.core.trace import Declared, ToolStep
from roadtest.core.values import Json, plain
from roadtest.world.gateway import Request, error_body
from roadtest.world.recorder import TrialStopped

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
    """The worker's end of the socket. Children find its port and its token in their environment."""

    def __init__(self, attribution: CallAttribution, background: BackgroundWork) -> None:
        self._attribution, self._background = attribution, background
        self._token = secrets.token_hex(16)
        self._listener = socket.create_server(("127.0.0.1", 0))
        os.environ[WORKER_ADDRESS] = f"{self._listener.getsockname()[1]} {self._token}"
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._become_child)
        threading.Thread(target=self._accept, name="roadtest-children", daemon=True).start()

    def close(self) -> None:
        self._listener.close()

    def _become_child(self) -> None:
        ActiveRouter.router = ChildRouter()
        self._listener.close()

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
            answer = self._run_world_tool(message) if "trial" in message else self._record_own_call(message)
            stream.write(json.dumps(answer).encode() + b"\n")

    def _run_world_tool(self, message: dict[str, Any]) -> dict[str, Json]:
        running = self._attribution.running_trials()
        candidates = filter(None, [*running, self._background.trial_of_process(*message["pids"])])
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
        running, starter = self._attribution.running_trials(), self._background.trial_of_process(*message["pids"])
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
