import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import roadtest
from tests.review.runs import imported, queue_for, queue_of, trial
from tests.support.internals import Imported, Queue, Store, escaped, read_labels, rename, unescaped, write_labels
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
    "1e5",
    "TRUE",
    "_x0041_",
    "\t标签\u3000😀",
]


@given(st.text(st.characters() | st.sampled_from("'\"= \r\n\t@"), max_size=8))
def test_any_text_comes_back_and_is_no_formula(text):
    assert unescaped(escaped(text).strip()) == text and escaped(text)[:1] not in tuple("=+-@\t\r")


def test_labels_go_out_and_come_back_unchanged(store, tmp_path):
    queue = queue_of(store, [trial(id) for id in ODD])
    for text in ODD:
        queue_for(queue, " ".join(text.split())).answer(text, Answer("fail", "policy", text))
    write_labels(out := io.StringIO(), queue)
    assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(io.StringIO(out.getvalue())) for cell in row)
    (file := tmp_path / "labels.csv").write_text(out.getvalue(), encoding="utf-8")
    assert read_labels(file, queue) == Imported(0, 0, len(ODD), 0)
    with Store(tmp_path / "other.db") as other:
        twin = queue_of(other, [trial(id) for id in ODD], id=queue.run.id)
        assert read_labels(file, twin).added == len(ODD)
        assert twin.labels.all() == queue.labels.all()


def test_text_that_a_spreadsheet_would_convert_is_marked_as_text():
    numbers = ["007", "1e5", "1/2", "50%", "(5)", "¥1,000", "1.10", "1234567890123456789"]
    dates = ["2026-01-05", "12:30", "3 PM", "Sept 2", "MAR1", "1月5日", "2026-01-05T09:00:00Z"]
    for text in [*numbers, *dates, "TRUE", "#N/A"]:
        assert (escaped(text), unescaped(f"'{text}"), unescaped(text)) == (f"'{text}", text, text)


def test_ordinary_text_is_left_as_it_is():
    for text in ("7", "t0", "a.0.0", "refund.0.1", "market.0.0", "e2e.0.0", "call 2 is wrong", "第 2 步\n错了"):
        assert escaped(text) == text


def test_an_old_download_undoes_nothing_and_its_edits_follow_a_rename(store, tmp_path):
    queue = queue_for(queue_of(store, [trial(n) for n in range(4)]), "", "browser1")
    file = tmp_path / "labels.csv"

    def download():
        with file.open("w", encoding="utf-8") as out:
            write_labels(out, queue)
        return file.read_text(encoding="utf-8")

    download()
    assert read_labels(file, queue) == Imported(0, 0, 0, 0)
    for id in "0123":
        queue.answer(id, Answer("pass", note=f"note {id}"))
    original = download()
    rename(store, "browser1", "Ann")
    ann = queue_for(queue, "Ann", "browser1")
    ann.answer("0", Answer("fail"), blind=False)
    ann.labels.delete("1", "Ann", "Ann")
    assert read_labels(file, queue_for(queue, "Bob")) == Imported(0, 0, 2, 0, outdated=2)

    file.write_text(original.replace("note 2", "edited"), encoding="utf-8")
    assert read_labels(file, queue_for(queue, "Bob")).changed == 1
    change = queue.labels.history("2")[0]
    assert (change.action, change.actor, change.note) == ("import", "Bob", "edited")
    file.write_text(original, encoding="utf-8")
    assert read_labels(file, ann).changed == 1  # an import can be undone by another
    rename(store, "browser1", "Ann Lee")
    assert {(each.trial, each.reviewer, each.note) for each in queue.labels.all()} == {
        ("0", "Ann Lee", ""),
        ("2", "Ann Lee", "note 2"),
        ("3", "Ann Lee", "note 3"),
    }


def test_a_sheet_as_excel_saves_it(store, tmp_path):
    queue = queue_for(queue_of(store, [trial(n) for n in range(4)]), "李")
    before = queue.answer("0", Answer("pass", "tool", "kept"), blind=False)
    rows = "标注表\r\n\r\nTrial;Verdict;Human;Part\r\n0;pass;不通过;\r\n"
    rows += "1;fail_result;TRUE;random\r\n2;pass;不确定;random\r\n3;pass;;\r\n"
    (file := tmp_path / "labels.csv").write_bytes(rows.encode("gbk"))
    assert read_labels(file, queue) == Imported(2, 1, 0, 1)
    labels = {each.trial: each for each in queue.labels.all()}
    assert labels["0"] == replace(before, verdict="fail", labelled_at=labels["0"].labelled_at)
    assert [labels[id].verdict for id in "12"] == ["pass", "unsure"]
    assert all(
        (labels[id].part == "random") == (part == "random") for id, part in queue.sample.parts(["1", "2"]).items()
    )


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


