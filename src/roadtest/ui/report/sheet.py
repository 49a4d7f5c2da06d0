"""CSV: a row for each trial."""

import csv
from collections.abc import Callable, Iterable
from typing import TextIO

from roadtest.core.commands import trial_command
from roadtest.core.escape import cell
from roadtest.core.run import Run
from roadtest.core.text import Lang
from roadtest.core.trace import UserStep
from roadtest.core.trial import Trial
from roadtest.ui.report.timeline import finding_text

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


def write_csv(out: TextIO, run: Run, trials: Iterable[Trial], lang: Lang) -> None:
    """Writes a row for each trial. Headers and verdicts are the same in both languages, and unknown is empty."""
    out.write("\ufeff")  # without it Excel reads the file in the system's code page
    out.write(",".join([*_COLUMNS, "findings", "reproduce"]) + "\n")
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for trial in trials:
        findings = "\n".join(finding_text(finding).say(lang) for finding in trial.findings)
        values = [*(column(trial) for column in _COLUMNS.values()), findings, trial_command(run, trial.id)]
        writer.writerow(cell(value) if isinstance(value, str) else value for value in values)
