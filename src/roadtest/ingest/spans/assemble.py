"""Build a `Trace` from the spans of one conversation."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from roadtest.core.trace import AnswerStep, ModelStep, Origin, Step, ToolStep, Trace, UserStep, usage_of
from roadtest.core.values import canonical, same
from roadtest.ingest import gaps
from roadtest.ingest.events import Event, Result, paired, settle
from roadtest.ingest.fields import data, first, flag, iso, labels, mapping, name, words
from roadtest.ingest.outcomes import DEFAULTS, Options
from roadtest.ingest.spans import content, conventions
from roadtest.ingest.spans.calls import ModelCall, Reader, ToolRun, agree, merge_run
from roadtest.ingest.spans.completeness import check_completeness
from roadtest.ingest.spans.span import UNREADABLE, Span, Tree

_SIGNAL = "roadtest.signals."


def trace_of(spans: Iterable[Span], options: Options = DEFAULTS) -> Trace | None:
    """All these spans as one conversation, whatever their trace ids. None if no agent, model or tool made any."""
    reader = Reader(Tree(spans), options)
    ours = [span for span in reader.tree.spans if reader.roles[id(span)]]
    if all(map(conventions.is_errand, ours)):
        return None
    zero = min((span.start for span in ours if span.start is not None), default=None)
    models, runs, tops = reader.model_calls(), reader.tool_runs(), _tops(reader)
    transcript = Transcript(zero or 0, options)
    _replay(transcript, reader, [*models, *runs], tops)
    trace = gaps.trace_of_steps(transcript.in_order())
    if zero is not None:
        trace.started_at = trace.clock = iso(zero / 1e9)
        trace.seconds = _busy_seconds(ours)
    if trace.usage.input_tokens is None and len(tops) == 1 and (total := conventions.usage(tops[0])).input_tokens:
        trace.usage = usage_of([total])
    _mark_gaps(trace, reader, models, ran_tools=bool(runs))
    if transcript.strays:
        gaps.lose_calls(trace, gaps.STRAY_RESULT)
    _describe(trace, reader.tree, ours)
    return trace


def _tops(reader: Reader) -> list[Span]:
    """The outermost spans of agents and chains."""
    tree, roles = reader.tree, reader.roles
    return [span for span in reader.having("agent") if not any(roles[id(each)] for each in tree.ancestors(span))]


def _replay(transcript: "Transcript", reader: Reader, calls: list[ModelCall | ToolRun], tops: list[Span]) -> None:
    instrumented = {call.step.tool for call in calls if isinstance(call, ToolRun)}
    untyped = [span for span in reader.tree.spans if reader.roles[id(span)] in ("agent", None)]
    heard = {call.span.trace_id for call in calls if isinstance(call, ModelCall) and _has_user(call)}
    moments: list[tuple[tuple[int, int, str], str, Any]] = [(call.span.order, "call", call) for call in calls]
    moments += [(span.order, "untyped", span) for span in untyped if span.name not in instrumented]
    for span in tops:
        moments.append(((span.start or 0, -1, ""), "open", span))
        last = max((call.span.order[0] for call in calls if _under(reader, call.span, span)), default=0)
        moments.append(((max(span.end or 0, span.start or 0, last), 2**63, ""), "close", span))
    for _, what, each in sorted(moments, key=lambda moment: moment[0]):
        if isinstance(each, ModelCall):
            transcript.add_model(each)
        elif isinstance(each, ToolRun):
            transcript.add_run(each)
        elif what == "untyped" and transcript.awaits(each.name):  # a plain span named after the tool just asked for
            transcript.add_run(reader.tool_run(each))
        elif what == "open" and each.trace_id not in heard:
            transcript.add_history(reader.read(content.inputs, each) or [])
        elif what == "close":
            _close(transcript, reader, each)


def _has_user(call: ModelCall) -> bool:
    return not call.inner and any(isinstance(event, UserStep) for event in call.inputs or ())


def _under(reader: Reader, span: Span, top: Span) -> bool:
    inside = top.parent_id is None or any(each is top for each in reader.tree.ancestors(span))
    return span.trace_id == top.trace_id and inside


def _close(transcript: "Transcript", reader: Reader, top: Span) -> None:
    """Adds what the agent gave back, which is what the user saw, where the model's spans do not show it."""
    answered = gaps.ends_answered(transcript.steps)
    if events := reader.read(content.returned, top):
        transcript.add_history(events, spoken=not answered)
        return
    value = conventions.shown(top, (*conventions.OUTPUT, "ai.response.text"))
    text = content.text_in(value, "assistant")
    if text is None and not answered and data(value):
        text = words(data(value))
    last = gaps.final_answer(transcript.steps)
    if text is not None and not (answered and last is not None and last.strip() in text):
        transcript.steps.append(AnswerStep(content=text))


