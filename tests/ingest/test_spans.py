import json

import pytest
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, use_span

from roadtest import ModelStep, UserStep
from tests.ingest.spans import (
    AGENT,
    BOOKING,
    ROOM,
    Recorder,
    asks,
    booking,
    calls,
    chat,
    execute,
    play,
    raw_spans,
    returns,
    says,
    user,
)
from tests.support.internals import OutcomesOptions as Options
from tests.support.internals import Span, decode_otlp, gaps, has_root, jsonio, links_of, trace_of, traces_from_spans


def tokens(trace):
    return trace.usage.input_tokens, trace.usage.output_tokens


def test_a_conversation_has_each_thing_once_with_times_from_its_start():
    trace = booking().trace()
    assert [type(step).__name__[0] for step in trace.steps] == list("UMTMTMA")
    assert (calls(trace), trace.output, tokens(trace)) == (BOOKING, "Booked.", (150, 15))
    assert [(call.id, call.start, call.end) for call in trace.calls] == [("c1", 0.03, 0.04), ("c2", 0.07, 0.08)]
    assert (trace.started_at, trace.seconds) == ("2026-02-02T02:40:00.010000+00:00", pytest.approx(0.11))
    assert (trace.calls_known, trace.answers_known, trace.warnings) == (True, True, [])


def test_calls_of_one_reply_share_a_turn():
    turns = [[("a", "find", ROOM, "x"), ("b", "book", ROOM, "y")], [("c", "pay", {}, "z")]]
    for tool_spans in (True, False):
        one, two, three = booking(turns=turns, tool_spans=tool_spans).trace().calls
        assert one.turn == two.turn != three.turn


def test_usage_on_a_parent_and_on_its_children_counts_once():
    recorder = Recorder()
    sums = {"gen_ai.usage.input_tokens": 150, "gen_ai.usage.output_tokens": 15}
    with recorder.span("agent", AGENT | sums), recorder.span("wrapper", chat(None, None, **sums)):
        play(recorder)
    assert tokens(recorder.trace()) == (150, 15)


@pytest.mark.parametrize("nested", [True, False])
def test_two_instrumentors_on_one_call_count_once(nested):
    recorder = Recorder()
    with recorder.span("agent", AGENT):
        for _ in range(2):  # with one response id, as some servers give
            bare = chat(None, None, **{"gen_ai.response.id": "r"})
            sibling = (
                None
                if nested
                else recorder.provider.get_tracer("sdk").start_span("c", attributes=bare, start_time=recorder.tick())
            )
            with recorder.span("chat", chat([user("hi")], says("hello"), **{"gen_ai.response.id": "r"})):
                if nested:
                    recorder.leaf("ChatCompletion", bare, scope="sdk")
            if sibling:
                sibling.end(recorder.tick())
    trace = recorder.trace()
    assert (tokens(trace), trace.output) == ((100, 10), "hello")


def test_cached_tokens_are_already_part_of_the_input():
    trace = booking(turns=[], **{"gen_ai.usage.cache_read.input_tokens": 40}).trace()
    assert [(step.input_tokens, step.cached_tokens) for step in trace.steps if type(step) is ModelStep] == [(50, 40)]


@pytest.mark.parametrize("hex_ids", [True, False])
@pytest.mark.parametrize("number", [str, int])
def test_json_gives_the_same_spans_as_protobuf(hex_ids, number):
    recorder = booking()
    request = recorder.json(hex_ids=hex_ids)
    for value in (pair["value"] for span in raw_spans(request) for pair in span["attributes"]):
        value.update({key: number(value[key]) for key in value.keys() & {"intValue"}})
    assert decode_otlp(json.dumps(request).encode(), json=True) == recorder.spans()


def test_an_array_of_requests_is_read_like_one_each():
    recorder = booking()
    requests = [recorder.json([span]) for span in recorder.exporter.get_finished_spans()]
    assert decode_otlp(json.dumps(requests).encode(), json=True) == recorder.spans()


