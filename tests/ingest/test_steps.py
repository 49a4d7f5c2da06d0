import json

import pytest

from roadtest import AnswerStep, ModelStep, ToolStep, UserStep
from tests.support.internals import error_of, read_steps

ROOM, TEXT = {"room": 7}, '{"room": 7}'
GO, DONE = {"role": "user", "content": "Go"}, {"role": "assistant", "content": "Done."}
LANGCHAIN = [
    {"type": "human", "content": "Go"},
    {
        "type": "ai",
        "content": [{"type": "tool_use", "id": "c", "name": "book", "input": {}}],
        "tool_calls": [{"id": "c", "name": "book", "args": ROOM}],
    },
    {"type": "tool", "content": "full", "tool_call_id": "c", "status": "error"},
    {"type": "ai", "content": "Done."},
]
CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}
DIALECTS = {
    "plain": [
        {"step_type": "user_input", "content": "Go"},
        {"step_type": "thought", "content": "hm"},
        {"step_type": "tool_call", "tool": "book", "input": ROOM, "output": {"status": "error", "message": "full"}},
        {"step_type": "agent_output", "content": "Done."},
    ],
    "export": [
        {"kind": "user", "content": "Go"},
        {"kind": "tool", "tool": "book", "args": ROOM, "error": {"code": "FULL"}},
        {"kind": "answer", "content": "Done."},
    ],
    "chat": [
        {"role": "system", "content": "Be brief."},
        GO,
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "c", "function": {"name": "book", "arguments": TEXT}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "Error: full"},
        DONE,
    ],
    "functions": [
        GO,
        {"role": "assistant", "function_call": {"name": "book", "arguments": TEXT}},
        {"role": "function", "name": "book", "content": '{"error": "full"}'},
        DONE,
    ],
    "responses": [
        GO,
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "book", "arguments": TEXT},
        {"type": "function_call_output", "call_id": "c", "output": "An error occurred while running the tool."},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ],
    "anthropic": [
        GO,
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "hm"},
                {"type": "tool_use", "id": "c", "name": "book", "input": ROOM},
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "c",
                    "is_error": True,
                    "content": [{"type": "text", "text": "full"}],
                }
            ],
        },
        DONE,
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": "Go"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "book", "args": ROOM}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "book", "response": {"error": "full"}}}]},
        {"role": "model", "parts": [{"text": "hm", "thought": True}, {"text": "Done."}]},
    ],
    "vercel": [
        GO,
        {"role": "assistant", "content": [{"type": "tool-call", "toolCallId": "c", "toolName": "book", "input": ROOM}]},
        {
            "role": "tool",
            "content": [{"type": "tool-result", "toolCallId": "c", "output": {"type": "error-text", "value": "full"}}],
        },
        DONE,
    ],
    "langchain": LANGCHAIN,
    "langchain stored": [{"type": each["type"], "data": each} for each in LANGCHAIN],
    "langchain dumpd": [
        {"lc": 1, "type": "constructor", "id": ["x", CLASSES[each["type"]]], "kwargs": each} for each in LANGCHAIN
    ],
    "pydantic-ai": [
        {
            "kind": "request",
            "parts": [{"part_kind": "system-prompt", "content": "Hi"}, {"part_kind": "user-prompt", "content": "Go"}],
        },
        {
            "kind": "response",
            "parts": [{"part_kind": "tool-call", "tool_name": "book", "args": TEXT, "tool_call_id": "c"}],
        },
        {
            "kind": "request",
            "parts": [{"part_kind": "retry-prompt", "tool_name": "book", "content": "full", "tool_call_id": "c"}],
        },
        {"kind": "response", "parts": [{"part_kind": "text", "content": "Done."}]},
    ],
}


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_gives_the_same_steps(name):
    asked, call, answer = [step for step in read_steps(DIALECTS[name]) if type(step) is not ModelStep]
    assert (asked, answer) == (UserStep(content="Go"), AnswerStep(content="Done."))
    assert (call.tool, call.args, call.succeeded) == ("book", ROOM, False)


@pytest.mark.parametrize(
    ("fields", "captured", "succeeded", "result"),
    [
        ({"result": "success"}, "status", True, None),
        ({"result": "error"}, "status", False, None),
        ({}, "attempt", None, None),
        ({"result": {"n": 1}}, "result", True, {"n": 1}),
        ({"output": None}, "result", True, None),
        ({"result": "success", "error": "NOT_FOUND"}, "status", False, None),
    ],
)
def test_how_much_of_an_outcome_is_known(fields, captured, succeeded, result):
    (call,) = read_steps([{"type": "tool_call", "tool": "book", "params": ROOM, "is_correct": False, **fields}])
    assert (call.captured, call.succeeded, call.result, call.is_correct) == (captured, succeeded, result, False)


