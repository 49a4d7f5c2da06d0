from collections import Counter

import pytest
from scipy.stats import binom

from benchmarks.gate_simulation import simulate
from roadtest import InputError
from tests.analysis.made import baseline_of, call, decision, finding, fresh, outcomes, report_of, run_of, trial
from tests.support.internals import (
    BREAK_ALPHA,
    Analysis,
    FreshTrials,
    Selection,
    Stratum,
    Suspects,
    first_divergence,
    is_suspect,
    rank_reports,
)

STEADY = {f"easy{at}": "PPPPP" for at in range(10)}


def against(old, new, infos=None, extra=(), **fields):
    return report_of([*outcomes(**new), *extra], infos, baseline=baseline_of(outcomes(**old), infos), **fields)


def test_a_rising_total_does_not_hide_a_falling_slice():
    old = {**dict.fromkeys(STEADY, "PFFFP"), "pay": "PPPPP"}
    report = against(old, {**STEADY, "pay": "FFFFF"}, {"pay": {"tags": ["money"]}})
    slices = report.comparison.slices
    assert {name: each.status for name, each in slices.items()} == {"all": "improved", "money": "regressed"}
    assert 1 / 252 < slices["money"].p_value <= 2 / 252
    assert decision(report) == ("blocked", ["regression"])
    assert (report.comparison.suspects, len(report.comparison.fixed)) == ([], 10)


def test_a_blocked_run_offers_no_command_for_the_fresh_trials_that_it_would_not_get():
    report = against({**STEADY, "pay": "P"}, {**STEADY, "pay": "F", "new": "F"})
    assert decision(report) == ("blocked", ["failure", "break"])
    assert report.gate.reasons[1].next_step.en == "fix what blocks this version, and run again"
    assert (report.comparison.suspects, report.comparison.settle_command) == (["pay"], None)


def test_noise_passes_and_says_what_could_have_been_seen():
    report = against({**STEADY, "a": "PPPPF"}, {**STEADY, "a": "PFPPF"})
    whole = report.comparison.slices["all"]
    assert (report.exit_code, whole.status, report.comparison.broke) == (0, "inconclusive", [])
    assert 0.05 < whole.detectable_drop < 0.2


def test_a_large_unconfirmed_drop_is_undecided():
    old, new = dict.fromkeys("abcdefgh", "P"), {**dict.fromkeys("abcdef", "P"), "g": "F", "h": "F"}
    assert decision(against(old, new)) == ("undecided", ["margin", "break"])
    cleared = [*fresh("g", "PPPP"), *fresh("h", "PPPP")]
    assert against(old, new, extra=cleared, gates={"margin": 0.25}).exit_code == 0


@pytest.mark.parametrize(
    ("letters", "expected", "suspects"),
    [
        ("", ("undecided", ["break"]), ["a"]),
        ("FFFFFFFFFF", ("undecided", ["break"]), ["a"]),
        ("F" * 20, ("blocked", ["break"]), []),
        ("PP" + "F" * 28, ("blocked", ["break"]), []),
        ("PPPF", ("passed", []), []),
        ("PPPFFFFFFF", ("passed", []), []),
        ("LLLLLLFFFF", ("undecided", ["break"]), ["a"]),
    ],
)
def test_fresh_trials_settle_a_suspected_break_and_stay_out_of_the_metrics(letters, expected, suspects):
    report = against({**STEADY, "a": "PPPPP"}, {**STEADY, "a": "PPFFF"}, extra=fresh("a", letters))
    assert (decision(report), report.comparison.suspects) == (expected, suspects)
    assert (report.planned, report.scored, report.verdicts["pass"], report.verdicts["error_infra"]) == (55, 55, 52, 0)


@pytest.mark.parametrize(("old", "new"), [("PPPP", "PFFF"), ("PPPPF", "PFFFF"), ("PPPPP", "PPPFF")])
def test_other_falls_are_not_suspects(old, new):
    assert against({**STEADY, "a": old}, {**STEADY, "a": new}).comparison.suspects == []


def test_a_baseline_covers_only_the_tasks_it_scored_unedited():
    baseline = baseline_of(outcomes(kept="F", edited="F", gone="P", lost="L"), versions={"model": "a", "git": "1"})
    trials = outcomes(kept="F", edited="F", new="F", lost="F")
    report = report_of(trials, {"edited": {"digest": "2"}}, baseline=baseline, versions={"model": "b", "git": "1"})
    found = report.comparison
    assert (found.added, found.removed, found.edited) == (["new"], ["gone"], ["edited"])
    assert found.versions == {"model": ("a", "b")}
    assert [reason.text.en.split(": ")[1] for reason in report.gate.reasons] == ["edited, lost, new", "gone"]


