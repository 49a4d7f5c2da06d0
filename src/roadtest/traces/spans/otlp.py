"""Decode OTLP export requests, as protobuf and as JSON.

JSON is not given to protobuf's own parser, which takes OTLP's hex ids for base64 and silently corrupts them.
"""

import base64
import re
from collections.abc import Iterator
from typing import Any, Final

from roadtest.core.text import Text
from roadtest.core.values import Json, plain, show
from roadtest.traces.fields import count, first, mapping, objects, parse
from roadtest.traces.files import MAX_RECORD, REST_UNREAD, TOO_LARGE
from roadtest.traces.spans.span import BadSpan, Span, SpanEvent, in_span, of_resource

RESOURCES: Final = ("resourceSpans", "resource_spans", "batches")
_SCOPES: Final = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_REMOTE: Final = 0x200
_FAILED: Final = 2
_LATEST: Final = 2**63 - 1


def decode_otlp(data: bytes, *, json: bool) -> list[Span]:
    """Decode one request, or a JSON array of requests. Raises ValueError if any part cannot be read."""
    spans = read_otlp(data, json=json)
    for span in spans:
        if isinstance(span, ValueError):
            raise span
    return [span for span in spans if isinstance(span, Span)]


def read_otlp(data: bytes, *, json: bool) -> list[Span | ValueError]:
    """Decode a request, with an error in place of each span that cannot be read."""
    if not json:
        return list(_from_protobuf(data))
    parsed = parse(data)
    requests = objects(parsed if isinstance(parsed, list) else [parsed], "an OTLP request")
    return [span for each in requests for resource in _resources(each) for span in read_resource(resource)]


def _resources(request: dict[str, Any]) -> list[dict[str, Any]]:
    if request and request.keys().isdisjoint(RESOURCES):
        raise ValueError(
            Text("not an OTLP trace request: it has no resourceSpans", "不是 OTLP 轨迹请求：缺少 resourceSpans")
        )
    return objects(first(request, *RESOURCES), "resourceSpans")


def is_resource(record: dict[str, Any]) -> bool:
    return not record.keys().isdisjoint(_SCOPES)


def read_resource(resource: dict[str, Any]) -> Iterator[Span | ValueError]:
    """Yield the spans of one entry of `resourceSpans`, or an error for each that cannot be read."""
    shared = of_resource(_attributes(mapping(resource.get("resource")).get("attributes")))
    for scoped in objects(first(resource, *_SCOPES), "scopeSpans"):
        scope = str(mapping(first(scoped, "scope", "instrumentationLibrary")).get("name") or "")
        for raw in objects(scoped.get("spans"), "spans"):
            try:
                span = read_span(raw)
            except ValueError as error:
                yield BadSpan(in_span(show(raw.get("name"), 40), error), _trace_id_if_any(raw))
            else:
                span.scope, span.attributes = scope, shared | span.attributes
                yield span


def _trace_id_if_any(raw: dict[str, Any]) -> str | None:
    try:
        return _id(first(raw, "traceId", "trace_id"), 16)
    except ValueError:
        return None


def read_span(raw: dict[str, Any]) -> Span:
    trace_id, span_id = _id(first(raw, "traceId", "trace_id"), 16), _id(first(raw, "spanId", "span_id"), 8)
    if trace_id is None or span_id is None:
        raise ValueError(Text("it has no trace id or no span id", "缺少轨迹或 span 的 id"))
    status = mapping(raw.get("status"))
    failed = status.get("code") in (_FAILED, "2", "STATUS_CODE_ERROR", "ERROR")
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=_id(first(raw, "parentSpanId", "parent_span_id"), 8),
        remote_parent=bool((count(raw.get("flags")) or 0) & _REMOTE),
        name=str(raw.get("name") or ""),
        start=_time(first(raw, "startTimeUnixNano", "start_time_unix_nano")),
        end=_time(first(raw, "endTimeUnixNano", "end_time_unix_nano")),
        attributes=_attributes(raw.get("attributes")),
        events=[
            SpanEvent(name=str(event.get("name") or ""), attributes=_attributes(event.get("attributes")))
            for event in objects(raw.get("events"), "events")
        ],
        error=str(status.get("message") or "") if failed else None,
        dropped=count(first(raw, "droppedAttributesCount", "dropped_attributes_count")) or 0,
    )


def _id(text: Json, size: int) -> str | None:
    """Read an id in hex or base64 as hex, or None if it is empty. Tempo leaves out leading zeros."""
    if text is None or text == "":
        return None
    if isinstance(text, str) and re.fullmatch("[0-9a-fA-F]+", text):
        return text.lower().zfill(2 * size) if text.strip("0") else None
    if isinstance(text, str) and re.fullmatch("[A-Za-z0-9+/_-]+=*", text) and len(text.rstrip("=")) % 4 != 1:
        decoded = base64.urlsafe_b64decode(text + "==")
        if len(decoded) == size:
            return decoded.hex() if any(decoded) else None
    raise ValueError(
        Text(f"the id {show(text, 50)} is neither hex nor base64", f"id {show(text, 50)} 既不是十六进制，也不是 base64")
    )


