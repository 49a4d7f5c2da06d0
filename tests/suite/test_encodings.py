import json

import pytest

from roadtest import InputError
from tests.ingest.files import read

TASK = "id: t\r\ntask: |-\r\n  {}\r\n  ok\r\nexpected_tools: a\r\n"
CHINESE = ["你好", "退款", "请给订单 A123 退款", "請退款給我", "未配置评审模型"]
WESTERN = ["Müller möchte 5 € zurück", "Rückerstattung für Bestellung", "Où est ma commande ?", "café"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
SAVED = [
    *((words, encoding) for words in CHINESE[1:3] for encoding in UNICODE),
    *((words, "gbk") for words in CHINESE),
    *((words, "cp1252") for words in WESTERN),
    *((words, "utf-8") for words in ["👍👍 ★→ │", "a\u200bb", "encoding: cp1252 é", "魑魅魍魎"]),
]


@pytest.mark.parametrize(("words", "encoding"), SAVED)
def test_tasks_sheets_and_logs_read_alike(folder, words, encoding):
    assert folder.task(TASK.format(words).encode(encoding)).user_utterances == [f"{words}\nok"]
    for rows in (1, 60):
        sheet = "task_id,task,expected_tools\r\n" + "".join(f"{row},{words},refund\r\n" for row in range(rows))
        assert folder.load(sheet.encode(encoding), "t.csv").tasks[-1].user_utterances == [words]
    line = json.dumps({"steps": [], "output": words}, ensure_ascii=False) + "\n"
    traces, problems = read(folder.write("log.jsonl", (line * 3).encode(encoding)))
    assert ([trace.output for trace in traces], problems) == ([words] * 3, [])


@pytest.mark.parametrize("rows", [10, 80, 300])
def test_rare_characters_in_an_english_utf8_sheet(folder, rows):
    english = "".join(f"{row},hello there,refund\n" for row in range(rows))
    suite = folder.load(f"task_id,task,expected_tools\n{english}x,請退款給我,refund\n".encode(), "t.csv")
    assert (suite.tasks[-1].user_utterances, suite.warnings) == (["請退款給我"], ())


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (TASK.format("café").encode("cp1252"), "read as Windows-1252, as in 'café'"),
        (TASK.format("返金してください").encode("euc_jp"), "read as GBK, as in '手垛してください'"),
        (TASK.format("返金してください").encode("euc_jp"), "or EUC-JP, as in '返金してください'"),
    ],
)
def test_a_guess_is_shown(folder, data, shown):
    (warning,) = folder.load(data).warnings
    assert shown in warning.message


@pytest.mark.parametrize(
    ("words", "encoding"), [("請退款給我", "Big5"), ("我要取消訂單", "Big5"), ("明日の東京行きの便を変更", "EUC-JP")]
)
def test_a_file_that_reads_better_in_another_encoding_is_refused(folder, words, encoding):
    line = json.dumps({"steps": [], "output": words}, ensure_ascii=False)
    with pytest.raises(InputError, match=f"{encoding}, as in '{words}"):
        folder.load(TASK.format(words).encode(encoding))
    with pytest.raises(InputError, match=f"{encoding}, as in '{words}"):
        read(folder.write("log.jsonl", line.encode(encoding)))


def test_a_guess_is_shown_for_a_log(folder, caplog):
    read(folder.write("log.jsonl", '{"steps": [], "output": "返金してください"}'.encode("euc_jp")))
    assert "log.jsonl: not UTF-8, so it was read as GBK" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_long_line_of_a_log_is_not_sampled_in_the_middle_of_a_character(folder, encoding, shift):
    words = "x" * shift + "请给订单退款" * 12_000
    text = json.dumps([{"steps": [], "task": "你好", "output": words}], ensure_ascii=False)
    (trace,), _ = read(folder.write("log.json", text.encode(encoding)))
    assert trace.output == words
