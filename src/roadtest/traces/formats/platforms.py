"""Read the spans that tracing platforms export: OTLP JSON, Jaeger, LangSmith, Weave and Phoenix."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from roadtest.core.errors import message_of
from roadtest.core.text import Text
from roadtest.core.values import Json, show
from roadtest.traces.fields import count, data, first, flag, mapping, name, nanos, objects, parse
from roadtest.traces.outcomes import Options
from roadtest.traces.spans.conventions import (
    CHILDREN,
    INPUT,
    KIND,
    OUTPUT,
    SPAN_COUNT,
    TOOL_ARGUMENTS,
    TOOL_RESULT,
    USAGE,
)
from roadtest.traces.spans.links import Score
from roadtest.traces.spans.otlp import is_resource, read_resource, read_span
from roadtest.traces.spans.span import BadSpan, Span, SpanEvent, of_resource

_LANGSMITH_USAGE = (
    "prompt_tokens",
    "completion_tokens",
    "total_tokens",
    "prompt_token_details",
    "completion_token_details",
)
_WEAVE_KEYS = (
    {"op_name", "trace_id"},
    {"weave_ref", "feedback_type"},
    {"object_id", "val_dump"},  # saved objects and the manifest, which hold no calls
    {"job_id", "targets"},
)
_WEAVE_AGENTS_SDK_KINDS = {"function": "tool", "response": "llm", "generation": "llm"}
_WEAVE_MODEL_OP = (
    r"(?i)(completions|responses|messages)\.(create|parse|stream)$|^litellm\.a?completion|generate_content"
)
_NOT_FLATTENED = frozenset(
    ("metadata", "gen_ai.input.messages", "gen_ai.output.messages", *INPUT, *OUTPUT, *TOOL_ARGUMENTS, *TOOL_RESULT)
)


def is_otlp(record: dict[str, Any]) -> bool:
    """Recognise OTLP as JSON, which Tempo also exports: an entry of `resourceSpans`, or a single span."""
    return is_resource(record) or "startTimeUnixNano" in record or "start_time_unix_nano" in record


def read_otlp_record(record: dict[str, Any], options: Options) -> Iterator[Span | ValueError]:
    return read_resource(record) if is_resource(record) else iter([read_span(record)])


def is_jaeger(record: dict[str, Any]) -> bool:
    """Recognise a trace as Jaeger's UI and query API export it."""
    return "traceID" in record and ("spans" in record or "spanID" in record)


def read_jaeger(record: dict[str, Any], options: Options) -> Iterator[Span | ValueError]:
    for raw in objects(record["spans"], "spans") if "spans" in record else [record]:
        try:
            yield _jaeger_span({"traceID": record["traceID"], **raw}, mapping(record.get("processes")))
        except ValueError as error:
            yield BadSpan(message_of(error), _hex(record["traceID"], 32))


def _jaeger_span(raw: dict[str, Any], processes: dict[str, Any]) -> Span:
    trace_id, span_id = required_ids(_hex(raw["traceID"], 32), _hex(raw.get("spanID"), 16), "a span")
    tags = _jaeger_tags(raw.get("tags"))
    process = mapping(raw.get("process") or processes.get(str(raw.get("processID"))))
    references = sorted(objects(raw.get("references"), "references"), key=lambda ref: ref.get("refType") != "CHILD_OF")
    parents = [ref.get("spanID") for ref in references if _hex(ref.get("traceID"), 32) in (None, trace_id)]
    start, duration = count(raw.get("startTime"), limit=9e15), count(raw.get("duration"))
    start = time_of(raw.get("startTime"), trace_id) if start is None else start * 1000
    failed = flag(tags.get("error")) or tags.get("otel.status_code") == "ERROR"
    logs = [_jaeger_tags(log.get("fields")) for log in objects(raw.get("logs"), "logs")]
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=_hex(parents[0] if parents else raw.get("parentSpanID"), 16),
        name=name(raw.get("operationName")) or "",
        start=start,
        end=None if start is None or duration is None else start + duration * 1000,
        attributes=of_resource(_jaeger_tags(process.get("tags"))) | tags,
        events=[SpanEvent(name=str(fields.get("event") or ""), attributes=fields) for fields in logs],
        error=str(tags.get("otel.status_description") or "") if failed else None,
        dropped=count(tags.get("otel.dropped_attributes_count")) or 0,
        scope=name(first(tags, "otel.scope.name", "otel.library.name")) or "",
        format="jaeger",
    )


