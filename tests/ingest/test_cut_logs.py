"""Logs that lack a part: a stream's end, a file's last lines, a page or a span. The whole log must still be known."""

import base64
import gzip
import json
from itertools import pairwise

import anthropic
import openai
import pytest

import roadtest
from tests.ingest.files import lines, only, read, write
from tests.ingest.samples import ATIF
from tests.ingest.spans import AGENT, TURNS, Recorder, booking, chat, execute, play
from tests.ingest.test_platform_files import EXPORTS, OBSERVATIONS, observation, write_table
from tests.support.internals import traces_from_spans
from tests.support.model_server import ModelServer

ASK = {"role": "user", "content": "Refund A1"}


def test_a_stream_with_no_finish_reason_is_no_answer(tmp_path):
    """Each list holds what could have been logged at each point of a real stream."""
    with ModelServer(lambda request: "Refunded in full.") as model:
        with openai.OpenAI(base_url=model.url, api_key="k").chat.completions.stream(model="m", messages=[ASK]) as reply:
            seen = [(each.chunk.to_dict(), each.snapshot.to_dict()) for each in reply if each.type == "chunk"]
        client = anthropic.Anthropic(base_url=model.origin, api_key="k")
        with client.messages.stream(model="m", messages=[ASK], max_tokens=99) as reply:
            messages = [reply.current_message_snapshot.model_dump(mode="json") for _ in reply]
    chunks = [[chunk for chunk, _ in seen[:count]] for count in range(1, len(seen) + 1)]
    words = [{"candidates": [{"content": {"parts": [{"text": text}]}}]} for text in ("Refunded ", "in full.")]
    parts = [{"type": "AIMessageChunk", "content": text} for text in ("Refunded ", "in full.")]
    gemini = [words, [*words, {"candidates": [{"finishReason": "STOP"}]}]]
    langchain = [parts, [*parts, {"type": "AIMessageChunk", "content": "", "chunk_position": "last"}]]
    for logs in (chunks, [snapshot for _, snapshot in seen], messages, gemini, langchain):
        traces = [only(tmp_path, {"messages": [ASK], "response": log}) for log in logs]
        assert (traces[-1].output, traces[-1].ending) == ("Refunded in full.", "answered")
        cut = [trace for trace in traces if trace.ending == "crashed"]
        assert cut[-1].answers == ["Refunded in full."] and cut == traces[: len(cut)]
        assert all(trace.output is None and "no finish reason" in trace.error for trace in cut)


CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
MESSAGES = [ASK, {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c", "content": "ok"}]
STEPS = [{"step_type": "user_input", "content": "Hi"}, {"step_type": "tool_call", "tool": "refund", "output": "ok"}]


@pytest.mark.parametrize(
    "log",
    [
        [*MESSAGES, {"role": "assistant", "content": "Done."}],
        [*STEPS, {"step_type": "agent_output", "content": "Done."}],
    ],
)
def test_a_conversation_that_was_cut_between_lines_keeps_no_rule(project, log):
    project.write("roadtest.yaml", {"rules": [{"never": "delete"}]})
    for count in range(2, len(log) + 1):
        file = write(project.folder, lines(log[:count]), "log.jsonl")
        roadtest.import_traces(file, name=f"r{count}", suite=project.folder, store=project.store)
        assert project.trials()[0].checks[0].held == (True if count == len(log) else None)
    assert only(project.folder, log[:-1]).calls_known  # its bracket shows that an array is whole


def test_a_conversation_may_end_with_a_farewell_or_a_handoff(tmp_path):
    def is_whole(*last):
        return read(write(tmp_path, lines([*MESSAGES, *last]), "log.jsonl"))[0][0].calls_known

    done = {"role": "assistant", "content": "Done. Anything else?"}
    for said in ("No, thanks. Bye!", "That will do. ###STOP###", "没有了，谢谢"):
        assert is_whole(done, {"role": "user", "content": said})
        assert not is_whole({"role": "user", "content": said})
    for said in ("Thanks, now delete it", "Yes, thanks", "No"):
        assert not is_whole(done, {"role": "user", "content": said})
    handoff = {"role": "assistant", "tool_calls": [CALL | {"function": {"name": "transfer_to_human_agents"}}]}
    assert is_whole(handoff, MESSAGES[-1]) and not is_whole(handoff)


def test_a_closing_chunk_of_usage_ends_a_stream(tmp_path):
    word = {"object": "chat.completion.chunk", "choices": [{"delta": {"content": "Done."}}]}
    usage = word | {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    assert only(tmp_path, {"messages": [ASK], "response": [word, usage]}).output == "Done."


def test_spans_that_stop_at_a_call_with_no_outcome_lack_their_end():
    recorder = booking(turns=[*TURNS, [("c3", "delete", {}, "ok")]])
    *work, root = recorder.spans()
    assert not traces_from_spans([*work[:3], root])[0].calls_known
    assert traces_from_spans([*work[:3], *work[4:], root])[0].calls_known  # the later messages show that call
    assert traces_from_spans([*work[:4], root])[0].calls_known  # an agent may end with a tool


def test_a_root_that_counts_more_tokens_shows_lost_model_calls():
    for counted, known in ((5, True), (15, False)):
        recorder = Recorder()
        with recorder.span("invoke_agent", AGENT | {"gen_ai.usage.output_tokens": counted}):
            play(recorder)
        *work, root = recorder.spans()
        assert traces_from_spans([*work[:2], root])[0].calls_known == known


def test_a_skipped_number_shows_a_lost_step(tmp_path):
    recorder = Recorder()
    with recorder.span("LangGraph", AGENT):
        for step, tool in enumerate(["find", "delete", "book"], 1):
            with recorder.span("tools", {"metadata": {"langgraph_node": "tools", "langgraph_step": step}}):
                recorder.leaf(tool, execute(tool, tool, {}, "ok"))
    spans = recorder.spans()
    assert [traces_from_spans(each)[0].calls_known for each in (spans, spans[:2] + spans[4:])] == [True, False]
    for last, known in ((len(ATIF["steps"]), True), (99, False)):
        steps = [step | {"step_id": number} for number, step in enumerate(ATIF["steps"], 1)]
        steps[-1]["step_id"] = last
        assert only(tmp_path, ATIF | {"steps": steps}).calls_known == known


@pytest.mark.parametrize("name", ["mlflow_trace.json.gz", "weave_calls.json.gz"])
def test_a_platforms_count_shows_a_lost_span(tmp_path, name):
    export = json.loads(gzip.decompress((EXPORTS / name).read_bytes()))
    spans = export if isinstance(export, list) else export["data"]["spans"]
    for span in spans:  # with content capture off, no message shows a call
        span |= {"inputs": None, "output": None} if "op_name" in span else {}
        span["attributes"] = {key: value for key, value in span["attributes"].items() if not key.endswith("puts")}
    assert only(tmp_path, export).calls_known
    spans.remove(next(span for span in spans if "refund" in (span.get("name"), span["attributes"].get("lc_name"))))
    assert not only(tmp_path, export).calls_known


def known_from(folder, pages):
    """Whether the calls of the refund are known from these pages."""
    traces, problems = read(write(folder, lines(json.dumps(page, default=str) for page in pages), "pages.jsonl"))
    assert not problems
    return traces[0].calls_known


def test_a_missing_first_page_is_noticed(tmp_path):
    say, refund, verify, root = OBSERVATIONS
    think = observation("think", "GENERATION", 2, 3, "", "Let me see.")
    langfuse = [{"data": [say, refund], "meta": {"cursor": "x"}}, {"data": [verify, think, root], "meta": {}}]
    with_prev = [
        {"data": [say, refund], "cursors": {"next": "x", "prev": None}},
        {"data": [verify, root], "cursors": {"next": None, "prev": "y"}},
    ]
    for pages in (langfuse, with_prev):
        assert known_from(tmp_path, pages) and not known_from(tmp_path, pages[1:])


def test_any_missing_page_of_phoenix_is_noticed(tmp_path):
    recorder = Recorder()
    with recorder.span("agent", AGENT | {"output.value": "Done."}):
        for tool in ("find", "delete", "book"):
            recorder.leaf(tool, execute(tool, tool, {}, "ok"))
        recorder.leaf("chat", chat(None, None))
    spans = [json.loads(span.to_json()) for span in reversed(recorder.exporter.get_finished_spans())]
    for number, span in enumerate(spans):
        span["id"] = base64.b64encode(f"Span:{9 - number}".encode()).decode()
    parts = [spans[:1], spans[1:3], spans[3:4], spans[4:], [{"id": None}]]
    pages = [{"data": part, "next_cursor": after[0]["id"]} for part, after in pairwise(parts)]
    assert known_from(tmp_path, pages)
    assert not any(known_from(tmp_path, pages[:lost] + pages[lost + 1 :]) for lost in range(len(pages)))


@pytest.mark.parametrize("order", [("traces", "scores"), ("scores", "traces")])
def test_scores_reach_their_traces_from_another_import(project, order):
    def score(name, value, second, **about):
        return {
            "name": name,
            "data_type": "NUMERIC",
            "value": value,
            "timestamp": f"2026-10-01T10:00:0{second}Z",
            **about,
        }

    scores = [
        score("rating", 2, 2, trace_id="t"),
        score("rating", 5, 1, trace_id="t"),
        score("nps", 9, 1, session_id="s"),
    ]
    write_table(project.folder / "traces.jsonl", OBSERVATIONS)
    write_table(project.folder / "scores.jsonl", [*scores, score("other", 1, 1, trace_id="u")])
    for name in (*order, *order):
        roadtest.import_traces(project.folder / f"{name}.jsonl", name="prod", store=project.store, redact=True)
    assert [trial.trace.signals for trial in project.trials()] == [{"rating": 2, "nps": 9}]
    with pytest.raises(roadtest.InputError, match="--name"):
        roadtest.import_traces(project.folder / "scores.jsonl", store=project.store)
