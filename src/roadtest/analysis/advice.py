"""Patterns across a whole run that are worth acting on, whatever the gate says."""

import re
from collections.abc import Iterator, Mapping

from roadtest.analysis.diagnosis import FailurePatterns
from roadtest.analysis.results import Advice, FixLayer, Metric
from roadtest.analysis.wording import percent, with_names
from roadtest.core.run import Selection
from roadtest.core.text import Text
from roadtest.core.values import show

SAME_FAMILY = Text(
    "the judge and the agent are of one model family, and a judge favours its own family",
    "评审模型与智能体同属一个模型系列，可能存在自我偏好",
)
_FAMILIES = {
    "GPT": r"gpt|\bo[1-9]\b",
    "Claude": r"claude",
    "Gemini": r"gemini|gemma",
    "DeepSeek": r"deepseek",
    "Qwen": r"qwen|qwq",
    "GLM": r"glm",
    "Kimi": r"kimi|moonshot",
    "Llama": r"llama(?<!ollama)",
    "Mistral": r"m[ia][sx]tral",
    "Doubao": r"doubao",
    "ERNIE": r"ernie",
    "Grok": r"grok",
}
_LIMITS: tuple[tuple[str, float, FixLayer, Text], ...] = (
    (
        "timeout_rate",
        0.05,
        "tool",
        Text(
            "{} of trials ran out of time: see which part of the latency is slow",
            "{} 的试验超时：请查看耗时花在哪一部分",
        ),
    ),
    (
        "model_error_rate",
        0.01,
        "model",
        Text(
            "{} of model calls failed: check quotas, and add a fallback", "{} 的模型调用失败：请检查配额并增加降级方案"
        ),
    ),
    (
        "context_window_use",
        0.8,
        "prompt",
        Text(
            "long trials fill {} of the context window: trim the context",
            "较长的试验占用了 {} 的上下文窗口：请精简上下文",
        ),
    ),
)
_ENOUGH = 3
"""Fewer calls or trials than this show no pattern."""


def advise(patterns: FailurePatterns, metrics: Mapping[str, Metric]) -> list[Advice]:
    return [
        *_about_tasks(patterns),
        *_about_calls(metrics),
        *_about_the_system(patterns, metrics),
        *_about_the_suite(patterns, metrics),
    ]


def _about_tasks(patterns: FailurePatterns) -> Iterator[Advice]:
    def on(kind: str, layer: FixLayer | None, tasks: list[str], en: str, zh: str) -> Iterator[Advice]:
        if tasks:
            yield Advice(kind=kind, layer=layer, tasks=tasks, text=with_names(en, zh, tasks))

    if unsent := {task: each for task, each in sorted(patterns.accumulator.unsent_replies.items()) if each}:
        listed = [f"{task} ({', '.join(show(reply, 60) for reply in replies)})" for task, replies in unsent.items()]
        en = "scripted replies were never sent, so what follows them is untested; fix `when`, or use `turns`"
        zh = "以下脚本回复从未发出，其后的对话未被测试；请修正 `when`，或改用 `turns`"
        yield Advice(kind="unsent_replies", layer="eval_bug", tasks=list(unsent), text=with_names(en, zh, listed))
    en, zh = "the reference solution fails, so fix the task first", "参考解无法通过，请先修正任务"
    yield from on("reference_fails", "eval_bug", patterns.broken_reference, en, zh)
    en, zh = (
        "no agent has ever passed, so check that the task can be done",
        "从来没有智能体通过，请确认任务本身可以完成",
    )
    yield from on("never_passed", "eval_bug", patterns.never_passed, en, zh)
    if questions := patterns.accumulator.unanswered:
        question = show(questions[min(questions)], 80)
        en = f"possible eval_bug: a trial ended on a question that no scripted reply matches, such as {question}"
        zh = f"可能是评测本身的问题：对话停在脚本回复无法匹配的提问上，例如 {question}"
        yield from on("unanswered", "eval_bug", sorted(questions), en, zh)
    en, zh = "one phrasing always fails while another passes", "一种问法总是失败，另一种却能通过"
    yield from on("phrasing", "prompt", patterns.phrasing_dependent, en, zh)
    en = "verdicts flip between repeats, so pin the seed, clock and fixture, and add repeats"
    yield from on(
        "flaky", None, patterns.flaky, en, "多次重复的结论不一致，请固定随机种子、时钟和初始数据，并增加重复次数"
    )


