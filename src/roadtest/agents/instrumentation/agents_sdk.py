"""Fills two holes in the spans of the OpenAI Agents SDK, for an agent that runs in this process."""

import functools
import sys
from typing import Any

from opentelemetry import trace

from roadtest.traces.spans.frameworks import STAGE


def complete_spans() -> None:
    """Patches the SDK, if the agent has imported it. Calling this again changes nothing."""
    tracing: Any = sys.modules.get("agents.tracing.context")
    if tracing is not None:
        # A resumed run then starts a new trace. The instrumentation ignores one that is reattached.
        tracing._trace_id_was_started = lambda trace_id: False
    tools: Any = sys.modules.get("agents.run_internal.tool_execution")
    run_guardrails: Any = getattr(tools, "_execute_tool_input_guardrails", None)
    if run_guardrails is None or hasattr(run_guardrails, "__wrapped__"):
        return

    @functools.wraps(run_guardrails)
    async def run_and_mark(**arguments: Any) -> Any:
        """Marks the span of a call that a guardrail stops. It would otherwise show a success."""
        try:
            message = await run_guardrails(**arguments)
        except Exception:
            trace.get_current_span().set_attribute(STAGE, "denied")
            raise
        if message is not None:
            trace.get_current_span().set_attribute(STAGE, "denied")
        return message

    tools._execute_tool_input_guardrails = run_and_mark
