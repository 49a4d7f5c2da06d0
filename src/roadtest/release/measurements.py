"""Measures each judge against the labels that a store holds now, so that trust follows every change to them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import Run
from roadtest.grading.judge.opinions import judge_alone_says
from roadtest.store import Store, StoredTrial
from roadtest.store import measurements as table
from roadtest.store.database import StoreError
from roadtest.store.labels import LOCK, Labels, gradings_of
from roadtest.store.review_sample import ReviewSample
from roadtest.store.store import origin_of

CELLS: Final = ((True, True), (True, False), (False, True), (False, False))
"""The cells of the 2 x 2 table, as (people passed it, the judge passed it)."""


class Measurement(Struct, frozen=True, kw_only=True):
    """How one version of a judge did against the labels of one run or sheet."""

    source: str
    """The id under which the run's labels are kept, or a hash of the sheet's path."""
    labels: str
    """What to call the source."""
    run: str | None
    """The id of the grading that was measured. None for a sheet."""
    suite: str | None
    judge: str
    rubrics: str | None = None
    """The hash of the suite's rubrics. None for a sheet, which has its own."""
    judged_at: str
    verdicts: dict[str, bool | None] | None = None
    """What the judge said of each trial in `calibrate --suite`. None if the run's own verdicts were measured."""
    n: int = 0
    fails: int = 0
    """How many of the labels are fails."""
    agreement: float | None = None
    kappa: float | None = None
    false_pass_rate: float | None = None

    @property
    def is_of_stored_verdicts(self) -> bool:
        return self.run is not None and self.verdicts is None


def cohens_kappa(counts: Sequence[float]) -> float | None:
    """Returns the kappa of a table in the order of `CELLS`, or None if every label and verdict is the same."""
    both, only_human, only_automatic, neither = counts
    denominator = (both + only_human) * (only_human + neither) + (both + only_automatic) * (only_automatic + neither)
    return 2 * (both * neither - only_human * only_automatic) / denominator if denominator else None


def measurements_of(store: Store, judge: str, rubrics: str | None) -> list[Measurement]:
    """Returns the measurements of one version of a judge, by the labels as they are now.

    The most relevant come last: those with these rubrics, and among equals the newest verdicts.
    """
    found = []
    for row in table.read(store.database):
        listed = _decoded(row)
        if not row.is_current:
            listed = list(_measured_again(store, row.source, listed))
            with suppress(StoreError):  # a store that is read-only or full can still be read
                table.save(store.database, row, dumps(listed))
        found += [each for each in listed if each.judge == judge]
    return sorted(found, key=lambda each: (each.rubrics == rubrics, each.judged_at))


def add_measurement(store: Store, new: Measurement, enough: int = 0) -> None:
    """Keeps verdicts that no run holds, in place of the last ones of that source, suite, judge and rubrics.

    With fewer than `enough` labels they do not replace more, so that a judge's outage cannot erase its failure.
    """

    def is_replaced(old: Measurement) -> bool:
        is_alike = (old.suite, old.judge, old.rubrics) == (new.suite, new.judge, new.rubrics)
        return is_alike and not old.is_of_stored_verdicts and new.n >= min(old.n, enough)

    with store.database.exclusive(LOCK):
        earlier = [each for row in table.read(store.database) if row.source == new.source for each in _decoded(row)]
        table.mark_changed(store.database, new.source, dumps([*(m for m in earlier if not is_replaced(m)), new]))


def keep_verdicts(store: Store, run: Run) -> None:
    """Keeps what a run's judge said of its labelled trials. Call it when the run takes another judge."""
    if verdicts := _stored_verdicts(store, run, sorted(Labels(store, run).by_trial())):
        add_measurement(store, replace(_measurement_of(run), verdicts=verdicts))


def judging_of(run: Run) -> tuple[str, str | None]:
    """Returns what decides a run's judged verdicts: the judge's version and the rubrics."""
    return run.judge, run.judge_rubrics


def is_by_present_judge(run: Run, stored: StoredTrial) -> bool:
    """Whether the run's judge graded this trial. In `live`, a trial's position is its start in microseconds."""
    return run.judge_since is None or stored.position >= datetime.fromisoformat(run.judge_since).timestamp() * 1e6


def _measurement_of(run: Run) -> Measurement:
    return Measurement(
        source=origin_of(run),
        labels=run.name or run.id,
        run=run.id,
        suite=run.suite,
        judge=run.judge,
        rubrics=run.judge_rubrics,
        judged_at=run.judge_since or run.created_at,
    )


def _decoded(row: table.StoredMeasurements) -> list[Measurement]:
    return loads(row.body or b"[]", list[Measurement])


def _measured_again(store: Store, source: str, earlier: Sequence[Measurement]) -> Iterator[Measurement]:
    yield from (each for each in earlier if each.run is None)
    labels = Labels(store, source)
    people, by_trial = labels.verdicts(), labels.by_trial()
    for run in gradings_of(store, source):
        found = [each for each in earlier if each.run == run.id and not each.is_of_stored_verdicts]
        if run.judge_calibrated is not None:
            found.append(_measurement_of(run))
        counted = sorted(ReviewSample(store, run).counted(by_trial)) if found else []
        stored = _stored_verdicts(store, run, counted)
        for each in found:
            verdicts = (stored if (each.judge, each.rubrics) == judging_of(run) else {}) | (each.verdicts or {})
            yield _with_figures(each, Counter((people.get(id), verdicts.get(id)) for id in counted))


def _stored_verdicts(store: Store, run: Run, ids: Sequence[str]) -> dict[str, bool | None]:
    chunks = (store.existing(run, ids[start : start + 200]) for start in range(0, len(ids), 200))
    stored = (each for chunk in chunks for each in chunk.values() if is_by_present_judge(run, each))
    return {each.trial.id: judge_alone_says(each.trial) for each in stored}


def _with_figures(measurement: Measurement, pairs: Counter[tuple[bool | None, bool | None]]) -> Measurement:
    both, _, false_passes, neither = counts = [pairs[cell] for cell in CELLS]
    n, fails = sum(counts), false_passes + neither
    return replace(
        measurement,
        n=n,
        fails=fails,
        agreement=(both + neither) / n if n else None,
        kappa=cohens_kappa(counts),
        false_pass_rate=false_passes / fails if fails else None,
    )
