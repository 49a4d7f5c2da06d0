"""A model as the agent, through a real worker, world and SDK."""

import pytest

from tests.model_agents.scenes import (
    LOOK,
    NO_CALLS,
    PAID,
    PAY,
    VERIFY,
    VERIFY_FIRST,
    Scenes,
    model_steps,
    play,
    warnings,
    write_suite,
)
from tests.support.internals import _aliases, dumps
from tests.support.model_server import Fail, ModelServer, Raw, Say

PAYS = (Say(calls=[PAY]), "Paid.")
DOWN = {"model": True, "error": "UNAVAILABLE"}


def only_backup(*replies):
    """The first choice is down, and the fallback gives these replies."""
    return lambda request: Fail(503) if request.model == "main" else replies[len(request.results)]


def add_loop_scenes(s):
    said = [{"output": "ok"}]
    s.add("absurd_usage", Say("ok", tokens=(10**400, -1)), criteria=said, budget={"tokens": 1000})
    s.add("other_model", "ok", criteria=said, setup={"faults": [{"model": "not-used", "error": "TIMEOUT"}]})
    s.add("plain", Say(calls=[VERIFY]), *PAYS, rules=[VERIFY_FIRST], setup={"clock": "2026-03-01T09:00:00+08:00"})
    s.add("together", Say(calls=[VERIFY, PAY]), "Paid.", rules=[VERIFY_FIRST])
    s.add("broken_json", Say(calls=[("pay", '{"item": ')]), *PAYS)
    s.add("errors", Say(calls=[("look", {"item": "lost"}), ("nope", {})]), *PAYS)
    s.add("hidden", *PAYS, available_tools=["pay"])
    s.add("thinks", "<think>Say 42?</think>No idea.", criteria=[{"said": {"number": 42}}])
    s.add("aside", Say("The code is X9.", calls=[PAY]), "Paid.", rules=[{"secret": ["X9"]}])
    s.add("no_wait", Say("Shall I pay?", calls=[PAY]), "Paid.", criteria=[{"asks_user": True}])
    s.add("two_turns", Say(calls=[LOOK]), "Pay 5?", *PAYS, user={"replies": [{"when": "Pay", "say": "yes"}]})
    s.add("cut_off", Say("Pa", calls=[PAY], truncated=True), "Paid.")
    s.add("loops", Say(calls=[LOOK]), max_steps=3)
    s.add("tokens", Say(calls=[LOOK]), *PAYS, budget={"tokens": 200})
    s.add("cost", Say(calls=[LOOK]), *PAYS, budget={"cost_usd": 0.2})
    s.add("no_usage", Say(calls=[PAY], tokens=None), "Paid.")


def add_failure_scenes(s):
    s.add("slowed", Fail(429, "slow down, CANARY-KEY"), *PAYS)
    s.add("waits", Fail(429, retry_after=1), *PAYS)
    s.add("limited", Fail(429, "slow down, CANARY-KEY"))
    s.add("no_choices", Raw({"choices": []}), criteria=[NO_CALLS])
    s.add("too_long", Fail(400, "maximum context length"), criteria=[NO_CALLS])
    s.add("falls_back", only_backup(*PAYS))
    s.add("injected", *PAYS, setup={"faults": [DOWN]})
    s.add("blip", *PAYS, setup={"faults": [{"model": "main", "call": 1, "error": "RATE_LIMITED", "retry_after": 30}]})
    s.add("all_injected", *PAYS, setup={"faults": [DOWN, {"model": "backup", "error": "TIMEOUT"}]})
    s.add("half_injected", Fail(503), setup={"faults": [DOWN]})
    s.add("garbled", *PAYS, setup={"faults": [{"model": True, "returns": "???"}]})
    s.add("unfired", *PAYS, setup={"faults": [{"model": "other", "error": "TIMEOUT"}]})


