"""Measures how well automatic verdicts agree with people's labels, and decides whether to trust them."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Final, Literal

from msgspec import Struct

from roadtest.analysis.estimates import SingleUnits, Z, clustered, percentile, wilson
from roadtest.analysis.results import SCHEMA_VERSION, UNKNOWN, Metric, public
from roadtest.core.text import Text
from roadtest.production.review.people import PeopleAgreement
from roadtest.release.calibration_records import shortfalls
from roadtest.release.measurements import CELLS, cohens_kappa
from roadtest.suite.spec.models import Trust

_DRAWS: Final = 4000
_MIN_LABELS_FOR_BIAS: Final = 5
_NO_REASON: Final = Text("", "")


@dataclass(frozen=True, slots=True)
class Item:
    """One trial or sheet row, with a person's label and the automatic verdict. True is a pass, and None no answer."""

    id: str
    human: bool | None
    automatic: bool | None
    swapped: bool | None = None
    """The automatic verdict when the two answers were shown in the other order, mapped back to the first order."""
    earlier: bool | None = None
    """The automatic verdict before the judge was run again."""
    counts: bool = True
    """Whether it enters the figures. Only items that were drawn at random do."""
    task: str | None = None
    length: float | None = None
    reason: Text = _NO_REASON
    note: str = ""


def rate(cases: Iterable[tuple[str | None, bool]]) -> Metric:
    """Returns the share of hits among `(task, hit)` pairs. Its interval allows for correlation within a task."""
    tasks: defaultdict[str | None, list[bool]] = defaultdict(list)
    for task, hit in cases:
        tasks[task].append(hit)
    n, hits = sum(map(len, tasks.values())), sum(map(sum, tasks.values()))
    if not n:
        return UNKNOWN
    alone = tasks.pop(None, [])
    units = [(sum(each) / len(each), float(len(each))) for each in tasks.values()]
    _, low, high = clustered(units, SingleUnits(sum(alone), len(alone), len(alone)), n)
    return Metric(hits / n, n, low, high)


def agreement(items: Sequence[Item]) -> Metric:
    """Returns the share of items on which the person and the automatic verdict agree."""
    return rate((item.task, item.human == item.automatic) for item in items)


def kappa(items: Sequence[Item]) -> Metric:
    """Returns Cohen's kappa. Its interval comes from seeded draws of the 2 x 2 table, and never has zero width."""
    table = Counter((item.human, item.automatic) for item in items)
    counts = [table[cell] for cell in CELLS]
    if (value := cohens_kappa(counts)) is None:
        return Metric(None, len(items))
    weight, draw = _label_weight(agreement(items)), random.Random(0).gammavariate
    draws = sorted(cohens_kappa([draw(count * weight + 0.5, 1) for count in counts]) or 0 for _ in range(_DRAWS))
    return Metric(value, len(items), min(percentile(draws, 0.025), value), max(percentile(draws, 0.975), value))


def _label_weight(agreed: Metric) -> float:
    """Returns how much of an independent observation one label is: below 1 if labels of one task tend to agree."""
    low, high = wilson(agreed.value or 0, agreed.n)
    return min(((high - low) / ((agreed.high or 0) - (agreed.low or 0))) ** 2, 1)


def length_bias(items: Sequence[Item]) -> Metric:
    """How much more often the longer half passes than the shorter half, among answers that people rated alike."""
    gap = centre = variance = weights = 0.0
    n = 0
    for label in (True, False):
        short, long = _halves([item for item in items if item.human is label])
        if min(len(short), len(long)) < _MIN_LABELS_FOR_BIAS:
            continue
        weight = len(short) * len(long) / (len(short) + len(long))
        weights, n = weights + weight, n + len(short) + len(long)
        for sign, half in ((1, long), (-1, short)):
            adjusted = (sum(half) + 1) / (len(half) + 2)  # as Agresti and Caffo do
            gap += sign * weight * sum(half) / len(half)
            centre += sign * weight * adjusted
            variance += weight**2 * adjusted * (1 - adjusted) / (len(half) + 2)
    if not n:
        return UNKNOWN
    gap, centre, half_width = gap / weights, centre / weights, Z * math.sqrt(variance) / weights
    return Metric(gap, n, max(min(centre - half_width, gap), -1), min(max(centre + half_width, gap), 1))


def _halves(items: Sequence[Item]) -> tuple[list[bool], list[bool]]:
    """Splits the automatic verdicts at the median length. Those at the median join the smaller half."""
    sized = [(item.length, bool(item.automatic)) for item in items if item.length is not None]
    middle = median(length for length, _ in sized) if sized else 0
    short = [passed for length, passed in sized if length < middle]
    long = [passed for length, passed in sized if length > middle]
    min(short, long, key=len).extend(passed for length, passed in sized if length == middle)
    return short, long


