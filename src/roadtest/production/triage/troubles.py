"""What went wrong in a trial, in words that are free of its own values."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Final, Literal

from msgspec import Struct

from roadtest.analysis.counts import count_loops
from roadtest.analysis.failures import main_finding
from roadtest.core.escape import one_line
from roadtest.core.text import Text, verbatim
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import ModelStep, StepError, ToolStep, Trace
from roadtest.core.trial import Finding, Safety, Trial
from roadtest.production.triage.reading import pattern_of, ran_here, writes

Kind = Literal["rule", "failure", "refusal", "outage", "tool_error", "model_error", "loop", "signal"]

_SIGNALS: Final = {
    "undone": Text("the user undid the work", "用户撤销了操作"),
    "takeover": Text("a person took over", "转由人工接管"),
    "corrected": Text("the user corrected the agent", "用户纠正了智能体"),
    "thumbs_down": Text("thumbs down", "用户点踩"),
    "resolved": Text("not resolved", "问题未解决"),
    "retried": Text("the user had to try again", "用户重新尝试"),
}


class Trouble(Struct, frozen=True):
    kind: Kind
    cause: Text
    safety: Safety | None = None


def troubles_of(trial: Trial, tools: Mapping[str, ToolInfo]) -> list[Trouble]:
    """The most telling first. Empty for ordinary traffic."""
    trace = trial.trace
    found = [*_findings(trial)]
    if not (ran_here(trace) and trial.verdict == "pass"):  # a task may well expect an error
        found += _errors(trace, mended=False)
    if count_loops(trace.calls):
        tool = Counter(call.tool for call in trace.calls if call.label == "redundant").most_common(1)
        name = (tool or Counter(call.tool for call in trace.calls).most_common(1))[0][0]
        found.append(Trouble("loop", Text(f"looped on {name}", f"循环调用 {name}")))
    if any(each.check == "outcome" for each in trial.findings):
        found.append(Trouble("failure", _after(Text("recorded as a failure", "日志记录为失败"), trace, tools)))
    for name, cause in _SIGNALS.items():
        if isinstance(value := trace.signals.get(name), int | float) and bool(value) != (name == "resolved"):
            found.append(Trouble("signal", _after(cause, trace, tools)))
    if not (ran_here(trace) and trial.verdict == "pass"):
        found += _errors(trace, mended=True)
    return list(dict.fromkeys(found))


def _findings(trial: Trial) -> Iterator[Trouble]:
    """A check that could not be evaluated is no bad case, unless the trial was lost to it."""
    first, calls = main_finding(trial), trial.trace.calls
    for finding in sorted(trial.findings, key=lambda each: each is not first):
        if finding.check != "outcome" and (not finding.unevaluated or trial.verdict == "error_infra"):
            yield _trouble(finding, trial.trace, calls)


def _trouble(finding: Finding, trace: Trace, calls: list[ToolStep]) -> Trouble:
    cause = finding.cause or verbatim(finding.name or finding.check)
    call = calls[finding.call - 1] if finding.call and finding.call <= len(calls) and not ran_here(trace) else None
    if call and call.refused:
        cause = Text(f"the guard refused {call.tool}: {cause.en}", f"守卫拒绝了 {call.tool}：{cause.zh}")
        return Trouble("refusal", cause, finding.safety)
    if finding.unevaluated or finding.check in ("outage", "user"):
        return Trouble("outage", cause)
    return Trouble(
        "rule" if finding.section == "rules" or finding.check == "bounds" else "failure", cause, finding.safety
    )


def _errors(trace: Trace, *, mended: bool) -> Iterator[Trouble]:
    """Those that a later call of the same tool, or of a model, got past; or else the others."""
    calls, models = trace.calls, [step for step in trace.steps if type(step) is ModelStep]
    last_success = {call.tool: at for at, call in enumerate(calls) if call.error is None}
    for at, call in enumerate(calls):
        if call.error and not (call.injected or call.refused) and (at < last_success.get(call.tool, -1)) == mended:
            error = _error(call.error)
            yield Trouble("tool_error", Text(f"{call.tool} failed with {error}", f"{call.tool} 返回 {error}"))
    for step in models if models and (models[-1].error is None) == mended else ():
        if step.error and not step.injected:
            error = _error(step.error)
            yield Trouble("model_error", Text(f"the model failed with {error}", f"模型返回 {error}"))


def _error(error: StepError) -> str:
    """Where the log gave no code, only the message tells errors apart."""
    if error.code != "ERROR" or not error.message.strip():
        return one_line(error.code, 60)
    return f'"{one_line(pattern_of(re.sub(r"(?i)^error: *", "", error.message[:200])), 80)}"'


def _after(cause: Text, trace: Trace, tools: Mapping[str, ToolInfo]) -> Text:
    """A signal or an outcome does not say why. What the agent last did is the best sign of which cases are alike."""
    if not (calls := trace.calls):
        return Text(f"{cause.en}, with no tool call", f"{cause.zh}（未调用工具）") if trace.calls_known else cause
    tool = next((call for call in reversed(calls) if writes(call, tools)), calls[-1]).tool
    return Text(f"{cause.en}, after {tool}", f"{cause.zh}（在 {tool} 之后）")
