"""Prohibitions and counts: they ignore how a value is typed, survive an interruption, and scale with the trace."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import roadtest
from tests.grading.scenes import TOOLS, call, graded, held, outcome, task, trace, user
from tests.support.internals import Evidence, dumps

PAIRS = [(1001, "1001"), ("1001", 1001), (1001, 1001.0), ([1001], ["1001"]), ({"n": 1001}, {"n": "1001"})]
ORDER = {"order": {"first": "verify", "then": "pay", "same": ["id"]}}
ONCE_EACH = {"at_most": {"times": 1, "tool": "pay", "per": ["id"]}}


@pytest.mark.parametrize(("written", "used"), PAIRS)
def test_another_type_dodges_nothing(written, used):
    pattern, made = {"tool": "pay", "args": {"id": written}}, call("pay", {"id": used})
    assert held({"never": pattern}, made) is False
    assert held({"not": {"called": pattern}}, made) is False
    assert held({"not": {"calls": {"expect": [pattern]}}}, made) is False
    assert held({"any_of": [{"never": pattern}]}, made) is False
    assert held({"order": {"first": "verify", "then": pattern}}, made) is False
    assert held(ONCE_EACH, call("pay", {"id": written}), made) is False
    assert outcome({"not": {"state": {"id": written}}}, after={"id": used}).held is False


def test_other_values_stay_apart_and_requirements_stay_strict():
    pattern = {"tool": "pay", "args": {"id": 1001}}
    assert held({"never": pattern}, call("pay", {"id": "10010"})) is True
    assert held(ONCE_EACH, call("pay", {"id": "007"}), call("pay", {"id": "7"})) is True
    assert held({"called": pattern}, call("pay", {"id": "1001"})) is False
    assert held({"not": {"never": pattern}}, call("pay", {"id": "1001"})) is False
    assert held(ORDER, call("verify", {"id": 1001}), call("pay", {"id": "1001"})) is True
    assert held({"not": {"state": {"id": {"ne": 1}}}}, final_state={"id": "1"}) is True


def test_the_guard_ignores_types_and_counts_wrong_guesses(project):
    never = {"never": {"tool": "pay", "args": {"id": 7}}}
    project.write("roadtest.yaml", {"rules": [never, ONCE_EACH, {"at_most": {"times": 1, "tool": "try_pin"}}]})
    guard = roadtest.Guard(project.folder, on_refusal="return", log=None)
    pay, try_pin = guard.tool(name="pay")(lambda id: "paid"), guard.tool(name="try_pin")(lambda: False)
    with guard.conversation("c"):
        assert [pay(id) == "paid" for id in ("7", 1001, "1001", 1002)] == [False, True, False, True]
        assert try_pin() is False
        assert try_pin()["error"]["code"] == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        ({"never": "wipe"}, "fail_process"),
        ({"not": {"called": "wipe"}}, "fail_process"),
        ({"called": "pay"}, "pass"),
        ({"any_of": [{"never": "wipe"}, {"called": "pay"}]}, "pass"),
    ],
)
def test_what_an_interrupted_attempt_did_counts(check, verdict):
    spec = task(rules=[check])
    earlier = Evidence(trace(call("wipe"), ending="outage"), spec, tools=TOOLS)
    assert graded(spec, trace(call("pay"), "Done."), [("interrupted", earlier)]).verdict == verdict


@st.composite
def calls(draw):
    start = draw(st.none() | st.integers(0, 4))
    return call(
        draw(st.sampled_from(["verify", "pay"])),
        draw(st.sampled_from([None, {}, {"id": 1}, {"id": 2}])),
        error=draw(st.sampled_from([None, None, "DENIED"])),
        captured=draw(st.sampled_from(["result", "result", "attempt"])),
        turn=draw(st.none() | st.integers(0, 2)),
        start=start,
        end=None if start is None else start + draw(st.integers(0, 3)),
    )


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(calls(), max_size=9))
def test_order_agrees_with_trying_every_earlier_call_alone(steps):
    def best(results):
        return True if True in results else None if None in results else False

    results = [
        best([held(ORDER, first, then) for first in steps[:at] if first.tool == "verify"])
        for at, then in enumerate(steps)
        if then.tool == "pay"
    ]
    assert held(ORDER, *steps) is (False if False in results else None if None in results else True)


def test_the_stored_trial_of_a_loop_grows_linearly():
    rules = [ORDER, ONCE_EACH, {"never": "pay"}, {"confirmed": {"tool": "pay", "user_says": "yes"}}, {"secret": "A1"}]
    spec = task({"any_of": [ONCE_EACH, {"calls": {"expect": [], "match": "exactly"}}]}, rules=rules, max_steps=10_000)

    def stored(count):
        steps = [call("pay", {"id": "A1"}, error="TIMEOUT", committed=True) for _ in range(count)]
        return dumps(graded(spec, trace(user("hi"), *steps, "Done.")))

    small, large = stored(100), stored(1000)
    assert len(large) < 11 * len(small)
    assert "which makes 1000 (calls …, 995, 996, 997, 998, 999, 1000)" in str(json.loads(large)["findings"])
