"""Tool spans that are not simply one call: a framework's wrapper around the tool, or one event of a tool's run."""

import re
from typing import Any, Final

from msgspec import structs

from roadtest.traces.fields import first, mapping, name
from roadtest.traces.spans.conventions import INPUT, TOOL_NAME, captured
from roadtest.traces.spans.span import Span, Tree

_WRAPPER: Final = re.compile(
    r"\w*(?:Tool|Toolset|Manager|Server|Session|Call)\w*\."
    r"(?:_?handle_call|execute_tool_call|(?:direct_)?call_tool|__call__|a?call|a?run|a?invoke|a?execute|forward)"
    r"(?:_\d+)?"
)
_EVENTS: Final = ("start", "success", "finish", "error", "retry")


def is_wrapper_name(tool: str) -> bool:
    """Whether this names a framework's method that runs any tool, such as `ToolManager.handle_call`."""
    return _WRAPPER.fullmatch(tool) is not None


def one_span_per_call(spans: list[Span], tree: Tree) -> dict[int, Span]:
    """Return a span for each call among these tool spans, by the `id()` of the span that began the call."""
    calls: dict[int, Span] = {}
    running: dict[tuple[str, str | None, str], list[int]] = {}
    retried: set[int] = set()
    for span in spans:
        if (event := _beeai_event(span)) is None:
            if not _is_event_of_parent(span, tree):
                calls[id(span)] = _unwrapped(span)
            continue
        tool, stage = event
        waiting = running.setdefault((span.trace_id, span.parent_id, tool), [])
        if stage == "start" and waiting and waiting[0] in retried:
            retried.remove(waiting[0])
        elif stage == "start" or not waiting:
            calls[id(span)] = _with_event(structs.replace(span, name=tool, end=None), span, stage)
            waiting.append(id(span))
        else:
            fitting = (key for key in waiting if _is_event_of(span, stage, calls[key]))
            key = next(fitting, waiting[0])
            calls[key] = _with_event(calls[key], span, stage)
            if stage == "retry":
                retried.add(key)
            elif stage == "finish":
                waiting.remove(key)
    # An agent of BeeAI's reports its tools' runs too, and under their real names.
    named = {_letters(span.name) for span in calls.values() if _is_from(span, "agent.")}
    return {key: span for key, span in calls.items() if not (_is_from(span, "tool.") and _letters(span.name) in named)}


def _unwrapped(span: Span) -> Span:
    """Take a wrapper span's tool and arguments from its input, as MLflow records them."""
    if "." not in span.name or not is_wrapper_name(span.name) or captured(span, TOOL_NAME):
        return span
    call = mapping(captured(span, INPUT))
    for key in ("validated", "call"):
        call = mapping(call.get(key)) or call
    attributes: dict[str, Any] = {"tool.name": name(first(span.attributes, "tool_name", "name"))}
    if attributes["tool.name"]:
        attributes["tool.name"] = attributes["tool.name"].strip('"')
    elif tool := name(first(call, "tool_name", "name")):
        attributes = {"tool.name": tool, "tool_call.id": call.get("tool_call_id")}
        attributes["tool_arguments"] = first(call, "args", "tool_args", "arguments") or {}
    return structs.replace(span, attributes=span.attributes | attributes)


def _is_event_of_parent(span: Span, tree: Tree) -> bool:
    """BeeAI for Python records a tool's errors and retries as tool spans inside the tool's own."""
    parent = tree.parent(span) if span.name in _EVENTS else None
    return parent is not None and captured(span, TOOL_NAME) is None and captured(parent, TOOL_NAME) is not None


def _beeai_event(span: Span) -> tuple[str, str] | None:
    """Return the tool and the stage, if this is one of the spans that BeeAI for TypeScript makes for each event."""
    if not _is_from(span, ("tool.", "agent.")):
        return None
    path, _, stage = span.attributes["target"].rpartition(".")
    stage = stage.removeprefix("tool").lower()
    return (name(captured(span, TOOL_NAME)) or path.rpartition(".")[2], stage) if stage in _EVENTS else None


def _is_from(span: Span, emitter: str | tuple[str, ...]) -> bool:
    return isinstance(target := span.attributes.get("target"), str) and target.startswith(emitter)


def _is_event_of(event: Span, stage: str, call: Span) -> bool:
    if stage in ("finish", "retry"):
        return call.end is not None
    return call.end is None and event.attributes.get("tool.parameters") in (None, call.attributes.get("tool_arguments"))


def _with_event(call: Span, event: Span, stage: str) -> Span:
    """Add an event to a call. BeeAI writes the arguments where others write their schema."""
    attributes = event.attributes | call.attributes
    attributes["tool_arguments"] = first(attributes, "tool_arguments", "tool.parameters")
    call = structs.replace(call, attributes=attributes)
    if stage in ("success", "error"):
        call.end = event.end or event.start or 0
        call.error = None if stage == "success" else str(event.attributes.get("exception.message") or event.error or "")
    return call


def _letters(tool: str) -> str:
    return re.sub(r"[\W_]", "", tool).lower()