def _busy_seconds(spans: list[Span]) -> float | None:
    """From first to last, less the waits between turns that each have a span around them."""
    extents: dict[str, tuple[int, int]] = {}
    for span in spans:
        if span.start is not None and span.end is not None:
            start, end = extents.get(span.trace_id, (span.start, span.start))
            extents[span.trace_id] = (start, max(end, span.end))
    if not extents:
        return None
    if all(conventions.role_of(span) != "agent" for span in spans):
        return (max(end for _, end in extents.values()) - min(start for start, _ in extents.values())) / 1e9
    return sum(end - start for start, end in extents.values()) / 1e9


def _mark_gaps(trace: Trace, reader: Reader, models: list[ModelCall], *, ran_tools: bool) -> None:
    spans, answered = reader.tree.spans, gaps.ends_answered(trace.steps)
    blind = [call for call in models if not call.outputs and call.step.error is None and not call.inner]
    unseen = [call for call in blind if not _recovered(call.step, trace.steps)]
    if unseen or (not models and not answered) or (blind and not trace.answers):
        trace.answers_known = False
        trace.warnings.append(gaps.NO_ANSWERS)
    unmet = any(conventions.asked_for_tools(call.span) for call in unseen)
    if unmet or (not ran_tools and (unseen or (not trace.calls and (blind or not models)))):
        gaps.lose_calls(trace, gaps.NO_CALLS)
    if any(span.dropped for span in spans) and (blind or any(call.inputs is None for call in models)):
        trace.warnings.append(gaps.DROPPED)
    completeness = check_completeness(spans, trace)
    if completeness.calls_may_be_missing:
        trace.calls_known = False
    rooted = {span.trace_id for span in spans if span.parent_id is None or span.remote_parent}
    trace.root_missing = any(span.trace_id not in rooted for span in spans)
    if trace.root_missing:
        trace.warnings.append(gaps.NO_ROOT)
    elif completeness.calls_may_be_missing:
        trace.warnings.append(gaps.NO_PARENT)
    for cause in reader.unread[:3] + [
        str(span.attributes[UNREADABLE]) for span in spans if UNREADABLE in span.attributes
    ]:
        gaps.lose_calls(trace, gaps.unreadable(cause))


def _recovered(model: ModelStep, steps: list[Step]) -> bool:
    """Whether a later history showed what a model call, whose own output is missing, said or asked for."""
    after = steps[next(at for at, step in enumerate(steps) if step is model) + 1 :]
    return bool(after) and isinstance(after[0], AnswerStep | ToolStep)


def _describe(trace: Trace, tree: Tree, ours: list[Span]) -> None:
    """Where the trace came from, and how it ended."""
    about: dict[str, Any] = {}
    for span in reversed(tree.spans):
        about |= mapping(span.attributes.get("metadata")) | span.attributes
    ids = list(dict.fromkeys(span.trace_id for span in tree.spans))
    trace.signals = {key.removeprefix(_SIGNAL): value for key, value in about.items() if key.startswith(_SIGNAL)}
    trace.origin = Origin(
        format=ours[0].format,
        id=ids[0],
        task_id=name(about.get("roadtest.task_id")),
        success=flag(about.get("roadtest.success")),
        tags=labels(first(about, *conventions.TAGS)),
        version=name(first(about, "roadtest.version", *conventions.VERSION)),
        conversation_id=next(filter(None, map(conventions.conversation_id, tree.spans)), None),
        metadata={"trace_ids": ids} if len(ids) > 1 else {},
    )
    outermost = [span for span in ours if span.parent_id is None or conventions.role_of(span) == "agent"]
    ending = max(outermost, key=lambda span: (span.end or 0, span.parent_id is None), default=None)
    if ending and conventions.role_of(ending) != "tool" and (error := conventions.failure(ending)):
        trace.ending, trace.error = "crashed", error.message or error.code


