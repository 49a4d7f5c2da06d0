"""What each protocol sends, and how its replies are read."""

import asyncio

import pytest

from roadtest import InputError
from tests.support.internals import (
    Model,
    ModelCallHooks,
    ModelSpec,
    Price,
    SystemMessage,
    ToolCall,
    ToolInfo,
    ToolMessage,
    UserMessage,
    ask,
    read_messages,
    run_coroutine,
)
from tests.support.model_server import ModelServer, Raw, Say

HELLO = [UserMessage("你好")]
TOOLS = [ToolInfo(name="get", description="Get one.", parameters={"type": "object"}), ToolInfo(name="ping")]
both = pytest.mark.parametrize("provider", ["openai", "anthropic"])


def exchange(script, messages=HELLO, model="m", **settings):
    hooks = ModelCallHooks()
    with ModelServer(script) as server:
        reply = run_coroutine(ask(ModelSpec(model=model, base_url=server.url, **settings), messages, hooks))
    return reply, hooks.steps[-1], server.requests[-1]


def tool_loop(first, second, server):
    """Asks `first`, answers its calls, and gives the whole talk to `second`."""

    async def talk():
        async with Model(first) as one, Model(second) as two:
            reply = await one.complete(HELLO, TOOLS)
            results = [ToolMessage(call.id, f"result {n}", failed=n == 1) for n, call in enumerate(reply.calls)]
            await two.complete([*HELLO, reply, *results], TOOLS)
            return reply

    return asyncio.run(talk()), server.requests[-1]


@both
def test_nothing_is_sent_that_the_user_did_not_set(provider):
    reply, _, request = exchange(["好"], provider=provider)
    assert reply.content == "好"
    assert set(request.body) == {"model", "messages"} | ({"max_tokens"} if provider == "anthropic" else set())


@both
def test_settings_reach_the_server(provider):
    settings = {"temperature": 0, "max_tokens": 7, "extra_body": {"enable_thinking": False}, "headers": {"X-A": "b"}}
    _, _, request = exchange(["ok"], [SystemMessage("Be brief."), *HELLO], provider=provider, api_key="k1", **settings)
    assert (request.body["temperature"], request.body["max_tokens"], request.body["enable_thinking"]) == (0, 7, False)
    assert (request.system, request.said, request.headers["x-a"]) == ("Be brief.", ["你好"], "b")
    assert request.path == ("/v1/messages" if provider == "anthropic" else "/v1/chat/completions")
    assert {"Bearer k1", "k1"} & set(request.headers.values())


@both
def test_parallel_calls_and_their_results_make_a_round_trip(provider):
    with ModelServer([Say(calls=[("get", {"id": "单"}), ("ping", {})], reasoning="Both at once."), "ok"]) as server:
        spec = ModelSpec(model="m", base_url=server.url, provider=provider)
        reply, request = tool_loop(spec, spec, server)
    assert [(call.name, call.args) for call in reply.calls] == [("get", {"id": "单"}), ("ping", {})]
    assert (request.tools, request.results) == (["get", "ping"], ["result 0", "result 1"])
    if provider == "openai":
        assert request.messages[1]["reasoning_content"] == "Both at once."
    else:
        assert request.messages[1]["content"][0] == {
            "type": "thinking",
            "thinking": "Both at once.",
            "signature": "signed",
        }
        assert [block["is_error"] for block in request.messages[2]["content"]] == [False, True]


@both
def test_reasoning_goes_back_only_to_the_model_that_wrote_it(provider):
    with ModelServer([Say(calls=[("get", {"id": 1})], reasoning="Private."), "ok"]) as server:
        first = ModelSpec(model="a", base_url=server.url, provider=provider)
        _, request = tool_loop(first, ModelSpec(model="b", base_url=server.url, provider="anthropic"), server)
    assert "Private." not in str(request.body)
    assert request.messages[1]["content"][0]["input"] == {"id": 1}


@pytest.mark.parametrize(
    "written", ['{"a": ', "[1]", '"text"', '{"a": NaN}', "null", "[" * 5000, '{"a":' * 300 + "1" + "}" * 300]
)
def test_arguments_that_are_not_a_json_object_are_kept_as_written(written):
    call = ToolCall("c", "get", written)
    assert (call.args, call.written) == (None, written)


