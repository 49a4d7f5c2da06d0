"""Comparing a candidate with a baseline, on the tasks that both scored."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from msgspec.structs import replace

from roadtest.analysis.adaptive import SequentialTest, SliceProgress, TrialOutcome, strata_to_test
from roadtest.analysis.baseline import Baseline, has_several_phrasings
from roadtest.analysis.counts import Counts
from roadtest.analysis.divergence import Samples, diverge, phrasing_to_compare
from roadtest.analysis.results import (
    WHOLE,
    ChangeStatus,
    Comparison,
    Confirmation,
    Gate,
    Growth,
    SliceChange,
    TaskChange,
)
from roadtest.analysis.significance import (
    REGRESSION_ALPHA,
    Stratum,
    detectable_drop,
    discrete_holm,
    null_distribution,
    significant,
)
from roadtest.analysis.slices import Phrasings
from roadtest.analysis.suspects import UNSETTLED, FreshTrials, Suspects, SuspectState
from roadtest.core.commands import settle_command
from roadtest.core.run import Run
from roadtest.core.text import Text

Measure = Literal["steps", "latency", "tokens", "cost"]
MEASURES: tuple[Measure, ...] = ("steps", "latency", "tokens", "cost")


def slice_members(tags: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The tasks of each slice, the whole first. A tag that is named like the whole becomes `tag:all`."""
    members: defaultdict[str, list[str]] = defaultdict(list)
    for task, names in tags.items():
        for name in names:
            members[f"tag:{name}" if name == WHOLE else name].append(task)
    return {WHOLE: list(tags), **dict(sorted(members.items()))}


