"""People's labels, out and in. `roadtest.production.review.queue.Queue` asks for them and saves them one at a time."""

import os
from pathlib import Path
from typing import TextIO

from roadtest.production.review.queue import Queue
from roadtest.production.review.sheets import Imported, read_labels, write_labels
from roadtest.store import Location, Store


def export_labels(run: str, out: TextIO, *, store: Location = None) -> int:
    """Writes a run's labels as CSV, and returns how many there were."""
    with Store(store, create=False) as opened:
        return write_labels(out, Queue(opened, opened.find(run)))


def import_labels(run: str, file: str | os.PathLike[str], *, reviewer: str = "", store: Location = None) -> Imported:
    """Stores the labels in a CSV or xlsx sheet: all of them, or none if it raises `InputError`."""
    with Store(store, create=False) as opened:
        return read_labels(Path(file), Queue(opened, opened.find(run)), reviewer)