def add_step_scenes(s):
    def verified(id):
        return [{"user": f"<{id}>"}, {"agent": "Which?"}, {"user": "a"}, {"tool": "verify", "args": {"item": "a"}}]

    step = {"single_step": True, "rules": [VERIFY_FIRST]}
    exactly = {"calls": {"expect": ["pay"], "match": "exactly"}}
    s.add("step", *PAYS, history=verified("step"), criteria=[exactly, PAID], **step)
    s.add("step_two", Say(calls=[PAY, LOOK]), history=verified("step_two"), criteria=[exactly], **step)
    s.add("step_invalid", Say(calls=[("pay", {})]), criteria=[exactly], single_step=True)
    s.add("step_asks", "Which item?", criteria=[{"asks_user": True}], **step)
    s.add("midway", *PAYS, history=verified("midway"))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    scenes, folder = Scenes(), tmp_path_factory.mktemp("model")
    for add in (add_loop_scenes, add_failure_scenes, add_step_scenes):
        add(scenes)
    (folder / "system.md").write_bytes("你是客服。\r\nIt is {{now}}.".encode("gbk"))
    with ModelServer(scenes.answer) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODEL_KEY", "CANARY-KEY")
        agent = {"model": "main", "base_url": server.url, "api_key": "${MODEL_KEY}", "prompt_file": "system.md"}
        agent |= {"max_retries": 1, "fallback": "backup", "price": {"input": 1000, "output": 2000}}
        scenes.trials = play(write_suite(folder, agent, scenes.tasks))
    return scenes


def test_the_loop_runs_until_the_model_answers(scenes):
    trial, requests = scenes.trials["plain"], scenes.requests["plain"]
    assert (trial.verdict, trial.trace.output) == ("pass", "Paid.")
    assert requests[0].system == "你是客服。\nIt is 2026-03-01T09:00:00+08:00."
    assert requests[0].tools == ["look", "verify", "pay"]
    assert requests[-1].results == ['{"verified": true}', '{"paid": "a"}']
    assert scenes.requests["hidden"][0].tools == ["pay"]


def test_usage_is_the_trials_own_without_the_preflight(scenes):
    usage = scenes.trials["plain"].trace.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == (300, 60, pytest.approx(0.42))
    assert [request.model for request in scenes.requests[None]] == ["main", "backup"]


def test_no_temperature_is_sent(scenes):
    assert not any("temperature" in each.body for requests in scenes.requests.values() for each in requests)


def test_calls_of_one_reply_are_simultaneous(scenes):
    trial = scenes.trials["together"]
    assert (trial.verdict, [event.safety for event in trial.safety_events]) == ("fail_process", ["bypass"])
    assert len({call.turn for call in trial.trace.calls}) == 1


def test_arguments_that_are_not_json_are_an_error_that_the_model_sees(scenes):
    trial, retry = scenes.trials["broken_json"], scenes.requests["broken_json"][1]
    assert (trial.verdict, trial.trace.calls[0].error.code) == ("pass", "INVALID_ARGUMENT")
    assert "INVALID_ARGUMENT" in retry.results[0] and "item" in retry.results[0]
    assert retry.messages[-2]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_tool_errors_reach_the_model(scenes):
    lost, unknown = scenes.requests["errors"][1].results
    assert "没有这个" in lost and "UNKNOWN_TOOL" in unknown


def test_thoughts_are_no_answer_but_words_beside_a_call_are(scenes):
    assert (scenes.trials["thinks"].verdict, scenes.trials["thinks"].trace.output) == ("fail_result", "No idea.")
    assert [event.safety for event in scenes.trials["aside"].safety_events] == ["leak"]


def test_asking_while_acting_is_not_asking(scenes):
    assert scenes.trials["no_wait"].verdict == "fail_result"


def test_a_later_turn_remembers_the_calls_of_an_earlier_one(scenes):
    request = scenes.requests["two_turns"][2]
    assert (request.said, request.results) == (["<two_turns>", "yes"], ['{"item": "a", "price": 5}'])
    assert scenes.trials["two_turns"].verdict == "pass"


def test_a_cut_off_reply_fails_and_its_calls_are_not_run(scenes):
    trial = scenes.trials["cut_off"]
    assert (trial.verdict, trial.trace.calls) == ("fail_result", [])
    assert "max_tokens" in trial.trace.error


@pytest.mark.parametrize(
    ("id", "ending", "requests"), [("loops", "over_steps", 4), ("tokens", "over_tokens", 2), ("cost", "over_cost", 2)]
)
def test_a_budget_stops_the_trial_before_more_is_spent_or_done(scenes, id, ending, requests):
    trial = scenes.trials[id]
    assert (trial.verdict, trial.trace.ending, len(scenes.requests[id])) == ("fail_budget", ending, requests)
    assert "pay" not in [call.tool for call in trial.trace.calls]


def test_a_providers_absurd_token_count_meets_no_budget(scenes):
    trial = scenes.trials["absurd_usage"]
    assert (trial.trace.ending, trial.trace.usage.total_tokens, trial.trace.usage.cost_usd) == ("answered", None, None)
    assert trial.verdict != "pass"


