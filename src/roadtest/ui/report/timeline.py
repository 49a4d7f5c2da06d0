"""A trace as a reader follows it: numbered calls, marked faults, and each finding beside its call."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from roadtest.core.commands import trial_command
from roadtest.core.escape import call_text, visible
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text, cut, verbatim, with_detail
from roadtest.core.trace import AnswerStep, ModelStep, StepError, ToolStep, Trace, UserStep
from roadtest.core.trial import Finding, Trial, check_title
from roadtest.core.values import show
from roadtest.ui.report import figures, words
from roadtest.ui.report.words import Badge


@dataclass(frozen=True, slots=True)
class Entry:
    kind: Literal["user", "answer", "model", "tool"]
    title: Text
    body: Text | None = None
    """A call's result or error; what a model call spent."""
    failed: bool = False
    hidden: str | None = None
    """What the tool really returned, where a fault kept it from the agent."""
    number: int | None = None
    seconds: float | None = None
    marks: tuple[Badge, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def speaker(self) -> Text | None:
        """Who made this step. None for a tool call, which has a number instead."""
        return {"user": words.USER, "answer": words.AGENT, "model": words.MODEL}.get(self.kind)


@dataclass(frozen=True, slots=True)
class Timeline:
    entries: list[Entry]
    findings: list[Finding]
    """The findings that belong to no call."""
    notes: list[Text]
    left_out: int = 0
    """How many steps were left out of `entries`."""


def timeline(trial: Trial, attempt: int | None = None, *, chars: int = 2000, steps: int | None = None) -> Timeline:
    """Makes the timeline of a trial, or of its earlier `attempt` (from 1).

    Each text is cut to `chars`. Past `steps` entries, only those with a finding and the last are kept.
    """
    trace = trial.trace if attempt is None else trial.attempts[attempt - 1].trace
    findings = [finding for finding in trial.findings if finding.attempt == attempt]
    entries = list(_entries(trace, findings, chars))
    calls = range(1, len(trace.calls) + 1)
    kept = [
        entry
        for place, entry in enumerate(entries, 1)
        if steps is None or place <= steps or entry.findings or place == len(entries)
    ]
    loose = [finding for finding in findings if finding.call not in calls]
    return Timeline(kept, loose, list(_notes(trace, findings, chars)), len(entries) - len(kept))


def plain_steps(timeline: Timeline, lang: Lang) -> str:
    """Writes a timeline as plain text, with each outcome and finding under its step."""
    lines: list[Text] = []
    for entry in timeline.entries:
        lines.append(words.chain(entry.speaker or f"{entry.number}.", " ", entry.title))
        lines += [words.chain("    → ", entry.body)] if entry.body else []
        lines += [words.chain("    ", finding_text(each)) for each in entry.findings]
    lines += [*map(finding_text, timeline.findings), *timeline.notes]
    return "\n".join(each.say(lang) for each in lines)


def finding_text(finding: Finding) -> Text:
    """A finding on one line, for formats that have no room for more."""
    mark = finding_badge(finding).text
    call = words.unnamed_call(finding.call, finding.text)
    at = Text(f" at call {call}", f"（第 {call} 次调用）") if call else verbatim("")
    return Text(f"{mark.en}{at.en}: {finding.text.en}", f"{mark.zh}{at.zh}：{finding.text.zh}")


def gist(trial: Trial) -> Text:
    """Says why a trial did not pass, by its most serious finding."""
    deciding = [each for each in trial.findings if each.section not in ("quality", "milestones")]
    if not deciding:
        return words.VERDICTS[trial.verdict].text
    return finding_text(min(deciding, key=lambda each: (not each.safety, each.unevaluated)))


def explanation(run: Run, trial: Trial, lang: Lang) -> str:
    """Explains a trial in plain text: each finding with its call and diff, the answer, and how to reproduce it."""
    lines = []
    calls_by_attempt = {None: trial.trace.calls} | {n: each.trace.calls for n, each in enumerate(trial.attempts, 1)}
    for finding in trial.findings:
        calls = calls_by_attempt[finding.attempt]
        lines.append(cut(finding_text(finding).say(lang), 2000))
        if finding.call and finding.call <= len(calls):
            lines.append(f"    {call_text(calls[finding.call - 1], 500)}")
        lines += [f"    {line}" for line in finding.diff]
    if trial.trace.output is not None:
        lines.append(words.chain(words.ANSWER, words.COLON, cut(trial.trace.output, 2000)).say(lang))
    return visible("\n".join([*lines, f"$ {trial_command(run, trial.id)}"]))


def finding_badge(finding: Finding) -> Badge:
    name = finding.name or finding.check
    if finding.safety:
        return words.safety_badge(finding.safety)
    if finding.unevaluated:
        return Badge(check_title(finding.check, finding.name) + Text(" not evaluated", " 无法评估"), "warn")
    if finding.section in ("quality", "milestones"):
        section = words.SECTIONS[finding.section]
        return Badge(Text(f"{section.en}: {name}", f"{section.zh}：{name}"), "plain")
    return Badge(words.MISHAPS.get(name, verbatim(name)), "warn" if finding.check in ("outage", "user") else "bad")


def attempt_title(trial: Trial, attempt: int) -> Text:
    reason = words.ATTEMPT_REASONS[trial.attempts[attempt - 1].reason]
    return words.chain(Text(f"Earlier attempt {attempt}", f"此前的第 {attempt} 次尝试"), words.COLON, reason)


def trial_facts(run: Run, trial: Trial) -> list[Text]:
    """Where a trial came from, and its grade."""
    facts = [words.chain(Text("run ", "运行 "), run.name or run.id)]
    if run.agent:
        facts.append(words.chain(Text("agent ", "智能体 "), run.agent))
    if len(names := {step.agent for step in trial.trace.steps if step.agent}) == 1:  # several are named at each step
        facts.append(words.chain(Text("steps by ", "执行者 "), cut(names.pop(), 60)))
    if trial.trace.origin and trial.trace.origin.place:
        place = trial.trace.origin.place
        facts.append(Text(place, re.sub(r" record (\d+)$", r" 第 \1 条记录", place)))
    if trial.grade:
        facts.append(Text(f"grade {trial.grade}", f"等级 {trial.grade}"))
    return facts


def spending(trace: Trace) -> list[Text]:
    """Lists what is known of a trace's calls, time, tokens and cost."""
    usage = trace.usage
    parts = [words.count(len(trace.calls), "call", "次调用")] if trace.calls_known else []
    if trace.seconds is not None:
        parts.append(verbatim(figures.seconds(trace.seconds)))
    if usage.total_tokens is not None:
        parts.append(words.count(usage.total_tokens, "token", "个 token"))
    if usage.cost_usd is not None:
        parts.append(verbatim(figures.dollars(usage.cost_usd)))
    if (calls := trace.model_calls) and calls.replayed:
        parts.append(
            words.chain(Text("model calls: ", "模型调用："), words.live_and_replayed(calls.live, calls.replayed))
        )
    return parts


def tokens(step: ModelStep) -> Text | None:
    if step.input_tokens is None or step.output_tokens is None:
        return None
    sent, got = f"{step.input_tokens:,}", f"{step.output_tokens:,}"
    return Text(f"{sent} tokens in, {got} out", f"输入 {sent} token，输出 {got} token")


def _entries(trace: Trace, findings: list[Finding], chars: int) -> Iterator[Entry]:
    by_call: defaultdict[int | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_call[finding.call].append(finding)
    number, has_several_agents = 0, len({step.agent for step in trace.steps} - {None}) > 1
    for step in trace.steps:
        took = None if step.start is None or step.end is None else step.end - step.start
        by_agent = (Badge(verbatim(cut(step.agent, 60)), "plain"),) if step.agent and has_several_agents else ()
        if isinstance(step, UserStep | AnswerStep):
            kind: Literal["user", "answer"] = "user" if isinstance(step, UserStep) else "answer"
            yield Entry(kind, verbatim(cut(step.content, chars)), marks=by_agent)
        elif isinstance(step, ModelStep):
            yield _model_entry(step, took, chars, by_agent)
        else:
            number += 1
            yield Entry(
                "tool",
                verbatim(call_text(step, chars)),
                _outcome(step, chars),
                failed=step.error is not None,
                hidden=None if step.real_result is None else show(step.real_result, chars),
                number=number,
                seconds=took,
                marks=(*by_agent, *_marks(step)),
                findings=tuple(by_call[number]),
            )
    if trace.output is not None and trace.output not in trace.answers[-1:]:
        yield Entry("answer", verbatim(cut(trace.output, chars)))


def _model_entry(step: ModelStep, took: float | None, chars: int, by_agent: tuple[Badge, ...]) -> Entry:
    body = None
    if step.error:
        body = _error(step.error, chars)
    elif step.cancelled:
        body = Text("cancelled by a guardrail", "被护栏取消")
    elif (body := tokens(step)) and step.cost_usd is not None:
        body = words.chain(body, Text(", ", "，"), figures.dollars(step.cost_usd))
    title = verbatim(step.model) if step.model else Text("unnamed model", "未知模型")
    marks = (*by_agent, *[words.FAULT] * step.injected, *[words.REPLAYED] * step.replayed)
    return Entry("model", title, body, failed=step.error is not None, seconds=took, marks=marks)


def _outcome(step: ToolStep, chars: int) -> Text:
    if not step.executed and not step.error:
        stage = words.STAGES[step.stage]
        outcome = Text(f"{stage.en}, and not executed", f"{stage.zh}，没有执行")
        return outcome if step.result is None else words.chain(outcome, words.COLON, show(step.result, chars))
    if step.error:
        return _error(step.error, chars)
    if step.captured == "attempt":
        return Text("outcome not captured", "未记录是否成功")
    if step.captured == "status":
        return Text("succeeded; result not captured", "调用成功，未记录返回值")
    return verbatim(show(step.result, chars))


def _error(error: StepError, chars: int) -> Text:
    message = Text(error.message, error.message_zh or error.message)
    text = message.map(lambda said: cut(f"{error.code}: {said}" if said else error.code, chars))
    if error.retry_after is None:
        return text
    return text + Text(f" (retry after {error.retry_after:g} s)", f"（{error.retry_after:g} 秒后可重试）")


def _marks(step: ToolStep) -> Iterator[Badge]:
    if not step.executed:
        yield Badge(words.STAGES[step.stage], "warn")
    if step.injected:
        yield words.FAULT
    if step.delay:
        yield Badge(Text(f"delayed {step.delay:g} s", f"注入延迟 {step.delay:g} 秒"), "warn")
    if step.committed and step.error:
        yield Badge(Text("took effect anyway", "实际已生效"), "warn")
    if step.approved:
        yield Badge(Text("approved", "已获批准"), "plain")
    if step.refused:
        yield Badge(Text("refused", "已被拒绝"), "bad")
    if step.label in words.LABELS:
        yield Badge(words.LABELS[step.label], "plain")


def _notes(trace: Trace, findings: list[Finding], chars: int) -> Iterator[Text]:
    if trace.ending != "answered" and not (trace.error and any(trace.error in each.message for each in findings)):
        ending, error = words.ENDINGS[trace.ending], trace.error_text
        yield with_detail(ending, error.map(lambda text: cut(text, chars))) if error else ending
    for name in trace.guardrails:
        yield Text(f"The guardrail {cut(name, chars)} tripped.", f"护栏 {cut(name, chars)} 被触发。")
    if not trace.calls_known:
        yield Text("Tool calls were not captured, so there may have been more.", "工具调用未被完整记录，实际可能更多。")
    if not trace.answers_known:
        yield Text("Not everything that the agent said was captured.", "智能体的回答未被完整记录。")
    if trace.unanswered is not None:
        yield Text(
            "The conversation ended on a question that no scripted reply matched; the task may be at fault.",
            "对话停在一个没有预设回复的问题上，可能是任务本身写得不全。",
        )
    yield from trace.warnings
