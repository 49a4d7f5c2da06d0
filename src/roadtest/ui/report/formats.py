"""The report formats. Each is a function that writes one run's report to a text stream."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Final, TextIO

from roadtest.analysis.results import Report
from roadtest.core.errors import InputError, describe
from roadtest.core.jsonio import dumps
from roadtest.core.registry import Registry
from roadtest.core.text import Lang
from roadtest.core.trial import Trial

REPORT_FORMATS: Final = Registry(
    "format",
    "roadtest.reports",
    {
        "text": "roadtest.ui.report.formats:write_text",
        "json": "roadtest.ui.report.formats:write_json",
        "md": "roadtest.ui.report.formats:write_markdown",
        "html": "roadtest.ui.report.html:write_html",
        "junit": "roadtest.ui.report.junit:write_junit",
        "csv": "roadtest.ui.report.formats:write_sheet",
        "prometheus": "roadtest.ui.report.formats:write_prometheus",
    },
)


def write_report(
    out: TextIO, format: str, report: Report, trials: Callable[[], Iterable[Trial]], lang: Lang = "en"
) -> None:
    """Writes a report in the named format. `trials` is called only if the format reads them. `out` should be UTF-8."""
    write = REPORT_FORMATS.load(format)
    try:
        write(out, report, _without_confirmations(trials), lang)
    except Exception as error:
        if format in REPORT_FORMATS.built_in or isinstance(error, InputError | OSError):
            raise
        raise InputError(f"the format {format!r} failed: {describe(error)}") from error


def _without_confirmations(trials: Callable[[], Iterable[Trial]]) -> Iterator[Trial]:
    yield from (trial for trial in trials() if not trial.confirmation)


def write_text(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    from rich.console import Console

    from roadtest.ui.report.run_pages import run_page
    from roadtest.ui.report.terminal import print_page

    print_page(Console(file=out, width=None if out.isatty() else 120), run_page(report, full=True), lang)


def write_json(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    text = json.dumps(json.loads(dumps(report.to_dict())), ensure_ascii=False, indent=2)
    out.write(text.encode("utf-8", "backslashreplace").decode() + "\n")


def write_markdown(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    from roadtest.ui.report.markdown import render_markdown
    from roadtest.ui.report.run_pages import comment_page

    out.write(render_markdown(comment_page(report), lang))


def write_sheet(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    from roadtest.ui.report.sheet import write_csv

    write_csv(out, report.run, trials, lang)


def write_prometheus(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    from roadtest.ui.report.prometheus import render_prometheus

    out.write(render_prometheus([report]))