def test_nothing_in_common_is_undecided():
    report = against({"a": "P"}, {"b": "P"})
    assert decision(report) == ("undecided", ["no_overlap", "missing_task"])
    assert report.comparison.to_dict()["slices"]["all"]["baseline"] is None


def test_a_tag_named_all_does_not_replace_the_whole():
    slices = against({"a": "P", "b": "P"}, {"a": "P", "b": "F"}, {"a": {"tags": ["all"]}}).comparison.slices
    assert {name: each.candidate for name, each in slices.items()} == {"all": 0.5, "tag:all": 1}


def test_a_broken_task_shows_where_it_leaves_the_passing_path_and_what_grew():
    good = trial("a", steps=[call("get"), call("verify"), call("pay")])
    bad = trial("a", "fail_process", [call("get"), call("pay"), call("pay"), call("pay")])
    comparison = report_of([bad], baseline=baseline_of([good])).comparison
    [broke] = comparison.broke
    assert (broke.trial, broke.divergence.call, broke.divergence.passing) == ("a.0.0", 2, "verify()")
    steps = comparison.growth[0]
    assert (steps.measure, steps.change, steps.tasks) == ("steps", pytest.approx(1 / 3), {"a": 1})


@pytest.mark.parametrize(
    ("steps", "kind", "number"),
    [
        ([call("get", args={"id": "x" * 200 + "2"})], "args", 1),
        ([call("get", "TIMEOUT", args={"id": "x" * 200})], "outcome", 1),
        ([call("put")], "tool", 1),
        ([], "missing", 1),
        ([call("get", args={"id": "x" * 200}), call("put")], "extra", 2),
    ],
)
def test_first_divergence(steps, kind, number):
    good = trial(steps=[call("get", args={"id": "x" * 200})]).trace
    found = first_divergence(good, trial(steps=steps).trace)
    assert (found.kind, found.call) == (kind, number)
    assert first_divergence(good, good) is None
    assert first_divergence(good, trial(trace={"calls_known": False}).trace) is None


def test_a_ranking_separates_only_what_the_data_can():
    unsafe = trial("extra", findings=[finding("order", "rules", safety="bypass")])
    rows = {
        "weak": outcomes(**dict.fromkeys(STEADY, "PPFFF"), hard="F"),
        "unsafe": [*outcomes(**STEADY, hard="F"), unsafe],
        "close": outcomes(**{**STEADY, "easy0": "PPPPF"}, hard="F"),
        "best": outcomes(**STEADY, hard="F"),
    }
    ranking = rank_reports([report_of(trials, name=name) for name, trials in rows.items()])
    assert [(each.name, each.rank) for each in ranking.standings] == [
        ("best", 1),
        ("close", 1),
        ("weak", 3),
        ("unsafe", 4),
    ]
    assert (ranking.tasks, ranking.left_out, ranking.never_passed) == (11, ["extra"], ["hard"])
    assert "cannot tell it from close" in ranking.conclusion.en


def test_runs_with_no_task_in_common_cannot_be_ranked():
    with pytest.raises(InputError, match="in common"):
        rank_reports([report_of(outcomes(a="P")), report_of(outcomes(b="P"))])


def test_the_simulation_tells_a_cut_slice_from_noise():
    figures = list(simulate(suites=20, seed=0, sizes=[30]))
    assert max(each.value for each in figures if each.what == "unchanged: blocked") <= 0.2
    assert [each.value > 0.5 for each in figures if each.what == "cut tag blocked"] == [True]


def settled(old, new, script):
    """Runs confirmation rounds as `run --baseline` does. `script` has the letters of task a's fresh trials."""
    trials = outcomes(**new)
    analysis = Analysis(run_of(trials), baseline=baseline_of(outcomes(**old))).extend(trials)
    spent = 0
    while (wanted := analysis.confirmation_targets().get("a", 0)) > spent:
        analysis.extend(fresh("a", script)[spent:wanted])
        spent = wanted
    return analysis.report(), spent


@pytest.mark.parametrize(
    ("repeats", "script", "status", "spent"),
    [
        (1, "F" * 40, "undecided", 10),
        (1, "P" * 40, "passed", 4),
        (3, "F" * 40, "blocked", 30),
        (5, "F" * 40, "blocked", 10),
        (5, "FFFFFFFFFP" * 4, "blocked", 20),
    ],
)
def test_a_task_that_fell_to_nothing_is_a_suspect_at_any_number_of_repeats(repeats, script, status, spent):
    old = dict.fromkeys(["a", *(f"t{at}" for at in range(29))], "P" * repeats)
    old |= dict.fromkeys([f"t{at}" for at in range(10 if repeats == 5 else 0)], "PPPFF")  # noise hides it overall
    report, trials = settled(old, {**old, "a": "F" * repeats}, script)
    assert (report.gate.status, trials) == (status, spent)
    if status == "undecided":
        assert "--repeats 5" in report.gate.reasons[0].next_step.en


