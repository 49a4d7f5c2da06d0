"""A run's progress on standard error: a bar in a terminal, and an occasional line in a log."""

import sys
import time
from collections import Counter
from typing import Self

from roadtest.core.log import is_verbose
from roadtest.runner.controller import RunStarted
from roadtest.runner.engine import Event, TrialFinished
from roadtest.ui.cli.output import note

_LOG_SECONDS = 15.0
_DRAW_SECONDS = 0.1


class Progress:
    """Listens to a run's events, and shows how far it has got."""

    def __init__(self, *, notices: bool = True) -> None:
        self._notices = notices
        self._counts = Counter[str]()
        self._done = self._planned = 0
        self._shown_at = time.monotonic()
        self._bar = None
        if sys.stderr.isatty() and not is_verbose():  # the log would break up the bar
            from rich import progress
            from rich.console import Console

            columns = (
                progress.SpinnerColumn(),
                progress.BarColumn(),
                "{task.description}",
                progress.TimeElapsedColumn(),
            )
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._line = self._bar.add_task("loading the agent", total=None)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def __call__(self, event: RunStarted | Event) -> None:
        if isinstance(event, RunStarted):
            self._done, self._planned = event.done, event.run.planned or 0
            for notice in event.notices if self._notices else ():
                note(f"warning: {notice}")
            if self._notices:
                note(event.cost)
        elif isinstance(event, TrialFinished):
            self._count(event)
        elif time.monotonic() - self._shown_at > (_DRAW_SECONDS if self._bar else _LOG_SECONDS):
            self._show()

    def _count(self, event: TrialFinished) -> None:
        trial = event.trial
        if event.replaces:
            self._counts["made a call after answering"] += 1
        elif not event.final:
            self._counts["retried"] += 1
        elif trial.trace.needs_live_call:
            self._done += not trial.confirmation
            self._counts["stopped before a live call"] += 1
        elif trial.confirmation:
            self._counts["extra, to settle the comparison"] += 1
        else:
            self._done += 1
            self._counts["failed" if trial.failed else "passed" if trial.scored else "lost"] += 1
            self._counts["unsafe"] += bool(trial.safety_events)

    def _show(self) -> None:
        self._shown_at = time.monotonic()
        parts = [f"{self._done}/{self._planned} trials", *(f"{n} {word}" for word, n in self._counts.items() if n)]
        if self._bar:
            self._bar.update(self._line, description=", ".join(parts), completed=self._done, total=self._planned)
        else:
            note(", ".join(parts))
