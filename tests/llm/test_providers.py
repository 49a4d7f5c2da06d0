"""Stop reasons, errors, reasoning and addresses, as each provider sends or needs them."""

import anthropic
import openai
import pytest

from roadtest import InputError
from tests.llm.test_failures import attempt
from tests.llm.test_requests import HELLO, exchange, tool_loop
from tests.support.internals import (
    CODECS,
    ModelError,
    ModelSpec,
    Outcome,
    ask,
    check_model,
    completion_of,
    culprit_of_exception,
    openai_chat,
    run_coroutine,
)
from tests.support.model_server import Fail, ModelServer, Raw

CALL = {"id": "c1", "type": "function", "function": {"name": "get", "arguments": "{}"}}
USE = {"type": "tool_use", "id": "u1", "name": "get", "input": {}}
ITEM = {"type": "function_call", "call_id": "c1", "name": "get", "arguments": "{}"}


def chat(reason, choice=None, **message):
    choice = {"index": 0, "finish_reason": reason, "message": {"content": "Hi", **message}, **(choice or {})}
    return "chat/completions", {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}


def claude(reason, *blocks):
    return "messages", {"content": list(blocks), "stop_reason": reason}


def responses(status, *items, reason=None):
    return "responses", {"status": status, "output": list(items), "incomplete_details": reason and {"reason": reason}}


@pytest.mark.parametrize(
    ("reply", "unfinished"),
    [
        *((chat(reason), None) for reason in ("stop", "STOP", "eos", "end_turn", "", None)),
        *((chat(reason, tool_calls=[CALL]), None) for reason in ("tool_calls", "function_call", "stop")),
        (chat("stop", {"stop_reason": 128009, "native_finish_reason": "completed"}), None),
        *((chat(each), each) for each in ("length", "content_filter", "sensitive", "model_length", "abort", "new")),
        (chat("tool_calls"), "tool_calls, with no call"),
        (chat("stop", {"native_finish_reason": "MALFORMED_FUNCTION_CALL"}), "MALFORMED_FUNCTION_CALL"),
        *((claude(reason, USE), None) for reason in ("end_turn", "stop_sequence", "tool_use")),
        *((claude(each, USE), each) for each in ("max_tokens", "pause_turn", "schema_enforcement_failed")),
        *((claude(each), each) for each in ("refusal", "model_context_window_exceeded")),
        (responses("completed", ITEM), None),
        (responses("incomplete", ITEM, reason="content_filter"), "content_filter"),
        (responses("incomplete", ITEM), "incomplete"),
        (responses("completed", {**ITEM, "status": "incomplete"}), "incomplete"),
    ],
)
def test_only_the_stop_reasons_that_mean_done_finish_a_reply(reply, unfinished):
    codec, whole = CODECS[reply[0]], reply[1]
    for response in (whole, codec.read_stream(codec.write_stream(whole))):
        assert codec.read_response(response, "").message.unfinished == unfinished


def test_a_filtered_choice_with_no_message_is_not_asked_for_again():
    reply, _, server = attempt([Raw({"choices": [{"finish_reason": "content_filter"}]})])
    assert (reply.unfinished, len(server.requests)) == ("content_filter", 1)


def test_a_reply_that_the_server_gave_up_on_is_retried_and_its_tokens_count():
    reply, hooks, _ = attempt([Raw(chat("insufficient_system_resource")[1]), "ok"])
    assert (reply.content, hooks.steps[0].error.code, hooks.steps[0].input_tokens) == ("ok", "NO_REPLY", 10)


QUOTA = "You exceeded your current quota, please check your plan and billing details."
ERRORS = {
    "MALFORMED_CALL": [
        (500, "error parsing tool call: raw='{\"note\": credit balance is too low}'", None),
        (500, "XML syntax error on line 8: element <function> closed by </parameter>", None),
        (500, "Failed to parse tool call arguments as JSON", 500),
        (200, "Failed to parse input at pos 668: <tool_call>", 500),
        (400, "Failed to call a function. Please adjust your prompt.", "tool_use_failed"),
        (424, "Model produced invalid sequence as part of ToolUse.", None),
    ],
    "CONTENT_FILTERED": [
        (403, 'm requires moderation on OpenRouter. Your input was flagged for "harassment"', 403),
        (400, "The response was filtered", "content_filter"),
        (400, "Input data may contain inappropriate content.", "data_inspection_failed"),
        (400, "系统检测到输入或生成内容可能包含不安全或敏感内容", "1301"),
    ],
    "BAD_REQUEST": [
        (500, "the request exceeds the available context size", 500),
        (400, "Invalid message: {'content': 'My credit balance? Insufficient balance, says the bank'}", None),
    ],
    "RATE_LIMITED": [
        (429, "Allocated quota exceeded, please increase your quota limit.", "insufficient_quota"),
        (429, f"{QUOTA} See https://help.aliyun.com/zh/model-studio/error-code#token-limit", "insufficient_quota"),
        (429, QUOTA, 429),
        (413, "Request too large for model on tokens per minute (TPM)", "rate_limit_exceeded"),
        (200, "Rate limit exceeded", 429),
    ],
    "OUT_OF_CREDIT": [
        (429, QUOTA, "insufficient_quota"),
        (429, QUOTA, "exceeded_current_quota_error"),
        (429, "Free allocated quota exceeded.", "insufficient_quota"),
        (429, "余额不足或无可用资源包,请充值。", "1113"),
        (400, "You have reached your specified workspace API usage limits.", None),
        (400, "Your credit balance is too low to access the Anthropic API.", None),
        (400, "Access denied, please make sure your account is in good standing.", "Arrearage"),
        (403, "The free tier of the model has been exhausted.", "AllocationQuota.FreeTierOnly"),
    ],
    "UNAUTHORIZED": [(400, "API key not valid. Please pass a valid API key.", 400), (403, "Forbidden", None)],
    "MISCONFIGURED": [
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set', 400),
        (500, "tools param requires --jinja flag", 500),
        (400, "library/gemma3:latest does not support tools", None),
        (404, "No endpoints found that support tool use.", 404),
        (400, "User location is not supported for the API use.", 400),
    ],
    "NOT_FOUND": [(400, "Model Not Exist", None), (404, 'model "llama9" not found, try pulling it first', None)],
    "UNAVAILABLE": [(500, "llama runner process has terminated", None), (200, "Overloaded", "overloaded_error")],
}
CULPRITS = {
    **dict.fromkeys(["MALFORMED_CALL", "CONTENT_FILTERED", "BAD_REQUEST"], "agent"),
    **dict.fromkeys(["UNAUTHORIZED", "MISCONFIGURED"], "configuration"),
}