def test_a_run_that_is_already_blocked_pays_for_no_fresh_trials():
    assert settled({**STEADY, "a": "P"}, {**STEADY, "a": "F", "new": "F"}, "F" * 40)[1] == 0


@pytest.mark.parametrize(("repeats", "size"), [(3, 6), (3, 100), (5, 6), (5, 30), (5, 2000), (10, 30)])
def test_the_rounds_together_confirm_an_unchanged_task_no_more_often_than_their_level(repeats, size):
    noisy = {f"t{at}": Stratum(1, repeats, 1, repeats) for at in range(size - 1)}
    for chance in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6):
        confirmed = 0
        for hits in range(repeats):
            suspects = Suspects({**noisy, "a": (stratum := Stratum(repeats, repeats, hits, repeats))})
            paths = {FreshTrials(): chance**repeats * binom.pmf(hits, repeats, chance) * is_suspect(stratum)}
            while paths := {done: weight for done, weight in paths.items() if weight > 1e-12}:
                after = Counter()
                for done, weight in paths.items():
                    confirmed += weight * (suspects.state("a", done) == "confirmed")
                    if more := (total := suspects.trials_wanted("a", done)) - done.trials:
                        for passes, share in enumerate(binom.pmf(range(more + 1), more, chance)):
                            after[FreshTrials(total, total, done.passes + passes)] += weight * share
                paths = after
        assert confirmed * size <= BREAK_ALPHA


@pytest.mark.parametrize(
    ("others", "falls", "status"),
    [
        ({}, 1, "undecided"),
        ({f"up{at}": ("F", "P") for at in range(3)}, 3, "passed"),
        ({"up": ("F", "P")}, 6, "undecided"),
    ],
)
def test_compare_passes_only_the_falls_that_chance_explains(others, falls, status):
    pairs = {**{f"t{at}": ("P", "P") for at in range(60)}, **others, **{f"down{at}": ("P", "F") for at in range(falls)}}
    old, new = ({task: pair[side] for task, pair in pairs.items()} for side in (0, 1))
    report = against(old, new, options={"named_baseline": "base"})
    assert report.gate.status == status
    assert report.comparison.settle_command == f"roadtest run --resume {report.run.id} --baseline base"
    assert against(old, new).gate.status == "undecided"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"suite_tasks": ["a"]}, ["missing_task"]),
        ({"suite_tasks": ["a"], "selection": Selection(tasks=["a"])}, ["missing_task"]),
        ({"suite_tasks": ["a", "b"]}, ["missing_task"]),
        ({"kind": "import", "planned": None}, ["missing_task"]),
        ({"suite_tasks": ["a", "b"], "selection": Selection(tasks=["a"])}, []),
        ({"suite_tasks": ["a", "b"], "selection": Selection(tier="smoke")}, []),
    ],
)
def test_a_baseline_task_is_owed_unless_the_selection_leaves_it_out(fields, expected):
    assert decision(against({"a": "P", "b": "P"}, {"a": "P"}, **fields))[1] == expected


@pytest.mark.parametrize(
    ("edited", "extra", "expected"),
    [
        ({"a": "FFFFF"}, [], ["edited"]),
        (dict.fromkeys("abcd", "PPPFF"), [], ["edited"]),
        ({"a": "PPFFF"}, fresh("a", "F" * 20), ["edited"]),
        ({"a": "PPPPF"}, [], []),
    ],
)
def test_editing_a_task_does_not_hide_its_fall(edited, extra, expected):
    baseline = baseline_of(outcomes(**STEADY, **dict.fromkeys(edited, "PPPPP")))
    gates = {"thresholds": [{"metric": "pass_rate", "min": 0.5}]}
    infos = {task: {"digest": "2"} for task in edited}
    report = report_of([*outcomes(**STEADY, **edited), *extra], infos, baseline=baseline, gates=gates)
    assert decision(report)[1][-1:] == expected


def test_a_note_is_no_edit_even_for_a_baseline_that_hashed_the_notes():
    for recorded in ({"digest": "bare"}, {"digest": "noted"}, {"digest": "other note", "core_digest": "bare"}):
        baseline = baseline_of(outcomes(a="F"), {"a": recorded})
        report = report_of(outcomes(a="F"), {"a": {"digest": "noted", "core_digest": "bare"}}, baseline=baseline)
        assert (report.comparison.edited, report.exit_code) == ([], 0)
