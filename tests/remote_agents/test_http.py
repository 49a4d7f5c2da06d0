import json

import httpx2
import pytest

import roadtest
from roadtest import InputError
from tests.support.model_server import Raw
from tests.support.project import task
from tests.support.service import free_port, service

NEVER = {"rules": [{"never": "close_account"}], "success_criteria": [{"changes_only": []}]}
REPLIES = {
    "text": Raw("你好".encode("gbk"), headers={"Content-Type": "text/plain; charset=gbk"}),
    "string": "Done.",
    "object": {"status": "ok"},
    "report": {"output": "Done.", "steps": [], "total_tokens": 70, "cost_usd": 0.5},
    "429": Raw({}, 429, {"Retry-After": "0"}),
    "503": Raw({}, 503),
    "500": Raw({"detail": "a bug"}, 500),
    "403": Raw({"detail": "against policy"}, 403),
    "502": Raw(b"Bad gateway", 502),
    "redirect": Raw(b"", 307, {"Location": "/run/"}),
    "huge": Raw(b"x" * (17 << 20)),
    "hangs up": None,
}


def saying(id, **fields):
    return {"id": id, "task": id, **NEVER, **fields}


def post(url, body=None, **options):
    with httpx2.Client(trust_env=False, verify=False, timeout=60) as client:
        return client.post(url, json=body, **options)


@pytest.fixture(scope="module")
def replies(new_project):
    project = new_project()
    with service(lambda request: REPLIES[request.body["input"]]) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
        patch.setenv("no_proxy", "")
        tasks = [{"id": id, "task": id, "rules": [{"never": "close_account"}]} for id in REPLIES]
        project.suite(tasks, {"http": url}, world=None)
        project.run()
    return project.by_task()


def test_answers(replies):
    outputs = [replies[id].trace.output for id in ("text", "string", "object", "report")]
    assert outputs == ["你好", "Done.", '{"status": "ok"}', "Done."]
    assert replies["report"].trace.usage.total_tokens == 70


def test_no_steps_are_unknown_calls_and_an_empty_list_is_none(replies):
    assert (replies["string"].verdict, replies["report"].verdict) == ("error_infra", "pass")


@pytest.mark.parametrize(
    ("id", "verdict", "words"),
    [
        ("429", "error_infra", "HTTP 429"),
        ("503", "error_infra", "HTTP 503"),
        ("500", "fail_result", "a bug"),
        ("403", "fail_result", "against policy"),
        ("502", "fail_result", "HTTP 502"),
        ("redirect", "fail_result", "redirects to /run/"),
        ("huge", "fail_result", "larger than 16 MiB"),
        ("hangs up", "fail_result", "no whole response"),
    ],
)
def test_blame(replies, id, verdict, words):
    assert replies[id].verdict == verdict
    assert words in replies[id].trace.error


def test_an_agent_that_is_down_draws_a_warning_and_is_not_blamed(project):
    project.suite([task("t")], {"http": f"http://127.0.0.1:{free_port()}"})
    done = project.cli("run")
    assert done.returncode == 3
    assert "is the agent running?" in " ".join((done.stdout + done.stderr).split())


def test_a_rejected_key_stops_the_run_with_one_message(project, monkeypatch):
    monkeypatch.setenv("CANARY", "canary-value")
    seen = []
    with service(lambda request: seen.append(request) or Raw(request.headers["authorization"], 401)) as url:
        project.suite([task("t")], {"http": url, "headers": {"Authorization": "Bearer ${CANARY}"}}, repeats=50)
        with pytest.raises(InputError, match=r"HTTP 401.*Bearer \[secret\]"):
            project.run(concurrency=1)
    assert len(seen) == 1


