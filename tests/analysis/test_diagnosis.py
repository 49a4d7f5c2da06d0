import pytest

from tests.analysis.made import call, finding, model, outcomes, report_of, trial
from tests.support.internals import pass_counts


def advice(report):
    return {each.kind: each for each in report.advice}


@pytest.mark.parametrize(
    ("failed", "layer", "hint"),
    [
        (trial("t", "fail_tool"), "tool", "error messages"),
        (trial("t", "fail_result", [call("x", "INVALID_ARGUMENT"), call("x")]), "tool", "rejected the arguments"),
        (trial("t", "fail_result", findings=[finding(), finding("crash", "trial")]), "tool", "crashed"),
        (trial("t", "fail_process"), "policy", "broke a rule"),
        (trial("t", "fail_budget"), "model", "budget"),
        (trial("t", "fail_budget", [call("x")] * 4), "prompt", "repeated the same calls"),
        (trial("t", "fail_result", [call("x", label="wrong_args")]), "prompt", "argument extraction"),
        (trial("t", "fail_result", trace={"unanswered": "Which order?"}), "eval_bug", "no scripted reply"),
        (trial("t", "fail_result"), "prompt", "instructions"),
        (trial("t", "error_infra", findings=[finding("outage", "trial")]), None, "neither for nor against"),
    ],
)
def test_each_pattern_points_to_its_layer(failed, layer, hint):
    [group] = report_of([failed]).failures
    assert group.layer == layer
    assert hint in group.evidence[0].en


def test_a_question_that_no_reply_matches_is_a_possible_eval_bug():
    report = report_of([trial("t", "fail_result", trace={"unanswered": "Which order?"})])
    assert advice(report)["unanswered"].layer == "eval_bug"
    assert "Which order?" in advice(report)["unanswered"].text.en


def test_a_failing_reference_is_the_tasks_fault():
    report = report_of(outcomes(a="F"), {"a": {"reference_error": "no such order"}})
    assert (report.failures[0].layer, advice(report)["reference_fails"].tasks) == ("eval_bug", ["a"])


@pytest.mark.parametrize(
    ("agent", "letters", "layer"), [("b", "FF", "eval_bug"), ("b", "FP", "prompt"), ("a", "FF", "prompt")]
)
def test_a_task_that_no_agent_ever_passes_is_suspect(agent, letters, layer):
    other = pass_counts(report_of(outcomes(t=letters), agent=agent))
    assert report_of(outcomes(t="F"), agent="a", options={"others": [other]}).failures[0].layer == layer


def test_a_phrasing_that_always_fails_is_not_flakiness():
    rows = [(0, "pass"), (1, "fail_result")]
    worded = [trial("worded", verdict, utterance=said, repeat=at) for said, verdict in rows for at in range(3)]
    report = report_of([*worded, *outcomes(flips="PPF")])
    assert (report.flaky, advice(report)["phrasing"].tasks) == (["flips"], ["worded"])
    assert "fitted to a wording" in report.failures[0].evidence[0].en


def test_a_person_overrules_the_layer():
    [group] = report_of(outcomes(a="FF"), options={"layers": {"a.0.1": "eval_bug"}}).failures
    assert (group.layer, group.overruled) == ("eval_bug", True)


def test_safety_comes_first_then_the_largest_group():
    unsafe = [finding(), finding("order", "rules", "paid unchecked", safety="bypass", call=2)]
    trials = [*outcomes(a="FF", b="FFF", c="F", d="F", e="L" * 9), trial("f", "fail_result", repeat=4, findings=unsafe)]
    report = report_of(trials)
    assert [(each.size, each.verdict) for each in report.failures] == [
        (1, "fail_result"),
        (7, "fail_result"),
        (9, "error_infra"),
    ]
    first, second, _ = report.failures
    assert [(each.task, each.repeat, each.call) for each in first.examples] == [("f", 4, 2)]
    assert (second.tasks, [each.trial for each in second.examples]) == (list("bacd"), ["a.0.0", "b.0.0", "c.0.0"])
    assert report.conclusion.en.endswith("Fix first (policy, 1 trial): paid unchecked.")
    assert "优先修复" in report.conclusion.zh


def test_advice_on_a_struggling_system():
    def slow(at):
        steps = [model(1000 + 400 * at, context_window=10_000), model(None, "500")]
        steps += [call("x", "INVALID_ARGUMENT"), call("x", args={"a": 1})]
        return trial(
            "t", steps=steps, repeat=at, trace={"seconds": at, "ending": "over_time" if at < 2 else "answered"}
        )

    assert advice(report_of([slow(at) for at in range(25)], {"t": {"hard_cases": ["fault"]}})).keys() == {
        "invalid_arguments",
        "hidden_retries",
        "timeout_rate",
        "model_error_rate",
        "context_window_use",
        "context_latency",
    }


def test_a_suite_with_no_hard_case_is_too_easy():
    assert advice(report_of(outcomes(a="P"))).keys() == {"too_easy"}
    assert not report_of(outcomes(a="P"), {"a": {"hard_cases": ["refusal"]}}).advice


@pytest.mark.parametrize(("judge", "warned"), [("Qwen3-235B", True), ("deepseek-chat", False)])
def test_a_judge_of_the_agents_family(judge, warned):
    report = report_of([trial(steps=[model(model="qwen-max")])], versions={"judge": judge})
    assert ("self_preference" in advice(report)) == warned
