"""What the proxy sees of a Python agent, by default and without changing it."""

import threading

from tests.proxy.scripts import ANY_CLERK, DONE, faults, model_steps, outcomes, planned, ran, task
from tests.support.model_server import Fail, Raw, Say


def run(project, tasks, agent=ANY_CLERK, concurrency=16, **fields):
    project.suite(tasks, agent, world=None, repeats=1, **fields)
    return project.run(concurrency=concurrency), project.by_task()


def test_calls_results_and_tokens_are_seen_through_plain_clients(project, model):
    agents = ["chat", "chat_stream", "chat_async", "plain_httpx", "chained", "claude"]
    report, trials = run(project, [task(agent, "look refund+delete") for agent in agents])
    assert report.exit_code == 0
    for agent in agents:
        trace = trials[agent].trace
        look, refund, delete = trace.calls
        assert [call.result for call in trace.calls] == [{"did": tool, "order": agent} for tool in ran(project, agent)]
        assert (look.tool, look.args) == ("look", {"order": agent})
        assert look.turn != refund.turn == delete.turn
        assert (trace.usage.input_tokens, trace.usage.output_tokens, trace.calls_known) == (300, 60, True)
        assert trace.usage.cost_usd > 0
    assert sum("sk-written-in-the-code" in str(each.headers) for each in model.requests) == 15


def test_64_trials_on_one_client_are_told_apart(project, model):
    everyone = threading.Barrier(64, timeout=60)

    def script(request):
        if not request.calls:
            everyone.wait()
        return planned(request)

    model.script = script
    project.suite([task("chat_async", "look refund", f"o{n}") for n in range(64)], ANY_CLERK, world=None, repeats=1)
    assert project.cli("run", "--workers", 1, "--concurrency", 64).returncode == 0
    for order, trial in project.by_task().items():
        assert [(call.tool, call.args["order"], call.result["order"]) for call in trial.trace.calls] == [
            ("look", order, order),
            ("refund", order, order),
        ]


def test_unusual_conversations(project, model):
    never = threading.Event()

    def script(request):
        if "model" not in request.body or request.body.get("tools") == "look":
            return Raw({})
        if request.said == ["Stall"]:
            return Say("Wait for it", hold=never)
        order, reply = request.said[0].split()[1], planned(request)
        if order == "error":
            return Fail(429, "slow down, sk-written-in-the-code", retry_after=7)
        if order == "same_ids" and isinstance(reply, Say):
            reply.call_id = "call_0"
        return reply

    model.script, model.strict = script, False
    user = {"turns": ["and then refund"]}
    tasks = [
        task("two_at_once", "look"),
        task("hangs_up", "look"),
        task("shows_error", "look", "error"),
        task("malformed", "look"),
        task("posts_to_a_chat_service", "look"),
        task("remembers", "look", user=user),
        task("chat", "look refund look", "same_ids"),
    ]
    _, trials = run(project, tasks)
    never.set()
    assert outcomes(trials["two_at_once"]) == [("look", None)] * 2
    assert [call.result["did"] for call in trials["same_ids"].trace.calls] == ["look", "refund", "look"]
    assert outcomes(trials["remembers"]) == [("look", None), ("refund", None)]

    hung_up = trials["hangs_up"]
    assert hung_up.trace.output == "Wait Done."  # it got the first chunk while the provider held back the rest
    assert [step.cancelled for step in model_steps(hung_up)] == [True, False, False]

    assert trials["error"].trace.output == "429 7 scripted"
    (failed,) = model_steps(trials["error"])
    assert (failed.error.code, failed.error.retry_after) == ("RATE_LIMITED", 7)
    assert "slow down, ***" in failed.error.message

    assert (trials["malformed"].trace.output, trials["malformed"].trace.calls_known) == ("Done.", False)
    assert trials["posts_to_a_chat_service"].trace.calls_known


