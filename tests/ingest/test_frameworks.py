"""What particular frameworks and platforms do in their own way."""

import json

import pytest

from tests.ingest.files import lines, only
from tests.ingest.spans import AGENT, BOOKING, ROOM, Recorder, asks, booking, calls, chat, execute, says, user
from tests.support.internals import read_steps

BOOKED = {"booked": 7}
BOOK = [("book", ROOM, BOOKED)]
KIND = "openinference.span.kind"


def within_an_agent(*spans, attributes=AGENT):
    recorder = Recorder()
    with recorder.span("agent", attributes):
        for name, fields in spans:
            recorder.leaf(name, fields)
    return recorder.trace()


def model(given, made):
    return "model", {KIND: "LLM", "input.value": given, "output.value": made}


def test_langsmith_runs_that_name_only_their_parents_make_one_trace_in_any_order(tmp_path):
    def run(id, parent, kind, second, inputs, **ending):
        began = {"start_time": f"2026-03-01T10:00:0{second}", "parent_run_id": parent, "inputs": inputs}
        return [
            {"operation": "post", "id": id, "name": id, "run_type": kind, **began},
            {"operation": "patch", "id": id, "end_time": f"2026-03-01T10:00:{20 - second}", **ending},
        ]

    records = [
        *run("desk", None, "chain", 0, {"question": "Room 7"}, outputs={"answer": "Sorry."}),
        *run("node", "desk", "chain", 1, {}),
        *run("book", "node", "tool", 2, ROOM, error="no such room"),
    ]
    for ordered in (records, records[::-1]):
        trace = only(tmp_path, lines(ordered))
        (call,) = trace.calls
        assert (call.tool, call.args, call.error.message) == ("book", ROOM, "no such room")
        assert (trace.origin.id, trace.output, trace.warnings) == ("desk", "Sorry.", [])


@pytest.mark.parametrize(
    ("given", "parameters", "args"),
    [
        ({"args": [], "sanitize_inputs_outputs": False, "kwargs": ROOM}, None, ROOM),
        ({"args": [7], "sanitize_inputs_outputs": False, "kwargs": {"a": 1}}, {"room": {}, "a": {}}, ROOM | {"a": 1}),
        ({"args": [7], "kwargs": {}}, None, None),
        ({"kwargs": ROOM}, None, ROOM),
        ({"args": [7]}, {"type": "object", "properties": {"room": {}}}, ROOM),
        ({"args": ["-l"]}, {"type": "object", "properties": {"args": {}}}, {"args": ["-l"]}),
    ],
)
def test_arguments_that_a_span_has_as_python_passed_them(given, parameters, args):
    schema = {"tool.parameters": parameters} if parameters else {}
    assert within_an_agent(("book", {KIND: "TOOL", "input.value": given, **schema})).calls[0].args == args


def test_smolagents_retells_its_calls_under_roles_of_its_own():
    retold = [{"role": "tool-call", "content": "Calling tools: ..."}, {"role": "tool-response", "content": "..."}]
    trace = within_an_agent(
        ("book", execute(None, "book", ROOM, BOOKED)), ("chat", chat([user("Go"), *retold], says("Booked.")))
    )
    assert (calls(trace), trace.calls_known, trace.warnings) == (BOOK, True, [])


def test_llamaindex_marks_a_draft_request_as_a_model_call_and_wraps_results():
    output = {"blocks": [], "tool_name": "book", "raw_input": {}, "raw_output": "full", "is_error": True}
    trace = within_an_agent(
        ("OpenAI._prepare_chat_with_tools", {KIND: "LLM", "llm.model_name": "m"}),
        ("OpenAI.chat", chat([user("Go")], asks(("c1", "book", ROOM)))),
        ("FunctionTool.call", {KIND: "TOOL", "tool.name": "book", "output.value": output}),
    )
    assert (calls(trace), trace.calls[0].succeeded, trace.usage.input_tokens) == ([("book", ROOM, "full")], False, 50)


def test_a_crew_has_its_task_and_its_answer():
    crew = {KIND: "CHAIN", "crew_tasks": [{"description": "Room 7"}], "output.value": {"raw": "Booked.", "usage": 1}}
    trace = within_an_agent(("book", execute(None, "book", ROOM, BOOKED)), attributes=crew)
    assert (trace.steps[0].content, trace.output) == ("Room 7", "Booked.")


@pytest.mark.parametrize("operation", ["create_agent", "embeddings"])
def test_an_errand_is_no_conversation(operation):
    recorder = Recorder()
    recorder.leaf(operation, {"gen_ai.operation.name": operation})
    assert calls(booking(recorder).trace()) == BOOKING


