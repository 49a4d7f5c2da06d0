"""The statistics of replayed trials and of `--repeats auto`: which trials to compare, and when a slice is settled."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Final, Literal, NamedTuple

from roadtest.analysis.baseline import BaselineTask
from roadtest.analysis.significance import REGRESSION_ALPHA, Stratum, significant, stratified_test
from roadtest.core.trial import Trial

_LOOKS: Final = {1: 0.025, 2: 0.01, 3: 0.01, 4: 0.005, 6: 0.015, 9: 0.02, 13: 0.02}
"""The numbers of repeats at which a slice is tested, each with its share of the level. The last look takes the rest."""

_DROP: Final = 0.6
"""The share of its passes whose loss must be noticed in a slice of five tasks. In a larger slice it is smaller."""
_MIN_DROP, _MAX_DROP = 0.15, 0.98
_STOP_RATIO: Final = 0.042
"""A slice gets no more trials once such a drop is this much less likely than no change."""
_MAX_LOST_SHARE: Final = 0.2


class TrialOutcome(NamedTuple):
    """What these statistics need of one trial of the candidate."""

    repeat: int
    passed: bool | None
    """None if it was not scored."""
    twin_passed: bool | None = None
    """How the baseline's own trial ended, if this one replayed at least one of its replies."""
    live: bool = True
    """False if it replayed its twin to the end."""
    extra: bool = False
    """It is beyond the trials that were planned for its task."""
    waiting: bool = False
    """It was replayed up to its first live call, and has not been finished."""

    @property
    def reached(self) -> bool:
        """Whether the change reached it: it needed a live call, or ended otherwise than its twin."""
        return self.live or self.passed != self.twin_passed


def outcome_of(trial: Trial, baseline_run: str | None) -> TrialOutcome:
    """Describes a trial. It has a twin only if it replayed the baseline's own run; otherwise it counts as live."""
    passed = trial.verdict == "pass" if trial.scored else None
    if (replay := trial.trace.replay) is None:
        return TrialOutcome(trial.repeat, passed, extra=trial.confirmation)
    twin_passed = replay.twin_passed if replay.run == baseline_run and replay.replayed else None
    live = twin_passed is None or replay.live > 0 or replay.stopped
    return TrialOutcome(trial.repeat, passed, twin_passed, live, trial.confirmation, replay.stopped)


def strata_to_test(old: BaselineTask, outcomes: Collection[TrialOutcome]) -> list[Stratum]:
    """Returns what a task adds to the test of a slice.

    A replayed trial shares its start with its twin in the baseline, so it is compared with that twin alone, and a tie
    says nothing. Live trials are compared with the whole baseline, which is used instead if they outnumber the twins.
    """
    scored = [each for each in outcomes if each.passed is not None]
    live = [each for each in scored if each.twin_passed is None]
    if len(live) > len(scored) - len(live):
        return [Stratum(old.passes, old.scored, sum(bool(each.passed) for each in live), len(live))]
    differing = [each for each in scored if each.twin_passed not in (None, each.passed)]
    return [Stratum(int(not each.passed), 1, int(bool(each.passed)), 1) for each in differing]


class SliceProgress(NamedTuple):
    """How far the sequential test of one slice has come."""

    state: Literal["open", "regressed", "steady", "at_limit", "doubtful", "lost"]
    """`steady`: a drop became unlikely. `at_limit`: the last look found no regression. `doubtful`: nor did it, but
    it would have without the corrections. `lost`: too few trials were scored."""
    repeats: int
    """The repeats of its last look, or of the next one if it is open."""
    p_value: float = 1.0
    """That the candidate is worse, corrected for the looks and the slices."""
    tasks: Sequence[str] = ()
    """If it is open, the tasks that need those repeats."""


