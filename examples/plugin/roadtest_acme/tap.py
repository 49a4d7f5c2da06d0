"""Writes a report in the Test Anything Protocol."""

from collections.abc import Iterable
from typing import TextIO

from roadtest import Report, Trial


def write_tap(out: TextIO, report: Report, trials: Iterable[Trial], lang: str) -> None:
    """Writes one line for each trial. Only a pass without a safety event is `ok`."""
    count = 0
    for count, trial in enumerate(trials, 1):
        status = "ok" if trial.verdict == "pass" and not trial.safety_events else "not ok"
        name = " ".join(trial.id.split()).replace("\\", "\\\\").replace("#", "\\#")
        out.write(f"{status} {count} - {name}\n")
    out.write(f"1..{count}\n")
