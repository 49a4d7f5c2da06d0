"""Records the steps of one attempt, and stops the attempt when it exceeds a limit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from time import perf_counter

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, Ending, ModelStep, Step, ToolStep, Trace, usage_of
from roadtest.core.usage import drop_absurd_usage
from roadtest.suite.spec.base import instant
from roadtest.suite.spec.task import Task
from roadtest.world.context import Clock

_COST_ROUNDING = 1e-12
RUN_STOPPED = Text("the run was stopped", "运行被中止")


class TrialStopped(BaseException):
    """Raised in an agent whose trial is over. It is not an `Exception`, so `except Exception` does not swallow it."""


def overtime_text(budget_seconds: float) -> Text:
    """Says why a trial was stopped at its time limit."""
    return Text(f"ran for more than {budget_seconds:g} s", f"运行时间超过 {budget_seconds:g} 秒")


@dataclass(slots=True)
class _Spending:
    tokens: int | None = None
    cost_usd: float | None = None

    def add(self, tokens: int | None, cost_usd: float | None) -> None:
        if tokens is not None:
            self.tokens = (self.tokens or 0) + tokens
        if cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0.0) + cost_usd


class Recorder:
    """Collects steps from any thread, and enforces the task's step, token and cost limits.

    A replay of fixed calls uses it as it is. A live trial uses its subclass, `agents.context.TrialContext`.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.clock = Clock(instant(task.setup.clock))
        self.steps: list[Step] = []
        self.provisional: list[ToolStep] = []
        """The calls that are known only from the agent's exchanges with its model. Any other source overrides them."""
        self.warnings: list[Text] = []
        self.ending: Ending | None = None
        self.error: Text | None = None
        self.excused = 0.0
        """Seconds that do not count against the agent: the user's turns, or another trial blocking the event loop."""
        self._gaps: list[Text] = []
        self.call_count = 0
        self._has_spending_limit = task.budget.tokens is not None or task.budget.cost_usd is not None
        self._recorded = _Spending()
        """The sum over the steps."""
        self._reported = _Spending()
        """The sum of the totals that the agent gave with its answers."""
        self._began = perf_counter()
        self._started_at = datetime.now(UTC)
        self._seconds = 0.0
        self._paused = False
        self._lock = threading.Lock()

    def start(self) -> None:
        """Starts the time budget, just before the agent's first turn."""
        self._began, self._started_at, self.excused = perf_counter(), datetime.now(UTC), 0.0

    def elapsed(self) -> float:
        return perf_counter() - self._began

    def offset(self, moment: float) -> float:
        """Converts a Unix time to seconds from the start of the trace."""
        return moment - self._started_at.timestamp()

    @property
    def overdue(self) -> bool:
        return not self._paused and self.elapsed() - self.excused > self.task.budget.seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the time spent in this block out of the agent's time budget."""
        began, excused, self._paused = perf_counter(), self.excused, True
        try:
            yield
        finally:
            self.excused, self._paused = excused + perf_counter() - began, False

    def stop(self, ending: Ending, error: Text | None = None) -> None:
        """Ends the attempt, unless it has ended already."""
        with self._lock:
            if self.ending is None:
                self.ending, self.error = ending, error
                self._seconds = max(self.elapsed() - self.excused, 0.0)

    def raise_if_stopped(self) -> None:
        if self.ending is not None:
            raise TrialStopped(self.error or self.ending)

    def warn(self, warning: Text) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def report_gap(self, reason: Text) -> None:
        """Notes that calls, or what they did, may be missing from the steps. The reason becomes a warning."""
        if reason not in self._gaps:
            self._gaps.append(reason)
            self.warn(reason)

    def calls_known(self) -> bool:
        """Whether the steps hold every tool call. In a replay they do, unless the gateway reported a gap."""
        return not self._gaps

    def begin_call(self, step: ToolStep) -> bool:
        """Records a call that is starting, and returns whether it is within `max_steps`. `complete` must follow.

        Raises TrialStopped if the attempt has ended.
        """
        with self._lock:
            self.raise_if_stopped()
            step.start, step.slept = self.elapsed(), self.clock.moved
            self.steps.append(step)
            self.call_count += 1
            return self.call_count <= self.task.max_steps

    def add(self, step: Step, before: Step | None = None) -> None:
        """Records a finished step, at the end or just before another step."""
        with self._lock:
            place = len(self.steps) if before is None else [id(each) for each in self.steps].index(id(before))
            self.steps.insert(place, step)
            self.call_count += isinstance(step, ToolStep)
        self.complete(step)

    def remove(self, call: ToolStep) -> None:
        """Takes back a call that was waiting, so that it can be recorded again where it went on."""
        with self._lock:
            del self.steps[[id(each) for each in self.steps].index(id(call))]
            self.call_count -= 1

    def complete(self, step: Step) -> None:
        """Saves a step that has finished, and counts it against the limits."""
        if isinstance(step, ModelStep) or (isinstance(step, ToolStep) and step.cost_usd is not None):
            self.check_usage(step)
            tokens = (step.input_tokens or 0) + (step.output_tokens or 0) if isinstance(step, ModelStep) else None
            self._recorded.add(tokens, step.cost_usd)
        self.save(step)
        if self.call_count > self.task.max_steps or self._has_spending_limit:
            self.stop_if_over_limit(self.call_count, self._recorded.tokens, self._recorded.cost_usd)

    def check_usage(self, step: ToolStep | ModelStep) -> None:
        """Replaces an absurd token count or cost with "unknown"."""
        for warning in drop_absurd_usage(step):
            self.warn(warning)

    def save(self, step: Step) -> None:
        """Keeps a step where it survives a crash of this process. A replay has no such place."""

    def report_spending(self, tokens: int | None, cost_usd: float | None) -> None:
        """Adds the totals that the agent gave for one turn. The trace takes these or the steps' sum, if larger."""
        self._reported.add(tokens, cost_usd)
        self.stop_if_over_limit(0, self._reported.tokens, self._reported.cost_usd)

    def exceeded_limit(self, calls: int, tokens: int | None, cost_usd: float | None) -> tuple[Ending, Text] | None:
        """Returns the first of the task's limits that these totals exceed, with a message."""
        max_steps, budget = self.task.max_steps, self.task.budget
        if calls > max_steps:
            return "over_steps", Text(f"made more than {max_steps} tool calls", f"工具调用超过 {max_steps} 次")
        if budget.tokens is not None and (tokens or 0) > budget.tokens:
            return "over_tokens", Text(
                f"spent {tokens} tokens of {budget.tokens}", f"用了 {tokens} 个 token，上限为 {budget.tokens}"
            )
        if budget.cost_usd is not None and (cost_usd or 0) > budget.cost_usd + _COST_ROUNDING:
            return "over_cost", Text(
                f"spent ${cost_usd:.4g} of ${budget.cost_usd:g}", f"花费 ${cost_usd:.4g}，上限为 ${budget.cost_usd:g}"
            )
        return None

    def stop_if_over_limit(self, calls: int, tokens: int | None, cost_usd: float | None) -> None:
        if exceeded := self.exceeded_limit(calls, tokens, cost_usd):
            self.stop(*exceeded)

    def trace(self) -> Trace:
        """Builds the trace of a stopped attempt. The caller adds the world's state."""
        assert self.ending is not None
        steps = list(self.steps)
        usage = usage_of(steps)
        if self._reported.tokens is not None:
            usage.total_tokens = max(self._reported.tokens, self._recorded.tokens or 0)
        if self._reported.cost_usd is not None:
            usage.cost_usd = max(self._reported.cost_usd, self._recorded.cost_usd or 0)
        answers = [step.content for step in steps if isinstance(step, AnswerStep)]
        return Trace(
            steps=steps,
            output=answers[-1] if answers else None,
            usage=usage,
            ending=self.ending,
            error=self.error.en if self.error else None,
            error_zh=self.error.translation if self.error else None,
            calls_known=self.calls_known(),
            seconds=self._seconds,
            started_at=self._started_at.isoformat(),
            clock=self.clock.start.isoformat(),
            warnings=list(self.warnings),
        )
