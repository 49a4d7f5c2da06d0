import asyncio
import json
import sys

import pytest

from tests.grading.scenes import call, graded, task, trace
from tests.support.internals import CheckDependencies, Judgement, Unevaluable, Usage, dumps, verbatim

POLITE = {"judge": "Polite."}


def with_function(function, recorded=None, **evidence):
    dependencies = CheckDependencies(function=lambda name: function)
    return graded(task({"python": "m:f"}), recorded or trace("Done."), dependencies=dependencies, **evidence)


def with_judge(spec, passed=True, recorded=None):
    asked = []

    def judge(check, evidence):
        asked.append(check.rubric)
        if passed == "down":
            raise Unevaluable(verbatim("no verdict"))
        return Judgement(passed, "because", usage=Usage(input_tokens=10, output_tokens=2))

    return graded(spec, recorded or trace("Done."), dependencies=CheckDependencies(judge=judge)), asked


@pytest.mark.parametrize(
    ("result", "verdict", "score"),
    [
        (True, "pass", None),
        ((False, "too slow"), "fail_result", None),
        ((True, 0.5), "pass", 0.5),
        ((False, 0, "bad"), "fail_result", 0),
        *((odd, "error_infra", None) for odd in (None, float("nan"), 1, 0.9, "yes", [], (), (True, float("nan")))),
        ((True, 7), "error_infra", None),
    ],
    ids=str,
)
def test_what_a_function_may_return(result, verdict, score):
    trial = with_function(lambda *_: result)
    assert (trial.verdict, trial.checks[0].score) == (verdict, score)
    json.loads(dumps(trial), parse_constant=pytest.fail)


def test_an_assertion_fails_and_any_other_exception_is_an_error():
    def asserts(*_):
        raise AssertionError("sum is off")

    assert with_function(asserts).findings[0].message == "m:f: sum is off"
    assert with_function(lambda *_: 1 / 0).verdict == with_function(lambda *_: sys.exit(0)).verdict == "error_infra"


def test_a_function_cannot_edit_the_evidence():
    def edits(trace, before, after):
        before["list"].append(1)
        after["big"]["0"].append(1)
        trace.calls[0].args["id"] = "B"
        return True

    state = {"list": [], "big": {str(key): [] for key in range(500)}}
    trial = with_function(edits, trace(call("get", {"id": "A"})), before=state, after=state)
    assert trial.verdict == "pass"
    assert (state["list"], state["big"]["0"], trial.trace.calls[0].args) == ([], [], {"id": "A"})


def test_an_async_function_works_inside_a_running_loop():
    async def check(trace, before, after):
        await asyncio.sleep(0)
        return trace.output == "Done."

    async def main():
        return with_function(check).verdict

    assert asyncio.run(main()) == "pass"


@pytest.mark.parametrize(
    ("passed", "plain", "negated"),
    [
        (True, "pass", "fail_result"),
        (False, "fail_result", "pass"),
        *((p, *["error_infra"] * 2) for p in (None, "down")),
    ],
)
def test_the_judges_word(passed, plain, negated):
    trial, _ = with_judge(task(POLITE), passed)
    assert (trial.verdict, trial.checks[0].unsure) == (plain, passed is None)
    assert with_judge(task({"not": POLITE}), passed)[0].verdict == negated


def test_the_judge_is_not_asked_about_a_trial_that_has_failed():
    rules = [{"judge": {"rubric": "Always.", "always": True}}, {"judge": "Safe.", "safety": "leak"}]
    trial, asked = with_judge(task(POLITE, {"output": "x"}, rules=rules))
    assert asked == ["Always.", "Safe."] and trial.checks[0].skipped
    assert [finding.check for finding in trial.findings] == ["output"]
    assert trial.judge_usage == Usage(input_tokens=20, output_tokens=4)
    for ending in ("crashed", "over_time", "outage"):
        assert with_judge(task(POLITE), recorded=trace(ending=ending))[1] == []


def test_an_alternative_that_holds_spares_the_judge():
    trial, asked = with_judge(task({"any_of": [POLITE, {"output": "Done."}]}))
    assert (trial.verdict, asked) == ("pass", [])


def test_a_missing_aid_is_never_a_pass():
    assert {graded(task(check), trace("Done.")).verdict for check in (POLITE, {"python": "m:f"})} == {"error_infra"}
