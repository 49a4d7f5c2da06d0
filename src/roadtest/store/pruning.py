"""Removing old runs."""

from collections.abc import Sequence

from sqlalchemy import select

from roadtest.core.run import Run
from roadtest.store.labels import origin_of
from roadtest.store.schema import attachments, blobs, labels, settings
from roadtest.store.store import Store


def protected(store: Store) -> dict[str, str]:
    """The runs that pruning leaves, by id, each with the reason."""
    stored = store.runs()
    with store.database.reading() as db:
        labelled = set(db.scalars(select(labels.c.run_id).distinct()))
        reasons = {run.id: "it has people's labels" for run in stored if origin_of(run) in labelled}
        approved = db.scalars(select(settings.c.value).where(settings.c.name == "baseline"))
        return reasons | dict.fromkeys(approved, "it is the baseline")


def delete(store: Store, doomed: Sequence[Run]) -> None:
    """Removes runs with all that only they use, and gives the space back."""
    for run in doomed:
        store.delete_run(run)
    with store.database.writing() as db:
        db.execute(blobs.delete().where(blobs.c.digest.not_in(select(attachments.c.digest))))
    store.database.shrink()
