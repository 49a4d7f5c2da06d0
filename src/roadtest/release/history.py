"""Reading stored runs and their cached reports, and pruning old runs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from roadtest import analysis
from roadtest.analysis import Baseline, Options, Report, build_report
from roadtest.analysis.ranking import pass_counts
from roadtest.core.errors import InputError
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import Run
from roadtest.core.trial import Trial
from roadtest.release.calibration_records import current_trust, trust_of, with_current_trust
from roadtest.store import Location, Store
from roadtest.store.labels import Labels, labelled_runs
from roadtest.store.store import origin_of

_RUNS_PER_READ = 20


def runs(*, limit: int | None = 20, store: Location = None) -> list[Report]:
    """The reports of the newest runs, newest first."""
    with Store(store, create=False) as opened:
        return [report_of(opened, run) for run in opened.runs(limit)]


def load_report(run: str = "latest", *, store: Location = None) -> Report:
    """The report of a stored run: an id, a name, `latest` or `baseline`."""
    with Store(store, create=False) as opened:
        return report_of(opened, opened.find(run))


def load_trials(run: str = "latest", *, store: Location = None) -> Iterator[Trial]:
    """A stored run's trials, one at a time, with the same fields as the lines of `roadtest export`."""
    with Store(store, create=False) as opened:
        yield from opened.trials(opened.find(run), confirmations=False)


def each_run(store: Store) -> Iterator[Run]:
    """Yields the runs, newest first, reading a few at a time."""
    offset = 0
    while page := store.runs(_RUNS_PER_READ, offset):
        yield from page
        offset += len(page)


def report_of(store: Store, run: Run) -> Report:
    """The run's own report: by its stored gates, and against its baseline if it had one. Cached until it changes."""
    cached, revision = store.cached_report(run)
    if report := _decode_if_current(store, run, cached):
        return report
    report = analyse(store, store.find(run.id))
    with suppress(InputError):  # a store that is read-only or full can still be read
        store.cache_report(run, _analysis_version() + dumps(report), revision)
    return report


def cached_report(store: Store, run: Run) -> Report | None:
    """Returns the run's cached report, or None if there is no current one."""
    return _decode_if_current(store, run, store.cached_report(run)[0])


def _decode_if_current(store: Store, run: Run, cached: bytes | None) -> Report | None:
    if cached is not None and cached.startswith(_analysis_version()):
        with suppress(ValueError):
            report = loads(cached.removeprefix(_analysis_version()), Report)
            return report if trust_of(report.run) == current_trust(store, run) else None
    return None


def analyse(store: Store, run: Run, *, baseline: Baseline | None = None, options: Options | None = None) -> Report:
    """Computes a report from the stored trials, against the run's own baseline unless another is given."""
    options = replace(options or Options(), others=other_runs(store, run), layers=Labels(store, run).layers())
    run = with_current_trust(store, run)
    return build_report(run, store.trials(run), baseline=baseline or baseline_of(store, run), options=options)


def other_runs(store: Store, run: Run) -> list[Baseline]:
    """Returns the pass counts of the suite's recent runs, from cached reports. They reveal tasks that never pass."""
    same_suite = [each for each in store.runs(20) if each.id != run.id and run.suite and each.suite == run.suite]
    return [pass_counts(report) for each in same_suite if (report := cached_report(store, each))]


def remember(store: Store, report: Report) -> Report:
    """Caches the report of a run that has just been written. If trust in its judge has changed, it is made again."""
    if trust_of(report.run) != current_trust(store, report.run):
        return report_of(store, report.run)
    store.cache_report(report.run, _analysis_version() + dumps(report), store.cached_report(report.run)[1])
    return report


def baseline_of(store: Store, run: Run) -> Baseline | None:
    """The baseline that the run was gated against, as it was then."""
    data = store.attachment(run, "baseline") if run.baseline else None
    return None if data is None else loads(data, Baseline)


@cache
def _analysis_version() -> bytes:
    """Returns a hash of the `analysis` package's source. A report that other code cached is computed again."""
    sources = sorted(Path(analysis.__file__).parent.glob("*.py"))
    return f"{digest(b''.join(file.read_bytes() for file in sources))}\n".encode()


_MAY_BE_RUNNING = timedelta(days=2)


@dataclass(frozen=True, slots=True)
class Pruned:
    """The runs that `prune` removed, and those that it kept."""

    removed: list[Run]
    spared: list[tuple[Run, str]]
    """Runs that are old enough but were kept, each with the reason."""


def prune(keep: int | None, older_than_days: float | None, *, dry_run: bool, store: Location = None) -> Pruned:
    """Removes old runs, except the baseline, labelled runs and runs in use.

    With both limits, a run must exceed both.
    """
    if keep is None and older_than_days is None:
        raise InputError("say which runs to remove, with --keep N or --older-than DAYS")
    now, outcome = datetime.now(UTC), Pruned([], [])
    with Store(store, create=False) as opened:
        baseline, labelled = opened.setting("baseline"), labelled_runs(opened)
        for run in opened.runs(offset=keep or 0):
            age = now - datetime.fromisoformat(run.finished_at or run.created_at)
            if older_than_days and not age / timedelta(days=1) >= older_than_days:  # nothing is older than NaN
                continue
            if run.id == baseline:
                outcome.spared.append((run, "it is the baseline"))
            elif origin_of(run) in labelled:
                outcome.spared.append((run, "it has people's labels"))
            elif run.kind == "live" or (run.status == "running" and age < _MAY_BE_RUNNING):
                outcome.spared.append((run, "it may still be written to"))
            else:
                outcome.removed.append(run)
        if outcome.removed and not dry_run:
            for run in outcome.removed:
                opened.delete_run(run)
            opened.free_space()
    return outcome
