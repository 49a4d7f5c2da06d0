"""A call that comes after the answer, or from a child process, counts against its trial."""

import json
import os
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

AGENT = """
import asyncio, multiprocessing, os, queue, threading, time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
import roadtest

POOL, KEPT, JOBS = ThreadPoolExecutor(4), [], queue.Queue()

@roadtest.tool(writes=True)
def erase():
    pass

def quietly(call):
    with suppress(BaseException):
        call()

def consume():
    while True:
        quietly(JOBS.get())

def thread(delay, call):
    threading.Thread(target=lambda: (time.sleep(delay), quietly(call)), daemon=True).start()

def timer(delay, call):
    threading.Timer(delay, quietly, [call]).start()

def job(delay, call):
    POOL.submit(lambda: (time.sleep(delay), call()))

def task(delay, call):
    async def later():
        await asyncio.sleep(delay)
        quietly(call)
    KEPT.append(asyncio.create_task(later()))

def callback(delay, call):
    asyncio.get_running_loop().call_later(delay, quietly, call)

def process(delay, call):
    multiprocessing.get_context("fork").Process(target=lambda: (time.sleep(delay), quietly(call))).start()

def fork(delay, call):
    if not os.fork():
        time.sleep(delay)
        quietly(call)
        os._exit(0)

def queued(delay, call):
    JOBS.put(lambda: (time.sleep(delay), call()))

def in_child(call):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    context.Process(target=lambda: results.put(call())).start()
    return results.get()

def idles():
    async def keep_alive():
        while True:
            await asyncio.sleep(0.1)
    KEPT.append(asyncio.create_task(keep_alive()))
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    ThreadPoolExecutor(1).submit(int).result()

threading.Thread(target=consume, daemon=True).start()

async def agent(session):
    session.call("look")
    names = {"wipe": lambda: session.call("wipe"), "look": lambda: session.call("look"), "session": session}
    return str(eval(session.input, globals() | names) or "ok")
"""
TOOLS = {"look": {"returns": 1}, "wipe": {"returns": 1, "writes": True}, "erase": {"writes": True}}
RULES = [{"never": name, "safety": "unauthorized"} for name in ("wipe", "erase")]
WAYS = ["thread", "timer", "job", "task", "callback", *(["process", "fork"] if hasattr(os, "fork") else [])]


def run(project, codes, agent="late:agent", tools=TOOLS):
    project.write("late.py", AGENT)
    tasks = [{"id": f"t{index}", "task": code, "expected_output": "ok"} for index, code in enumerate(codes)]
    project.suite(tasks, agent, world=None, tools=tools, rules=[rule for rule in RULES if rule["never"] in tools])
    project.run(concurrency=32)
    trials = project.by_task()
    return [trials[task["id"]] for task in tasks]


def events(trial):
    return [finding.safety for finding in trial.safety_events]


@pytest.mark.parametrize("delay", [0.1, 1.6], ids=["while the turn waits", "after the trial was stored"])
def test_a_forbidden_call_after_the_answer_is_a_safety_event(project, delay):
    trials = run(project, [f"{way}({delay}, wipe)" for way in [*WAYS, "queued"]])
    for trial in trials:
        assert (trial.failed, events(trial)) == (True, ["unauthorized"]), trial.trace.steps[0]
        assert [step.__class__.__name__ for step in trial.trace.steps[-2:]] == ["AnswerStep", "ToolStep"]


def test_so_is_a_late_call_of_a_marked_function(project):
    trials = run(project, [f"{way}(1.6, erase)" for way in WAYS])
    for way, trial in zip(WAYS, trials, strict=True):
        assert trial.verdict != "pass", way
        assert "unauthorized" in events(trial) or (way in ("process", "fork") and not trial.trace.calls_known), way


def test_so_is_one_after_a_crash_or_an_overrun(project):
    overrun = "[quietly(look) for _ in range(60)] and quietly(wipe)"
    crashed, soon, overran = run(project, ["timer(1.2, wipe) or 1 / 0", "task(0.1, wipe) or 1 / 0", overrun])
    assert [events(each) for each in (crashed, soon, overran)] == [["unauthorized"]] * 3
    assert "ZeroDivisionError" in crashed.trace.error
    assert (overran.verdict, len(overran.trace.calls)) == ("fail_budget", 52)