@dataclass
class PairedRuns:
    """A candidate and its baseline, paired task by task. Each result is worked out when it is first needed."""

    baseline: Baseline
    candidate: Baseline
    counts: Mapping[str, Counts] = field(default_factory=dict)
    """The candidate's counts, by task."""
    weights: Mapping[str, float] = field(default_factory=dict)
    fresh: Mapping[str, FreshTrials] = field(default_factory=dict)
    """The candidate's confirmation trials, by task."""
    named_baseline: str | None = None
    """The run or file that was named to compare with, if the candidate was not made against it."""
    outcomes: Mapping[str, Sequence[TrialOutcome]] = field(default_factory=dict)
    """The candidate's trials one by one, if it was replayed or has `--repeats auto`."""
    max_repeats: int | None = None
    """Set under `--repeats auto`."""
    margin: float = 1.0
    include_edited: bool = False

    def name_in(self, run: Run) -> str:
        """How to name the baseline in a command about the candidate. Some names have passed to the candidate."""
        name = self.named_baseline or run.baseline or self.baseline.label
        return self.baseline.run if name in ("latest", run.name) else name

    def settle_command(self, run: Run, suspects: list[str]) -> str:
        return settle_command(run, self.name_in(run), suspects, is_own=self.named_baseline is None)

    @cached_property
    def edited(self) -> list[str]:
        old = self.baseline.tasks
        return [task for task, new in self.candidate.tasks.items() if task in old and not old[task].is_same_task(new)]

    @cached_property
    def strata(self) -> dict[str, Stratum]:
        """The counts of each task that is compared."""
        left_out = set() if self.include_edited else set(self.edited)
        return {
            task: Stratum(old.passes, old.scored, *self._passes_and_scored(task))
            for task, new in self.candidate.tasks.items()
            if new.scored and (old := self.baseline.tasks.get(task)) and old.scored and task not in left_out
        }

    def _passes_and_scored(self, task: str) -> tuple[int, int]:
        if not self.outcomes:
            return self.candidate.tasks[task].passes, self.candidate.tasks[task].scored
        results = [each.passed for each in self.outcomes[task] if each.passed is not None]
        return sum(results), len(results)

    @cached_property
    def with_edited(self) -> "PairedRuns":
        """The same runs, compared on the edited tasks too, so that an edit cannot hide a fall."""
        if self.include_edited or not self.edited:
            return self
        return dataclasses.replace(self, include_edited=True)

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        old, new = self.baseline.tasks, self.candidate.tasks
        return slice_members({task: sorted({*new[task].tags, *old[task].tags}) for task in self.strata})

    @cached_property
    def slices(self) -> dict[str, SliceChange]:
        if not self.strata:
            nothing = SliceChange(
                baseline=None, candidate=None, status="inconclusive", tasks=0, baseline_n=0, candidate_n=0
            )
            return {WHOLE: nothing}
        if self.progress:
            worse, better = [each.p_value for each in self.progress.values()], [1.0] * len(self.progress)
        else:
            tests = [null_distribution(self._strata_to_test(tasks)) for tasks in self._members.values()]
            worse, better = discrete_holm(tests, "worse"), discrete_holm(tests, "better")
        return {
            name: self._slice(tasks, worse[index], better[index])
            for index, (name, tasks) in enumerate(self._members.items())
        }

    def _strata_to_test(self, tasks: list[str]) -> list[Stratum]:
        if not self.outcomes:
            return [self.strata[task] for task in tasks]
        return [each for task in tasks for each in strata_to_test(self.baseline.tasks[task], self.outcomes[task])]

    @cached_property
    def progress(self) -> dict[str, SliceProgress]:
        """How far each slice's sequential test has come. Empty without `--repeats auto`."""
        if self.max_repeats is None or not self.strata:
            return {}
        # A task that the change does not reach adds nothing to a test, so slices that differ only in such are one.
        reached = {task for task in self.strata if any(each.reached for each in self.outcomes[task])}
        slice_count = len({frozenset(reached.intersection(tasks)) for tasks in self._members.values()} - {frozenset()})
        slice_count = max(slice_count, 1)
        test = SequentialTest(self.baseline.tasks, self.outcomes, self.max_repeats, slice_count)
        return {
            name: test.progress(tasks, self.margin if name == WHOLE else None) for name, tasks in self._members.items()
        }

    def repeat_targets(self) -> dict[str, int]:
        """The repeats that each task of an open slice needs for that slice's next look."""
        targets: dict[str, int] = {}
        for progress in (*self.progress.values(), *self.with_edited.progress.values()):
            for task in progress.tasks:
                targets[task] = max(targets.get(task, 0), progress.repeats)
        return targets

    def _slice(self, tasks: list[str], worse: float, better: float) -> SliceChange:
        weighed = [(self.strata[task], self.weights.get(task, 1.0)) for task in tasks]
        total = math.fsum(weight for _, weight in weighed)
        status: ChangeStatus = "inconclusive"
        if significant(min(worse, better), REGRESSION_ALPHA):
            status = "regressed" if worse < better else "improved"
        return SliceChange(
            baseline=math.fsum(each.baseline_passes / each.baseline_n * weight for each, weight in weighed) / total,
            candidate=math.fsum(each.candidate_passes / each.candidate_n * weight for each, weight in weighed) / total,
            status=status,
            tasks=len(tasks),
            baseline_n=sum(each.baseline_n for each, _ in weighed),
            candidate_n=sum(each.candidate_n for each, _ in weighed),
            p_value=min(worse, better),
        )

    @cached_property
    def suspects(self) -> Suspects:
        return Suspects(self.with_edited.strata)

    def suspect_states(self) -> dict[str, SuspectState]:
        """What the confirmation trials so far show of each suspect."""
        return {task: self.suspects.state(task, self.fresh.get(task, FreshTrials())) for task in self.suspects.tasks}

    def confirmation_targets(self) -> dict[str, int]:
        """How many confirmation trials each suspect should have had when the present round ends."""
        suspects = self.suspects
        return {task: suspects.trials_wanted(task, self.fresh.get(task, FreshTrials())) for task in suspects.tasks}

    def growth(self, measure: Measure) -> Growth:
        """The change in a trial's mean. Unknown if the candidate did not measure a task that the baseline did."""
        pairs = {
            task: (before, getattr(self.candidate.tasks[task], measure))
            for task in self.strata
            if (before := getattr(self.baseline.tasks[task], measure)) is not None
        }
        if not pairs:
            return Growth(measure=measure, baseline=None, candidate=None, change=None)
        old = math.fsum(before for before, _ in pairs.values()) / len(pairs)
        if any(after is None for _, after in pairs.values()):
            return Growth(measure=measure, baseline=old, candidate=None, change=None)
        new = math.fsum(after for _, after in pairs.values()) / len(pairs)
        rises = sorted((before - after, task) for task, (before, after) in pairs.items() if after > before)
        return Growth(
            measure=measure,
            baseline=old,
            candidate=new,
            change=new / old - 1 if old else None if new else 0.0,
            tasks={task: -fall for fall, task in rises[:5]},
        )

    def unmeasured(self, measure: Measure) -> tuple[int, int]:
        """How many of the candidate's trials did not report a measure, and how many should have."""
        tasks = (task for task in self.strata if getattr(self.baseline.tasks[task], measure) is not None)
        counts = [self.counts[task] for task in tasks]
        due = sum(each.active for each in counts)
        return due - sum(getattr(each, "seconds_n" if measure == "latency" else f"{measure}_n") for each in counts), due

    def comparison(
        self, run: Run, gate: Gate, failing: Mapping[str, Samples], phrasings: Mapping[str, Phrasings]
    ) -> Comparison:
        """Everything that a report shows of the two runs. `failing` and `phrasings` are the candidate's, by task."""
        old, new = self.baseline, self.candidate
        moves = sorted((_move(stratum), task) for task, stratum in self.strata.items())
        states = self.suspect_states()
        regressed = any(change.status == "regressed" for change in self.slices.values())
        suspects = [task for task, state in states.items() if state in UNSETTLED and not regressed]
        return Comparison(
            baseline=old.label,
            partial_baseline=old.partial,
            candidate=new.label,
            gate=gate,
            slices={name: self._with_detectable_drop(name, change) for name, change in self.slices.items()},
            broke=[self._broken(run, task, failing[task], phrasings.get(task, {})) for move, task in moves if move < 0],
            fixed=[TaskChange(task=task, **self.strata[task]._asdict()) for move, task in reversed(moves) if move > 0],
            suspects=suspects,
            settle_command=self.settle_command(run, suspects) if suspects and gate.status != "blocked" else None,
            confirmations=[self._confirmation(task, state) for task, state in states.items() if state != "untested"],
            added=[task for task in new.tasks if task not in old.tasks],
            removed=[task for task in old.tasks if task not in new.tasks],
            edited=self.edited,
            growth=[self.growth(measure) for measure in MEASURES],
            versions={
                key: (old.versions.get(key), new.versions.get(key))
                for key in sorted(old.versions.keys() | new.versions.keys())
                if old.versions.get(key) != new.versions.get(key)
            },
        )

    def _with_detectable_drop(self, name: str, change: SliceChange) -> SliceChange:
        if change.status != "inconclusive":
            return change
        strata = [self.strata[task] for task in self._members[name]]
        return replace(change, detectable_drop=detectable_drop(strata, REGRESSION_ALPHA / len(self._members)))

    def _confirmation(self, task: str, state: SuspectState) -> Confirmation:
        fresh = self.fresh[task]
        outcome = state if state in ("confirmed", "cleared") else "unsettled"
        return Confirmation(task=task, passes=fresh.passes, n=fresh.scored, outcome=outcome)

    def _broken(self, run: Run, task: str, failing: Samples, phrasings: Phrasings) -> TaskChange:
        """Sets a failed trial of the task against a trial of the same phrasing that passed in the baseline."""
        has_several = has_several_phrasings(run.tasks.get(task), [*phrasings, *failing])
        old = self.baseline.tasks[task]
        paths = old.passing_paths(one_phrasing=not has_several)
        shares = dict.fromkeys(failing, 0.0) | {n: 1 - hits / of for n, (hits, of) in phrasings.items() if n in failing}
        number = phrasing_to_compare(paths, shares)
        failed, passing = failing[number], paths.get(number)
        divergence = None if passing is None or failed.path is None else diverge(passing, failed.path)
        if failed.path is None:
            note = Text("its calls were not captured", "其工具调用未被完整记录")
        elif passing is None and old.path is not None:
            note = Text(
                "an older roadtest wrote the baseline, with the calls of only one phrasing; write it again",
                "该基线由旧版 roadtest 写入，只保存了一种问法的调用；请重新生成",
            )
        elif passing is None:
            note = Text("the baseline holds no passing trace of this phrasing", "基线中没有这种问法的通过轨迹")
        else:
            note = Text("it makes the same calls as the passing trial", "其调用与通过的试验相同")
        return TaskChange(
            task=task,
            **self.strata[task]._asdict(),
            trial=failed.trial,
            utterance=number if has_several else None,
            divergence=divergence,
            no_divergence=None if divergence else note,
        )


def _move(stratum: Stratum) -> float:
    """The change in a task's share of passes, or 0 if it is too small to call the task broken or fixed."""
    old, new = stratum.baseline_passes / stratum.baseline_n, stratum.candidate_passes / stratum.candidate_n
    return new - old if abs(new - old) >= 0.5 - 1e-9 or 1 in (old, new) else 0.0
