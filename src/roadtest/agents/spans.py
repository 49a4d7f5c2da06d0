"""Collecting the OpenTelemetry spans of one trial, and merging the calls that they show into its steps."""

import asyncio
import threading
from collections.abc import Collection
from datetime import datetime

from roadtest.agents.context import Source, TrialContext
from roadtest.agents.merge import is_repeat, merge_steps, shift_times, unrecorded_calls
from roadtest.core.text import Text
from roadtest.core.trace import ModelStep, Step, ToolStep, Trace, UserStep
from roadtest.traces import gaps
from roadtest.traces.outcomes import Options
from roadtest.traces.spans import Span, trace_of
from roadtest.traces.spans.completeness import KnownTurn, check_completeness
from roadtest.traces.spans.conventions import role_of, usage
from roadtest.traces.spans.frameworks import is_from_agents_sdk

_NO_SPANS = Text(
    "no span of a model or a tool arrived, so the agent's calls are unknown; check its instrumentation and exporter",
    "没有收到模型或工具的 span，智能体的调用未知；请检查埋点和导出器",
)
_INCOMPLETE = Text(
    "the agent's spans arrived incomplete, so calls may be missing; flush its exporter before it answers",
    "收到的 span 不完整，可能缺少调用；请在回答之前刷新导出器",
)
_PAUSED_OR_SILENT = Text(
    "the last tool span has no output, so the call either waits for approval or returned None; "
    "mark the tool with @roadtest.tool",
    "最后一个工具 span 没有输出，该调用可能在等待审批，也可能返回了 None；请用 @roadtest.tool 标记该工具",
)
_MAX_SPANS = 100_000
_CLOCK_SLACK_SECONDS = 0.25
_QUIET_SECONDS = 0.2
"""How long to go on waiting once the spans look complete. Batches travel in parallel, so a root can arrive first."""
_UNCOVERED_SECONDS = 0.25
"""How much shorter than the turn the spans may be, and still be taken to cover it."""


def is_call_span(span: Span) -> bool:
    """Whether a span stands for a model call or a tool call."""
    return role_of(span) in ("model", "tool")