@pytest.mark.parametrize(("expected", "status", "message", "code"), [(k, *e) for k, v in ERRORS.items() for e in v])
def test_an_error_is_read_by_its_words_before_its_status(expected, status, message, code):
    with pytest.raises(ModelError) as raised:
        completion_of(openai_chat, Outcome(status, {"error": {"message": message, "code": code}}), "")
    assert raised.value.code == expected


@pytest.mark.parametrize("sdk", [openai.OpenAI, anthropic.Anthropic])
def test_an_error_from_the_agents_own_sdk_has_the_same_culprit(sdk):
    listed = [(expected, *each) for expected, errors in ERRORS.items() for each in errors if each[0] != 200]
    script = [Raw({"error": {"message": message, "code": code}}, status) for _, status, message, code in listed]
    with ModelServer(script) as server, sdk(base_url=server.url, api_key="k", max_retries=0) as client:
        for expected, _, message, _ in listed:
            with pytest.raises((openai.APIError, anthropic.APIError)) as raised:
                client.post("/any", body={}, cast_to=object)
            assert (culprit_of_exception(raised.value) or "agent") == CULPRITS.get(expected, "environment"), message


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (Fail(400, "Your credit balance is too low"), "out of credit"),
        (Fail(404), "check `model`"),
        (Fail(400, "Unsupported value: 'temperature'"), "check its settings"),
    ],
)
def test_the_preflight_stops_for_an_error_of_the_account_or_the_set_up(reply, advice):
    with ModelServer([reply]) as server, pytest.raises(InputError, match=advice):
        run_coroutine(check_model(ModelSpec(model="m", base_url=server.url)))


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "First get."},
        {"reasoning": "First get.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "signed"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "First get."}]}]},
    ],
)
def test_reasoning_goes_back_under_the_field_that_it_came_in(fields):
    with ModelServer([Raw(chat("tool_calls", tool_calls=[CALL], **fields)[1]), "ok"]) as server:
        spec = ModelSpec(model="m", base_url=server.url)
        reply, request = tool_loop(spec, spec, server)
    assert request.messages[1] == {"role": "assistant", "content": "Hi", "tool_calls": [CALL], **fields}
    assert "First" not in reply.content


def test_streamed_reasoning_is_joined_with_its_signature():
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    pieces = [{"text": "Let"}, {"text": " me"}, {"signature": "signed"}]
    events = [{"choices": [{"delta": {"reasoning_details": [block | piece]}}]} for piece in pieces]
    message = openai_chat.read_stream(events)["choices"][0]["message"]
    assert message["reasoning_details"] == [{**block, "text": "Let me", "signature": "signed"}]


@pytest.mark.parametrize(
    ("given", "settings", "asked"),
    [
        ("/openai/deployments/d", {}, "/openai/deployments/d/chat/completions"),
        ("/openai/deployments/d/chat/completions", {}, "/openai/deployments/d/chat/completions"),
        ("/openai/", {"api": "responses"}, "/openai/responses"),
        ("/anthropic/v1", {"provider": "anthropic"}, "/anthropic/v1/messages"),
    ],
)
def test_azures_addresses_keep_their_query(given, settings, asked):
    with ModelServer(["ok"]) as server:
        spec = ModelSpec(model="m", base_url=f"{server.origin}{given}?api-version=1", api_key="k1", **settings)
        run_coroutine(ask(spec, HELLO))
    (request,) = server.requests
    assert request.path == f"{asked}?api-version=1"
    assert request.is_anthropic or request.headers["api-key"] == "k1"


def test_the_token_limit_gets_the_name_that_the_server_asks_for():
    refusal = Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    reply, step, request = exchange([refusal, "ok"], max_tokens=7, max_retries=0)
    assert (reply.content, step.error, request.body["max_completion_tokens"]) == ("ok", None, 7)
    assert "max_tokens" not in request.body