class Transcript:
    """Takes model calls and tool runs in start order."""

    def __init__(self, zero: int, options: Options) -> None:
        self.steps: list[Step] = []
        self.strays = 0
        """Results whose call is nowhere."""
        self._zero = zero
        self._options = options
        self._known: defaultdict[Hashable, list[Any]] = defaultdict(list)
        self._unclaimed: list[ToolStep] = []
        """Calls that a model issued here, and for which no span has come."""
        self._runs: list[ToolRun] = []
        self._turn = 0
        self._last_user: str | None = None
        self._blind = False
        """The last model call's output is unknown."""

    def add_model(self, call: ModelCall) -> None:
        self.add_history(call.inputs or [], spoken=not call.inner)
        self._time(call.step, call.span)
        self.steps.append(call.step)
        self._turn += 1
        self._blind = not call.outputs
        steps, strays = paired(call.outputs or [], self._options)
        for step in steps:
            if isinstance(step, ToolStep):
                step.turn = self._turn
                self._unclaimed.append(step)
                self._append(step)
            elif isinstance(step, AnswerStep) and not call.inner:
                self._append(step)
                step.start = call.step.end
        self._settle(strays)

    def add_history(self, events: list[Event], *, spoken: bool = True) -> None:
        """Adds what is new in a history, and the results that it shows."""
        steps, strays = paired(events, self._options)
        steps = [step for step in steps if type(step) is ToolStep or (spoken and type(step) is not ModelStep)]
        keyed = [(step, *self._lookup(step)) for step in steps]
        totals, met = Counter(key for _, key, _ in keyed), Counter[Hashable]()
        turns: dict[int | None, int] = {}
        for step, key, known in keyed:
            at = met[key] + max(0, len(known) - totals[key])  # a history that was trimmed holds the latest ones
            met[key] += 1
            if at < len(known) and not (step is steps[-1] and self._says_again(step)):
                if isinstance(step, ToolStep):
                    self._learn(known[at], step)
                continue
            step.start = step.end = None
            if isinstance(step, ToolStep):
                if step.turn not in turns:
                    self._turn = turns[step.turn] = self._turn + 1
                step.turn = turns[step.turn]
            self._append(step)
        self._settle(strays)

    def add_run(self, run: ToolRun) -> None:
        step = run.step
        self._time(step, run.span)
        if (asked := self._claim(step)) is not None:
            _adopt(asked, step)
            self._index(asked)
            self._runs.append(ToolRun(run.span, asked))
        elif twin := next((other for other in self._runs[-16:] if _seen_twice(other, run)), None):
            merge_run(twin.step, step)
        else:
            step.turn = self._turn if self._blind and step.id else None
            self._append(step)
            self._runs.append(run)

    def in_order(self) -> list[Step]:
        """The steps, with the calls in the order in which they began, whatever order they were asked for in."""
        steps = list(self.steps)
        places = [at for at, step in enumerate(steps) if isinstance(step, ToolStep) and step.start is not None]
        for at, call in zip(
            places, sorted((steps[at] for at in places), key=lambda call: call.start or 0), strict=True
        ):
            steps[at] = call
        return steps

    def awaits(self, tool: str) -> bool:
        return any(call.tool == tool and call.captured == "attempt" for call in self._unclaimed)

    def _claim(self, run: ToolStep) -> ToolStep | None:
        """The model's request that a tool span carried out."""

        def fit(call: ToolStep) -> tuple[bool, bool, bool, int]:
            by_id = run.id is not None and call.id == run.id
            return (by_id, call.captured == "attempt", same(call.args, run.args), call.turn or 0)

        def possible(call: ToolStep) -> bool:
            if run.id is not None and call.id == run.id:
                return call.tool == run.tool or call.captured == "attempt"
            if call.tool != run.tool or (call.captured != "attempt" and call.turn != self._turn):
                return False  # a span around the whole loop shows its calls with their results
            return not _differ(call.args, run.args) and (None in (call.id, run.id) or same(call.args, run.args))

        best = max(filter(possible, self._unclaimed), key=fit, default=None)
        self._unclaimed = [call for call in self._unclaimed if call is not best]
        return best

    def _lookup(self, step: Step) -> tuple[Hashable, list[Any]]:
        """The steps so far that this one may repeat."""
        if not isinstance(step, ToolStep):
            return (key := _keys(step)[0]), list(self._known.get(key, ()))
        for key in (*_keys(step), ("args", step.tool, None)):
            known = self._known.get(key, ())
            if found := [call for call in known if key[0] == "id" or None in (call.id, step.id)]:
                return key, found
        return _keys(step)[0], []

    def _says_again(self, step: Step) -> bool:
        """A history that ends with the user's words shows the latest ones, even if they were said before."""
        return isinstance(step, UserStep) and step.content != self._last_user

    def _learn(self, call: ToolStep, seen: ToolStep) -> None:
        merge_run(call, seen)
        self._index(call)

    def _settle(self, results: list[Result]) -> None:
        """Results that came without their calls, as when the provider keeps the history."""
        calls = [step for step in reversed(self.steps) if isinstance(step, ToolStep)] if results else []
        for outcome in results:
            if call := next((call for call in calls if outcome.id is not None and call.id == outcome.id), None):
                settle(seen := ToolStep(tool=call.tool, captured="attempt"), outcome, self._options)
                merge_run(call, seen)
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


def _differ(asked: dict[str, Any] | None, ran: dict[str, Any] | None) -> bool:
    """Whether they are different calls. A framework may add arguments, and turn "1" into 1."""
    if asked is None or ran is None:
        return False
    return any(not same(asked[key], ran[key]) and str(asked[key]) != str(ran[key]) for key in asked.keys() & ran.keys())


def _adopt(asked: ToolStep, run: ToolStep) -> None:
    """The span says how the call went. Its arguments count only where they contradict the model's."""
    merge_run(run, asked)
    if asked.args is None or _differ(asked.args, run.args):
        asked.args = run.args
    asked.id = asked.id or run.id
    asked.start, asked.end = run.start, run.end
    asked.result, asked.error, asked.captured = run.result, run.error, run.captured


def _seen_twice(one: ToolRun, other: ToolRun) -> bool:
    """Two spans of one instrumentor and no shared id are two calls, however alike."""
    if (
        one.step.tool != other.step.tool
        or not one.span.overlaps(other.span)
        or not agree(one.step.args, other.step.args)
    ):
        return False
    if one.step.id is not None and other.step.id is not None:
        return one.step.id == other.step.id
    return one.span.scope != other.span.scope
