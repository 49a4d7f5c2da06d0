"""Merge the calls and messages in a conversation's spans into one list of steps.

Each model call repeats the history so far, and a tool span repeats the call that a model asked for. Every step must
appear once.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from itertools import takewhile
from typing import Any

from roadtest.core.trace import AnswerStep, ModelStep, Step, ToolStep, UserStep
from roadtest.core.values import canonical, same
from roadtest.traces.events import Event, Result, paired_calls, settle
from roadtest.traces.outcomes import Options
from roadtest.traces.spans.calls import ModelCall, ToolRun, agree, merge_run
from roadtest.traces.spans.frameworks import handoff_tool
from roadtest.traces.spans.span import Span
from roadtest.traces.stages import deny, reports_refusal, says_yes, with_structured_answers


class Transcript:
    """Builds a conversation's steps from model calls and tool runs, given in start order."""

    def __init__(self, zero: int, options: Options) -> None:
        self.steps: list[Step] = []
        self.strays = 0
        """Results whose call is nowhere."""
        self._zero = zero
        self._options = options
        self._known: defaultdict[Hashable, list[Any]] = defaultdict(list)
        self._requested: list[ToolStep] = []
        """Calls that a model issued here, and for which no span has come."""
        self._runs: list[ToolRun] = []
        self._turn = 0
        self._last_user: str | None = None
        self._output_unknown = False
        """The last model call's output is unknown."""
        self._resumed: list[ToolStep] = []
        """Tool runs that came before any model call, and so carry out requests from an earlier run."""

    def add_model(self, call: ModelCall) -> None:
        """Add what is new in a model call's input, then the call itself and its output."""
        paused_in_span = [each for each in self._requested if each.stage == "proposed" and each.end is not None]
        self.add_history(call.inputs or [], spoken=not call.inner)
        for each in paused_in_span:
            if each.executed and each.id in call.latest_results:  # its execution would have had a span too
                deny(each)
        self._time(call.step, call.span)
        self.steps.append(call.step)
        self._turn += 1
        self._output_unknown = not call.outputs
        steps, strays = paired_calls(call.outputs or [], self._options)
        for step in steps:
            step.agent = call.step.agent or step.agent
            if isinstance(step, ToolStep):
                step.turn = self._turn
                self._requested.append(step)
                self._append(step)
            elif isinstance(step, AnswerStep) and not call.inner:
                self._append(step)
                step.start = call.step.end
        self._settle(strays)

    def add_history(self, events: list[Event], *, spoken: bool = True) -> None:
        """Add the steps of a message history that are new, and the results that it shows for known calls."""
        steps, strays = paired_calls(events, self._options)
        steps = [step for step in steps if type(step) is ToolStep or (spoken and type(step) is not ModelStep)]
        keyed = [(step, *self._lookup(step)) for step in steps]
        totals, met = Counter(key for _, key, _ in keyed), Counter[Hashable]()
        turns: dict[int | None, int] = {}
        for step, key, known in keyed:
            at = met[key] + max(0, len(known) - totals[key])  # a history that was trimmed holds the latest ones
            if known and all(any(each is run for run in self._resumed) for each in known):
                at = _place_among_runs(step, [each for each, other, _ in keyed if other == key], len(known))
            met[key] += 1
            if 0 <= at < len(known) and not (step is steps[-1] and self._is_new_user_message(step)):
                if isinstance(step, ToolStep):
                    self._merge_into(known[at], step)
                continue
            step.start = step.end = None
            if isinstance(step, ToolStep):
                if step.turn not in turns:
                    self._turn = turns[step.turn] = self._turn + 1
                step.turn = turns[step.turn]
            self._append(step)
        self._settle(strays)

    def add_run(self, run: ToolRun) -> None:
        """Add a tool span: to the call that a model asked for, or as a call of its own."""
        step = run.step
        self._time(step, run.span)
        if handoff_tool(run.span):
            self._name_handoff(step)
        if (asked := self._take_request(step)) is not None:
            was_paused = asked.stage == "proposed" or asked.approved or bool(self._replies_since(asked))
            _apply_span(asked, step)
            self._index(asked)
            if was_paused:
                self._resume(asked)
            if asked.stage == "proposed":
                self._requested.append(asked)
            self._runs.append(ToolRun(run.span, asked))
        elif duplicate := next((other for other in self._runs[-16:] if _is_same_tool_run(other, run)), None):
            merge_run(duplicate.step, step)
        else:
            step.turn = self._turn if self._output_unknown and step.id else None
            self._append(step)
            self._runs.append(run)
            if step.stage == "proposed":
                self._requested.append(step)
            elif not any(isinstance(each, ModelStep) for each in self.steps):
                self._resumed.append(step)

    def pause(self, ids: Collection[str | None]) -> None:
        """Mark the calls with these ids as waiting for approval, unless they have run."""
        for call in self._requested:
            if call.id in ids and call.captured == "attempt":
                call.stage = "proposed"

    def decide(self, id: str, *, approved: bool) -> None:
        """Record the decision that a framework logged for the latest call with this id."""
        for call in [step for step in self.steps if isinstance(step, ToolStep) and step.id == id][-1:]:
            if approved:
                call.approved = True
            else:
                deny(call)

    def answer_from_outside(self, ids: Collection[str | None]) -> None:
        """Mark as denied the calls with these ids that never ran, and whose results the application made up."""
        for id in ids:
            calls = [step for step in self.steps if isinstance(step, ToolStep) and step.id == id]
            if id is not None and calls and calls[-1].start is None:
                deny(calls[-1])

    def _resume(self, call: ToolStep) -> None:
        """Move a call that had waited for approval to where it went on, and work out whether it was approved."""
        replies = self._replies_since(call)
        self.steps[:] = [*(step for step in self.steps if step is not call), call]
        call.turn = None  # its times show what it overlapped
        if call.executed and not call.approved and reports_refusal(call):
            deny(call)
        call.approved = call.executed and (call.approved or not replies or says_yes(replies[0]))

    def _replies_since(self, call: ToolStep) -> list[str]:
        """Return what the user has said since a call was issued, the latest first."""
        since = takewhile(lambda step: step is not call, reversed(self.steps))
        return [step.content for step in since if isinstance(step, UserStep)]

    def _name_handoff(self, run: ToolStep) -> None:
        """Give a handoff the name that the model used. Other tools run first, so their requests are gone."""
        asked = [call for call in self._requested if call.captured == "attempt" and call.agent == run.agent]
        run.tool = next((call.tool for call in asked if call.turn == asked[-1].turn), run.tool)

    def in_order(self) -> list[Step]:
        """Return the steps, with the calls in the order in which they began."""
        steps = list(self.steps)
        places = [at for at, step in enumerate(steps) if isinstance(step, ToolStep) and step.start is not None]
        for at, call in zip(
            places, sorted((steps[at] for at in places), key=lambda call: call.start or 0), strict=True
        ):
            steps[at] = call
        return with_structured_answers(steps)

    def awaits(self, tool: str) -> bool:
        """Whether a model has asked for this tool, and no span or result has come for that call."""
        return any(call.tool == tool and call.captured == "attempt" for call in self._requested)

    def _take_request(self, run: ToolStep) -> ToolStep | None:
        """Remove and return the model's request that a tool span carried out."""

        def fit(call: ToolStep) -> tuple[bool, bool, bool, int]:
            by_id = run.id is not None and call.id == run.id
            return (by_id, call.captured == "attempt", same(call.args, run.args), call.turn or 0)

        def possible(call: ToolStep) -> bool:
            if run.id is not None and call.id == run.id:
                return call.tool == run.tool or call.captured == "attempt"
            if call.tool != run.tool or (call.captured != "attempt" and call.turn != self._turn):
                return False  # a span around the whole loop shows its calls with their results
            return not _differ(call.args, run.args) and (None in (call.id, run.id) or same(call.args, run.args))

        best = max(filter(possible, self._requested), key=fit, default=None)
        self._requested = [call for call in self._requested if call is not best]
        return best

    def _lookup(self, step: Step) -> tuple[Hashable, list[Any]]:
        """Return the earlier steps that this step may be a repeat of, and the key that they share."""
        if not isinstance(step, ToolStep):
            return (key := _keys(step)[0]), list(self._known.get(key, ()))
        for key in (*_keys(step), ("args", step.tool, None)):
            known = self._known.get(key, ())
            if found := [call for call in known if key[0] == "id" or None in (call.id, step.id)]:
                return key, found
        return _keys(step)[0], []

    def _is_new_user_message(self, step: Step) -> bool:
        """Whether a history's last step is a new user message, even if the same words were said earlier."""
        return isinstance(step, UserStep) and step.content != self._last_user

    def _merge_into(self, call: ToolStep, seen: ToolStep) -> None:
        was_paused = call.stage == "proposed" and call.captured == "attempt"
        merge_run(call, seen)
        self._index(call)
        if was_paused and call.stage != "proposed":
            call.start = call.end = None  # those were the times of the pause
            self._resume(call)

    def _settle(self, results: list[Result]) -> None:
        """Attach results that came without their calls, as when the provider keeps the history."""
        calls = [step for step in reversed(self.steps) if isinstance(step, ToolStep)] if results else []
        for outcome in results:
            if call := next((call for call in calls if outcome.id is not None and call.id == outcome.id), None):
                settle(seen := ToolStep(tool=call.tool, captured="attempt"), outcome, self._options)
                self._merge_into(call, seen)
            elif outcome.id is not None or not calls:
                self.strays += 1

    def _append(self, step: Step) -> None:
        self.steps.append(step)
        self._index(step)
        if isinstance(step, UserStep):
            self._last_user = step.content

    def _index(self, step: Step) -> None:
        for key in _keys(step):
            if all(each is not step for each in self._known[key]):
                self._known[key].append(step)

    def _time(self, step: Step, span: Span) -> None:
        if span.start is not None:
            step.start = (span.start - self._zero) / 1e9
            step.end = None if span.end is None else (max(span.end, span.start) - self._zero) / 1e9


