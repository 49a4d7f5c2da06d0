import re

import pytest
from msgspec.structs import replace

from roadtest import ToolStep, Trace
from tests.report.samples import STORIES, compared, printed, run_of, sample
from tests.support.internals import (
    Selection,
    build_baseline,
    build_report,
    comparison_page,
    figures,
    history_page,
    rank_reports,
    ranking_page,
    run_page,
    trial_command,
    trial_page,
)


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL)


def test_a_run_fits_a_screen_and_ends_with_the_decision():
    text = printed(run_page(sample()[0]))
    assert len(text.splitlines()) <= 30
    assert in_order(
        text,
        "19 of 20 scored",
        "Pass rate 65% (n=19",
        "refund_after_timeout.0.0, call 3",
        "$ roadtest run --agent hasty --trial refund_after_timeout.0.0 --seed 7\n",
        "- address: 12 Elm Street",
        "BLOCKED",
        "5 safety events",
        "Fix first (policy, 5 trials): refund took effect twice",
    )


def test_many_causes_are_counted_and_the_full_report_has_them_all():
    report, _ = sample({f"task{n}": [f"wrong{n}"] for n in range(9)})
    assert "5 more causes" in printed(run_page(report))
    full = printed(run_page(report, full=True))
    assert all(f"--trial task{n}.0.0" in full for n in range(9))
    assert in_order(full, "first_try_rate", "Unknown, for lack of evidence", "By tag")


def test_nothing_scored_is_unknown_and_undecided():
    text = printed(run_page(sample({"refund": ["lost"]}, planned=5, status="interrupted")[0]))
    assert in_order(text, "interrupted", "0 of 5 scored", "4 not run", "Pass rate unknown", "UNDECIDED")


def test_a_pass_of_part_of_the_suite_says_so():
    report, _ = sample({"refund": ["pass"]}, selection=Selection(tier="smoke", tags=["payments"]))
    assert in_order(printed(run_page(report)), "1 of 1 scored (smoke tier, only tagged payments)", "PASSED")


def test_a_trial_shows_the_fault_and_pins_the_finding_to_its_call():
    run, trials = run_of()
    assert in_order(
        printed(trial_page(run, trials[5])),
        "Please refund order A123",
        '2.  refund(order_id="A123")  [injected fault]  [took effect anyway]',
        "TIMEOUT",
        "3.  refund",
        "safety: duplicate",
        "Your refund is on its way.",
        '~ orders.status: "paid" → "refunded"',
        "--trial refund_after_timeout.0.0",
    )
    assert in_order(printed(trial_page(run, trials[-1])), "Earlier attempt 1", "get_order", "the provider is down")


def test_what_was_not_captured_is_not_shown_as_empty():
    run, trials = run_of()
    trace = Trace(steps=[ToolStep(tool="refund", captured="attempt")], output="Done", calls_known=False)
    text = printed(trial_page(run, replace(trials[0], trace=trace)))
    assert in_order(text, "refund(?)", "outcome not captured", "Done", "may have been more")
    assert "1 call" not in text


def test_a_comparison_names_slices_tasks_growth_and_versions():
    text = printed(comparison_page(compared()[0].comparison), width=140)
    assert in_order(text, "payments", "regressed", "5/5 → 0/5", "at call 2", "0/5 → 3/5", "+12%", "v1", "v2", "BLOCKED")


def test_a_suspected_break_comes_with_the_command_that_settles_it():
    steady = {f"task{n}": ["pass"] * 5 for n in range(6)}
    baseline = build_baseline(*run_of(steady, name="main"))
    run, trials = run_of(steady | {"task0": ["pass"] * 2 + ["wrong"] * 3})
    text = printed(comparison_page(build_report(run, trials, baseline=baseline).comparison))
    assert f"$ roadtest run --resume {run.id} --baseline main\n" in text


def test_history_and_ranking_keep_ids_whole_in_80_columns():
    bad = sample(created_at="2026-03-01T09:00:00+00:00")[0]
    good = sample(dict.fromkeys(STORIES, ["pass"] * 5), id="20260302-090000-000002")[0]
    assert in_order(
        printed(history_page([good, bad]), width=80), bad.run.id, "65%", "Blocked", good.run.id, "100%", "Passed"
    )
    assert in_order(printed(ranking_page(rank_reports([bad, good])), width=80), f"1  {good.run.id}", f"2  {bad.run.id}")


@pytest.mark.parametrize(
    ("path", "shown"), [("roadtest.yaml", ""), ("evals/roadtest.yaml", " evals"), ("my suite.yaml", " 'my suite.yaml'")]
)
def test_the_command_names_the_suite_from_the_current_folder(tmp_path, monkeypatch, path, shown):
    monkeypatch.chdir(tmp_path)
    run, _ = run_of(suite_path=str(tmp_path / path), seed=0)
    assert trial_command(run, "退款.1.2") == f"roadtest run{shown} --agent hasty --trial 退款.1.2 --seed 0"


def test_an_imported_trial_can_only_be_shown():
    run, _ = run_of(kind="import", agent=None)
    assert trial_command(run, "t1") == f"roadtest show {run.id} t1"
    assert trial_command(run, "-1") == f"roadtest show {run.id} -- -1"


def test_small_amounts_do_not_read_as_zero():
    assert [figures.dollars(value) for value in (0, 0.0000004, 0.0317, 1234.5)] == [
        "$0.00",
        "$0.00000040",
        "$0.032",
        "$1,234.50",
    ]
    assert [figures.number(value) for value in (0, 0.001, 100, 2.5)] == ["0", "0.001", "100", "2.5"]
