"""Find the model calls and tool runs in a tree of spans, each once however many instrumentations saw it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from msgspec import structs

from roadtest.core.errors import message_of
from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, ToolStep
from roadtest.core.usage import TOKEN_FIELDS
from roadtest.core.values import Json, same
from roadtest.traces.events import Event, Result, result, settle
from roadtest.traces.fields import arguments, data, mapping, name
from roadtest.traces.messages import langchain
from roadtest.traces.outcomes import UNNAMED, Options, error_of
from roadtest.traces.spans import content, conventions, frameworks, wrappers
from roadtest.traces.spans.conventions import Role, captured
from roadtest.traces.spans.span import Span, Tree
from roadtest.traces.stops import asks_for_tools, is_unfinished


@dataclass(slots=True, eq=False)
class ModelCall:
    """A model call, with the messages that went in and came out. None means that they were not captured."""

    span: Span
    step: ModelStep
    inputs: list[Event] | None
    outputs: list[Event] | None
    inner: bool = False
    """A tool or a guardrail made the call, so its messages are not part of the conversation with the user."""

    @property
    def latest_results(self) -> list[str | None]:
        """The call ids of the results with which the input ends."""
        ending = takewhile(lambda event: isinstance(event, Result), reversed(self.inputs or []))
        return [event.id for event in ending if isinstance(event, Result)]


@dataclass(slots=True, eq=False)
class ToolRun:
    """A tool call that has a span of its own."""

    span: Span
    step: ToolStep


@dataclass(slots=True)
class CallReader:
    """Reads the calls in one tree of spans."""

    tree: Tree
    options: Options
    roles: dict[int, Role | None] = field(init=False)
    unread: list[Text] = field(default_factory=list)
    """Why some messages could not be read."""

    def __post_init__(self) -> None:
        self.roles = {id(span): conventions.role_of(span) for span in self.tree.spans}

    def with_role(self, role: Role) -> list[Span]:
        return [span for span in self.tree.spans if self.roles[id(span)] == role]

    def read(self, side: Callable[[Span], list[Event] | None], span: Span) -> list[Event] | None:
        """Read a span's input or output messages. If they cannot be read, note why and return None."""
        try:
            return side(span)
        except ValueError as error:
            self.unread.append(Text(f"span {span.name!r}, ", f"span {span.name!r}，") + message_of(error))
            return None

    def model_calls(self) -> list[ModelCall]:
        """Return the model calls, merging spans that wrap or duplicate each other."""
        calls = {id(span): self._model_call(span) for span in self.with_role("model")}
        for outer, held in self._nested("model"):
            wrapper = calls.pop(id(outer))
            if len(held) == 1:
                _fill(calls[id(held[0])].step, wrapper.step)
            start, end = calls[id(held[0])], calls[id(held[-1])]
            start.inputs, end.outputs = start.inputs or wrapper.inputs, _longer(end.outputs, wrapper.outputs)
        distinct: list[ModelCall] = []
        for call in calls.values():
            if duplicate := next((other for other in distinct[-16:] if _is_same_model_call(other, call)), None):
                _fill(duplicate.step, call.step)
                duplicate.inputs, duplicate.outputs = (
                    duplicate.inputs or call.inputs,
                    _longer(duplicate.outputs, call.outputs),
                )
            else:
                distinct.append(call)
        for call in distinct:
            if asks_for_tools(call.step.stop_reason) and any(type(event) is ToolStep for event in call.outputs or ()):
                call.step.stop_reason = None
        return distinct

    def _model_call(self, span: Span) -> ModelCall:
        step, given, made = conventions.usage(span), self.read(content.inputs, span), self.read(content.outputs, span)
        if span.dropped and (parent := self._wrapper(span)):
            given = given or self.read(content.inputs, parent)
            made = made or _last_reply(self.read(content.returned, parent) or [])
        for event in made or []:
            if isinstance(event, ModelStep):
                _fill(step, event)
        step.error = conventions.failure(span)
        step.agent = frameworks.agent_name(span, self.tree)
        around = self.tree.ancestors(span)
        inner = any(self.roles[id(each)] == "tool" or frameworks.is_guardrail(each) for each in around)
        reason = conventions.stop_reason(span) or step.stop_reason
        is_object = "ai.response.object" in span.attributes  # Vercel's structured answer, asked for as a tool call
        matters = (is_unfinished(reason) and not inner) or (asks_for_tools(reason) and not is_object)
        step.stop_reason = reason if matters else None
        return ModelCall(span, step, _without_model_steps(given), _without_model_steps(made), inner)

    def _wrapper(self, span: Span) -> Span | None:
        """Return the agent span around this model call alone, which holds the same messages in one attribute."""
        parent = self.tree.parent(span)
        alone = sum(each.parent_id == span.parent_id for each in self.with_role("model")) == 1
        return parent if parent and alone and self.roles[id(parent)] == "agent" else None

    def tool_runs(self) -> list[ToolRun]:
        """Return the tool runs, merging a span with an inner span of the same call."""
        spans = wrappers.one_span_per_call(self.with_role("tool"), self.tree)
        runs = {key: self.tool_run(span) for key, span in spans.items()}
        for outer, held in self._nested("tool"):
            if id(outer) not in runs:
                continue
            wrapper = runs[id(outer)].step
            inner = [step for span in held if id(span) in runs and _same_call(step := runs[id(span)].step, wrapper)]
            if inner:
                del runs[id(outer)]
                merge_run(inner[-1], wrapper)
                for step in inner:
                    step.args = fuller(step.args, wrapper.args)
        return list(runs.values())

    def tool_run(self, span: Span) -> ToolRun:
        given = captured(span, conventions.TOOL_ARGUMENTS)
        step = ToolStep(
            tool=conventions.tool_name(span) or "(unnamed)",
            args=_arguments_from_input(span) if given is None else arguments(given),
            id=name(captured(span, conventions.TOOL_CALL_ID)),
            captured="attempt" if span.end is None else "status",
            agent=frameworks.agent_name(span, self.tree),
        )
        if handoff := frameworks.handoff_tool(span):  # its input and output are only the two agents' names
            step.tool, step.args = handoff, None
            if not (span.error or "").startswith("Multiple handoffs"):  # the first of several is still made
                step.error = conventions.failure(span)
            return ToolRun(span, step)
        value = captured(span, conventions.TOOL_RESULT + conventions.OUTPUT)
        if step.args == {} and value in (None, "{}", {}):  # how ADK and others write content that they hide
            step.args = value = None
        if value is not None:
            outcome = _result_from_output(value)
            step.id = step.id or outcome.id
            settle(step, outcome, self.options)
        if error := conventions.failure(span):
            from_result = step.error or (error_of(step.result) if isinstance(step.result, str) else None)
            step.error = from_result if from_result and error.code == UNNAMED else error
            step.captured = "result" if step.captured == "result" else "status"
        frameworks.set_stage(step, span)
        if frameworks.may_await_approval(span) and self._ends_run(span):
            step.captured = "attempt"
            step.stage = "proposed" if frameworks.records_content(span) else "executed"
        return ToolRun(span, step)

    def _ends_run(self, span: Span) -> bool:
        """Whether the agent that made a tool span called no model after it. A tool that returns None has no output."""
        agent = next((each for each in self.tree.ancestors(span) if "agent.name" in each.attributes), None)
        later = (each for each in self.with_role("model") if (each.start or 0) >= (span.end or 0))
        return not any(outer is agent for each in later for outer in self.tree.ancestors(each))

    def _nested(self, role: Role) -> list[tuple[Span, list[Span]]]:
        """Return each span of a role with the spans of that role directly inside it, outermost first."""
        held: dict[int, tuple[Span, list[Span]]] = {}
        for span in self.with_role(role):
            for outer in self.tree.ancestors(span):
                if self.roles[id(outer)] == role and all(each is not span for each in self.tree.ancestors(outer)):
                    held.setdefault(id(outer), (outer, []))[1].append(span)
                if self.roles[id(outer)] in ("model", "tool"):
                    break
        return sorted(held.values(), key=lambda nest: sum(1 for _ in self.tree.ancestors(nest[0])))


