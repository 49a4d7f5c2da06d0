"""Grades a trace against its task's checks, and gives the trial's verdict."""

from roadtest.grading.checks.base import evaluate
from roadtest.grading.evidence import CheckDependencies, Evidence, Judge, Judgement
from roadtest.grading.expectations import hard_cases
from roadtest.grading.outcome import Outcome, Violation
from roadtest.grading.verdict import grade

__all__ = [
    "CheckDependencies",
    "Evidence",
    "Judge",
    "Judgement",
    "Outcome",
    "Violation",
    "evaluate",
    "grade",
    "hard_cases",
]
