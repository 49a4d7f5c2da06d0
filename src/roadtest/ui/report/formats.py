"""`write_report` and the report formats. Each format is a function that writes one run's report to a text stream."""

import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final, TextIO, get_args

from roadtest.analysis import Options, Report
from roadtest.analysis.slices import NO_VALUE
from roadtest.core.commands import trial_command
from roadtest.core.errors import InputError, describe, suggest
from roadtest.core.escape import cell
from roadtest.core.files import whole_file
from roadtest.core.jsonio import dumps
from roadtest.core.registry import Registry
from roadtest.core.run import Run
from roadtest.core.text import Lang
from roadtest.core.trace import UserStep
from roadtest.core.trial import Trial
from roadtest.release.history import analyse, report_of
from roadtest.store import Location, Store
from roadtest.ui.report.sharing import AnonymousRun, has_production_traffic
from roadtest.ui.report.timeline import finding_text

_SUFFIXES = {
    ".txt": "text",
    ".json": "json",
    ".md": "md",
    ".html": "html",
    ".htm": "html",
    ".xml": "junit",
    ".csv": "csv",
    ".prom": "prometheus",
}
_BUILT_IN_KEYS = ("turns", "context", "version")


def write_report(
    run: str = "latest",
    *,
    out: str | os.PathLike[str] | TextIO,
    format: str | None = None,
    lang: Lang = "en",
    by: Sequence[str] = (),
    store: Location = None,
) -> Report:
    """Writes a stored run's report to a file or a text stream, as `roadtest report` does.

    Without `format`, a file's suffix decides, and otherwise it is text. `by` adds slices by a metadata key, `turns`,
    `context` or `version`.
    """
    path = Path(out) if isinstance(out, str | os.PathLike) else None
    format = format or _SUFFIXES.get(path.suffix.lower() if path else "", "text")
    REPORT_FORMATS.load(format)  # an unknown format is reported before the store is opened
    if lang not in get_args(Lang):
        raise InputError(f"there is no language {lang!r}{suggest(lang, get_args(Lang))}")
    with Store(store, create=False) as opened:
        found = opened.find(run)
        report = _sliced(opened, found, [by] if isinstance(by, str) else by) if by else report_of(opened, found)
        with whole_file(out) as stream:
            write_stored(stream, format, opened, found, report, lang)
    return report


def write_stored(out: TextIO, format: str, store: Store, run: Run, report: Report, lang: Lang) -> None:
    """Writes the report of a stored run. HTML is made to be passed on, so it leaves out production's messages."""
    trials = partial(store.trials, run, failed=format == "html")
    if format == "html" and has_production_traffic(store, run):
        anonymous = AnonymousRun(store, run, list(report.breakdowns), lang)
        report, trials = anonymous.report(report), partial(anonymous.trials, failed=True)
    write_format(out, format, report, trials, lang)


def _sliced(store: Store, run: Run, by: Sequence[str]) -> Report:
    report = analyse(store, run, options=Options(by=list(dict.fromkeys(by))))
    empty = [
        key for key, slices in report.breakdowns.items() if key not in _BUILT_IN_KEYS and set(slices) <= {NO_VALUE}
    ]
    if empty:
        keys = set(_BUILT_IN_KEYS)
        for trial in store.trials(run):
            keys.update(trial.metadata, trial.trace.origin.metadata if trial.trace.origin else ())
        raise InputError(*(f"no trial of this run has the metadata key {key!r}{suggest(key, keys)}" for key in empty))
    return report


REPORT_FORMATS: Final = Registry(
    "format",
    "roadtest.reports",
    {
        "text": "roadtest.ui.report.formats:write_text",
        "json": "roadtest.ui.report.formats:write_json",
        "md": "roadtest.ui.report.formats:write_markdown",
        "html": "roadtest.ui.report.html:write_html",
        "junit": "roadtest.ui.report.junit:write_junit",
        "csv": "roadtest.ui.report.formats:write_csv",
        "prometheus": "roadtest.ui.report.formats:write_prometheus",
    },
)


def write_format(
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


def write_prometheus(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    from roadtest.ui.report.prometheus import render_prometheus

    out.write(render_prometheus([report]))


Value = str | float | None

_COLUMNS: dict[str, Callable[[Trial], Value]] = {
    "trial": lambda trial: trial.id,
    "task": lambda trial: trial.task,
    "utterance": lambda trial: trial.utterance,
    "repeat": lambda trial: trial.repeat,
    "verdict": lambda trial: trial.verdict,
    "grade": lambda trial: trial.grade,
    "safety": lambda trial: ", ".join(dict.fromkeys(each.safety for each in trial.findings if each.safety)),
    "tags": lambda trial: ", ".join(trial.tags),
    "calls": lambda trial: len(trial.trace.calls) if trial.trace.calls_known else None,
    "seconds": lambda trial: None if trial.trace.seconds is None else round(trial.trace.seconds, 4),
    "input_tokens": lambda trial: trial.trace.usage.input_tokens,
    "output_tokens": lambda trial: trial.trace.usage.output_tokens,
    "total_tokens": lambda trial: trial.trace.usage.total_tokens,
    "cost_usd": lambda trial: trial.trace.usage.cost_usd,
    "input": lambda trial: next((step.content for step in trial.trace.steps if isinstance(step, UserStep)), None),
    "output": lambda trial: trial.trace.output,
}


def write_csv(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    """Writes a row for each trial. Headers and verdicts are the same in both languages, and unknown is empty."""
    out.write("\ufeff")  # without it Excel reads the file in the system's code page
    out.write(",".join([*_COLUMNS, "findings", "reproduce"]) + "\n")
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for trial in trials:
        findings = "\n".join(finding_text(finding).say(lang) for finding in trial.findings)
        values = [*(column(trial) for column in _COLUMNS.values()), findings, trial_command(report.run, trial.id)]
        writer.writerow(cell(value) if isinstance(value, str) else value for value in values)