def agree(one: dict[str, Any] | None, other: dict[str, Any] | None) -> bool:
    """Whether two sets of arguments are equal, or either is unknown or may be a placeholder."""
    return not one or not other or same(one, other)


def fuller(args: dict[str, Any] | None, other: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return `args`, unless another record of the same call shows all of them and more."""
    if args is None or other is None:
        return other if args is None else args
    return other if args.keys() < other.keys() and all(same(args[key], other[key]) for key in args) else args


def _same_call(one: ToolStep, other: ToolStep) -> bool:
    named_alike = one.tool == other.tool or wrappers.is_wrapper_name(other.tool)
    return named_alike and (agree(one.args, other.args) or (one.id is not None and one.id == other.id))


def merge_run(step: ToolStep, other: ToolStep) -> None:
    """Fill in a step from another record of the same call."""
    step.id, step.args = step.id or other.id, fuller(step.args, other.args)
    step.approved, step.agent = step.approved or other.approved, step.agent or other.agent
    if step.captured == "attempt" and (other.captured != "attempt" or not other.executed):
        step.stage = other.stage
    if step.captured != "result" and other.captured != "attempt":
        step.result, step.captured = other.result, other.captured
    if step.executed and other.error and (step.error is None or step.error.code == UNNAMED != other.error.code):
        step.error = other.error


def _fill(step: ModelStep, other: ModelStep) -> None:
    """Fill in a model step from another record of the same call."""
    for key, value in structs.asdict(other).items():
        if getattr(step, key) is None:
            setattr(step, key, value)
    if (step.input_tokens or 0) + (step.output_tokens or 0) < (other.input_tokens or 0) + (other.output_tokens or 0):
        for key in TOKEN_FIELDS:  # the other record has cached or thinking tokens that this one left out
            setattr(step, key, getattr(other, key) or getattr(step, key))


def _longer(one: list[Event] | None, other: list[Event] | None) -> list[Event] | None:
    return other if len(other or ()) > len(one or ()) or one is None else one


def _is_same_model_call(one: ModelCall, other: ModelCall) -> bool:
    """Whether two spans show one model call. An equal id is not enough: some servers never change theirs."""
    together, apart = one.span.overlaps(other.span), one.span.scope != other.span.scope
    if one.step.id and other.step.id:
        return one.step.id == other.step.id and together
    tokens = [(call.step.input_tokens, call.step.output_tokens) for call in (one, other)]
    return together and apart and tokens[0] == tokens[1]


def _without_model_steps(events: list[Event] | None) -> list[Event] | None:
    return None if events is None else [event for event in events if not isinstance(event, ModelStep)]


def _last_reply(events: list[Event]) -> list[Event] | None:
    """Return the events after the last user message or tool result."""
    start = len(events)
    while start and isinstance(events[start - 1], ModelStep | ToolStep | AnswerStep):
        start -= 1
    return events[start:] or None


def _arguments_from_input(span: Span) -> dict[str, Any] | None:
    """Read a call's arguments from a span's general input attribute, undoing the wrappers that frameworks add."""
    value = captured(span, conventions.INPUT)
    args, given, names = arguments(value), mapping(value), _parameter_names(span)
    placed, named = given.get("args", []), given.get("kwargs", {})
    wrapped = args is None or (given.keys() in ({"kwargs"}, {"args"}) and given.keys().isdisjoint(names))
    if given and wrapped and isinstance(placed, list) and isinstance(named, dict):
        if len(placed) <= len(names):
            return dict(zip(names, placed, strict=False)) | named
        return None if names else args
    if args is not None and args.keys() == {"input"}:
        return arguments(args["input"])
    if args is not None and args.get("type") == "tool_call" and "args" in args:
        return arguments(args["args"])
    if args is not None and "input_str" in args:
        return arguments(args.get("inputs") or args["input_str"])
    return args


def _parameter_names(span: Span) -> list[str]:
    """Return a tool's parameter names in order. Only a schema written as text is sure to have kept the order."""
    schema = mapping(written) if isinstance(written := span.attributes.get("tool.parameters"), str) else {}
    return list(mapping(schema.get("properties")) if schema.get("type") == "object" else schema)


def _result_from_output(value: Json) -> Result:
    """Read a call's result from a span's general output attribute, which may hold a whole tool message."""
    value = data(content.unquoted(value))
    if isinstance(value, dict) and "output" in value and value.keys() <= {"output", "kwargs"}:
        value = data(value["output"])
    fields = mapping(value)
    if (message := langchain.unwrapped(fields)) and message["type"] == "tool":
        return result(message.get("tool_call_id"), None, message["content"], failed=message.get("status") == "error")
    if fields.keys() >= {"tool_name", "raw_input", "raw_output"}:  # LlamaIndex
        return result(None, None, fields["raw_output"], failed=fields.get("is_error") is True)
    if fields.keys() == {"id", "name", "response"}:
        return result(fields["id"], None, fields["response"])
    return result(None, None, value)
