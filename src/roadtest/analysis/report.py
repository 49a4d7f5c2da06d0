"""Building a run's report from its trials, in one pass."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from roadtest.analysis.accumulator import RunAccumulator
from roadtest.analysis.advice import advise
from roadtest.analysis.baseline import Baseline
from roadtest.analysis.comparison import PairedRuns
from roadtest.analysis.counts import SCALE, Counts
from roadtest.analysis.diagnosis import FailurePatterns, conclusion, failure_groups
from roadtest.analysis.gate import NO_CALLS, UNCALIBRATED, RunEvidence, gate_run
from roadtest.analysis.metrics import measure, measure_all
from roadtest.analysis.results import AutoRepeats, FixLayer, Gate, Metric, ModelCallCounts, Report, TaskResult
from roadtest.analysis.slices import Slice, TrialGroup, natural_order
from roadtest.core.run import Run, TaskInfo
from roadtest.core.text import Text
from roadtest.core.trial import VERDICTS, Trial, Verdict
from roadtest.suite.spec.suite import Gates


@dataclass(frozen=True)
class Options:
    by: Sequence[str] = ()
    """Breakdowns to add: `turns`, `context`, `version`, or a metadata key."""
    others: Sequence[Baseline] = ()
    """Other runs of the suite, used to find tasks that no agent ever passes."""
    layers: Mapping[str, FixLayer] = field(default_factory=dict)
    """The fix layers that people chose, by trial id. They overrule the suggestion for that trial's group."""
    named_baseline: str | None = None
    """The run or file given to compare with, if it is not the baseline that the run was made against."""


class Analysis:
    """Takes each of a run's trials once, in any order, and can build the report or the gate at any point."""

    def __init__(
        self, run: Run, *, gates: Gates | None = None, baseline: Baseline | None = None, options: Options | None = None
    ) -> None:
        self._gates = Gates.model_validate(run.gates) if gates is None else gates
        self._baseline = baseline
        self._options = options or Options()
        self._accumulator = RunAccumulator(
            run, self._options.by, self._options.layers, baseline.run if baseline else None
        )

    def add(self, trial: Trial) -> None:
        self._accumulator.add(trial)

    def extend(self, trials: Iterable[Trial]) -> "Analysis":
        for trial in trials:
            self._accumulator.add(trial)
        return self

    def summary(self) -> Baseline:
        """Returns this run as a baseline."""
        return self._accumulator.summary(self._accumulator.whole())

    def confirmation_targets(self) -> dict[str, int]:
        """How many confirmation trials each suspect should have by now. Run the missing ones, then ask again.

        A run that is already blocked needs none, since they could not change the decision.
        """
        paired = self._paired_unless_blocked()
        return paired.confirmation_targets() if paired else {}

    def repeat_targets(self) -> dict[str, int]:
        """Under `--repeats auto`, how many repeats the tasks of each open slice should have by now."""
        paired = self._paired_unless_blocked()
        return paired.repeat_targets() if paired else {}

    def _paired_unless_blocked(self) -> PairedRuns | None:
        if self._baseline is None:
            return None
        evidence = self._evidence()
        return None if gate_run(evidence).status == "blocked" else evidence.paired

    def metric(self, name: str) -> Metric:
        """Computes one metric of the whole run."""
        return measure(self._accumulator.whole(), name, self._gates.score)

    def gate(self) -> Gate:
        """Decides the run without building the rest of its report."""
        return gate_run(self._evidence())

    def report(self, run: Run | None = None) -> Report:
        """Builds the report. Pass `run` if the run's record has changed since, as when it has ended."""
        accumulator = self._accumulator
        accumulator.run = run = run or accumulator.run
        evidence = self._evidence()
        whole, paired = evidence.whole, evidence.paired
        gate = gate_run(evidence)
        metrics = self._metrics(whole)
        runs = [paired.candidate, paired.baseline] if paired else [accumulator.summary(whole)]
        patterns = FailurePatterns(accumulator, [*runs, *self._options.others])
        failures = failure_groups(patterns)
        calls = ModelCallCounts(live=accumulator.live_calls, replayed=accumulator.replayed_calls)
        return Report(
            run=run,
            planned=evidence.planned,
            scored=whole.total.scored,
            verdicts=_verdicts(whole.total),
            metrics=metrics,
            slices=self._slices(whole, ((tag, group) for group in whole.groups for tag in group.tags)),
            breakdowns={
                key: self._slices(whole, ((group.slice_names[index], group) for group in whole.groups))
                for index, key in enumerate(self._options.by)
            },
            tasks={
                task: _task_result(run.tasks.get(task), each.tags, whole.tasks.get(task) or Counts())
                for task, each in runs[0].tasks.items()
            },
            gate=gate,
            failures=failures,
            flaky=patterns.flaky,
            advice=advise(patterns, metrics),
            conclusion=conclusion(gate, failures, whole.total.passes, whole.total.scored),
            lost_attempts=accumulator.lost_attempts,
            warnings=[*run.warnings, *_warnings(evidence)],
            agent_usage=accumulator.agent.usage,
            judge_usage=accumulator.judge.usage,
            user_usage=accumulator.user.usage,
            model_calls=calls if run.kind == "run" else None,
            replayed_usd=accumulator.replayed_cost / SCALE,
            auto_repeats=_auto_repeats(evidence, gate),
            comparison=paired.comparison(run, gate, accumulator.failing, accumulator.phrasings) if paired else None,
        )

    def _evidence(self) -> RunEvidence:
        accumulator = self._accumulator
        whole, paired = accumulator.whole(), None
        if self._baseline:
            weights = {task: info.weight for task, info in accumulator.run.tasks.items()}
            candidate, named = accumulator.summary(whole), self._options.named_baseline
            paired = PairedRuns(
                self._baseline.with_ids_of(candidate.tasks),
                candidate,
                whole.tasks,
                weights,
                accumulator.fresh,
                named,
                accumulator.outcomes,
                accumulator.run.max_repeats,
                self._gates.margin,
            )
        return RunEvidence(accumulator, self._gates, whole, paired)

    def _metrics(self, data: Slice) -> dict[str, Metric]:
        return measure_all(data, self._gates.score, [threshold.metric for threshold in self._gates.thresholds])

    def _slices(self, whole: Slice, members: Iterable[tuple[str, TrialGroup]]) -> dict[str, dict[str, Metric]]:
        groups: defaultdict[str, list[TrialGroup]] = defaultdict(list)
        for name, group in members:
            groups[name].append(group)
        return {name: self._metrics(whole.part(groups[name])) for name in sorted(groups, key=natural_order)}