class SpanCollector:
    """Takes one trial's spans from any thread. It stops the trial as soon as they show that it is over a limit."""

    def __init__(self, context: TrialContext, options: Options, *, required: bool) -> None:
        """With `required`, a turn without complete spans has unknown calls, unless the agent returns its steps."""
        self._context, self._options, self._required = context, options, required
        self._spans: list[Span] = []
        """The spans of the latest turn."""
        self._seen: set[tuple[str, str]] = set()
        self._in_turn = False
        self._lock = threading.RLock()
        # Upper bounds on what the trial has used. Two spans may show one call, so the true sums need a full reading.
        self._call_spans, self._tokens, self._cost = 0, 0, 0.0

    def start_turn(self) -> None:
        with self._lock:
            self._spans, self._in_turn = [], True

    def add(self, spans: list[Span]) -> None:
        with self._lock:
            new = [span for span in spans if (span.trace_id, span.span_id) not in self._seen]
            if len(self._seen) + len(new) > _MAX_SPANS:
                self._context.report_gap(_INCOMPLETE)
                return
            self._seen.update((span.trace_id, span.span_id) for span in new)
            self._spans += new
            if self._in_turn:
                self._enforce_limits([usage(span) for span in new if is_call_span(span)])
            elif self._context.started and any(role_of(span) == "tool" for span in new):
                self._record_late_calls()

    async def wait_until_complete(self, parents: Collection[str], answer: str | None, timeout: float) -> bool:
        """Waits for the spans of a turn from another process, and returns whether they all seem to have arrived.

        `parents` are the span ids that roadtest sent in `traceparent`. The wait ends before `timeout` only if the
        spans are complete, and either end in the agent's answer or last as long as the turn did.
        """
        loop, context = asyncio.get_running_loop(), self._context
        deadline, turn_seconds = loop.time() + timeout, context.elapsed() - context.turns[-1].start
        turn = KnownTurn(
            answer, lambda span: span.parent_id in parents or (span.trace_id, span.parent_id) in self._seen
        )
        with context.paused():
            while True:
                count, spans = len(self._seen), list(self._spans)
                found = check_completeness(spans, trace_of(spans, self._options, running=True), turn)
                covers_turn = found.answered or _duration(spans) > turn_seconds - _UNCOVERED_SECONDS
                is_settled = found.complete_if_quiet and covers_turn
                until = min(deadline, loop.time() + _QUIET_SECONDS) if is_settled else deadline
                while len(self._seen) == count and loop.time() < until:
                    await asyncio.sleep(0.01)
                if len(self._seen) == count:
                    return found.complete_if_quiet

    def finish_turn(self, *, complete: bool) -> None:
        """Merges the turn's spans into the trial's steps, and reports whether they show all its calls."""
        context = self._context
        with self._lock:
            self._in_turn = False
            if (trace := self._read()) is not None:
                merge_steps(context, self._timed_steps(trace), context.turns[-1].first_step, timed=True)
                context.report_agents(trace.steps)
                for name in trace.guardrails:
                    context.report_guardrail(name)
                self._check_pauses(trace)
        if trace is not None and complete and trace.calls_known:
            context.report_complete(Source.SPANS)
            return
        reason = _NO_SPANS if trace is None else gaps.NO_CALLS if complete else _INCOMPLETE
        if self._required:
            context.warn(reason)
        if self._required or (trace is not None and not complete):
            context.report_turn_gap(reason, unless={Source.RETURNED_STEPS})
        elif trace is not None:
            context.report_turn_gap(reason, unless=set(Source))

    def _check_pauses(self, trace: Trace) -> None:
        """Reports a gap if the Agents SDK's spans end at a pause, and the call may have run all the same."""
        context = self._context
        paused = {call.id for call in trace.calls if call.stage == "proposed" and call.captured == "attempt"}
        if not paused or not any(map(is_from_agents_sdk, self._spans)):
            return
        calls = [step for step in context.steps if isinstance(step, ToolStep) and step.id in paused]
        if any(call.approved or call.stage != "proposed" for call in calls):
            context.report_turn_gap(gaps.RESUMED_UNSEEN, unless={Source.RETURNED_STEPS})
        else:
            context.turns[-1].gap_unless_asking = _PAUSED_OR_SILENT

    def _record_late_calls(self) -> None:
        """Records the calls in spans that came after their turn had been merged."""
        context, trace = self._context, self._read()
        steps = self._timed_steps(trace) if trace else []
        for call in unrecorded_calls(steps, context.steps[context.turns[-1].first_step :]):
            if context.ending is None:
                context.add(call)
            else:
                context.record_late_call(call)

    def _read(self) -> Trace | None:
        """Builds a trace from the turn's spans. None if no agent, model or tool made any of them."""
        return trace_of(list(self._spans), self._options, running=True)

    def _steps_of_turn(self, trace: Trace) -> list[Step]:
        """Returns the model and tool calls, without those of earlier turns that a model's input repeats."""
        context = self._context
        earlier = [*context.task.opening.steps, *context.steps[: context.turns[-1].first_step]]
        steps = trace.steps
        timed = [at for at, step in enumerate(steps) if step.start is not None]
        # A resumed tool runs before the first model call, whose input then brings the history.
        first_model = next((at for at in timed if isinstance(steps[at], ModelStep)), timed[0] if timed else 0)
        reply = max((at for at, step in enumerate(steps[:first_model]) if isinstance(step, UserStep)), default=0)
        return [
            step
            for at, step in enumerate(steps)
            if isinstance(step, ToolStep | ModelStep)
            if at >= first_model or step.start is not None or not is_repeat(step, earlier, before_reply=at < reply)
        ]

    def _timed_steps(self, trace: Trace) -> list[Step]:
        """Returns the turn's calls with times on the trial's time line.

        The spans' own clock, which may be another host's, is trusted only if it puts them within the turn.
        """
        context, steps, turn_start = self._context, self._steps_of_turn(trace), self._context.turns[-1].start
        start = context.offset(datetime.fromisoformat(trace.started_at).timestamp()) if trace.started_at else -1
        end = start + max((step.end or 0 for step in steps), default=0)
        is_within_turn = turn_start <= start and end <= context.elapsed() + _CLOCK_SLACK_SECONDS
        shift_times(steps, start if is_within_turn else turn_start)
        return steps

    def _enforce_limits(self, new_calls: list[ModelStep]) -> None:
        context = self._context
        self._call_spans += len(new_calls)
        self._tokens += _total_tokens(new_calls)
        self._cost += sum(step.cost_usd or 0 for step in new_calls)
        may_be_over = bool(new_calls) and context.exceeded_limit(self._call_spans, self._tokens, self._cost)
        if not may_be_over or context.ending is not None or (trace := self._read()) is None:
            return
        timed = [step for step in self._steps_of_turn(trace) if step.start is not None]
        steps = [*context.steps[: context.turns[-1].first_step], *timed]
        models = [step for step in steps if isinstance(step, ModelStep)]
        calls = sum(isinstance(step, ToolStep) for step in steps)
        context.stop_if_over_limit(calls, _total_tokens(models), sum(step.cost_usd or 0 for step in models))


def _total_tokens(steps: list[ModelStep]) -> int:
    return sum((step.input_tokens or 0) + (step.output_tokens or 0) for step in steps)


def _duration(spans: list[Span]) -> float:
    """Returns the seconds from the start of the first span to the end of the last."""
    starts = [span.start for span in spans if span.start]
    return (max(span.end or 0 for span in spans) - min(starts)) / 1e9 if starts else 0
