"""Recognizes the errors that providers send under a misleading HTTP status, by the words in their bodies."""

import re
from collections.abc import Container
from dataclasses import dataclass

_NO_STATUS = (0, 200)
"""The error came within a stream, or in an exception that does not keep the status."""
_REFUSED = (*_NO_STATUS, 400, 403, 422, 500)


@dataclass(frozen=True, slots=True)
class _Rule:
    code: str
    statuses: Container[int]
    patterns: tuple[str, ...]


# The first match decides. Errors that quote the model's output or the user's input come first, since a quotation may
# hold the words of any other rule. For the same reason, a pattern must be too specific for a conversation to hold it.
_RULES = (
    _Rule(
        "MALFORMED_CALL",
        (*_NO_STATUS, 400, 422, 424, 500, 502),
        (
            r"error parsing tool call|XML syntax error on line|expected element type .{,60} but have",  # Ollama
            r"(failed|unable) to parse (tool.call|input at pos|XML)|tool.call parsing failed",  # llama.cpp, Ollama
            r"tool_use_failed|failed_generation|tool call validation failed",  # Groq
            r"MALFORMED_FUNCTION_CALL|UNEXPECTED_TOOL_CALL",  # Gemini
            r"invalid sequence as part of ToolUse",  # Bedrock
            r"model produced invalid content",  # OpenAI
            r"unexpected tokens remaining in message header|while expecting start token",  # vLLM with gpt-oss
        ),
    ),
    _Rule(
        "CONTENT_FILTERED",
        (*_REFUSED, 451),
        (
            r"flagged_input|(input|prompt|content) was flagged|by moderation|requires moderation",  # OpenRouter, OpenAI
            r"content_filter|content.?policy.?violation|ResponsibleAIPolicyViolation",  # Azure, Moonshot
            r"content filtering policy|PROHIBITED_CONTENT|content violates usage guidelines",  # Anthropic, Gemini, xAI
            r"data_?inspection_?failed|Content Exists Risk|code\W+1301\b",  # DashScope, DeepSeek, Zhipu
            r"safety_check_failed|blocked by (\w+ )?guardrail|Request blocked: ",  # gateways
        ),
    ),
    _Rule(
        "BAD_REQUEST",
        (*_NO_STATUS, 400, 422, 500),
        (r"context_length_exceeded|maximum context length|exceeds? the available context size|prompt is too long",),
    ),
    _Rule(
        "RATE_LIMITED",
        (*_NO_STATUS, 400, 413, 429),
        (
            r"(?<!free )allocated quota exceeded|error-code#(token|rate)-limit",  # DashScope, as insufficient_quota
            r"ThrottlingException|rate_limit_exceeded|rate_limit_error",  # Bedrock, Groq, Anthropic
        ),
    ),
    _Rule(
        "OUT_OF_CREDIT",
        (*_REFUSED, 429),
        (
            r"insufficient_quota|billing_hard_limit_reached|billing_not_active",  # OpenAI
            r"credit balance is too low|(specified|workspace) API usage limits|billing_error",  # Anthropic
            r"Arrearage|FreeTierOnly|free allocated quota exceeded",  # DashScope
            r"exceeded_current_quota_error|code\W+1113\b|blocked_api_access",  # Moonshot, Zhipu, Groq
            r"key limit exceeded|budget has been exceeded|insufficient_user_quota",  # OpenRouter, LiteLLM, One API
        ),
    ),
    _Rule("UNAUTHORIZED", _REFUSED, (r"API_KEY_INVALID|API key (not valid|expired)|(incorrect|pass a valid) API key",)),
    _Rule(
        "MISCONFIGURED",
        (*_NO_STATUS, 400, 404, 422, 500, 501),
        (
            r"--enable-auto-tool-choice|--tool-call-parser|must provide a chat template",  # vLLM
            r"requires --jinja|unsupported param: tool|unable to generate parser for this template",  # llama.cpp
            r"does(n.{1,2}t| not) support (tool|function.call|chat|thinking)|that support tool use",  # Ollama, Bedrock
            r"(tool|function) calling\W+is not (supported|enabled)|function tools .{,80}not supported",  # Groq, Gemini
            r"organization_restricted|organization (has been disabled|must be verified)",  # Groq, Anthropic, OpenAI
            r"location is not supported for the API|free tier is not available in your country",  # Gemini
            r"OperationNotSupported|API version not supported|only for api versions",  # Azure
            r"on-demand throughput isn|only supports? stream|must be set to false for non-stream",  # Bedrock, DashScope
        ),
    ),
    _Rule(
        "NOT_FOUND",
        (*_NO_STATUS, 400, 404, 422),
        (
            r"model_not_found|model_decommissioned|DeploymentNotFound|invalid_model|invalid model name",
            r"Model Not Exist|not a valid model ID|model identifier is invalid|code\W+1211\b|no endpoints found",
            r"\bmodels?[ /]\S{1,200} (is not found|not found|does not exist)|not_found_error\W+message\W+model:",
        ),
    ),
    _Rule("UNAVAILABLE", _NO_STATUS, (r"\b(overloaded_error|api_error|server_error)\b",)),
)


def code_in_message(status: int, message: str) -> str | None:
    """Returns the error code that a provider's own words call for, or None if the status should decide."""
    for rule in _RULES:
        if status in rule.statuses and re.search("|".join(rule.patterns), message, re.IGNORECASE):
            return rule.code
    return None
