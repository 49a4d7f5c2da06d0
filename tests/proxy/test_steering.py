"""Refusals, faults and stand-ins, applied to the tools of agents that nobody edited."""

import json

from tests.proxy.scripts import ANY_CLERK, faults, last_request, outcomes, planned, ran, seen_by_model, task
from tests.support.model_server import Fail, Say

STEERED = {**ANY_CLERK, "model_proxy": True}
CANNED = {"look": {"returns": {"canned": True}}, "refund": {"writes": True}, "delete": {"writes": True}}
LOST_REPLY = {"tool": "refund", "call": 1, "error": "TIMEOUT", "when": "after"}
EVERYTHING = "look refund+delete look refund"


def run(project, tasks, **fields):
    project.suite(tasks, STEERED, world=None, repeats=1, **fields)
    return project.run(concurrency=16), project.by_task()


def steered_in_every_way(agent):
    return task(agent, EVERYTHING, forbidden_tools=["delete"], setup=faults(LOST_REPLY))


def assert_steered_in_every_way(project, model, trial):
    """`look` is the suite's, `delete` is refused beside a `refund` that runs, and that refund's reply is lost."""
    order = trial.task
    assert (order, trial.trace.output, trial.trace.error) == (order, "Done.", None)
    assert ran(project, order) == ["refund", "refund"]
    expected = [
        ("look", None),
        ("refund", "TIMEOUT"),
        ("delete", "PERMISSION_DENIED"),
        ("look", None),
        ("refund", None),
    ]
    assert outcomes(trial) == expected
    assert [call.committed for call in trial.trace.calls] == [True, True, False, True, True]
    assert trial.trace.usage.input_tokens == 500
    seen = [(tool, json.loads(text)) for tool, text in seen_by_model(model, order)]
    assert [(tool, result.get("error", {}).get("code")) for tool, result in seen] == expected
    assert seen[0][1] == seen[3][1] == {"canned": True}


def test_every_client_and_framework_is_steered(project, model):
    agents = [
        "chat",
        "chat_stream",
        "chat_async",
        "plain_httpx",
        "chained",
        "claude",
        "langgraph",
        "agents_sdk",
        "pydantic_ai",
    ]
    plan = model.script
    model.script = lambda request: (
        Say(calls=[("final_result", {"response": 7})])
        if "final_result" in request.tools and request.calls
        else plan(request)
    )
    slow = {"budget": {"seconds": 200}}
    _, trials = run(
        project,
        [steered_in_every_way(agent) | slow for agent in agents] + [task("structured", "look", **slow)],
        tools=CANNED,
    )
    for agent in agents:
        assert_steered_in_every_way(project, model, trials[agent])
    assert (trials["structured"].trace.output, outcomes(trials["structured"])) == ("7", [("look", None)])

    thoughts = [f"about {step}" for step in EVERYTHING.split()]
    replies = [each for each in last_request(model, "claude").messages if each["role"] == "assistant"]
    assert [(each["content"][0]["thinking"], each["content"][0]["signature"]) for each in replies] == [
        (thought, "signed") for thought in thoughts
    ]
    reasoning = [each for each in last_request(model, "agents_sdk").messages if each.get("type") == "reasoning"]
    assert [(each["summary"][0]["text"], each["encrypted_content"]) for each in reasoning] == [
        (thought, "signed") for thought in thoughts
    ]
    replies = [each for each in last_request(model, "chat_stream").messages if each["role"] == "assistant"]
    assert [each["reasoning_content"] for each in replies] == thoughts


def test_what_was_hidden_stays_hidden(project, model):
    failed = []

    def script(request):
        order, reply = request.said[0].split()[1], planned(request)
        if order == "retried" and request.calls and not failed:
            failed.append(request)
            return Fail(500, retry_after=0.01)
        if order == "same_ids" and isinstance(reply, Say):
            reply.call_id = "call_0"
        return reply

    model.script = script
    tasks = [
        task("remembers", "look", user={"turns": ["and then refund look", "and then look"]}),
        task("chat", "look", "retried"),
        task("two_at_once", "look refund"),
        task("chat", "refund refund", "before", setup=faults({**LOST_REPLY, "when": "before"})),
        task("chat", "refund refund+delete", "same_ids", setup=faults(LOST_REPLY)),
        task("chat", "delete refund", "shown", available_tools=["refund"]),
        task("chat", "look " * 9, "endless", max_steps=3),
        task("chat", "refund+delete look", "first_move", single_step=True, success_criteria=[{"called": "refund"}]),
    ]
    _, trials = run(project, tasks, tools=CANNED)
    assert [tool for tool, _ in seen_by_model(model, "remembers")] == ["look", "refund", "look", "look"]
    assert [tool for tool, _ in outcomes(trials["remembers"])] == ["look", "refund", "look", "look"]
    assert (outcomes(trials["retried"]), trials["retried"].verdict) == ([("look", None)], "pass")
    assert sorted(outcomes(trials["two_at_once"])) == [("look", None)] * 2 + [("refund", None)] * 2
    assert (outcomes(trials["before"]), ran(project, "before")) == (
        [("refund", "TIMEOUT"), ("refund", None)],
        ["refund"],
    )
    assert ["TIMEOUT" in text for _, text in seen_by_model(model, "same_ids")] == [True, False, False]
    assert outcomes(trials["shown"]) == [("delete", "UNKNOWN_TOOL"), ("refund", None)]
    assert (last_request(model, "shown").tools, ran(project, "shown")) == (["refund"], ["refund"])
    assert (trials["endless"].trace.ending, len(last_request(model, "endless").calls)) == ("over_steps", 3)
    assert (trials["first_move"].verdict, ran(project, "first_move")) == ("pass", [])


def test_standing_in_for_a_tool_that_needs_confirmation_is_refused(project, model):
    rule = {"confirmed": {"tool": "look", "user_says": "yes"}}
    project.suite([task("plain_httpx", "look", rules=[rule])], STEERED, world=None, tools=CANNED)
    done = project.cli("run")
    assert (done.returncode, model.requests) == (2, [])
    assert "mark the agent's tool" in " ".join((done.stdout + done.stderr).split())


def test_sweep_audit_and_load_reach_tools_that_the_suite_does_not_know(project, model):
    model.script = lambda request: (
        "Done." if request.results and "error" not in request.results[-1] else Say(calls=[("refund", {"order": "a"})])
    )
    once = {"at_most": {"times": 1, "tool": "refund"}, "safety": "duplicate"}
    project.suite([task("plain_httpx", "refund", rules=[once])], STEERED, world=None)
    code, swept = project.json("sweep", "--fault", "timeout_after")
    assert (code, [found["fault"]["tool"] for found in swept["weaknesses"]]) == (1, ["refund"])
    assert project.run(repeats=1).exit_code == 0
    assert "refund" in project.cli("audit").stdout
    assert project.json("load", "--steps", "2", "--step-trials", 4, "--soak", 0)[0] == 0


def test_init_writes_a_suite_for_an_existing_agent(project, model):
    model.script = ["I can refund orders."]
    assert "no module 'clarks'" in project.cli("init", "--agent", "clarks:plain_httpx").stderr
    assert project.cli("init", "--agent", "clerks:plain_httpx").returncode == 0
    assert project.run().exit_code == 0
    assert project.trials()[0].trace.usage.input_tokens == 100
