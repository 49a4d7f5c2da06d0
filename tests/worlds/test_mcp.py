import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import roadtest
from roadtest import InputError, ToolError
from tests.support.internals import Gateway, Recorder, Request, TrialStopped
from tests.support.project import wait_until
from tests.worlds.scenes import job, sandbox

SERVER = [sys.executable, str(Path(__file__).with_name("notes_server.py"))]
ADD = ("add", {"text": "milk"})


def caller(suite, opened):
    task = suite.tasks[0]
    recorder = Recorder(task)
    gateway = Gateway(task, suite.world.toolbox(task), opened.state, recorder, 0)

    def call(tool, **args):
        try:
            return gateway.call(Request(tool, args))
        except ToolError as error:
            return error.code
        except TrialStopped:
            return f"{recorder.ending}: {recorder.error}"

    return call


def assert_no_process_is_left(project):
    def lives(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids = [int(pid) for pid in (project.folder / "pids").read_text(encoding="utf-8").split()]
    wait_until(lambda: not any(map(lives, pids)), 5)


def test_a_stdio_servers_tools_results_and_errors(load, project):
    suite = load(world={"mcp": {"command": SERVER}}, tools={"misbehave": {"writes": False, "idempotent": True}})
    tools = suite.world.tools
    assert {name: tool.writes for name, tool in tools.items()} == {"add": True, "read": False, "misbehave": False}
    assert tools["add"].description == "Add a note." and tools["misbehave"].idempotent
    assert not suite.world.source.exclusive
    with sandbox(suite) as opened:
        call = caller(suite, opened)
        assert [call("add", text=1), call("add"), call("add", text="milk")] == ["INVALID_ARGUMENT"] * 2 + [1]
        assert call("read") == {"notes": ["milk"]}
        hows = ["NOT_FOUND: no such note", '{"error": {"code": "LOCKED"}}', "not today", "crash", "child"]
        assert [call("misbehave", how=how) for how in hows] == [
            "NOT_FOUND",
            "LOCKED",
            "TOOL_ERROR",
            "INTERNAL",
            "started",
        ]
        ending = call("misbehave", how="die")
        assert ending.startswith("outage") and "out of memory" in ending
    assert_no_process_is_left(project)


def test_each_trial_has_its_own_server_on_its_own_database(project):
    project.write("notes.sql", "CREATE TABLE notes (text TEXT)")
    world = {"mcp": {"command": SERVER, "env": {"DB": "${ROADTEST_DATABASE_URL}"}}, "database": "notes.sql"}
    criteria = [{"state": {"notes": [{"text": "milk"}]}}, {"called": {"tool": "add", "result": 1}}]
    project.suite([job("t", [ADD, ("misbehave", {"how": "child"})], criteria=criteria)], world=world)
    report = project.run(repeats=2, concurrency=1)
    assert (report.gate.status, report.verdicts["pass"]) == ("passed", 2)
    assert_no_process_is_left(project)


@pytest.fixture
def shared(project, monkeypatch):
    monkeypatch.setenv("NOTES_PASS", "sesame-1234")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process = subprocess.Popen([*SERVER, str(listener.fileno())], pass_fds=[listener.fileno()], cwd=project.folder)
    yield process, {"mcp": {"url": url, "headers": {"Authorization": "Bearer ${NOTES_PASS}"}}}
    process.kill()
    process.wait()


@pytest.mark.usefixtures("two_workers")
def test_an_http_server_is_shared_and_so_exclusive(shared, load, project, monkeypatch):
    process, world = shared
    suite = load(world=world)
    source = suite.world.source
    assert source.exclusive and not source.resets and source.secrets() == ["sesame-1234"]
    assert not load(world={**world, "exclusive": False}).world.source.exclusive
    with pytest.raises(InputError, match="did you mean 'add'"):
        load(job(rules=[{"never": "addd"}]), world=world)
    with monkeypatch.context() as wrong, pytest.raises(InputError, match="HTTP 401"):
        wrong.setenv("NOTES_PASS", "wrong-token")
        load(world=world).world.source.preflight()
    with sandbox(suite) as opened:
        assert caller(suite, opened)("add", text="milk") == 1
        project.write("down", "")
        assert caller(suite, opened)("read") == "outage: read: InfraError: the MCP server failed (HTTP 503)"
        process.kill()
        process.wait()
        assert caller(suite, opened)("read").startswith("outage")


def test_a_server_that_is_down_only_warns_but_no_trial_passes_on_unchecked_names(project):
    late = "import os, sys; os.execv(sys.argv[1], sys.argv[1:]) if os.path.exists('up') else open('up', 'w')"
    project.suite([job(rules=[{"never": "addd"}])], world={"mcp": {"command": [sys.executable, "-c", late, *SERVER]}})
    project.run()
    (trial,) = project.trials()
    assert trial.verdict == "error_infra" and "when the run began" in trial.trace.error


@pytest.mark.parametrize(
    ("mcp", "message"),
    [
        ({"command": ["no-such-program"]}, "cannot start 'no-such-program'"),
        ({"command": SERVER, "env": {"KEY": "${NO_SUCH_VARIABLE}"}}, "NO_SUCH_VARIABLE is not set"),
        ({"command": [sys.executable, "-c", "import no_such_module"]}, "No module named 'no_such_module'"),
    ],
)
def test_a_server_that_cannot_start_stops_a_run_but_only_warns_other_commands(project, mcp, message):
    project.suite([job(rules=[{"never": "add"}])], world={"mcp": mcp})
    (warning,) = roadtest.validate(project.folder)
    assert message in warning
    with pytest.raises(InputError, match=message):
        project.run()


def test_a_server_that_is_not_given_the_copy_is_refused(load):
    with pytest.raises(InputError, match="no write would be seen"):
        load(world={"mcp": {"command": SERVER}, "database": "notes.db"})


PAGED_SERVER = """
import json, sys
for message in map(json.loads, sys.stdin):
    method, params = message.get("method"), message.get("params") or {}
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        reply = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif method == "tools/list":
        tool = {"name": "first" if params.get("cursor") is None else "second", "inputSchema": {"type": "object"}}
        reply = {"result": {"tools": [tool], "nextCursor": ""}}
    elif method == "tools/call":
        text = [{"type": "text", "text": "unlock it first"}]
        reply = {"result": {"isError": True, "content": text, "structuredContent": params["arguments"]}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


def test_an_empty_cursor_is_followed_once_and_an_error_keeps_its_text(load):
    suite = load(world={"mcp": {"command": [sys.executable, "-c", PAGED_SERVER]}})
    assert list(suite.world.tools) == ["first", "second"]
    with sandbox(suite) as opened:
        gateway = Gateway(task := suite.tasks[0], suite.world.toolbox(task), opened.state, Recorder(task), 0)
        for structured, code in (({"ok": False}, "TOOL_ERROR"), ({"code": "LOCKED"}, "LOCKED")):
            with pytest.raises(ToolError, match=f"^{code}: unlock it first$"):
                gateway.call(Request("second", structured))
