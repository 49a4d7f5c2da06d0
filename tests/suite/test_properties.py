import csv
import io
import json

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from roadtest import InputError
from tests.support.internals import ProblemLog, Task, dump_tasks, parse, read_sheet, same

seeded = settings(
    max_examples=120, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

ODD = [
    "NO",
    "001",
    "1.10",
    "1e3",
    "~",
    "",
    "null",
    "<<",
    "=",
    "- a",
    "a: b",
    " #1",
    "//",
    "/*",
    ",]",
    "\n",
    "\r",
    " ",
    "\t",
]
ODD += ["退款", "😀", "\x85", "\u2028", "\ufeff", "'", '"', "\\", "?", "---", "*a", "!", "{", ",", "\x00", "-.5"]
texts = st.text(max_size=8) | st.lists(st.sampled_from(ODD), max_size=4).map("".join)
atoms = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(
    atoms, lambda each: st.lists(each, max_size=3) | st.dictionaries(texts, each, max_size=3), max_leaves=8
)

SAMPLE = {
    "id": "t",
    "user_utterances": ["订单 A1 不要了"],
    "user": {"replies": [{"when": "是否", "say": "yes"}]},
    "setup": {"state": {"orders": {}}, "faults": [{"tool": "refund", "call": 1, "returns": None}]},
    "forbidden_tools": ["get_order"],
    "success_criteria": [{"state": {"orders.A1.status": "refunded"}}, {"same_state_as": "reference"}],
    "rules": [
        {"order": {"first": {"tool": "get_order", "args": {"order_id": "A1"}}, "then": "refund"}, "safety": "bypass"},
        {"any_of": [{"not": {"called": "refund"}}, {"judge": "It is polite."}]},
    ],
    "reference": {"calls": [{"tool": "refund", "args": {"amount": 199}}]},
    "must_pass": 0.5,
}
SHORT = {
    "task_id": "s",
    "task": "hi",
    "expected_tools": ["refund"],
    "expected_output": "x",
    "rules": ["at most 3 steps"],
}
SUITE = {"world": "store:world", "judge": {"model": "j"}}


def spots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from spots(value[key])


def load_or_locate(folder, *args, **suite):
    try:
        assert folder.load(*args, **suite).tasks
    except InputError as error:
        assert error.problems and all(problem.file for problem in error.problems)


def test_written_tasks_are_readable(folder):
    task = Task.model_validate(SAMPLE)
    text = dump_tasks([task], comment="From trial 7\nReview it")
    assert text.startswith("# From trial 7\n# Review it\nid: t\n")
    assert all(part in text for part in ("订单 A1 不要了", "then: refund", "same_state_as: reference", "judge: It is"))
    assert folder.task(text.encode(), **SUITE) == task


@seeded
@given(st.lists(st.tuples(texts, values), min_size=1, max_size=2), texts)
@example([("a\n\n\n b", {"x" * 200: [1e20, 1e-7, "a\nb"]}), ("", "a\n\nb")], "")
def test_written_tasks_load_back_equal(folder, contents, comment):
    tasks = [
        Task(id=str(n), intent=text, user_utterances=[text], forbidden_tools=["a"], metadata={text: value})
        for n, (text, value) in enumerate(contents)
    ]
    loaded = folder.load(dump_tasks(tasks, comment).encode()).tasks
    assert same([task.written() for task in loaded], [task.written() for task in tasks])


@seeded
@given(st.dictionaries(texts, values, max_size=4), st.booleans())
def test_json_reads_as_the_standard_library_does_and_knows_its_lines(value, escaped):
    text = "// note\n" + json.dumps(value, indent=1, ensure_ascii=escaped)
    ((read, place),) = parse(text, "f", ProblemLog())
    assert same(read, value)
    for key in value:
        assert text.split("\n")[place.at(key).node.line - 1].startswith(f" {json.dumps(key, ensure_ascii=escaped)}:")


@seeded
@given(st.data())
def test_any_value_in_any_place_loads_or_is_located(folder, data):
    tasks = json.loads(json.dumps([SAMPLE, SHORT]))
    suite = {"judge": {"model": "j"}, "agents": {"a": {"python": "m:f"}}, "rules": [{"never": "refund"}]}
    suite["gates"] = {"thresholds": [{"metric": "pass_rate", "min": 1}]}
    for holder, key in data.draw(st.lists(st.sampled_from([*spots(tasks), *spots(suite)]), min_size=1, max_size=3)):
        holder[key] = data.draw(values)
    load_or_locate(folder, tasks, world="store:world", **suite)


@seeded
@given(st.data(), st.sampled_from(["t.yaml", "t.json", "t.csv"]))
def test_a_damaged_file_loads_or_is_located(folder, data, name):
    whole = {
        "t.yaml": dump_tasks([Task.model_validate(SAMPLE)]),
        "t.json": json.dumps([SAMPLE, SHORT], indent=1),
        "t.csv": 'id,task,rules,setup,weight\n1,"你好, x","never: refund\n步骤数 ≤ 3",{clock: 2026-01-05},2\n',
    }[name].encode()
    start = data.draw(st.integers(0, len(whole)))
    patch = data.draw(st.binary(max_size=3) | texts.map(str.encode))
    load_or_locate(folder, whole[:start] + patch + whole[start + data.draw(st.integers(0, 9)) :], name, **SUITE)


cells = texts.filter(lambda text: text == text.strip() and not set(text) & set("\r\x00\ufeff\u200b=\x1a"))


@seeded
@given(st.lists(st.tuples(cells, cells), max_size=4), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-16"]))
def test_sheets_read_back_what_a_csv_writer_wrote(folder, pairs, separator, encoding):
    rows = [[str(n), *pair] for n, pair in enumerate(pairs)]
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([["Item", "Human", "Judge"], *rows])
    read = read_sheet(folder.write("l.csv", stream.getvalue().encode(encoding)), ["item", "human", "judge"])
    assert [list(row.cells.values()) for row in read] == rows
