"""A user played by a model, talking to a Python agent."""

import pytest

from roadtest import InputError, UserStep
from tests.model_agents.scenes import NO_CALLS, Scenes, play, warnings, write_suite
from tests.support.internals import load_suite
from tests.support.model_server import Fail, ModelServer, Say

AGENT = """
def clerk(session):
    if session.input == "yes":
        session.call("pay", item="a")
        return "Paid."
    session.call("look", item="unseen-by-the-user")
    return "Shall I pay?" if "@" in session.input else "你的邮箱是？"
"""
CLERK = {"python": "clerk:clerk"}
USER = {"persona": "A curt {customer}", "goal": "Pay for item a", "facts": {"邮箱": "li@example.com"}}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    s, folder = Scenes(), tmp_path_factory.mktemp("persona")
    s.add("whole", "li@example.com", "<think>Agree.</think>yes", "**[DONE]**", user=USER)
    s.add("last_word", "li@example.com", "yes [DONE]", user=USER)
    s.add("endless", "What?", user={**USER, "max_turns": 3})
    s.add("down", Fail(500, "broken CANARY-KEY"), user=USER)
    s.add("mute", "", user=USER)
    s.add("cut_off", Say("ye", truncated=True), user=USER)
    (folder / "clerk.py").write_text(AGENT, encoding="utf-8")
    with ModelServer(s.answer) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUDGE_KEY", "CANARY-KEY")
        judge = {"model": "j", "base_url": server.url, "api_key": "${JUDGE_KEY}", "price": {"input": 1, "output": 1}}
        s.trials = play(write_suite(folder, CLERK, s.tasks, judge=judge))
    return s


def said(trial):
    return [step.content for step in trial.trace.steps if isinstance(step, UserStep)]


def test_the_user_talks_until_the_goal_is_reached(scenes):
    trial = scenes.trials["whole"]
    assert (trial.verdict, said(trial), trial.trace.output) == ("pass", ["<whole>", "li@example.com", "yes"], "Paid.")


def test_the_judges_model_is_told_the_role_and_the_talk_but_no_call(scenes):
    request = scenes.requests["whole"][1]
    assert (request.model, request.headers["authorization"]) == ("j", "Bearer CANARY-KEY")
    assert all(text in request.system for text in ("A curt {customer}", "Pay for item a", '"邮箱": "li@example.com"'))
    assert "你的邮箱是？" in request.said[0] and "Shall I pay?" in request.said[0]
    assert "unseen-by-the-user" not in str(request.body)


def test_its_spending_is_kept_apart(scenes):
    trace = scenes.trials["whole"].trace
    assert (trace.user_usage.total_tokens, trace.user_usage.cost_usd) == (360, pytest.approx(360e-6))
    assert trace.usage.total_tokens is None


def test_a_last_yes_still_reaches_the_agent(scenes):
    trial = scenes.trials["last_word"]
    assert (trial.verdict, said(trial)[-1], len(scenes.requests["last_word"])) == ("pass", "yes", 2)


def test_the_turn_limit_ends_the_talk_and_says_so(scenes):
    trial = scenes.trials["endless"]
    assert (trial.verdict, len(said(trial)), trial.trace.unanswered) == ("fail_result", 3, "你的邮箱是？")
    assert "limit of 3 turns" in warnings(trial)


@pytest.mark.parametrize(("id", "reason"), [("down", "HTTP 500"), ("mute", "said nothing"), ("cut_off", "cut off")])
def test_its_breakdown_has_its_own_reason_and_is_not_the_agents(scenes, id, reason):
    trial = scenes.trials[id]
    assert (trial.verdict, trial.trace.ending) == ("error_infra", "user_failed")
    assert reason in trial.trace.error and "CANARY" not in trial.trace.error


def test_its_rejected_key_stops_the_run_before_any_trial(tmp_path):
    task = {"id": "t", "task": "hi", "user": USER, "success_criteria": [NO_CALLS]}
    (tmp_path / "clerk.py").write_text(AGENT, encoding="utf-8")
    with ModelServer([Fail(401)]) as server, pytest.raises(InputError, match=r"yaml:\d+: model 'u' refused"):
        play(write_suite(tmp_path, CLERK, [task], user_model={"model": "u", "base_url": server.url}))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("user", "cause"),
    [(USER, "add `user_model"), ({**USER, "otherwise": "ok"}, "either scripted"), ({"max_turns": 3}, "`persona`")],
)
def test_a_user_that_cannot_be_played_is_bad_input(tmp_path, user, cause):
    task = {"id": "t", "task": "hi", "user": user, "success_criteria": [NO_CALLS]}
    with pytest.raises(InputError, match=cause):
        load_suite(write_suite(tmp_path, CLERK, [task]))
