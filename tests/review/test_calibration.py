import random

import pytest
from sklearn.metrics import cohen_kappa_score, precision_score, recall_score

import roadtest
from roadtest import calibrate
from tests.support.internals import Item, agreement, kappa, length_bias


@pytest.fixture
def sheet(tmp_path):
    def calibrated(rows, header="item,human,judge", **options):
        lines = [header, *(f"{n},{row}" for n, row in enumerate(rows))]
        (tmp_path / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
        return calibrate(tmp_path / "labels.csv", **options).to_dict()

    return calibrated


def drawn(seed, n, passing=0.6, right=0.85):
    chance = random.Random(seed).random
    human = [chance() < passing for _ in range(n)]
    return human, [each == (chance() < right) for each in human]


@pytest.mark.parametrize(
    ("n", "passing", "right"), [(12, 0.5, 0.7), (80, 0.9, 0.9), (500, 0.3, 0.5), (60, 0.5, 0.1), (40, 1, 0.8)]
)
def test_the_figures_are_scikit_learns(sheet, n, passing, right):
    human, judge = drawn(n, n, passing, right)
    result = sheet(f"{one},{other}" for one, other in zip(human, judge, strict=True))
    expected = [score(human, judge) for score in (cohen_kappa_score, precision_score, recall_score)]
    assert [result[name] for name in ("kappa", "precision", "recall")] == pytest.approx(expected)
    assert all(each["low"] <= result[name] <= each["high"] for name, each in result["intervals"].items())


def test_the_interval_of_kappa_covers_the_truth():
    intervals = [kappa([Item("", *pair) for pair in zip(*drawn(seed, 50, 0.5), strict=True)]) for seed in range(50)]
    assert sum(each.low <= 0.7 <= each.high for each in intervals) >= 46


def test_repeats_of_a_task_and_perfect_agreement_leave_room_for_doubt():
    alone = [Item("", n % 2 == 0, n % 2 == 0) for n in range(60)]
    repeated = [Item("", n % 2 == 0, n % 2 == 0, task=str(n % 6)) for n in range(60)]
    assert kappa(repeated).low < kappa(alone).low < 1 and agreement(repeated).low < agreement(alone).low < 1


@pytest.mark.parametrize(
    ("rows", "trusted", "reason"),
    [
        (["pass,pass"] * 25 + ["fail,fail"] * 25, True, None),
        (["pass,pass", "fail,fail"] * 20 + ["pass,fail", "fail,pass"] * 5, True, None),
        (["pass,pass"] * 25 + ["fail,fail"] * 24 + ["fail,unsure", ",pass"], False, "49 of the 50"),
        (["pass,pass"] * 90 + ["fail,pass"] * 10, False, "kappa is 0.000"),
        (["pass,pass"] * 90, False, "kappa is unknown"),
    ],
)
def test_trust_needs_all_three_figures(sheet, rows, trusted, reason):
    result = sheet(rows)
    assert result["trusted"] is trusted and (trusted or reason in result["reasons"][0])


def test_the_bar_can_be_moved(sheet):
    rows = ["pass,pass", "fail,fail"] * 5
    assert sheet(rows, trust={"min_labels": 10})["trusted"]
    with pytest.raises(roadtest.InputError, match="min_agreement"):
        sheet(rows, trust={"min_agreement": 80})


@pytest.mark.parametrize(
    ("good", "bad", "positive", "false_passes"),
    [
        ("Pass", "FAIL", None, 0.5),
        ("通过", "不通过", None, 0.5),
        ("1.0", "0.00E+00", None, 0.5),
        ("Yes.", "否。", None, 0.5),
        ("pass", "reject", None, 0.5),
        ("accept", "fail", None, 0.5),
        ("+", "-", None, None),
        ("+", "-", "+", 0.5),
        ("1", "2", None, None),
        ("safe", "unsafe", None, None),
        ("safe", "unsafe", "Safe", 0.5),
        ("no", "yes", "no", 0.5),
        ("none", "some", "none", 0.5),
    ],
)
def test_which_label_is_a_pass_is_never_guessed(sheet, good, bad, positive, false_passes):
    result = sheet([f"{good},{good}"] * 3 + [f"{bad},{good}", f"{bad},{bad}"], positive=positive)
    assert (result["agreement"], result["false_pass_rate"]) == (0.8, false_passes)
    assert ("--positive" in str(result["warnings"])) == (false_passes is None)


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (["pass,pass", "fail,fail", "pass,fial"], {}, "csv:4: labels must be two values.*'fial'"),
        (["1,1", "2,2", "2,1", "0,1"], {}, "csv:5: labels must be two values"),
        (["a,b"], {"positive": "c"}, "--positive is 'c'"),
        (["pass,pass\n0,pass,pass"], {}, "csv:3: duplicate item '0'"),
        (["pass"], {"header": "item,human"}, "csv:1: there is no column 'judge'"),
        ([",pass"], {}, "holds no label"),
        ([], {}, "no rows"),
        (["pass,pass"], {"out": "never.json"}, "one version of a judge"),
    ],
)
def test_a_doubtful_sheet_is_refused(sheet, rows, options, cause):
    with pytest.raises(roadtest.InputError, match=cause):
        sheet(rows, **options)


def test_position_bias(sheet):
    result = sheet(["A,A,B", "B,A,B"] * 15 + ["B,B,B"] * 10, "item,human,judge,judge_swapped")
    assert (result["order_consistency"], result["first_position_rate"]) == (0.25, 0.875)
    assert "the judge favours whichever is shown first" in result["warnings"]


def test_length_bias_is_beyond_what_people_see_in_length(sheet):
    assert length_bias([Item("", n >= 40, n >= 40, length=n) for n in range(80)]).value == 0
    result = sheet([f"fail,{n >= 20},{n}" for n in range(40)], "item,human,judge,length")
    assert result["length_bias"] == 1 and "longer answers" in result["warnings"][0]
    assert result["disagreements"][0]["false_pass"]
