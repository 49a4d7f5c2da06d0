"""The receiver as an exporter sees it."""

import gzip
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.server.traffic import RULES, VERIFY, WITHDRAW, chats, request, trace_id, turn
from tests.support.internals import Timing, database
from tests.support.project import Project, wait_until
from tests.support.server import serving, serving_command

JSON, PROTOBUF = {"Content-Type": "application/json"}, {"Content-Type": "application/x-protobuf"}
GZIP = {"Content-Encoding": "gzip"}
MOST = 50_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("otlp"))
    with serving(project, max_bytes=MOST) as client:
        client.project = project
        yield client


def body(number):
    return json.dumps(request(turn(number, VERIFY))).encode()


def stored(server, number):
    return trace_id(number) in {trial.id for trial in server.project.trials("live")}


def test_the_sdks_exporter_feeds_it(project):
    project.write("roadtest.yaml", {"rules": RULES})
    with serving(project, token="sesame", timing=Timing(settle=0.2)) as server:
        headers = {"Authorization": "Bearer sesame"}
        exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers, compression=Compression.Gzip)
        provider = TracerProvider(resource=Resource({"service.version": "v7"}))
        provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=1))
        tracer = provider.get_tracer("bank")
        with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}) as root:
            attributes = {"gen_ai.tool.name": "withdraw", "gen_ai.tool.call.arguments": json.dumps(WITHDRAW[1])}
            tracer.start_span("execute_tool withdraw", attributes=attributes).end()
        provider.shutdown()
        feedback = {"trace_id": trace_id(root.get_span_context().trace_id), "signals": {"thumbs_down": True}}
        assert server.post("/v1/signals", json=feedback).json() == {"attached": 1, "waiting": 0}
        wait_until(lambda: 'roadtest_live_safety_events_total{kind="bypass"} 1.0' in server.get("/metrics").text)
    (trial,) = project.trials("live")
    assert (trial.verdict, trial.trace.origin.version, trial.trace.signals) == (
        "fail_process",
        "v7",
        feedback["signals"],
    )


def test_what_was_acknowledged_survives_a_kill(project):
    project.write("roadtest.yaml", {"rules": RULES})
    spans = chats(1, WITHDRAW, WITHDRAW, rooted=False)
    with serving_command(project) as server:
        for span in [*reversed(spans), *spans]:
            assert server.post("/v1/traces", json=request([span])).status_code == 200
    (line,) = project.cli("export", "live").stdout.splitlines()
    assert {finding["safety"] for finding in json.loads(line)["findings"]} == {"bypass", "duplicate"}
    assert json.loads(line)["trace"]["usage"]["output_tokens"] == 60


def test_chunked_and_joined_gzip_bodies_are_read(server):
    packed = gzip.compress(body(1)[:99]) + gzip.compress(body(1)[99:])
    headers = {"Content-Type": "Application/JSON; charset=utf-8", **GZIP}
    answer = server.post("/v1/traces", content=iter([packed[:50], packed[50:]]), headers=headers)
    assert (answer.status_code, answer.headers["content-type"], answer.json()) == (200, "application/json", {})
    assert stored(server, 1)


@pytest.mark.parametrize(("content", "headers"), [(b"", PROTOBUF), (b"{}", JSON), (b'{"resourceSpans":[]}', JSON)])
def test_an_empty_request_succeeds(server, content, headers):
    answer = server.post("/v1/traces", content=content, headers=headers)
    assert (answer.status_code, answer.headers["content-type"]) == (200, headers["Content-Type"])


def test_bad_spans_are_a_partial_success(server):
    spans = turn(2, VERIFY)
    answer = server.post("/v1/traces", json=request([*spans, spans[0] | {"traceId": ""}]))
    assert answer.json()["partialSuccess"]["rejectedSpans"] == "1" and stored(server, 2)
    message = ExportTraceServiceRequest()
    scoped = message.resource_spans.add().scope_spans.add()
    scoped.spans.add(trace_id=bytes.fromhex(trace_id(3)), span_id=b"12345678", name="execute_tool verify")
    scoped.spans.add(name="no ids")
    answer = server.post("/v1/traces", content=message.SerializeToString(), headers=PROTOBUF)
    partial = ExportTraceServiceResponse.FromString(answer.content).partial_success
    assert (answer.status_code, partial.rejected_spans) == (200, 1) and "no ids" in partial.error_message
    assert stored(server, 3)


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (b"\xff\xff\xff", PROTOBUF, 400),
        (b'{"resourceSpans": [', JSON, 400),
        (b'{"resourceSpans": 7}', JSON, 400),
        (b"[" * 9000, JSON, 400),
        (b"not gzip", JSON | GZIP, 400),
        (gzip.compress(b"{}")[:-4], JSON | GZIP, 400),
        (b"{}", {"Content-Type": "text/plain"}, 415),
        (b"{}", PROTOBUF | {"Content-Encoding": "br"}, 415),
        (bytes(MOST + 1), PROTOBUF, 413),
        ([bytes(MOST), b"x"], PROTOBUF, 413),
        (gzip.compress(bytes(100 * MOST)), PROTOBUF | GZIP, 413),
    ],
    ids=range(11),
)
def test_a_failure_has_its_code_and_a_status_in_the_requests_encoding(server, content, headers, status):
    answer = server.post("/v1/traces", content=iter(content) if isinstance(content, list) else content, headers=headers)
    binary = headers["Content-Type"] == PROTOBUF["Content-Type"]
    assert answer.status_code == status and "retry-after" not in answer.headers
    assert Status.FromString(answer.content).message if binary else answer.json()["message"]


@pytest.mark.parametrize(
    "sent",
    [
        {"trace_id": trace_id(1), "resolved": True},
        {"trace_id": "t1", "signals": {"resolved": True}},
        {"trace_id": trace_id(1), "signals": {"resolved": "true"}},
        [{"trace_id": trace_id(1), "signals": {"stars": 5}}, {"trace_id": trace_id(1), "signals": {"a": {}}}],
    ],
)
def test_a_bad_signal_is_refused(server, sent):
    answer = server.post("/v1/signals", json=sent)
    assert answer.status_code == 400 and answer.json()["message"]


def test_a_full_queue_says_to_come_back(project):
    begun, release = threading.Event(), threading.Event()

    def slowly():
        yield b" "
        begun.set()
        release.wait(60)
        yield body(1)

    with serving(project, max_waiting=1) as server, ThreadPoolExecutor(1) as pool:
        first = pool.submit(server.post, "/v1/traces", content=slowly(), headers=JSON)
        begun.wait(60)
        second = server.post("/v1/traces", content=body(2), headers=JSON)
        release.set()
        assert (second.status_code, second.headers["retry-after"], first.result().status_code) == (429, "1", 200)
        assert 'roadtest_refused_requests_total{status="429"} 1.0' in server.get("/metrics").text
    assert [trial.id for trial in project.trials("live")] == [trace_id(1)]


def test_what_cannot_be_stored_is_not_acknowledged(project, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.05)
    with serving(project) as server:
        with closing(sqlite3.connect(project.store)) as other:
            other.execute("BEGIN IMMEDIATE")
            answer = server.post("/v1/traces", content=body(1), headers=JSON)
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
        assert server.post("/v1/traces", content=body(1), headers=JSON).status_code == 200
    assert len(project.trials("live")) == 1
