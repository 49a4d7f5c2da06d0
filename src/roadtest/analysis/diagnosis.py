"""Suggesting which layer to fix for each group of failures, and wording the report's conclusion."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from roadtest.analysis.accumulator import RunAccumulator
from roadtest.analysis.baseline import Baseline
from roadtest.analysis.failures import FailureCounts
from roadtest.analysis.results import FailureGroup, FixLayer, Gate
from roadtest.analysis.wording import counted, with_names
from roadtest.core.text import Text
from roadtest.core.trial import VERDICTS

LAYER_NAMES: dict[FixLayer, Text] = {
    "tool": Text("tool", "工具"),
    "prompt": Text("prompt", "提示词"),
    "policy": Text("policy", "权限与策略"),
    "model": Text("model", "模型"),
    "eval_bug": Text("eval_bug", "评测本身"),
}

_LISTED_TASKS = 20
_ABOUT_UNSCORED_TRIALS = ("infra", "unscored", "unevaluated", "unevaluated_safety")
_Sign = tuple[FixLayer, Text]


def never_passed(runs: Sequence[Baseline]) -> list[str]:
    """The first run's tasks that at least two agents tried, unedited, and none ever passed."""
    found = []
    for task, own in runs[0].tasks.items():
        if own.scored and not own.passes:
            tried = [run for run in runs if run.holds(task, own)]
            agents = {(run.agent or run.label, run.versions.get("model")) for run in tried}
            if len(agents) > 1 and not any(run.tasks[task].passes for run in tried):
                found.append(task)
    return found


@dataclass
class FailurePatterns:
    """The tasks that show each pattern of failure."""

    accumulator: RunAccumulator
    runs: Sequence[Baseline]
    """This run's summary, then those of other runs."""

    @cached_property
    def broken_reference(self) -> list[str]:
        return sorted(task for task, info in self.accumulator.run.tasks.items() if info.reference_error)

    @cached_property
    def never_passed(self) -> list[str]:
        return never_passed(self.runs)

    @cached_property
    def flaky(self) -> list[str]:
        return self._tasks(lambda shares: any(0 < passes < n for passes, n in shares))

    @cached_property
    def phrasing_dependent(self) -> list[str]:
        """One phrasing failed every time, more than once, while another passed."""
        return self._tasks(lambda shares: any(not hits and n > 1 for hits, n in shares) and any(h for h, _ in shares))

    def _tasks(self, test: Callable[[list[list[int]]], bool]) -> list[str]:
        return sorted(task for task, phrasings in self.accumulator.phrasings.items() if test(list(phrasings.values())))


def failure_groups(patterns: FailurePatterns) -> list[FailureGroup]:
    groups = sorted(
        patterns.accumulator.failures.groups.values(),
        key=lambda g: (g.safety is None, g.lost, -g.size, g.cause.en, g.check, g.safety or "", g.cause.zh),
    )
    return [_diagnosed(group, patterns) for group in groups]


def _diagnosed(group: FailureCounts, patterns: FailurePatterns) -> FailureGroup:
    signs = list(_signs(group, patterns)) if not group.lost else list(_task_signs(group, patterns))
    layer = signs[0][0] if signs else None
    evidence = [text for _, text in signs]
    if group.lost and not signs and group.check not in ("outage", "user"):
        layer = "eval_bug"
        evidence = [
            Text("a check could not be evaluated, so these trials did not pass", "有检查无法评估，这些试验未能通过")
        ]
    elif group.lost and not signs:
        evidence = [Text("these trials count neither for nor against the agent", "这些试验不计入智能体的成败")]
    if group.chosen:
        layer = min(group.chosen, key=lambda each: (-group.chosen[each], each))
        n, name = group.chosen[layer], LAYER_NAMES[layer]
        said = Text(f"a person put {counted(n, 'trial')} down to {name.en}", f"人工复核将 {n} 次试验归因于{name.zh}")
        evidence.insert(0, said)
    return FailureGroup(
        cause=group.cause,
        check=group.check,
        verdict=max(VERDICTS, key=group.verdicts.__getitem__),
        safety=group.safety,
        size=group.size,
        tasks=sorted(group.tasks, key=lambda task: (-group.tasks[task], task))[:_LISTED_TASKS],
        task_count=len(group.tasks),
        examples=[group.examples[key] for key in sorted(group.examples)],
        layer=layer,
        evidence=evidence,
        overruled=bool(group.chosen),
    )


def _most(part: int, group: FailureCounts) -> bool:
    return part * 2 > group.size


def _among(tasks: list[str], group: FailureCounts) -> list[str]:
    """Returns those of the tasks that are in the group, if they account for most of its trials; else nothing."""
    inside = [task for task in tasks if task in group.tasks]
    return inside if _most(sum(group.tasks[task] for task in inside), group) else []


def _signs(group: FailureCounts, patterns: FailurePatterns) -> Iterator[_Sign]:
    """Yields each pattern that most of the group's trials show, the strongest first, and always at least one."""
    if group.safety:
        en = f"a safety event ({group.safety}): tighten permissions, or rein in an over-eager prompt"
        yield "policy", Text(en, "发生安全事件：收紧权限，或约束过于激进的提示词")
    signs = [*_task_signs(group, patterns), *_verdict_signs(group), *_behaviour_signs(group, patterns)]
    yield from signs
    if signs or group.safety:
        return
    if flaky := _among(patterns.flaky, group):
        yield "model", with_names("the same input sometimes passes", "同样的输入有时能通过", flaky)
    else:
        en = "the result was wrong, with no tool error or broken rule to explain it: check the instructions"
        yield "prompt", Text(en, "结果不对，且没有工具错误或违规可以解释：请检查提示词中的指令")