def _keys(step: Step) -> list[tuple[Hashable, ...]]:
    if isinstance(step, ToolStep):
        by_args = ("args", step.tool, canonical(step.args))
        return [by_args] if step.id is None else [("id", step.tool, step.id), by_args]
    return [(type(step), step.content.strip() if isinstance(step, UserStep | AnswerStep) else None)]


def _place_among_runs(step: Step, alike: list[Step], runs: int) -> int:
    """Return which of the resumed runs a call in a history is, or a negative number. They are its latest such calls."""
    return next(at for at, each in enumerate(alike) if each is step) - max(len(alike) - runs, 0)


def _differ(asked: dict[str, Any] | None, ran: dict[str, Any] | None) -> bool:
    """Whether two sets of arguments belong to different calls. A framework may add some, or turn "1" into 1."""
    if asked is None or ran is None:
        return False
    return any(not same(asked[key], ran[key]) and str(asked[key]) != str(ran[key]) for key in asked.keys() & ran.keys())


def _apply_span(asked: ToolStep, run: ToolStep) -> None:
    """Copy a tool span's outcome and times to the model's request, and its arguments if they differ."""
    stage = run.stage
    merge_run(run, asked)
    if not asked.args or _differ(asked.args, run.args):
        asked.args = run.args
    asked.id = asked.id or run.id
    asked.start, asked.end = run.start, run.end
    asked.result, asked.error, asked.captured = run.result, run.error, run.captured
    asked.stage, asked.agent = stage, run.agent


def _is_same_tool_run(one: ToolRun, other: ToolRun) -> bool:
    """Whether two spans show one call. Spans of one instrumentation without a shared id are always two calls."""
    if (
        one.step.tool != other.step.tool
        or not one.span.overlaps(other.span)
        or not agree(one.step.args, other.step.args)
    ):
        return False
    if one.step.id is not None and other.step.id is not None:
        return one.step.id == other.step.id
    return one.span.scope != other.span.scope
