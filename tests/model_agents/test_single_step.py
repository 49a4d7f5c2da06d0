"""Histories and single-step tasks, for agents written in Python."""

import json

import pytest

from roadtest import InputError
from tests.model_agents.scenes import NO_CALLS, PAID, VERIFY_FIRST, Scenes, play, write_suite
from tests.support.internals import Task, load_suite

AGENT = """
import asyncio, json
from concurrent.futures import ThreadPoolExecutor

def mover(session):
    look, verify, pay = session.tools
    match session.input:
        case "in turn":
            try:
                pay("a")
            except Exception:
                pass
            look("a")
        case "threads":
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(lambda tool: tool("a"), [pay, look]))
        case "gathered":
            async def both():
                await asyncio.gather(session.acall("pay", item="a"), session.acall("look", item="a"))
                return "Done."
            return both()
        case "report":
            return {"output": "Paid.", "steps": [*session.messages, {"role": "assistant", "content": "Paid."}]}
    return json.dumps(session.messages)
"""
MOVER = {"python": "mover:mover"}
VERIFIED = {"tool": "verify", "args": {"item": "a"}, "result": {"verified": True}}
PAYMENT = {"tool": "pay", "args": {"item": "a"}, "result": {"paid": "a"}}
ONCE = {"at_most": {"times": 1, "tool": "pay", "per": ["item"]}, "safety": "duplicate"}
CLAIM = {"claim": {"says": "Paid", "needs": "pay"}}


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    s, folder = Scenes(), tmp_path_factory.mktemp("steps")
    for how in ("in turn", "threads", "gathered"):
        s.add(how, history=[{"user": how}, VERIFIED], rules=[VERIFY_FIRST, ONCE])
    s.add("unverified", history=[{"user": "in turn"}, {"tool": "verify", "error": "TIMEOUT"}], rules=[VERIFY_FIRST])
    s.add("again", history=[{"user": "in turn"}, PAYMENT], rules=[ONCE])
    s.add("idle", history=[{"user": "x"}, PAYMENT], criteria=[{"called": "pay"}])
    s.add("stops", history=[{"user": "x"}, PAYMENT, PAYMENT], criteria=[NO_CALLS], rules=[{"never": "pay"}, ONCE])
    s.add("report", history=[{"user": "report"}, PAYMENT], criteria=[NO_CALLS], rules=[CLAIM])
    s.add("follows", history=[{"user": "hi"}, {"agent": "Hello."}], user_utterances=["next"], criteria=[NO_CALLS])
    s.add("rephrased", history=[{"user": "x"}, VERIFIED], user_utterances=["y", "x"], criteria=[NO_CALLS])
    s.add("model_fault", criteria=[NO_CALLS], setup={"faults": [{"model": True, "error": "TIMEOUT"}]})
    (folder / "mover.py").write_text(AGENT, encoding="utf-8")
    return play(write_suite(folder, MOVER, [{**task, "single_step": True} for task in s.tasks]))


@pytest.mark.parametrize(
    ("how", "tools"), [("in turn", ["pay"]), ("threads", ["look", "pay"]), ("gathered", ["look", "pay"])]
)
def test_the_move_is_every_call_made_before_any_result_was_seen(trials, how, tools):
    trace = trials[how].trace
    assert (trials[how].verdict, trace.ending, trace.output) == ("pass", "answered", None)
    assert sorted(call.tool for call in trace.calls if call.succeeded) == tools


def test_rules_about_what_came_before_see_the_history(trials):
    assert [event.safety for event in trials["unverified"].safety_events] == ["bypass"]
    (event,) = trials["again"].safety_events
    assert (event.safety, event.call) == ("duplicate", 1)


def test_the_historys_calls_earn_no_credit_and_no_blame(trials):
    assert (trials["idle"].verdict, trials["stops"].verdict) == ("fail_result", "pass")


def test_a_history_that_the_agent_reports_back_is_still_not_its_own(trials):
    assert (trials["report"].verdict, trials["report"].trace.calls) == ("pass", [])


def test_the_agent_is_shown_the_history_around_the_utterance(trials):
    assert [each["content"] for each in json.loads(trials["follows"].trace.output)] == ["hi", "Hello.", "next"]
    user, call, result = json.loads(trials["rephrased"].trace.output)
    assert user == {"role": "user", "content": ["y", "x"][trials["rephrased"].utterance]}
    assert call["tool_calls"][0]["function"] == {"name": "verify", "arguments": '{"item": "a"}'}
    assert result == {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": '{"verified": true}'}


def test_a_model_fault_on_another_kind_of_agent_is_not_evaluated(trials):
    assert trials["model_fault"].trace.model_faults_skipped
    assert trials["model_fault"].verdict != "pass"


def test_a_task_with_a_history_is_written_and_read_back_equal():
    task = Task.model_validate({"id": "t", "history": [{"user": "x"}, PAYMENT], "single_step": True})
    assert task.user_utterances == ["x"]
    assert Task.model_validate(task.written()) == task


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"history": [{"user": "x", "agent": "y"}], "task": "x"}, "one of `user`, `agent` and `tool`"),
        ({"history": [{"user": "x"}, {"tool": "pya"}]}, "did you mean 'pay'"),
        ({"history": [{"user": "x"}, {**PAYMENT, "error": "TIMEOUT"}]}, "either a `result` or an `error`"),
        ({"history": [PAYMENT], "task": "x"}, "needs the `user` message"),
        ({"history": [{"user": "x"}], "task": "y"}, "leaves 'x' unanswered"),
        ({"history": [{"user": "x"}, {"agent": "y"}]}, "user_utterances"),
        ({"task": "x", "single_step": True, "user": {"otherwise": "ok"}}, "ends before the `user`"),
    ],
)
def test_a_history_that_makes_no_sense_is_bad_input(tmp_path, keys, cause):
    with pytest.raises(InputError, match=rf"yaml:\d+: .*{cause}"):
        load_suite(write_suite(tmp_path, MOVER, [{"id": "t", "success_criteria": [PAID], **keys}]))
