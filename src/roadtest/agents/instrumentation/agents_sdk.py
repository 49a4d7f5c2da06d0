"""Reveals two things that the OpenAI Agents SDK hides, for an agent that runs in this process.

Each function does nothing unless the agent has imported the SDK, and calling it again changes nothing.
"""

import functools
import sys
from typing import Any

from roadtest.agents.context import CURRENT
from roadtest.traces.spans.frameworks import STAGE


def trace_resumed_runs() -> None:
    """Has a resumed run start a new trace, since the instrumentation ignores one that is reattached.

    The name is private to the SDK. Without it, the spans end at the pause, and the calls after it count as unknown.
    """
    tracing: Any = sys.modules.get("agents.tracing.context")
    if hasattr(tracing, "_trace_id_was_started"):
        tracing._trace_id_was_started = lambda trace_id: False


def watch_tool_guardrails() -> None:
    """Notes each call that a tool guardrail stops. Its span and the model's messages would show a success."""
    guardrail: Any = getattr(sys.modules.get("agents.tool_guardrails"), "ToolInputGuardrail", None)
    if guardrail is None or hasattr(guardrail.run, "__wrapped__"):
        return
    run = guardrail.run

    @functools.wraps(run)
    async def run_and_note(self: Any, data: Any) -> Any:
        is_allowed = False
        try:
            verdict = await run(self, data)
            is_allowed = verdict.behavior["type"] == "allow"
            return verdict
        finally:
            if not is_allowed:
                _note_blocked(data.context.tool_call_id)

    guardrail.run = run_and_note


def _note_blocked(call_id: str) -> None:
    if (trial := CURRENT.get()) is not None:
        trial.approvals.blocked.add(call_id)
    if (spans := sys.modules.get("opentelemetry.trace")) is not None:
        spans.get_current_span().set_attribute(STAGE, "denied")
