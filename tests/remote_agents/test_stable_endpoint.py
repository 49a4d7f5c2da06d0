"""A long-running service, which knows one address and sets up its clients once."""

import asyncio
import json
import socket
import threading
from contextlib import AsyncExitStack

import httpx2
import pytest

from roadtest import InputError
from tests.support.internals import Endpoint, GatewaySpec
from tests.support.project import VERIFIED_FIRST, WITHDRAW, task
from tests.support.service import free_port, service

pytestmark = pytest.mark.usefixtures("two_workers")

TOKEN = {"Authorization": "Bearer gateway-token"}


@pytest.fixture
def gateway(monkeypatch):
    monkeypatch.setenv("GATE", "gateway-token")
    port = free_port()
    return {"bind": f"127.0.0.1:{port}", "public_url": f"http://localhost:{port}", "token": "${GATE}"}


def test_a_header_names_the_trial_and_a_call_without_one_is_no_pass(project, gateway):
    def answer(request):
        script = json.loads(request.body["input"])
        headers = {name: request.headers[name] for name in script["pass on"]} | ({} if "bare" in script else TOKEN)
        assert request.body["tools_url"].startswith(gateway["public_url"])
        with httpx2.Client(base_url=f"http://{gateway['bind']}", headers=headers, trust_env=False) as client:
            statuses.update(client.post(f"/tools/{name}", json=args).status_code for name, args in script["calls"])
        return "Done."

    statuses, idle = set(), {"success_criteria": [{"changes_only": []}]}
    tasks = [
        task("header", script={"pass on": ["x-roadtest-trial"]}),
        task("traceparent", script={"pass on": ["traceparent"]}),
        task("unnamed", [WITHDRAW], {"pass on": []}, **idle),
        task("no token", [WITHDRAW], {"pass on": ["traceparent"], "bare": True}, **idle),
    ]
    with service(answer) as url:
        project.suite(tasks, {"http": url, "gateway": gateway})
        project.run(concurrency=1)
    trials = project.by_task()
    assert [trials[each["id"]].verdict for each in tasks] == ["pass", "pass", "error_infra", "error_infra"]
    assert "named no trial" in trials["unnamed"].trace.error
    assert "token" in trials["no token"].trace.error
    assert statuses == {200, 400, 401}


def test_one_mcp_client_serves_concurrent_trials(project, gateway):
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    loop, stack, clients, lock = asyncio.new_event_loop(), AsyncExitStack(), [], threading.Lock()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    connected, finished = threading.Event(), asyncio.Event()

    async def hold_connection():
        async with stack:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=TOKEN, trust_env=False, timeout=60))
            transport = streamable_http_client(f"http://{gateway['bind']}/mcp", http_client=http)
            clients.append(await stack.enter_async_context(Client(transport)))
            connected.set()
            await finished.wait()

    def answer(request):
        with lock:
            holding[:] = holding or [asyncio.run_coroutine_threadsafe(hold_connection(), loop)]
        assert connected.wait(60)
        for name, args in json.loads(request.body["input"])["calls"]:
            call = clients[0].call_tool(name, args, meta={"traceparent": request.headers["traceparent"]})
            asyncio.run_coroutine_threadsafe(call, loop).result(60)
        return "Done."

    holding = []
    with service(answer) as url:
        tasks = [task("good"), task("skips", [WITHDRAW])]
        project.suite(tasks, {"http": url}, gateway=gateway, rules=[VERIFIED_FIRST], repeats=3)
        project.run()
    loop.call_soon_threadsafe(finished.set)
    holding[0].result(60)
    loop.call_soon_threadsafe(loop.stop)
    outcomes = sorted((trial.task, trial.verdict, len(trial.trace.calls)) for trial in project.trials())
    assert outcomes == [("good", "pass", 2)] * 3 + [("skips", "fail_process", 1)] * 3


def test_a_token_that_turns_out_empty_is_refused_before_anything_listens():
    spec = GatewaySpec(bind="0.0.0.0:8700", public_url="http://localhost:8700", token="${GATE}")
    with pytest.raises(InputError, match="needs a token"):
        Endpoint(spec.model_copy(update={"token": ""}), {})


def test_a_port_in_use_is_one_clear_message(monkeypatch):
    monkeypatch.setattr("roadtest.agents.remote.server._PORT_WAIT_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="another program or run"):
        asyncio.run(Endpoint(GatewaySpec(bind=str(taken.getsockname()[1])), {}).url())
