"""Grouping failed trials by their main finding, with a few examples and the counts that point to a fix."""

from collections import Counter
from dataclasses import dataclass, field

from roadtest.analysis.counts import Counts
from roadtest.analysis.results import Example, FixLayer
from roadtest.core.text import Text, verbatim
from roadtest.core.trial import Finding, Safety, Trial, Verdict

_EXAMPLES = 3
_EXPLAINS_VERDICT: dict[Verdict, tuple[str, ...]] = {
    "fail_budget": ("budget",),
    "fail_tool": ("crash", "tool_error"),
    "fail_result": ("crash",),
    "error_infra": ("outage", "user"),
}
"""The findings that explain a verdict better than the failed checks that follow from them."""
_SECTIONS = ("success_criteria", "rules", "trial", "quality", "milestones")


@dataclass(slots=True)
class FailureCounts:
    """The trials that failed for one cause."""

    cause: Text
    check: str
    safety: Safety | None
    lost: bool
    size: int = 0
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    tasks: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Example] = field(default_factory=dict)
    chosen: Counter[FixLayer] = field(default_factory=Counter)
    """The layers that people chose for its trials."""
    unanswered: int = 0
    looping: int = 0
    invalid_arguments: int = 0
    wrong_arguments: int = 0
    """Trials that chose the right tools, and gave one the wrong arguments."""
    wrong_tools: int = 0

    def offer(self, trial: Trial, finding: Finding) -> None:
        """Keeps the trial as an example if it is the first of one of the first few tasks."""
        key = trial.id if trial.task is None else trial.task
        if held := self.examples.get(key):
            if (held.utterance, held.repeat, held.trial) < (trial.utterance, trial.repeat, trial.id):
                return
        elif len(self.examples) == _EXAMPLES:
            if key > (last := max(self.examples)):
                return
            del self.examples[last]
        self.examples[key] = Example(
            trial=trial.id,
            task=trial.task,
            utterance=trial.utterance,
            repeat=trial.repeat,
            message=finding.text,
            call=finding.call,
            diff=finding.diff,
        )


class Failures:
    def __init__(self) -> None:
        self.groups: dict[tuple[Text, str, Safety | None, bool], FailureCounts] = {}

    def add(self, trial: Trial, counts: Counts, chosen: FixLayer | None) -> None:
        finding = main_finding(trial)
        cause = finding.cause or verbatim(finding.name or finding.check)
        key = (cause, finding.check, finding.safety, trial.verdict == "error_infra" and not finding.safety)
        if (group := self.groups.get(key)) is None:
            group = self.groups[key] = FailureCounts(*key)
        group.size += 1
        group.verdicts[trial.verdict] += 1
        if trial.task is not None:
            group.tasks[trial.task] += 1
        if chosen:
            group.chosen[chosen] += 1
        group.offer(trial, finding)
        labels = {call.label for call in trial.trace.calls}
        group.unanswered += trial.trace.unanswered is not None
        group.looping += counts.loops > 0
        group.invalid_arguments += counts.invalid_arguments > 0
        group.wrong_tools += "wrong_tool" in labels
        group.wrong_arguments += "wrong_tool" not in labels and not labels.isdisjoint(("wrong_args", "missing_info"))


def main_finding(trial: Trial) -> Finding:
    """The finding that best explains why a trial failed or was lost."""
    explaining = _EXPLAINS_VERDICT.get(trial.verdict, ())
    lost = trial.verdict == "error_infra"

    def rank(finding: Finding) -> tuple[int, ...]:
        return (
            finding.safety is None,
            finding.attempt is not None,
            explaining.index(finding.check) if finding.check in explaining else len(explaining),
            finding.section in ("quality", "milestones"),
            finding.unevaluated != lost,
            _SECTIONS.index(finding.section),
        )

    if trial.findings:
        return min(trial.findings, key=rank)
    return Finding(check="outcome", message=trial.verdict, cause=verbatim(trial.verdict))
