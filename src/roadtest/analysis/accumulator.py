"""Accumulating a run's trials one at a time, in memory that grows with its tasks and not with its trials."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from roadtest.analysis.adaptive import TrialOutcome, outcome_of
from roadtest.analysis.baseline import Baseline, BaselineTask, has_several_phrasings, mean_of
from roadtest.analysis.counts import SCALE, Counts, count, scaled
from roadtest.analysis.divergence import Samples, SampleTrial, call_path
from roadtest.analysis.failures import Failures
from roadtest.analysis.names import SeenNames
from roadtest.analysis.results import FixLayer
from roadtest.analysis.slices import Phrasings, Slice, TrialGroup, largest_prompt, slice_name
from roadtest.analysis.suspects import FreshTrials
from roadtest.core.run import Run, Tier
from roadtest.core.text import Text, verbatim
from roadtest.core.trace import ModelCalls, ModelStep, ToolStep, Trace, Usage
from roadtest.core.trial import Trial


@dataclass(slots=True)
class UsageTotal:
    """The sum of all reported tokens and cost. A part that nothing reported stays None."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cost: int | None = None

    def add(self, usage: Usage) -> None:
        if usage.input_tokens is not None:
            self.input_tokens = (self.input_tokens or 0) + usage.input_tokens
        if usage.output_tokens is not None:
            self.output_tokens = (self.output_tokens or 0) + usage.output_tokens
        if usage.total_tokens is not None:
            self.total_tokens = (self.total_tokens or 0) + usage.total_tokens
        elif usage.input_tokens is not None and usage.output_tokens is not None:
            self.total_tokens = (self.total_tokens or 0) + usage.input_tokens + usage.output_tokens
        if (cost := scaled(usage.cost_usd)) is not None:
            self.cost = (self.cost or 0) + cost

    @property
    def usage(self) -> Usage | None:
        if self == UsageTotal():
            return None
        return Usage(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            total_tokens=self.total_tokens,
            cost_usd=None if self.cost is None else self.cost / SCALE,
        )


@dataclass(slots=True)
class Correlation:
    """Running sums from which Pearson's correlation of two measures is computed."""

    n: int = 0
    x: int = 0
    y: int = 0
    xx: int = 0
    yy: int = 0
    xy: int = 0

    def add(self, x: int, y: int) -> None:
        self.n += 1
        self.x += x
        self.y += y
        self.xx += x * x
        self.yy += y * y
        self.xy += x * y

    @property
    def value(self) -> float | None:
        """Pearson's r; None if either side never varied."""
        spread = (self.n * self.xx - self.x**2) * (self.n * self.yy - self.y**2)
        return (self.n * self.xy - self.x * self.y) / math.isqrt(spread) if spread else None


