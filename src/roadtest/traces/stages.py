"""Tell from a call's result whether the tool ran, and whether the call was only a way to give structured output."""

import re
from typing import Final

from roadtest.core.jsonio import dumps
from roadtest.core.tools import is_output_tool
from roadtest.core.trace import AnswerStep, Stage, Step, ToolStep
from roadtest.core.values import Json
from roadtest.traces.fields import words

_DENIED: Final = (
    r"The tool call was denied\."  # pydantic-ai
    r"|Tool execution was not approved\."  # the OpenAI Agents SDK
    r"|Tool (?:call )?execution denied\."  # Vercel's AI SDK
    r"|User rejected the tool call"  # LangChain's middleware
    r"|API call denied by user"  # LangGraph's customer-support tutorial
)
_SKIPPED: Final = (
    r"Tool not executed - "  # pydantic-ai
    r"|Multiple handoffs detected, ignoring this one\."  # the OpenAI Agents SDK
)
_OUTPUT_TAKEN: Final = r"Final result processed\.|Returning structured response: "  # pydantic-ai, LangChain
_OUTPUT_DROPPED: Final = r"Output (?:tool )?not used|Output tool processed, but "  # pydantic-ai
_RETRY: Final = "Fix the errors and try again."
_REFUSED: Final = (
    r"(?i)(?:[^.;!。；]{0,40}?(?P<verb>declin|denied|reject|refus|cancel|abort|not (?:approv|confirm)|拒绝|取消|未批准)"
    r"(?P<by_user>\w* by (?:the )?(?:user|customer|human))?|not \w+ed\b)"
)
_NO: Final = (
    r"(?i)^\W*(?:(?:actually|oh|hmm|sorry|please)\W+)?(?:(?:n|no(?! problem| worries)|nope|nah|never|not now"
    r"|deny|denied|declined?|reject(?:ed)?|stop|wait|forget it|(?:do not|don['’]?t)(?! forget| worry)"
    r"|I(?:'ve| have)? changed my mind)\b"
    r"|(?:cancel|abort|取消)(?: that)?\W*$|先?(?:不(?!错)|别)|否|拒绝|算了|等等)"
)
_YES: Final = (
    r"(?i)^\W*(?:(?:y|yes|yeah|yep|sure|(?:I )?(?:approved?|confirm(?:ed)?|agree)"
    r"|(?:please )?(?:go ahead|proceed|do it))\b"
    r"|(?:ok|okay|fine|no problem|sounds good)\W*(?:$|please\W*$|thanks|go ahead|do it)"
    r"|我?(?:确认|同意)|(?:是的?|好的?|可以|行|没问题)(?:\W|$))"
)
_RESERVATION: Final = (
    r"(?i)\b(?:no(?! problem)|not|never|dont|but|if|unless|wait|stop|instead|rather)\b|n['’]t\b|changed my mind"
    r"|^\W*\w+\W*[?？]|不|别|但|等等|算了|吗"
)


def stage_in(result: Json) -> Stage:
    """Read the notices that frameworks give the model in place of the result of a tool that did not run."""
    if not isinstance(result, str):
        return "executed"
    if re.match(_DENIED, result):
        return "denied"
    return "proposed" if re.match(_SKIPPED, result) else "executed"


def reports_refusal(call: ToolStep) -> bool:
    """Whether a call that had asked for approval ended with words such as "The user declined."

    "Order cancelled" from `cancel_order` is that tool's own work, and no refusal.
    """
    text = call.error.message if call.error and call.result is None else words(call.result or "")
    if (found := re.match(_REFUSED, text)) is None:
        return False
    verb = (found["verb"] or "").lower().replace("denied", "deny").replace("取消", "cancel")
    return not verb or bool(found["by_user"]) or verb not in call.tool.lower().replace("取消", "cancel")


def says_yes(message: str) -> bool:
    """Whether the user's reply to a request for approval plainly gives it."""
    return re.match(_YES, message) is not None and re.search(_RESERVATION, message) is None


def says_no(message: str) -> bool:
    """Whether the user's reply to a request for approval plainly refuses it. Many replies say neither yes nor no."""
    return re.match(_NO, message) is not None and re.search(r"(?i)\b(?:y|yes|go ahead)\b", message) is None


def deny(call: ToolStep) -> None:
    """Mark a call as denied. What the agent was told stays as its result, since a denial is not the tool's error."""
    if call.error is not None and call.result is None:
        call.result = call.error.message
    call.stage, call.approved, call.error, call.captured = "denied", False, None, "result"


def with_structured_answers(steps: list[Step]) -> list[Step]:
    """Replace each call of an output tool with the answer that it carries, placed after the calls made beside it.

    Output that the framework rejected or did not use never reached the user, and is left out.
    """
    kept: list[Step] = []
    answers: list[Step] = []
    for step in steps:
        if not isinstance(step, ToolStep):
            kept += [*answers, step]
            answers = []
            continue
        notice = step.result if isinstance(step.result, str) else ""
        is_dropped = re.match(_OUTPUT_DROPPED, notice)
        if not (is_output_tool(step.tool) or is_dropped or re.match(_OUTPUT_TAKEN, notice)) or step.declared:
            kept.append(step)
        elif step.args is not None and step.executed and not (is_dropped or _was_rejected(step)):
            answers.append(AnswerStep(content=dumps(step.args).decode(), agent=step.agent))
    return kept + answers


def _was_rejected(output: ToolStep) -> bool:
    """pydantic-ai's spans show rejected output only by its result: a list of errors, or a request to try again."""
    return output.error is not None or isinstance(output.result, list) or _RETRY in str(output.result)