def downloaded(queue, file):
    with file.open("w", encoding="utf-8") as out:
        write_labels(out, queue)
    return file


def test_labels_and_settlements_move_with_an_export(project, store):
    imported(project, "r", ["Hi."] * 30)
    queue = Queue(store, store.find("r")).draw_more(7)
    drawn = queue.waiting(10)
    for name, verdict in (("Ann", "pass"), ("Bob", "fail"), ("Cy", "fail")):
        for id in drawn:
            queue_for(queue, name).answer(id, Answer(verdict))
    queue_for(queue, "Ann").settle(drawn[0], Answer("pass", note="007"))
    file, other = downloaded(queue, project.folder / "labels.csv"), project.folder / "other.db"
    assert read_labels(file, queue) == Imported(0, 0, 31, 0)
    roadtest.import_traces(project.folder / project.write("r.jsonl", project.cli("export", "r").stdout), store=other)
    with Store(other) as opened:
        moved = Queue(opened, opened.find("latest"))
        assert read_labels(file, moved).added == 31
        assert (moved.labels.all(), moved.labels.settlements()) == (queue.labels.all(), queue.labels.settlements())
    for each in (project.store, other):
        result = roadtest.calibrate(store=each)
        assert (result.n, result.figures["agreement"].value) == (10, 0.1)

    header, *rows = file.read_text(encoding="utf-8").splitlines()
    sheet = project.write("judged.csv", "\n".join([f"{header},judge", *(f"{row},pass" for row in rows)]))
    assert roadtest.calibrate(project.folder / sheet).figures["agreement"].value == 0.1
    queue.labels.reopen(drawn[0], "Bob")
    assert (read_labels(file, queue).outdated, queue.labels.settlements()) == (1, {})


def test_a_name_in_another_case_is_no_second_vote(store, tmp_path):
    queue = queue_for(queue_of(store, [trial(0), trial(1)]), "Zoë", "browser1")
    queue.answer("0", Answer("pass"))
    (file := tmp_path / "labels.csv").write_text("item,human,reviewer\n0,fail,ZOE\u0308\n1,fail,\n", encoding="utf-8")
    assert read_labels(file, queue_for(queue, "zoë")) == Imported(1, 1, 0, 0)
    assert [each.reviewer for each in queue.labels.all()] == ["Zoë"] * 2


def test_a_download_imports_after_its_trial_has_joined_another(store, tmp_path):
    queue = queue_for(queue_of(store, [trial(0)]), "Ann")
    queue.labels.save([Answer("pass").label("gone", queue.reviewer, "random", None)], "Ann")
    assert read_labels(downloaded(queue, tmp_path / "labels.csv"), queue) == Imported(0, 0, 1, 0)


def test_a_spreadsheet_may_drop_the_mark_of_text():
    for text in (" padded ", "tab\there", "007", '" padded "', '"quoted"'):
        assert unescaped(escaped(text).removeprefix("'")) == text


def test_a_sheet_that_a_spreadsheet_damaged_changes_only_what_was_edited(store, tmp_path):
    queue = queue_for(queue_of(store, [trial(n) for n in range(4)]), "李雷", "browser1")
    for id, note in zip("0123", ["café 退了两次?", "007", "old", "两次"], strict=True):
        queue.answer(id, Answer("pass", note=note))
    file = downloaded(queue, tmp_path / "labels.csv")
    queue.answer("2", Answer("pass", note="newer"), blind=False)
    saved = file.read_text(encoding="utf-8-sig").replace("'007", "7").replace('"2","pass"', '"2","fail"')
    file.write_text(saved.replace('两次"', 'why?"').encode("cp1252", "replace").decode("cp1252"), encoding="utf-8")
    assert read_labels(file, queue_for(queue, "Bob")) == Imported(0, 2, 2, 0)
    assert sorted((each.trial, each.reviewer, each.verdict, each.note) for each in queue.labels.all()) == [
        ("0", "李雷", "pass", "café 退了两次?"),
        ("1", "李雷", "pass", "007"),
        ("2", "李雷", "fail", "newer"),
        ("3", "李雷", "pass", "why?"),
    ]


def test_a_settlement_is_not_overwritten_from_an_older_page(store):
    ann = queue_for(queue_of(store, [trial(0)]), "Ann")
    bob = queue_for(ann, "Bob")
    ann.answer("0", Answer("pass"))
    bob.answer("0", Answer("fail"))
    ann.settle("0", Answer("pass"))
    with pytest.raises(roadtest.InputError, match="Ann has settled this"):
        bob.settle("0", Answer("fail"))
