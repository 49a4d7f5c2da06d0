"""Writes a report in any format."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TextIO, get_args

from roadtest.analysis.results import Report
from roadtest.core.jsonio import dumps
from roadtest.core.text import Lang
from roadtest.core.trial import Trial

Format = Literal["text", "json", "md", "html", "junit", "csv", "prometheus"]
FORMATS: tuple[Format, ...] = get_args(Format)


def write_report(
    out: TextIO, format: Format, report: Report, trials: Callable[[], Iterable[Trial]], lang: Lang = "en"
) -> None:
    """`trials` is called only by the formats that show trials, and is read as a stream. `out` should be UTF-8."""
    counted = _counted(trials)
    match format:
        case "text":
            from rich.console import Console

            from roadtest.report.run_pages import run_page
            from roadtest.report.terminal import print_page

            print_page(Console(file=out, width=None if out.isatty() else 120), run_page(report, full=True), lang)
        case "json":
            text = json.dumps(json.loads(dumps(report.to_dict())), ensure_ascii=False, indent=2)
            out.write(text.encode("utf-8", "backslashreplace").decode() + "\n")
        case "md":
            from roadtest.report.markdown import render_markdown
            from roadtest.report.run_pages import comment_page

            out.write(render_markdown(comment_page(report), lang))
        case "html":
            from roadtest.report.html import write_html

            write_html(out, report, counted, lang)
        case "junit":
            from roadtest.report.junit import write_junit

            write_junit(out, report, counted, lang)
        case "csv":
            from roadtest.report.sheet import write_csv

            write_csv(out, report.run, counted, lang)
        case "prometheus":
            from roadtest.report.prometheus import render_prometheus

            out.write(render_prometheus([report]))


def _counted(trials: Callable[[], Iterable[Trial]]) -> Iterator[Trial]:
    yield from (trial for trial in trials() if not trial.confirmation)
