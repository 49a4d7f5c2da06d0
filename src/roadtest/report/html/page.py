"""The report as one file that needs nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from markupsafe import Markup

from roadtest.analysis.results import Report
from roadtest.core.escape import cut
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Trial, Verdict
from roadtest.report.html.environment import Links, environment
from roadtest.report.timeline import gist

MAX_TRACES = 300
MAX_TRACE_CHARS = 8_000_000
"""Of HTML for all traces together. Those that a failure group shows as its examples are kept regardless."""


@dataclass(frozen=True, slots=True)
class Embedded:
    """A trial as the page holds it, so that the trial itself can be let go."""

    anchor: str
    task: str | None
    verdict: Verdict
    gist: Text
    answer: str | None
    html: Markup


def write_html(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    traces, total = _embed(report, trials, lang)
    by_trial = {id: f"#{each.anchor}" for id, each in traces.items()}
    by_task = {each.task: f"#{each.anchor}" for each in reversed(traces.values())}
    page = environment(lang).get_template("report.html")
    answers = {id: each.answer for id, each in traces.items()}
    links = Links(trial=by_trial.get, task=by_task.get)
    out.writelines(page.generate(report=report, traces=traces, total=total, links=links, answers=answers))


def _embed(report: Report, trials: Iterable[Trial], lang: Lang) -> tuple[dict[str, Embedded], int]:
    """The traces that fit, by trial id, and how many trials there were to show."""
    template = environment(lang).get_template("trace.html")
    wanted = _examples(report)
    places, room = MAX_TRACES - len(wanted), MAX_TRACE_CHARS
    found: dict[str, Embedded] = {}
    total = 0
    for trial in trials:
        if trial.verdict in ("pass", "ungraded") and not trial.safety_events and trial.id not in wanted:
            continue
        total += 1
        if trial.id in wanted or (places > 0 and room > 0):
            html = Markup(template.render(run=report.run, trial=trial))
            answer = trial.trace.output and cut(trial.trace.output, 400)
            why = Text(*(cut(text, 300) for text in (gist(trial).en, gist(trial).zh)))
            found[trial.id] = Embedded(f"trace-{len(found) + 1}", trial.task, trial.verdict, why, answer, html)
            places -= trial.id not in wanted
            room -= len(html)
    return found, total


def _examples(report: Report) -> set[str]:
    """The trials that the page names. Every group's first example comes before any group's second."""
    first, *later = ([each.trial for group in report.failures for each in group.examples[n : n + 1]] for n in range(3))
    broke = [each.trial for each in report.comparison.broke if each.trial] if report.comparison else []
    return set(list(dict.fromkeys([*first, *broke, *later[0], *later[1]]))[:MAX_TRACES])
