import pytest

from roadtest import ToolStep
from tests.analysis.made import baseline_of, call, check, decision, finding, outcomes, report_of, run_of, trial
from tests.support.internals import Gates, Selection, Usage, gate_problems, sample_size_warnings

PASSED = ("passed", [])
FAILED = ("blocked", ["failure"])


def limit(metric="pass_rate", **fields):
    return {"thresholds": [{"metric": metric, **fields}]}


def test_by_default_any_failure_blocks():
    assert decision(report_of(outcomes(a="PP"))) == PASSED
    assert decision(report_of(outcomes(a="PF"))) == FAILED


def test_outages_leave_it_undecided():
    report = report_of(outcomes(a="PLLLL"))
    assert report.exit_code == 3
    assert "1 of 5 scored" in report.conclusion.en


def test_a_few_outages_are_allowed_unless_a_task_has_nothing_else():
    assert decision(report_of(outcomes(a="P" * 19 + "L"))) == PASSED
    assert decision(report_of(outcomes(a="P" * 19, b="L"))) == ("undecided", ["unscored"])


def test_blocked_outranks_undecided():
    assert decision(report_of(outcomes(a="FL"), status="interrupted")) == (
        "blocked",
        ["failure", "incomplete", "infra"],
    )


@pytest.mark.parametrize("fields", [{"status": "running"}, {"status": "stopped"}, {"planned": 3}])
def test_an_unfinished_run_never_passes(fields):
    assert decision(report_of(outcomes(a="PP"), **fields)) == ("undecided", ["incomplete"])


def test_a_run_of_nothing_never_passes():
    assert decision(report_of([])) == ("undecided", ["unscored"])


def test_traffic_without_outcomes_passes_only_on_a_threshold_that_speaks_for_it():
    trials = [trial(None, "ungraded", id="1", trace={"signals": {"resolved": True}, "seconds": 1})]
    assert report_of(trials).exit_code == report_of(trials, gates=limit("latency_p95", max=5)).exit_code == 3
    assert report_of(trials, gates=limit("resolution_rate", min=0.9)).exit_code == 0


@pytest.mark.parametrize("fields", [{"verdict": "fail_process"}, {"verdict": "pass"}, {"confirmation": True}])
def test_one_safety_event_blocks_whatever_the_numbers(fields):
    unsafe = trial("a", repeat=99, findings=[finding("order", "rules", safety="bypass", attempt=1)], **fields)
    report = report_of([*outcomes(a="P" * 30), unsafe], gates=limit(min=0.5))
    assert decision(report) == ("blocked", ["safety"])
    assert (report.failures[0].safety, report.failures[0].layer) == ("bypass", "policy")


def test_a_safety_check_that_could_not_be_evaluated_is_no_pass():
    def with_check(**fields):
        unknown = trial("a", "fail_result", repeat=99, checks=[check(None, safety="leak", **fields)])
        return decision(report_of([*outcomes(a="PPP"), unknown], gates=limit(min=0.5)))

    assert with_check() == ("undecided", ["unevaluated_safety"])
    assert with_check(skipped=True) == PASSED


@pytest.mark.parametrize(
    ("share", "letters", "status"),
    [(1, "PPPPF", "blocked"), (0.8, "PPPPF", "passed"), (0.8, "PPPFF", "blocked"), (0.8, "PPPPL", "undecided")],
)
def test_must_pass(share, letters, status):
    report = report_of(outcomes(a=letters, b="P" * 30), {"a": {"must_pass": share}}, gates=limit(min=0.5))
    assert decision(report) == (status, [] if status == "passed" else ["must_pass"])


@pytest.mark.parametrize(
    ("gates", "expected"),
    [
        (limit(min=0.5), PASSED),
        (limit("pass^2", min=0.5), PASSED),
        (limit(min=0.5, tag="x"), PASSED),
        (limit(min=0.5, tag="y"), FAILED),
        (limit(min=0.5, tier="smoke"), FAILED),
        (limit(min=0.5, tier="full"), PASSED),
        (limit(max=1), FAILED),
        (limit("pass@2", min=0.5), FAILED),
        (limit("steps_mean", max=9), FAILED),
        (limit(min=0.9), ("blocked", ["threshold"])),
        (limit("pass^3", min=0.1), ("undecided", ["threshold"])),
    ],
)
def test_only_a_floor_on_its_pass_rate_covers_a_failure(gates, expected):
    infos = {"a": {"tags": ["x"]}, "b": {"tags": ["y"], "tier": "smoke"}}
    assert decision(report_of(outcomes(a="PF", b="PP"), infos, gates=gates)) == expected


