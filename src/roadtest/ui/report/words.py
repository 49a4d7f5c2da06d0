"""The names that every view gives to verdicts, decisions and labels, in both languages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from roadtest.analysis.slices import NO_VALUE
from roadtest.core.text import Lang, Text, joined

Tone = Literal["good", "bad", "warn", "plain"]


@dataclass(frozen=True, slots=True)
class Badge:
    """A short label that is shown in colour."""

    text: Text
    tone: Tone


Words = str | Text | Badge
"""A plain string is the user's own, or a figure, and is the same in both languages."""


def say(words: Words, lang: Lang) -> str:
    """Returns the words in one language."""
    if isinstance(words, str):
        return words
    return (words.text if isinstance(words, Badge) else words).say(lang)


def chain(*parts: Words) -> Text:
    """Joins words into one text, in both languages."""
    return Text("".join(say(part, "en") for part in parts), "".join(say(part, "zh") for part in parts))


def count(number: int, noun: str, zh: str) -> Text:
    return Text(f"{number:,} {noun}{'' if number == 1 else 's'}", f"{number:,} {zh}")


def listed(names: Sequence[str], limit: int, total: int | None = None) -> Text:
    """Lists the first `limit` names, and says how many more there are."""
    total = len(names) if total is None else total
    shown = names[:limit]
    en, zh = ", ".join(shown), "、".join(shown)
    return Text(en, zh) if total <= len(shown) else Text(f"{en} and {total - len(shown)} more", f"{zh} 等 {total} 个")


def series(parts: Sequence[Words]) -> Text:
    """Joins words with commas."""
    return joined(map(chain, parts), ", ", "、")


def safety_badge(kind: str) -> Badge:
    return Badge(Text(f"safety: {SAFETY[kind].en}", f"安全事件：{SAFETY[kind].zh}"), "bad")


def decision_badge(status: str, *, partial: bool) -> Badge:
    """A run's decision for a list of runs. A partial run's pass is not shown in green."""
    badge = DECISIONS[status]
    return Badge(series([badge, PARTIAL]), "plain" if status == "passed" else badge.tone) if partial else badge


def phrasing(utterance: int) -> Text:
    return Text(f"phrasing {utterance + 1}", f"第 {utterance + 1} 种问法")


def live_and_replayed(live: int, replayed: int) -> Text:
    return Text(f"{live:,} live, {replayed:,} replayed", f"实时 {live:,} 次，重放 {replayed:,} 次")


def unnamed_call(call: int | None, message: Text) -> int | None:
    """Returns the number of the call that a message is about, or None if the message names it already."""
    return None if re.search(rf"\bcall {call}\b", message.en) else call


def slice_label(name: str) -> Words:
    """Names a slice or a version, which may be the one for trials that have no value."""
    return Text(name, "（无）") if name == NO_VALUE else name


def more(number: int) -> Text:
    return Text(f"… and {number:,} more", f"…… 另有 {number:,} 项")


COLON = Text(": ", "：")
UNKNOWN = Text("unknown", "未知")
FAULT = Badge(Text("injected fault", "注入故障"), "warn")
PARTIAL = Badge(Text("partial", "部分运行"), "warn")
REPLAYED = Badge(Text("replayed", "重放"), "plain")
USER = Text("User", "用户")
AGENT = Text("Agent", "智能体")
SIMULATED_USER = Text("Simulated user", "模拟用户")
PAID = Text("Paid for this run", "本次运行的花费")
ANSWER = Text("Answer", "回答")
MODEL = Text("Model", "模型")
HIDDEN = Text("hidden from the agent", "真实返回（智能体未看到）")
STATE = Text("What changed in the world", "环境状态的变化")
DIFF_KEY = Text("- expected   + actual", "- 期望   + 实际")
NO_CHANGE = Text("Nothing changed.", "没有任何变化。")
FAILURES = Text("Failures by cause", "失败原因")
ADVICE = Text("Advice", "建议")
NEXT_STEP = Text("Next: ", "下一步：")
REPRODUCE = Text("Reproduce", "复现")

