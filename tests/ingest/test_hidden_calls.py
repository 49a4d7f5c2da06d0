"""Calls in unusual places and shapes are read, or else unknown. They are never lost and never doubled."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from langchain_core.messages import AIMessage
from mcp import types
from openai.types.chat import ChatCompletion

from roadtest import ToolError
from tests.ingest.files import lines, only, plain, read, write
from tests.ingest.spans import AGENT, Recorder, chat, says, user
from tests.support.internals import result_of

ASK, DONE = {"role": "user", "content": "Refund A1"}, {"role": "assistant", "content": "Done."}
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"id": "A1"}'}}
WHOLE = [ASK, {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c1", "content": "1"}, DONE]
COMPLETION = ChatCompletion(
    id="x",
    created=1,
    model="m",
    object="chat.completion",
    choices=[{"index": 0, "finish_reason": "tool_calls", "message": WHOLE[1]}],
    usage={"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
)
RESPONSE = COMPLETION.model_dump()


@pytest.mark.parametrize(
    "output",
    [
        repr(COMPLETION),
        str(AIMessage("", tool_calls=[{"name": "refund", "args": {}, "id": "c"}])),
        json.dumps(RESPONSE)[:200],
        "data: " + json.dumps({"choices": [{"delta": WHOLE[1]}]}) + "\n\ndata: [DONE]",
        json.dumps({"text": "Done.", "details": {"function_calls": [{"name": "refund"}]}}),
        "[REDACTED]",
        "redacted-by-litellm",
    ],
)
def test_a_response_that_cannot_be_read(tmp_path, output):
    recorder = Recorder()
    with recorder.span("agent", AGENT):
        recorder.leaf("llm", {"openinference.span.kind": "LLM", "input.value": "Refund A1", "output.value": output})
    logged = [only(tmp_path, {"messages": [ASK], key: output}) for key in ("response", "output")]
    assert not any(trace.calls_known for trace in (recorder.trace(), *logged))


@pytest.mark.parametrize(
    "log",
    [
        {"messages": [ASK], "response": None},
        {"messages": [ASK, {"role": "assistant", "content": None}, DONE]},
        {"messages": [ASK], "response": "One moment", "finish_reason": "tool_calls"},
        {"messages": [ASK, DONE], "toolCalls": [{"toolName": "refund"}]},
        {"messages": [ASK, DONE | {"tools_used": ["refund"]}]},
        {"messages": WHOLE, "metadata": {"tools_called": ["refund", "delete"]}},
        {"steps": [{"type": "llm", "response": RESPONSE}, {"type": "answer", "content": "Done."}]},
        {"steps": [{"type": "thought", "content": "Action: refund\nAction Input: A1"}]},
        plain(tool_calls=[CALL]),
    ],
)
def test_calls_that_the_log_hints_at_are_unknown(tmp_path, log):
    assert not only(tmp_path, log).calls_known


@pytest.mark.parametrize(
    ("text", "reply", "known"),
    [
        ('{"name": "refund", "arguments": {"id": "A1"}}', "Go on", False),
        ('```json\n{"tool": "refund", "args": {}}\n```', "Go on", False),
        ("<|tool_calls_section_begin|><|tool_call_begin|>functions.refund:0", "Go on", False),
        ("<|channel|>commentary to=functions.refund <|message|>{}", "Go on", False),
        ("<｜DSML｜function_calls>", "Go on", False),
        ("<｜tool▁calls▁begin｜>", "Go on", False),
        ("**Action:** refund order\n**Action Input:** A1", "Go on", False),
        ('[refund(id="A1")]', "Go on", False),
        ('Thought: now\n<code>\nrefund("A1")\n</code>', "Go on", False),
        ("<read_file><path>a</path></read_file>", "[read_file for 'a'] Result:\nx", False),
        ("```sh\nrm a\n```", "exitcode: 0 (execution succeeded)", False),
        ('Action:\n```json\n{"action": "Final Answer", "action_input": "Hi"}\n```', "Thanks", True),
        ('{"name": "Ann", "action": "approve"}', "Thanks", True),
        ("Use <code>ls</code>. See [the guide](a.md).", "Result: good", True),
    ],
)
def test_actions_written_as_text(tmp_path, text, reply, known):
    assert only(tmp_path, [ASK, DONE | {"content": text}, ASK | {"content": reply}, DONE]).calls_known == known


@pytest.mark.parametrize(
    "log",
    [
        *({"messages": [ASK], key: RESPONSE} for key in ("result", "reply", "response_body", "outputs")),
        {"messages": WHOLE[:2], "response": RESPONSE},
        {"messages": WHOLE, "output": WHOLE[1:]},
        {"input": [ASK], "output": {"messages": WHOLE}},
        {"messages": WHOLE, "tool_calls": [CALL], "expected": {"tool_calls": [{"name": "verify"}]}},
        {"messages": [*WHOLE[:3], DONE | {"tools_used": ["refund"]}]},
        {"messages": WHOLE, "name": "chat", "source": "web", "value": 3},
        [ASK, DONE | {"function_calls": [CALL["function"]]}],
        [ASK, {"role": "model", "parts": [{"tool_call": {"tool_name": "refund", "arguments": {"id": "A1"}}}]}],
    ],
)
def test_a_call_is_read_once(tmp_path, log):
    trace = only(tmp_path, log)
    assert [(call.tool, call.args) for call in trace.calls] == [("refund", {"id": "A1"})] and trace.calls_known


def test_code_that_gemini_ran_is_a_call(tmp_path):
    parts = [{"executableCode": {"code": "1/0"}}, {"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}}]
    (call,) = only(tmp_path, [ASK, {"role": "model", "parts": parts}]).calls
    assert (call.tool, call.args, call.succeeded) == ("code_execution", {"code": "1/0"}, False)


def test_tokens_in_less_usual_places(tmp_path):
    last = {"input_tokens": 20, "output_tokens": 1}
    compacted = last | {"iterations": [{"type": "compaction", "input_tokens": 90, "output_tokens": 9}, last]}
    for log in (
        [ASK, DONE | {"usage": compacted}],
        [ASK, DONE | {"usage": {"inputTokens": {"total": 100, "cacheRead": 50}, "outputTokens": {"total": 20}}}],
        {"messages": [ASK, DONE], "usage_metadata": {"input_tokens": 100, "output_tokens": 20}},
    ):
        assert only(tmp_path, log).usage.total_tokens == 120


def test_a_run_that_langsmith_lists_is_missing(tmp_path):
    def run(id, kind, **more):
        times = {"start_time": "2026-03-01T10:00:00", "end_time": "2026-03-01T10:00:01"}
        return {"id": id, "trace_id": "t", "name": id, "run_type": kind, "outputs": {"output": "ok"}, **times, **more}

    runs = [run("t", "chain", child_run_ids=["a", "b"]), *(run(id, "tool", parent_run_id="t") for id in "ab")]
    assert only(tmp_path, runs).calls_known and not only(tmp_path, runs[:2]).calls_known


def test_a_plain_trace_in_a_table(tmp_path):
    steps = [{"type": "tool", "tool": "a", "input": {"x": 1}, "output": "ok"}, {"tool": "b", "input": {"y": 1}}]
    events = pa.array([[{"time": 1_700_000_000_123_456_789}]], pa.list_(pa.struct([("time", pa.timestamp("ns"))])))
    pq.write_table(pa.table({"steps": [steps], "events": events}), tmp_path / "a.parquet")
    with (tmp_path / "b.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["trace_id", "steps"], ["b", json.dumps(steps)]])
    traces, problems = read(tmp_path)
    found = [[(call.args, call.succeeded) for call in trace.calls] for trace in traces]
    assert found == [[({"x": 1}, True), ({"y": 1}, None)]] * 2 and not problems


def test_nothing_in_a_folder_is_skipped_in_silence(tmp_path):
    for folder in ("logs", "elsewhere"):
        (tmp_path / folder).mkdir()
    logs = tmp_path / "logs"
    write(tmp_path / "elsewhere", plain("linked"))
    (logs / "link").symlink_to(tmp_path / "elsewhere")
    (logs / "loop").symlink_to(logs)
    write(logs, lines([plain("a"), {"query": "Hi", "calls": []}, {"object": "list", "data": []}]), "a.jsonl")
    write(logs, "12:00 INFO " + lines([plain()]), "app.log")
    write(logs, json.dumps(plain("wide")).encode("utf-16"), "wide.txt")
    write(logs, "Notes on these logs", "notes.txt")
    traces, problems = read(logs)
    assert [trace.origin.id for trace in traces] == ["a", "linked", "wide"]
    assert [problem.file for problem in problems] == [str(logs / "a.jsonl"), str(logs / "app.log")]


def test_a_state_that_was_cut_short_is_not_the_answer():
    recorder = Recorder()
    with recorder.span("graph", AGENT | {"output.value": json.dumps({"messages": WHOLE})[:30]}):
        recorder.leaf("chat", chat([user("Hi")], says("Hello.")))
    assert recorder.trace().output == "Hello."


def test_a_structured_answer_with_content_capture_off_is_unknown():
    recorder = Recorder()
    made = [{"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "final_result"}]}]
    with recorder.span("agent", AGENT):
        recorder.leaf("chat", {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(made)})
    assert not recorder.trace().answers_known


def test_mcp_results_in_several_blocks(tmp_path):
    rows = types.CallToolResult(content=[types.TextContent(type="text", text=f'{{"a": {n}}}') for n in (1, 2)])
    logged = only(tmp_path, [*WHOLE[:2], WHOLE[2] | {"content": rows.model_dump_json()}])
    assert logged.calls[0].result == result_of(rows) == [{"a": 1}, {"a": 2}]
    why = types.EmbeddedResource(type="resource", resource=types.TextResourceContents(uri="a://b", text="It is locked"))
    with pytest.raises(ToolError, match="It is locked"):
        result_of(types.CallToolResult(content=[why], structured_content={"a": 1}, is_error=True))
