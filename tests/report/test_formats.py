import csv
import io
import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from roadtest import Trace, Trial
from tests.report.samples import compared, printed, run_of, sample, trial, written
from tests.report.test_escaping import MARKDOWN, Page
from tests.support.internals import (
    REPORT_FORMATS,
    Run,
    build_report,
    comparison_page,
    history_page,
    rank_reports,
    ranking_page,
    render_prometheus,
    trial_page,
    write_format,
)

GOOD = {"refund": ["pass"] * 3}


def junit(report, trials):
    root = ElementTree.fromstring(written("junit", report, trials))
    for element in (root, root[0]):
        counted = {key: len(root.findall(f".//{tag}")) for key, tag in COUNTS.items()}
        assert {key: int(element.get(key)) for key in COUNTS} == counted
    return root


COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error"}


def test_junit_has_a_failure_for_each_failed_trial_and_an_error_for_each_lost_one():
    root = junit(*sample())
    assert [root.get(key) for key in COUNTS] == ["20", "7", "1"]
    failure = root.find(".//testcase[@name='refund_after_timeout.0.2']/failure")
    assert failure.get("type") == "fail_process"
    assert 'refund(order_id="A123")' in failure.text
    assert failure.text.endswith("--trial refund_after_timeout.0.2 --seed 7")


@pytest.mark.parametrize(
    ("threshold", "errors"),
    [
        ({"metric": "latency_p95", "max": 1}, ["blocked"]),
        ({"metric": "satisfaction", "min": 1}, ["undecided"]),
        (None, []),
    ],
)
def test_junit_is_green_only_if_the_gate_is(threshold, errors):
    root = junit(*sample(GOOD, gates={"thresholds": [threshold] if threshold else []}))
    assert [error.get("type") for error in root.iter("error")] == errors
    assert root.get("failures") == "0"


def test_csv_opens_in_excel_and_leaves_unknown_empty():
    run, trials = run_of(GOOD, lambda word: "退款" + word)
    trials[1] = replace(trials[1], trace=Trace(steps=[], calls_known=False))
    data = written("csv", build_report(run, trials), trials).encode()
    assert data.startswith(b"\xef\xbb\xbf")
    first, second, _ = csv.DictReader(io.StringIO(data.decode("utf-8-sig")))
    assert (first["trial"], first["calls"], first["total_tokens"]) == ("退款refund.0.0", "2", "960")
    assert (second["calls"], second["total_tokens"], second["cost_usd"]) == ("", "", "")


@pytest.mark.parametrize("format", ["csv", "junit", "html"])
def test_confirmation_trials_stay_out(format):
    report, trials = sample(GOOD)
    extra = replace(trial("refund", 3, "wrong"), confirmation=True)
    assert written(format, report, [*trials, extra]) == written(format, report, trials)


@pytest.mark.parametrize("format", ["csv", "junit"])
def test_a_trial_is_written_before_the_next_is_read(format):
    report, trials = sample()
    out = io.StringIO()

    def stream():
        for each in trials:
            yield each
            assert each.id in out.getvalue()

    write_format(out, format, report, stream)
    assert trials[-1].id in out.getvalue()


@pytest.mark.parametrize("format", REPORT_FORMATS.built_in)
@pytest.mark.parametrize("count", [0, 2])
def test_a_run_with_no_task_or_no_trial_reads_as_undecided(format, count):
    run = Run(kind="import", status="complete")
    trials = [Trial(id=f"t{n}", verdict="ungraded", findings=[], trace=Trace(steps=[])) for n in range(count)]
    text = written(format, build_report(run, trials), trials)
    assert len(text.splitlines()) == count + 1 if format == "csv" else "undecided" in text.lower()
    assert "None" not in text


def test_json_is_the_report():
    report, trials = compared()
    assert json.loads(written("json", report, trials)) == report.to_dict()


def test_markdown_leads_with_the_decision_and_folds_the_rest():
    top = written("md", *compared()).partition("### ")[0]
    assert top.startswith("## ⛔ Blocked")
    assert "5 safety events" in top
    assert "Fix first" in top
    assert len(top.splitlines()) < 25


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_markdown_fits_a_comment_whatever_the_run(lang):
    stories = {f"task{n}": [f"wrong in way {n}", "pass"] for n in range(300)}
    text = written("md", *sample(stories, lambda word: word + "<长|" * 400), lang)
    assert 10_000 < len(text) <= len(text.encode()) < 65_000
    assert text.count("<details>") == text.count("</details>")
    assert MARKDOWN.parse(text)[-2].children[-1].content.endswith("--format html")


def test_prometheus_passes_promtool(program):
    report, trials = compared(lambda word: f'{word} "退\\\n')
    trials[0].trace.signals.update({"下单 rate": 1, "resolved": True})
    text = render_prometheus([report, build_report(replace(report.run, name="other"), trials)])
    assert "roadtest_signal{" in text
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")


def test_prometheus_has_each_known_metric_once_and_no_unknown_one():
    report, _ = sample()
    samples = [
        each for family in text_string_to_metric_families(render_prometheus([report] * 2)) for each in family.samples
    ]
    assert len({(each.name, *sorted(each.labels.items())) for each in samples}) == len(samples)

    def values(name, **labels):
        return [
            each.value
            for each in samples
            if (each.name, each.labels) == (name, {"suite": "shop", "agent": "hasty", **labels})
        ]

    assert values("roadtest_pass_rate") == [pytest.approx(0.65)]
    assert values("roadtest_pass_rate", tag="payments") == [0.5]
    assert values("roadtest_pass_hat_k", k="4") == [0.5]
    assert values("roadtest_pass_hat_k", k="5") == values("roadtest_satisfaction") == []
    assert values("roadtest_denominator", metric="pass_rate") == [19]
    assert (values("roadtest_gate", status="blocked"), values("roadtest_gate", status="passed")) == ([1], [0])


def test_no_english_is_left_in_chinese():
    report, trials = compared(lambda word: "".join(chr(0x4E00 + ord(letter)) for letter in word))
    html = re.sub(r"<style>.*?</style>", "", written("html", report, trials, "zh"), flags=re.DOTALL)
    views = [
        Page(html.replace("<", " <")).text,
        Page(MARKDOWN.render(written("md", report, trials, "zh"))).text,
        written("text", report, trials, "zh"),
        printed(comparison_page(report.comparison), "zh", width=300),
        printed(ranking_page(rank_reports([report, report])), "zh", width=300),
        printed(history_page([report]), "zh", width=300),
        *(printed(trial_page(report.run, each), "zh", width=300) for each in (trials[5], trials[-1])),
    ]
    kept = {"roadtest", "token", "ms", "pass", *report.metrics, *report.verdicts}  # names, units and commands
    for view in views:
        text = re.sub(r"roadtest (run|report|baseline) .*", "", view)
        assert {
            word for word in re.findall(r"[A-Za-z]\w*[a-z]\w*", text, re.ASCII) if word.lower() not in kept
        } == set()