def _time(value: Json) -> int | None:
    if isinstance(value, dict) and "low" in value:  # as older JavaScript exporters wrote it
        return _time((_integer(value.get("high") or 0) << 32) + _integer(value["low"]) % 2**32)
    if value is not None and not 0 <= _integer(value) <= _LATEST:
        raise ValueError(Text(f"{show(value, 40)} is not a time", f"{show(value, 40)} 不是时间"))
    return _integer(value or 0) or None


def _integer(value: Json) -> int:
    try:
        return int(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(Text(f"{show(value, 40)} is not a whole number", f"{show(value, 40)} 不是整数")) from None


def _attributes(pairs: Json) -> dict[str, Any]:
    if isinstance(pairs, dict):
        return pairs
    return {str(pair.get("key")): _value(pair.get("value")) for pair in objects(pairs, "attributes")}


def _value(wrapped: Json) -> Json:
    if not isinstance(wrapped, dict):
        return wrapped
    for kind, value in wrapped.items():
        if value is None:
            continue
        if kind in ("intValue", "int_value"):
            return _integer(value)
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in objects(mapping(value).get("values"), "values")]
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(mapping(value).get("values"))
        return value
    return None


def _from_protobuf(data: bytes) -> Iterator[Span | ValueError]:
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData  # the same bytes as a request, without gRPC

    try:
        request = TracesData.FromString(data)
    except DecodeError:
        raise ValueError(
            Text(
                "not an OTLP trace request in protobuf, or one that was cut short",
                "不是 protobuf 格式的 OTLP 轨迹请求，或已被截断",
            )
        ) from None
    for resource in request.resource_spans:
        shared = of_resource(_proto_attributes(resource.resource.attributes))
        for scoped in resource.scope_spans:
            for raw in scoped.spans:
                try:
                    yield _proto_span(raw, shared, scoped.scope.name)
                except ValueError as error:
                    yield BadSpan(in_span(show(raw.name, 40), error), raw.trace_id.hex() if any(raw.trace_id) else None)


def _proto_span(raw: Any, shared: dict[str, Any], scope: str) -> Span:
    if not any(raw.trace_id) or not any(raw.span_id):
        raise ValueError(Text("it has no trace id or no span id", "缺少轨迹或 span 的 id"))
    return Span(
        trace_id=raw.trace_id.hex(),
        span_id=raw.span_id.hex(),
        parent_id=raw.parent_span_id.hex() if any(raw.parent_span_id) else None,
        remote_parent=bool(raw.flags & _REMOTE),
        name=raw.name,
        start=_time(raw.start_time_unix_nano),
        end=_time(raw.end_time_unix_nano),
        attributes=shared | _proto_attributes(raw.attributes),
        events=[SpanEvent(name=event.name, attributes=_proto_attributes(event.attributes)) for event in raw.events],
        error=raw.status.message if raw.status.code == _FAILED else None,
        dropped=raw.dropped_attributes_count,
        scope=scope,
    )


def _proto_attributes(pairs: Any) -> dict[str, Any]:
    return {pair.key: _proto_value(pair.value) for pair in pairs}


def _proto_value(value: Any) -> Json:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_proto_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _proto_attributes(value.kvlist_value.values)
    return None if kind is None else plain(getattr(value, kind))


def is_protobuf(head: bytes) -> bool:
    """Whether a file that begins with these bytes is OTLP protobuf.

    A request begins with the byte of a line feed, as JSON may, so this also looks for control bytes.
    """
    framed = head[:1] == b"\0" and head[4:5] == b"\n" and head[2:4] != b"\0\0"
    return framed or (head[:1] == b"\n" and re.search(b"[\x10\x12]", head) is not None and head[1:2] != b"\0")


def split_requests(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Split a protobuf file into requests. They follow each other directly, or each follows its length.

    Bytes that are left over are yielded last, so that decoding them reports the damage. Raises ValueError for a
    request that is too large.
    """
    held = bytearray()
    for piece in pieces:
        held += piece
        while (frame := _frame(held)) and frame[1] <= len(held):
            yield bytes(held[frame[0] : frame[1]])
            del held[: frame[1]]
        if len(held) > MAX_RECORD:
            raise ValueError(TOO_LARGE + REST_UNREAD)
    if held:
        yield bytes(held)


def _frame(held: bytearray) -> tuple[int, int] | None:
    """Return where the next request starts and ends, or None if more bytes are needed to tell."""
    if held[:1] != b"\n":
        return (4, 4 + int.from_bytes(held[:4])) if len(held) > 4 else None
    size = 0
    for at, byte in enumerate(held[1:10]):
        size |= (byte & 0x7F) << (7 * at)
        if byte < 0x80:
            return (0, 2 + at + size)
    return None
