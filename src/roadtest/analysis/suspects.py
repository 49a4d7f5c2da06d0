"""Finding single tasks that may have broken since the baseline, and settling them with confirmation trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Final, Literal, NamedTuple

from roadtest.analysis.baseline import STEADY_TRIALS
from roadtest.analysis.significance import (
    BREAK_ALPHA,
    Stratum,
    at_least,
    fisher_p_value,
    null_distribution,
    significant,
)

ROUNDS: Final = (4, 10, 20, 30, 40)
"""How many confirmation trials a suspect has had after each round. Only a suspect that is still open gets the next."""

_SUSPECT_SHARE: Final = 0.4
_PASSES_TO_CLEAR: Final = 3
_SHARE_TO_CLEAR: Final = 0.2
_TRIALS_TO_CONFIRM: Final = 8
_PLAUSIBLE: Final = 0.1
"""Chance explains a result if it would turn up at least this often in a suite like this one."""

SuspectState = Literal["untested", "testing", "cleared", "confirmed", "thin_baseline", "lost"]
"""`thin_baseline`: it keeps failing, but the baseline has too few trials to show that it ever did better.
`lost`: too many of its confirmation trials were not scored."""

UNSETTLED: Final = ("untested", "testing", "lost")


class FreshTrials(NamedTuple):
    """The counts of one task's confirmation trials."""

    trials: int = 0
    scored: int = 0
    passes: int = 0


def is_suspect(task: Stratum) -> bool:
    """Whether a task passed every baseline trial, and now fails them all, or most after a steady baseline."""
    if task.baseline_passes < task.baseline_n:
        return False
    steady = task.baseline_n >= STEADY_TRIALS
    return task.candidate_passes <= (task.candidate_n * _SUSPECT_SHARE if steady else 0)


@dataclass(frozen=True)
class Suspects:
    """The suspects among the tasks that a candidate shares with its baseline."""

    strata: Mapping[str, Stratum]

    @cached_property
    def tasks(self) -> list[str]:
        return [task for task, stratum in self.strata.items() if is_suspect(stratum)]

    @cached_property
    def _noisy(self) -> list[Stratum]:
        """The other tasks that both passed and failed. They show how much this suite varies by chance."""
        return [each for each in self.strata.values() if each.varies and not is_suspect(each)]

    def state(self, task: str, fresh: FreshTrials) -> SuspectState:
        """What the confirmation trials so far show of a suspect."""
        if not fresh.trials:
            return "untested"
        enough_passes = fresh.passes >= _PASSES_TO_CLEAR
        if enough_passes and fresh.passes > _SHARE_TO_CLEAR * fresh.scored:
            return "cleared"
        if fresh.scored >= _TRIALS_TO_CONFIRM and self._is_proof(self._p_value(task, fresh.passes, fresh.scored)):
            return "confirmed"
        if fresh.trials >= ROUNDS[0] and fresh.scored * 2 < fresh.trials:
            return "lost"
        if fresh.trials < ROUNDS[1] or (fresh.trials < ROUNDS[-1] and self._more_could_settle(task, fresh)):
            return "testing"
        if enough_passes and self._is_plausible(self._p_value(task, fresh.passes, fresh.scored)):
            return "cleared"
        return "thin_baseline"

    def trials_wanted(self, task: str, fresh: FreshTrials) -> int:
        """How many confirmation trials the suspect should have had when its present round ends."""
        if self.state(task, fresh) not in ("untested", "testing"):
            return fresh.trials
        return next(total for total in ROUNDS if total > fresh.trials)

    def unexplained(self, tasks: list[str]) -> list[str]:
        """Returns the untested suspects whose fall chance does not explain.

        Chance explains a fall if other tasks of the suite vary enough to fall as far, and as many falls that deep
        are likely when nothing has changed.
        """
        p_values = {task: fisher_p_value(self.strata[task]) for task in self.tasks}
        suspects = [self.strata[task] for task in self.tasks]
        worst = 0.0
        for level in sorted({p_values[task] for task in tasks}):
            chances = [null_distribution((each,)).attainable("worse", level) for each in (*self._noisy, *suspects)]
            count = sum(significant(p_value, level) for p_value in p_values.values())
            if not any(chances[: len(self._noisy)]) or at_least(count, chances) < _PLAUSIBLE:
                worst = level
        return [task for task in tasks if p_values[task] <= worst]

    def _p_value(self, task: str, passes: int, scored: int) -> float:
        """Fisher's test of the baseline against the candidate's trials and these confirmation trials together."""
        old_passes, old_n, new_passes, new_n = self.strata[task]
        return fisher_p_value(Stratum(old_passes, old_n, new_passes + passes, new_n + scored))

    def _is_proof(self, p_value: float) -> bool:
        """Any task could have been the suspect, so the level is divided among them all."""
        return significant(p_value, BREAK_ALPHA / len(self.strata))

    def _is_plausible(self, p_value: float) -> bool:
        return p_value * len(self._noisy) >= _PLAUSIBLE

    def _more_could_settle(self, task: str, fresh: FreshTrials) -> bool:
        """Whether the remaining rounds could confirm the break, or show a task that chance alone made a suspect."""
        scored = fresh.scored + ROUNDS[-1] - fresh.trials
        if self._is_proof(self._p_value(task, fresh.passes, scored)):
            return True
        return fresh.passes > 0 or self._is_plausible(self._p_value(task, _PASSES_TO_CLEAR, scored))