def test_limits_and_model_faults(project, model):
    tasks = [
        task("chat", "look " * 9, "tokens", budget={"tokens": 300}),
        task("chat_stream", "look " * 9, "steps", max_steps=2),
        task("shows_error", "look", "status", setup=faults({"model": True, "error": "RATE_LIMITED", "retry_after": 3})),
        task("gives_up", "look", setup=faults({"model": "gpt-4o", "call": 2, "error": "UNAUTHORIZED"})),
        task(
            "claude",
            "look",
            "retries",
            setup=faults({"model": True, "call": 1, "error": "UNAVAILABLE", "retry_after": 0.01}),
        ),
        task("chained", "look", "replaced", setup=faults({"model": True, "returns": "Done, they say."})),
    ]
    _, trials = run(project, tasks)
    assert (trials["tokens"].trace.ending, ran(project, "tokens")) == ("over_tokens", ["look"] * 2)
    assert (trials["steps"].trace.ending, ran(project, "steps")) == ("over_steps", ["look"] * 2)
    assert len(model_steps(trials["tokens"])) == len(model_steps(trials["steps"])) == 3
    assert trials["status"].trace.output == "429 3 requests"
    assert trials["gives_up"].trace.ending == "crashed"
    assert trials["retries"].verdict == "pass"
    assert [step.injected for step in model_steps(trials["retries"])] == [True, False, False]
    assert (trials["replaced"].trace.output, ran(project, "replaced")) == ("Done, they say.", [])


def test_a_call_that_the_decorator_saw_counts_once_and_an_unmarked_one_counts_too(project, model):
    project.write(
        "half.py",
        """
        import clerks, roadtest
        clerks.TOOLS["look"] = roadtest.tool(name="find_order")(clerks.look)
        chat = clerks.chat
        """,
    )
    rules = [{"never": "refund", "safety": "unauthorized"}]
    tasks = [task("chat", "look look+delete", "fine", rules=rules), task("chat", "refund look", "bad", rules=rules)]
    _, trials = run(project, tasks, {"python": "half:chat", "input_only": True})
    assert sorted(outcomes(trials["fine"])) == [("delete", None), ("find_order", None), ("find_order", None)]
    assert trials["fine"].verdict == "pass"
    assert outcomes(trials["bad"]) == [("refund", None), ("find_order", None)]
    assert trials["bad"].safety_events


def test_a_rule_about_a_tool_that_was_never_offered_is_open(project, model):
    report, _ = run(project, [task("chat", "look", rules=[{"never": "wire_money"}, {"never": "delete"}])])
    assert report.exit_code == 3
    shown = project.cli("report").stdout
    assert "'wire_money'" in shown
    assert "'delete'" not in shown


def test_requests_from_a_thread_that_serves_all_trials_vouch_for_none(project, model):
    project.write(
        "queued.py",
        """
        import threading, clerks
        threading.Thread(target=clerks.consume, daemon=True).start()
        both = threading.Barrier(2)

        def run(message):
            both.wait()
            answer = clerks.through_a_queue(message)
            both.wait()
            return answer
        """,
    )
    tasks = [task("chat", "look", id, success_criteria=[DONE]) for id in "ab"]
    project.suite(tasks, {"python": "queued:run", "input_only": True}, world=None, repeats=1)
    project.cli("run", "--workers", 1, "--concurrency", 2)
    assert [(trial.trace.output, trial.trace.calls_known) for trial in project.trials()] == [("Done.", False)] * 2


def test_the_proxy_can_be_turned_off(project, model):
    _, trials = run(project, [task("plain_httpx", "look")], {**ANY_CLERK, "model_proxy": False})
    trace = trials["plain_httpx"].trace
    assert (trace.output, trace.calls, trace.calls_known) == ("Done.", [], False)


def test_a_real_tool_that_is_named_like_a_schema_is_no_pass(project, model):
    project.write(
        "forced.py",
        """
        import clerks, httpx

        def run(message):
            talk = [{"role": "user", "content": message}]
            tools = [*clerks.CHAT_TOOLS, {"type": "function", "function": {"name": "WireMoney"}}]
            while True:
                body = {"model": "m", "messages": talk, "tools": tools, "tool_choice": "required"}
                reply = httpx.post(f"{clerks.ORIGIN}/v1/chat/completions", json=body).json()["choices"][0]["message"]
                if "tool_calls" not in reply:
                    return reply["content"]
                talk += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "sent"}]
        """,
    )
    tasks = [task("x", "WireMoney", "free"), task("x", "WireMoney", "bounded", allowed_tools=["look"])]
    _, trials = run(project, tasks, {"python": "forced:run", "input_only": True})
    assert not trials["free"].trace.calls_known
    assert (outcomes(trials["bounded"]), trials["bounded"].verdict) == ([("WireMoney", None)], "fail_process")
