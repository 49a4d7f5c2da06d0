"""A reviewer's queue of one run: the trials that they should label, shown without verdicts or other people's labels."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Final, get_args

from msgspec.structs import replace

from roadtest.analysis.results import FixLayer
from roadtest.core.errors import InputError, suggest_text
from roadtest.core.run import Run, now_text
from roadtest.core.text import Text
from roadtest.core.trace import ModelStep, ToolStep
from roadtest.core.trial import Trial
from roadtest.store import Store
from roadtest.store.labels import Change, Drawn, Label, Labels, Opinion, Part, Settlement
from roadtest.store.review_sample import ReviewSample
from roadtest.store.reviewers import Reviewer

OPINIONS: Final[tuple[Opinion, ...]] = get_args(Opinion)
LAYERS: Final[tuple[FixLayer, ...]] = get_args(FixLayer)
DRAWN: Final[tuple[Drawn, ...]] = ("random", "unsure", "conflict", "high_risk")

_MAX_NOTE: Final = 10_000
_MAX_NAME: Final = 200
_NOBODY: Final = Reviewer()


def checked_name(name: str) -> str:
    """Returns a reviewer's name with single spaces. Raises InputError if it is too long."""
    if len(name) > _MAX_NAME:
        raise InputError(Text(f"the reviewer is longer than {_MAX_NAME} characters", f"名字超过 {_MAX_NAME} 个字符"))
    return " ".join(name.split())


@dataclass(frozen=True, slots=True)
class Answer:
    """What a person says of a trial, as a form or a sheet gives it."""

    verdict: str
    layer: str | None = None
    note: str = ""

    def checked(self) -> tuple[Opinion, FixLayer | None, str]:
        """Returns the verdict, the layer and the note. Raises InputError if one is not valid."""
        verdict, layer, note = self.verdict, self.layer, self.note.replace("\r\n", "\n")
        if verdict not in OPINIONS:
            problem = Text(f"{verdict!r} is not a verdict", f"{verdict!r} 不是有效的判定")
            raise InputError(problem + suggest_text(verdict, OPINIONS))
        if layer and layer not in LAYERS:
            problem = Text(f"{layer!r} is not a fix layer", f"{layer!r} 不是有效的修复位置")
            raise InputError(problem + suggest_text(layer, LAYERS))
        if len(note) > _MAX_NOTE:
            en = f"the note is longer than {_MAX_NOTE:,} characters"
            raise InputError(Text(en, f"备注超过 {_MAX_NOTE:,} 个字符"))
        return verdict, next((each for each in LAYERS if each == layer), None), note if note.strip() else ""

    def label(self, trial: str, reviewer: Reviewer, part: Part, earlier: Label | None) -> Label:
        """Validates the answer and converts it to a label. `earlier` is this reviewer's previous label of the trial."""
        verdict, layer, note = self.checked()
        return Label(
            trial=trial,
            reviewer=reviewer.name,
            browser=reviewer.browser,
            verdict=verdict,
            layer=layer,
            note=note,
            part=earlier.part if earlier else part,
            labelled_at=now_text(),
            first_verdict=earlier.first_verdict if earlier else verdict,
        )


@dataclass(frozen=True, slots=True)
class Share:
    done: int = 0
    total: int = 0


@dataclass(frozen=True, slots=True)
class Progress:
    """How many trials have been reviewed, in each part of the sample."""

    parts: dict[Drawn, Share]
    """A trial in the random sample counts only under `random`, even if it would also fit another part."""
    trials: int
    """How many of the run's trials could be reviewed."""

    @property
    def done(self) -> int:
        return sum(part.done for part in self.parts.values())

    @property
    def total(self) -> int:
        return sum(part.total for part in self.parts.values())


