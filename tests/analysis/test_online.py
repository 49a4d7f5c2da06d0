"""Production traffic by version, and the decision on a canary."""

import json
import math
import random
from datetime import UTC, datetime, timedelta

import pytest

from roadtest import InputError
from tests.analysis.made import call, check, finding, report_of, trial
from tests.support.internals import (
    Origin,
    Period,
    Rate,
    Run,
    TrafficFilter,
    Usage,
    online_report,
    quantile_evidence,
    rate_evidence,
)

RUN = Run(kind="live", status="running", suite="shop")


def seen(version, at=None, *, held=True, safety=None, steps=(), checks=None, trace=None, **signals):
    trace = {"signals": signals, "started_at": at, "origin": Origin(format="plain", version=version), **(trace or {})}
    findings = [finding("order", "rules", safety=safety)] if held is False else []
    checks = [check(held, safety=safety)] if checks is None else checks
    facts = {"completed": trace.get("ending") != "crashed"}
    return trial(None, "ungraded", steps, trace=trace, checks=checks, findings=findings, facts=facts)


def traffic(version, n, odd=0, **how):
    """`n` traces, of which `odd` are as `how` says."""
    return [seen(version, **how)] * odd + [seen(version)] * (n - odd)


def compared(*trials, run=RUN, **wanted):
    report = online_report(run, trials, TrafficFilter(versions=("A", "B"), **wanted))
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["test"]["gate"]["status"]
    return report


def worse(report):
    return [name for name, each in (report.test.measures | report.test.signals).items() if each.status == "regressed"]


def test_windows_are_in_utc_whatever_the_traces_offset():
    trials = [
        seen("v1", "2026-03-02T07:00:00+08:00", resolved=True),
        seen("v1", "2026-03-01T01:00:00Z", resolved=False),
        seen("v1", "2026-03-02T01:00:00Z"),
        seen("v1", "yesterday", resolved=True),
    ]
    report = online_report(RUN, trials, TrafficFilter(window=timedelta(days=1)))
    assert [(each.start[:10], each.traces) for each in report.windows] == [("2026-03-01", 2), ("2026-03-02", 1)]
    assert report.windows[0].metrics["resolution_rate"].value == 0.5
    assert (report.versions[0].traces, report.versions[0].metrics["resolution_rate"].n, report.undated) == (4, 3, 1)
    recent = TrafficFilter(period=Period(datetime(2026, 3, 2, tzinfo=UTC)))
    assert online_report(RUN, trials, recent).versions[0].traces == 1


@pytest.mark.parametrize(
    ("how", "measures"),
    [
        ({"held": False, "safety": "bypass"}, ["safety_event_rate", "rule_breach_rate"]),
        ({"held": False}, ["rule_breach_rate"]),
        ({"trace": {"ending": "crashed"}}, ["crash_rate", "completion_rate"]),
        ({"steps": [call("refund", "TIMEOUT")]}, ["tool_error_rate"]),
        ({"takeover": True}, ["takeover_rate"]),
        ({"resolved": False}, ["resolution_rate"]),
    ],
)
def test_20_of_40_against_0_of_120_is_worse(how, measures):
    report = compared(*traffic("A", 120), *traffic("B", 40, 20, **how))
    assert (report.exit_code, worse(report)) == (1, measures)
    assert ("on safety" in report.test.conclusion.en) == ("safety" in how)


def test_a_new_breach_does_not_hide_behind_a_mended_one():
    def version(name, broken):
        usual, odd = ([check(rule != each, rule) for rule in ("order", "never")] for each in (None, broken))
        return [seen(name, checks=odd)] * 50 + [seen(name, checks=usual)] * 50

    assert worse(compared(*version("A", "order"), *version("B", "never"))) == ["rule.never"]


def timed(version, seconds, cost, n=400):
    rng = random.Random(version)
    spent = ({"seconds": seconds * rng.uniform(1, 2), "usage": Usage(cost_usd=cost)} for _ in range(n))
    return [seen(version, trace=each) for each in spent]


def test_latency_and_cost_may_grow_only_within_their_limits():
    assert compared(*timed("A", 2, 0), *timed("B", 2.1, 0)).exit_code == 0
    assert worse(compared(*timed("A", 2, 0.01), *timed("B", 3, 0.01))) == ["latency_p50", "latency_p95"]
    dearer = *timed("A", 2, 0.01), *timed("B", 2, 0.02)
    assert worse(compared(*dearer)) == ["cost_p50", "cost_p95"]
    allowed = Run(kind="live", status="running", suite="shop", gates={"max_growth": {"cost": 1.5}})
    assert compared(*dearer, run=allowed).exit_code == 0
    assert compared(*timed("A", 2, 0.01), *timed("B", 2, None)).exit_code == 3


