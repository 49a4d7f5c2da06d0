"""Writes a page, or a run's whole report, as one HTML file that needs nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from markupsafe import Markup

from roadtest.analysis.results import Report
from roadtest.core.text import Lang, Text, cut
from roadtest.core.trial import Trial, Verdict
from roadtest.ui.report.html.environment import Links, environment
from roadtest.ui.report.timeline import gist
from roadtest.ui.report.view import Page

MAX_TRACES = 300
MAX_TRACE_CHARS = 8_000_000
"""The limit on the HTML of all traces together. The examples of failure groups are kept even beyond it."""


@dataclass(frozen=True, slots=True)
class Embedded:
    """A trial rendered for the report, so that the trial itself need not stay in memory."""

    anchor: str
    task: str | None
    verdict: Verdict
    gist: Text
    answer: str | None
    html: Markup


def write_page(out: TextIO, page: Page, lang: Lang) -> None:
    out.writelines(environment(lang).get_template("page.html").generate(page=page))


def write_html(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    """Writes a run's report, with its charts and the traces of what went wrong."""
    traces, total = _embed(report, trials, lang)
    by_trial = {id: f"#{each.anchor}" for id, each in traces.items()}
    by_task = {each.task: f"#{each.anchor}" for each in reversed(traces.values())}
    page = environment(lang).get_template("report.html")
    answers = {id: each.answer for id, each in traces.items()}
    links = Links(trial=by_trial.get, task=by_task.get)
    out.writelines(page.generate(report=report, traces=traces, total=total, links=links, answers=answers))


def _embed(report: Report, trials: Iterable[Trial], lang: Lang) -> tuple[dict[str, Embedded], int]:
    """Renders the traces that fit. Returns them by trial id, and how many trials there were to show."""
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
    """Returns the trials that the report names. Every group's first example has priority over any second one."""
    first, *later = ([each.trial for group in report.failures for each in group.examples[n : n + 1]] for n in range(3))
    broke = [each.trial for each in report.comparison.broke if each.trial] if report.comparison else []
    return set(list(dict.fromkeys([*first, *broke, *later[0], *later[1]]))[:MAX_TRACES])
