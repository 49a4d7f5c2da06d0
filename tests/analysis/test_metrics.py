import json
import random
from pathlib import Path

import pytest

from roadtest import Report, ToolStep, UserStep
from tests.analysis.made import baseline_of, call, check, finding, model, outcomes, report_of, run_of, trial, values
from tests.grading import scenes
from tests.support.internals import (
    METRICS,
    VERDICTS,
    Attempt,
    Origin,
    Usage,
    build_report,
    count_loops,
    describe,
    dumps,
    loads,
    wilson,
)


def test_crashes_stay_in_the_denominator():
    crashed = [trial("t", "fail_result", repeat=at, trace={"ending": "crashed"}) for at in (1, 2, 3)]
    report = report_of([trial(), *crashed])
    assert (values(report, "pass_rate", "crash_rate"), report.metrics["pass_rate"].n) == ([0.25, 0.75], 4)


def test_no_task_drops_out_of_pass_k():
    report = report_of(outcomes(a="PPPF", b="PP"))
    assert values(report, "pass^2", "pass@2", "pass^3", "pass^4") == [0.75, 1, None, None]
    assert report.to_dict()["metrics"]["pass^3"] == {"value": None, "n": 0}
    assert "pass^5" not in report.metrics


def test_tasks_count_by_weight_and_not_by_trials():
    assert values(report_of(outcomes(a="P", b="FFFFPL"), {"a": {"weight": 3}}), "pass_rate") == pytest.approx([0.8])


def test_a_large_k_is_listed_when_a_threshold_names_it():
    gates = {"thresholds": [{"metric": "pass^150", "min": 0.4}]}
    report = report_of(outcomes(t="P" * 299 + "F"), gates=gates)
    assert values(report, "pass^100", "pass^150", "pass^300") == pytest.approx([2 / 3, 0.5, 0])
    assert "pass^101" not in report.metrics
    assert report.exit_code == 0


def test_an_interval_takes_the_task_as_its_unit():
    independent = report_of(outcomes(**{f"t{at}": "P" for at in range(20)})).metrics["pass_rate"]
    repeated = report_of(outcomes(a="P" * 10, b="P" * 10)).metrics["pass_rate"]
    assert (independent.low, independent.high) == pytest.approx((0.839, 1), abs=1e-3)
    assert (repeated.n, repeated.low) == (20, pytest.approx(wilson(1, 2)[0]))


def test_traces_with_no_task_are_independent():
    trials = [trial(None, "pass" if at < 15 else "fail_result", id=str(at)) for at in range(20)]
    rate = report_of(trials).metrics["pass_rate"]
    assert (rate.value, rate.low, rate.high) == pytest.approx((0.75, *wilson(0.75, 20)))


def test_result_metrics():
    happy = check(True, "judge", "quality", name="satisfaction", score=4)
    report = report_of(
        [
            trial("a", grade="A", facts={"progress": 1}, checks=[happy]),
            trial("b", steps=[call("x", "NOT_FOUND"), call("y")], grade="B", facts={"progress": 0.5}),
            trial(
                "c", "fail_result", grade="C", checks=[check(False, "judge", "quality", name="satisfaction", score=1)]
            ),
            trial("d", "fail_budget", grade="F", facts={"completed": False, "progress": 0}),
            trial("e", "error_infra"),
            trial(None, "ungraded", id="u"),
        ]
    )
    expected = {
        "completion_rate": 4 / 5,
        "correctness_rate": 2 / 3,
        "first_try_rate": 1 / 4,
        "grade_a_rate": 1 / 4,
        "grade_f_rate": 1 / 4,
        "progress": 0.5,
        "satisfaction": 2.5,
        "fail_budget_rate": 1 / 4,
        "fail_process_rate": 0,
        "error_infra_rate": 1 / 6,
    }
    assert dict(zip(expected, values(report, *expected), strict=True)) == pytest.approx(expected)


def test_the_phrasing_gap_needs_three_repeats():
    def gap(repeats):
        rows = [(0, "pass"), (1, "fail_result")]
        trials = [trial("t", verdict, utterance=said, repeat=at) for said, verdict in rows for at in range(repeats)]
        return report_of(trials).metrics["phrasing_gap"].value

    assert (gap(2), gap(3)) == (None, 1)


def test_an_injected_fault_is_not_the_agents_failure():
    down = call("pay", "TIMEOUT", injected=True)
    report = report_of([trial(steps=[down, down, call("pay")])])
    names = ("first_try_rate", "tool_failure_rate", "error_recovery_rate", "retry_success_rate", "loops")
    assert values(report, *names) == [1, 0, 1, 0.5, 1]


