"""Read Langfuse's traces, observations and scores, from its UI, its API or its blob export."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from roadtest.core.errors import message_of
from roadtest.core.text import Text
from roadtest.core.values import Json
from roadtest.traces.fields import amount, data, finite, first, flag, mapping, name, nanos
from roadtest.traces.formats.platforms import required_ids, time_of, without_nulls
from roadtest.traces.outcomes import Options
from roadtest.traces.spans.conventions import CHILDREN
from roadtest.traces.spans.links import Score
from roadtest.traces.spans.span import BadSpan, Span

_TRACE_KEYS = ("observations", "htmlPath", "html_path", "bookmarked", "projectId")
_NOT_SCORES = (
    "tags",
    "traceTags",
    "observations",
    "scores",
    "comments",
    "input",
    "output",
    "toolCalls",
    "toolCallNames",
)


def claims(record: dict[str, Any]) -> bool:
    return (
        _is_observation(record)
        or _is_score(record)
        or _is_trace(record)
        or _is_trace(mapping(record.get("trace")))
        or _is_manifest(record)
    )


def _is_observation(record: dict[str, Any]) -> bool:
    named = first(record, "traceId", "trace_id") and first(record, "startTime", "start_time")
    return bool(named) and str(record.get("type")).isupper() and "run_type" not in record


def _is_score(record: dict[str, Any]) -> bool:
    has_source = record.get("source") in ("API", "EVAL", "ANNOTATION")
    is_typed = (has_source or "dataType" in record or "data_type" in record) and "messages" not in record
    return is_typed and "name" in record and not record.keys().isdisjoint(("value", "stringValue", "string_value"))


def _is_trace(record: dict[str, Any]) -> bool:
    return "id" in record and "timestamp" in record and not record.keys().isdisjoint(_TRACE_KEYS)


def _is_manifest(record: dict[str, Any]) -> bool:
    """The blob export writes a list of its files after each run."""
    return isinstance(record.get("files"), list) and not record.keys().isdisjoint(("projectId", "project_id"))


def read(record: dict[str, Any], options: Options) -> Iterator[Span | Score | ValueError]:
    if _is_observation(record):
        yield from _observation(record)
    elif _is_score(record):
        yield from _score(_camel(record))
    elif not _is_manifest(record):
        trace = record if _is_trace(record) else mapping(record["trace"])
        yield (root := _trace(_camel(trace)))
        yield from _scores_on(trace | {"scores": record.get("scores") or trace.get("scores")}, root.trace_id)
        listed = data(record.get("observations") or trace.get("observations")) or []
        for raw in listed if isinstance(listed, list) else [None]:
            try:
                if isinstance(raw, dict):
                    yield from _observation({"traceId": root.trace_id, **raw})
                elif not isinstance(raw, str):  # the API's list of traces gives only their observations' ids
                    raise ValueError(Text("an observation should be an object", "observation 应是对象"))
            except ValueError as error:
                yield BadSpan(message_of(error), root.trace_id)


def _camel(record: dict[str, Any]) -> dict[str, Any]:
    """Return a record with the API's names for its fields. The blob export writes "" for what is not set."""
    return {_camel_name(key): value for key, value in record.items() if value != ""}


@lru_cache(1024)
def _camel_name(key: str) -> str:
    return re.sub("_([a-z])", lambda found: found[1].upper(), key)


def _attributes(raw: dict[str, Any]) -> dict[str, Any]:
    metadata = mapping(raw.get("metadata"))
    return without_nulls(
        {
            "langfuse.observation.input": raw.get("input"),
            "langfuse.observation.output": raw.get("output"),
            "session.id": raw.get("sessionId"),
            "langfuse.version": raw.get("version"),
            "langfuse.release": raw.get("release"),
            "langfuse.trace.tags": first(raw, "tags", "traceTags") or None,
            "metadata": {key: value for key, value in metadata.items() if key.partition(".")[0] != "attributes"}
            or None,
        }
    )


def _trace(raw: dict[str, Any]) -> Span:
    trace_id, _ = required_ids(name(raw.get("id")), "", "a trace")
    start, latency = time_of(raw.get("timestamp"), trace_id), amount(raw.get("latency"))
    ids = [each for each in _listed(raw.get("observations")) if isinstance(each, str)]
    return Span(
        trace_id=trace_id,
        span_id="trace",
        name=name(raw.get("name")) or "",
        start=start,
        end=None if start is None or latency is None or raw.get("observations") else start + int(latency * 1e9),
        attributes=_attributes(raw) | {"langfuse.observation.type": "trace"} | ({CHILDREN: ids} if ids else {}),
        format="langfuse",
    )