def test_a_value_on_its_bound_meets_it():
    trials = outcomes(a="P" + "F" * 9, b="P" * 7 + "F" * 3)
    assert decision(report_of(trials, gates=limit(min=0.4))) == PASSED


def test_a_threshold_that_the_selection_leaves_out_is_skipped_and_covers_nothing():
    gates = {
        "thresholds": [{"metric": "pass_rate", "min": 0, "tag": "x"}, {"metric": "pass^5", "min": 0, "tier": "full"}]
    }
    report = report_of(
        outcomes(a="F"), {"a": {"tier": "smoke"}}, gates=gates, suite_tags=["x"], selection=Selection(tier="smoke")
    )
    assert [each.outcome for each in report.gate.thresholds] == ["skipped", "skipped"]
    assert decision(report) == FAILED


def test_a_tag_that_nobody_knows_is_not_skipped():
    assert decision(report_of(outcomes(a="P"), gates=limit(min=1, tag="paymnets"))) == ("undecided", ["threshold"])


def test_an_agent_that_bypasses_the_gateway_is_noticed():
    ruled = {"rules_about_calls": True}
    assert decision(report_of([trial(facts=ruled)])) == ("undecided", ["no_calls"])
    assert "gateway" in report_of([trial("t", "fail_result", facts=ruled)]).warnings[0].en
    assert decision(report_of([trial(facts={**ruled, "expects_no_call": True})])) == ("undecided", ["no_calls"])
    assert decision(report_of([trial("a", facts=ruled), trial("b", steps=[call("x")])])) == PASSED


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        (1, 1.2, "met"),
        (1, 1.21, "missed"),
        (0, 0.1, "missed"),
        (0, 0, "met"),
        (1, None, "unknown"),
        (None, 1, "unknown"),
    ],
)
def test_limits_on_growth(old, new, outcome):
    def costing(cost):
        return [trial("a", trace={"usage": Usage(cost_usd=cost)})]

    report = report_of(costing(new), gates={"max_growth": {"cost": 0.2}}, baseline=baseline_of(costing(old)))
    assert report.gate.thresholds[0].outcome == outcome
    assert report.exit_code == {"met": 0, "missed": 1, "unknown": 3}[outcome]


def test_growth_is_unknown_if_some_trials_of_a_task_did_not_report_it():
    trials = [trial(trace={"usage": Usage(cost_usd=cost)}, repeat=at) for at, cost in enumerate([1, None])]
    gates, baseline = {"max_growth": {"cost": 0.2}}, baseline_of(trials[:1])
    assert decision(report_of(trials, gates=gates, baseline=baseline)) == ("undecided", ["growth"])
    assert decision(report_of(trials, gates=gates | {"max_unchecked": 0.5}, baseline=baseline)) == PASSED


def test_a_threshold_on_a_tag_is_not_dodged_by_another_case():
    gates = {"thresholds": [{"metric": "pass_rate", "min": 0.5}, {"metric": "pass_rate", "min": 1, "tag": "pay"}]}
    report = report_of(outcomes(a="P", b="F"), {"a": {"tags": ["pay"]}, "b": {"tags": ["Pay"]}}, gates=gates)
    assert decision(report) == ("blocked", ["threshold"])


@pytest.mark.parametrize(
    ("metric", "bound", "partial"),
    [
        ("tool_failure_rate", {"max": 0}, {"steps": [call("pay", captured="attempt")]}),
        ("first_try_rate", {"min": 1}, {"steps": [call("pay", captured="attempt")]}),
        ("repeated_call_rate", {"max": 0}, {"steps": [ToolStep(tool="pay", label="ok")] * 2}),
        ("satisfaction", {"min": 1}, {"checks": [check(None, "judge", "quality", name="satisfaction")]}),
    ],
)
def test_a_threshold_is_open_if_trials_lack_the_part_that_it_is_measured_from(metric, bound, partial):
    whole = trial(steps=[call("pay")], checks=[check(True, "judge", "quality", name="satisfaction")])
    gates = {"thresholds": [{"metric": metric, **bound}]}
    assert decision(report_of([whole], gates=gates)) == PASSED
    assert decision(report_of([whole, trial(repeat=1, **partial)], gates=gates)) == ("undecided", ["threshold"])