@pytest.mark.parametrize(
    ("data", "as_json"),
    [
        (b"\x0a\xff", False),
        (b"{", True),
        (b"7", True),
        (b'{"logs": 1}', True),
        (b'{"resourceSpans": 3}', True),
        (b'{"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "?", "spanId": "1"}]}]}]}', True),
        (b"[" * 9999, True),
    ],
)
def test_what_is_no_request_is_refused(data, as_json):
    with pytest.raises(ValueError):
        decode_otlp(data, json=as_json)


def test_spans_survive_storage_and_say_whether_the_root_has_come():
    spans = booking().spans()
    assert [jsonio.loads(jsonio.dumps(span), Span) for span in spans] == spans
    assert (has_root(spans[:-1]), has_root(spans)) == (False, True)


def test_several_traces_reversed_and_repeated_come_whole_once_and_in_start_order():
    recorder = booking(booking(words="first"), words="second")
    traces = traces_from_spans(recorder.spans()[::-1] * 2)
    assert [(trace.steps[0].content, calls(trace)) for trace in traces] == [("first", BOOKING), ("second", BOOKING)]


def test_traces_with_no_root_are_joined_by_their_history():
    recorder = Recorder()
    for _ in range(2):  # two users who say the very same
        play(recorder, tool_spans=False)
    assert len({span.trace_id for span in recorder.spans()}) == 6
    assert [(calls(trace), tokens(trace)) for trace in recorder.traces()] == [(BOOKING, (150, 15))] * 2
    first, second = (links_of([span]) for span in recorder.spans()[:2])
    assert set(first.keys) & set(second.keys)


def test_traces_with_no_content_are_joined_by_their_conversation_id():
    recorder = Recorder()
    for talk in "abab":
        recorder.leaf("tool", {**execute(None, f"tool_{talk}"), "gen_ai.conversation.id": talk})
    assert [[call.tool for call in trace.calls] for trace in recorder.traces()] == [["tool_a"] * 2, ["tool_b"] * 2]


def test_a_later_turn_joins_its_conversation_and_a_fresh_start_does_not():
    recorder, session = Recorder(), {**AGENT, "session.id": "s"}
    with recorder.span("turn", session):
        history = play(recorder)
    with recorder.span("turn", session):
        recorder.leaf("chat", chat([*history, user("Thanks")], says("Bye.")))
    with recorder.span("turn", session):
        play(recorder)
    assert [(calls(trace), trace.output) for trace in recorder.traces()] == [(BOOKING, "Bye."), (BOOKING, "Booked.")]


def test_definitions_and_wrappers_are_not_calls_and_the_span_name_gives_the_tool():
    recorder = Recorder()
    with recorder.span("agent", AGENT):
        offered = {"gen_ai.tool.definitions": [{"name": "delete"}], "llm.tools.0.tool.json_schema": {"name": "delete"}}
        recorder.leaf("chat", chat(None, None, **offered))
        with recorder.span("tools", {"openinference.span.kind": "CHAIN"}):
            recorder.leaf("execute_tool refund", {"gen_ai.operation.name": "execute_tool"})
    assert [call.tool for call in recorder.trace().calls] == ["refund"]


def test_with_no_tool_spans_the_calls_come_from_the_messages():
    trace = booking(tool_spans=False).trace()
    assert (calls(trace), trace.calls_known) == (BOOKING, True)


def test_attributes_dropped_at_the_limit_are_recovered_from_the_span_around():
    recorder = Recorder(most_attributes=8)
    flat = {f"llm.input_messages.{at}.message.{key}": "user" for at in range(9) for key in ("role", "content")}
    reply = {"type": "ai", "content": "Done.", "usage_metadata": {"input_tokens": 9, "output_tokens": 2}}
    around = {"input.value": {"messages": [{"role": "user", "content": "Go"}]}, "output.value": {"messages": [reply]}}
    with recorder.span("model", {"openinference.span.kind": "CHAIN", **around}):
        recorder.leaf(
            "llm", {**flat, "llm.output_messages.0.message.content": "Done.", "openinference.span.kind": "LLM"}
        )
    trace = recorder.trace()
    assert (trace.steps[0].content, trace.answers, tokens(trace), trace.warnings) == ("Go", ["Done."], (9, 2), [])


