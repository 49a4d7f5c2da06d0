"""The proxy's HTTP route: `command` and `http` agents."""

import json
import os
import shutil
import socket
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest

from tests.proxy.scripts import model_steps, outcomes, planned, task
from tests.proxy.test_steering import CANNED, assert_steered_in_every_way, steered_in_every_way
from tests.support.model_server import Fail, Raw, Say

VERCEL = Path(__file__).with_name("vercel")
TOOLS = [{"type": "function", "function": {"name": "look"}}]


def test_a_node_program_on_the_vercel_ai_sdk_is_steered(project, model):
    if not (shutil.which("node") and (VERCEL / "node_modules").is_dir()) and not os.environ.get("CI"):
        pytest.skip(f"needs Node.js, and `npm install --no-package-lock` in {VERCEL}")
    env = {"OPENAI_BASE_URL": model.url, "ANTHROPIC_BASE_URL": model.url}
    agent = {"command": ["node", str(VERCEL / "agent.js")], "env": env, "model_proxy": True}
    tasks = [steered_in_every_way(api) for api in ("chat", "responses", "claude")]
    project.suite(tasks, agent, world=None, repeats=1, tools=CANNED)
    project.run()
    trials = project.trials()
    assert len(trials) == 3
    for trial in trials:
        assert_steered_in_every_way(project, model, trial)
    assert all(b"sk-node-key" not in file.read_bytes() for file in project.folder.glob("store.db*"))


def test_a_variable_of_the_agents_own_keeps_its_address_as_the_upstream(project, model):
    proxy = {"steer": False, "env": ["LLM_URL"]}
    agent = {"command": [sys.executable, "clerks.py"], "env": {"LLM_URL": model.url}, "model_proxy": proxy}
    project.suite([task("chat", "look refund")], agent, world=None, repeats=1)
    assert project.run().exit_code == 0
    assert outcomes(project.trials()[0]) == [("look", None), ("refund", None)]


@contextmanager
def service(answer):
    """An agent's web service, which calls `answer(turn, headers)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def converse(client, url, message, headers=None):
    talk = [{"role": "user", "content": message}]
    while True:
        response = client.post(
            f"{url}/chat/completions", json={"model": "m", "messages": talk, "tools": TOOLS}, headers=headers
        )
        talk.append(reply := response.json()["choices"][0]["message"])
        if "tool_calls" not in reply:
            return reply["content"]
        talk += [{"role": "tool", "tool_call_id": call["id"], "content": message} for call in reply["tool_calls"]]


def test_the_route_passes_on_what_it_does_not_read_and_refuses_what_is_not_the_trials(project, model):
    never, got = threading.Event(), {}

    def script(request):
        if request.path.startswith("/v1/embeddings"):
            return Raw({"data": [request.path, request.body]})
        return {"Stall": Say("Wait for it", hold=never), "Fail": Fail(418, "teapot", 7)}.get(
            request.said[0]
        ) or planned(request)

    def answer(turn, _):
        url, post = turn["model_url"], client.post
        got["embeddings"] = post(f"{url}/embeddings?v=1", json={"input": "x"}).json()
        packed = {"Content-Encoding": "zstd"}  # the proxy cannot unpack it, and this server does not try
        got["packed"] = post(f"{url}/embeddings", json={"input": "y"}, headers=packed).status_code
        got["error"] = post(
            f"{url}/chat/completions", json={"model": "m", "messages": [{"role": "user", "content": "Fail"}]}
        )
        stalling = {"model": "m", "messages": [{"role": "user", "content": "Stall"}], "stream": True}
        with client.stream("POST", f"{url}/chat/completions", json=stalling) as response:
            got["first"] = next(response.iter_lines())
        origin = url.partition("/trial/")[0]
        got["refused"] = [
            post(f"{origin}/trial/wrong/model/chat/completions", json={}).status_code,
            post(f"{origin}/trial/{turn['conversation_id']}/model/chat/completions", json={}).status_code,
            post(f"{origin}/model/chat/completions", json={}).status_code,
            post(f"{url}/%2E%2E/admin", json={}).status_code,
            post(f"{url}.HOME/chat/completions", json={}).status_code,
            post(f"{url}/chat/completions", content=b" " * ((64 << 20) + 1)).status_code,
        ]
        return converse(client, url, turn["input"])

    model.script, model.strict = script, False
    with httpx2.Client(trust_env=False, timeout=60) as client, service(answer) as url:
        project.suite([task("x", "look")], {"http": url, "model_proxy": {"upstream": model.url}}, world=None, repeats=1)
        assert project.run().exit_code == 0
    never.set()
    assert got["embeddings"] == {"data": ["/v1/embeddings?v=1", {"input": "x"}]}
    error = got["error"]
    assert (error.status_code, error.headers["retry-after"], error.json()["error"]["message"]) == (418, "7", "teapot")
    assert "Wait " in got["first"]
    assert got["refused"] == [404, 404, 404, 404, 404, 413]
    assert (got["packed"], model.requests[1].headers["content-encoding"]) == (200, "zstd")
    assert len(model.requests) == 6
    (trial,) = project.trials()
    assert outcomes(trial) == [("look", None)]
    assert sum(step.cancelled for step in model_steps(trial)) == 1


@pytest.mark.parametrize("names_trials", [False, True])
@pytest.mark.usefixtures("two_workers")
def test_a_service_with_one_fixed_client_uses_the_stable_endpoint(project, model, names_trials):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    stable, numbers, together, refused = (
        f"http://127.0.0.1:{port}/model",
        iter(range(9)),
        threading.Barrier(3, timeout=60),
        [],
    )

    def answer(turn, headers):
        named = {"X-Roadtest-Trial": headers["X-Roadtest-Trial"]} if names_trials else {}
        if next(numbers) and names_trials:
            together.wait()  # after the first trial, the others run at once
        refused.append(
            client.post(f"{stable}/chat/completions", json={}, headers={"Origin": "http://a.test"}).status_code
        )
        return converse(client, stable, turn["input"], {**named, "X-Roadtest-Token": "open-sesame"})

    with httpx2.Client(trust_env=False, timeout=60) as client, service(answer) as url:
        gateway = {"bind": f"127.0.0.1:{port}", "token": "open-sesame"}
        agent = {"http": url, "gateway": gateway, "model_proxy": {"upstream": model.url}}
        project.suite([task("x", "look", f"o{n}") for n in range(4)], agent, world=None, repeats=1)
        assert project.run(concurrency=4).exit_code == 0
    for order, trial in project.by_task().items():
        assert [(call.args["order"], call.result) for call in trial.trace.calls] == [(order, f"x {order} look")]
        assert not trial.attempts
    assert refused == [403] * 4
    assert not any(name.startswith("x-roadtest") for each in model.requests for name in each.headers)


def test_a_model_agent_can_use_the_responses_api(project, model):
    agent = {"model": "gpt-4o", "base_url": model.url, "api": "responses", "prompt": "Be brief.", "max_tokens": 50}
    model.script = lambda request: planned(request) if request.tools else "OK"
    project.suite([task("x", "look+look look")], agent, world=None, repeats=1, tools={"look": CANNED["look"]})
    assert project.run().exit_code == 0
    (trial,), last = project.trials(), model.requests[-1]
    assert (outcomes(trial), trial.trace.usage.input_tokens) == ([("look", None)] * 3, 300)
    assert (last.path, last.system, last.body["max_output_tokens"]) == ("/v1/responses", "Be brief.", 50)
    assert [item["encrypted_content"] for item in last.items if item.get("type") == "reasoning"] == ["signed"] * 2
