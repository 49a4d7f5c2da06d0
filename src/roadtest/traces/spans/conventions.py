"""The attribute names that each tracing convention uses, and what they say about a span.

The conventions are those of OpenTelemetry GenAI, OpenInference, OpenLLMetry, Vercel's AI SDK, Langfuse, LangSmith,
Google ADK and MLflow. The readers of platform exports write OpenInference's names.
"""

import re
from collections.abc import Iterator
from typing import Any, Final, Literal

from roadtest.core.trace import ModelStep, StepError
from roadtest.core.values import Json
from roadtest.traces.fields import amount, count, first, mapping, name, total_count
from roadtest.traces.hidden import is_placeholder
from roadtest.traces.outcomes import error_of
from roadtest.traces.spans.span import Span
from roadtest.traces.stops import reason_text
from roadtest.traces.usage import model_step

Role = Literal["model", "tool", "agent"]

KIND: Final = "openinference.span.kind"
USAGE: Final = "roadtest.usage"
"""A provider's whole usage object, where a platform's export has kept it."""
CHILDREN: Final = "roadtest.children"
"""The ids of the spans beneath this one, where a platform lists them."""
SPAN_COUNT: Final = "roadtest.span_count"
"""On a root span: how many spans its trace has, where a platform counts them."""
INPUT: Final = (
    *("input.value", "langfuse.observation.input", "traceloop.entity.input", "mlflow.spanInputs"),
    *("ai.prompt", "gen_ai.prompt", "langfuse.trace.input"),
)
OUTPUT: Final = (
    *("output.value", "langfuse.observation.output", "traceloop.entity.output", "mlflow.spanOutputs"),
    *("gen_ai.completion", "final_result", "langfuse.trace.output"),
)
TOOL_NAME: Final = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
TOOL_CALL_ID: Final = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id", "tool.id")
TOOL_ARGUMENTS: Final = (
    *("gen_ai.tool.call.arguments", "ai.toolCall.args", "ai.toolCall.input", "tool_arguments"),
    *("gcp.vertex.agent.tool_call_args", "tool_call.function.arguments", "gen_ai.tool.input"),
)
TOOL_RESULT: Final = (
    *("gen_ai.tool.call.result", "ai.toolCall.result", "ai.toolCall.output", "tool_response"),
    *("gcp.vertex.agent.tool_response", "gen_ai.tool.output"),
)
CONVERSATION: Final = (
    *("gen_ai.conversation.id", "session.id", "langfuse.session.id", "gcp.vertex.agent.session_id"),
    *("traceloop.association.properties.session_id", "traceloop.association.properties.thread_id"),
    *("langsmith.metadata.thread_id", "langsmith.metadata.session_id", "ai.telemetry.metadata.sessionId"),
)
VERSION: Final = ("langfuse.version", "gen_ai.agent.version", "langfuse.release", "service.version")
TAGS: Final = ("tag.tags", "langfuse.trace.tags", "langsmith.span.tags")

_KINDS: Final = (
    *(KIND, "ai.operationId", "gen_ai.operation.name", "langfuse.observation.type", "traceloop.span.kind"),
    *("langsmith.span.kind", "mlflow.spanType", "llm.request.type", "mcp.method.name"),
)
_ROLES: Final[dict[str, Role]] = {
    **dict.fromkeys(("tool", "execute_tool", "ai.toolcall", "tools/call"), "tool"),
    **dict.fromkeys(("llm", "chat", "chat_model", "generation", "generate_content", "call_llm"), "model"),
    **dict.fromkeys(("completion", "text_completion", "dogenerate", "dostream"), "model"),
}
_INPUT_TOKENS: Final = (
    *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt", "llm.usage.prompt_tokens"),
    *("ai.usage.inputTokens", "ai.usage.promptTokens", "gen_ai.aggregated_usage.input_tokens"),
)
_OUTPUT_TOKENS: Final = (
    *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    *("llm.usage.completion_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens"),
    "gen_ai.aggregated_usage.output_tokens",
)
_TOKENS: Final = {
    "input_tokens": _INPUT_TOKENS,
    "output_tokens": _OUTPUT_TOKENS,
    "total_tokens": (
        "gen_ai.usage.total_tokens",
        "llm.token_count.total",
        "llm.usage.total_tokens",
        "ai.usage.totalTokens",
    ),
    "cached_tokens": (
        *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        *("gen_ai.usage.input_tokens.cached", "gen_ai.usage.cached_tokens", "gen_ai.usage.details.cache_read_tokens"),
        *("llm.token_count.prompt_details.cache_read", "ai.usage.cachedInputTokens"),
        "ai.usage.inputTokenDetails.cacheReadTokens",
    ),
    "cache_write_tokens": (
        *("gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        *("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_write_input_tokens"),
        *("gen_ai.usage.input_tokens.cache_write", "gen_ai.usage.details.cache_write_tokens"),
        *("llm.token_count.prompt_details.cache_write", "ai.usage.inputTokenDetails.cacheWriteTokens"),
    ),
    "thinking_tokens": (
        *("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens", "llm.usage.reasoning_tokens"),
        *("gen_ai.usage.output_tokens.reasoning", "gen_ai.usage.details.reasoning_tokens"),
        *("gen_ai.usage.details.thoughts_tokens", "gen_ai.usage.experimental.reasoning_tokens"),
        *("llm.token_count.completion_details.reasoning", "ai.usage.reasoningTokens"),
        "ai.usage.outputTokenDetails.reasoningTokens",
    ),
}
_MODEL: Final = (
    *("gen_ai.response.model", "llm.model_name", "ai.response.model", "langfuse.observation.model.name"),
    *("gen_ai.request.model", "ai.model.id", "mlflow.llm.model"),
)
_FINISH: Final = (
    *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "llm.finish_reason"),
    *("ai.response.finishReason", "gen_ai.completion.0.finish_reason"),
)


