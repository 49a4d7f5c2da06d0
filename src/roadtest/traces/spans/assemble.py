"""Build a `Trace` from the spans of one conversation."""

from collections.abc import Iterable
from typing import Any

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, Origin, Step, ToolStep, Trace, UserStep, usage_of
from roadtest.traces import gaps
from roadtest.traces.events import Result
from roadtest.traces.fields import data, first, flag, iso, labels, name, words
from roadtest.traces.hidden import is_printed_response
from roadtest.traces.outcomes import DEFAULTS, Options
from roadtest.traces.spans import content, conventions, frameworks
from roadtest.traces.spans.calls import CallReader, ModelCall, ToolRun
from roadtest.traces.spans.completeness import check_completeness
from roadtest.traces.spans.span import UNREADABLE, UNREADABLE_ZH, Span, Tree
from roadtest.traces.spans.transcript import Transcript
from roadtest.traces.spans.wrappers import is_wrapper_name
from roadtest.traces.stages import with_structured_answers
from roadtest.traces.stops import asks_for_tools

_SIGNAL = "roadtest.signals."


def trace_of(spans: Iterable[Span], options: Options = DEFAULTS, *, running: bool = False) -> Trace | None:
    """Build one trace from these spans, whatever their trace ids. Return None if no agent, model or tool ran.

    `running` says that the conversation is still going on, so that a paused call has not been resumed yet.
    """
    reader = CallReader(Tree(spans), options)
    relevant = [span for span in reader.tree.spans if reader.roles[id(span)]]
    if all(map(conventions.is_setup_only, relevant)):
        return None
    zero = min((span.start for span in relevant if span.start is not None), default=None)
    models, runs, tops = reader.model_calls(), reader.tool_runs(), _outermost_agents(reader)
    transcript = Transcript(zero or 0, options)
    _fill_transcript(transcript, reader, [*models, *runs], tops)
    for call_id, approved in frameworks.approval_decisions(reader.tree):
        transcript.decide(call_id, approved=approved)
    guardrails = _note_guardrails(reader.tree, models)
    trace = gaps.trace_of_steps(transcript.in_order())
    trace.guardrails = guardrails
    is_paused = any(call.stage == "proposed" and call.captured == "attempt" for call in trace.calls)
    if is_paused and not running and any(frameworks.is_from_agents_sdk(run.span) for run in runs):
        gaps.lose_calls(trace, gaps.RESUMED_UNSEEN)
    if zero is not None:
        trace.started_at = trace.clock = iso(zero / 1e9)
        trace.seconds = _busy_seconds(relevant)
    if trace.usage.input_tokens is None and len(tops) == 1 and (total := conventions.usage(tops[0])).input_tokens:
        trace.usage = usage_of([total])
    _mark_gaps(trace, reader, models, ran_tools=bool(runs))
    if transcript.strays:
        gaps.lose_calls(trace, gaps.STRAY_RESULT)
    _add_origin_and_ending(trace, reader.tree, relevant)
    return trace


def _outermost_agents(reader: CallReader) -> list[Span]:
    """Return the agent and chain spans that are not inside another one."""
    tree, roles = reader.tree, reader.roles
    return [span for span in reader.with_role("agent") if not any(roles[id(each)] for each in tree.ancestors(span))]


