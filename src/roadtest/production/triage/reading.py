"""What a recorded trace lets one tell of its talk and its calls."""

import re
from collections.abc import Mapping

from roadtest.core.tools import ToolInfo, is_named_like_a_read
from roadtest.core.trace import ToolStep, Trace, UserStep


def writes(call: ToolStep, tools: Mapping[str, ToolInfo]) -> bool:
    """A tool that nothing describes is taken to write, unless its name says that it reads."""
    if (known := tools.get(call.tool) or call.declared) is not None:
        return bool(known.writes)
    return not is_named_like_a_read(call.tool)


def user_words(trace: Trace) -> list[str]:
    return [step.content for step in trace.steps if type(step) is UserStep and step.content.strip()]


def ran_here(trace: Trace) -> bool:
    """It was a trial of a suite, so its faults were the task's. An export of one counts too."""
    return trace.origin is None or trace.origin.format == "roadtest"


def pattern_of(text: str) -> str:
    """Text without the values that differ from one user to the next."""
    return " ".join("#" if re.search(r"[\d@]", word) else word for word in re.findall(r"[!-~]+|[^\s!-~]+", text))