def _jaeger_tags(pairs: Json) -> dict[str, Any]:
    return {str(pair.get("key")): pair.get("value") for pair in objects(pairs, "tags")}


def _hex(value: Json, digits: int) -> str | None:
    return value.lower().zfill(digits) if isinstance(value, str) and value.strip("0") else None


def is_langsmith(record: dict[str, Any]) -> bool:
    """Recognise a LangSmith run: whole, with `child_runs`, or as a `post` or `patch` operation."""
    return "run_type" in record or "dotted_order" in record or record.get("operation") in ("post", "patch")


def read_langsmith(record: dict[str, Any], options: Options) -> Iterator[Span]:
    record = {key: value for key, value in record.items() if value != "null"}  # as JSON text, in Parquet
    yield (span := _langsmith_span(record))
    for child in objects(data(record.get("child_runs")), "child_runs"):
        yield from read_langsmith({**child, "trace_id": span.trace_id, "parent_run_id": span.span_id}, options)


def _langsmith_span(run: dict[str, Any]) -> Span:
    own, parent = name(first(run, "id", "run_id")), name(run.get("parent_run_id"))
    path = [part.partition("Z")[2] for part in str(run.get("dotted_order") or "").split(".")]
    # With no trace id, the nearest run stands for the trace, and the spool follows the parents from there.
    trace_id, span_id = required_ids(name(run.get("trace_id")) or path[0] or parent or own, own, "a run")
    extra = mapping(run.get("extra"))
    metadata = mapping(extra.get("metadata"))
    attributes = {
        KIND: run.get("run_type"),
        "input.value": _unless_hidden(run.get("inputs")),
        "output.value": _unless_hidden(run.get("outputs")),
        CHILDREN: data(run.get("child_run_ids") or run.get("direct_child_run_ids")) or None,
        "tool_call.id": extra.get("tool_call_id"),
        "metadata": metadata or None,
        "service.version": metadata.get("revision_id"),
        "tag.tags": run.get("tags") or None if parent is None else None,
    }
    if run.get("run_type") == "llm":  # other runs hold sums
        attributes |= {
            "llm.model_name": metadata.get("ls_model_name"),
            USAGE: {key: data(run.get(key)) for key in _LANGSMITH_USAGE} if count(run.get("prompt_tokens")) else None,
            "llm.cost.total": run.get("total_cost"),
        }
    for key, stats in mapping(run.get("feedback_stats")).items():
        attributes[f"roadtest.signals.{key}"] = mapping(stats).get("avg")
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=parent or (path[-2] if len(path) > 1 else None),
        name=name(run.get("name")) or "",
        start=time_of(run.get("start_time"), trace_id),
        end=time_of(run.get("end_time"), trace_id),
        attributes=without_nulls(attributes),
        error=str(run.get("error") or "") if run.get("error") or run.get("status") == "error" else None,
        format="langsmith",
    )


def _unless_hidden(value: Json) -> Json:
    """LangSmith writes `{}` for inputs and outputs that it was told to hide. In Parquet, they are JSON text."""
    return data(value) or None


def is_weave(record: dict[str, Any]) -> bool:
    """Recognise a W&B Weave call, from its UI or `Call.to_dict`, or anything in its bulk export."""
    return any(record.keys() >= keys for keys in _WEAVE_KEYS)


def read_weave(record: dict[str, Any], options: Options) -> Iterator[Span | Score]:
    if "op_name" in record:
        record = {key.removesuffix("_dump"): _undumped(key, value) for key, value in record.items()}
        if first(record, "started_at", "ended_at") or not record.get("deleted_at"):
            yield _weave_span(record)
    elif "weave_ref" in record:
        value = first(mapping(record.get("payload_dump")), "value", "output", "emoji")
        if isinstance(value, str | int | float):
            call = str(record["weave_ref"]).rpartition("/")[2]
            kind = str(record["feedback_type"]).removeprefix("wandb.annotation.").removeprefix("wandb.runnable.")
            yield Score(trace_id=call, name=kind, value=value, time=nanos(record.get("created_at")) or 0)


