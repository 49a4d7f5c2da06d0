import io

import pytest
from openpyxl import Workbook

from roadtest import InputError
from tests.support.internals import read_sheet

HEADER = ["task_id", "task", "expected_tools"]


def saved(book):
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_sheets_as_excel_saves_them(folder, encoding, separator):
    rows = [
        ["Task", "", ""],
        [],
        ["Task ID", " TASK ", "expectedTools"],
        ["001", '"你好,\r\n退款;"', "a、b"],
        ["", "", ""],
        ['="002"', "hi", "a"],
    ]
    suite = folder.load("".join(separator.join(row) + "\r\n" for row in rows).encode(encoding), "t.csv")
    assert suite.places == {"001": "t.csv:4", "002": "t.csv:7"}
    assert suite.tasks[0].user_utterances == ["你好,\n退款;"]
    assert [check.written()["called"]["tool"] for check in suite.tasks[0].success_criteria] == ["a", "b"]


@pytest.mark.parametrize(
    ("column", "cell", "keys"),
    [
        ("weight", "1,5", {"weight": 1.5}),
        ("must_pass", "是", {"must_pass": True}),
        ("must_pass", "80%", {"must_pass": 0.8}),
        ("max_steps", "12.0", {"max_steps": 12}),
        ("tags", "['a', 1.10]", {"tags": ["a", "1.10"]}),
        ("intent", "[urgent] note: x #1", {"intent": "[urgent] note: x #1"}),
        ("budget.tokens", "500", {"budget": {"tokens": 500}}),
        ("setup.state", '{"a": 1}', {"setup": {"state": {"a": 1}}}),
        ("setup", "clock: 2026-01-05", {"setup": {"clock": "2026-01-05"}}),
        ("setup.clock", "2026/3/1 9:00", {"setup": {"clock": "2026-03-01T09:00"}}),
        ("metadata.risk", "high", {"metadata": {"risk": "high"}}),
        ("expected_output", "42", {"expected_output": "42"}),
        ("expected_output", "Status: paid", {"expected_output": "Status: paid"}),
        ("expected_output", "contains: [paid]", {"expected_output": {"contains": ["paid"]}}),
        ("expected_output", '{"contains": "paid"}', {"expected_output": {"contains": "paid"}}),
        ("rules", "- never: b\n  safety: bypass", {"rules": [{"never": "b", "safety": "bypass"}]}),
        (
            "rules",
            "1. 语气礼貌\n2. 步骤数 ≤ 7\nnever: b\nsafety: bypass",
            {"rules": ["语气礼貌", {"never": "b", "safety": "bypass"}], "max_steps": 7},
        ),
    ],
)
def test_a_cell_means_what_the_same_yaml_does(folder, column, cell, keys):
    judge = {"judge": {"model": "j"}}
    expected = folder.task({"id": "1", "task": "hi", "expected_tools": "a", **keys}, **judge)
    quoted = cell.replace('"', '""')
    assert folder.task(f'{",".join(HEADER)},{column}\n1,hi,a,"{quoted}"'.encode(), "t.csv", **judge) == expected


def test_phrasings_are_one_to_a_line(folder):
    task = folder.task(b'id,user_utterances,expected_tools\n1,"Hi, you\nHello",a', "t.csv")
    assert task.user_utterances == ["Hi, you", "Hello"]


def test_own_columns_are_kept_and_named(folder):
    suite = folder.load(",task_id,task,expected_tools,备注\n0,1,hi,a,新", "t.csv")
    assert suite.tasks[0].metadata == {"备注": "新"}
    assert "not checked: 备注" in suite.warnings[0].message


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("task_id,task,expected_tools,forbiden_tools\n1,hi,a,b", 1, "did you mean 'forbidden_tools'?"),
        ("task_id,task,expected_tools,Task\n1,hi,a,b", 1, "duplicate column"),
        ("task_id,task,expected_tools\n1,hi, you,a", 2, "has no header"),
        ('task_id,task,expected_tools\n1,"hi,a\n2,"you",a', 2, "opens a quote"),
        ("task_id,task,expected_tools\n1,hi,a\n2,,a", 3, "needs `user_utterances` (or `task`)"),
        ('task_id,task,expected_tools,max_steps\n1,hi,a,"1,200"', 2, '`max_steps` must be a whole number, not "1,200"'),
        ("task_id,task,expected_tools,max_steps\n1,hi,a,1.000", 2, '"1.000"'),
        ("task_id,task,expected_output\n1,hi,{contains: [a}", 2, "`expected_output`: not valid YAML"),
        ("task_id,task,expected_tools,budget.tokens\n1,hi,a,lots", 2, "`tokens` must be a whole number"),
        ("编号,问题\n1,hi", 1, "no header row"),
        ("task_id,task\n", 1, "no tasks"),
    ],
)
def test_mistakes_in_a_sheet(folder, text, line, words):
    (problem,) = folder.problems(text, "t.csv")
    assert problem.startswith(f"t.csv:{line}: ")
    assert words in problem


def test_a_workbook_reads_as_excel_shows_it(folder):
    book = workbook(["Title"], HEADER, [1, "a_x000D_\nb", "x"], [1.1, 199.0], [7, "c", "y"], [], [8, "d", "z"])
    sheet = book.active
    sheet.merge_cells("C3:C4")
    for cell, shown in {"A3": "000", "A4": "0.00", "A5": '"T-"000'}.items():
        sheet[cell].number_format = shown
    book.create_sheet("Notes").append(["Task"])
    for name in ("More", "Old"):
        book.create_sheet(name).append(HEADER)
        book[name].append([name, "e", "w"])
    book["Old"].sheet_state = "hidden"
    suite = folder.load(saved(book), "t.xlsx")
    assert [
        (each.id, *each.user_utterances, each.success_criteria[0].written()["called"]["tool"]) for each in suite.tasks
    ] == [
        ("001", "a\nb", "x"),
        ("1.10", "199", "x"),
        ("T-007", "c", "y"),
        ("8", "d", "z"),
        ("More", "e", "w"),
    ]
    assert (suite.places["8"], suite.places["More"]) == ("t.xlsx[Sheet]:7", "t.xlsx[More]:2")


@pytest.mark.parametrize(("cell", "words"), [("=A2", "no saved result"), ("#NAME?", "holds the error")])
def test_a_cell_without_a_value_is_not_blank(folder, cell, words):
    (problem,) = folder.problems(saved(workbook(HEADER, [1, "hi", cell])), "t.xlsx")
    assert problem.startswith("t.xlsx:2: ") and words in problem


@pytest.mark.parametrize("data", [b"PK\x03\x04broken", b"\xd0\xcf\x11\xe0old"])
def test_a_workbook_that_cannot_be_read(folder, data):
    assert "save it" in folder.problems(data, "t.xlsx")[0]


def test_label_files(folder):
    rows = read_sheet(folder.write("l.csv", "Labels\nItem;HUMAN;Who\n01;pass;x\n02\n"), ["item", "human", "judge"])
    assert [(row.line, row.cells) for row in rows] == [
        (3, {"item": "01", "human": "pass", "Who": "x"}),
        (4, {"item": "02", "human": "", "Who": ""}),
    ]
    with pytest.raises(InputError, match=r"l\.csv:2: the cell 'x' has no header"):
        read_sheet(folder.write("l.csv", "item,human\n1,pass,x"), ["item", "human"])
