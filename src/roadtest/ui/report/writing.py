"""Writing a stored run's report."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TextIO, get_args

from roadtest.analysis import Options, Report
from roadtest.analysis.slices import NO_VALUE
from roadtest.core.errors import InputError, suggest
from roadtest.core.files import whole_file
from roadtest.core.run import Run
from roadtest.core.text import Lang
from roadtest.release.history import analyse, report_of
from roadtest.store import Location, Store
from roadtest.ui.report import formats
from roadtest.ui.report.formats import REPORT_FORMATS
from roadtest.ui.report.sharing import AnonymousRun, has_production_traffic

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
        shown, trials = report, partial(opened.trials, found, failed=format == "html")
        if format == "html" and has_production_traffic(opened, found):
            anonymous = AnonymousRun(opened, found, list(report.breakdowns))
            shown, trials = anonymous.report(report), partial(anonymous.trials, failed=True)
        with whole_file(out) as stream:
            formats.write_report(stream, format, shown, trials, lang)
    return report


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
