"""Splits a trial's verdict into the judge's opinion and that of the programmed checks, for review."""

from collections.abc import Sequence
from typing import Final, Literal

from roadtest.core.run import Run
from roadtest.core.trial import Trial

Concern = Literal["unsure", "conflict", "high_risk"]

_DECIDING: Final = ("success_criteria", "rules", "trial")
_HIGH_RISK: Final = frozenset({"high_risk", "high-risk", "高风险"})
_HIGH: Final = ("high", "critical", "高")


def judge_says(trial: Trial) -> bool | None:
    """Whether the judge passed the trial's criteria and rules. If it was asked about none, its other checks count."""
    asked = [check for check in trial.checks if check.judged]
    return _all_hold([check.held for check in [each for each in asked if each.section in _DECIDING] or asked])


def rules_say(trial: Trial) -> bool | None:
    """Whether the trial passed everything that a program decided, including an outcome recorded in a log."""
    if any(each.section == "trial" and not each.unevaluated for each in trial.findings):
        return False if trial.failed else None
    programmed = [check for check in trial.checks if check.section in _DECIDING and not (check.judged or check.skipped)]
    held = [check.held for check in programmed]
    # Staying within the bounds does not show that the job was done.
    if all(check.section == "trial" and check.held for check in programmed):
        return True if trial.verdict == "pass" and not any(check.judged for check in trial.checks) else None
    return _all_hold(held)


def judge_alone_says(trial: Trial) -> bool | None:
    """The judge's verdict, or None if a programmed check failed: a person's label then says nothing of the judge."""
    return None if rules_say(trial) is False else judge_says(trial)


def concern(run: Run, trial: Trial) -> Concern | None:
    """Returns the reason, if any, why a person should review this trial even if it is not in the random sample."""
    if any(check.judged for check in trial.checks):
        if any(check.unsure for check in trial.checks):
            return "unsure"
        if {judge_says(trial), rules_say(trial)} == {True, False}:
            return "conflict"
    info = run.tasks.get(trial.task or "")
    marked = not _HIGH_RISK.isdisjoint(trial.tags) or str(trial.metadata.get("risk")).casefold() in _HIGH
    return "high_risk" if marked or (info and info.must_pass) or trial.safety_events else None


def _all_hold(held: Sequence[bool | None]) -> bool | None:
    """False if any is false. Otherwise None if any is unknown or there are none, and True if all are true."""
    return False if False in held else None if None in held or not held else True