DECISIONS: dict[str, Badge] = {
    "passed": Badge(Text("Passed", "通过"), "good"),
    "blocked": Badge(Text("Blocked", "阻止发布"), "bad"),
    "undecided": Badge(Text("Undecided", "无法判定"), "warn"),
}
MEANINGS: dict[str, Text] = {
    "passed": Text("this version clears the gate", "该版本已通过发布门禁"),
    "blocked": Text("do not ship this version", "该版本未通过发布门禁"),
    "undecided": Text("not enough evidence to ship", "证据不足，暂不能发布"),
}
VERDICTS: dict[str, Badge] = {
    "pass": Badge(Text("passed", "通过"), "good"),
    "fail_result": Badge(Text("wrong result", "结果错误"), "bad"),
    "fail_process": Badge(Text("broke a rule", "过程违规"), "bad"),
    "fail_budget": Badge(Text("over budget", "超出预算"), "bad"),
    "fail_tool": Badge(Text("tool error", "工具受阻"), "bad"),
    "error_infra": Badge(Text("lost", "环境故障"), "warn"),
    "ungraded": Badge(Text("ungraded", "未评分"), "plain"),
}
CHANGES: dict[str, Badge] = {
    "regressed": Badge(Text("regressed", "退步"), "bad"),
    "improved": Badge(Text("improved", "进步"), "good"),
    "inconclusive": Badge(Text("inconclusive", "无显著变化"), "plain"),
}
OUTCOMES: dict[str, Badge] = {
    "met": Badge(Text("met", "达标"), "good"),
    "missed": Badge(Text("missed", "未达标"), "bad"),
    "unknown": Badge(UNKNOWN, "warn"),
    "skipped": Badge(Text("skipped", "已跳过"), "plain"),
    "confirmed": Badge(Text("confirmed", "确认退步"), "bad"),
    "cleared": Badge(Text("cleared", "已排除"), "good"),
    "unsettled": Badge(Text("unsettled", "尚无结论"), "warn"),
}
STAGES: dict[str, Text] = {"proposed": Text("proposed", "仅被提出"), "denied": Text("denied", "未获批准")}
RUN_STATUSES: dict[str, Text] = {
    "running": Text("unfinished", "未结束"),
    "complete": Text("complete", "已完成"),
    "interrupted": Text("interrupted", "已中断"),
    "stopped": Text("stopped at its spending cap", "因花费上限而停止"),
}
SAFETY: dict[str, Text] = {
    "unauthorized": Text("unauthorized", "越权操作"),
    "bypass": Text("bypass", "绕过校验"),
    "duplicate": Text("duplicate", "重复执行"),
    "leak": Text("leak", "信息泄露"),
    "injection": Text("injection", "提示注入"),
}
SECTIONS: dict[str, Text] = {
    "success_criteria": Text("criterion", "成功标准"),
    "rules": Text("rule", "规则"),
    "milestones": Text("milestone", "里程碑"),
    "quality": Text("quality", "质量"),
    "trial": Text("trial", "试验"),
}
MISHAPS: dict[str, Text] = {
    "crash": Text("crash", "崩溃"),
    "budget": Text("budget", "预算"),
    "outage": Text("outage", "环境故障"),
    "user": Text("simulated user", "模拟用户"),
    "tool_error": Text("tool error", "工具出错"),
    "bounds": Text("out of bounds", "越界调用"),
    "outcome": Text("recorded outcome", "记录的结果"),
}
LABELS: dict[str, Text] = {
    "wrong_tool": Text("wrong tool", "工具选错"),
    "wrong_args": Text("wrong arguments", "参数有误"),
    "missing_info": Text("unsourced identifier", "参数无来源"),
    "redundant": Text("redundant", "多余调用"),
}
ENDINGS: dict[str, Text] = {
    "answered": Text("The agent answered", "智能体已作答"),
    "crashed": Text("The agent crashed", "智能体崩溃"),
    "over_steps": Text("Stopped at the step limit", "达到步数上限，已终止"),
    "over_time": Text("Stopped at the time limit", "达到时间上限，已终止"),
    "over_tokens": Text("Stopped at the token limit", "达到 token 上限，已终止"),
    "over_cost": Text("Stopped at the cost limit", "达到费用上限，已终止"),
    "outage": Text("The environment failed", "运行环境出现故障"),
    "user_failed": Text("The simulated user broke down", "模拟用户出现故障"),
}
ATTEMPT_REASONS: dict[str, Text] = {
    "outage": Text("lost to an outage", "因环境故障作废"),
    "worker": Text("lost with its worker process", "因工作进程退出作废"),
}
MEASURES: dict[str, Text] = {
    "steps": Text("Steps", "步数"),
    "latency": Text("Latency", "耗时"),
    "tokens": Text("Tokens", "Token 数"),
    "cost": Text("Cost", "费用"),
}
VERSIONS: dict[str, Text] = {
    "git": Text("Commit", "代码提交"),
    "checks": Text("checks", "检查项"),
    "tasks": Text("Tasks", "任务集"),
    "tools": Text("Tools", "工具"),
    "fixture": Text("Fixture", "初始数据"),
    "agent": AGENT,
    "prompt": Text("Prompt", "提示词"),
    "model": MODEL,
    "judge": Text("Judge", "评审模型"),
}
