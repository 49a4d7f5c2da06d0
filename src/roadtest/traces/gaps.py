"""The warnings by which a trace says what its log does not show."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Final

from roadtest.core.text import Text
from roadtest.core.trace import AnswerStep, ModelStep, Step, ToolStep, Trace, UserStep, usage_of
from roadtest.traces.hidden import has_action, is_observation, is_placeholder
from roadtest.traces.stops import asks_for_tools, is_unfinished

NO_CALLS: Final = Text(
    "The log does not show whether tools were called. Instrument the tools, or turn on content capture.",
    "日志无法说明是否调用过工具。请为工具加上埋点，或开启内容采集。",
)
NO_ANSWERS: Final = Text(
    "What the agent said was not captured. Turn on content capture to check answers.",
    "没有采集到智能体的回答。如需检查回答，请开启内容采集。",
)
NO_ARGUMENTS: Final = Text("The arguments of some calls were not captured.", "部分调用的参数没有采集到。")
NO_OUTCOME: Final = Text("The outcome of some calls was not captured.", "部分调用的结果没有采集到。")
STRAY_RESULT: Final = Text(
    "A tool result answers a call that is not in the log, so calls may be missing.",
    "有一条工具结果找不到对应的调用，日志中可能缺少调用。",
)
RESUMED_UNSEEN: Final = Text(
    "A call waits for approval, and may have run unseen: the Agents SDK's instrumentation leaves out a resumed run. "
    "Resume it inside `with agents.trace(...)`.",
    "有调用在等待审批，且可能已执行而未被记录：Agents SDK 的埋点不记录恢复后的运行。"
    "请在 `with agents.trace(...)` 中恢复运行。",
)
NO_ROOT: Final = Text(
    "The root span has not arrived, so the trace may be incomplete.", "根 span 尚未到达，轨迹可能不完整。"
)
NO_PARENT: Final = Text(
    "A span is missing, and it may have been a tool call. Export every span, or turn on content capture.",
    "有 span 缺失，它可能是一次工具调用。请导出全部 span，或开启内容采集。",
)
DROPPED: Final = Text(
    "The SDK dropped span attributes at its limit. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT.",
    "span 属性数量达到上限，SDK 丢弃了部分属性。请调大 OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT。",
)
TEXT_ACTIONS: Final = Text(
    "The agent writes its actions as text, and the log does not list them as calls.",
    "智能体以文本形式写出动作，日志没有把它们记录为调用。",
)
CUT_BY_PAGE: Final = Text(
    "The trace may go on in a page of the API's response that was not imported. Import all the pages together.",
    "轨迹可能延续到未导入的 API 分页中。请一并导入所有分页。",
)
NO_END: Final = Text(
    "The log stops before the agent has answered, so it may have been cut. Import the whole log.",
    "日志在智能体回答之前就结束了，可能已被截断。请导入完整的日志。",
)
_FAREWELL: Final = re.compile(
    r"(?is).*###(?:STOP|TRANSFER|OUT-OF-SCOPE)###\s*"  # how tau-bench's users end a conversation
    r"|(?:no\b|没有?了)?(?:\W*(?:thanks?(?: you)?(?: (?:so|very) much| a lot)?"
    r"|that['’]?s all|(?:good)?bye|谢谢[你您]?|再见))+\W*"
)
_HANDOFF: Final = re.compile(r"(?i)(?:transfer|escalate|hand_?(?:off|over))_?to_?(?:human|live_?agent)|转人工")


def unreadable(cause: Text) -> Text:
    """Return the warning for a part of a log that could not be read."""
    return Text(
        f"Part of the log could not be read, so calls may be missing: {cause}",
        f"日志的一部分无法读取，可能缺少调用：{cause.zh}",
    )


def lose_calls(trace: Trace, why: Text) -> None:
    """Mark a trace's list of calls as incomplete, with the reason."""
    trace.calls_known = False
    if why not in trace.warnings:
        trace.warnings.append(why)