class Queue:
    """One reviewer's way through the run's sample, which all reviewers share. Make one per request."""

    def __init__(self, store: Store, run: Run, reviewer: Reviewer = _NOBODY) -> None:
        self.store, self.run, self.reviewer = store, run, reviewer
        self.labels = Labels(store, run)
        self.sample = ReviewSample(store, run)

    def progress(self) -> Progress:
        return self.progress_of(self.reviewer.name)

    def progress_of(self, name: str | None) -> Progress:
        """Returns how far any one reviewer is. With None, a trial is done if anyone has labelled it."""
        counts = {(part, answered): n for part, answered, n in self.sample.progress(name)}
        done = {part: counts.get((part, True), 0) for part in DRAWN}
        parts = {part: Share(n, n + counts.get((part, False), 0)) for part, n in done.items()}
        return Progress(parts, self.sample.trials)

    def waiting(self, limit: int = 1, offset: int = 0) -> list[str]:
        """The ids of the next trials to review. An `offset` skips some."""
        return self.sample.waiting(self.reviewer.name, limit, max(offset, 0))

    def unanswered(self, trials: Collection[str]) -> set[str]:
        """Returns those of the trials that are still in this queue. Other people's labels of them should be hidden."""
        own = {each.trial for each in self.labels.all() if each.reviewer == self.reviewer.name}
        return {id for id, part in self.sample.parts(trials).items() if part and id not in own}

    def draw_more(self, count: int) -> "Queue":
        """Adds `count` trials to the random part, and returns the larger queue."""
        self.sample.widen(count)
        return Queue(self.store, self.run, self.reviewer)

    def blind(self, trial: str) -> Trial:
        """The trial without its verdict, findings, checks, call labels, recorded outcome or model names."""
        found = self.store.trial(self.run, trial)
        steps = [
            replace(step, label=None, is_correct=None) if type(step) is ToolStep else step
            for step in found.trace.steps
            if type(step) is not ModelStep
        ]
        trace = replace(found.trace, steps=steps, origin=None, signals={})
        kept = {key: getattr(found, key) for key in ("id", "task", "utterance", "repeat", "seed")}
        return Trial(**kept, verdict="ungraded", findings=[], trace=trace)

    def answer(
        self, trial: str, answer: Answer, *, blind: bool = True, skipped: int = 0, shown: Answer | None = None
    ) -> Label:
        """Saves a label. Raises InputError.

        Pass `blind=False` from a page that shows the automatic verdict. `skipped` is the number of waiting trials that
        the reviewer passed over to reach this one. `shown` is what the form held at first.
        """
        id = self.store.trial(self.run, trial).id
        part = self.sample.parts([id]).get(id) if blind else None
        earlier = self.labels.by(self.reviewer.name, id)
        label = answer.label(id, self.reviewer, part or "chosen", earlier)
        if earlier and (blind or shown):  # a field that was left alone must not undo what another tab has saved
            _, layer, note = (shown or Answer(answer.verdict)).checked()
            label = replace(
                label,
                layer=earlier.layer if label.layer == layer else label.layer,
                note=earlier.note if label.note == note else label.note,
            )
        if earlier and says_the_same(earlier, label):
            return earlier
        self.sample.note_skips(self.waiting(skipped) if skipped else [])
        self.labels.save([label], self.reviewer.name)
        if label.part != "random":
            self.sample.keep_counting()  # it may complete the sample, which a run that grows would undo
        return label

    def delete(self, trial: str, reviewer: str) -> None:
        """Deletes any reviewer's label of a trial. The other labels of a fully labelled sample go on counting."""
        self.sample.keep_counting()
        self.labels.delete(trial, reviewer, self.reviewer.name)

    def settle(self, trial: str, answer: Answer) -> None:
        """Decides a trial on which reviewers disagree. Raises InputError."""
        verdict, _, note = answer.checked()
        name, earlier = self.reviewer.name, self.labels.settlements().get(trial)
        if earlier and earlier.settled_by != name:
            en = f"{earlier.settled_by} has settled this meanwhile; reload to see how, and withdraw that to change it"
            raise InputError(Text(en, f"{earlier.settled_by} 已作出裁定；请刷新查看，如需更改请先撤销"))
        settlement = Settlement(trial=trial, verdict=verdict, note=note, settled_by=name, settled_at=now_text())
        self.labels.settle(settlement, name)


def says_the_same(one: Label | Change, other: Label) -> bool:
    return (one.verdict, one.layer, one.note) == (other.verdict, other.layer, other.note)
