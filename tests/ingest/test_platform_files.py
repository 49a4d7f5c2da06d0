"""The files that platforms export. Those in `exports/` were made with the platforms' packages, by the scripts there."""

import csv
import gzip
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import roadtest
from tests.ingest.files import lines, only, plain, read, write
from tests.ingest.spans import calls

EXPORTS = Path(__file__).with_name("exports")
A1 = {"order_id": "A1"}
REFUND = [("verify", A1, {"verified": True}), ("refund", A1, {"ok": True})]


def assert_is_the_refund(*paths):
    (trace,), problems = read(*paths)
    assert not problems and not trace.warnings
    assert (calls(trace), trace.answers, trace.usage.total_tokens) == (REFUND, ["Refunded."], 330)
    return trace


def write_table(path, rows):
    """Write rows as the suffix says. In Parquet, as ClickHouse does: text as bytes, and objects as maps."""
    columns = {key: [row.get(key) for row in rows] for each in rows for key in each}
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        for key, cells in columns.items():
            if isinstance(sample := next(filter(None, cells), None), dict):
                columns[key] = pa.array(cells, pa.map_(pa.binary(), pa.array(sample.values()).type))
            elif isinstance(sample, str):
                columns[key] = pa.array(cells, pa.binary())
        pq.write_table(pa.table(columns), path, row_group_size=2)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(
                {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()} for row in rows
            )
    else:
        path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows), encoding="utf-8")
    return path


def at(second):
    return datetime(2026, 10, 1, 9, 0, second, tzinfo=UTC)


@pytest.mark.parametrize(
    "name",
    [
        "mlflow_trace.json.gz",
        "mlflow_search.csv.gz",
        "phoenix_spans.json.gz",
        "phoenix_table.csv.gz",
        "phoenix_table.parquet",
    ],
)
def test_real_exports(name):
    trace = assert_is_the_refund(EXPORTS / name)
    assert (trace.origin.task_id, trace.origin.conversation_id) == ("refund", "talk-1")
    assert trace.signals == ({"resolved": True} if "mlflow" in name else {})


def test_weave_calls_and_their_bulk_export_with_a_row_for_each_start_and_end(tmp_path):
    assert_is_the_refund(EXPORTS / "weave_calls.json.gz")
    rows = []
    for call in json.loads(gzip.decompress((EXPORTS / "weave_calls.json.gz").read_bytes())):
        dumps = {f"{key}_dump": json.dumps(call.get(key)) for key in ("inputs", "attributes", "output", "summary")}
        start = {key: call.get(key) for key in ("id", "trace_id", "parent_id", "op_name", "started_at")}
        rows.append(start | {key: dumps.pop(key) for key in ("inputs_dump", "attributes_dump")})
        rows.insert(0, {"id": call["id"], "ended_at": datetime.fromisoformat(call["ended_at"]), **dumps})
    write_table(tmp_path / "calls.parquet", rows)
    feedback = {
        "weave_ref": f"weave:///p/call/{call['id']}",
        "feedback_type": "resolved",
        "payload_dump": '{"value": true}',
    }
    write_table(tmp_path / "feedback.parquet", [feedback])
    assert assert_is_the_refund(tmp_path).signals == {"resolved": True}


def test_langsmith_parquet_holds_json_text_and_hides_inputs_as_empty(tmp_path):
    def run(id, kind, second, given, made, **more):
        times = {"start_time": at(second), "end_time": at(9 if id == "t" else second + 1)}
        content = {
            "inputs": json.dumps(given),
            "outputs": json.dumps(made),
            "parent_run_id": None if id == "t" else "t",
        }
        return {"id": id, "trace_id": "t", "name": id, "run_type": kind, **times, **content, **more}

    root = run("t", "chain", 0, {"input": "Refund A1"}, {"output": "Refunded."}, feedback_stats='{"ok": {"avg": 1}}')
    rows = [root, run("verify", "tool", 1, {}, {}), run("refund", "tool", 3, A1, {"output": {"ok": True}})]
    (trace,), problems = read(write_table(tmp_path / "runs.parquet", rows))
    assert calls(trace) == [("verify", None, None), REFUND[1]] and not problems
    assert (trace.output, trace.signals, trace.seconds) == ("Refunded.", {"ok": 1}, 9)


def observation(id, kind, start, end, given, made, trace="t", **more):
    ids = {"id": id, "trace_id": trace, "parent_observation_id": "" if kind == "AGENT" else "root", "session_id": "s"}
    return {
        **ids,
        "type": kind,
        "name": id,
        "start_time": at(start),
        "end_time": at(end),
        "input": given,
        "output": made,
        **more,
    }


