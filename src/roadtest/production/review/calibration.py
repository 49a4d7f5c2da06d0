"""A calibration: the figures, whether they earn trust, and where people and the grader part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from roadtest.analysis.results import SCHEMA_VERSION, UNKNOWN, Metric, public
from roadtest.core.text import Text
from roadtest.production.review.agreement import Item, agreement, kappa, length_bias, rate
from roadtest.release.calibration_records import shortfalls
from roadtest.suite.spec.models import Trust

Subject = Literal["judge", "rules", "verdict"]
"""What is held against people's labels: the judge's checks, the programmed ones, or the trial's whole verdict."""


@dataclass(frozen=True, slots=True)
class Sample:
    """Labelled items, from a run or a sheet."""

    source: str
    items: Sequence[Item]
    subject: Subject = "judge"
    judge: str | None = None
    """The version of the judge that gave the verdicts, if that is known."""
    words: tuple[str, str] = ("fail", "pass")
    """What to call False and True."""
    positive: str | None = "pass"
    """None if nothing says which of the two labels is a pass."""
    first: bool | None = None
    """Which label means the first of two, if the labels are positions."""
    notes: Sequence[Text] = ()


class Disagreement(Struct, frozen=True, kw_only=True):
    item: str
    human: str
    automatic: str
    false_pass: bool | None
    counted: bool
    """Whether it is among the labels that the figures rest on."""
    reason: str
    note: str


class Calibration(Struct, frozen=True, kw_only=True):
    source: str
    subject: Subject
    judge: str | None
    positive: str | None
    n: int
    """The labels that the figures rest on."""
    unanswered: int
    """Labels that would count, had the grader given a verdict."""
    figures: dict[str, Metric]
    """`agreement`, `kappa`, `precision`, `recall`, `false_pass_rate`, and the figures of bias."""
    trusted: bool
    reasons: list[Text]
    """Why it is not trusted."""
    disagreements: list[Disagreement]
    """False passes first."""
    regressions: list[str]
    """After running the judge again: the items that it used to get right, and now does not."""
    fixes: list[str]
    warnings: list[Text]

    @property
    def exit_code(self) -> int:
        return 0 if self.trusted else 1

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        shown = public(self)
        del shown["figures"]
        values = {name: each.value for name, each in self.figures.items()}
        known = {name: each for name, each in self.figures.items() if each.value is not None}
        intervals = {name: {"low": each.low, "high": each.high, "n": each.n} for name, each in known.items()}
        return {"schema_version": SCHEMA_VERSION, "n": self.n, **values, "intervals": intervals, **shown}

    def __repr__(self) -> str:
        return f"<Calibration of {self.source}: {'' if self.trusted else 'not '}trusted on {self.n} labels>"


def calibration(sample: Sample, bar: Trust) -> Calibration:
    labelled = [item for item in sample.items if item.human is not None]
    due = [item for item in labelled if item.counts]
    items = [item for item in due if item.automatic is not None]
    figures = _figures(sample, items)
    reasons = shortfalls(len(items), figures["agreement"].value, figures["kappa"].value, bar)
    wrong = [item for item in labelled if item.automatic not in (None, item.human)]
    moved = [item for item in labelled if item.earlier not in (None, item.automatic)]
    return Calibration(
        source=sample.source,
        subject=sample.subject,
        judge=sample.judge,
        positive=sample.positive,
        n=len(items),
        unanswered=len(due) - len(items),
        figures=figures,
        trusted=not reasons,
        reasons=reasons,
        disagreements=[_disagreement(sample, item) for item in sorted(wrong, key=lambda item: not item.automatic)],
        regressions=[item.id for item in moved if item.earlier == item.human],
        fixes=[item.id for item in moved if item.automatic == item.human],
        warnings=[*sample.notes, *_warnings(sample, len(due) - len(items), figures)],
    )


def _figures(sample: Sample, items: Sequence[Item]) -> dict[str, Metric]:
    signed = items if sample.positive is not None else []
    twice = [item for item in sample.items if item.counts and None not in (item.automatic, item.swapped)]
    firsts = [
        (item.id, chose) for item in twice for chose in (item.automatic == sample.first, item.swapped != sample.first)
    ]
    return {
        "agreement": agreement(items),
        "kappa": kappa(items),
        "precision": rate((item.task, bool(item.human)) for item in signed if item.automatic),
        "recall": rate((item.task, bool(item.automatic)) for item in signed if item.human),
        "false_pass_rate": rate((item.task, bool(item.automatic)) for item in signed if not item.human),
        "order_consistency": rate((item.task, item.automatic == item.swapped) for item in twice),
        "first_position_rate": UNKNOWN if sample.first is None else rate(firsts),
        "length_bias": length_bias(signed),
    }


def _disagreement(sample: Sample, item: Item) -> Disagreement:
    return Disagreement(
        item=item.id,
        human=sample.words[bool(item.human)],
        automatic=sample.words[bool(item.automatic)],
        false_pass=None if sample.positive is None else item.automatic,
        counted=item.counts,
        reason=item.reason,
        note=item.note,
    )


def _warnings(sample: Sample, unanswered: int, figures: dict[str, Metric]) -> Iterator[Text]:
    if n := sum(item.human is None for item in sample.items):
        yield Text(f"left out, as people were unsure or gave no label: {n}", f"{n} 项人工未标注或不确定，未计入")
    if unanswered:
        en = f"left out, as there is no automatic verdict to compare: {unanswered}"
        yield Text(en, f"{unanswered} 项没有可供比较的自动判定，未计入")
    if n := sum(not item.counts and item.human is not None for item in sample.items):
        en = f"in no figure, as they were not drawn at random: {n}; their disagreements are still listed"
        yield Text(en, f"{n} 条标注不是随机抽取的，不计入任何指标，但仍会列出其中的分歧")
    if sample.positive is None:
        one, other = sample.words
        yield Text(
            f"nothing says whether {one!r} or {other!r} is a pass, so precision, recall and false passes are unknown; "
            "name it with --positive",
            f"无法得知 {one!r} 和 {other!r} 哪个表示通过，因此没有精确率、召回率和误放率；请用 --positive 指定",
        )
    if (lean := figures["length_bias"]).low is not None and not lean.low <= 0 <= (lean.high or 0):
        en, zh = ("longer", "较长") if lean.low > 0 else ("shorter", "较短")
        yield Text(f"{en} answers are passed more readily than people pass them", f"与人相比，自动判定更偏向{zh}的回答")
    if (lean := figures["first_position_rate"]).low is not None and not lean.low <= 0.5 <= (lean.high or 0):
        en, zh = ("first", "靠前") if lean.low > 0.5 else ("second", "靠后")
        yield Text(f"the judge favours whichever is shown {en}", f"评审模型偏向位置{zh}的一项")