def build_report(
    run: Run,
    trials: Iterable[Trial],
    *,
    gates: Gates | None = None,
    baseline: Baseline | None = None,
    options: Options | None = None,
) -> Report:
    """Builds the report of these trials, by the gates stored with the run unless `gates` is given."""
    return Analysis(run, gates=gates, baseline=baseline, options=options).extend(trials).report()


def build_baseline(run: Run, trials: Iterable[Trial]) -> Baseline:
    return Analysis(run, gates=Gates()).extend(trials).summary()


def _auto_repeats(evidence: RunEvidence, gate: Gate) -> AutoRepeats | None:
    """Says how many trials `--repeats auto` spent, and why it stopped."""
    accumulator, limit = evidence.accumulator, evidence.run.max_repeats
    if limit is None:
        return None
    trials = sum(not each.waiting for outcomes in accumulator.outcomes.values() for each in outcomes)
    trials += sum(each.trials for each in accumulator.fresh.values())
    states = {each.state for each in evidence.paired.progress.values()} if evidence.paired else set()
    if evidence.paired is None:
        why = Text("there is no baseline to adapt to", "没有可供对照的基线")
    elif gate.status == "blocked":
        why = Text("the run is blocked, and more trials could not change that", "运行已被阻止，更多试验不会改变结论")
    elif not states or states & {"open", "doubtful", "lost"}:
        why = Text("it could not settle every slice", "未能判定所有分组")
    elif "at_limit" in states:
        why = Text(f"a slice reached {limit} repeats with no regression", f"有分组达到 {limit} 次重复，仍未发现退步")
    else:
        why = Text("a regression had become unlikely in every slice", "所有分组都已不太可能存在退步")
    return AutoRepeats(trials=trials, tasks=len(evidence.whole.tasks), stopped_because=why)


def _verdicts(counts: Counts) -> dict[Verdict, int]:
    return {verdict: getattr(counts, "passes" if verdict == "pass" else verdict) for verdict in VERDICTS}


def _task_result(info: TaskInfo | None, tags: list[str], counts: Counts) -> TaskResult:
    return TaskResult(
        intent=info.intent if info else None,
        tags=tags,
        tier=info.tier if info else "full",
        weight=info.weight if info else 1.0,
        must_pass=info.must_pass if info else None,
        planned=info.planned if info else None,
        trials=counts.trials,
        scored=counts.scored,
        passes=counts.passes,
        verdicts={verdict: n for verdict, n in _verdicts(counts).items() if n},
        safety_events=counts.safety_events,
    )


def _warnings(evidence: RunEvidence) -> Iterator[Text]:
    total = evidence.whole.total
    if evidence.saw_no_calls:
        yield NO_CALLS
    if evidence.run.judge_calibrated is False:
        yield evidence.run.judge_doubt or UNCALIBRATED
    if total.ungraded and total.scored:
        yield Text(
            f"{total.ungraded} of {total.trials} traces have no task or outcome, so the pass rate leaves them out",
            f"{total.trials} 条轨迹中有 {total.ungraded} 条没有任务或结果记录，未计入通过率",
        )
    for known, en, zh in ((total.cost_n, "cost", "费用"), (total.tokens_n, "tokens", "token 用量")):
        if 0 < known < total.active and total.passes:
            yield Text(
                f"{total.active - known} of {total.active} trials did not report {en}, so {en}_per_success is unknown",
                f"{total.active} 次试验中有 {total.active - known} 次未报告{zh}，无法得出 {en}_per_success",
            )
