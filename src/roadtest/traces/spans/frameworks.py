"""Read what agent frameworks record in spans about approvals, handoffs, agents' names and guardrails."""

import re
from collections.abc import Iterator
from typing import Final

from roadtest.core.trace import ToolStep
from roadtest.traces.fields import first, mapping, name
from roadtest.traces.spans.conventions import INPUT, KIND, OUTPUT, TOOL_NAME
from roadtest.traces.spans.span import Span, Tree
from roadtest.traces.stages import deny

STAGE: Final = "roadtest.stage"
"""An attribute by which a tool span says that the call was only proposed, or was denied."""
_INTERRUPT: Final = r"(?:[\w.]+\.)?(?:GraphInterrupt|NodeInterrupt|ApprovalRequired)\b"
_SDK_REJECTION: Final = r"Tool execution rejected|Tool execution for .* was manually rejected"
_TRIPPED: Final = r"Guardrail tripwire triggered(?:.*'guardrail': ['\"](.*?)['\"][,}])?"


def is_from_agents_sdk(span: Span) -> bool:
    return span.scope.endswith("openai_agents")


def agent_name(span: Span, tree: Tree) -> str | None:
    """Return the name of the innermost agent that a span belongs to."""
    for each in (span, *tree.ancestors(span)):
        named = first(each.attributes, "gen_ai.agent.name", "agent.name", "agent_name")
        if found := name(named or mapping(each.attributes.get("metadata")).get("lc_agent_name")):
            return found
    return None


def handoff_tool(span: Span) -> str | None:
    """For the Agents SDK's span of a handoff, which names no tool, return the name that the SDK gives it by default."""
    if not span.name.startswith("handoff to ") or first(span.attributes, *TOOL_NAME):
        return None
    return "transfer_to_" + re.sub(r"[^a-zA-Z0-9]", "_", span.name.removeprefix("handoff to ")).lower()


def was_interrupted(span: Span) -> bool:
    """Whether the span's work stopped to wait for a person."""
    raised = [event.attributes.get("exception.type") for event in span.events]
    signs = [*raised, span.error, *map(span.attributes.get, ("error.type", "pydantic_ai.tool.deferral.name"))]
    return any(re.match(_INTERRUPT, str(sign)) for sign in signs if sign)


def set_stage(step: ToolStep, span: Span) -> None:
    """Correct a step that was read from a tool's span, if the span stands for a pause or a denial."""
    if span.attributes.get(STAGE) == "denied":
        deny(step)
    elif was_interrupted(span) or span.attributes.get(STAGE) == "proposed":
        step.stage, step.captured, step.error = "proposed", "attempt", None
    elif "pydantic_ai.tool.deferral.name" in span.attributes:  # something outside the agent runs it
        step.captured, step.error = "attempt", None
    elif is_from_agents_sdk(span) and re.search(_SDK_REJECTION, span.error or ""):
        deny(step)


def may_await_approval(span: Span) -> bool:
    """Whether this is an Agents SDK tool span with no outcome. The SDK makes one for a call that it holds back."""
    has_outcome = span.error is not None or span.end is None or not span.attributes.keys().isdisjoint(OUTPUT)
    return is_from_agents_sdk(span) and not has_outcome and handoff_tool(span) is None


def records_content(span: Span) -> bool:
    return not span.attributes.keys().isdisjoint(INPUT)


def approval_decisions(tree: Tree) -> Iterator[tuple[str, bool]]:
    """Yield the id of each call on which pydantic-ai recorded a decision, and whether it was approved."""
    for span in tree.spans:
        for event in span.events:
            if event.name == "pydantic_ai.approval.decision":
                about = event.attributes
                yield str(about.get("gen_ai.tool.call.id")), about.get("pydantic_ai.approval.approved") is True


def awaiting_approval(agent_span: Span) -> set[str]:
    """Return the ids of the calls for whose approval a pydantic-ai run ended."""
    listed = mapping(agent_span.attributes.get("final_result")).get("approvals")
    return {str(mapping(each).get("tool_call_id")) for each in listed} if isinstance(listed, list) else set()


def graph_nodes(span: Span, tree: Tree) -> tuple[Span, list[Span]] | None:
    """For a model call in LangGraph, return the span of its node, and those of all nodes in that run of the graph."""
    node_name = mapping(span.attributes.get("metadata")).get("langgraph_node")
    node = next((each for each in tree.ancestors(span) if each.name == node_name), None) if node_name else None
    if node is None or node.parent_id is None:
        return None
    return node, [each for each in tree.spans if each.parent_id == node.parent_id and each.name != "__start__"]


def is_guardrail(span: Span) -> bool:
    return str(span.attributes.get(KIND)).upper() == "GUARDRAIL"


def tripped_guardrail(span: Span) -> str | None:
    """Return the name of the guardrail that stopped this span's work, if one did."""
    found = re.match(_TRIPPED, span.error) if span.error else None
    return (found[1] or "guardrail") if found else None