@dataclass
class RunAccumulator:
    """Keeps what reports and gates need from a run's trials: counts, sample paths, failure groups and usage."""

    run: Run
    by: Sequence[str] = ()
    layers: Mapping[str, FixLayer] = field(default_factory=dict)
    baseline_run: str | None = None

    def __post_init__(self) -> None:
        self.groups: dict[tuple[frozenset[str], Tier, tuple[str, ...]], TrialGroup] = {}
        self.phrasings: defaultdict[str, Phrasings] = defaultdict(dict)
        self.passing: defaultdict[str, Samples] = defaultdict(dict)
        self.failing: defaultdict[str, Samples] = defaultdict(dict)
        self.fresh: dict[str, FreshTrials] = {}
        """The counts of each task's confirmation trials."""
        self.outcomes: defaultdict[str, list[TrialOutcome]] = defaultdict(list)
        """Each task's trials one by one, confirmation trials aside. Kept only under `--repeats auto` or a replay."""
        self.unevaluated: dict[str, Text] = {}
        """Why checks could not be evaluated: one reason for each kind of check."""
        self.names = SeenNames(self.run.rule_names)
        self.unanswered: dict[str, str] = {}
        """For each task with a failed trial that ended on one, a question that no scripted reply matched."""
        self.unsent_replies: dict[str, list[str]] = {}
        """For each task, the scripted replies that none of its scored trials sent."""
        self.failures = Failures()
        self.agent, self.judge, self.user = UsageTotal(), UsageTotal(), UsageTotal()
        self.lost_attempts = 0
        self.live_calls = self.replayed_calls = self.replayed_cost = 0
        self.not_replayed: dict[str, Text] = {}
        """Why each planned trial that was stopped before a live call needed one, by id."""
        self.prompt_and_time = Correlation()
        self.models: set[str] = set()

    def add(self, trial: Trial) -> None:
        trace = trial.trace
        calls = trace.calls
        models = [step for step in trace.steps if type(step) is ModelStep]
        counts = count(trial, calls, models)
        group = self._group(trial)
        group.add(trial.task, counts)
        self._add_spending(trial)
        if trace.needs_live_call and not trial.confirmation and counts.lost:
            self.not_replayed[trial.id] = trace.error_text or verbatim("")
        self.names.add(calls)
        self.names.add_offered(trial.trace.offered_tools or ())
        if counts.unevaluated_trials:
            for finding in trial.findings:
                if finding.unevaluated:
                    known = self.unevaluated.get(finding.check, finding.text)
                    self.unevaluated[finding.check] = min(known, finding.text, key=str)
        if counts.safety_events or (counts.trials and not (counts.passes or counts.ungraded)):
            self.failures.add(trial, counts, self.layers.get(trial.id))
        if counts.active:
            group.measure(trace, calls, models)
            if models:
                self._add_models(models, trace.seconds)
        if trial.task is not None:
            self._add_to_task(trial.task, trial, counts, calls)

    def _group(self, trial: Trial) -> TrialGroup:
        info = None if trial.task is None else self.run.tasks.get(trial.task)
        tags = frozenset(trial.tags + info.tags if info else trial.tags)
        slice_names = tuple(slice_name(trial, key) for key in self.by) if self.by else ()
        key = (tags, info.tier if info else "full", slice_names)
        if (group := self.groups.get(key)) is None:
            group = self.groups[key] = TrialGroup(*key)
        return group

    def _add_spending(self, trial: Trial) -> None:
        self.lost_attempts += len(trial.attempts)
        for trace in (trial.trace, *(attempt.trace for attempt in trial.attempts)) if trial.attempts else [trial.trace]:
            self.agent.add(trace.usage)
            self._add_model_calls(trace)
            if trace.user_usage:
                self.user.add(trace.user_usage)
        if trial.judge_usage:
            self.judge.add(trial.judge_usage)

    def _add_model_calls(self, trace: Trace) -> None:
        """Calls that did not pass through roadtest, which only the agent's steps show, were live."""
        calls = trace.model_calls or ModelCalls()
        steps = sum(type(step) is ModelStep and not step.injected for step in trace.steps)
        self.live_calls += max(calls.live, steps - calls.replayed)
        if calls.replayed:
            self.replayed_calls += calls.replayed
            self.replayed_cost += scaled(calls.replayed_usd) or 0

    def _add_models(self, models: list[ModelStep], seconds: float | None) -> None:
        self.models.update(step.model for step in models if step.model)
        if (prompt := largest_prompt(models)) is not None and (time := scaled(seconds)) is not None:
            self.prompt_and_time.add(prompt, time)

    def _add_to_task(self, task: str, trial: Trial, counts: Counts, calls: list[ToolStep]) -> None:
        is_extra = trial.confirmation and trial.repeat < (self.run.max_repeats or 0)
        if (is_extra or not trial.confirmation) and (self.run.max_repeats or self.run.replay):
            self.outcomes[task].append(outcome_of(trial, self.baseline_run))
        if is_extra and trial.failed:
            self._keep_sample(self.failing[task], trial, calls)
        if trial.confirmation and not is_extra:
            trials, scored, passes = self.fresh.get(task, FreshTrials())
            self.fresh[task] = FreshTrials(trials + 1, scored + trial.scored, passes + (trial.verdict == "pass"))
        if not counts.scored:
            return
        phrasing = self.phrasings[task].setdefault(trial.utterance, [0, 0])
        phrasing[0] += counts.passes
        phrasing[1] += 1
        self._keep_sample((self.passing if counts.passes else self.failing)[task], trial, calls)
        unsent = trial.trace.unsent_replies
        self.unsent_replies[task] = [reply for reply in self.unsent_replies.get(task, unsent) if reply in unsent]
        if not counts.passes and (question := trial.trace.unanswered) is not None:
            self.unanswered[task] = min(question, self.unanswered.get(task, question))

    def _keep_sample(self, samples: Samples, trial: Trial, calls: list[ToolStep]) -> None:
        rank = (not trial.trace.calls_known, trial.repeat, trial.id)
        if trial.utterance not in samples or rank < samples[trial.utterance].rank:
            samples[trial.utterance] = SampleTrial(rank, call_path(calls) if trial.trace.calls_known else None)

    def whole(self) -> Slice:
        """Returns all the trials so far as one slice."""
        return Slice(list(self.groups.values()), self.run.tasks, self.phrasings)

    def task_tags(self) -> dict[str, list[str]]:
        """Every task that was planned or seen, with the tags that any of its trials has."""
        tags = {task: set(info.tags) for task, info in self.run.tasks.items() if info.planned}
        for group in self.groups.values():
            for task in group.rows:
                if task is not None:
                    tags.setdefault(task, set()).update(group.tags)
        return {task: sorted(tags[task]) for task in sorted(tags)}

    def summary(self, whole: Slice) -> Baseline:
        """Returns the run's results by task, in the form of a baseline."""
        run, tasks = self.run, {}
        for task, tags in self.task_tags().items():
            counts = whole.tasks.get(task) or Counts()
            info = run.tasks.get(task)
            samples = sorted(self.passing.get(task, {}).items())
            paths = {number: each.path for number, each in samples if each.path is not None}
            has_several = has_several_phrasings(info, self.phrasings.get(task, ()))
            tasks[task] = BaselineTask(
                digest=info.digest if info else None,
                core_digest=info.core_digest if info else None,
                tags=tags,
                tier=info.tier if info else None,
                passes=counts.passes,
                scored=counts.scored,
                steps=mean_of(counts, "steps"),
                latency=mean_of(counts, "seconds"),
                tokens=mean_of(counts, "tokens"),
                cost=mean_of(counts, "cost"),
                path=None if has_several else paths.get(0),
                paths=paths if has_several else {},
            )
        versions = dict(sorted(run.versions.items()))
        return Baseline(
            schema_version=1,
            run=run.id,
            name=run.name,
            agent=run.agent,
            partial=run.is_partial,
            versions=versions,
            tasks=tasks,
        )