def _undumped(key: str, value: Json) -> Json:
    """The bulk export holds JSON text in its `_dump` columns."""
    if not key.endswith("_dump") or not isinstance(value, str):
        return value
    try:
        return parse(value or "null")
    except ValueError:
        return value


def _weave_span(record: dict[str, Any]) -> Span:
    """Read a call. The bulk export may have its start and its end in two rows, and the end names no op or trace."""
    is_end_only = not record["op_name"]
    own = name(record.get("id"))
    trace_id, span_id = required_ids(name(record["trace_id"]) or (own if is_end_only else None), own, "a call")
    op = re.sub(r"^weave(?:-trace-internal)?:///.*/op/([^:]*).*", r"\1", str(record["op_name"] or ""))
    given = mapping(record.get("attributes"))
    kind, output = None if is_end_only else _weave_kind(op, given), record.get("output")
    if "lc_name" in given or mapping(output).keys() >= {"id", "start_time", "outputs"}:  # LangChain's whole run
        output = mapping(output).get("outputs", output)
    elif mapping(output).keys() >= {"output", "metrics", "metadata"}:  # a span of the OpenAI Agents SDK
        output = mapping(output)["output"]
    inputs = {key: value for key, value in mapping(record.get("inputs")).items() if key != "self"}
    statuses = mapping(mapping(record.get("summary")).get("status_counts"))
    attributes = {
        KIND: kind,
        "input.value": None if record.get("inputs") is None or is_end_only else inputs,
        "output.value": output,
        "session.id": record.get("thread_id") or None,
        "metadata": given or None,
        SPAN_COUNT: None if record.get("parent_id") else sum(count(each) or 0 for each in statuses.values()) or None,
    }
    raised = mapping(record.get("exception"))
    events = [
        SpanEvent(name="exception", attributes={f"exception.{key}": raised.get(key) for key in ("type", "message")})
    ]
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=name(record.get("parent_id")),
        name=_weave_name(op, record, given),
        start=time_of(record.get("started_at"), trace_id),
        end=time_of(record.get("ended_at"), trace_id) or None,
        attributes=without_nulls(attributes | (_weave_usage(record) if kind in ("llm", None) else {})),
        events=events if raised else [],
        error=str(record["exception"]) if record.get("exception") else None,
        format="weave",
    )


def _weave_kind(op: str, given: dict[str, Any]) -> str:
    if found := re.match(r"(?i)langchain\.(\w+)\.", op):  # this integration leaves an earlier call's `kind` on chains
        return {"tool": "tool", "llm": "llm", "chat_model": "llm"}.get(found[1].lower(), "chain")
    if kind := name(mapping(given.get("weave")).get("kind")) or _WEAVE_AGENTS_SDK_KINDS.get(str(given.get("type"))):
        return kind
    return "llm" if re.search(_WEAVE_MODEL_OP, op) else "chain"


def _weave_name(op: str, record: dict[str, Any], given: dict[str, Any]) -> str:
    """Return a call's name. Integrations run every tool under one op, and put the tool's name elsewhere."""
    shown = record.get("display_name") if "." in op or "type" in given else None
    return name(given.get("lc_name") or shown) or op.rpartition(".")[2]


def _weave_usage(record: dict[str, Any]) -> dict[str, Any]:
    """Read a call's tokens. Weave's summary is by model, and includes every call beneath this one."""
    by_model = mapping(mapping(record.get("summary")).get("usage"))
    model, used = next(iter(by_model.items())) if len(by_model) == 1 else (None, None)
    return {
        "llm.model_name": mapping(record.get("inputs")).get("model") if model in (None, "unknown") else model,
        USAGE: used or first(mapping(record.get("output")), "usage", "metrics"),
    }


