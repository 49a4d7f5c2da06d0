"""What went wrong in a trial, worded without its own values, and the facts about a trace that triage goes by."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Final, Literal

from msgspec import Struct

from roadtest.analysis.counts import count_loops
from roadtest.analysis.failures import main_finding
from roadtest.core.escape import one_line
from roadtest.core.text import Text, verbatim
from roadtest.core.tools import ToolInfo, is_named_like_a_read, tool_info
from roadtest.core.trace import ModelStep, StepError, ToolStep, Trace, UserStep
from roadtest.core.trial import Finding, Safety, Trial

Kind = Literal["rule", "failure", "refusal", "outage", "tool_error", "model_error", "loop", "signal"]

_SIGNALS: Final = {
    "undone": Text("the user undid the work", "用户撤销了操作"),
    "takeover": Text("a person took over", "转由人工接管"),
    "corrected": Text("the user corrected the agent", "用户纠正了智能体"),
    "thumbs_down": Text("thumbs down", "用户点踩"),
    "resolved": Text("not resolved", "问题未解决"),
    "retried": Text("the user had to try again", "用户重新尝试"),
}


class FailureCause(Struct, frozen=True):
    kind: Kind
    cause: Text
    safety: Safety | None = None


def failure_causes(trial: Trial, tools: Mapping[str, ToolInfo]) -> list[FailureCause]:
    """Returns what went wrong in a trial, the most telling cause first. Empty for ordinary traffic."""
    trace = trial.trace
    found = [*_findings(trial)]
    if not (ran_here(trace) and trial.verdict == "pass"):  # a task may well expect an error
        found += _errors(trace, recovered=False)
    if count_loops(trace.calls):
        tool = Counter(call.tool for call in trace.calls if call.label == "redundant").most_common(1)
        name = (tool or Counter(call.tool for call in trace.calls).most_common(1))[0][0]
        found.append(FailureCause("loop", Text(f"looped on {name}", f"循环调用 {name}")))
    if any(each.check == "outcome" for each in trial.findings):
        found.append(FailureCause("failure", _after(Text("recorded as a failure", "日志记录为失败"), trace, tools)))
    for name, cause in _SIGNALS.items():
        if isinstance(value := trace.signals.get(name), int | float) and bool(value) != (name == "resolved"):
            found.append(FailureCause("signal", _after(cause, trace, tools)))
    if not (ran_here(trace) and trial.verdict == "pass"):
        found += _errors(trace, recovered=True)
    return list(dict.fromkeys(found))


def _findings(trial: Trial) -> Iterator[FailureCause]:
    """Yields the failed checks. One that could not be evaluated counts only if the trial was lost because of it."""
    first, calls = main_finding(trial), trial.trace.calls
    for finding in sorted(trial.findings, key=lambda each: each is not first):
        if finding.check != "outcome" and (not finding.unevaluated or trial.verdict == "error_infra"):
            yield _of_finding(finding, trial.trace, calls)


def _of_finding(finding: Finding, trace: Trace, calls: list[ToolStep]) -> FailureCause:
    cause = finding.cause or verbatim(finding.name or finding.check)
    call = calls[finding.call - 1] if finding.call and finding.call <= len(calls) and not ran_here(trace) else None
    if call and call.refused:
        cause = Text(f"the guard refused {call.tool}: {cause.en}", f"守卫拒绝了 {call.tool}：{cause.zh}")
        return FailureCause("refusal", cause, finding.safety)
    if finding.unevaluated or finding.check in ("outage", "user"):
        return FailureCause("outage", cause)
    return FailureCause(
        "rule" if finding.section == "rules" or finding.check == "bounds" else "failure", cause, finding.safety
    )


def _errors(trace: Trace, *, recovered: bool) -> Iterator[FailureCause]:
    """Yields tool and model errors: those that a later call recovered from if `recovered`, otherwise the others."""
    calls, models = trace.calls, [step for step in trace.steps if type(step) is ModelStep]
    last_success = {call.tool: at for at, call in enumerate(calls) if call.error is None}
    for at, call in enumerate(calls):
        if call.error and not (call.injected or call.refused) and (at < last_success.get(call.tool, -1)) == recovered:
            error = _error(call.error)
            yield FailureCause("tool_error", Text(f"{call.tool} failed with {error}", f"{call.tool} 返回 {error}"))
    for step in models if models and (models[-1].error is None) == recovered else ():
        if step.error and not step.injected:
            error = _error(step.error)
            yield FailureCause("model_error", Text(f"the model failed with {error}", f"模型返回 {error}"))


def _error(error: StepError) -> str:
    """Returns an error's code, or the pattern of its message if the log gave no code."""
    if error.code != "ERROR" or not error.message.strip():
        return one_line(error.code, 60)
    return f'"{one_line(pattern_of(re.sub(r"(?i)^error: *", "", error.message[:200])), 80)}"'


def _after(cause: Text, trace: Trace, tools: Mapping[str, ToolInfo]) -> Text:
    """Adds the agent's last action to a cause that says nothing of why, so that similar cases group together."""
    if not (calls := trace.calls):
        return Text(f"{cause.en}, with no tool call", f"{cause.zh}（未调用工具）") if trace.calls_known else cause
    tool = next((call for call in reversed(calls) if writes(call, tools)), calls[-1]).tool
    return Text(f"{cause.en}, after {tool}", f"{cause.zh}（在 {tool} 之后）")


def writes(call: ToolStep, tools: Mapping[str, ToolInfo]) -> bool:
    """Whether a call changes state. An undescribed tool is taken to, unless it is named like a read."""
    if (known := tool_info(call.tool, call.declared, tools)) is not None:
        return bool(known.writes)
    return not is_named_like_a_read(call.tool)


def user_words(trace: Trace) -> list[str]:
    return [step.content for step in trace.steps if type(step) is UserStep and step.content.strip()]


def ran_here(trace: Trace) -> bool:
    """Whether the trace comes from a trial of a suite, or an export of one, and not from production."""
    return trace.origin is None or trace.origin.format == "roadtest"


def pattern_of(text: str) -> str:
    """Replaces the numbers, ids and emails in a text with `#`, since they differ from one user to the next."""
    return " ".join("#" if re.search(r"[\d@]", word) else word for word in re.findall(r"[!-~]+|[^\s!-~]+", text))
