"""Logs as providers and instrumentations really write them: usage, hidden content, and replies in pieces."""

import json

import pytest
from mcp import types

from roadtest import ModelStep
from tests.ingest.files import only
from tests.ingest.spans import AGENT, Recorder, asks, calls, chat, execute, says, user

ASK = {"role": "user", "content": "Refund A1"}
A1 = {"order_id": "A1"}


def order(trace):
    return [getattr(step, "tool", None) or step.content for step in trace.steps if type(step) is not ModelStep]


def completion(text, finish="stop", **more):
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish}], **more}


def traced(*spans):
    recorder = Recorder()
    with recorder.span("invoke_agent", AGENT):
        for name, attributes in spans:
            recorder.leaf(name, attributes)
    return recorder.trace()


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        # input, output, cache reads, cache writes, thinking
        ("prompt_tokens=100 completion_tokens=20 total_tokens=5120", (100, 5020, None, None, 5000)),
        (
            "prompt_tokens=100 completion_tokens=20 completion_tokens_details.reasoning_tokens=50",
            (100, 70, None, None, 50),
        ),
        ("input_tokens=100 output_tokens=70 output_tokens_details.reasoning_tokens=50", (100, 70, None, None, 50)),
        ("input_tokens=100 output_tokens=5 input_tokens_details.cached_tokens=60", (100, 5, 60, None, None)),
        (
            "input_tokens=100 output_tokens=5 cache_read_input_tokens=60 cache_creation_input_tokens=9",
            (169, 5, 60, 9, None),
        ),
        (
            "prompt_tokens=169 completion_tokens=5 cache_read_input_tokens=60 cache_creation_input_tokens=9",
            (169, 5, 60, 9, None),
        ),
        (
            "inputTokens=90 outputTokens=5 cacheReadInputTokens=60 cacheWriteInputTokens=9 totalTokens=164",
            (159, 5, 60, 9, None),
        ),
        ("inputTokens=90 outputTokens=5 cacheReadInputTokens=60 totalTokens=95", (90, 5, 60, None, None)),
        (
            "promptTokenCount=100 candidatesTokenCount=70 thoughtsTokenCount=50 cachedContentTokenCount=50",
            (100, 120, 50, None, 50),
        ),
        (
            "promptTokenCount=100 thoughtsTokenCount=50 toolUsePromptTokenCount=7 totalTokenCount=157",
            (107, 50, None, None, 50),
        ),
        ("input_tokens=10 output_tokens=5 input_token_details.cache_read=60", (70, 5, 60, None, None)),
        ("prompt_tokens=100 completion_tokens=5 prompt_cache_hit_tokens=60", (100, 5, 60, None, None)),
        ("prompt_eval_count=100 eval_count=5", (100, 5, None, None, None)),
    ],
)
def test_usage_of_each_provider(tmp_path, usage, counts):
    written = {}
    for key, number in (each.split("=") for each in usage.split()):
        group, _, key = key.rpartition(".")
        (written.setdefault(group, {}) if group else written)[key] = int(number)
    for log in (
        {"messages": [ASK], "response": completion("Hi", usage=written)},
        {"steps": [{"type": "llm", "usage": written}]},
    ):
        (step,) = (step for step in only(tmp_path, log).steps if type(step) is ModelStep)
        found = (step.input_tokens, step.output_tokens, step.cached_tokens, step.cache_write_tokens)
        assert (*found, step.thinking_tokens) == counts


@pytest.mark.parametrize(
    "more",
    [
        {"gen_ai.usage.cache_read_input_tokens": 900, "gen_ai.usage.cache_write_input_tokens": 100},
        {"llm.token_count.completion_details.reasoning": 1000},
        {"gen_ai.usage.total_tokens": 1055},
        {"langfuse.observation.usage_details": {"input": 50, "output": 5, "output_reasoning_tokens": 1000}},
        {"mlflow.chat.tokenUsage": {"input_tokens": 1050, "output_tokens": 5, "total_tokens": 1055}},
    ],
)
def test_usage_on_spans(more):
    assert traced(("chat", chat([user("Hi")], says("Hello"), **more))).usage.total_tokens == 1055


@pytest.mark.parametrize(
    "response",
    [
        completion("I will", "length"),
        completion(None, "content_filter"),
        {"role": "assistant", "content": [{"type": "text", "text": "I will"}], "stop_reason": "pause_turn"},
        {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]},
        {"promptFeedback": {"blockReason": "SAFETY"}},
        {
            "output": {"message": {"role": "assistant", "content": [{"text": "No"}]}},
            "stopReason": "guardrail_intervened",
        },
        {"object": "response", "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
        {"type": "ai", "content": "I will", "response_metadata": {"finish_reason": "length"}},
        {"message": {"role": "assistant", "content": "I will"}, "done": True, "done_reason": "length"},
    ],
)
def test_an_unfinished_reply_is_no_answer_unless_the_agent_goes_on(tmp_path, response):
    trace = only(tmp_path, {"messages": [ASK], "response": response})
    assert (trace.output, trace.ending) == (None, "crashed") and "did not finish" in trace.error
    trace = only(tmp_path, {"messages": [ASK, response, ASK, completion("Done.")]})
    assert (trace.output, trace.ending) == ("Done.", "answered")


