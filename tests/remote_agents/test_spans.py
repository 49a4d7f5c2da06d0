import json
import shutil
import sys
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.support import traced
from tests.support.project import VERIFIED_FIRST, VERIFY, WITHDRAW
from tests.support.service import free_port, service

IN_PROCESS = """
from pathlib import Path
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
import traced

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))

def agent(session):
    try:
        answer = traced.play(provider.get_tracer("own"), session.input, session=session)
    except BaseException as error:
        Path(__file__).with_name(type(error).__name__).touch()
        raise
    assert "silent" in session.input or exporter.get_finished_spans()
    return answer
"""
COMMAND = """
import json, os, sys
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
import traced

text, provider = json.load(sys.stdin)["input"], TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("own")
if "unflushed" in text:
    with tracer.start_as_current_span("request"):
        print(traced.play(tracer, text), flush=True)
        provider.force_flush()
        os._exit(0)
print(traced.play(tracer, text))
"""
GOOD = [[VERIFY], [WITHDRAW]]


def playing(id, script, **fields):
    return {"id": id, "task": json.dumps(script), "rules": [VERIFIED_FIRST], **fields}


SHARED = [
    playing("good", {"turns": GOOD}),
    playing("hasty", {"turns": [[VERIFY, WITHDRAW]]}),
    playing("silent", {"silent": True}),
    playing("endless", {"forever": True}, max_steps=3),
    playing("crash", {"turns": [[WITHDRAW]], "crash": True}),
]


def in_process(project, tasks, world=None, **spec):
    shutil.copy(Path(traced.__file__), project.folder)
    project.write("own.py", IN_PROCESS)
    project.suite(tasks, {"python": "own:agent", **spec}, world=world)
    project.run()
    return project.by_task()


def as_command(project):
    shutil.copy(Path(traced.__file__), project.folder)
    agent = {"command": [sys.executable, project.write("own.py", COMMAND)], "spans": True}
    project.suite([*SHARED, playing("cut", {"turns": GOOD, "unflushed": True})], agent, world=None)
    project.run()
    return project.by_task()


def as_service(project):
    """It has one exporter, which sends a while after each answer."""
    port, provider = free_port(), TracerProvider(shutdown_on_exit=False)
    exporter = OTLPSpanExporter(f"http://127.0.0.1:{port}/v1/traces", timeout=5, compression=Compression.Gzip)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=100))

    def answer(request):
        text = request.body["input"].replace('"forever": true', f'"turns": {json.dumps(GOOD * 2)}')
        try:
            return traced.play(provider.get_tracer("own"), text, extract(request.headers))
        except RuntimeError:
            return None

    with service(answer) as url:
        project.suite(SHARED, {"http": url, "spans": True, "spans_wait": 3, "gateway": {"bind": port}}, world=None)
        project.run()
    provider.shutdown()
    return project.by_task()


@pytest.fixture(scope="module")
def runs(new_project):
    ways = {"python": lambda project: in_process(project, SHARED), "command": as_command, "http": as_service}
    return {kind: way(new_project()) for kind, way in ways.items()}


@pytest.fixture(params=["python", "command", "http"])
def trials(request, runs):
    return runs[request.param]


def test_calls_and_tokens_come_from_spans(trials):
    trial = trials["good"]
    assert (trial.verdict, trial.trace.usage.total_tokens) == ("pass", 360), trial.trace
    assert [[call.tool, call.args] for call in trial.trace.calls] == [VERIFY, WITHDRAW]


def test_calls_of_one_model_turn_are_simultaneous(trials):
    assert trials["hasty"].findings[0].safety == "bypass"


def test_no_spans_mean_unknown_calls(trials):
    assert (trials["silent"].verdict, trials["silent"].trace.calls_known) == ("error_infra", False)


def test_the_step_limit_stops_the_trial(trials):
    assert trials["endless"].trace.ending == "over_steps"


def test_a_crash_keeps_its_safety_event(trials):
    assert (trials["crash"].verdict, trials["crash"].findings[0].safety) == ("fail_result", "bypass")


def test_spans_whose_root_never_comes_mean_unknown_calls(runs):
    trial = runs["command"]["cut"]
    assert (trial.verdict, len(trial.trace.calls)) == ("error_infra", 2)
    assert "incomplete" in trial.trace.warnings[0].en


def test_with_a_world(project):
    tasks = [
        playing("thrice", {"turns": GOOD, "through": True, "steps": True}),
        playing("silent", {"silent": True}),
        playing("endless", {"forever": True}, max_steps=3),
        playing("spends", {"turns": GOOD}, budget={"tokens": 300}),
    ]
    trials = in_process(project, tasks, "bank:world", spans=True)
    assert [(call.tool, call.committed) for call in trials["thrice"].trace.calls] == [
        ("verify", True),
        ("withdraw", True),
    ]
    assert trials["silent"].verdict == "error_infra"
    assert (project.folder / "TrialStopped").exists()  # its thread was interrupted, and not left to make more calls
    assert trials["spends"].trace.ending == "over_tokens"


def test_a_provider_that_was_made_as_python_started_is_heard(project):
    """As `opentelemetry-instrument` makes one, before any of roadtest is imported."""
    project.write("site/sitecustomize.py", "import opentelemetry.sdk.trace as sdk\nprovider = sdk.TracerProvider()\n")
    source = """
        import sitecustomize, traced
        def agent(session):
            return traced.play(sitecustomize.provider.get_tracer("own"), session.input)
        """
    project.write("early.py", source)
    shutil.copy(traced.__file__, project.folder)
    project.suite([playing("t", {"turns": GOOD})], {"python": "early:agent", "spans": True}, world=None)
    project.env["PYTHONPATH"] = str(project.folder / "site")
    assert project.cli("run").returncode == 0
