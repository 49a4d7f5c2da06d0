"""ADK's eval sets as task files."""

import pytest

from roadtest import InputError

AGENT = """
def agent(session):
    for account in session.vars["accounts"] if len(session.messages) == 1 else ():
        session.call("balance", account=account)
    return session.vars["answer"]
"""
WORLD = """
from roadtest import World

world = World(state={"user:tier": 1})


@world.tool
def balance(account: str) -> int:
    "Read a balance."
    return 10
"""
CALLS = [{"name": "balance", "args": {"account": name}} for name in ("ann", "bob")]


def text(words):
    return {"parts": [{"text": words, "function_call": None}], "role": None}


def case(id, accounts=("ann", "bob"), answer="Ann has 10 and Bob has less."):
    events = [{"author": "a", "content": {"parts": [{"functionCall": call}]}} for call in CALLS]
    first = {"userContent": text("Balances?"), "intermediateData": {"invocationEvents": events}}
    second = {
        "user_content": text("And?"),
        "final_response": text("Ann has 10, Bob has less"),
        "intermediate_data": {"tool_uses": []},
    }
    return {
        "eval_id": id,
        "conversation": [first, second],
        "session_input": {"state": {"accounts": accounts, "answer": answer}},
    }


def test_an_eval_set_is_graded_by_adks_criteria(project):
    project.write("agent.py", AGENT)
    cases = [
        case("good"),
        case("swapped", ["bob", "ann"]),
        case("extra", ["ann", "bob", "ann"]),
        case("wrong", answer="No."),
    ]
    project.write("evals/bank.evalset.json", {"eval_set_id": "bank", "eval_cases": cases})
    project.suite("evals", agent="agent:agent")
    project.run(repeats=1)
    assert [task for task, trial in project.by_task().items() if trial.verdict == "pass"] == ["good"]
    project.write(
        "evals/test_config.json",
        {"criteria": {"tool_trajectory_avg_score": {"threshold": 1, "match_type": "IN_ORDER"}}},
    )
    project.run(repeats=1)
    assert [task for task, trial in project.by_task().items() if trial.verdict != "pass"] == ["swapped"]


def test_a_faulty_case_is_named(project):
    project.write(
        "a.test.json", {"eval_cases": [case("good"), {"eval_id": "bad", "conversation": [{"user_content": "Hi"}]}]}
    )
    project.suite("a.test.json")
    with pytest.raises(InputError, match=r"a\.test\.json:1: eval case 2: `user_content` cannot be"):
        project.run()


def test_nothing_that_an_eval_set_asks_for_goes_unchecked(project):
    project.write("agent.py", AGENT)
    project.write("tiers.py", WORLD)
    cases = [case(str(tier)) | {"final_session_state": {"user:tier": tier}} for tier in (1, 2)]
    project.write("evals/a.test.json", {"eval_cases": cases})
    project.suite("evals", agent="agent:agent", world={"python": "tiers:world"})
    project.run(repeats=1)
    assert [task for task, trial in project.by_task().items() if trial.verdict == "pass"] == ["1"]
    for criterion, error in (("response_evaluation_score", "cannot check"), ("safety_v1", "judge")):
        project.write("evals/test_config.json", {"criteria": {criterion: 0.8}})
        with pytest.raises(InputError, match=error):
            project.run()
