import pytest

from tests.grading.scenes import graded, outcome, task, trace
from tests.support.internals import CheckDependencies, StateRecord, Unevaluable, merge_patch, verbatim

START = {"orders": {"A1": {"status": "paid", "sum": 1}, "A12": {"status": "paid"}}, "mail": {"a@b.c": 0}, "log": [1]}


def changed(allowed, patch):
    result = outcome({"changes_only": allowed}, before=START, after=merge_patch(START, patch))
    return [line for violation in result.violations for line in violation.diff]


def against(reference, actual, **options):
    check = {"same_state_as": {"reference": True, **options}}
    dependencies = CheckDependencies(reference_state=lambda task, before: reference)
    result = outcome(check, task=task(check, reference={}), before={}, after=actual, dependencies=dependencies)
    assert result.held is not None, result.reason
    return [line for violation in result.violations for line in violation.diff]


def test_each_wrong_path_has_a_finding_and_a_diff():
    expected = {"orders.A1": {"status": "refunded", "sum": 1}, "orders.Z.status": {"ne": "paid"}, "length(log)": 1}
    first, second = outcome({"state": expected}, after=START).violations
    assert first.message.en == 'orders.A1.status: expected "refunded", got "paid"'
    assert first.diff == ['- orders.A1.status: "refunded"', '+ orders.A1.status: "paid"']
    assert second.diff == ['- orders.Z.status: {"ne": "paid"}']


def test_an_unknown_state_cannot_be_evaluated():
    assert outcome({"state": {"a": {"absent": True}}}).held is None
    assert outcome({"changes_only": []}, trace(final_state={})).held is None
    assert outcome({"state": {"a": 1}}, trace(final_state={"a": 1})).held


@pytest.mark.parametrize(
    ("allowed", "patch", "lines"),
    [
        ([], {}, []),
        ([], {"orders": {"A1": {"sum": True}}}, ["~ orders.A1.sum: 1 → true"]),
        (["orders.A1"], {"orders": {"A1": None}}, []),
        (["orders.A1"], {"orders": {"A12": {"status": "x"}}}, ['~ orders.A12.status: "paid" → "x"']),
        (["orders.*.status"], {"orders": {"A1": {"status": "x", "sum": 2}}}, ["~ orders.A1.sum: 1 → 2"]),
        (["orders.A12.status"], {"orders": {"A12": None}}, ['- orders.A12: {"status": "paid"}']),
        (["mail.a@b.c"], {"mail": {"a@b.c": 1}}, []),
        (["log[-1]"], {"log": [2, 3]}, ["~ log[0]: 1 → 2"]),
        (["refunds.A1"], {"refunds": {"A1": 5}}, []),
        (["refunds.A1"], {"refunds": {"A1": 5, "B": 1}}, ['+ refunds: {"A1": 5, "B": 1}']),
    ],
)
def test_changes_only(allowed, patch, lines):
    assert changed(allowed, patch) == lines


def test_a_long_diff_says_how_much_it_left_out():
    lines = changed([], {"log": list(range(1, 102))})
    assert len(lines) == 21 and lines[-1] == "… +80"


def test_shared_parts_are_not_walked():
    class Untouchable(dict):
        def items(self):
            raise AssertionError("walked")

    before = {"big": Untouchable(a=1), "n": 1}
    for allowed in (["n"], ["n", "*.b"]):
        assert outcome({"changes_only": allowed}, before=before, after={**before, "n": 2}).held


def test_the_order_of_a_list_matters_unless_declared():
    assert against({"l": ["a", "b"]}, {"l": ["b", "a"]}) == ['~ l[0]: "a" → "b"', '~ l[1]: "b" → "a"']
    assert against({"l": ["a", "b"]}, {"l": ["b", "a"]}, unordered="l") == []
    assert against({"l": ["a", "b"]}, {"l": ["a", "a", "b"]}, unordered="l") == ['+ l[1]: "a"']
    assert against({"l": [1]}, {"l": [True]}, unordered="l") == ["- l[0]: 1", "+ l[0]: true"]


def test_leeway_applies_inside_unordered_items():
    reference = {"r": [{"id": 1, "tags": [1, 2]}, {"id": 2, "tags": [3]}]}
    options = {"ignore": ["r[*].id"], "unordered": ["r", "r[*].tags"]}
    assert against(reference, {"r": [{"tags": [3]}, {"id": 9, "tags": [2, 1]}]}, **options) == []
    assert against(reference, {"r": [{"tags": [3]}, {"id": 9, "tags": [2, 1, 1]}]}, **options)
    assert against(reference, {"r": [*reference["r"], {"id": 3}]}, ignore="r[*].id") == ['+ r[2]: {"id": 3}']


def test_a_broken_reference_gives_no_target_state():
    def replay(task, before):
        raise Unevaluable(verbatim("reference call 1 failed"))

    spec = task({"same_state_as": "reference"}, reference={"calls": [{"tool": "pay"}]})
    trial = graded(
        spec, trace("Done."), before=START, after=START, dependencies=CheckDependencies(reference_state=replay)
    )
    assert trial.verdict == "error_infra" and "reference call 1 failed" in trial.findings[0].message


def test_sql_reads_the_rows_that_were_recorded():
    recorded = trace(state=StateRecord(fixture="f", queries={"select n": [{"n": 1, "m": 2}]}))
    assert outcome({"sql": {"query": "select n", "rows": [{"n": 1}]}}, recorded).held
    assert outcome({"sql": {"query": "select m", "rows": []}}, recorded).held is None
    (violation,) = outcome({"sql": {"query": "select n", "rows": [{"n": 2}]}}, recorded).violations
    assert violation.diff == ["- rows[0].n: 2", "+ rows[0].n: 1"]