def _fill_transcript(
    transcript: Transcript, reader: CallReader, calls: list[ModelCall | ToolRun], tops: list[Span]
) -> None:
    """Give the transcript each call, and each agent's input and output, in order of time."""
    instrumented = {call.step.tool for call in calls if isinstance(call, ToolRun)}
    untyped = [span for span in reader.tree.spans if reader.roles[id(span)] in ("agent", None)]
    has_user_message = {call.span.trace_id for call in calls if isinstance(call, ModelCall) and _has_user(call)}
    moments: list[tuple[tuple[int, int, str], str, Any]] = [(call.span.order, "call", call) for call in calls]
    moments += [(span.order, "untyped", span) for span in untyped if span.name not in instrumented]
    for span in tops:
        moments.append(((span.start or 0, -1, ""), "open", span))
        last = max((call.span.order[0] for call in calls if _under(reader, call.span, span)), default=0)
        moments.append(((max(span.end or 0, span.start or 0, last), 2**63, ""), "close", span))
    for _, what, each in sorted(moments, key=lambda moment: moment[0]):
        if isinstance(each, ModelCall):
            transcript.add_model(each)
            _note_graph_approvals(transcript, reader, each)
        elif isinstance(each, ToolRun):
            transcript.add_run(each)
        elif what == "untyped" and transcript.awaits(each.name):  # a plain span named after the tool just asked for
            transcript.add_run(reader.tool_run(each))
        elif what == "open" and each.trace_id not in has_user_message:
            transcript.add_history(reader.read(content.inputs, each) or [])
        elif what == "close":
            _add_returned(transcript, reader, each)
            transcript.pause(frameworks.awaiting_approval(each))


def _note_graph_approvals(transcript: Transcript, reader: CallReader, call: ModelCall) -> None:
    """Mark the calls that LangGraph held back after this model call, and those that were denied just before it.

    An interrupt before a node leaves no mark: the graph's run just ends. An application denies the waiting call by
    handing the graph a result for it, which no node has made.
    """
    given = call.latest_results
    asked = [event.id for event in call.outputs or [] if isinstance(event, ToolStep)]
    if not (given or asked) or (found := frameworks.graph_nodes(call.span, reader.tree)) is None:
        return
    node, nodes = found
    if (graph := reader.tree.parent(node)) is None:
        return
    if given:
        handed = reader.read(content.inputs, graph) or []
        if not any(isinstance(event, ToolStep) for event in handed):
            handed_ids = [event.id for event in handed if isinstance(event, Result)]
            transcript.answer_from_outside(given if nodes[0] is node else handed_ids)
    later = [each for each in nodes if each.order > node.order and not each.name.endswith(".after_model")]
    if asked and graph.end is not None and all(map(frameworks.was_interrupted, later)):
        answered = {event.id for event in reader.read(content.returned, node) or [] if isinstance(event, Result)}
        since = [span for span in reader.with_role("tool") if span.order > call.span.order]
        if not any(each is graph for span in since for each in reader.tree.ancestors(span)):
            transcript.pause(set(asked) - answered)


def _note_guardrails(tree: Tree, models: list[ModelCall]) -> list[str]:
    """Return the names of the guardrails that tripped, and mark the model calls that they cancelled."""
    tripped = [(span, name) for span in tree.spans if (name := frameworks.tripped_guardrail(span))]
    stopped = {span.trace_id for span, _ in tripped}
    for call in models:
        if call.span.trace_id in stopped and not call.outputs and not call.step.input_tokens:
            call.step.cancelled, call.step.error = True, None
    return list(dict.fromkeys(name for _, name in tripped))


def _has_user(call: ModelCall) -> bool:
    return not call.inner and any(isinstance(event, UserStep) for event in call.inputs or ())


def _under(reader: CallReader, span: Span, top: Span) -> bool:
    inside = top.parent_id is None or any(each is top for each in reader.tree.ancestors(span))
    return span.trace_id == top.trace_id and inside


def _add_returned(transcript: Transcript, reader: CallReader, top: Span) -> None:
    """Add the answer that an agent span returned, unless the model's spans already show it."""
    steps = with_structured_answers(transcript.steps)
    answered = gaps.ends_answered(steps)
    if events := reader.read(content.returned, top):
        transcript.add_history(events, spoken=not answered)
        return
    value = conventions.captured(top, (*conventions.OUTPUT, "ai.response.text"))
    if is_printed_response(content.unquoted(value)):  # such as a graph's state, cut at the attributes' length limit
        return
    text = content.text_in(value, "assistant")
    if text is None and not answered and data(value):
        text = words(data(value))
    last = gaps.final_answer(steps)
    if text is not None and not (answered and last is not None and last.strip() in text):
        transcript.steps.append(AnswerStep(content=text))


