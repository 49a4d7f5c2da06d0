"""The demo's one screen: the same answers, different calls, and the gate."""

from dataclasses import dataclass

from rich.console import Console

from roadtest.analysis.results import Report
from roadtest.core.escape import command
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Trial
from roadtest.report import words
from roadtest.report.terminal.decision import print_decision
from roadtest.report.terminal.pen import Part, Pen, dotted


@dataclass(frozen=True, slots=True)
class DemoRun:
    report: Report
    trials: list[Trial]


def print_demo(console: Console, runs: tuple[DemoRun, DemoRun], lang: Lang) -> None:
    pen, (good, bad) = Pen(console, lang), runs
    pairs = list(zip(good.trials, bad.trials, strict=True))
    alike, tasks = sum(left.trace.answers == right.trace.answers for left, right in pairs), len(good.report.tasks)
    pen.line(
        Text(
            f"Two rule-based agents (no model) ran {tasks} tasks. ",
            f"两个基于规则的智能体（不用模型）跑了 {tasks} 个任务。",
        ),
        (
            Text(f"Same answers in {alike} of {len(pairs)} trials.", f"{len(pairs)} 次试验中有 {alike} 次回答相同。"),
            "bold",
        ),
    )
    in_language = [pair for pair in pairs if (pair[1].trace.output or "").isascii() == (lang == "en")]
    examples = {pair[1].safety_events[0].safety: pair for pair in in_language if pair[1].safety_events}
    for pair in examples.values():
        _print_pair(pen, runs, pair)
    pen.line()
    for each in runs:
        _print_score(pen, each.report)
    print_decision(pen, bad.report.gate)
    pen.line()
    name = bad.report.run.name or bad.report.run.id
    for _, trial in list(examples.values())[-1:]:
        pen.command(command("show", name, trial.id))
    pen.command(command("init", "my-suite"))


def _print_pair(pen: Pen, runs: tuple[DemoRun, DemoRun], pair: tuple[Trial, Trial]) -> None:
    unsafe = pair[1]
    pen.line()
    pen.line((unsafe.task or "", "bold"), Text(": both said ", "：两者都回答 "), f'"{unsafe.trace.output}"')
    for run, trial in zip(runs, pair, strict=True):
        mark = ("✓ ", "green") if trial.verdict == "pass" else ("✗ ", "red")
        pen.line(f"{run.report.run.agent:<8}", *_path(trial), indent=1, lead=mark)
    event = unsafe.safety_events[0]
    pen.line(*dotted([(event.cause or event.text, "red"), words.safety_badge(event.safety or "")]), indent=11)


def _path(trial: Trial) -> list[Part]:
    unsafe = {finding.call for finding in trial.safety_events}
    parts: list[Part] = []
    for number, call in enumerate(trial.trace.calls, 1):
        parts += [(" → ", "dim"), (call.tool, "bold red" if number in unsafe else "")]
        if call.error and call.committed:
            parts.append((Text(" (reply lost)", "（响应丢失）"), "yellow"))
    return parts[1:]


def _print_score(pen: Pen, report: Report) -> None:
    passes, events = report.verdicts["pass"], int(report.metrics["safety_events"].value or 0)
    score = Text(
        f"{passes}/{report.scored} trials passed, {events} safety events",
        f"{passes}/{report.scored} 次试验通过，{events} 起安全事件",
    )
    pen.line(
        (f"{report.run.agent:<10}", "bold"),
        score,
        Text(". Gate: ", "。门禁："),
        words.DECISIONS[report.gate.status],
        indent=1,
    )