def test_dropped_attributes_that_no_span_has_are_unknown():
    recorder = Recorder(most_attributes=1)
    recorder.leaf("llm", {"openinference.span.kind": "LLM", "llm.output_messages.0.message.content": "Done."})
    trace = recorder.trace()
    assert (trace.output, trace.calls_known, trace.answers_known) == (None, False, False)
    assert gaps.DROPPED in trace.warnings


@pytest.mark.parametrize("tool_span", [True, False])
def test_with_content_capture_off_the_gaps_are_marked(tool_span):
    recorder = Recorder()
    with recorder.span("agent", AGENT):
        recorder.leaf("chat", chat(None, None))
        if tool_span:
            recorder.leaf("tool", execute("c1", "book"))
    trace = recorder.trace()
    assert (trace.calls_known, trace.answers_known, trace.output) == (tool_span, False, None)
    assert [(call.args, call.captured) for call in trace.calls] == [(None, "status")] * tool_span
    assert gaps.NO_ANSWERS in trace.warnings


@pytest.mark.parametrize("tool_spans", [True, False])
def test_an_id_used_twice_is_paired_by_order(tool_spans):
    turns = [[("c", "book", ROOM, "Error: busy")], [("c", "book", ROOM, "done")]]
    trace = booking(turns=turns, tool_spans=tool_spans).trace()
    assert [(call.result, call.succeeded) for call in trace.calls] == [("Error: busy", False), ("done", True)]


def test_the_pattern_of_an_error_can_be_set():
    recorder = booking(turns=[[("a", "book", ROOM, "失败：超时"), ("b", "book", ROOM, "Error rate is low")]])
    assert [call.error and call.error.code for call in recorder.trace(Options("^失败")).calls] == ["TIMEOUT", None]


def test_wrapped_arguments_and_a_repr_are_read_as_data():
    recorder = Recorder()
    seen = {"langfuse.observation.input": {"args": [], "kwargs": ROOM}, "langfuse.observation.output": "{'ok': True}"}
    recorder.leaf("book", {"langfuse.observation.type": "tool", **seen})
    assert calls(recorder.trace()) == [("book", ROOM, {"ok": True})]


def test_a_tool_seen_by_client_and_server_is_one_call_but_retries_inside_are_each_one():
    for attempts in (1, 2):
        recorder = Recorder()
        with recorder.span("client", execute("c1", "pay", ROOM, "paid")):
            for _ in range(attempts):
                recorder.leaf("tools/call pay", {"mcp.method.name": "tools/call"}, scope="mcp")
        assert [(call.tool, call.args) for call in recorder.trace().calls] == [("pay", ROOM)] * attempts


def test_two_equal_calls_at_once_stay_two():
    recorder = Recorder()
    with recorder.span("agent", AGENT):
        tracer = recorder.provider.get_tracer("app")
        running = [
            tracer.start_span("t", attributes=execute(None, "pay", "{}"), start_time=recorder.tick()) for _ in "12"
        ]
        for span in running:
            span.end(recorder.tick())
    assert len(recorder.trace().calls) == 2


def test_a_provider_that_keeps_the_history_sends_only_what_is_new():
    recorder = Recorder()
    with recorder.span("agent", AGENT):
        for words in ("no", "yes"):
            recorder.leaf("chat", chat([user(words)], says("Sure?")))
        recorder.leaf("chat", chat([user("no")], asks(("c1", "book", ROOM))))
        recorder.leaf("chat", chat([returns("c1", "done")], says("Booked.")))
    trace = recorder.trace()
    assert [step.content for step in trace.steps if type(step) is UserStep] == ["no", "yes", "no"]
    assert calls(trace) == [("book", ROOM, "done")]


