"""The spans that one trial's agent emits, and their way into its trace."""

import threading
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from roadtest.agents.context import Source, TrialContext
from roadtest.agents.merge import merge_steps, shift_times, take_twin
from roadtest.agents.replies import Reply
from roadtest.core.text import Text
from roadtest.core.trace import ModelStep, Step, ToolStep, Trace
from roadtest.ingest import gaps
from roadtest.ingest.outcomes import Options
from roadtest.ingest.spans import Span, trace_of
from roadtest.ingest.spans.conventions import role_of, usage

NO_SPANS = Text(
    "no span of a model or a tool arrived, so the agent's calls are unknown; check its instrumentation and exporter",
    "没有收到模型或工具的 span，智能体的调用未知；请检查埋点和导出器",
)
INCOMPLETE = Text(
    "the agent's spans arrived incomplete, so calls may be missing; flush its exporter before it answers",
    "收到的 span 不完整，可能缺少调用；请在回答之前刷新导出器",
)
_MOST_SPANS = 100_000
_CLOCK_SLACK = 0.25


def is_deed(span: Span) -> bool:
    return role_of(span) in ("model", "tool")


@dataclass(frozen=True, slots=True)
class Reading:
    """What one turn's spans say so far."""

    spans: list[Span]
    trace: Trace | None
    """None if no agent, model or tool made any of them."""


class SpanInbox:
    """Takes spans from any thread, and stops the trial as soon as they show that it is over a limit."""

    def __init__(self, episode: TrialContext, options: Options, *, required: bool) -> None:
        self.episode = episode
        self._options, self._required = options, required
        self._spans: list[Span] = []
        self._ids: set[tuple[str, str]] = set()
        self._lock = threading.Lock()
        self._since, self._began = 0, 0.0
        self._vouched = True
        """The spans of every turn so far were whole."""
        self._most = {"spans": 0.0, "tokens": 0.0, "cost": 0.0}
        """Bounds on what the trial has spent. Two spans may show one call, so only reading them all can tell."""

    def __len__(self) -> int:
        return len(self._ids)

    def begin_turn(self) -> None:
        self._since, self._began = len(self.episode.steps), self.episode.elapsed()

    @property
    def turn_seconds(self) -> float:
        return self.episode.elapsed() - self._began

    def add(self, spans: list[Span]) -> None:
        with self._lock:
            fresh = [span for span in spans if (span.trace_id, span.span_id) not in self._ids]
            if len(self._ids) + len(fresh) > _MOST_SPANS:
                self.episode.report_gap(INCOMPLETE)
                return
            self._ids.update((span.trace_id, span.span_id) for span in fresh)
            self._spans += fresh
            deeds = [usage(span) for span in fresh if is_deed(span)]
            self._most["spans"] += len(deeds)
            self._most["tokens"] += sum((each.input_tokens or 0) + (each.output_tokens or 0) for each in deeds)
            self._most["cost"] += sum(each.cost_usd or 0 for each in deeds)
        if deeds and self._is_over(*self._most.values()):
            self._enforce_limits()

    def has(self, trace_id: str, span_id: str) -> bool:
        return (trace_id, span_id) in self._ids

    def read(self) -> Reading:
        spans = list(self._spans)
        return Reading(spans, trace_of(spans, self._options))

    def finish_turn(self, reply: Reply | None, *, whole: bool) -> Reply | None:
        """Merges the turn's spans into the trace. The reply that comes back has `steps` if they vouch for its calls."""
        recorder, trace = self.episode, self.read().trace
        self._spans = []
        if trace is not None:
            merge_steps(recorder, self._placed(trace), self._since)
        if trace is not None and whole and trace.calls_known:
            recorder.report_complete(Source.SPANS)
            return reply and replace(reply, steps=reply.steps or [])
        self._vouched = False
        why = NO_SPANS if trace is None else gaps.NO_CALLS if whole else INCOMPLETE
        if reply is not None and reply.steps is not None:
            if self._required:
                recorder.warn(why)
        elif self._required or (trace is not None and not whole):
            recorder.report_gap(why)
        elif trace is not None and not recorder.calls_known():
            recorder.warn(why)
        return reply

    def _deeds(self, trace: Trace) -> list[Step]:
        """The calls of this turn. A model's input repeats earlier ones, which have no times of their own."""
        earlier = [*self.episode.task.opening.steps, *self.episode.steps[: self._since]]
        deeds: list[Step] = [step for step in trace.steps if isinstance(step, ToolStep | ModelStep)]
        start = next((index for index, step in enumerate(deeds) if step.start is not None), 0)
        return [step for step in deeds[:start] if not take_twin(step, earlier)] + deeds[start:]

    def _placed(self, trace: Trace) -> list[Step]:
        """The calls on the trial's time line. Another host's clock is trusted only if they fall within the turn."""
        recorder, steps = self.episode, self._deeds(trace)
        zero = recorder.offset(datetime.fromisoformat(trace.started_at).timestamp()) if trace.started_at else -1
        end = zero + max((step.end or 0 for step in steps), default=0)
        shift_times(steps, zero if self._began <= zero and end <= recorder.elapsed() + _CLOCK_SLACK else self._began)
        return steps

    def _is_over(self, calls: float, tokens: float, cost: float) -> bool:
        task = self.episode.task
        limits = (task.max_steps, task.budget.tokens, task.budget.cost_usd)
        return any(
            limit is not None and spent > limit for spent, limit in zip((calls, tokens, cost), limits, strict=True)
        )

    def _enforce_limits(self) -> None:
        recorder, task = self.episode, self.episode.task
        if recorder.ending is not None or (trace := self.read().trace) is None:
            return
        steps = [*recorder.steps[: self._since], *(step for step in self._deeds(trace) if step.start is not None)]
        models = [step for step in steps if type(step) is ModelStep]
        tokens = sum((step.input_tokens or 0) + (step.output_tokens or 0) for step in models)
        cost = sum(step.cost_usd or 0 for step in models)
        if self._is_over(sum(type(step) is ToolStep for step in steps), 0, 0):
            recorder.stop("over_steps", f"made more than {task.max_steps} tool calls")
        elif self._is_over(0, tokens, 0):
            recorder.stop("over_tokens", f"spent {tokens} tokens of {task.budget.tokens}")
        elif self._is_over(0, 0, cost - 1e-12):
            recorder.stop("over_cost", f"spent ${cost:.4g} of ${task.budget.cost_usd:g}")