def _busy_seconds(spans: list[Span]) -> float | None:
    """Return the conversation's duration. Pauses between turns are left out where agent spans mark the turns."""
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


def _mark_gaps(trace: Trace, reader: CallReader, models: list[ModelCall], *, ran_tools: bool) -> None:
    """Mark the trace's calls or answers as unknown where the spans do not show them, with a warning for each gap."""
    spans, answered = reader.tree.spans, gaps.ends_answered(trace.steps)
    models = [call for call in models if not call.step.cancelled]
    without_output = [call for call in models if not call.outputs and call.step.error is None and not call.inner]
    unseen = [call for call in without_output if not _recovered(call.step, trace.steps)]
    answered = answered or bool(trace.guardrails)
    # The last call may have been of an output tool, whose arguments are the answer.
    ends_hidden = any(
        type(event) is ToolStep and event.args is None for call in models[-1:] for event in call.outputs or ()
    )
    if unseen or (not models and not answered) or ((without_output or ends_hidden) and not trace.answers):
        trace.answers_known = False
        trace.warnings.append(gaps.NO_ANSWERS)
    asked_unseen = any(asks_for_tools(call.step.stop_reason) for call in unseen) or gaps.hides_calls(trace.steps)
    if wrapper := next((call.tool for call in trace.calls if is_wrapper_name(call.tool)), None):
        gaps.lose_calls(
            trace,
            gaps.unreadable(
                Text(
                    f"the span {wrapper!r} does not name the tool that it ran", f"span {wrapper!r} 没有写明它运行的工具"
                )
            ),
        )
    if asked_unseen or (
        not ran_tools and (unseen or (not trace.calls and (without_output or not (models or trace.guardrails))))
    ):
        gaps.lose_calls(trace, gaps.NO_CALLS)
    if any(span.dropped for span in spans) and (without_output or any(call.inputs is None for call in models)):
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
    markers = [span.attributes for span in spans if UNREADABLE in span.attributes]
    lost = [Text(str(each[UNREADABLE]), str(each.get(UNREADABLE_ZH, each[UNREADABLE]))) for each in markers]
    for cause in reader.unread[:3] + lost:
        gaps.lose_calls(trace, gaps.unreadable(cause))


def _recovered(model: ModelStep, steps: list[Step]) -> bool:
    """Whether a later history shows the output of a model call whose own output was not captured."""
    after = steps[next(at for at, step in enumerate(steps) if step is model) + 1 :]
    return bool(after) and isinstance(after[0], AnswerStep | ToolStep)


def _add_origin_and_ending(trace: Trace, tree: Tree, relevant: list[Span]) -> None:
    """Set the trace's origin and signals from the spans' attributes, and mark it as crashed if its agent failed."""
    about: dict[str, Any] = {}
    for span in reversed(tree.spans):
        about |= conventions.metadata(span) | span.attributes
    ids = list(dict.fromkeys(span.trace_id for span in tree.spans))
    trace.signals = {key.removeprefix(_SIGNAL): value for key, value in about.items() if key.startswith(_SIGNAL)}
    trace.origin = Origin(
        format=relevant[0].format,
        id=ids[0],
        task_id=name(about.get("roadtest.task_id")),
        success=flag(about.get("roadtest.success")),
        tags=labels(first(about, *conventions.TAGS)),
        version=name(first(about, "roadtest.version", *conventions.VERSION)),
        conversation_id=next(filter(None, map(conventions.conversation_id, tree.spans)), None),
        metadata={"trace_ids": ids} if len(ids) > 1 else {},
    )
    outermost = [span for span in relevant if span.parent_id is None or conventions.role_of(span) == "agent"]
    ending = max(outermost, key=lambda span: (span.end or 0, span.parent_id is None), default=None)
    if ending is None or frameworks.tripped_guardrail(ending) or frameworks.was_interrupted(ending):
        return
    if conventions.role_of(ending) != "tool" and (error := conventions.failure(ending)):
        trace.ending, trace.error = "crashed", error.message or error.code