def test_a_tool_span_under_an_operation_name_of_its_own():
    fields = execute("c1", "book", ROOM, BOOKED) | {"gen_ai.operation.name": "tool.execute"}
    assert calls(within_an_agent(("tool.execute book", fields))) == BOOK


def test_a_model_that_stopped_to_call_a_tool_which_no_span_shows_leaves_the_calls_unknown():
    asking = ("chat", chat(None, None, **{"gen_ai.response.finish_reasons": ["tool_calls"]}))
    find, done = ("find", execute("c1", "find")), ("chat", chat(None, None))
    assert within_an_agent(asking, find, done).calls_known
    assert not within_an_agent(asking, find, asking, done).calls_known


GEMINI_CALL = {"role": "model", "parts": [{"function_call": {"name": "book", "args": ROOM}}]}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "book", "arguments": json.dumps(ROOM)}}


@pytest.mark.parametrize(
    "made",
    [
        {"candidates": [{"content": GEMINI_CALL}]},
        [{"toolCallId": "c1", "toolName": "book", "input": json.dumps(ROOM)}],
        [{"role": "assistant", "content": json.dumps([OPENAI_CALL])}],
        [
            {
                "role": "assistant",
                "content": json.dumps([{"toolUse": {"toolUseId": "c", "name": "book", "input": ROOM}}]),
            }
        ],
    ],
)
def test_a_call_in_a_model_output_as_platforms_keep_it(made):
    trace = within_an_agent(model("Go", made))
    assert (calls(trace), trace.answers, trace.answers_known) == ([("book", ROOM, None)], [], True)


@pytest.mark.parametrize("tool_spans", [0, 1])
def test_calls_that_gemini_s_client_made_by_itself_count_once(tool_spans):
    answered = {"role": "user", "parts": [{"function_response": {"name": "book", "response": BOOKED}}]}
    reply = {"content": {"role": "model", "parts": [{"text": "Booked."}]}}
    made = {"candidates": [reply], "automatic_function_calling_history": [GEMINI_CALL, answered]}
    trace = within_an_agent(model("Go", made), *[("book", execute(None, "book", ROOM, BOOKED))] * tool_spans)
    assert (calls(trace), trace.output) == (BOOK, "Booked.")


INVOCATION = {"state": "result", "toolCallId": "c1", "toolName": "book", "args": ROOM, "result": BOOKED}
UI_PARTS = [{"type": "tool-invocation", "toolInvocation": INVOCATION}]
MESSAGES = {
    "llamaindex": [
        {
            "role": "assistant",
            "blocks": [{"block_type": "tool_call", "tool_call_id": "c1", "tool_name": "book", "tool_kwargs": ROOM}],
            "additional_kwargs": {"tool_calls": [OPENAI_CALL]},
        },
        {
            "role": "tool",
            "blocks": [{"block_type": "text", "text": repr(BOOKED)}],
            "additional_kwargs": {"tool_call_id": "c1"},
        },
    ],
    "semantic kernel": [
        {
            "role": "AuthorRole.ASSISTANT",
            "items": [{"content_type": "function_call", "name": "book", "arguments": ROOM}],
        },
        {"role": "tool", "items": [{"content_type": "function_result", "name": "book", "result": BOOKED}]},
    ],
    "claude agent sdk": [
        {"role": "assistant", "content": [{"id": "c1", "name": "book", "input": ROOM}]},
        {"role": "user", "content": [{"tool_use_id": "c1", "content": BOOKED, "is_error": None}]},
    ],
    "mastra": [{"role": "assistant", "content": {"format": 2, "parts": UI_PARTS}}],
    "vercel": [{"role": "assistant", "content": "", "toolInvocations": [INVOCATION]}],
    "vercel, both ways": [{"role": "assistant", "parts": UI_PARTS, "toolInvocations": [INVOCATION]}],
}


@pytest.mark.parametrize("name", MESSAGES)
def test_no_call_is_lost_from_a_message_with_a_role(name):
    assert [(step.tool, step.args, step.result) for step in read_steps(MESSAGES[name])] == BOOK


def test_agno_marks_a_failed_call_in_a_field_of_its_own():
    failed = {"role": "tool", "tool_call_id": "c1", "content": "full", "tool_call_error": True}
    assert read_steps([{"role": "assistant", "tool_calls": [OPENAI_CALL]}, failed])[0].succeeded is False


def test_a_trajectory_that_acts_without_listing_calls_has_unknown_calls(tmp_path):
    step = {"source": "agent", "message": "rm -r build"}
    acted = step | {"observation": {"results": [{"content": "done"}]}}
    assert only(tmp_path, {"schema_version": "ATIF-v1.6", "steps": [step]}).calls_known
    assert not only(tmp_path, {"schema_version": "ATIF-v1.6", "steps": [acted]}).calls_known