def test_a_sub_agents_calls_count_and_its_words_do_not():
    recorder = Recorder()
    with recorder.span("agent", AGENT), recorder.span("tool", execute("d", "delegate", {}, "ok")):
        play(recorder, words="yes, go ahead")
    trace = recorder.trace()
    assert [call.tool for call in trace.calls] == ["delegate", "find", "book"]
    assert not [step for step in trace.steps if type(step) is UserStep] and not trace.answers


def test_a_trace_cut_off_before_its_root_has_unknown_calls():
    trace = trace_of(booking().spans()[:2])
    assert not trace.calls_known and gaps.NO_ROOT in trace.warnings


def test_a_parent_in_another_process_is_no_gap():
    recorder = Recorder()
    with use_span(NonRecordingSpan(SpanContext(5, 6, is_remote=True, trace_flags=TraceFlags(1)))):
        booking(recorder)
    assert recorder.trace().warnings == []


def test_the_origin_a_crash_and_signals_come_from_the_root():
    recorder = Recorder()
    about = {"roadtest.task_id": "book", "roadtest.success": False, "roadtest.signals.takeover": True}
    recorder.leaf("agent", {**AGENT, **about, "service.version": "v2", "tag.tags": ("vip",)}, error="boom")
    trace = recorder.trace()
    origin = trace.origin
    assert (origin.task_id, origin.success, origin.version, origin.tags) == ("book", False, "v2", ["vip"])
    assert (trace.signals, trace.ending, trace.error) == ({"takeover": True}, "crashed", "boom")


def test_a_trace_in_which_no_agent_ran_is_left_out():
    recorder = Recorder()
    recorder.leaf("GET /health", {"http.route": "/health"})
    assert recorder.traces() == []


CALL = {"id": "c1", "name": "book", "arguments": json.dumps(ROOM)}
CONVENTIONS = {
    "openinference": (
        {
            "openinference.span.kind": "LLM",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.contents.0.message_content.text": "Go",
            "llm.token_count.prompt": 5,
            **{
                f"llm.output_messages.0.message.tool_calls.0.tool_call.{'' if key == 'id' else 'function.'}{key}": value
                for key, value in CALL.items()
            },
        },
        {"openinference.span.kind": "TOOL", "tool.name": "book", "input.value": "7", "output.value": "done"},
    ),
    "openllmetry": (
        {
            "llm.request.type": "chat",
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": "Go",
            "gen_ai.usage.prompt_tokens": 5,
            **{f"gen_ai.completion.0.tool_calls.0.{key}": value for key, value in CALL.items()},
        },
        {
            "traceloop.span.kind": "tool",
            "traceloop.entity.name": "book",
            "traceloop.entity.input": {"args": [7], "kwargs": {}},
            "traceloop.entity.output": '"done"',
        },
    ),
    "vercel": (
        {
            "ai.operationId": "ai.streamText.doStream",
            "ai.prompt.messages": [{"role": "user", "content": "Go"}],
            "ai.usage.promptTokens": 5,
            "ai.response.toolCalls": [{"toolCallId": "c1", "toolName": "book", "args": ROOM}],
        },
        {
            "ai.operationId": "ai.toolCall",
            "ai.toolCall.name": "book",
            "ai.toolCall.id": "c1",
            "ai.toolCall.result": '"done"',
        },
    ),
    "logged as events": (
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.usage.input_tokens": 5,
            "events": [
                {"event.name": "gen_ai.user.message", "content": "Go"},
                {"event.name": "gen_ai.choice", "message": {"tool_calls": [{"id": "c1", "function": CALL}]}},
            ],
        },
        {"gen_ai.tool.name": "book", "tool_arguments": ROOM, "tool_response": "done"},
    ),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_each_convention_gives_the_same_steps(name):
    recorder = Recorder()
    with recorder.span("request"):
        for attributes in CONVENTIONS[name]:
            recorder.leaf("step", attributes)
    trace = recorder.trace()
    assert (trace.steps[0].content, calls(trace), trace.usage.input_tokens) == ("Go", [("book", ROOM, "done")], 5)