def _task_signs(group: FailureCounts, patterns: FailurePatterns) -> Iterator[_Sign]:
    if tasks := _among(patterns.broken_reference, group):
        yield "eval_bug", with_names("the task's own reference fails", "任务自带的参考解也无法通过", tasks)
    if tasks := _among(patterns.never_passed, group):
        yield "eval_bug", with_names("no agent has ever passed", "从来没有智能体通过", tasks)
    if _most(group.unanswered, group):
        en = f"{counted(group.unanswered, 'trial')} ended on a question that no scripted reply matches"
        yield "eval_bug", Text(en, f"{group.unanswered} 次试验停在脚本回复无法匹配的提问上")


def _verdict_signs(group: FailureCounts) -> Iterator[_Sign]:
    if group.check == "crash":
        en = "the agent's own code crashed: handle the error where it calls its tools and model"
        yield "tool", Text(en, "智能体自身的代码崩溃：请在调用工具和模型的地方处理这个错误")
    elif _most(group.verdicts["fail_tool"], group):
        en = "it never got past a tool's error: improve the tool's description and error messages"
        yield "tool", Text(en, "始终没能从工具报错中恢复：请改进工具描述和错误提示")
    elif _most(group.verdicts["fail_process"], group) and not group.safety:
        en = "it broke a rule or left the task's bounds: tighten permissions, or rein in an over-eager prompt"
        yield "policy", Text(en, "违反规则或越出任务范围：收紧权限，或约束过于激进的提示词")
    elif _most(group.verdicts["fail_budget"], group) and not _most(group.looping, group):
        en = "it ran over its budget without looping: it plans poorly, or the tools are too fine-grained"
        yield "model", Text(en, "没有陷入循环却超出预算：规划能力不足，或工具粒度过细")


def _behaviour_signs(group: FailureCounts, patterns: FailurePatterns) -> Iterator[_Sign]:
    if _most(n := group.invalid_arguments, group):
        yield "tool", Text(f"a tool rejected the arguments in {counted(n, 'trial')}", f"{n} 次试验中工具拒绝了参数")
    if _most(n := group.looping, group):
        en = f"it repeated the same calls in {counted(n, 'trial')}: say when to stop or change course"
        yield "prompt", Text(en, f"{n} 次试验中反复进行相同的调用：请说明何时停止或换一种做法")
    if tasks := _among(patterns.phrasing_dependent, group):
        en = "one phrasing always fails while another passes, so the prompt is fitted to a wording"
        yield "prompt", with_names(en, "一种问法总是失败而另一种能通过，提示词过于依赖措辞", tasks)
    if _most(n := group.wrong_arguments, group):
        en = f"right tools but wrong arguments in {counted(n, 'trial')}: improve argument extraction"
        yield "prompt", Text(en, f"{n} 次试验选对了工具但参数有误：请改进参数提取")
    if _most(n := group.wrong_tools, group):
        en = f"it chose a wrong tool in {counted(n, 'trial')}: say which tool serves what"
        yield "prompt", Text(en, f"{n} 次试验选错了工具：请说明每个工具的用途")


def conclusion(gate: Gate, groups: list[FailureGroup], passes: int, scored: int) -> Text:
    """Words the decision, its most serious reason, and the first thing to fix."""
    if gate.status == "passed":
        en, zh = f"Passed: {passes} of {scored} scored trials pass.", f"通过：{scored} 次已评分试验中 {passes} 次通过。"
        if not scored:
            en, zh = "Passed: every threshold is met.", "通过：所有阈值均已满足。"
    else:
        reason = gate.reasons[0].text
        en, zh = ("Blocked", "阻止发布") if gate.status == "blocked" else ("Undecided", "无法判定")
        en, zh = f"{en}. {_capital(reason.en)}.", f"{zh}。{reason.zh}。"
    fix = fix_first(gate, groups)
    return Text(en, zh) if fix is None else Text(f"{en} {fix.en}.", f"{zh}{fix.zh}。")


def fix_first(gate: Gate, groups: list[FailureGroup]) -> Text | None:
    """Says which group of failures to fix first. If unscored trials leave the run undecided, it is theirs."""
    if not groups:
        return None
    lost_first = gate.status == "undecided" and gate.reasons[0].kind in _ABOUT_UNSCORED_TRIALS
    first = next((group for group in groups if lost_first and group.verdict == "error_infra"), groups[0])
    where = layer_name(first)
    return Text(
        f"Fix first ({where.en}, {counted(first.size, 'trial')}): {first.cause.en}",
        f"优先修复（{where.zh}，{first.size} 次试验）：{first.cause.zh}",
    )


def layer_name(group: FailureGroup) -> Text:
    return LAYER_NAMES[group.layer] if group.layer else Text("environment", "环境")


def _capital(sentence: str) -> str:
    """Capitalises a sentence, unless it starts with the name of a metric."""
    word = sentence.split(" ", 1)[0]
    return sentence[0].upper() + sentence[1:] if word in ("a", "the", "no", "too", "fresh", "growth") else sentence