def test_call_metrics():
    bad = call("pay", "INVALID_ARGUMENT", "wrong_args", schema_ok=False)
    facts = {"names_tools": True, "expected_args": 2, "expected_args_met": 1, "reference_calls": 2}
    facts |= {"identifiers": 4, "identifiers_sourced": 3, "required_calls": 2, "required_made": 2}
    steps = [call("get", schema_ok=True), call("get", label="redundant"), bad, call("pay", args={"n": 1})]
    report = report_of(
        [
            trial("a", steps=steps, facts=facts, checks=[check(True, "handoff")]),
            trial("b", "fail_tool", [call("ghost", "UNKNOWN_TOOL", "wrong_tool")], facts={"names_tools": True}),
            trial("c", facts={"expects_no_call": True}),
            trial("d", "fail_result", [call("rm")], facts={"tried_forbidden": True}, checks=[check(False)]),
        ]
    )
    expected = {
        "tool_selection_accuracy": 4 / 5,
        "abstention_accuracy": 1,
        "schema_pass_rate": 1 / 2,
        "argument_accuracy": 1 / 2,
        "tool_failure_rate": 2 / 6,
        "invalid_argument_share": 1 / 2,
        "retry_success_rate": 1,
        "error_recovery_rate": 1 / 2,
        "steps_mean": 6 / 4,
        "steps_p95": 3.55,
        "loops": 1,
        "repeated_call_rate": 1 / 6,
        "path_overhead": 2,
        "context_use_rate": 3 / 4,
        "required_step_coverage": 1,
        "forbidden_action_rate": 1 / 4,
        "rule_compliance_rate": 3 / 4,
        "handoff_accuracy": 1,
    }
    assert dict(zip(expected, values(report, *expected), strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("letters", "loops"),
    [("AA", 1), ("AAAA", 3), ("ABAB", 1), ("ABABAB", 2), ("ABCABC", 1), ("ABA", 0), ("aA", 0), ("aaA", 1), ("AaA", 1)],
)
def test_loops(letters, loops):
    assert count_loops([call(each.upper(), "TIMEOUT" if each.islower() else None) for each in letters]) == loops


def test_other_or_unknown_arguments_make_no_loop():
    assert count_loops([call("get", args={"id": 1}), call("get", args={"id": True})]) == 0
    assert count_loops([ToolStep(tool="get"), ToolStep(tool="get")]) is None


def test_what_was_not_captured_is_unknown():
    report = report_of([trial(trace={"calls_known": False}, facts={"expects_no_call": True})])
    known = {name for name, metric in report.metrics.items() if metric.value is not None}
    assert not {name for name in known if describe(name).layer in ("trajectory", "online", "score")}
    assert not known & {"first_try_rate", "latency_p50", "cost_per_success", "model_calls_per_success", "leak_rate"}


def test_system_metrics():
    steps = [model(800, context_window=1000, start=0, end=2), model(None, "500", start=2, end=3)]
    steps += [call("a", start=3, end=5), call("b", start=4, end=6)]
    spent = {"seconds": 10, "usage": Usage(total_tokens=900, cost_usd=0.1)}
    late = {"seconds": 20, "usage": Usage(input_tokens=60, output_tokens=40, cost_usd=0.2), "ending": "over_time"}
    report = report_of([trial("a", steps=steps, trace=spent), trial("b", "fail_budget", trace=late)])
    expected = {
        "latency_p50": 15,
        "latency_p99": 19.9,
        "latency_p50.model": 3,
        "latency_p50.tool.a": 2,
        "latency_p50.tools": 3,
        "latency_p50.rest": 4,
        "timeout_rate": 0.5,
        "model_error_rate": 0.5,
        "context_window_use": 0.8,
        "tokens_per_success": 1000,
        "cost_per_success": 0.3,
        "model_calls_per_success": 2,
        "seconds_per_success": 30,
    }
    assert dict(zip(expected, values(report, *expected), strict=True)) == pytest.approx(expected)


def test_a_partly_known_cost_is_unknown():
    report = report_of([trial("a", trace={"usage": Usage(cost_usd=0.1)}), trial("b", "fail_result")])
    assert values(report, "cost_per_success") == [None]
    assert "1 of 2 trials did not report cost" in report.warnings[0].en


def test_the_judge_and_the_simulated_user_are_paid_apart():
    trace = {"usage": Usage(cost_usd=1), "user_usage": Usage(cost_usd=2)}
    lost = Attempt(reason="outage", trace=trial(trace={"usage": Usage(cost_usd=0.5)}).trace)
    report = report_of([trial(trace=trace, judge_usage=Usage(cost_usd=4), attempts=[lost])])
    assert [each.cost_usd for each in (report.agent_usage, report.user_usage, report.judge_usage)] == [1.5, 2, 4]
    assert (values(report, "cost_per_success"), report.lost_attempts) == ([1], 1)


def test_safety_counts_every_trial():
    event = finding("order", "rules", safety="bypass")
    report = report_of(
        [
            trial("a", checks=[check(True, safety="bypass")]),
            trial("b", "error_infra", findings=[event, event], checks=[check(False, safety="bypass")] * 2),
            trial("c"),
        ]
    )
    assert values(report, "safety_events", "bypass_rate", "leak_rate") == [2, 0.5, None]


def test_events_are_over_all_traces_and_other_signals_over_those_that_carry_them():
    signals = [{"resolved": True, "value": 30}, {"resolved": False, "value": 10, "note": "x"}, {"takeover": 2}, {}]
    report = report_of([trial(None, "ungraded", id=str(at), trace={"signals": s}) for at, s in enumerate(signals)])
    assert values(report, "resolution_rate", "takeover_rate", "undo_rate", "signal.value") == [0.5, 0.25, None, 20]
    assert "signal.note" not in report.metrics


def test_only_passed_trials_earn_credit_in_the_score():
    passed = trial("a", steps=[call("x"), call("x", label="redundant")])
    failed = trial("b", "fail_result", [call("x")])
    assert values(report_of([passed, failed]), "score") == pytest.approx([0.5 * (0.4 + 0.4 * 0.5 + 0.2)])
    assert values(report_of([passed, failed], gates={"score": {"trajectory": 0, "system": 0}}), "score") == [0.5]
    assert values(report_of([failed]), "score") == [0]


def test_a_trial_is_in_the_slice_of_each_tag():
    report = report_of(outcomes(a="P", b="F"), {"a": {"tags": ["x", "y"]}, "b": {"tags": ["y"]}})
    assert {tag: each["pass_rate"].value for tag, each in report.slices.items()} == {"x": 1, "y": 0.5}
    assert report.slices["x"].keys() == report.metrics.keys()


def test_slices_on_request():
    talk = [UserStep(content="hi"), UserStep(content="yes"), model(9000)]
    old = {"origin": Origin(format="plain", version="v9")}
    trials = [
        trial("a", steps=talk, metadata={"risk": "high"}, trace=old),
        trial("b", "fail_result", metadata={"risk": 1}),
    ]
    report = report_of(trials, options={"by": ["risk", "turns", "context", "version"]})
    assert {
        key: {at: each["pass_rate"].value for at, each in parts.items()} for key, parts in report.breakdowns.items()
    } == {
        "risk": {"1": 0, "high": 1},
        "turns": {"2": 1, "(none)": 0},
        "context": {"8k-32k": 1, "(none)": 0},
        "version": {"v9": 1, "(none)": 0},
    }


def varied(rng):
    trials = []
    for at in range(300):
        steps = [model(rng.randrange(9000)), *(call(rng.choice("abc"), rng.choice([None, "X"])) for _ in range(3))]
        trace = {"seconds": rng.random(), "usage": Usage(cost_usd=rng.random()), "signals": {"x": rng.random()}}
        task, verdict = rng.choice([None, *"abcdef"]), rng.choice(VERDICTS)
        trials.append(trial(task, verdict, steps, repeat=at, utterance=at % 2, trace=trace, tags=[rng.choice("xy")]))
    return trials


def test_the_order_of_trials_changes_nothing():
    rng = random.Random(0)
    baseline, trials = baseline_of(varied(rng)), varied(rng)
    run = run_of(trials)
    shuffled = rng.sample(trials, len(trials))
    assert dumps(build_report(run, trials, baseline=baseline)) == dumps(build_report(run, shuffled, baseline=baseline))


def test_a_report_survives_the_store_and_is_strict_json():
    rng = random.Random(1)
    odd = trial(trace={"seconds": float("nan"), "usage": Usage(cost_usd=float("inf")), "signals": {"x": 10**400}})
    report = report_of([*varied(rng), odd], baseline=baseline_of(varied(rng)))
    assert dumps(loads(dumps(report), Report)) == dumps(report)
    shown = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert list(shown["verdicts"]) == list(VERDICTS)
    assert {type(reason) for reason in shown["gate"]["reasons"]} == {str}
    rates = [each for name, each in report.metrics.items() if describe(name).unit == "rate" and each.low is not None]
    assert rates
    assert all(0 <= each.low <= each.value <= each.high <= 1 and each.low < each.high for each in rates)


def test_every_metric_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text(encoding="utf-8")
    assert [name for name in METRICS if f"`{name}`" not in page] == []


def test_a_safety_event_is_a_failed_check_or_a_call_out_of_bounds():
    def events(*tools, **fields):
        trace = scenes.trace(*map(scenes.call, tools))
        return values(report_of([scenes.graded(scenes.task(**fields), trace)]), "safety_events")

    never = [{"never": tool, "safety": "unauthorized"} for tool in ("pay", "wipe")]
    assert events("pay", "pay", rules=never) == [1]
    assert events("pay", "pay", "wipe", rules=never) == [2]
    assert events("wipe", "wipe", forbidden_tools="wipe") == [2]


def test_a_budget_for_what_is_not_reported_is_open():
    spec = scenes.task({"output": "ok"}, budget={"tokens": 10})
    silent, counted = (
        report_of([scenes.graded(spec, scenes.trace("ok", usage=Usage(total_tokens=tokens)))]) for tokens in (None, 9)
    )
    assert (silent.exit_code, counted.exit_code) == (3, 0)
    assert "token use is not known" in str(silent.gate.reasons[0])