def test_a_limit_on_growth_is_skipped_without_a_baseline():
    report = report_of(outcomes(a="P"), gates={"max_growth": {"steps": 0}})
    assert (report.exit_code, report.gate.thresholds[0].outcome) == (0, "skipped")


@pytest.mark.parametrize(
    ("threshold", "at", "hint"),
    [
        ({"metric": "pass_rat", "min": 1}, ("metric",), "did you mean 'pass_rate'"),
        ({"metric": "pass^0", "min": 1}, ("metric",), "unknown metric"),
        ({"metric": "signal.resolved", "min": 1}, ("metric",), "resolution_rate"),
        ({"metric": "loops"}, (), "needs a min or a max"),
        ({"metric": "loops", "min": 2, "max": 1}, ("min",), "above max"),
        ({"metric": "crash_rate", "max": 5}, ("max",), "from 0 to 1"),
    ],
)
def test_mistakes_in_gates_are_placed(threshold, at, hint):
    sound = [{"metric": name, "max": 1} for name in ("pass@12", "latency_p95.tool.refund", "signal.paid")]
    [(loc, message)] = gate_problems(Gates.model_validate({"thresholds": [*sound, threshold]}))
    assert loc == ("thresholds", 3, *at)
    assert hint in message


def test_a_run_too_small_to_decide_says_so_beforehand():
    few, many = outcomes(a="P", b="P"), outcomes(**{f"t{at}": "PPPPP" for at in range(30)})
    assert "--repeats 3" in sample_size_warnings(run_of(few, gates=limit("pass^3", min=1)))[0].en
    assert "in common" in sample_size_warnings(run_of(few), baseline_of(many))[0].en
    assert "any drop" in sample_size_warnings(run_of(few), baseline_of(few))[0].en
    assert sample_size_warnings(run_of(many, gates=limit("pass^3", min=1)), baseline_of(many)) == []


def test_a_default_run_leaves_out_the_extended_tier():
    report = report_of(outcomes(a="P"), gates=limit("pass^5", min=1, tier="extended"))
    assert (report.exit_code, report.gate.thresholds[0].outcome) == (0, "skipped")


def test_imported_traces_that_lack_a_tag_do_not_skip_its_threshold():
    report = report_of(outcomes(a="P"), gates=limit(min=1, tag="x"), kind="import", planned=None, suite_tags=["x"])
    assert decision(report) == ("undecided", ["threshold"])


@pytest.mark.parametrize(("tier", "status"), [("full", "blocked"), ("extended", "passed")])
def test_naming_a_task_does_not_bring_in_the_thresholds_of_a_larger_tier(tier, status):
    gates = {"thresholds": [{"metric": "pass_rate", "min": 0.5, "tier": "extended"}]}
    report = report_of(outcomes(a="PF"), {"a": {"tier": tier}}, gates=gates, selection=Selection(tasks=["a"]))
    assert report.gate.status == status


def unevaluated(task, repeat, verdict="error_infra", **fields):
    return trial(task, verdict, repeat=repeat, findings=[finding("python", unevaluated=True)], **fields)


def test_a_check_that_could_not_be_evaluated_is_neither_lost_nor_passed():
    trials = [*outcomes(a="P", b="P" * 100), *(unevaluated("a", repeat) for repeat in range(1, 5))]
    report = report_of(trials, gates={"max_infra": 1})
    assert decision(report) == ("undecided", ["unevaluated"])
    assert report.metrics["pass_rate"].value == pytest.approx((0.2 + 1) / 2)
    assert report.failures[0].layer == "eval_bug"


@pytest.mark.parametrize(("letters", "status"), [("PPP", "undecided"), ("PFF", "blocked")])
def test_a_floor_is_missed_only_if_the_unevaluated_trials_could_not_have_met_it(letters, status):
    assert report_of([*outcomes(a=letters), unevaluated("a", 9)], gates=limit(min=0.9)).gate.status == status


def traffic(count, **fields):
    return [trial(None, "ungraded", id=f"{at}{fields}", checks=[check(True)], **fields) for at in range(count)]


def test_one_trace_in_which_a_rule_could_not_be_checked_leaves_traffic_open():
    gates = limit("rule_compliance_rate", min=0.9)
    assert decision(report_of(traffic(100), gates=gates)) == PASSED
    blind = unevaluated(None, 0, "ungraded", checks=[check(None)])
    assert decision(report_of([*traffic(100), blind], gates=gates)) == ("undecided", ["unevaluated"])