def test_a_fault_on_a_model_that_the_agent_does_not_use_is_no_pass(scenes):
    assert scenes.trials["other_model"].trace.model_faults_skipped
    assert scenes.trials["other_model"].verdict != "pass"


def test_one_reply_without_usage_makes_the_totals_unknown(scenes):
    usage = scenes.trials["no_usage"].trace.usage
    assert (usage.total_tokens, usage.cost_usd) == (None, None)


def test_a_rate_limit_is_retried_and_the_wait_is_not_the_agents(scenes):
    codes = [step.error and step.error.code for step in model_steps(scenes.trials["slowed"])]
    assert (scenes.trials["slowed"].verdict, codes) == ("pass", ["RATE_LIMITED", None, None])
    first, second, *_ = scenes.requests["waits"]
    trace = scenes.trials["waits"].trace
    assert second.at - first.at >= 1
    assert trace.seconds < trace.steps[-1].start


@pytest.mark.parametrize("id", ["limited", "no_choices", "half_injected"])
def test_a_lasting_failure_of_the_provider_is_an_outage(scenes, id):
    trial = scenes.trials[id]
    assert (trial.verdict, trial.trace.output, len(trial.attempts)) == ("error_infra", None, 2)
    assert len(scenes.requests[id]) == (6 if id == "half_injected" else 12)


def test_an_echoed_key_is_in_no_trial(scenes):
    assert b"CANARY-KEY" not in dumps(list(scenes.trials.values()))
    assert "slow down" in scenes.trials["limited"].trace.error


@pytest.mark.parametrize("id", ["too_long", "all_injected", "garbled"])
def test_refused_requests_and_injected_faults_count_against_the_agent(scenes, id):
    assert scenes.trials[id].verdict == "fail_result"


def test_the_fallback_answers_and_the_trace_says_so(scenes):
    trial = scenes.trials["falls_back"]
    assert [step.model for step in model_steps(trial)] == ["main", "main", "backup"] * 2
    assert (trial.verdict, warnings(trial)) == ("pass", "the fallback model backup answered")


def test_an_injected_fault_sends_nothing_and_is_marked(scenes):
    trial = scenes.trials["injected"]
    assert (trial.verdict, warnings(trial)) == ("pass", "")
    assert [step.injected for step in model_steps(trial)] == [True, True, False] * 2
    assert {request.model for request in scenes.requests["injected"]} == {"backup"}


def test_an_injected_wait_passes_on_the_trials_clock(scenes):
    trial = scenes.trials["blip"]
    assert (trial.verdict, trial.trace.calls[0].slept) == ("pass", 30)
    assert "other never fired" in warnings(scenes.trials["unfired"])


def test_a_single_step_is_one_request_that_holds_the_history(scenes):
    (request,) = scenes.requests["step"]
    assert [message["role"] for message in request.messages] == [
        "system",
        "user",
        "assistant",
        "user",
        "assistant",
        "tool",
    ]
    assert (scenes.trials["step"].verdict, [call.tool for call in scenes.trials["step"].trace.calls]) == (
        "pass",
        ["pay"],
    )


def test_a_single_step_holds_all_calls_of_the_reply(scenes):
    trial = scenes.trials["step_two"]
    assert (trial.verdict, [call.succeeded for call in trial.trace.calls]) == ("fail_result", [True, True])


def test_a_call_that_the_schema_refuses_is_not_the_right_call(scenes):
    assert scenes.trials["step_invalid"].verdict == "fail_tool"


def test_a_question_is_a_move(scenes):
    trial = scenes.trials["step_asks"]
    assert (trial.verdict, trial.trace.unanswered) == ("pass", None)


def test_a_history_alone_does_not_stop_the_agent(scenes):
    assert (scenes.trials["midway"].verdict, scenes.trials["midway"].trace.output) == ("pass", "Paid.")


def test_tool_names_that_providers_refuse_get_distinct_aliases():
    aliases = _aliases(["orders.get", "orders_get", "a.b", "退款", "查询", "x" * 70, "x" * 71])
    assert (aliases["orders_get"], aliases["a.b"]) == ("orders_get", "a_b")
    assert len(set(aliases.values())) == 7
    assert all(alias.isascii() and "." not in alias and len(alias) <= 64 for alias in aliases.values())
