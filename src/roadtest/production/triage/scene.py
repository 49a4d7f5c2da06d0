"""The scene of a recorded conversation, as the keys of a task: the user's turns, the faults and the state."""

import re
import unicodedata
from collections import Counter
from typing import Any, Final

from roadtest.core.trace import AnswerStep, ModelStep, ToolStep, Trace, UserStep
from roadtest.core.values import MISSING, Json, same
from roadtest.grading.patterns import took_effect

_QUESTION: Final = "(?i)[?？]|please|请"
_HANG_UP: Final = r"###[A-Z-]+###"
"""How the simulated users of public benchmarks end a talk."""
_PASSING: Final = r"(?i)TIME_?OUT|DEADLINE|RATE_LIMIT|UNAVAILABLE|OVERLOAD|CONNECT|NETWORK|GATEWAY|(?<!\d)5\d\d(?!\d)"


def turns(trace: Trace) -> tuple[str | None, list[dict[str, str]]]:
    """The first message and the later ones. One that answered a question waits for a question, in any words."""
    said: list[tuple[str, str]] = []
    answer, pending = "", []
    for step in trace.steps:
        if type(step) is UserStep:
            pending += [text] if (text := re.sub(_HANG_UP, "", step.content).strip()) else []
            continue
        if pending:
            said.append((answer, "\n".join(pending)))
            answer, pending = "", []
        if type(step) is AnswerStep:
            answer = step.content
    if pending and (not said or trace.ending != "answered"):
        said.append((answer, "\n".join(pending)))
    replies = [{"when": _QUESTION if re.search(_QUESTION, before) else ".*", "say": text} for before, text in said[1:]]
    return (said[0][1] if said else None), replies


def is_fault(call: ToolStep, calls: list[ToolStep]) -> bool:
    """The error came from the tool's condition, and was not its answer to these arguments."""
    if call.error is None or call.refused:
        return call.injected
    if call.injected or re.search(_PASSING, call.error.code):
        return True
    at = next(at for at, each in enumerate(calls) if each is call)
    retry = next((each for each in calls[at + 1 :] if each.error is None), None)
    return retry is not None and retry.tool == call.tool and same(retry.args, call.args)


def tool_faults(trace: Trace, writing: set[str]) -> list[dict[str, Any]]:
    """A write that timed out is taken to have committed, as the graders take it."""
    calls = [call for call in trace.calls if not call.refused]
    counts: Counter[str] = Counter()
    faults: dict[str, dict[str, Any]] = {}
    for call in calls:
        counts[call.tool] += 1
        if not is_fault(call, calls):
            continue
        outcome = {"returns": call.result}
        if call.error is not None:
            outcome = {"error": call.error.code, "retry_after": call.error.retry_after}
        if call.committed or (call.tool in writing and took_effect(call)):
            outcome["when"] = "after"
        fault = faults.setdefault(repr((call.tool, outcome)), {"tool": call.tool, "call": [], **outcome})
        fault["call"].append(counts[call.tool])
    return list(faults.values())


def model_faults(trace: Trace) -> list[dict[str, Any]]:
    numbers: dict[str, list[int]] = {}
    for number, step in enumerate((step for step in trace.steps if type(step) is ModelStep), 1):
        if step.error is not None:
            numbers.setdefault(step.error.code, []).append(number)
    return [{"model": True, "call": calls, "error": code} for code, calls in numbers.items()]


def fold(text: str) -> str:
    """Without what differs between two spellings of one number or address."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def stand_in_patch(state: Json, redacted: Json, mentioned: str) -> Json:
    """The merge patch that gives the state those stand-ins that the folded text mentions, or MISSING for none.

    A key is copied and not moved, since to remove the old one the patch would have to name it.
    """
    if same(state, redacted):
        return MISSING
    if isinstance(state, list) and isinstance(redacted, list):
        pairs = zip(state, redacted, strict=True)
        return redacted if any(stand_in_patch(*pair, mentioned) is not MISSING for pair in pairs) else MISSING
    if not (isinstance(state, dict) and isinstance(redacted, dict) and len(state) == len(redacted)):
        return redacted if _is_mentioned(redacted, mentioned) else MISSING
    patch = {}
    for (key, item), (new_key, new_item) in zip(state.items(), redacted.items(), strict=True):
        if key != new_key:
            change = new_item if _is_mentioned(new_key, mentioned) else MISSING
        else:
            change = stand_in_patch(item, new_item, mentioned)
        if change is not MISSING:
            patch[new_key] = change
    return patch or MISSING


def _is_mentioned(value: Json, mentioned: str) -> bool:
    text = fold(str(value))
    return (text[-10:] if text.isdigit() else text) in mentioned  # a country code may be left out
