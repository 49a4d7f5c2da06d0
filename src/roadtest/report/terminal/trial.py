"""One trial in the terminal."""

from rich.console import Console

from roadtest.core.commands import can_rerun, trial_command
from roadtest.core.run import Run
from roadtest.core.text import Lang
from roadtest.core.trial import Finding, Trial
from roadtest.report import figures, words
from roadtest.report.terminal.pen import Part, Pen, dotted
from roadtest.report.timeline import Entry, Timeline, attempt_title, finding_badge, spending, timeline, trial_facts

_MARGIN = 7
_CHANGES = 200


def print_trial(console: Console, run: Run, trial: Trial, lang: Lang = "en") -> None:
    """The conversation and calls in order, each finding at its call, and what changed in the world."""
    pen = Pen(console, lang)
    verdict = words.VERDICTS[trial.verdict]
    pen.line((trial.id, "bold"), "  ", (verdict, "bold"), (f" ({trial.verdict})", "dim"))
    if (task := run.tasks.get(trial.task or "")) and task.intent:
        pen.line(task.intent)
    pen.line(*dotted([(fact, "dim") for fact in (*trial_facts(run, trial), *spending(trial.trace))]))
    pen.line()
    print_timeline(pen, timeline(trial, chars=20_000))
    if state := trial.trace.state:
        pen.heading(words.STATE)
        pen.diff([str(change) for change in state.changes[:_CHANGES]], 2, check=False)
        if not state.changes:
            pen.line((words.NO_CHANGE, "dim"), indent=2)
        if len(state.changes) > _CHANGES:
            pen.line((words.more(len(state.changes) - _CHANGES), "dim"), indent=2)
    for number in range(1, len(trial.attempts) + 1):
        pen.heading(attempt_title(trial, number))
        print_timeline(pen, timeline(trial, number))
    if can_rerun(run):
        pen.heading(words.REPRODUCE)
        pen.command(trial_command(run, trial.id), 2)


def print_timeline(pen: Pen, line: Timeline) -> None:
    for entry in line.entries:
        _print_entry(pen, entry)
    if line.entries and (line.findings or line.notes):
        pen.line()
    for finding in line.findings:
        _print_finding(pen, finding, 0)
    for note in line.notes:
        pen.line(note, lead=("! ", "yellow"))


def _print_entry(pen: Pen, entry: Entry) -> None:
    who = {"user": words.USER, "answer": words.AGENT, "model": words.MODEL}.get(entry.kind, f"{entry.number!s:>4}.")
    lead = words.chain(who, " " * max(_MARGIN - pen.styled(who).cell_len, 1))
    after: list[Part] = [each for mark in entry.marks for each in ("  ", _bracketed(mark))]
    if entry.seconds is not None and entry.seconds >= 0.05:
        after.append((f"  {figures.seconds(entry.seconds)}", "dim"))
    style = {"tool": "cyan", "model": "dim"}.get(entry.kind, "")
    pen.line((entry.title, style), *after, lead=(lead, "dim" if style else "bold"))
    if entry.body:
        pen.line((entry.body, "red" if entry.failed else "dim"), indent=_MARGIN, lead=("→ ", "dim"))
    if entry.hidden:
        pen.line((words.chain(words.HIDDEN, words.COLON, entry.hidden), "dim"), indent=_MARGIN + 2)
    for finding in entry.findings:
        _print_finding(pen, finding, _MARGIN)


def _print_finding(pen: Pen, finding: Finding, indent: int) -> None:
    badge = finding_badge(finding)
    mark = words.Badge(words.chain("? " if finding.unevaluated else "✗ "), badge.tone)
    pen.line((badge, "bold"), words.COLON, finding.text, indent=indent, lead=mark)
    pen.diff(finding.diff, indent + 4)


def _bracketed(badge: words.Badge) -> words.Badge:
    return words.Badge(words.chain("[", badge, "]"), badge.tone)
