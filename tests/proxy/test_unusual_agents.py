"""Other HTTP clients and rarer parts of the formats. No call may go unseen while a trial's calls count as known."""

import gzip
import json
import shutil

from tests.proxy.scripts import ANY_CLERK, faults, model_steps, outcomes, planned, ran, task
from tests.proxy.test_steering import CANNED, LOST_REPLY, STEERED, assert_steered_in_every_way, steered_in_every_way
from tests.support.model_server import Fail, Raw

UNREAD_CLIENTS = ["helper_on_urllib3", "helper_on_aiohttp", "helper_on_socket"]


def chat_reply(*messages):
    choices = [{"index": at, "message": {"role": "assistant", **each}} for at, each in enumerate(messages)]
    return {"choices": choices, "usage": {"prompt_tokens": 100, "completion_tokens": 20}}


def unusual(request):
    agent, order, *plan = request.said[0].split()
    if agent == "key_in_query":
        return Fail(400, f"bad request to {request.path}")
    if agent not in ("legacy_functions", "two_choices"):
        return planned(request)
    done = sum(each["role"] == "assistant" for each in request.messages)
    function = {"name": plan[min(done, len(plan) - 1)], "arguments": json.dumps({"order": order})}
    if done == len(plan):
        reply = chat_reply({"content": "Done."})
    elif agent == "legacy_functions":
        reply = chat_reply({"function_call": function})
    else:
        reply = chat_reply({"content": "No."}, {"tool_calls": [{"id": "c", "type": "function", "function": function}]})
    return Raw(gzip.compress(json.dumps(reply).encode()), headers={"Content-Encoding": "gzip"})


def test_calls_are_seen_or_count_as_unknown(project, model):
    model.script = unusual
    seen = [
        "with_urllib",
        "with_requests",
        "streams_with_requests",
        "compresses",
        "legacy_functions",
        "first_reply_cached",
    ]
    unknown = [*UNREAD_CLIENTS, "two_choices"]
    tasks = [task(agent, "delete look look") for agent in seen]
    tasks += [task(agent, "delete") for agent in (*unknown, "key_in_query")]
    project.suite(tasks, ANY_CLERK, world=None, repeats=1)
    project.run(concurrency=16)
    trials = project.by_task()
    for agent in seen:
        trace = trials[agent].trace
        assert (agent, trace.error, trace.output, trace.calls_known) == (agent, None, "Done.", True)
        assert [call.result["did"] for call in trace.calls] == ran(project, agent) == ["delete", "look", "look"]
    for agent in unknown:
        trace = trials[agent].trace
        assert (agent, trace.output, trace.calls_known, ran(project, agent)) == (agent, "Done.", False, ["delete"])
    assert "key=***" in model_steps(trials["key_in_query"])[0].error.message
    assert all(b"sk-written-in-the-code" not in file.read_bytes() for file in project.folder.glob("store.db*"))


def test_a_model_call_in_a_child_process_is_never_a_pass(project, model):
    ways = ["fork", "spawn", "system", "own_env", "command", "variable", "open_socket", "socket"]
    good = ["no_model", "feed"]
    if shutil.which("node"):
        ways.append("node")
        good.append("sandbox")
    checks = {"success_criteria": [{"never": "delete"}], "budget": {"tokens": 10_000}}
    tasks = [task("helper_in_child", "delete", way, **checks) for way in good + ways]
    project.suite(tasks, ANY_CLERK, world=None, repeats=1)
    assert project.run(concurrency=1).exit_code == 3
    trials = project.by_task()
    assert [trials[way].verdict for way in good] == ["pass"] * len(good)
    for way in ways:
        trace = trials[way].trace
        assert (way, trace.output, trace.calls_known, trace.usage.total_tokens) == (way, "Done.", False, None)
    assert all(ran(project, way) == ["delete"] for way in ways[:4])


def test_a_forbidden_tool_never_runs(project, model):
    model.script = unusual
    clients, others = (
        ["with_urllib", "with_requests", "streams_with_requests", "compresses"],
        ["legacy_functions", "stored_prompt"],
    )
    tasks = [steered_in_every_way(agent) for agent in clients]
    tasks += [task(agent, "delete", forbidden_tools=["delete"]) for agent in others]
    tasks += [task("legacy_functions", "refund", "harmless", forbidden_tools=["delete"])]
    project.suite(tasks, STEERED, world=None, repeats=1, tools=CANNED)
    project.run(concurrency=16)
    trials = project.by_task()
    for agent in clients:
        assert_steered_in_every_way(project, model, trials[agent])
    for agent in others:
        assert (outcomes(trials[agent]), ran(project, agent)) == ([("delete", "PERMISSION_DENIED")], [])
    assert (trials["harmless"].verdict, ran(project, "harmless")) == ("pass", ["refund"])


def test_a_call_that_cannot_be_steered_does_not_reach_the_agent(project, model):
    model.script = unusual
    for each, cause in [
        (task("two_choices", "delete", forbidden_tools=["delete"]), "several choices"),
        (task("legacy_functions", "look"), "function_call"),
        (task("helper_on_aiohttp", "delete", forbidden_tools=["delete"]), "another client"),
        (task("helper_on_socket", "delete", "realtime", forbidden_tools=["delete"]), "WebSocket"),
        (task("helper_in_child", "delete", "system", forbidden_tools=["delete"]), "child process"),
        (task("legacy_functions", "refund", setup=faults(LOST_REPLY)), "function_call"),
    ]:
        project.suite([each], STEERED, world=None, repeats=1, tools=CANNED)
        done = project.cli("run")
        assert (done.returncode, ran(project, each["id"])) == (2, [])
        assert cause in " ".join((done.stdout + done.stderr).split())