@pytest.mark.parametrize(("model", "reasoning"), [("deepseek-reasoner", ""), ("gpt-4o", None)])
def test_only_deepseek_gets_empty_reasoning_on_anothers_calls(model, reasoning):
    with ModelServer([Say(calls=[("get", {})], reasoning="Private."), "ok"]) as server:
        _, request = tool_loop(*(ModelSpec(model=name, base_url=server.url) for name in ("a", model)), server)
    assert request.messages[1].get("reasoning_content") == reasoning


@pytest.mark.parametrize(
    "message",
    [
        {"tool_calls": [{"id": 7, "function": {"name": "get", "arguments": '{"id": 1}'}, "custom": None}]},
        {"tool_calls": [{"id": "c", "name": "get", "args": {"id": 1}}]},
        {"function_call": {"name": "get", "arguments": '{"id": 1}'}},
    ],
)
def test_the_client_and_the_importer_find_the_same_call(message):
    response = {"choices": [{"message": message}]}
    reply, _, _ = exchange([Raw(response)])
    assert [(call.name, call.args) for call in reply.calls] == [("get", {"id": 1})]
    assert [(step.tool, step.args) for step in read_messages([response])] == [("get", {"id": 1})]


def test_a_loose_server_is_understood():
    calls = [{"function": {"name": "ping", "arguments": ""}}, {"function": {"name": "get", "arguments": {"id": 1}}}]
    reply, step, _ = exchange([Raw({"choices": [{"message": {"content": [{"text": "Hi"}], "tool_calls": calls}}]})])
    assert (reply.content, [call.args for call in reply.calls]) == ("Hi", [{}, {"id": 1}])
    assert len({call.id for call in reply.calls} - {""}) == 2
    assert (step.input_tokens, step.output_tokens, step.cost_usd) == (None, None, None)


def test_a_lone_surrogate_is_no_obstacle():
    reply, _, request = exchange(["a\ud800"], [UserMessage("b\udc00")])
    assert (reply.content, request.said) == ("a\ud800", ["b?"])


@both
def test_cached_tokens_are_part_of_the_input_and_priced_apart(provider):
    price = Price(input=2, output=10, cached_input=0.5)
    _, step, _ = exchange([Say("ok", tokens=(1000, 100), cached=400)], provider=provider, price=price, context_window=9)
    assert (step.input_tokens, step.cached_tokens, step.output_tokens, step.context_window) == (1000, 400, 100, 9)
    assert step.cost_usd == pytest.approx((600 * 2 + 400 * 0.5 + 100 * 10) / 1e6)


def test_a_listed_model_has_a_price_and_another_has_none():
    _, listed, _ = exchange(["ok"], model="gpt-4o")
    _, unlisted, _ = exchange(["ok"], model="our-own")
    assert listed.cost_usd > 0 and listed.context_window > 0
    assert (unlisted.cost_usd, unlisted.context_window) == (None, None)


@both
def test_a_providers_key_is_not_sent_to_another_address(provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "AMBIENT")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "AMBIENT")
    assert "AMBIENT" not in str(exchange(["ok"], provider=provider)[2].headers)


@pytest.mark.parametrize(("model", "prefix"), [("gpt-4o", "OPENAI"), ("claude-sonnet-4-5", "ANTHROPIC")])
def test_a_providers_own_model_is_found_through_its_variables(model, prefix, monkeypatch):
    with ModelServer(["ok"]) as server:
        monkeypatch.setenv(f"{prefix}_BASE_URL", server.url)
        monkeypatch.delenv(f"{prefix}_API_KEY", raising=False)
        with pytest.raises(InputError, match=f"{prefix}_API_KEY"):
            Model(ModelSpec(model=model))
        monkeypatch.setenv(f"{prefix}_API_KEY", "AMBIENT")
        run_coroutine(ask(ModelSpec(model=model), HELLO))
    (request,) = server.requests
    assert request.is_anthropic == (prefix == "ANTHROPIC")
    assert "AMBIENT" in str(request.headers)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_key": "SECRET"}, "give its `base_url`"),
        ({"base_url": "127.0.0.1/SECRET"}, "http://"),
        ({"base_url": "http://127.0.0.1:SECRET"}, "http://"),
        ({"base_url": "http://127.0.0.1:1", "api_key": "SECRET，"}, "ASCII"),
    ],
)
def test_misconfiguration_is_named_without_its_value(settings, cause, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(InputError, match=cause) as raised:
        Model(ModelSpec(model="deepseek-chat", **settings))
    assert "SECRET" not in str(raised.value)


def test_blocking_works_inside_a_running_loop():
    async def inside():
        return exchange(["ok"])[0].content

    assert asyncio.run(inside()) == "ok"
