"""Remove old runs from a store."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from roadtest.core.errors import InputError
from roadtest.core.run import Run
from roadtest.store import Location, Store
from roadtest.store.labels import labelled_runs
from roadtest.store.store import origin_of

_MAY_BE_RUNNING = timedelta(days=2)


@dataclass(frozen=True, slots=True)
class Pruned:
    removed: list[Run]
    spared: list[tuple[Run, str]]
    """Runs that are old enough but were kept, each with the reason."""


def prune(keep: int | None, older_than_days: float | None, *, dry_run: bool, store: Location = None) -> Pruned:
    """Remove the runs that are past every limit given, except the baseline, labelled runs and runs in use."""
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
