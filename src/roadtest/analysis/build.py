"""From trials to a report, in one pass."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from roadtest.analysis.advice import advise
from roadtest.analysis.baseline import Baseline
from roadtest.analysis.breakdowns import natural_order
from roadtest.analysis.comparison import PairedRuns
from roadtest.analysis.counts import Counts
from roadtest.analysis.diagnosis import Patterns, conclusion, failure_groups
from roadtest.analysis.gate import NO_CALLS, UNCALIBRATED, RunEvidence, gate_run
from roadtest.analysis.ledger import Ledger
from roadtest.analysis.registry import measure, measure_all
from roadtest.analysis.results import FixLayer, Gate, Metric, Report, TaskResult
from roadtest.analysis.tally import Cell, Slice
from roadtest.core.run import Run, TaskInfo
from roadtest.core.text import Text
from roadtest.core.trial import VERDICTS, Trial, Verdict
from roadtest.spec.gates import Gates


@dataclass(frozen=True)
class Options:
    by: Sequence[str] = ()
    """Breakdowns to add: `turns`, `context`, `version`, or a metadata key."""
    others: Sequence[Baseline] = ()
    """Other runs, to tell a task that no agent ever passes."""
    layers: Mapping[str, FixLayer] = field(default_factory=dict)
    """The fix layers that people chose, by trial id. They overrule the suggestion for that trial's group."""
    named_baseline: str | None = None
    """The run or file given to compare with, if it is not the baseline that the run was made against."""


class Analysis:
    """Takes each of a run's trials once, in any order, and can report at any point."""

    def __init__(
        self, run: Run, *, gates: Gates | None = None, baseline: Baseline | None = None, options: Options | None = None
    ) -> None:
        self._gates = Gates.model_validate(run.gates) if gates is None else gates
        self._baseline = baseline
        self._options = options or Options()
        self._ledger = Ledger(run, self._options.by, self._options.layers)

    def add(self, trial: Trial) -> None:
        self._ledger.add(trial)

    def extend(self, trials: Iterable[Trial]) -> "Analysis":
        for trial in trials:
            self._ledger.add(trial)
        return self

    def summary(self) -> Baseline:
        """This run as a baseline."""
        return self._ledger.summary(self._ledger.whole())

    def confirmation_targets(self) -> dict[str, int]:
        """How many confirmation trials each suspect should have by now. Run the missing ones, then ask again.

        A run that is already blocked needs none, since they could not change the decision.
        """
        if self._baseline is None:
            return {}
        evidence = self._evidence()
        if evidence.paired is None or gate_run(evidence).status == "blocked":
            return {}
        return evidence.paired.confirmation_targets()

    def metric(self, name: str) -> Metric:
        """One metric of the whole run, without the cost of the rest."""
        return measure(self._ledger.whole(), name, self._gates.score)

    def gate(self) -> Gate:
        """The report's gate, without the cost of the rest."""
        return gate_run(self._evidence())

    def report(self, run: Run | None = None) -> Report:
        """`run` is the same run in a later state, as when it has ended."""
        ledger = self._ledger
        ledger.run = run = run or ledger.run
        evidence = self._evidence()
        whole, paired = evidence.whole, evidence.paired
        gate = gate_run(evidence)
        metrics = self._metrics(whole)
        runs = [paired.candidate, paired.baseline] if paired else [ledger.summary(whole)]
        patterns = Patterns(ledger, [*runs, *self._options.others])
        failures = failure_groups(patterns)
        return Report(
            run=run,
            planned=evidence.planned,
            scored=whole.total.scored,
            verdicts=_verdicts(whole.total),
            metrics=metrics,
            slices=self._slices(whole, ((tag, cell) for cell in whole.cells for tag in cell.tags)),
            breakdowns={
                key: self._slices(whole, ((cell.places[index], cell) for cell in whole.cells))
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
            lost_attempts=ledger.lost_attempts,
            warnings=[*run.warnings, *_warnings(evidence)],
            agent_usage=ledger.agent.usage,
            judge_usage=ledger.judge.usage,
            user_usage=ledger.user.usage,
            comparison=paired.comparison(run, gate, ledger.failing) if paired else None,
        )

    def _evidence(self) -> RunEvidence:
        ledger = self._ledger
        whole, paired = ledger.whole(), None
        if self._baseline:
            weights = {task: info.weight for task, info in ledger.run.tasks.items()}
            paired = PairedRuns(
                self._baseline, ledger.summary(whole), weights, ledger.fresh, self._options.named_baseline
            )
        return RunEvidence(ledger, self._gates, whole, paired)

    def _metrics(self, data: Slice) -> dict[str, Metric]:
        return measure_all(data, self._gates.score, [threshold.metric for threshold in self._gates.thresholds])

    def _slices(self, whole: Slice, members: Iterable[tuple[str, Cell]]) -> dict[str, dict[str, Metric]]:
        cells: defaultdict[str, list[Cell]] = defaultdict(list)
        for name, cell in members:
            cells[name].append(cell)
        return {name: self._metrics(whole.part(cells[name])) for name in sorted(cells, key=natural_order)}


def build_report(
    run: Run,
    trials: Iterable[Trial],
    *,
    gates: Gates | None = None,
    baseline: Baseline | None = None,
    options: Options | None = None,
) -> Report:
    """`gates` are by default those stored with the run."""
    return Analysis(run, gates=gates, baseline=baseline, options=options).extend(trials).report()


def build_baseline(run: Run, trials: Iterable[Trial]) -> Baseline:
    return Analysis(run, gates=Gates()).extend(trials).summary()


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
        yield UNCALIBRATED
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