def captured(span: Span, keys: tuple[str, ...]) -> Json:
    """Return the first of these attributes whose content the instrumentation did not hide."""
    for key in keys:
        if (value := span.attributes.get(key)) is not None and not is_placeholder(value):
            return value
    return None


def role_of(span: Span) -> Role | None:
    """Classify a span. `agent` is any other span of an LLM instrumentation, and None is an unrelated span."""
    attributes = span.attributes
    kinds = [str(attributes[key]).strip('"').lower() for key in _KINDS if key in attributes]
    if "(merged" in span.name or "._prepare_chat" in span.name:  # ADK's summary of calls; LlamaIndex's draft request
        return "agent"
    if ".list_tools" in span.name:  # MLflow marks an MCP client's request for the list as a tool
        return None
    for kind in kinds:
        if role := _ROLES.get(kind) or _ROLES.get(kind.rpartition(".")[2]):
            return role
    if any("tool" in kind for kind in kinds) and captured(span, TOOL_NAME[:3]):
        return "tool"
    if set(kinds) <= {"span", "unknown"}:
        if captured(span, TOOL_NAME[:3]) or span.name.startswith("execute_tool "):
            return "tool"
        if first(attributes, "gen_ai.request.model", "gen_ai.response.model", "llm.model_name"):
            return "model"
        if span.dropped and any(key.startswith(("llm.", "gen_ai.prompt.")) for key in attributes):
            return "model"  # the attribute that named its kind was dropped
    return "agent" if kinds or captured(span, INPUT + OUTPUT) is not None else None


def is_setup_only(span: Span) -> bool:
    """Whether the span only creates an agent or embeds a text, and so is no conversation by itself."""
    return any(str(span.attributes.get(key)).lower() in ("create_agent", "embedding", "embeddings") for key in _KINDS)


def stop_reason(span: Span) -> str | None:
    """Return why a model stopped. It is recorded even when content is not."""
    return reason_text(first(span.attributes, *_FINISH))


def tool_name(span: Span) -> str:
    named = name(captured(span, TOOL_NAME))
    return named or span.name.removeprefix("execute_tool ").rpartition("tools/call ")[2].removesuffix(".tool")


def failure(span: Span) -> StepError | None:
    """Return a span's error. A recorded exception alone is not one, since the code may have handled it."""
    attributes = span.attributes
    kind = name(attributes.get("error.type"))
    marked = attributes.get("langfuse.observation.level") == "ERROR" or attributes.get("tool.status") == "error"
    if span.error is None and kind is None and not marked:
        return None
    raised = next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
    message = raised.get("exception.message") or span.error or attributes.get("langfuse.observation.status_message")
    kind = kind or name(raised.get("exception.type"))
    return error_of(message, kind and kind.rpartition(".")[2])


def usage(span: Span) -> ModelStep:
    """Read a span's model, tokens and cost as a model step."""
    attributes = span.attributes
    step = model_step(first(attributes, USAGE, "mlflow.chat.tokenUsage"))
    if step.input_tokens is None:
        step = _langfuse_usage(mapping(attributes.get("langfuse.observation.usage_details")))
    if step.input_tokens is None:
        step = model_step({field: first(attributes, *keys) for field, keys in _TOKENS.items()})
    step.model = (name(first(attributes, *_MODEL)) or "").strip('"') or None
    step.id = name(first(attributes, "gen_ai.response.id", "ai.response.id"))
    costs = mapping(first(attributes, "langfuse.observation.cost_details", "mlflow.llm.cost"))
    stated = first(attributes, "llm.cost.total", "operation.cost", "gen_ai.usage.cost")
    step.cost_usd = amount(first(costs, "total", "total_cost") if stated is None else stated)
    return step


def _langfuse_usage(details: dict[str, Any]) -> ModelStep:
    """Read Langfuse's usage details, in which cached and thinking tokens are counted apart."""
    if "input" not in details:
        return model_step(details)

    def total(pattern: str) -> int | None:
        return total_count(value for key, value in details.items() if re.search(pattern, key))

    tokens_in, tokens_out = total("input|^cache"), total("output|^reasoning|^thought")
    if count(details.get("total")) == (count(details["input"]) or 0) + (count(details.get("output")) or 0):
        tokens_in, tokens_out = count(details["input"]), count(details.get("output"))
    return model_step(
        {
            "input_tokens": tokens_in,
            "output_tokens": tokens_out,
            "total_tokens": details.get("total"),
            "cached_tokens": total("cache_read|cached"),
            "cache_write_tokens": total("cache_creation|cache_write"),
            "thinking_tokens": total("reasoning|thought"),
        }
    )


def conversation_id(span: Span) -> str | None:
    if (found := first(span.attributes, *CONVERSATION)) is None:
        found = first(metadata(span), "thread_id", "session_id", "conversation_id")
    return name(found)


def metadata(span: Span) -> dict[str, Any]:
    """Return a span's metadata. Phoenix flattens it into one attribute for each key."""
    flat = {key[9:]: value for key, value in span.attributes.items() if key.startswith("metadata.")}
    return dict(_dotted(mapping(span.attributes.get("metadata")))) | flat


def _dotted(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a mapping's items, with roadtest's own under their dotted names where a platform has nested them."""
    for key, value in fields.items():
        if isinstance(value, dict) and prefix + key in ("roadtest", "roadtest.signals"):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