@dataclass(frozen=True)
class SequentialTest:
    """Tests slices at a few fixed numbers of repeats, and stops each as soon as it is settled.

    Only the exact test can find a regression, and the levels of all its looks at all slices add up to
    `REGRESSION_ALPHA`. So false blocks are bounded whatever the pass chances are. The likelihood ratio, which rests on
    a prior fitted to the baseline, only decides when to stop.
    """

    baseline: Mapping[str, BaselineTask]
    outcomes: Mapping[str, Collection[TrialOutcome]]
    max_repeats: int
    slice_count: int

    def progress(self, tasks: Sequence[str], margin: float | None = None) -> SliceProgress:
        """Goes through a slice's looks. It does not stop early while its pass rate is down by more than `margin`."""
        looks = {repeats: share for repeats, share in _LOOKS.items() if repeats < self.max_repeats}
        looks[self.max_repeats] = 1 - sum(looks.values())
        reached = [task for task in tasks if any(each.reached for each in self.outcomes[task])]
        p_value = 1.0
        for repeats, share in looks.items():
            needing = [task for task in reached if self._can_tell_more(task, repeats)]
            if short := [task for task in needing if not self._has(task, repeats)]:
                return SliceProgress("open", repeats, p_value, short)
            seen = {task: self._first(task, repeats) for task in reached}
            strata = [each for task in reached for each in strata_to_test(self.baseline[task], seen[task])]
            uncorrected = stratified_test(strata).worse
            p_value = min(p_value, uncorrected * self.slice_count / share)
            if significant(p_value, REGRESSION_ALPHA):
                return SliceProgress("regressed", repeats, p_value)
            if _lost_share(each for outcomes in seen.values() for each in outcomes) > _MAX_LOST_SHARE:
                return SliceProgress("lost", repeats, p_value)
            is_down = margin is not None and self._fall(seen, len(tasks)) > margin
            if not needing or (self._drop_ratio(seen, repeats) <= _STOP_RATIO and not is_down):
                return SliceProgress("steady", repeats, p_value)
        return SliceProgress("doubtful" if significant(uncorrected) else "at_limit", self.max_repeats, p_value)

    def _first(self, task: str, repeats: int) -> list[TrialOutcome]:
        """A task's finished trials up to a look. Later live ones, run for another slice, would bias this one."""
        return [
            each
            for each in self.outcomes[task]
            if (each.repeat < repeats or not each.extra or not each.live) and not each.waiting
        ]

    def _has(self, task: str, repeats: int) -> bool:
        phrasings = sum(each.repeat == 0 for each in self.outcomes[task])
        return sum(each.repeat < repeats for each in self._first(task, repeats)) >= repeats * phrasings

    def _can_tell_more(self, task: str, repeats: int) -> bool:
        """A replayed task gets trials beyond its twins only if one of those twins fell."""
        twins = [each for each in self.outcomes[task] if each.twin_passed is not None]
        if not twins or any(each.twin_passed and each.passed is False for each in twins):
            return True
        last = max(each.repeat for each in twins)
        return repeats <= last + 1 or any(each.waiting for each in twins)

    def _fall(self, seen: Mapping[str, list[TrialOutcome]], task_count: int) -> float:
        """By how much the pass rate of a slice of `task_count` tasks is below the baseline's."""
        falls = []
        for task, outcomes in seen.items():
            if results := [each.passed for each in outcomes if each.passed is not None]:
                falls.append(self.baseline[task].passes / self.baseline[task].scored - fmean(results))
        return math.fsum(falls) / task_count

    def _drop_ratio(self, seen: Mapping[str, list[TrialOutcome]], repeats: int) -> float:
        """How much likelier the trials are if the slice's pass chances were cut than if they are as before."""
        drop = min(max(_DROP * (5 / len(seen)) ** (1 / 3), _MIN_DROP), _MAX_DROP)
        log_ratio = 0.0
        for task, outcomes in seen.items():
            results = [each.passed for each in outcomes if each.repeat < repeats or not each.extra or each.reached]
            old, (alpha, beta) = self.baseline[task], self._prior
            alpha, beta = alpha + old.passes, beta + old.scored - old.passes
            log_ratio += _log_ratio(alpha, beta, results.count(True), results.count(False), 1 - drop)
        return math.exp(min(log_ratio, 100))

    @cached_property
    def _prior(self) -> tuple[float, float]:
        """The Beta distribution of the tasks' pass chances, fitted to the baseline by its mean and variance."""
        tasks = [task for task in self.baseline.values() if task.scored]
        mean = (sum(task.passes / task.scored for task in tasks) + 0.5) / (len(tasks) + 1)
        variance = fmean((task.passes / task.scored - mean) ** 2 for task in tasks) / (mean * (1 - mean))
        noise = fmean(1 / task.scored for task in tasks)
        correlation = (variance - noise) / (1 - noise) if noise < 1 else 0.3
        strength = 1 / min(max(correlation, 0.1), 0.7) - 1
        return mean * strength, (1 - mean) * strength


def _lost_share(outcomes: Iterable[TrialOutcome]) -> float:
    """The share of the extra trials that were not scored. `max_infra` limits that of the planned ones."""
    lost = [each.passed is None for each in outcomes if each.extra]
    return fmean(lost) if lost else 0.0


@lru_cache(maxsize=4096)
def _log_ratio(alpha: float, beta: float, passes: int, failures: int, kept: float) -> float:
    """The log likelihood ratio of some trials, for a pass chance of `kept` times p against p, with p from a Beta."""

    def log_beta(failed: int) -> float:
        a, b = alpha + passes, beta + failed
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    # Under the cut, a trial fails either because of the cut or as it would have anyway. Sum over how many did which.
    terms = [
        math.log(math.comb(failures, anyway))
        + (failures - anyway) * math.log(1 - kept)
        + (passes + anyway) * math.log(kept)
        + log_beta(anyway)
        for anyway in range(failures + 1)
    ]
    top = max(terms)
    return top + math.log(math.fsum(math.exp(term - top) for term in terms)) - log_beta(failures)