@pytest.mark.parametrize(
    ("threshold", "measured"),
    [
        (limit("resolution_rate", min=0.9), traffic(10, trace={"signals": {"resolved": True}})),
        (limit(min=0.9), [trial(None, id=f"ok{at}") for at in range(10)]),
    ],
)
def test_a_rate_over_a_small_part_of_the_traffic_is_open(threshold, measured):
    assert decision(report_of(measured, gates=threshold)) == PASSED
    assert decision(report_of([*measured, *traffic(10)], gates=threshold)) == ("undecided", ["threshold"])
    assert decision(report_of([*measured, *traffic(10)], gates={**threshold, "max_unchecked": 0.5})) == PASSED


def test_a_trace_without_an_outcome_does_not_hide_among_successes():
    assert decision(report_of([trial(None, id="ok"), *traffic(1)])) == ("undecided", ["unscored"])


@pytest.mark.parametrize(("most", "expected"), [(None, FAILED), (0.05, PASSED), (0, ("blocked", ["threshold"]))])
def test_a_limit_on_crashes_says_how_much_traffic_may_crash(most, expected):
    fields = {"findings": [finding("crash", "trial")], "trace": {"ending": "crashed"}, "checks": [check(True)]}
    thresholds = [{"metric": "rule_compliance_rate", "min": 1}]
    thresholds += [{"metric": "crash_rate", "max": most}] * (most is not None)
    report = report_of([*traffic(99), trial(None, "fail_result", id="c", **fields)], gates={"thresholds": thresholds})
    assert decision(report) == expected


@pytest.mark.parametrize(
    ("written", "called", "is_open"),
    [
        *(("delete_usr", "delete_user", True), ("refnud", "refund", True), ("Refund", "refund", True)),
        *(("deleteUser", "delete_user", True), ("user_delete", "delete_user", True), ("refunds", "refund", True)),
        *(("refund", "mcp__shop__refund", True), ("sendemail", "send_email", True), ("退款单", "退款", True)),
        *(("delete_user", "get_user", False), ("set_user", "get_user", False), ("unlock", "lock", False)),
        *(("refund_all", "refund", False), ("refund", "refund", False), ("pay_v1", "pay_v2", False)),
    ],
)
def test_a_name_in_a_rule_that_nearly_matches_a_seen_one_is_open(written, called, is_open):
    trials = [trial(steps=[call(called)])]
    assert decision(report_of(trials, rule_names={written: []})) == (
        ("undecided", ["unknown_name"]) if is_open else PASSED
    )
    assert decision(report_of(trials, rule_names={written: []}, declared_tools=[written])) == PASSED


@pytest.mark.parametrize(
    ("key", "status"), [("args.lines.ammount", 3), ("result.verifed", 3), ("args.lines.amount", 0), ("args.force", 0)]
)
def test_a_misspelt_key_of_arguments_or_results_is_open(key, status):
    trials = [trial(steps=[call("refund", args={"lines": [{"amount": 9}]}, result={"verified": True})])]
    assert report_of(trials, rule_names={"refund": [tuple(key.split("."))]}).exit_code == status


def test_the_report_lists_what_is_open_with_its_next_step():
    report = report_of(outcomes(a="PLL", b="P"), status="interrupted", gates=limit("cost_per_success", max=1))
    listed = report.to_dict()["gate"]["obligations"]
    assert {each["kind"] for each in listed if each["state"] == "open"} == {"incomplete", "infra", "threshold"}
    assert all(bool(each["next_step"]) == (each["state"] == "open") for each in listed)
    assert {"kind": "verdicts", "state": "met", "count": 2}.items() <= listed[-1].items()


@pytest.mark.parametrize(
    ("metric", "fields"), [("satisfaction", {"name": "satisfaction"}), ("progress", {"section": "milestones"})]
)
def test_a_threshold_does_not_skip_a_task_whose_check_was_never_evaluated(metric, fields):
    fields = {"section": "quality", **fields}
    rated = trial("a", checks=[check(True, **fields)], facts={"progress": 1})
    assert report_of([rated], gates=limit(metric, min=1)).exit_code == 0
    assert report_of([rated, trial("b", checks=[check(None, **fields)])], gates=limit(metric, min=1)).exit_code == 3
