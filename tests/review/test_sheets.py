import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import roadtest
from tests.review.runs import queue_of, trial
from tests.support.internals import Imported, Store, escaped, read_labels, unescaped, write_labels
from tests.support.internals import QueueAnswer as Answer

ODD = [
    "=1+1",
    '="001"',
    "'=x",
    "'",
    '\'"a"',
    "@a",
    "-",
    " padded ",
    "a\rb",
    "a\nb",
    "\0\ud800",
    "甲，乙",
    '"a","b"',
    "001",
]


@given(st.text(st.characters() | st.sampled_from("'\"= \r\n\t@"), max_size=8))
def test_any_text_comes_back_and_is_no_formula(text):
    assert unescaped(escaped(text).strip()) == text and escaped(text)[:1] not in tuple("=+-@\t\r")


def test_labels_go_out_and_come_back_unchanged(store, tmp_path):
    queue = queue_of(store, [trial(id) for id in ODD])
    for text in ODD:
        queue.answer(text, Answer("fail", "policy", text, text))
    write_labels(out := io.StringIO(), queue)
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(out.getvalue())) for cell in row)
    (file := tmp_path / "labels.csv").write_text(out.getvalue(), encoding="utf-8")
    assert read_labels(file, queue) == Imported(0, 0, len(ODD), 0)
    with Store(tmp_path / "other.db") as other:
        twin = queue_of(other, [trial(id) for id in ODD], id=queue.run.id)
        assert read_labels(file, twin).added == len(ODD)
        assert twin.labels.all() == queue.labels.all()


def test_a_sheet_as_excel_saves_it(store, tmp_path):
    queue = queue_of(store, [trial(n) for n in range(4)])
    before = queue.answer("0", Answer("pass", "tool", "kept", "李"), blind=False)
    rows = "标注表\r\n\r\nTrial;Verdict;Human;Part\r\n0;pass;不通过;\r\n"
    rows += "1;fail_result;TRUE;random\r\n2;pass;不确定;random\r\n3;pass;;\r\n"
    (file := tmp_path / "labels.csv").write_bytes(rows.encode("gbk"))
    assert read_labels(file, queue, "李") == Imported(2, 1, 0, 1)
    labels = {each.trial: each for each in queue.labels.all()}
    assert labels["0"] == replace(before, verdict="fail", part="imported", labelled_at=labels["0"].labelled_at)
    assert [labels[id].verdict for id in "12"] == ["pass", "unsure"]
    assert all((labels[id].part == "random") == (part == "random") for id, part in queue.parts(["1", "2"]).items())


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("9,pass,,", "has no trial '9'"),
        ("1,pas,,", "did you mean 'pass'"),
        ("1,,tool,", "must be pass, fail or unsure"),
        ("1,pass,tools,", "did you mean 'tool'"),
        ("0,fail,,", "duplicate item '0'"),
        ("1,pass,,another", "is for run another"),
    ],
)
def test_one_bad_row_stores_nothing(store, tmp_path, row, cause):
    queue = queue_of(store, [trial(0), trial(1)])
    (file := tmp_path / "labels.csv").write_text(f"item,human,layer,run\n0,pass,,\n{row}\n", encoding="utf-8")
    with pytest.raises(roadtest.InputError, match=f"labels.csv:3: .*{cause}"):
        read_labels(file, queue)
    assert queue.labels.all() == []