@pytest.mark.parametrize(("reason", "output"), [("length", None), ("STOP", "Hello"), ("stopstop", "Hello")])
def test_a_spans_stop_reason(reason, output):
    assert traced(("chat", chat([user("Hi")], says("Hello"), **{"llm.finish_reason": reason}))).output == output


@pytest.mark.parametrize(
    "log",
    [
        {"messages": [ASK], "response": completion("One moment", "tool_calls")},
        {"messages": [ASK], "response": {"acme": {"did": "refund"}}},
        {"messages": [ASK, {"role": "assistant", "content": "Clearing it", "action": "rm notes"}]},
        {"messages": [ASK, {"role": "assistant", "content": '<tool_call>{"name": "refund"}</tool_call>'}]},
        {"messages": [ASK, {"role": "assistant", "content": "Thought: go\nAction: refund\nAction Input: A1"}]},
        {"messages": [ASK, {"role": "assistant", "content": "rm x"}, {"role": "user", "content": "<returncode>0"}]},
        {"steps": [{"step_type": "model_call", "finish_reason": "tool_calls"}, {"type": "answer", "content": "Done"}]},
    ],
)
def test_hidden_calls_are_unknown(tmp_path, log):
    assert not only(tmp_path, log).calls_known


def test_ordinary_words_hide_no_call(tmp_path):
    trace = only(tmp_path, {"messages": [ASK], "response": "Action: none is needed.\n```bash\nls\n```"})
    assert trace.calls_known and trace.output.startswith("Action")


