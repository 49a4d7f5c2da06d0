"""The review queue of one run: the trials that a person should label, shown without their automatic verdicts."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Final, get_args

from msgspec.structs import replace

from roadtest.analysis.results import FixLayer
from roadtest.core.errors import InputError, suggest
from roadtest.core.run import Run, now_text
from roadtest.core.trace import ModelStep, ToolStep
from roadtest.core.trial import Trial
from roadtest.store import Store
from roadtest.store.labels import Drawn, Label, Labels, Opinion, Part, ReviewSample

OPINIONS: Final[tuple[Opinion, ...]] = get_args(Opinion)
LAYERS: Final[tuple[FixLayer, ...]] = get_args(FixLayer)
DRAWN: Final[tuple[Drawn, ...]] = ("random", "unsure", "conflict", "high_risk")

_MAX_LENGTHS = {"note": 10_000, "reviewer": 200}


@dataclass(frozen=True, slots=True)
class Answer:
    """What a person says of a trial, as a form or a sheet gives it."""

    verdict: str
    layer: str | None = None
    note: str = ""
    reviewer: str = ""

    def label(self, trial: str, part: Part, earlier: Label | None) -> Label:
        """Validates the answer and converts it to a label. `earlier` is this reviewer's previous label of the trial."""
        if self.verdict not in OPINIONS:
            raise InputError(f"{self.verdict!r} is not a verdict{suggest(self.verdict, OPINIONS)}")
        if self.layer and self.layer not in LAYERS:
            raise InputError(f"{self.layer!r} is not a fix layer{suggest(self.layer, LAYERS)}")
        for name, limit in _MAX_LENGTHS.items():
            if len(getattr(self, name)) > limit:
                raise InputError(f"the {name} is longer than {limit:,} characters")
        return Label(
            trial=trial,
            reviewer=self.name,
            verdict=self.verdict,
            layer=next((layer for layer in LAYERS if layer == self.layer), None),
            note=self.note.replace("\r\n", "\n").strip(),
            part=earlier.part if earlier and earlier.part in DRAWN and part != "random" else part,
            labelled_at=now_text(),
            first_verdict=earlier.first_verdict if earlier else self.verdict,
        )

    @property
    def name(self) -> str:
        return " ".join(self.reviewer.split())


@dataclass(frozen=True, slots=True)
class Share:
    done: int = 0
    total: int = 0


@dataclass(frozen=True, slots=True)
class Progress:
    """How many trials have been reviewed, in each part of the queue."""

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
    """A random tenth of a run, shuffled with its unsure, conflicting and high-risk trials. Make one per request."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store, self.run = store, run
        self.labels = Labels(store, run)
        self._sample = ReviewSample(store, run)

    @cached_property
    def trials(self) -> int:
        """How many of the run's trials could be reviewed."""
        return self._sample.count()

    @cached_property
    def random_size(self) -> int:
        return min(max(math.ceil(self.trials / 10), self._sample.size), self.trials)

    @cached_property
    def _cutoff(self) -> int:
        return self._sample.cutoff(self.random_size)

    def progress(self) -> Progress:
        counts = {(part, answered): n for part, answered, n in self._sample.progress(self._cutoff)}
        done = {part: counts.get((part, True), 0) for part in DRAWN}
        return Progress({part: Share(n, n + counts.get((part, False), 0)) for part, n in done.items()}, self.trials)

    def waiting(self, limit: int = 1, offset: int = 0) -> list[str]:
        """The ids of the next trials to review. An `offset` skips some."""
        return self._sample.waiting(self._cutoff, limit, max(offset, 0))

    def passed_over(self) -> int:
        """How many trials of the random part were skipped."""
        return self._sample.passed_over(self._cutoff)

    def parts(self, trials: Collection[str]) -> dict[str, Drawn | None]:
        """Returns each trial's part of the queue, or None. Trials that cannot be reviewed are left out."""
        return self._sample.parts(trials, self._cutoff)

    def draw_more(self, count: int) -> "Queue":
        """Adds `count` trials to the random part, and returns the larger queue."""
        if count < 1:
            raise InputError(f"the number of trials to draw must be at least 1, not {count}")
        self._sample.widen(min(self.random_size + count, self.trials))
        return Queue(self.store, self.run)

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

    def answer(self, trial: str, answer: Answer, *, blind: bool = True) -> Label:
        """Saves a label. Pass `blind=False` from a page that shows the automatic verdict. Raises InputError."""
        id = self.store.trial(self.run, trial).id
        part = self.parts([id]).get(id) if blind else None
        earlier = next((each for each in self.labels.of(id) if each.reviewer == answer.name), None)
        label = answer.label(id, part or "chosen", earlier)
        self.labels.save([label])
        return label
