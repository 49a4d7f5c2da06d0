import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from scipy import stats

from roadtest.analysis.online import TrafficFilter, online_report
from roadtest.core.errors import InputError
from roadtest.core.trace import Origin
from tests.analysis.made import trial

BOTH = TrafficFilter(versions=("v1", "v2"))


def seen(version, at=None, **signals):
    trace = {"signals": signals, "started_at": at, "origin": Origin(format="plain", version=version)}
    return trial(None, "ungraded", trace=trace)


def traffic(version, name, hits, n):
    return [seen(version, **{name: at < hits}) for at in range(n)]


def test_windows_are_in_utc_whatever_the_traces_offset():
    trials = [
        seen("v1", "2026-03-02T07:00:00+08:00", resolved=True),
        seen("v1", "2026-03-01T01:00:00Z", resolved=False),
        seen("v1", "2026-03-02T01:00:00Z"),
        seen("v1", "yesterday", resolved=True),
    ]
    report = online_report(trials, TrafficFilter(window=timedelta(days=1)))
    assert [(each.start[:10], each.traces) for each in report.windows] == [("2026-03-01", 2), ("2026-03-02", 1)]
    assert report.windows[0].metrics["resolution_rate"].value == 0.5
    assert (report.versions[0].traces, report.versions[0].metrics["resolution_rate"].n, report.undated) == (4, 3, 1)
    assert online_report(trials, TrafficFilter(since=datetime(2026, 3, 2, tzinfo=UTC))).versions[0].traces == 1


@pytest.mark.parametrize(
    ("name", "hits", "status"),
    [
        ("takeover", 45, "regressed"),
        ("resolved", 45, "improved"),
        ("paid", 45, "changed"),
        ("takeover", 25, "inconclusive"),
    ],
)
def test_two_versions_are_tested_by_fisher(name, hits, status):
    report = online_report([*traffic("v1", name, 20, 200), *traffic("v2", name, hits, 200)], BOTH)
    [change] = report.test.signals.values()
    assert change.p_value == pytest.approx(stats.fisher_exact([[20, 180], [hits, 200 - hits]]).pvalue)
    assert (change.status, report.test.regressed) == (status, status == "regressed")
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["test"]["candidate"] == "v2"


def test_amounts_are_tested_by_welch():
    rng = random.Random(0)
    old, new = ([rng.gauss(mean, 10) for _ in range(400)] for mean in (100, 101))
    trials = [*(seen("v1", value=each) for each in old), *(seen("v2", value=each) for each in new)]
    change = online_report(trials, BOTH).test.signals["signal.value"]
    assert change.p_value == pytest.approx(stats.ttest_ind(old, new, equal_var=False).pvalue, abs=1e-3)


def test_a_signal_that_one_version_lacks_is_not_tested():
    test = online_report([seen("v1", resolved=True), seen("v2")], BOTH).test
    assert (test.signals["resolution_rate"].p_value, test.signals["resolution_rate"].candidate.value) == (None, None)


def test_an_unknown_version_is_bad_input():
    with pytest.raises(InputError, match="'v2'; choose from v1"):
        online_report([seen("v1")], BOTH)