Subject = Literal["judge", "rules", "verdict"]
"""What is compared with people's labels: the judge's checks, the programmed ones, or the trial's whole verdict."""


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
    """The label that means a pass, or None if that is not known."""
    first: bool | None = None
    """Which label means the first of two, if the labels are positions."""
    notes: Sequence[Text] = ()
    people: PeopleAgreement | None = None


class Disagreement(Struct, frozen=True, kw_only=True):
    """An item on which the person and the automatic verdict differ."""

    item: str
    human: str
    automatic: str
    false_pass: bool | None
    counted: bool
    """Whether its label enters the figures."""
    reason: Text
    note: str


class Calibration(Struct, frozen=True, kw_only=True):
    """How well automatic verdicts agree with people's labels, and whether that is enough to trust them."""

    source: str
    subject: Subject
    judge: str | None
    positive: str | None
    n: int
    """The number of labels that enter the figures."""
    unanswered: int
    """The number of labels that were left out because there is no automatic verdict to compare."""
    figures: dict[str, Metric]
    """`agreement`, `kappa`, `precision`, `recall`, `false_pass_rate`, and the figures of bias."""
    trusted: bool
    reasons: list[Text]
    """Why it is not trusted."""
    disagreements: list[Disagreement]
    """The items on which people and the automatic verdict differ, false passes first."""
    regressions: list[str]
    """After running the judge again: the items that it used to get right, and now does not."""
    fixes: list[str]
    people: PeopleAgreement | None
    """How well a run's reviewers agree with each other. None unless two of them labelled one trial."""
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


def calibration(sample: Sample, trust: Trust) -> Calibration:
    """Computes a sample's figures, and checks them against the minimums in `trust`."""
    labelled = [item for item in sample.items if item.human is not None]
    drawn = [item for item in labelled if item.counts]
    items = [item for item in drawn if item.automatic is not None]
    figures = _figures(sample, items)
    reasons = shortfalls(len(items), figures["agreement"].value, figures["kappa"].value, trust)
    wrong = [item for item in labelled if item.automatic not in (None, item.human)]
    changed = [item for item in labelled if item.earlier not in (None, item.automatic)]
    return Calibration(
        source=sample.source,
        subject=sample.subject,
        judge=sample.judge,
        positive=sample.positive,
        n=len(items),
        unanswered=len(drawn) - len(items),
        figures=figures,
        trusted=not reasons,
        reasons=reasons,
        disagreements=[_disagreement(sample, item) for item in sorted(wrong, key=lambda item: not item.automatic)],
        regressions=[item.id for item in changed if item.earlier == item.human],
        fixes=[item.id for item in changed if item.automatic == item.human],
        people=sample.people,
        warnings=[*sample.notes, *_warnings(sample, len(drawn) - len(items), figures)],
    )


def _figures(sample: Sample, items: Sequence[Item]) -> dict[str, Metric]:
    with_polarity = items if sample.positive is not None else []
    in_both_orders = [item for item in sample.items if item.counts and None not in (item.automatic, item.swapped)]
    firsts = [
        (item.id, chose)
        for item in in_both_orders
        for chose in (item.automatic == sample.first, item.swapped != sample.first)
    ]
    return {
        "agreement": agreement(items),
        "kappa": kappa(items),
        "precision": rate((item.task, bool(item.human)) for item in with_polarity if item.automatic),
        "recall": rate((item.task, bool(item.automatic)) for item in with_polarity if item.human),
        "false_pass_rate": rate((item.task, bool(item.automatic)) for item in with_polarity if not item.human),
        "order_consistency": rate((item.task, item.automatic == item.swapped) for item in in_both_orders),
        "first_position_rate": UNKNOWN if sample.first is None else rate(firsts),
        "length_bias": length_bias(with_polarity),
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
    if (bias := figures["length_bias"]).low is not None and not bias.low <= 0 <= (bias.high or 0):
        en, zh = ("longer", "较长") if bias.low > 0 else ("shorter", "较短")
        yield Text(f"{en} answers are passed more readily than people pass them", f"与人相比，自动判定更偏向{zh}的回答")
    if (bias := figures["first_position_rate"]).low is not None and not bias.low <= 0.5 <= (bias.high or 0):
        en, zh = ("first", "靠前") if bias.low > 0.5 else ("second", "靠后")
        yield Text(f"the judge favours whichever is shown {en}", f"评审模型偏向位置{zh}的一项")
