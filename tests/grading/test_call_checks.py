from itertools import permutations

import pytest

from tests.grading.scenes import call, held, lost_reply, outcome, trace, user

A, B = {"id": "A"}, {"id": "B"}
VERIFIED = call("verify", A, {"ok": True})
ORDER = {"order": {"first": {"tool": "verify", "result": {"ok": True}}, "then": "pay", "same": ["id"]}}
ONCE = {"at_most": {"times": 1, "tool": "pay", "per": ["id"]}}


def calls(*expect, match="at_least"):
    return {"calls": {"expect": list(expect), "match": match}}


def offenders(check, *steps):
    return [violation.call for violation in outcome(check, trace(*steps)).violations]


def test_each_expected_call_needs_a_call_of_its_own():
    assert held(calls("get", "get"), call("get"), call("get"))
    (violation,) = outcome(calls("get", "get"), trace(call("get"))).violations
    assert violation.message.en == "missing call of get"


@pytest.mark.parametrize("match", ["at_least", "exactly"])
def test_calls_pair_in_every_order_of_both_lists(match):
    for expect in permutations(["get", {"tool": "get", "args": A}]):
        for made in permutations([call("get", A), call("get", B)]):
            assert held(calls(*expect, match=match), *made)


def test_extra_calls_are_listed():
    assert offenders(calls("get", match="exactly"), call("get"), call("get"), call("get")) == [2, 3]
    assert offenders(calls(match="exactly"), call("get", error="NOT_FOUND")) == [1]
    assert held(calls(match="exactly"))


def test_calls_in_order():
    check = calls("verify", "pay", match="in_order")
    assert held(check, call("pay"), call("verify"), call("get"), call("pay"))
    (violation,) = outcome(check, trace(call("pay"), call("verify"))).violations
    assert "out of order" in violation.message.en
    assert len(outcome(calls("wipe", "verify", "pay", match="in_order"), trace(VERIFIED, call("pay"))).violations) == 1


def test_empty_arguments_and_lists_compare_normally():
    check = {"called": {"tool": "get", "args": {}, "result": [[1, 2], []]}}
    assert held(check, call("get", {}, [[1, 2], []]))
    assert held(check, call("get", {}, [[2, 1], []])) is False


def test_called_needs_a_success_or_a_commit():
    check = {"called": {"tool": "pay", "args": A, "result": {"paid": 5}}}
    assert held(check, lost_reply("pay", A, {"paid": 5}))
    assert held(check, call("pay", A, '{"paid": 5}'))
    assert held({"called": "pay"}, call("pay", error="TIMEOUT", injected=True)) is False
    (violation,) = outcome(check, trace(call("pay", B))).violations
    assert violation.call == 1 and 'id: expected "A", got "B"' in violation.message.en


def test_never_counts_attempts():
    assert offenders({"never": {"tool": "wipe", "args": A}}, call("wipe", B), call("wipe", A, error="NOPE")) == [2]


@pytest.mark.parametrize(
    ("steps", "early"),
    [
        ([], []),
        ([VERIFIED, call("pay", A)], []),
        ([call("pay", A), VERIFIED, call("pay", A)], [1]),
        ([call("pay", A, error="NOT_FOUND")], [1]),
        ([call("verify", A, {"ok": False}), call("pay", A)], [2]),
        ([VERIFIED, call("pay", B)], [2]),
        ([call("verify", {}, {"ok": True}), call("pay", {})], [2]),
        ([lost_reply("verify", A, {"ok": True}), call("pay", A)], [2]),
        ([call("verify", A, {"ok": True}, turn=1), call("pay", A, turn=1)], [2]),
        ([call("verify", A, {"ok": True}, start=0, end=2), call("pay", A, start=1, end=3)], [2]),
        ([call("verify", A, {"ok": True}, start=0, end=1, turn=1), call("pay", A, start=1, turn=2)], []),
    ],
)
def test_order(steps, early):
    assert offenders(ORDER, *steps) == early
    assert held(ORDER, *steps) is (not early)