@pytest.mark.parametrize(
    "step",
    [
        "book",
        {"type": "tool_call"},
        {"type": "action", "name": "delete"},
        {"role": "assistant", "tool_calls": "delete"},
        {"role": "assistant", "content": [{"type": "tool_run", "name": "delete"}]},
        {"role": "oracle", "content": "x"},
    ],
)
def test_a_step_that_cannot_be_read_is_refused_with_its_place(step):
    with pytest.raises(ValueError, match=r"^step 2: "):
        read_steps([GO, step])


def test_a_result_without_its_call_is_refused():
    with pytest.raises(ValueError, match="answers no call"):
        read_steps([{"role": "tool", "tool_call_id": "c", "content": "deleted"}])


def test_results_find_their_calls_in_any_order_and_an_unanswered_call_stays_unknown():
    def asks(*ids):
        return {
            "role": "assistant",
            "tool_calls": [{"id": id, "function": {"name": "t", "arguments": "{oops"}} for id in ids],
        }

    answers = [{"role": "tool", "tool_call_id": id, "content": id} for id in "ba"]
    steps = [step for step in read_steps([asks("a"), GO, asks("a", "b"), *answers]) if type(step) is ToolStep]
    assert [(step.result, step.turn, step.args) for step in steps] == [(None, 0, None), ("a", 1, None), ("b", 1, None)]
    assert steps[0].succeeded is None


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        ("NOT_FOUND", "NOT_FOUND"),
        ("timeout", "TIMEOUT"),
        ("Error: the request timed out", "TIMEOUT"),
        (429, "RATE_LIMITED"),
        ("Error: Too Many Requests", "RATE_LIMITED"),
        ("Error: NOT_FOUND: no such order", "NOT_FOUND"),
        ("Error: order 429 is gone", "ERROR"),
        ({"code": "BAD_INPUT", "message": "timeout must be positive"}, "BAD_INPUT"),
        ({"error": {"code": "E7"}}, "E7"),
        (json.dumps({"ok": False, "error": {"code": "rate_limit_exceeded"}}), "RATE_LIMITED"),
    ],
)
def test_error_codes(raw, code):
    assert error_of(raw).code == code


def test_a_result_that_only_mentions_an_error_is_a_success():
    results = ["No Error here", {"job": 7, "error": "disk full"}, {"error": None}]
    steps = read_steps([{"step_type": "tool_call", "tool": "t", "output": each} for each in results])
    assert [step.succeeded for step in steps] == [True] * 3


def test_anthropic_alone_counts_cached_tokens_apart():
    usages = [
        {"input_tokens": 10, "cache_read_input_tokens": 90},
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 90}},
    ]
    steps = read_steps([{"role": "assistant", "usage": usage} for usage in usages])
    assert [(step.input_tokens, step.cached_tokens) for step in steps] == [(100, 90)] * 2


@pytest.mark.parametrize(
    ("stamps", "second_start"),
    [((None, None), 0.5), (("10:00:01", "10:00:01"), 0.5), (("10:00:01.1", "10:00:01.2"), 0.1)],
)
def test_calls_overlap_only_where_the_clock_is_fine_enough_to_show_it(stamps, second_start):
    steps = [{"tool": "t", "latency_ms": 500, "timestamp": stamp and f"2026-03-01T{stamp}Z"} for stamp in stamps]
    assert [(step.start, step.end) for step in read_steps(steps)] == [(0, 0.5), (second_start, second_start + 0.5)]


def test_a_call_inside_a_steps_content_is_not_taken_for_text():
    blocks = [{"type": "text", "text": "On it."}, {"type": "tool_use", "id": "c", "name": "book", "input": ROOM}]
    for content in (blocks, {"role": "assistant", "content": blocks}):
        answer, call = read_steps([{"type": "assistant", "message": content}])
        assert (answer.content, call.tool, call.args) == ("On it.", "book", ROOM)


def test_a_call_logged_as_a_request_and_again_as_a_step_counts_once():
    request = {"step_type": "model_call", "tool_calls": [{"id": "c", "name": "book", "arguments": ROOM}]}
    done = {"step_type": "tool_call", "tool": "book", "input": ROOM, "output": "ok"}
    assert [(step.id, step.result) for step in read_steps([request, done, done])[1:]] == [("c", "ok"), (None, "ok")]