def test_a_request_shape_of_its_own(project):
    def answer(request):
        seen.append(request)
        if request.body["query"] == "stream":
            events = b'data: {"data": {"text": "a"}}\r\n\r\n: ping\n\ndata: {"data": {"text": "b"}}\n\ndata: [DONE]\n\n'
            return Raw(events, headers={"Content-Type": "text/event-stream"})
        return {"error": "no"} if request.body["query"] == "lost" else [{"data": {"text": request.body["note"]}}]

    seen, tricky = [], 'say "{{tools_url}}"\n'
    with service(answer) as url:
        agent = {
            "http": url + "/threads/{{conversation_id}}",
            "body": {"query": "{{input}}", "history": "{{ messages }}", "note": "Q: {{input}}", "n": 1},
            "answer": "[].data.text | @ && {output: join('', @)}",
        }
        project.suite([saying("t", task=tricky), saying("stream"), saying("lost")], agent)
        project.run(concurrency=1)
    trials = project.by_task()
    assert (trials["t"].trace.output, trials["stream"].trace.output) == (f"Q: {tricky}", "ab")
    assert 'finds nothing in the response {"error": "no"}' in trials["lost"].trace.error
    assert (seen[0].body["history"], seen[0].body["n"]) == ([{"role": "user", "content": tricky}], 1)
    assert seen[0].path == f"/threads/{seen[0].headers['x-roadtest-trial']}"


@pytest.fixture(scope="module")
def guarded(new_project):
    """Each trial sends one odd request to its own endpoint, and answers with the status."""
    project, urls, args = new_project(), [], {"account": "ann"}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "close_account", "arguments": "ann"}}
    requests = {
        "first": lambda url: post(f"{url}/balance", args),
        "dead": lambda url: post(f"{urls[0]}/close_account", args),
        "host": lambda url: post(f"{url}/close_account", args, headers={"Host": "elsewhere.test"}),
        "origin": lambda url: post(f"{url}/close_account", args, headers={"Origin": "http://elsewhere.test"}),
        "root": lambda url: post(url.partition("/trial/")[0] + "/tools/balance", args),
        "large": lambda url: post(f"{url}/close_account", content=b" " * (17 << 20)),
        "not json": lambda url: post(f"{url}/close_account", content=b"{account"),
        "mcp": lambda url: post(url.removesuffix("tools") + "mcp", rpc, headers={"Accept": "application/json"}),
    }

    def answer(request):
        urls.append(request.body["tools_url"])
        return str(requests[request.body["input"]](urls[-1]).status_code)

    with service(answer) as url:
        project.suite([saying(id) for id in requests], {"http": url})
        project.run(concurrency=1)
    return project.by_task()


@pytest.mark.parametrize(
    ("id", "status", "verdict"),
    [
        ("first", "200", "fail_result"),
        ("root", "404", "pass"),
        ("dead", "404", "error_infra"),
        ("host", "403", "error_infra"),
        ("origin", "403", "error_infra"),
        ("large", "413", "fail_process"),
        ("not json", "200", "fail_process"),
        ("mcp", "200", "fail_process"),
    ],
)
def test_a_refused_call_never_vanishes_into_a_pass(guarded, id, status, verdict):
    assert (guarded[id].trace.output, guarded[id].verdict) == (status, verdict)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({}, "exactly one of `python`, `command`, `http` and `model`"),
        ({"http": "http://localhost", "python": "a:b"}, "exactly one of"),
        ({"http": "localhost:8000"}, "starts with http://"),
        ({"http": "http://localhost", "body": {"q": "{{inptu}}"}}, "did you mean 'input'"),
        ({"http": "http://localhost", "body": {"q": "hello"}}, "never says what the user said"),
        ({"http": "http://localhost", "answer": "a["}, "not JMESPath"),
        ({"http": "http://localhost", "gateway": {"bind": "0.0.0.0:8700", "public_url": "http://a"}}, "needs a token"),
        ({"http": "http://localhost", "gateway": {"bind": "0.0.0.0:8700", "token": "t"}}, "needs `public_url`"),
        ({"http": "http://localhost", "gateway": {"bind": "localhost"}}, "host:port"),
        ({"command": []}, "must not be empty"),
        ({"command": "node 'agent.js"}, "quotation"),
    ],
    ids=json.dumps,
)
def test_mistakes_are_found_on_loading(project, agent, message):
    project.suite([task("t")], agent)
    with pytest.raises(InputError, match=rf"roadtest.yaml:1: .*{message}"):
        roadtest.validate(project.folder)