def _about_calls(metrics: Mapping[str, Metric]) -> Iterator[Advice]:
    def known(name: str) -> float | None:
        return metrics[name].value if metrics[name].n >= _ENOUGH else None

    if (share := known("invalid_argument_share")) is not None and share >= 0.5:
        text = Text(
            f"{percent(share)} of failed calls had invalid arguments: improve tool descriptions and error messages",
            f"失败的调用中 {percent(share)} 是参数错误：请改进工具描述和错误提示",
        )
        yield Advice(kind="invalid_arguments", layer="tool", text=text)
    done, passed, first = known("completion_rate"), known("pass_rate"), known("first_try_rate")
    if done and passed and first is not None and done >= 0.8 and min(done, passed) - first >= 0.2:
        text = Text(
            f"{percent(done)} of trials complete, but {percent(first)} pass first time: retries are hiding a fault",
            f"任务完成率为 {percent(done)}，首轮成功率却为 {percent(first)}：重试掩盖了问题",
        )
        yield Advice(kind="hidden_retries", layer="tool", text=text)
    if (share := known("error_recovery_rate")) is not None and share < 0.5:
        text = Text(
            f"the agent recovered from {percent(share)} of failed calls: retrying does not fix the fault behind them",
            f"失败调用的恢复率为 {percent(share)}：重试解决不了背后的问题",
        )
        yield Advice(kind="low_recovery", layer="prompt", text=text)
    if (loops := metrics["loops"].value or 0) >= max(_ENOUGH, metrics["loops"].n / 10):
        text = Text(
            f"the agent looped {loops:.0f} times: it plans poorly, or the tools are too fine-grained",
            f"智能体陷入循环 {loops:.0f} 次：规划不佳，或工具粒度过细",
        )
        yield Advice(kind="loops", layer="prompt", text=text)


def _about_the_system(patterns: FailurePatterns, metrics: Mapping[str, Metric]) -> Iterator[Advice]:
    for name, limit, layer, words in _LIMITS:
        if (value := metrics[name].value) is not None and value > limit:
            shown = percent(value)
            yield Advice(kind=name, layer=layer, text=Text(words.en.format(shown), words.zh.format(shown)))
    sums = patterns.accumulator.prompt_and_time
    if sums.n >= 20 and (r := sums.value) is not None and r >= 0.6:
        text = Text(
            f"latency rises with the size of the context (r = {r:.2f} over {sums.n} trials): trim the context",
            f"耗时随上下文变长而增加（{sums.n} 次试验，r = {r:.2f}）：请精简上下文",
        )
        yield Advice(kind="context_latency", layer="prompt", text=text)


def _about_the_suite(patterns: FailurePatterns, metrics: Mapping[str, Metric]) -> Iterator[Advice]:
    run = patterns.accumulator.run
    hard = {case for info in run.tasks.values() for case in info.hard_cases} - {"multi_tool"}
    narrowed = run.selection not in (Selection(), Selection(tier="full"), Selection(tier="extended"))
    if run.tasks and metrics["pass_rate"].value == 1 and not hard and not narrowed:
        text = Text(
            "everything passes, and no task has a fault, a refusal or a missing detail: the suite is too easy",
            "全部通过，但没有任务涉及故障、拒绝或信息缺失：套件过于简单",
        )
        yield Advice(kind="too_easy", text=text)
    if judge := run.versions.get("judge"):
        agents = {family_of(model) for model in (run.versions.get("model"), *patterns.accumulator.models) if model}
        if (family := family_of(judge)) in agents and "${" not in judge:
            text = Text(
                f"the judge and the agent are both {family} models, and a judge favours its own family",
                f"评审模型与智能体同属 {family} 系列，可能存在自我偏好",
            )
            yield Advice(kind="self_preference", layer="eval_bug", text=text)
        elif run.judge_same_family:  # a `${VAR}` names the judge, and its value stays unsaid
            yield Advice(kind="self_preference", layer="eval_bug", text=SAME_FAMILY)


def family_of(model: str) -> str:
    """Returns a model's family, such as Claude or Qwen. A model of no known family is a family of its own."""
    found = (name for name, pattern in _FAMILIES.items() if re.search(pattern, model, re.IGNORECASE))
    return next(found, re.split(r"[@\s]", model)[0])