def _observation(record: dict[str, Any]) -> Iterator[Span | Score]:
    raw = _camel(record)
    trace_id, span_id = required_ids(name(raw.get("traceId")), name(raw.get("id")), "an observation")
    kind, metadata = str(raw.get("type")).lower(), mapping(raw.get("metadata"))
    # The attributes of the original OpenTelemetry span are kept in the metadata, nested or flat.
    original = mapping(metadata.get("attributes"))
    original = original | {key[11:]: value for key, value in metadata.items() if key.startswith("attributes.")}
    attributes = original | _attributes(raw) | {"langfuse.observation.type": kind}
    yield Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=name(raw.get("parentObservationId")),
        name=name(raw.get("name")) or "",
        start=time_of(raw.get("startTime"), trace_id),
        end=time_of(raw.get("endTime"), trace_id),
        attributes=attributes | (_generation(raw) if kind == "generation" else {}),
        error=str(raw.get("statusMessage") or "") if raw.get("level") == "ERROR" else None,
        scope=name(mapping(metadata.get("scope")).get("name") or metadata.get("scope.name")) or "",
        format="langfuse",
    )
    yield from _scores_on(record, trace_id)


def _generation(raw: dict[str, Any]) -> dict[str, Any]:
    older = mapping(raw.get("usage")) or {"input": raw.get("promptTokens"), "output": raw.get("completionTokens")}
    usage = mapping(raw.get("usageDetails")) or {side: older.get(side) for side in ("input", "output")}
    cost = first(mapping(raw.get("costDetails")) | raw, "total", "totalCost", "calculatedTotalCost")
    attributes = {
        "langfuse.observation.model.name": first(raw, "model", "providedModelName"),
        "langfuse.observation.usage_details": usage if any(map(amount, usage.values())) else None,
        "llm.cost.total": amount(cost) or None,  # 0 stands for a model whose price Langfuse lacks
    }
    names, calls = _listed(raw.get("toolCallNames")), _listed(raw.get("toolCalls"))
    if names and raw.get("output") is None:  # an export that leaves out inputs and outputs may still list the calls
        asked = [{**mapping(call), "name": tool} for tool, call in zip(names, [*calls, *names], strict=False)]
        attributes["langfuse.observation.output"] = {"role": "assistant", "tool_calls": asked}
    return without_nulls(attributes)


def _listed(value: Json) -> list[Any]:
    return value if isinstance(value := data(value), list) else []


def _scores_on(record: dict[str, Any], trace_id: str) -> Iterator[Score]:
    """Yield the scores in a record's `scores`, and those that the UI's export gives a column each."""
    for score in map(mapping, _listed(record.get("scores"))):
        yield from _score(_camel(score) | {"traceId": trace_id})
    for key, cell in record.items():
        if (
            _camel_name(key) not in _NOT_SCORES
            and (values := _listed(cell))
            and isinstance(values[-1], str | int | float)
        ):
            value = flag(values[-1]) if values[-1] in ("True", "False") else values[-1]
            yield Score(trace_id=trace_id, name=key, value=value)


def _score(raw: dict[str, Any]) -> Iterator[Score]:
    """Yield a score that is a number, a truth value or a category. Free text is no signal."""
    kind, value = raw.get("dataType"), raw.get("value")
    if kind == "CATEGORICAL":
        value = first(raw, "stringValue", "value")
    elif isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", value):
        value = finite(value)
    if kind == "BOOLEAN":
        value = flag(raw.get("stringValue") if value is None else value)
    subject = mapping(raw.get("subject"))  # version 3 of the API
    ids = {f"{str(subject.get('kind')).lower()}Id": subject.get("id")} | _camel(subject) | without_nulls(raw)
    if name(raw.get("name")) and isinstance(value, str | int | float) and kind not in ("TEXT", "CORRECTION"):
        yield Score(
            trace_id=name(ids.get("traceId")),
            session=name(ids.get("sessionId")),
            name=str(raw["name"]),
            value=value,
            time=nanos(raw.get("timestamp")) or 0,
        )
