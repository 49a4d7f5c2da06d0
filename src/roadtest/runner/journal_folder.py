"""The folder of a run's journals: which file each attempt writes to, and when that file can be removed.

Attempts that start together on one worker share a file, since a file for each costs over a tenth more CPU.
"""

import itertools
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from roadtest.runner.journal import JournalContents, JournalPlace, cannot_write, parse_with_plan, split_journals

FOLDER_PREFIX = "roadtest-journals-"
_RELEASED = "released"
"""A file with the numbers of the attempts that no longer count, whose lines may still be in a shared file."""
_MAX_ATTEMPTS = 200
_MAX_SECONDS = 1.0
"""A file is given to new attempts until it has this many, or is this old."""


@dataclass(slots=True)
class _File:
    path: str
    created: float = field(default_factory=time.monotonic)
    attempts: int = 0
    unreleased: int = 0

    @property
    def is_full(self) -> bool:
        return self.attempts >= _MAX_ATTEMPTS or time.monotonic() - self.created > _MAX_SECONDS


class JournalFolder:
    """A private temporary folder with a journal for each attempt whose result is not stored yet.

    It outlives a killed run. The run records its path, so that `--resume` finds it.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX))
        self._numbers = itertools.count()
        self._files: dict[str, _File] = {}
        self._newest: dict[object, _File] = {}
        """The file that each writer was last given."""
        self._places: defaultdict[str, list[JournalPlace]] = defaultdict(list)
        """The attempts at each trial that has not been released, oldest first."""
        self._to_remove: list[Path] = []
        """Files that are no longer needed. Windows cannot remove one until its worker has moved on to the next."""

    def add(self, trial: str, writer: object) -> JournalPlace:
        """Returns the place for the journal of a new attempt at a trial. Only one `writer` ever writes to a file."""
        number, file = next(self._numbers), self._newest.get(writer)
        if file is None or file.path not in self._files or file.is_full:
            path = self.path / f"{number}.journal"
            try:
                path.touch(0o600)
            except OSError as error:
                raise cannot_write(error, str(path)) from None
            file = self._newest[writer] = self._files[str(path)] = _File(str(path))
        file.attempts += 1
        file.unreleased += 1
        self._places[trial].append(place := JournalPlace(file.path, number))
        return place

    def keep_copy(self, trial: str, lines: list[bytes]) -> None:
        """Keeps a journal that was written on another machine, in place of the trial's earlier ones."""
        earlier = self._places.pop(trial, [])
        place = self.add(trial, writer=None)
        del self._newest[None]
        try:
            Path(place.path).write_bytes(b"".join(b"%d %s\n" % (place.number, line) for line in lines))
        except OSError as error:
            _remove(Path(place.path))  # half a copy would hide the earlier one
            raise cannot_write(error, place.path) from None
        self._release(earlier)

    def release(self, trials: Iterable[str]) -> None:
        """Forgets the attempts at these trials, and removes the files that hold no others."""
        self._release([place for trial in trials for place in self._places.pop(trial, ())])

    def _release(self, places: list[JournalPlace]) -> None:
        if not places:
            return
        with suppress(OSError), (self.path / _RELEASED).open("ab") as released:
            released.write(b"".join(b"%d\n" % place.number for place in places))
        for place in places:
            file = self._files[place.path]
            file.unreleased -= 1
            if not file.unreleased:
                self._to_remove.append(Path(self._files.pop(place.path).path))
        self._to_remove = [path for path in self._to_remove if not _remove(path)]

    def trials(self) -> list[str]:
        """Returns the trials that have a journal."""
        return list(self._places)

    def lines(self, trials: Iterable[str]) -> dict[str, list[bytes]]:
        """Returns the journal of the latest attempt at each of these trials. Any thread may call it."""
        latest = {trial: places[-1] for trial in trials if (places := self._places.get(trial))}
        files = {path: split_journals(path) for path in {place.path for place in latest.values()}}
        return {trial: files[place.path].get(place.number, []) for trial, place in latest.items()}

    def left_over(self) -> list[JournalContents]:
        """Reads the latest attempt at each unreleased trial, from the files alone. Nothing may be writing to them."""
        journals: dict[int, list[bytes]] = {}
        for path in self.path.glob("*.journal"):
            journals |= split_journals(str(path))
        with suppress(OSError), (self.path / _RELEASED).open("rb") as released:
            for number in released:
                if number.endswith(b"\n"):
                    journals.pop(int(number), None)
        parsed = filter(None, (parse_with_plan(journals[number]) for number in sorted(journals)))
        return list({journal.plan.id: journal for journal in parsed}.values())

    def remove(self) -> None:
        """Removes the folder with its journals. Any other file in it stays."""
        for path in [*self.path.glob("*.journal"), self.path / _RELEASED]:
            _remove(path)
        self.remove_if_empty()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()


def _remove(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True
