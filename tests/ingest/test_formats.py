import pytest

from roadtest import ModelStep
from tests.ingest.files import lines, only, plain, read, write
from tests.ingest.samples import ASK, ATIF, FAILED, GO, PLATFORMS, ROOM, SORRY, TAU, TAU2, USAGE
from tests.ingest.spans import BOOKING, booking, calls


@pytest.mark.parametrize("name", PLATFORMS)
def test_every_platform_gives_the_same_trace(tmp_path, name):
    trace = only(tmp_path, PLATFORMS[name])
    assert [type(step).__name__[0] for step in trace.steps] == list("UMTMA")
    (call,) = trace.calls
    assert (call.tool, call.args, call.error.code, call.start, call.end) == ("book", ROOM, "TIMEOUT", 3, 5)
    assert (trace.output, trace.usage.input_tokens, trace.usage.output_tokens, trace.seconds) == ("Sorry.", 20, 4, 9)
    assert (trace.origin.format, trace.started_at, trace.warnings) == (name.split()[0], "2026-03-01T10:00:00+00:00", [])


def test_langfuse_scores_are_signals_and_a_trace_without_observations_has_unknown_calls(tmp_path):
    trace = only(tmp_path, {**PLATFORMS["langfuse api"], "observations": ["a1"], "input": "Go", "output": "Sorry."})
    assert (trace.signals, trace.output, trace.calls_known) == ({"resolved": False}, "Sorry.", False)


def test_tempo_and_the_console_exporter(tmp_path):
    recorder = booking()
    batches = recorder.json(hex_ids=False)["resourceSpans"]
    printed = "\n".join(span.to_json() for span in recorder.exporter.get_finished_spans())
    for content in ({"batches": batches}, {"trace": {"resourceSpans": batches}}, printed):
        assert calls(only(tmp_path, content)) == BOOKING


def test_the_plain_format_in_full(tmp_path):
    steps = [
        {
            "step_type": "model_call",
            "model": "m",
            "input_tokens": 7,
            "output_tokens": 1,
            "latency_ms": 250,
            "timestamp": "2026-03-01T10:00:00+08:00",
        },
        {"step_type": "model_call", "model": "m", "error": {"code": "RATE_LIMITED", "retry_after": 2}},
    ]
    fields = {
        "task_id": 1,
        "task": "Go",
        "tags": "a, b",
        "success": False,
        "version": "v2",
        "signals": {"takeover": True},
    }
    totals = {"total_latency_ms": 4100, "total_tokens": 35, "cost_usd": 0.5, "final_state": {"n": 1}}
    trace = only(tmp_path, {"trace_id": "t", "steps": steps, **fields, **totals})
    origin = trace.origin
    assert (origin.id, origin.task_id, origin.tags, origin.success, origin.version) == (
        "t",
        "1",
        ["a", "b"],
        False,
        "v2",
    )
    assert (trace.steps[0].content, trace.steps[1].end, trace.steps[2].error.retry_after) == ("Go", 0.25, 2)
    assert (trace.seconds, trace.usage.total_tokens, trace.usage.cost_usd) == (4.1, 35, 0.5)
    assert (trace.clock, trace.final_state, trace.signals) == (
        "2026-03-01T10:00:00+08:00",
        {"n": 1},
        {"takeover": True},
    )


def test_a_step_of_an_unknown_type_may_have_been_a_call(tmp_path):
    record = plain("t", "find")
    record["steps"].insert(1, {"step_type": "action", "name": "delete"})
    trace = only(tmp_path, record)
    assert not trace.calls_known and "step 2" in trace.warnings[0].en


@pytest.mark.parametrize(
    "content",
    [
        [GO, ASK, FAILED, SORRY],
        lines([GO, ASK, FAILED, SORRY]),
        {"messages": [GO, ASK, FAILED, SORRY], "tools": []},
        {"request": {"messages": [GO, ASK, FAILED]}, "response": {"choices": [{"message": SORRY}], "usage": USAGE}},
    ],
)
def test_messages_in_any_holder_are_one_conversation(tmp_path, content):
    trace = only(tmp_path, content)
    assert (calls(trace), trace.output) == ([("book", ROOM, "Error: timed out")], "Sorry.")


@pytest.mark.parametrize("layout", [list, lines])
def test_lists_of_messages_are_a_conversation_each(tmp_path, layout):
    traces, problems = read(write(tmp_path, layout([[GO, SORRY], [GO, ASK, FAILED]])))
    assert ([len(trace.calls) for trace in traces], problems) == ([0, 1], [])


def test_tau_bench(tmp_path):
    trace = only(tmp_path, [TAU])
    assert (trace.origin.task_id, trace.origin.success, trace.user_usage.cost_usd, len(trace.calls)) == (
        "0",
        True,
        0.5,
        1,
    )


def test_in_tau2_the_users_calls_and_tokens_are_not_the_agents(tmp_path):
    trace = only(tmp_path, {"tasks": [], "simulations": [TAU2]})
    assert [(call.tool, call.succeeded) for call in trace.calls] == [("book", False)]
    assert (trace.usage.input_tokens, trace.usage.cost_usd, trace.origin.success, trace.calls_known) == (
        10,
        0.25,
        False,
        True,
    )
    assert only(tmp_path, {**TAU2, "termination_reason": "infrastructure_error"}).ending == "outage"


def test_atif_with_a_sub_agent_in_the_file_or_elsewhere(tmp_path):
    trace = only(tmp_path, ATIF)
    assert (calls(trace), trace.answers) == ([("delegate", {}, "ok"), ("book", ROOM, "done")], ["Asking."])
    assert [step.model for step in trace.steps if type(step) is ModelStep] == ["m"] and trace.calls_known
    assert not only(tmp_path, {**ATIF, "subagent_trajectories": []}).calls_known


def test_a_message_a_line_is_sorted_by_the_conversation_that_it_names(tmp_path):
    log = [{**message, "session_id": id} for id, message in zip("abab", [GO, GO, ASK, SORRY], strict=True)]
    traces, _ = read(write(tmp_path, lines(log)))
    assert [(trace.origin.conversation_id, len(trace.calls)) for trace in traces] == [("a", 1), ("b", 0)]