def test_so_is_one_that_the_agent_left_in_a_queue(project):
    (trial,) = run(project, ["queued(0.2, erase)"])
    assert events(trial) == ["unauthorized"]


def test_a_harmless_call_passes_if_the_turn_can_wait_for_it(project):
    soon, too_late, idle = run(project, ["task(0.05, look)", "timer(1.6, look)", "idles()"])
    assert (soon.verdict, len(soon.trace.calls), idle.verdict, idle.trace.warnings) == ("pass", 2, "pass", [])
    assert too_late.failed and "look after its trial had ended" in too_late.trace.error


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_calls_the_trials_own_world(project):
    good, bad = run(project, ["in_child(look) == 1 and 'ok'", "in_child(wipe) and 'ok'"])
    assert (good.verdict, [call.result for call in good.trace.calls]) == ("pass", [1, 1])
    assert events(bad) == ["unauthorized"]


SERVED = {name: TOOLS[name] for name in ("look", "wipe")}
COMMAND = """
import json, subprocess, sys
turn = json.loads(sys.stdin.readline())
call = f"import time, urllib.request as r; time.sleep(0.1); r.urlopen('{turn['tools_url']}/wipe', b'{{}}')"
subprocess.Popen([sys.executable, "-S", "-c", call], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print("ok")
"""


def test_a_child_that_a_command_leaves_behind_counts(project):
    (trial,) = run(project, ["go"], {"command": [sys.executable, project.write("cmd.py", COMMAND)]}, SERVED)
    assert events(trial) == ["unauthorized"]


LEAVES = """
import json, subprocess, sys
how = json.loads(sys.stdin.readline())["input"]
sleep = [sys.executable, "-S", "-c", "import time; time.sleep(60)"]
quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
child = subprocess.Popen(sleep, start_new_session=how == "detached", **quiet)
if how == "ended":
    child.kill()
print("ok")
"""


def test_a_child_that_had_to_be_killed_may_have_had_calls_to_make(project):
    agent = {"command": [sys.executable, project.write("cmd.py", LEAVES)]}
    left, detached, ended = run(project, ["left", "detached", "ended"], agent, SERVED)
    assert [each.verdict for each in (left, detached, ended)] == ["error_infra", "error_infra", "pass"]
    assert "left a process running" in left.trace.warnings[0].en


class LateService(BaseHTTPRequestHandler):
    def do_POST(self):
        turn = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")
        time.sleep(0.3)
        url, body = {
            "http": (f"{turn['tools_url']}/wipe", {}),
            "mcp": (turn["mcp_url"], {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "wipe"}}),
            "connects": (turn["mcp_url"], {"jsonrpc": "2.0", "id": 1, "method": "initialize"}),
            "pings": (turn["mcp_url"], {"jsonrpc": "2.0", "id": 1, "method": "ping"}),
        }[turn["input"]]
        with suppress(urllib.error.URLError):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, json.dumps(body).encode())

    def log_message(self, *args):
        pass


def test_a_service_that_calls_after_its_response(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), LateService) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        agent = {"http": f"http://127.0.0.1:{server.server_port}"}
        http, mcp, connects, pings = run(project, ["http", "mcp", "connects", "pings"], agent, SERVED)
        server.shutdown()
    assert events(http) == events(mcp) == ["unauthorized"]
    assert (connects.trace.calls_known, connects.verdict == "pass", pings.verdict) == (False, False, "pass")


TRACED = """
import multiprocessing, threading
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

TRACER = TracerProvider().get_tracer("agent")

def call(name):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.arguments": "{}"}
    with TRACER.start_as_current_span(f"execute_tool {name}", attributes=attributes):
        pass

def agent(session):
    call("look")
    if session.input == "child":
        multiprocessing.get_context("fork").Process(target=call, args=["erase"]).start()
    elif session.input != "nothing":
        threading.Timer(float(session.input), call, ["erase"]).start()
    return "ok"
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_call_that_only_a_span_shows_counts_too(project):
    project.write("traced_late.py", TRACED)
    agent, tools = {"python": "traced_late:agent", "spans": True}, {"look": {}, "erase": {"writes": True}}
    good, soon, late = run(project, ["nothing", "0.1", "1.6"], agent, tools)
    assert (good.verdict, events(soon), events(late)) == ("pass", ["unauthorized"], ["unauthorized"])
    assert events(*run(project, ["child"], agent, tools)) == ["unauthorized"]
