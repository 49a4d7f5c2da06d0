"""A run's labels, set beside its automatic verdicts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

from roadtest.core.text import Text
from roadtest.core.trial import Trial
from roadtest.grading.judge.opinions import judge_says, rules_say
from roadtest.production.review.agreement import Item
from roadtest.production.review.calibration import Sample, Subject
from roadtest.production.review.queue import Queue
from roadtest.store.labels import Label

Regrade = Callable[[Sequence[Trial]], Sequence[Trial]]


def consensus(labels: Sequence[bool | None]) -> bool | None:
    """The majority of those who were sure. An even split is a fail, so that doubt never hides a false pass."""
    sure = [label for label in labels if label is not None]
    return sum(sure) * 2 > len(sure) if sure else None


def run_sample(queue: Queue, subject: Subject, regrade: Regrade | None = None) -> Sample:
    """With `regrade`, the verdicts are made anew, and the stored ones become the earlier ones."""
    by_trial: defaultdict[str, list[Label]] = defaultdict(list)
    for label in queue.labels.all():
        by_trial[label.trial].append(label)
    counted, notes = _random_sample(queue, by_trial)
    items, ids = [], iter(by_trial)
    while batch := list(islice(ids, 200)):
        stored = [each.trial for _, each in sorted(queue.store.existing(queue.run, batch).items())]
        for old, trial in zip(stored, regrade(stored) if regrade else stored, strict=True):
            labels = by_trial[trial.id]
            item = Item(
                id=trial.id,
                human=consensus([None if each.verdict == "unsure" else each.verdict == "pass" for each in labels]),
                automatic=_says(trial, subject),
                earlier=_says(old, subject) if regrade else None,
                counts=trial.id in counted,
                task=trial.task,
                length=sum(map(len, trial.trace.answers or [trial.trace.output or ""])),
                reason=_reason(trial, subject),
                note="; ".join(each.note for each in labels if each.note),
            )
            items.append(item)
    run = queue.run
    judge = None if subject == "rules" else run.versions.get("judge")
    notes += _about_reviewers([by_trial[id] for id in counted])
    return Sample(run.name or run.id, items, subject, judge, notes=notes)


def _random_sample(queue: Queue, by_trial: Mapping[str, list[Label]]) -> tuple[set[str], list[Text]]:
    """The labelled trials that nobody chose: all of a run, all of its random part, or those that the queue served."""
    parts = queue.parts(by_trial.keys())
    if len(parts) == queue.trials:
        return set(parts), []
    drawn = {id for id, part in parts.items() if part == "random"}
    served = {id for id in parts if any(label.part == "random" for label in by_trial[id])}
    if len(drawn) == queue.random_size:
        return drawn | served, []
    done, size = len(drawn & served), queue.random_size
    notes = [
        Text(f"the random part is unfinished: {done} of {size} reviewed", f"随机部分尚未完成：已复核 {done}/{size}")
    ]
    if n := queue.passed_over():
        en = f"skipped in the random part: {n}; if those are the hard ones, agreement is overstated"
        notes.append(Text(en, f"随机部分有 {n} 项被跳过；如果它们恰是难以判断的，一致率会偏高"))
    return served, notes


def _about_reviewers(trials: Sequence[Sequence[Label]]) -> Iterator[Text]:
    if n := sum(any(each.verdict != each.first_verdict for each in labels) for labels in trials):
        en = f"changed after the reviewer's first answer, and so perhaps not blind: {n}"
        yield Text(en, f"{n} 条标注在首次作答后被修改，可能不再是盲评")
    if n := sum({each.verdict for each in labels} >= {"pass", "fail"} for labels in trials):
        en = f"reviewers disagree with each other on {n}; the majority stands, and an even split is a fail"
        yield Text(en, f"{n} 项复核人之间意见不一；按多数计，票数相同时算作不通过")


def _says(trial: Trial, subject: Subject) -> bool | None:
    """A person labels the whole trial. Where a program failed it, that label says nothing about the judge."""
    if subject == "verdict":
        return trial.verdict == "pass" if trial.scored else None
    if subject == "rules":
        return rules_say(trial)
    return None if rules_say(trial) is False else judge_says(trial)


def _reason(trial: Trial, subject: Subject) -> str:
    if subject == "judge":
        asked = [check for check in trial.checks if check.judged]
        return "; ".join(each.reason for each in [each for each in asked if not each.held] or asked if each.reason)
    return next((each.message for each in trial.findings if subject == "verdict" or each.check != "judge"), "")