@pytest.mark.parametrize(
    "response",
    [
        {"candidates": [{"content": {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": A1}}]}}]},
        {
            "output": {"message": {"role": "assistant", "content": [{"toolUse": {"name": "refund", "input": A1}}]}},
            "stopReason": "tool_use",
        },
        {
            "message": {"role": "assistant", "tool_calls": [{"function": {"name": "refund", "arguments": A1}}]},
            "done": True,
        },
    ],
)
def test_a_providers_response_is_read(tmp_path, response):
    for logged in (response, json.dumps(response), {"status_code": 200, "body": response}):
        trace = only(tmp_path, {"messages": [ASK], "response": logged})
        assert calls(trace) == [("refund", A1, None)] and trace.calls_known


def test_spans_that_hide_content():
    hidden = {f"gcp.vertex.agent.{key}": "{}" for key in ("tool_call_args", "tool_response")}
    (call,) = traced(("execute_tool refund", execute(None, "refund") | hidden)).calls
    assert (call.args, call.captured) == (None, "status")
    assert traced(("execute_tool now", execute(None, "now", {}, "noon"))).calls[0].args == {}
    assert traced(("chat", chat([user("Hi")], asks(("c", "refund", ""))))).calls[0].args is None
    assert not traced(("chat", chat([user("Hi")], says("Wait"), **{"llm.finish_reason": "tool_calls"}))).calls_known


@pytest.mark.parametrize(("asked", "ran"), [("", A1), ({}, A1), (A1, {})])
def test_the_fuller_record_of_a_call_wins(asked, ran):
    trace = traced(
        ("chat", chat([user("Hi")], asks(("c", "refund", asked)))), ("run", execute("c", "refund", ran, "ok"))
    )
    assert calls(trace) == [("refund", A1, "ok")]


def test_wrapper_and_event_spans_are_one_call():
    wrapper = {"mlflow.spanType": '"TOOL"', "mlflow.spanOutputs": '"ok"'}
    named = wrapper | {"mlflow.spanInputs": {"call": {"tool_name": "refund", "args": json.dumps(A1)}}}
    assert calls(traced(("MCPToolset.list_tools", wrapper), ("ToolManager.handle_call", named))) == [
        ("refund", A1, "ok")
    ]
    assert not traced(("ToolManager.handle_call", wrapper)).calls_known

    def event(stage, **more):
        return stage, {"openinference.span.kind": "TOOL", "target": f"tool.shop.refund.{stage}", **more}

    start, success = event("start", **{"tool.parameters": A1}), event("success", **{"output.value": "ok"})
    trace = traced(
        start, event("error"), event("finish"), start, event("error"), event("retry"), start, success, event("finish")
    )
    assert calls(trace) == [("refund", A1, None), ("refund", A1, "ok")]
    assert [call.succeeded for call in trace.calls] == [False, True]


def test_a_reply_logged_a_block_a_line_is_one_reply(tmp_path):
    def line(id, block):
        return {"role": "assistant", "id": id, "usage": {"input_tokens": 100, "output_tokens": 30}, "content": [block]}

    uses = [line("msg_1", {"type": "tool_use", "id": name, "name": name, "input": A1}) for name in ("verify", "refund")]
    results = [{"role": "tool", "tool_call_id": name, "content": "ok"} for name in ("verify", "refund")]
    first, last = line("msg_1", {"type": "text", "text": "Wait."}), line("msg_2", {"type": "text", "text": "Done."})
    trace = only(tmp_path, [ASK, first, uses[0], results[0], uses[1], results[1], last])
    assert order(trace) == ["Refund A1", "Wait.", "verify", "refund", "Done."]
    assert [call.turn for call in trace.calls] == [0, 0] and trace.usage.total_tokens == 260


def test_streamed_chunks_are_one_reply(tmp_path):
    words, arguments = ["A1", " ", "is next"], ['{"order_', 'id": "A1"}']
    heads = [{"index": 0, "id": "c", "name": "refund"}, {"index": 0}]
    pieces = [
        {**head, "function": {"name": head.get("name"), "arguments": text}}
        for head, text in zip(heads, arguments, strict=True)
    ]
    openai = [{"content": word} for word in words] + [{"tool_calls": [piece]} for piece in pieces]
    gemini = [{"text": word} for word in words] + [{"functionCall": {"name": "refund", "args": A1}}]
    langchain = [{"content": word} for word in words]
    langchain += [
        {"content": "", "tool_call_chunks": [head | {"args": text}]}
        for head, text in zip(heads, arguments, strict=True)
    ]
    for stream in (
        [{"id": "r", "choices": [{"index": 0, "delta": delta}]} for delta in openai],
        [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in gemini],
        [{"type": "AIMessageChunk", "id": "r", **chunk} for chunk in langchain],
    ):
        trace = only(tmp_path, {"messages": [ASK], "response": stream})
        assert order(trace) == ["Refund A1", "A1 is next", "refund"] and trace.calls[0].args == A1
    flat = {f"llm.output_messages.{at}.message.content": word for at, word in enumerate(words)}
    assert traced(("chat", {"openinference.span.kind": "LLM", **flat})).answers == ["A1 is next"]


def test_text_keeps_its_place_and_calls_of_one_reply_share_a_turn(tmp_path):
    def ran(name):
        return {"type": f"tool-{name}", "toolCallId": name, "state": "output-available", "input": A1, "output": "ok"}

    step, done = {"type": "step-start"}, {"type": "text", "text": "Done."}
    trace = only(tmp_path, [{"role": "assistant", "parts": [step, ran("a"), ran("b"), step, ran("c"), step, done]}])
    assert order(trace) == ["a", "b", "c", "Done."] and [call.turn for call in trace.calls] == [0, 0, 1]
    use, result = (
        {"type": "mcp_tool_use", "id": "m", "name": "a", "input": A1},
        {"type": "mcp_tool_result", "tool_use_id": "m", "content": "ok"},
    )
    assert order(only(tmp_path, [{"role": "assistant", "content": [use, result, done]}])) == ["a", "Done."]
    # Words that were written before the result came cannot rest on it.
    assert order(only(tmp_path, [{"role": "assistant", "content": [use, done]}])) == ["Done.", "a"]


@pytest.mark.parametrize("how", [{}, {"by_alias": True}, {"by_alias": True, "exclude_none": True}])
def test_mcp_results_as_the_sdk_writes_them(how):
    def read(text, **fields):
        written = types.CallToolResult(content=[types.TextContent(text=text)], **fields).model_dump_json(**how)
        return traced(("run", execute("c", "verify", A1, written))).calls[0]

    assert read('{"ok": true}').result == read("Verified", structured_content={"ok": True}).result == {"ok": True}
    assert read("7", structured_content={"result": 7}).result == 7
    assert read("LOCKED: unlock it", is_error=True).error.code == "LOCKED"


def test_a_step_with_null_content_keeps_its_trace(tmp_path):
    silent = {"step_type": "agent_output", "content": None}
    steps = [{"step_type": "user_input", "content": None}, silent, {"tool": "refund", "input": A1, "output": "ok"}]
    trace = only(tmp_path, {"steps": [*steps, {"step_type": "agent_output", "content": "Done."}]})
    assert order(trace) == ["refund", "Done."] and trace.answers_known
    assert not only(tmp_path, {"steps": [{"step_type": "user_input", "content": "Hi"}, *steps, silent]}).answers_known
