"""Composes the summary of a run that is sent to every chat service."""

from dataclasses import dataclass

from roadtest.analysis.results import Report
from roadtest.core.commands import show_command
from roadtest.core.escape import one_line
from roadtest.core.secrets import ProductionScrubber
from roadtest.core.text import Lang, Text
from roadtest.ui.report import changes, figures, summary, words
from roadtest.ui.report.sharing import report_for_chat
from roadtest.ui.report.view import run_path, trial_path

_MAX_REASONS = 3
_OPEN_REASONS = 6
_MAX_GROUPS = 5
_MAX_URL_CHARS = 1000


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    link: tuple[str, str] | None = None
    """A link's label and URL. The label is never user text."""


@dataclass(frozen=True, slots=True)
class Message:
    title: str
    lines: list[Line]
    """Most important first, so that the last ones can be dropped to meet a size limit."""
    lang: Lang


def compose(report: Report, lang: Lang, viewer_url: str | None) -> Message:
    """Builds the message. It gives counts, causes and the suite's names, and quotes nothing from a trial."""
    scrubber = ProductionScrubber()

    def line(text: words.Words, label: Text | None = None, path: str = "") -> Line:
        url = viewer_url and viewer_url.rstrip("/") + path
        link = (label.say(lang), url) if label and url and len(url) <= _MAX_URL_CHARS else None
        return Line(one_line(scrubber.text(words.say(text, lang))), link)

    report = report_for_chat(report)
    run = report.run
    counts = words.chain(summary.scored(report), words.COLON, words.series(summary.verdict_counts(report)))
    rate = figures.headline(report)[0]
    title = words.series([one_line(summary.run_title(run), 100), *([words.PARTIAL] if run.is_partial else [])])
    about = words.chain(title, " · ", rate.title, " ", rate.value, " · ", counts)
    lines = [line(about, Text("Open the report", "查看报告"), run_path(run.id))]
    broken = [each for each in report.gate.reasons if each.state == "broken"][:_MAX_REASONS]
    still_open = [each for each in report.gate.reasons if each.state == "open"][:_OPEN_REASONS]
    for reason in (*broken, *still_open):
        lines.append(line(words.chain("• ", reason.text)))
        if reason.next_step:
            lines.append(line(words.chain(words.NEXT_STEP, reason.next_step)))
    if rest := len(report.gate.reasons) - len(broken) - len(still_open):
        lines.append(line(words.more(rest)))
    if fix := summary.first_fix(report):
        lines.append(line(fix))
    if report.comparison and (moved := changes.summary(report.comparison)):
        lines.append(line(moved))
    for group in report.failures[:_MAX_GROUPS]:
        trial = group.examples[0].trial
        cause = one_line(group.cause.say(lang), 120)
        text = words.chain("✗ ", cause, " · ", summary.group_size(group), " · ")
        where = trial if viewer_url else show_command(run, trial)
        lines.append(line(words.chain(text, where), Text("Open the trace", "查看轨迹"), trial_path(run.id, trial)))
    if len(report.failures) > _MAX_GROUPS:
        lines.append(line(words.more(len(report.failures) - _MAX_GROUPS)))
    return Message(f"roadtest · {summary.decision(report.gate, run).say(lang)}", lines, lang)
