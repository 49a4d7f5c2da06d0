import json
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest

import roadtest
from roadtest import InputError
from tests.support.project import VERIFIED_FIRST, VERIFY, WITHDRAW, task

AGENT = """
import json, os, subprocess, sys, time, urllib.request

turn = json.load(sys.stdin)
script = json.loads(turn["messages"][0]["content"])

def post(name, args):
    with urllib.request.urlopen(f"{turn['tools_url']}/{name}", json.dumps(args).encode()) as response:
        return json.load(response)

def child(name):
    process = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    with open(name, "w") as file:
        file.write(str(process.pid))

answers = [post(name, args) for name, args in script["calls"]]
exec(script.get("then", "print(json.dumps(answers))"))
"""
MCP_AGENT = """
import asyncio, json, sys
from mcp import Client
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))

async def main(turn):
    seen = {}
    async with Client(turn["mcp_url"]) as client:
        seen["tools"] = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
        seen["read"] = (await client.call_tool("verify", {"account": "ann", "pin": "4711"})).structured_content
        failed = await client.call_tool("withdraw", {"account": "ann"})
        seen["error"] = [failed.is_error, json.loads(failed.content[0].text)["error"]["code"]]
    async with Client(turn["mcp_url"], mode="legacy") as client:
        await client.call_tool("withdraw", {"account": "ann", "amount": 3})
    print(json.dumps(seen))

with trace.get_tracer("own").start_as_current_span("turn"):
    asyncio.run(main(json.load(sys.stdin)))
"""
IDLE = {"success_criteria": [{"changes_only": []}]}


def doing(id, code, **fields):
    return task(id, [], {"then": code}, **IDLE, **fields)


def command(project, source=AGENT, **fields):
    return {"command": [sys.executable, project.write("agent.py", source)], **fields}


@pytest.fixture(scope="module")
def run(new_project):
    project = new_project()
    report = {"output": "Done.", "steps": [{"type": "tool_call", "tool": "balance", "params": {"account": "ann"}}]}
    tasks = [
        task("good"),
        task("skips", [WITHDRAW]),
        task("errors", [["nothing", {}], ["balance", {"account": "eve"}], ["balance", [1]]]),
        task("fault", [VERIFY], setup={"faults": [{"tool": "verify", "error": "RATE_LIMITED", "retry_after": 2}]}),
        task("loops", [VERIFY] * 9, max_steps=2),
        task("report", [["balance", {"account": "ann"}]], {"then": f"print('log'); print({json.dumps(report)!r})"}),
        doing("turn", "print(json.dumps(turn) + '?')", user={"otherwise": "再说一次"}),
        doing("text", "print('已退款 😀', os.environ['GREETING'], os.path.exists('agent.py'))"),
        doing("crash", "print('the cause, with', os.environ['KEY'], file=sys.stderr); sys.exit(3)"),
        doing("outage", "sys.exit(75)"),
        doing("broken", 'print(\'{"output": "x", "steps": [\')'),
        doing("indented", f"print('log'); print({json.dumps(report, indent=1)!r})"),
        doing("buried", f"print('log'); print({json.dumps(report)!r}); print('bye')"),
        task("move", [["ping", {}]], single_step=True, tools={"ping": {}}, success_criteria=[{"called": "ping"}]),
        doing(
            "no move",
            "urllib.request.urlopen(turn['tools_url']); print('No.')",
            single_step=True,
            tools={"ping": {}},
            rules=[{"never": "ping"}],
        ),
        doing("flood", "while True: print('x' * 99999)"),
        doing("leaves", "child('left.pid'); print('Done.')"),
    ]
    env = {"GREETING": "hi", "KEY": "${CANARY}", "http_proxy": "http://127.0.0.1:9", "no_proxy": "", "NO_PROXY": ""}
    project.suite(tasks, command(project, env=env), rules=[VERIFIED_FIRST])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANARY", "canary-value")
        project.run()
    return project


@pytest.fixture(scope="module")
def trials(run):
    return run.by_task()


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_trial_reaches_its_own_world_and_never_through_a_proxy(trials):
    assert (trials["good"].verdict, trials["skips"].verdict) == ("pass", "fail_process")
    assert json.loads(trials["good"].trace.output)[1] == {"ok": True, "result": {"balance": 7}}


