"""Read MLflow's traces: from `Trace.to_json`, or the rows of `search_traces`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from roadtest.core.text import Text
from roadtest.core.values import Json
from roadtest.traces.fields import first, mapping, name, objects, parse
from roadtest.traces.formats.platforms import phoenix_span, without_nulls
from roadtest.traces.outcomes import Options
from roadtest.traces.spans.conventions import SPAN_COUNT
from roadtest.traces.spans.otlp import read_span
from roadtest.traces.spans.span import BadSpan, Span, in_span

_TRACE_ID = "mlflow.traceRequestId"


def claims(record: dict[str, Any]) -> bool:
    if "trace_metadata" in record and "trace" in record:
        return True
    if isinstance(record.get("info"), dict) and isinstance(record.get("data"), dict):
        return "spans" in record["data"]
    return isinstance(attributes := record.get("attributes"), dict) and _TRACE_ID in attributes


def read(record: dict[str, Any], options: Options) -> Iterator[Span | ValueError]:
    if "attributes" in record:
        yield _span(record)
        return
    if isinstance(record.get("trace_id"), dict):  # a table written by columns
        for trace in mapping(record["trace"]).values():
            yield from read({"trace": trace}, options)
        return
    trace = mapping(record["trace"]) if "trace" in record else record
    info = mapping(trace.get("info"))
    if not (listed := objects(mapping(trace.get("data")).get("spans"), "spans")):
        raise ValueError(
            Text("the MLflow trace has no spans; export it with them", "MLflow 轨迹中没有 span；请连同 span 一起导出")
        )
    spans, errors = [], []
    for raw in listed:
        try:
            spans.append(_span(raw))
        except ValueError as error:
            errors.append(in_span(repr(raw.get("name")), error))
    for span in spans:
        span.attributes = span.attributes | _about(info) if span.parent_id is None else span.attributes
        yield span
    yield from (BadSpan(error, spans[0].trace_id if spans else None) for error in errors)


def _span(raw: dict[str, Any]) -> Span:
    """Read a span of MLflow 3, which is close to OTLP's, or of MLflow 2. Every attribute is JSON text."""
    attributes = {key: _decoded(value) for key, value in mapping(raw.get("attributes")).items()}
    span = phoenix_span(raw | {"attributes": None}) if "context" in raw else read_span(raw)
    span.attributes, span.format = without_nulls(attributes), "mlflow"
    return span


def _decoded(value: Json) -> Json:
    if isinstance(value, str):
        with suppress(ValueError):
            return parse(value)
    return value


def _about(info: dict[str, Any]) -> dict[str, Any]:
    """Return a trace's session, tags and feedback as attributes of its root span."""
    metadata = mapping(first(info, "trace_metadata", "request_metadata")) | mapping(info.get("tags"))
    size = mapping(metadata.get("mlflow.trace.sizeStats"))
    attributes = {"session.id": metadata.get("mlflow.trace.session"), SPAN_COUNT: size.get("num_spans")}
    attributes |= {key: value for key, value in metadata.items() if key.startswith("roadtest.")}
    for assessment in objects(info.get("assessments"), "assessments"):
        value = mapping(assessment.get("feedback")).get("value")
        if (
            name(assessment.get("assessment_name"))
            and assessment.get("valid") is not False
            and isinstance(value, str | int | float)
        ):
            attributes[f"roadtest.signals.{assessment['assessment_name']}"] = value
    return without_nulls(attributes)