def is_phoenix(record: dict[str, Any]) -> bool:
    """Recognise Phoenix's spans, from `get_spans` or from `get_spans_dataframe` written as JSON.

    OpenTelemetry's console exporter prints the first of these shapes too.
    """
    return "context.trace_id" in record or ("trace_id" in mapping(record.get("context")) and "start_time" in record)


def read_phoenix(record: dict[str, Any], options: Options) -> Iterator[Span | ValueError]:
    if not isinstance(record.get("context.trace_id"), dict):
        yield phoenix_span(record)
        return
    for index in record["context.trace_id"]:
        try:
            yield phoenix_span(
                {"context.span_id": index} | {key: mapping(cells).get(index) for key, cells in record.items()}
            )
        except ValueError as error:
            yield error


def phoenix_span(raw: dict[str, Any]) -> Span:
    context = {f"context.{key}": value for key, value in mapping(raw.get("context")).items()} | raw
    own = first(context, "context.span_id", "span_id")
    trace_id, span_id = required_ids(_phoenix_id(context.get("context.trace_id")), _phoenix_id(own), "a span")
    columns = {key.removeprefix("attributes."): value for key, value in raw.items() if key.startswith("attributes.")}
    attributes = dict(_flatten(mapping(raw.get("attributes")) | columns, ""))
    if raw.get("span_kind") not in (None, "UNKNOWN"):
        attributes.setdefault(KIND, raw["span_kind"])
    status = mapping(raw.get("status")) | raw
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=_phoenix_id(raw.get("parent_id")),
        name=name(raw.get("name")) or "",
        start=time_of(raw.get("start_time"), trace_id),
        end=time_of(raw.get("end_time"), trace_id),
        attributes=of_resource(mapping(mapping(raw.get("resource")).get("attributes"))) | attributes,
        events=[
            SpanEvent(name=str(event.get("name") or ""), attributes=mapping(event.get("attributes")))
            for event in objects(data(raw.get("events")), "events")
        ],
        error=str(first(status, "status_message", "description") or "")
        if status.get("status_code") == "ERROR"
        else None,
        format="phoenix",
    )


def _phoenix_id(value: Json) -> str | None:
    return None if value == "NaN" else (name(value) or "").removeprefix("0x") or None


def _flatten(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield attributes under their dotted names. Phoenix nests them, and pandas fills gaps with NaN."""
    for key, value in fields.items():
        if prefix + key not in _NOT_FLATTENED and isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif (
            prefix + key not in _NOT_FLATTENED
            and isinstance(value, list)
            and any(isinstance(each, dict) for each in value)
        ):
            yield from _flatten({str(at): each for at, each in enumerate(value)}, f"{prefix}{key}.")
        elif value is not None and value != "NaN":
            yield prefix + key, value


def without_nulls(attributes: dict[str, Any]) -> dict[str, Any]:
    """Drop null attributes, which would hide what another part of the same span says."""
    return {key: value for key, value in attributes.items() if value is not None}


def required_ids(trace_id: str | None, span_id: str | None, what: str) -> tuple[str, str]:
    if trace_id is None or span_id is None:
        raise BadSpan(Text(f"{what} needs its own id and its trace's", "记录缺少自身的 id 或所属轨迹的 id"), trace_id)
    return trace_id, span_id


def time_of(value: Json, trace_id: str) -> int | None:
    """Read a span's time. An unreadable one is an error, since calls are ordered by their times."""
    if value not in (None, "NaT") and nanos(value) is None:
        raise BadSpan(Text(f"{show(value, 40)} is not a time", f"{show(value, 40)} 不是时间"), trace_id)
    return nanos(value)


class _Platform(NamedTuple):
    """A `Format` that is made of two functions."""

    claims: Callable[[dict[str, Any]], bool]
    read: Callable[[dict[str, Any], Options], Iterator[Span | Score | ValueError]]


OTLP = _Platform(is_otlp, read_otlp_record)
JAEGER = _Platform(is_jaeger, read_jaeger)
LANGSMITH = _Platform(is_langsmith, read_langsmith)
WEAVE = _Platform(is_weave, read_weave)
PHOENIX = _Platform(is_phoenix, read_phoenix)
