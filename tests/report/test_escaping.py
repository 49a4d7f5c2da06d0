"""Users' text stays text in every view, wherever it came from: an id, an answer, a tag, a tool's name."""

import csv
import io
import json
import re
import shlex
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, strategies
from markdown_it import MarkdownIt
from rich.console import Console

from tests.report.samples import compared, printed, run_of, written
from tests.support.internals import (
    REPORT_FORMATS,
    code_block,
    code_span,
    comparison_page,
    history_page,
    one_line,
    print_page,
    prose,
    rank_reports,
    ranking_page,
    run_page,
    trial_command,
    trial_page,
)

AWKWARD = ["<b>x</b></script>", "=1+1", "a|b", "[red]", "[/red]:smile:", "`` ``` *x* \\", '"]]>{{ 7*7 }}']
UNPRINTABLE = "\x00\x1b[2J\r\ud800\u202e\x9b"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, sorted(name for name, _ in attrs)))

    def handle_data(self, data):
        self.text += data


def starting_with(text):
    return compared(lambda word: text + word)


def terminal(report, trials):
    views = [
        printed(run_page(report, full=True), width=500),
        printed(comparison_page(report.comparison), width=500),
        printed(history_page([report]), width=500),
        printed(ranking_page(rank_reports([report, report])), width=500),
    ]
    return views + [printed(trial_page(report.run, trial), width=500) for trial in (trials[5], trials[-1])]


@pytest.mark.parametrize("text", AWKWARD)
def test_html(text):
    page = Page(written("html", *starting_with(text)))
    assert page.tags == Page(written("html", *compared())).tags
    assert text + "Your refund is on its way." in page.text
    assert text + "refund_after_timeout.0.0" in page.text


@pytest.mark.parametrize("text", AWKWARD)
def test_markdown(text):
    page = Page(MARKDOWN.render(written("md", *starting_with(text))))
    assert page.tags == Page(MARKDOWN.render(written("md", *compared()))).tags
    assert text + "change_address\n" in page.text.replace("\u2060", "")  # a whole table cell


@pytest.mark.parametrize(
    "text", ["@octocat", "请@team/all", "#12", "https://a.example", "www.a.example", "li@a.example"]
)
def test_markdown_has_no_mention_or_link_outside_code(text):
    html = MARKDOWN.render(written("md", *starting_with(f"{text} ")))
    outside = re.sub(r"<code.*?</code>", "", html, flags=re.DOTALL)
    assert text not in outside
    assert text in outside.replace("\u2060", "")


@given(strategies.text("\\`*_[]()<>|~$&#!+-=.:/@ \n\tab1退"))
def test_any_text_survives_markdown(text):
    line = one_line(text)
    for source, tags in (
        (prose(text), ["p"]),
        (f"| h |\n| - |\n| {prose(text)} |", None),
        (code_span(text), ["p", "code"]),
    ):
        page = Page(MARKDOWN.render(source))
        assert page.text.replace("\u2060", "").strip().removeprefix("h").strip() == line
        assert not line or tags is None or [tag for tag, _ in page.tags] == tags
    assert [token.type for token in MARKDOWN.parse(code_block(text))] == ["fence"]


@pytest.mark.parametrize("text", [*AWKWARD, "+1", "-1", "@SUM(A1)", "\t=1", " =1", "＝1", '";=1,\n=2'])
def test_csv(text):
    rows = list(csv.DictReader(io.StringIO(written("csv", *starting_with(text)))))
    assert len(rows) == 20
    assert rows[0]["output"].removeprefix("'") == text + "Your refund is on its way."
    assert not [cell for row in rows for cell in row.values() if re.match(r"\s*[=+@＝-]", cell)]


@pytest.mark.parametrize("text", AWKWARD)
def test_terminal(text):
    for view in terminal(*starting_with(text)):
        assert any(text + word in view for word in ("hasty", "refund_after_timeout"))


@pytest.mark.parametrize("text", [*AWKWARD, "$(touch x) 'y'", "-x"])
def test_a_command_holds_the_id_as_one_word(text):
    run, trials = run_of(word=lambda word: text + word)
    assert shlex.split(trial_command(run, trials[0].id))[-4:] == ["--trial", trials[0].id, "--seed", "7"]


@pytest.mark.parametrize("format", REPORT_FORMATS.built_in)
def test_control_characters_and_lone_surrogates_are_never_written_raw(format):
    text = written(format, *starting_with(UNPRINTABLE))
    assert "ud800" in text.encode("utf-8").decode()
    assert not set(text) & set("\x00\x1b\r")


def test_nor_do_they_reach_the_terminal():
    for view in terminal(*starting_with(UNPRINTABLE)):
        assert r"\x00\x1b[2J" in view
        assert not set(view) & set("\x00\x1b\r\ud800\u202e\x9b")


@pytest.mark.parametrize("text", [*AWKWARD, UNPRINTABLE, "\ufffe\x0b"])
def test_junit_parses(text):
    root = ElementTree.fromstring(written("junit", *starting_with(text)).encode())
    assert len(root.findall(".//failure")) == 7


def test_json_loses_nothing():
    assert json.loads(written("json", *starting_with(UNPRINTABLE)))["run"]["agent"] == UNPRINTABLE + "hasty"


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "gbk"])
def test_a_console_that_is_not_utf8(encoding):
    report, trials = starting_with("退款😀")
    out = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    print_page(Console(file=out), run_page(report, full=True))
    print_page(Console(file=out), trial_page(report.run, trials[5]))
    shown = out.buffer.getvalue().decode(encoding)
    assert "BLOCKED" in shown
    assert ("退款" if encoding == "gbk" else r"\u9000\u6b3e") in shown
