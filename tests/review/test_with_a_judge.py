import json
import re

import pytest

import roadtest
from roadtest import calibrate
from tests.review.runs import imported
from tests.support.internals import import_labels, prefer
from tests.support.model_server import Fail, ModelServer

ANSWERS = ["Thank you.", "Go away."] * 3


def script(request):
    question = request.said[0]
    if '"winner"' not in request.system:
        return json.dumps(
            {"pass": "Go away" not in question or "lenient" in request.system + question, "reason": "[red]r"}
        )
    first, second = re.findall('{"agent":"(.*)"}', question)
    if "broken" in (first, second):
        return Fail(400)
    return json.dumps({"winner": "B" if second == "Thank you." else "A", "reason": "r"})


@pytest.fixture
def configure(project):
    with ModelServer(script) as server:

        def write(*, required=True, rubric="It is polite.", **judge):
            gates = {
                "calibrated_judge": required,
                "trust": {"min_labels": 6},
                "thresholds": [{"metric": "pass_rate", "min": 0.5}],
            }
            judge = {"model": "j", "base_url": server.url, **judge}
            project.write("roadtest.yaml", {"name": "s", "judge": judge, "rules": [rubric], "gates": gates})
            return project.folder

        yield write


def test_from_labels_to_a_calibrated_gate_in_ci(project, configure):
    report = imported(project, "first", ANSWERS, suite=configure())
    assert (report.run.judge_calibrated, [each.kind for each in report.gate.reasons]) == (False, ["uncalibrated"])
    project.write("labels.csv", "item,human\n" + "".join(f"t{n},{n % 2 == 0}\n" for n in range(6)))
    assert "6 added" in project.cli("labels", "--import", "labels.csv", "--reviewer", "model").stdout
    code, result = project.json("calibrate", "first", "--out", "judge.json")
    assert (code, result["n"], result["kappa"], result["subject"]) == (0, 6, 1, "judge")
    assert roadtest.gate("first", store=project.store).gate.status == "passed"
    assert roadtest.grade(store=project.store).run.judge_calibrated is True

    def in_ci(name, **judge):
        suite = configure(**judge)
        return roadtest.import_traces(suite / "first.jsonl", suite=suite, store=suite / f"{name}.db")

    assert in_ci("bare").gate.status == "undecided"
    assert in_ci("committed", calibration="judge.json").gate.status == "passed"
    stricter = {"rules": [{"secret": ["4711"]}], "gates": {"calibrated_judge": True, "trust": {"min_labels": 7}}}
    for name, suite, calibrated in [
        ("bare", project.folder, True),
        ("committed", project.folder / project.write("stricter.yaml", stricter), False),
        ("store", project.folder / "stricter.yaml", False),
    ]:
        assert roadtest.gate(suite=suite, store=project.folder / f"{name}.db").run.judge_calibrated is calibrated
    changed = in_ci("changed", calibration="judge.json", instructions="Be lenient.")
    assert changed.gate.status == "undecided" and "calibrate it again" in str(changed.warnings)

    done = project.cli("calibrate", "first", "--suite", ".", "--lang", "zh")
    assert done.returncode == 1 and "t1、t3、t5" in done.stdout and "[red]r" in done.stdout
    assert roadtest.load_report("first", store=project.store).run.judge_calibrated is True
    project.write("judge.json", "{}")
    with pytest.raises(roadtest.InputError, match=r"judge\.json: this is not a calibration"):
        in_ci("damaged", calibration="judge.json")


def test_a_lowered_bar_does_not_calibrate_the_suites_judge(project, configure):
    imported(project, "first", ANSWERS, suite=configure(instructions="Be lenient."))
    project.write("labels.csv", "item,human\n" + "".join(f"t{n},{n % 2 == 0}\n" for n in range(6)))
    import_labels("first", project.folder / "labels.csv", store=project.store)
    assert calibrate(trust={"min_kappa": 0, "min_agreement": 0}, store=project.store).trusted
    assert roadtest.grade(store=project.store).run.judge_calibrated is False


def test_a_sheet_of_answers_is_the_judges_regression_test(project, configure):
    rows = [f"{n},{n % 2 == 0},{n % 2 == 0},It is polite.,{answer}" for n, answer in enumerate(ANSWERS)]
    file = project.folder / project.write("set.csv", "\n".join(["item,human,judge,rubric,output", *rows]))
    assert calibrate(file, suite=configure()).trusted
    worse = calibrate(file, suite=configure(instructions="Be lenient."))
    assert (worse.trusted, worse.regressions, worse.figures["false_pass_rate"].value) == (False, ["1", "3", "5"], 1)


def test_two_runs_are_compared_in_both_orders(project, configure):
    imported(project, "old", ["Hm.", "Thank you.", "One.", "Same.", "broken", "Alone."])
    imported(project, "new", ["Thank you.", "Hm.", "Other.", "Same.", "Hm."])
    result = prefer("old", "new", suite=configure(), store=project.store)
    assert [pair.winner for pair in result.pairs] == ["candidate", "base", "tie", "tie", None]
    assert (result.flips, result.unanswered, result.win_rate.value, result.preferred) == (1, 1, 0.5, "inconclusive")
    assert "1 won · 1 lost · 2 tied, 1 of them by a flip" in project.cli("prefer", "old", "new", "--suite", ".").stdout


def test_a_clear_preference(project, configure):
    imported(project, "old", ["Hm."] * 6)
    imported(project, "new", ["Thank you."] * 6)
    assert prefer("old", "new", suite=configure(), store=project.store).preferred == "candidate"
