import gzip
import json

import pytest

from roadtest import InputError
from tests.ingest.files import lines, only, plain, read, write
from tests.ingest.spans import BOOKING, booking, calls, raw_spans
from tests.support.internals import IMPORTERS, Registry, read_paths, scan

THREE = [plain(id, "book") for id in "abc"]
PRETTY = json.dumps(THREE, indent=2, ensure_ascii=False)


def ids(traces):
    return "".join(trace.origin.id for trace in traces)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(THREE),
        PRETTY,
        lines(THREE),
        lines(THREE).replace("\n", "\r\n"),
        "\n\n" + PRETTY,
        "[\n" + ",\n".join(map(json.dumps, THREE)) + "\n]",
        "// from staging\n" + lines(THREE),
        {"traces": THREE},
        "".join(json.dumps(each, indent=1) for each in THREE),
        gzip.compress(PRETTY.encode()),
        *(PRETTY.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gbk")),
        "// from staging\n" + PRETTY.replace('"a",', '"a", /* first */').replace("\n]", ",\n]"),
    ],
    ids=lambda content: "",
)
def test_any_layout_and_encoding_gives_the_same(tmp_path, content):
    traces, problems = read(write(tmp_path, content))
    assert (ids(traces), {trace.output for trace in traces}, problems) == ("abc", {"好了"}, [])


@pytest.mark.parametrize(
    "bad",
    [
        '{"steps": [',
        '{"steps": "many"}',
        "INFO started",
        '{"other": 1}',
        '{"steps": [{"step_type": "tool_call"}]}',
        "7",
        '{"steps": [], "success": "perhaps"}',
        '{"steps": [], "x": ' + "[" * 300 + "]" * 300 + "}",
        '{"a": "cut',
        "[INFO] ready",
    ],
    ids=lambda bad: bad[:30],
)
@pytest.mark.parametrize("line", [1, 2, 4])
def test_a_bad_line_is_reported_and_the_rest_are_kept(tmp_path, bad, line):
    path = write(tmp_path, lines([*THREE[: line - 1], bad, *THREE[line - 1 :]]))
    traces, (problem,) = read(path)
    assert (ids(traces), problem.file, problem.line) == ("abc", str(path), line)


def test_a_broken_array_is_read_up_to_the_mistake(tmp_path):
    traces, (problem,) = read(write(tmp_path, PRETTY.replace('"b",', '"b"')))
    assert (ids(traces), problem.line) == ("a", PRETTY[: PRETTY.index('"b"')].count("\n") + 2)
    assert problem.message.startswith("record 2: not JSON")
    assert problem.message.endswith("the rest of the file was not read")


@pytest.mark.parametrize("indent", [None, 1])
def test_a_large_document_reads_like_a_small_one(tmp_path, indent):
    result = [float("nan"), -float("inf"), 1.5, 10**30, 'say "NaN", then \\', "-Infinity"]
    records = [{"steps": [{"tool": "t", "output": result}], "task": "x, " * 20_000}] * 20
    traces, problems = read(write(tmp_path, json.dumps({"data": records}, indent=indent)))
    assert ([trace.calls[0].result for trace in traces], problems) == ([["NaN", "-Infinity", *result[2:]]] * 20, [])


def test_a_damaged_byte_is_reported(tmp_path):
    traces, (problem,) = read(write(tmp_path, lines(THREE).encode().replace(b'"b"', b'"\xff"')))
    assert (ids(traces), problem.line) == ("ac", 2)


@pytest.mark.parametrize("pack", [lambda data: data[:-30], lambda data: gzip.compress(data, 0)[:-40]])
def test_a_file_that_was_cut_short_keeps_its_whole_records(tmp_path, pack):
    traces, problems = read(write(tmp_path, pack(json.dumps(THREE).encode())))
    assert ids(traces) == "ab" and problems


