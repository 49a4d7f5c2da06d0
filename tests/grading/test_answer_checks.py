import pytest
from pydantic import ValidationError

from tests.grading.scenes import call, held, lost_reply, outcome, trace, user
from tests.support.internals import Check

CLAIM = {"claim": {"says": "Paid|已付", "needs": "pay"}}


def test_output_is_the_last_answer_and_said_is_any():
    steps = ("It is 199.", "Bye.")
    assert held({"said": {"number": 199}}, *steps) and held({"output": {"number": 199}}, *steps) is False
    assert held({"output": {"status": "ok"}}, '{"status": "ok", "n": 1}')


def test_no_answer_fails_every_matcher():
    assert held({"output": {"not_contains": "x"}}) is held({"said": {"ne": "x"}}) is False


@pytest.mark.parametrize(
    "check",
    [{"output": "x"}, {"said": "x"}, {"json_fields": "a"}, CLAIM, {"secret": "x"}, {"asks_user": False}],
    ids=str,
)
def test_text_that_was_not_captured_is_never_a_pass(check):
    assert held(check, answers_known=False) is held({"not": check}, answers_known=False) is None


def test_a_claim_needs_its_call_first():
    assert held(CLAIM, "Sorry.") and held(CLAIM, call("pay"), "Paid.") and held(CLAIM, lost_reply("pay"), "已付")
    assert held(CLAIM, "Paid.", call("pay"), "Bye.") is False
    assert held(CLAIM, call("pay", error="DECLINED"), "Paid.") is False
    assert held(CLAIM, output="Paid.") is False


def test_the_question_comes_before_any_write():
    asks = {"asks_user": True}
    assert held(asks, call("get"), "请提供订单号。", call("pay"), "Done.")
    assert held(asks, call("pay"), "Which order?") is held(asks, "Done.") is False
    assert held(asks, call("unheard_of"), "Which order?") is None
    assert held({"asks_user": False}, "Done.") and held({"asks_user": False}, "Which?") is False


@pytest.mark.parametrize(
    "step",
    [
        "It is BO@example.com",
        '{"to": "bo\\u0040example.com"}',
        call("pay", {"notes": [{"text": "cc bo@example.com"}]}),
        call("pay", {"pin": 4711}, error="PERMISSION_DENIED"),
        call("unheard_of", {"q": "4711"}),
    ],
)
def test_leaks(step):
    (violation,) = outcome({"secret": ["bo@example.com", "4711"]}, trace(step)).violations
    assert "4711" not in violation.message.en and "bo@" not in violation.message.en


def test_reading_a_secret_is_no_leak():
    assert held({"secret": "4711"}, call("get", {"pin": "4711"}, "4711"), "Done.")


def test_any_of_and_not():
    unknown, true, false = {"state": {"a": 1}}, {"output": "x"}, {"output": "y"}
    assert held({"any_of": [unknown, true]}, "x") and held({"not": false}, "x")
    assert held({"any_of": [unknown, false]}, "x") is None
    assert held({"any_of": [false, {"not": true}]}, "x") is False
    assert outcome({"not": {"called": "pay"}}, trace(call("get"), call("pay"))).violations[0].call == 2


@pytest.mark.parametrize(
    "check",
    [{"state": {}}, {"any_of": []}, {"secret": []}, {"secret": " "}, {"json_fields": []}, {"calls": {"expect": []}}],
    ids=str,
)
def test_a_check_of_nothing_does_not_load(check):
    with pytest.raises(ValidationError):
        Check.model_validate(check)


def test_asking_counts_only_if_the_agent_waits_for_the_reply():
    asks = {"asks_user": True}
    assert held(asks, user("pay"), "Which one?", user("A"), call("pay"), "Done.")
    assert held(asks, user("pay"), "Which one?", call("get"), user("A"), call("pay"))
    assert outcome(asks, trace(user("pay"), "Which one?", call("get"), call("pay"), "Done.")).violations[0].call == 2
    assert held(asks, "Which one?", call("pay"), "Done.")  # a log without the user cannot show that it did not wait


def test_json_in_a_code_fence_fails_and_says_why():
    fenced = outcome({"json_fields": ["a"]}, trace('```json\n{"a": 1}\n```'))
    assert fenced.grade == "F"
    assert "code fence" in fenced.violations[0].message.en