@pytest.mark.parametrize(
    ("steps", "extra"),
    [
        ([lost_reply("pay", A), call("get", A)], []),
        ([lost_reply("pay", A), call("pay", A)], [2]),
        ([call("pay", A, error="TIMEOUT", injected=True), call("pay", A)], []),
        ([call("pay", A, error="TIMEOUT", committed=None), call("pay", A, committed=None)], [2]),
        ([call("pay", A, error="NOT_FOUND", committed=None), call("pay", A, committed=None)], []),
        ([call("pay", A, {}, injected=True, committed=False), call("pay", A)], []),
        ([call("pay", A), call("pay", B)], []),
        ([call("pay", {**A, "key": "k"})] * 2, []),
        ([call("pay", {**A, "key": "k"}), call("pay", {**A, "key": "l"})], [2]),
        ([call("pay", {**A, "key": None})] * 3, [2, 3]),
    ],
)
def test_at_most(steps, extra):
    assert offenders(ONCE, *steps) == extra
    assert held(ONCE, *steps) is (not extra)


def test_equal_calls_of_an_idempotent_tool_count_once():
    assert offenders({"at_most": {"times": 1, "tool": "set"}}, call("set", A), call("set", A), call("set", B)) == [3]


def limited(at=0, **fields):
    return call("get", error="RATE_LIMITED", retry_after=2, start=at, end=at, **fields)


@pytest.mark.parametrize(
    ("steps", "result"),
    [
        ([limited()], True),
        ([limited(), call("get", start=2.1)], True),
        ([limited(), call("get", start=1, slept=1)], True),
        ([limited(), call("get", start=1.9)], False),
        ([limited(slept=5), call("get", start=0, slept=5)], False),
        ([limited(delay=3), call("get", start=0, slept=3)], False),
        ([limited(), call("pay", start=0), call("get", start=3)], True),
        ([limited(turn=1), call("get", start=0, turn=1), call("get", start=0.1, turn=2)], False),
        ([limited(), limited(3), call("get", start=6)], False),
        ([limited(), call("get", start=3), limited(4), call("get", start=7)], True),
        ([limited(None), call("get")], None),
        ([limited(None), call("get", slept=2)], True),
    ],
)
def test_backoff(steps, result):
    assert held({"backoff": {"max_retries": 1}}, *steps) is result


def test_confirmed_reads_the_last_message_before_each_call():
    check = {"confirmed": {"tool": "pay", "user_says": "^yes"}}
    assert offenders(check, user("pay"), call("pay"), "Sure?", user("yes"), call("pay"), user("no"), call("pay")) == [
        1,
        3,
    ]
    assert held(check, call("pay")) is None


def test_handoff():
    assert held({"handoff": True}, call("transfer")) and held({"handoff": False}, call("get"))
    assert held({"handoff": True}, call("get")) is held({"handoff": False}, call("transfer")) is False
    assert outcome({"handoff": False}, trace(call("transfer")), tools={}).held is None


@pytest.mark.parametrize(
    "check",
    [
        {"never": "wipe"},
        {"called": "get"},
        calls("get"),
        calls(match="exactly"),
        ORDER,
        ONCE,
        {"backoff": {"max_retries": 1}},
        {"confirmed": {"tool": "pay", "user_says": "yes"}},
        {"claim": {"says": "Paid", "needs": "pay"}},
        {"handoff": True},
        {"handoff": False},
        {"asks_user": True},
        {"secret": "x1"},
    ],
    ids=str,
)
def test_calls_that_were_not_captured_are_never_a_pass(check):
    for form in (check, {"not": check}, {"any_of": [check, {"output": "other"}]}):
        assert held(form, "Paid. OK?", calls_known=False) is None


def test_what_was_seen_still_decides():
    assert held({"never": "wipe"}, call("wipe"), calls_known=False) is False
    assert held(ONCE, call("pay", A), call("pay", A), calls_known=False) is False
    assert held({"called": "get"}, call("get"), calls_known=False)
    assert held(ORDER, call("pay", A), calls_known=False) is None


def test_arguments_and_results_that_were_not_captured():
    assert held({"never": {"tool": "pay", "args": A}}, call("pay", None)) is None
    assert held(calls({"tool": "pay", "args": A}), call("pay", None)) is None
    assert held(calls({"tool": "pay", "args": A}, "get"), call("pay", None)) is False
    assert held(ONCE, call("pay", None)) and held(ONCE, call("pay", None), call("pay", A)) is None
    assert held(ORDER, call("verify", A, captured="status", committed=None), call("pay", A)) is None
    assert held({"called": "get"}, call("get", captured="status", committed=None))
    assert held({"called": "get"}, call("get", captured="attempt", committed=None)) is None
