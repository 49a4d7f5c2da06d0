"""Spans made by the real OpenTelemetry SDK, on a clock that the test controls."""

import base64
import json
from contextlib import contextmanager

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, use_span

from tests.support.internals import decode_otlp, traces_from_spans


class Recorder:
    def __init__(self, most_attributes=128):
        self.exporter = InMemorySpanExporter()
        limits = SpanLimits(max_span_attributes=most_attributes)
        self.provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.now = 1_770_000_000 * 10**9

    def tick(self):
        self.now += 10**7
        return self.now

    @contextmanager
    def span(self, name, attributes=None, *, scope="app", error=None):
        encoded = {
            key: json.dumps(value) if isinstance(value, dict | list) else value
            for key, value in (attributes or {}).items()
        }
        span = self.provider.get_tracer(scope).start_span(name, attributes=encoded, start_time=self.tick())
        with use_span(span):
            yield span
        if error is not None:
            span.set_status(StatusCode.ERROR, error)
        span.end(self.tick())

    def leaf(self, *args, **options):
        with self.span(*args, **options):
            pass

    def protobuf(self, spans=None):
        return encode_spans(spans or self.exporter.get_finished_spans()).SerializeToString()

    def json(self, spans=None, *, hex_ids=True):
        request = MessageToDict(
            encode_spans(spans or self.exporter.get_finished_spans()), use_integers_for_enums=hex_ids
        )
        for span in raw_spans(request) if hex_ids else ():
            for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[key] = base64.b64decode(span[key]).hex()
        return request

    def spans(self):
        return decode_otlp(self.protobuf(), json=False)

    def traces(self, *options):
        return traces_from_spans(self.spans(), *options)

    def trace(self, *options):
        (trace,) = self.traces(*options)
        return trace


def raw_spans(request):
    return [span for each in request["resourceSpans"] for scoped in each["scopeSpans"] for span in scoped["spans"]]


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def says(text):
    return {"role": "assistant", "parts": [{"type": "text", "content": text}]}


def asks(*calls):
    parts = [{"type": "tool_call", "id": id, "name": tool, "arguments": args} for id, tool, args in calls]
    return {"role": "assistant", "parts": parts}


def returns(id, value):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": value}]}


def chat(history, reply, **more):
    content = {"gen_ai.input.messages": history, "gen_ai.output.messages": [reply]} if history else {}
    usage = {"gen_ai.usage.input_tokens": 50, "gen_ai.usage.output_tokens": 5}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", **usage, **content, **more}


def execute(id, tool, args=None, result=None):
    fields = {"gen_ai.tool.call.id": id, "gen_ai.tool.call.arguments": args, "gen_ai.tool.call.result": result}
    named = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
    return named | {key: value for key, value in fields.items() if value is not None}


AGENT = {"gen_ai.operation.name": "invoke_agent"}
ROOM = {"room": 7}
TURNS = [[("c1", "find", ROOM, {"free": True})], [("c2", "book", ROOM, {"booked": 7})]]


def play(recorder, turns=TURNS, *, words="Book room 7", tool_spans=True, **more):
    """A model that makes these turns of (id, tool, args, result), and then answers."""
    history = [user(words)]
    for turn in turns:
        reply = asks(*(call[:3] for call in turn))
        recorder.leaf("chat m", chat(history, reply, **more))
        history = [*history, reply, *(returns(call[0], call[3]) for call in turn)]
        for call in turn if tool_spans else ():
            recorder.leaf(f"execute_tool {call[1]}", execute(*call))
    recorder.leaf("chat m", chat(history, says("Booked."), **more))
    return [*history, says("Booked.")]


def booking(recorder=None, **options):
    recorder = recorder or Recorder()
    with recorder.span("invoke_agent", AGENT):
        play(recorder, **options)
    return recorder


def calls(trace):
    return [(call.tool, call.args, call.result) for call in trace.calls]


BOOKING = [("find", ROOM, {"free": True}), ("book", ROOM, {"booked": 7})]
