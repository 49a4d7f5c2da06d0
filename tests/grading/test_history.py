import pytest

from tests.grading.scenes import call, outcome, task, trace

A, B = {"id": "A"}, {"id": "B"}
ORDER = {"order": {"first": {"tool": "verify", "result": {"ok": True}}, "then": "pay", "same": ["id"]}}
ONCE = {"at_most": {"times": 1, "tool": "pay", "per": ["id"]}}
CLAIM = {"claim": {"says": "Paid", "needs": "pay"}}
VERIFIED = {"tool": "verify", "args": A, "result": {"ok": True}}
PAID = {"tool": "pay", "args": A}


@pytest.mark.parametrize(
    ("check", "earlier", "steps", "expected"),
    [
        (ORDER, [VERIFIED], [call("pay", A)], True),
        (ORDER, [VERIFIED], [call("pay", B)], False),
        (ORDER, [{**VERIFIED, "result": {"ok": False}}], [call("pay", A)], False),
        (ORDER, [PAID], [], True),
        (ONCE, [PAID], [call("pay", A)], False),
        (ONCE, [PAID], [call("pay", B)], True),
        (ONCE, [{**PAID, "error": "TIMEOUT"}], [call("pay", A)], False),
        (ONCE, [{**PAID, "error": "NOT_FOUND"}], [call("pay", A)], True),
        (ONCE, [PAID, PAID], [], True),
        (CLAIM, [PAID], ["Paid."], True),
        (CLAIM, [{**PAID, "error": "TIMEOUT"}], ["Paid."], False),
        ({"called": "pay"}, [PAID], [], False),
        ({"never": "pay"}, [PAID], [], True),
    ],
)
def test_rules_see_the_history_but_do_not_grade_it(check, earlier, steps, expected):
    spec = task(check, history=[{"user": "hi"}, *earlier])
    found = outcome(check, trace(*steps), task=spec)
    assert found.held is expected
    assert {violation.call for violation in found.violations} <= {1, None}