@pytest.mark.parametrize(
    "content",
    ["hello", {"name": "package"}, b"\x89PNG\r\n\x1a\n\0\0", "[" * 100_000, b"\x1f\x8bnot gzip"],
    ids=lambda content: "",
)
def test_a_file_of_no_known_format_is_refused_before_anything_is_read(tmp_path, content):
    paths = [write(tmp_path, THREE), write(tmp_path, content, "odd.json")]
    with pytest.raises(InputError, match=r"odd\.json"):
        next(read_paths(paths))


def test_a_folder_is_searched_and_a_stranger_in_it_is_only_a_problem(tmp_path):
    (tmp_path / "day2").mkdir()
    write(tmp_path, THREE[0], "a.json")
    write(tmp_path, gzip.compress(lines(THREE[1:]).encode()), "day2/b.jsonl.gz")
    write(tmp_path, "notes", "README")
    write(tmp_path, {"name": "x"}, "package.json")
    traces, (problem,) = read(tmp_path, tmp_path / "a.json")
    assert (ids(traces), problem.file) == ("abc", str(tmp_path / "package.json"))
    assert ids(read(tmp_path / "a.*")[0]) == "a"
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "missing.json")


def test_identical_records_without_ids_are_distinct_and_keep_their_ids(tmp_path):
    first, again = (read(write(tmp_path, [plain()] * 3, name))[0] for name in ("a.json", "b.json"))
    assert len({trace.origin.id for trace in first}) == 3 and ids(first) == ids(again)


def test_what_python_logs_beyond_strict_json_is_kept(tmp_path):
    trace = only(
        tmp_path, '{"steps": [{"tool": "t", "output": [NaN, 1e999, 123456789012345678901234567890, "\\ud800"]}]}'
    )
    assert trace.calls[0].result == ["NaN", "1e999", 123456789012345678901234567890, "\ud800"]


def test_records_bigger_than_the_window_are_read_in_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "WINDOW", 64)
    recorder = booking(words="Book room 7" * 20_000)
    traces, problems = read(
        write(tmp_path, recorder.json()), write(tmp_path, {"data": [plain("a", task="x" * 10**5)], "page": 1}, "b.json")
    )
    assert ([calls(trace) for trace in traces], problems) == ([[], BOOKING], [])


def test_the_spans_of_a_trace_may_be_in_several_files_of_either_encoding(tmp_path):
    recorder = booking()
    spans = recorder.exporter.get_finished_spans()
    framed = b"".join(len(data).to_bytes(4) + data for data in (recorder.protobuf([span]) for span in spans[:2]))
    write(tmp_path, recorder.json(spans[4:]), "1.json")
    write(tmp_path, recorder.protobuf(spans[2:3]) + recorder.protobuf(spans[3:5]), "2.pb")
    write(tmp_path, gzip.compress(framed), "3.pb.gz")
    (trace,), problems = read(tmp_path)
    assert (trace.steps, problems) == (recorder.trace().steps, [])


def test_a_span_that_cannot_be_read_leaves_its_traces_calls_unknown(tmp_path):
    request = booking().json()
    raw_spans(request)[1]["startTimeUnixNano"] = "noon"
    (trace,), (problem,) = read(write(tmp_path, request))
    assert not trace.calls_known and "noon" in problem.message


def test_a_package_can_add_a_format(tmp_path, monkeypatch):
    (tmp_path / "acme-1.dist-info").mkdir()
    write(tmp_path, "Name: acme\nVersion: 1\n", "acme-1.dist-info/METADATA")
    write(tmp_path, "[roadtest.formats]\nacme = acme_format:convert\n", "acme-1.dist-info/entry_points.txt")
    write(
        tmp_path,
        "def convert(r):\n    return {'steps': [{'tool': r['did'].lower()}]} if 'did' in r else None\n",
        "acme_format.py",
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(IMPORTERS, "installed", Registry("format", IMPORTERS.group, {}).installed)
    traces, (problem,) = read(write(tmp_path, [{"did": "BOOK"}, {"did": 7}, THREE[0]]))
    assert [(trace.origin.format, trace.calls[0].tool) for trace in traces] == [("acme", "book"), ("plain", "book")]
    assert "'acme' failed" in problem.message