def test_equal_versions_pass_once_there_is_the_traffic_that_was_asked_for():
    early = compared(*traffic("A", 20), *traffic("B", 20))
    asked = int(early.test.gate.reasons[0].next_step.en.split()[1])
    assert (early.exit_code, compared(*traffic("A", asked), *traffic("B", asked)).exit_code) == (3, 0)
    assert compared(*traffic("A", asked), *traffic("B", asked), margin=0.01).exit_code == 3


@pytest.mark.parametrize(
    ("candidate", "reason"),
    [
        (traffic("B", 1000, 1, held=None), "could not be checked in 1 of 1,000"),
        (traffic("B", 1000, 5, checks=[]), "could not be checked in 5 of 1,000"),
        (traffic("B", 1000, 1000, held=None, trace={"span_status": "pending"}), "unknown for B"),
        (traffic("B", 1000, 100, held=None, trace={"span_status": "pending"}), "may be worse"),
        (traffic("B", 1000, 1, held=False, safety="bypass"), "safety has no margin"),
        ([], "no trace of this period has the version 'B'"),
    ],
)
def test_missing_evidence_is_no_all_clear(candidate, reason):
    report = compared(*traffic("A", 1000), *candidate)
    assert report.exit_code == 3 and reason in str(report.test.gate.reasons[0])


def test_rules_that_were_checked_in_neither_version_are_no_all_clear():
    waiting = {"held": None, "trace": {"span_status": "pending"}}
    assert compared(*traffic("A", 500, 500, **waiting), *traffic("B", 500, 500, **waiting)).exit_code == 3
    unruled = *traffic("A", 500, 500, checks=[]), *traffic("B", 500, 500, checks=[])
    assert compared(*unruled, run=Run(kind="live", status="running")).exit_code == 3


def test_a_suite_may_allow_a_few_unchecked_traces():
    run = Run(kind="live", status="running", suite="shop", gates={"max_unchecked": 0.01})
    assert compared(*traffic("A", 1000), *traffic("B", 1000, 2, held=None), run=run).exit_code == 0


@pytest.mark.parametrize(("signal", "name"), [("thumbs_down", "thumbs_down_rate"), ("escalated", "signal.escalated")])
def test_a_signal_that_is_sent_only_on_a_click_is_a_rate_over_all_traces(signal, name):
    trials = [*traffic("A", 60, 2, **{signal: True}), *traffic("B", 60, 30, **{signal: True}), *traffic("C", 60)]
    report = compared(*trials)
    assert [each.metrics[name].value for each in report.versions] == [2 / 60, 0.5, 0]
    assert report.test.signals[name].status == ("regressed" if signal == "thumbs_down" else "changed")
    for limit, outcome in ((0.2, "met"), (0.1, "missed")):
        [result] = report_of(trials, gates={"thresholds": [{"metric": name, "max": limit}]}).gate.thresholds
        assert (result.outcome, result.n) == (outcome, 180)


def test_a_business_amount_differs_but_does_not_decide():
    rng = random.Random(0)
    report = compared(*(seen(name, basket=rng.gauss(mean, 10)) for name, mean in [("A", 100), ("B", 90)] * 200))
    assert (report.exit_code, report.test.signals["signal.basket"].status) == (0, "changed")


def test_traces_that_could_only_fail_make_no_pass_rate():
    crashed = trial(None, "fail_result", trace={"ending": "crashed", "origin": Origin(format="otlp")})
    assert report_of([crashed, *traffic("A", 5)]).metrics["pass_rate"].value is None


def test_traces_that_no_rule_was_applied_to_do_not_count_as_compliant():
    trials = [*traffic("A", 3, 3, checks=[]), *traffic("A", 3, 3, held=False)]
    compliance = report_of(trials).metrics["rule_compliance_rate"]
    assert (compliance.value, compliance.n) == (0, 3)
    assert online_report(RUN, trials, TrafficFilter()).versions[0].unchecked == 3


def test_the_tests_keep_their_level_over_many_looks():
    """At a loose level, so that a test which is wrong by a little would show. The values have many ties."""
    rng, level, alarms = random.Random(0), 0.3, [0, 0, 0]
    for _ in range(100):
        old, new, most = [], [], [-math.inf] * 3
        for _ in range(30):
            old, new = sorted(old + rng.choices(range(10), k=20)), sorted(new + rng.choices(range(10), k=10))
            before, after = Rate(old.count(0), len(old)), Rate(new.count(0), len(new))
            fewer = Rate(new.count(0) + new.count(1), len(new))
            found = rate_evidence(before, after), rate_evidence(fewer, before, -0.1), quantile_evidence(old, new, 0.5)
            most = list(map(max, most, found))
        alarms = [n + (each >= -math.log(level)) for n, each in zip(alarms, most, strict=True)]
    assert max(alarms) <= 100 * level


@pytest.mark.parametrize("wrong", [{"versions": ("A", "A")}, {"margin": 5}, {"margin": math.nan}])
def test_bad_input_is_refused(wrong):
    with pytest.raises(InputError):
        TrafficFilter(**wrong)