def lose_end(trace: Trace, why: Text) -> None:
    """Mark a trace as one that may go on beyond what the log shows, with the reason."""
    trace.answers_known = False
    lose_calls(trace, why)


def trace_of_steps(steps: list[Step]) -> Trace:
    """Build a trace from steps, with its final answer, its usage and warnings about gaps in its calls."""
    trace = Trace(steps=steps, output=final_answer(steps), usage=usage_of(steps))
    calls = trace.calls
    if any(call.args is None for call in calls):
        trace.warnings.append(NO_ARGUMENTS)
    if any(call.succeeded is None for call in calls):
        trace.warnings.append(NO_OUTCOME)
    if is_placeholder(trace.output):
        trace.output, trace.answers_known = None, False
        trace.warnings.append(NO_ANSWERS)
    if _has_text_actions(steps):
        lose_calls(trace, TEXT_ACTIONS)
    if reason := _unfinished_ending(steps):
        trace.output = None
        trace.end("crashed", Text(f"the model's reply did not finish ({reason})", f"模型的回复未完成（{reason}）"))
    return trace


def _has_text_actions(steps: list[Step]) -> bool:
    """Whether an answer holds a call written as text, or gets a tool's output as its reply, and no call follows it."""
    return any(
        has_action(step.content) or (type(after) is UserStep and is_observation(after.content))
        for step, after in zip(steps, [*steps[1:], None], strict=False)
        if type(step) is AnswerStep and type(after) is not ToolStep
    )


def _unfinished_ending(steps: list[Step]) -> str | None:
    """Return the stop reason of the reply with which the conversation ends, if that reply is unfinished."""
    answers = 0
    for step in reversed(steps):
        if type(step) is ModelStep:
            return step.stop_reason if is_unfinished(step.stop_reason) else None
        answers += type(step) is AnswerStep
        if answers > 1 or type(step) is UserStep or (type(step) is ToolStep and step.captured != "attempt"):
            break
    return None


def hides_calls(events: Sequence[object]) -> bool:
    """Whether a model stopped to call tools, and no call follows before the next model call or user's message."""
    asked = False
    for event in events:
        if isinstance(event, ModelStep | UserStep):
            if asked:
                return True
            asked = isinstance(event, ModelStep) and asks_for_tools(event.stop_reason)
        elif not isinstance(event, AnswerStep):
            asked = False
    return asked


def stops_midway(trace: Trace) -> bool:
    """Whether the agent still owes the user an answer, and nothing says why.

    A crash says why. So does a call that waits, a handoff to a person, and a farewell after an answer.
    """
    steps = [step for step in trace.steps if isinstance(step, AnswerStep | ToolStep | UserStep)]
    if trace.ending != "answered" or all(isinstance(step, ToolStep) for step in steps):
        return False
    match steps[-1]:
        case ToolStep() as call:
            return call.stage != "proposed" and not (call.succeeded and _HANDOFF.match(call.tool))
        case UserStep(content=said):
            return not (ends_answered(trace.steps[:-1]) and _FAREWELL.fullmatch(said))
    return False


def unanswered_calls(steps: list[Step]) -> list[ToolStep]:
    """Return the calls that were made after the last model call, whose results therefore reached no model."""
    since = list(takewhile(lambda step: type(step) is not ModelStep, reversed(steps)))
    return [step for step in since if type(step) is ToolStep and step.executed] if len(since) < len(steps) else []


def final_answer(steps: list[Step]) -> str | None:
    """Return the last thing that the agent said."""
    return next((step.content for step in reversed(steps) if type(step) is AnswerStep), None)


def ends_answered(steps: list[Step]) -> bool:
    """Whether the conversation ends with an answer, and not with a call or a user's message."""
    last = next((step for step in reversed(steps) if isinstance(step, AnswerStep | ToolStep | UserStep)), None)
    return type(last) is AnswerStep