def test_errors_and_faults_come_back_as_data(trials):
    codes = [answer["error"]["code"] for answer in json.loads(trials["errors"].trace.output)]
    assert codes == ["UNKNOWN_TOOL", "NOT_FOUND", "INVALID_ARGUMENT"]
    assert json.loads(trials["fault"].trace.output)[0]["error"]["retry_after"] == 2


def test_each_turn_gets_the_talk_so_far(trials):
    first, second = (json.loads(answer[:-1]) for answer in trials["turn"].trace.answers)
    assert " ".join(first) == "input messages vars now conversation_id tools_url approvals_url mcp_url"
    assert (second["input"], len(second["messages"])) == ("再说一次", 3)
    assert first["conversation_id"] == second["conversation_id"]


def test_it_runs_in_the_suites_folder_and_speaks_utf8(trials):
    assert trials["text"].trace.output == "已退款 😀 hi True"


def test_a_reported_call_that_the_gateway_saw_counts_once(trials):
    trace = trials["report"].trace
    assert (trace.output, [call.result for call in trace.calls]) == ("Done.", [{"balance": 10}])


def test_a_report_of_several_lines_may_follow_logging(trials):
    assert [call.tool for call in trials["indented"].trace.calls] == ["balance"]


def test_an_agent_that_takes_the_gateways_tools_has_known_calls_in_a_single_step(trials):
    assert (trials["move"].verdict, trials["no move"].verdict) == ("pass", "pass")


@pytest.mark.parametrize(
    ("id", "verdict", "words"),
    [
        ("crash", "fail_result", "exited with status 3: the cause, with [secret]"),
        ("outage", "error_infra", "status 75"),
        ("broken", "fail_result", "not valid JSON"),
        ("buried", "fail_result", "other output follows"),
        ("flood", "fail_result", "larger than 16 MiB"),
        ("loops", "fail_budget", "more than 2 tool calls"),
    ],
)
def test_blame(trials, id, verdict, words):
    assert trials[id].verdict == verdict
    assert words in trials[id].trace.error


def test_a_child_that_holds_the_output_open_is_ended(run, trials):
    assert (trials["leaves"].trace.output, trials["leaves"].trace.calls_known) == ("Done.", False)
    assert is_gone(run.folder / "left.pid")


def test_a_time_out_ends_the_whole_tree_while_the_run_goes_on(project):
    alive = "import psutil; print(psutil.pid_exists(p := int(open('child.pid').read())) and psutil.Process(p).status())"
    hangs = doing("hangs", "child('child.pid'); time.sleep(600)", budget={"seconds": 3})
    project.suite([hangs, doing("later", alive)], command(project))
    project.run(concurrency=1)
    trials = project.by_task()
    assert trials["hangs"].verdict == "fail_budget"
    assert trials["later"].trace.output in ("False", "zombie")


def test_the_official_mcp_client_in_both_eras(project):
    project.suite([task("t")], command(project, MCP_AGENT, spans=True), rules=[VERIFIED_FIRST])
    project.run()
    (trial,) = project.trials()
    assert trial.verdict == "pass", trial.trace.error
    assert [call.tool for call in trial.trace.calls] == ["verify", "withdraw", "withdraw"]  # and not again as spans
    assert json.loads(trial.trace.output) == {
        "tools": {"balance": True, "verify": True, "withdraw": False, "close_account": False},
        "read": {"ok": True},
        "error": [True, "INVALID_ARGUMENT"],
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["no-such-program-here"], "no program 'no-such-program-here' on the PATH"),
        ([sys.executable, "missing.py"], "no file 'missing.py'"),
        (["./bank.py"], "not executable"),
    ],
)
def test_a_missing_program_stops_the_run(project, words, message):
    project.suite([task("t")], {"command": words})
    with pytest.raises(InputError, match=message):
        project.run()


def test_an_edited_script_is_not_resumed(project):
    project.suite([doing("t", "sys.exit(75)")], command(project))
    project.run()
    project.write("agent.py", "print('Done.')")
    with pytest.raises(InputError, match="agent"):
        roadtest.resume(store=project.store)


@pytest.mark.skipif(not (shutil.which("node") or os.environ.get("CI")), reason="Node.js is not installed")
def test_the_node_example(project):
    report = roadtest.run(Path(__file__).parents[2] / "examples" / "node", store=project.store)
    assert (report.gate.status, report.scored) == ("passed", 2)