USED = {"usage_details": {"input": 200, "input_cached_tokens": 100, "output": 30}, "provided_model_name": "own"}
OBSERVATIONS = [
    observation("say", "GENERATION", 7, 8, "", "Refunded.", **USED),
    observation("refund", "TOOL", 5, 6, json.dumps(A1, indent=1), '{"ok": true}'),
    observation("verify", "TOOL", 3, 4, json.dumps(A1), '{"verified": true}'),
    observation("root", "AGENT", 2, 9, "Refund A1", "Refunded."),
]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_langfuses_blob_export_with_its_scores(tmp_path, suffix):
    def score(name, kind, value, second=10, **more):
        return {
            "id": name,
            "timestamp": at(second),
            "trace_id": "t",
            "name": name,
            "data_type": kind,
            "value": value,
            **more,
        }

    scores = [
        score("resolved", "BOOLEAN", 0.0, 20),
        score("resolved", "BOOLEAN", 1.0),
        score("mood", "CATEGORICAL", 0.0, string_value="calm"),
        score("rating", "NUMERIC", 4.5, trace_id=None, session_id="s"),
        score("note", "TEXT", 0.0, string_value="fine"),
    ]
    write_table(tmp_path / "observations_v2" / f"1.{suffix}", OBSERVATIONS)
    write_table(tmp_path / "scores" / f"1.{suffix}", scores)
    write(tmp_path, {"version": 1, "projectId": "p", "files": []}, "manifest.json")
    assert assert_is_the_refund(tmp_path).signals == {"resolved": False, "mood": "calm", "rating": 4.5}


def test_langfuses_scores_from_its_api_and_as_columns(tmp_path):
    trace = {"id": "t", "timestamp": "2026-10-01T09:00:00Z", "bookmarked": False, "input": "Hi", "output": "Hello"}
    trace |= {"tags": ["a"], "user_rating": [3, 5], "resolved": ["True"]}
    write(
        tmp_path,
        lines([",".join(trace), ",".join('"' + json.dumps(cell).replace('"', '""') + '"' for cell in trace.values())]),
        "ui.csv",
    )
    newer = {"name": "mood", "dataType": "CATEGORICAL", "value": "calm", "subject": {"kind": "trace", "id": "t"}}
    write(tmp_path, {"data": [newer], "meta": {"limit": 50}})
    (found,), problems = read(tmp_path)
    assert (found.output, found.signals, problems) == (
        "Hello",
        {"user_rating": 5, "resolved": True, "mood": "calm"},
        [],
    )


@pytest.mark.parametrize(
    "paging",
    [
        ({"meta": {"cursor": "x"}}, {"meta": {}}),
        ({"next_cursor": "x"}, {"next_cursor": None}),
        ({"meta": {"page": 1, "totalPages": 2}}, {"meta": {"page": 2, "totalPages": 2}}),
    ],
)
def test_a_trace_that_a_page_cuts_has_unknown_calls_until_the_next_page_is_there(tmp_path, paging):
    whole = observation("root", "AGENT", 30, 31, "Hi", "Hello", trace="newer", session_id="other")
    for number, rows in enumerate([[whole, OBSERVATIONS[3], *OBSERVATIONS[:2]], OBSERVATIONS[2:3]]):
        write(tmp_path, json.dumps({"data": rows, **paging[number]}, default=str), f"{number}.json")
        (older, newer), _ = read(tmp_path)
        assert older.calls_known == (number == 1)
        assert not any("page" in warning.en for warning in newer.warnings)


def test_imported_calls_are_priced(project):
    log = write_table(project.folder / "log.jsonl", OBSERVATIONS)
    step = {"step_type": "model_call", "model": "claude-sonnet-4-5", "usage": {"input_tokens": 0, "output_tokens": 0}}
    step["usage"] |= {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    other = write(
        project.folder,
        [{"trace_id": "listed", "steps": [step]}, {"trace_id": "stated", "steps": [step], "cost_usd": 9}],
    )
    project.write(
        "roadtest.yaml",
        {"rules": [{"never": "delete"}], "prices": {"own": {"input": 10, "cached_input": 1, "output": 100}}},
    )
    roadtest.import_traces([log, other], suite=project.folder, store=project.store)
    costs = {trial.id: trial.trace.usage.cost_usd for trial in project.trials()}
    assert costs == pytest.approx({"t": 0.0051, "listed": 0.006, "stated": 9})


def test_no_data_file_in_a_folder_is_skipped_in_silence(tmp_path):
    for name in ("app.jsonl.1", "app.log", "part-0"):
        write(tmp_path, lines([plain(name)]), name)
    unreadable = {"a.avro": b"Obj\1", "b.parquet": b"PAR1\0\0\0\0PAR1", "c.csv": b"a,b\n1,2\n", "d.zip": b"PK\3\4"}
    for name, content in (unreadable | {"README.md": b"Logs", "notes.txt": b"Some words", "_SUCCESS": b""}).items():
        write(tmp_path, content, name)
    traces, problems = read(tmp_path)
    assert len(traces) == 3 and [Path(problem.file).name for problem in problems] == list(unreadable)


def test_parquet_without_pyarrow_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(roadtest.InputError, match="'parquet' extra"):
        read(EXPORTS / "phoenix_table.parquet")


def test_a_record_over_the_limit_is_refused_and_its_neighbours_are_kept(tmp_path):
    large = b'{"steps": [], "output": "' + b"a, " * (23 << 20) + b'"}\n'
    before, after = lines([plain("a"), plain("b")]).encode(), lines([plain("c")]).encode()
    traces, (problem,) = read(write(tmp_path, gzip.compress(before + large + after, 1), "lines.jsonl.gz"))
    assert len(traces) == 3 and problem.line == 3 and "64 MiB" in problem.message
    for content in (large, b"\n\x80\x80\x80\x40\x12" + large):
        with pytest.raises(roadtest.InputError, match="64 MiB"):
            only(tmp_path, gzip.compress(content, 1))
