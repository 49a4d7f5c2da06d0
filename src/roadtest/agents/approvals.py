"""Approvals in a running trial: answering the agent's requests, and keeping a paused and resumed call as one step."""

import threading
from typing import Any

from roadtest.agents.merge import approved_by_reply, is_same_call
from roadtest.core.trace import ToolStep
from roadtest.core.values import plain, same
from roadtest.traces.stages import deny, reports_refusal
from roadtest.world.recorder import Recorder


class Approvals:
    """Follows the calls of one trial that wait for approval. Use it from any thread."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._resumed: dict[int, bool] = {}
        """By the `id` of each running call that had waited: whether the user's reply let it go on."""
        self.blocked: set[str] = set()
        """The ids of the calls that one of the application's guardrails kept from running."""
        self._lock = threading.RLock()

    def ask(self, tool: str, args: dict[str, Any]) -> bool:
        """Answers a request for approval as the task says, and records the answer. Raises TrialStopped."""
        recorder = self._recorder
        recorder.raise_if_stopped()
        answer, step = recorder.task.approves(tool), ToolStep(tool=tool, args=plain(args), captured="attempt")
        with self._lock:
            undecided = [call for call in self._calls() if not call.approved]
            if running := _best_match(step, [call for call in undecided if _is_own_running_call(call)]):
                running.approved, self._resumed[id(running)] = answer, False  # the tool itself is asking
                return answer
            if waiting := _best_match(step, [call for call in undecided if call.stage == "proposed"]):
                recorder.remove(waiting)
                step = waiting
            step.stage, step.approved = "proposed" if answer else "denied", answer
            step.start = recorder.elapsed()
            step.end = None if step.end is None else step.start
            recorder.add(step)
        recorder.raise_if_stopped()
        return answer

    def begin(self, step: ToolStep) -> None:
        """Lets a call that is starting take the place of the step at which it was proposed."""
        with self._lock:
            held = [call for call in self._calls() if call.stage == "proposed" or _was_denied_while_paused(call)]
            if (waiting := _best_match(step, held)) is None:
                return
            self._resumed[id(step)] = approved_by_reply(waiting, self._recorder)
            step.id, step.agent, step.approved = step.id or waiting.id, waiting.agent, waiting.approved
            self._recorder.remove(waiting)

    def finish(self, step: ToolStep) -> None:
        """Decides whether a resumed call that has now ended was approved, or only reported that it was denied."""
        by_reply = self._resumed.pop(id(step), None)
        if by_reply is None or step.approved or not step.executed:
            return
        if step.declared and not step.injected and reports_refusal(step):
            deny(step)
            step.committed = False
        else:
            step.approved = by_reply

    def _calls(self) -> list[ToolStep]:
        return [step for step in list(self._recorder.steps) if isinstance(step, ToolStep)]


def _best_match(step: ToolStep, calls: list[ToolStep]) -> ToolStep | None:
    """Returns the call that `step` is about. An approved one goes first, and then one with the very same arguments."""
    fitting = [call for call in calls if is_same_call(step, call)]
    return max(fitting, key=lambda call: (call.approved, same(call.args, step.args)), default=None)


def _is_own_running_call(call: ToolStep) -> bool:
    return call.executed and call.declared is not None and call.end is None


def _was_denied_while_paused(call: ToolStep) -> bool:
    """Whether the tool had paused itself, so that it has to be entered again to learn of the denial."""
    return call.stage == "denied" and call.declared is not None and call.captured == "attempt"
