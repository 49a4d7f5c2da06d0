"""A run's recording, in the store or in a file, and the policy that gives each trial its recorded twin."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from roadtest.core.errors import InputError, Problem
from roadtest.core.files import atomic_write
from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import Run
from roadtest.models.recording import VERSION, RecordedTrial, Twin
from roadtest.runner.plans import TrialPlan, parse_trial_id
from roadtest.runner.scheduler import Policy
from roadtest.store import Store
from roadtest.store.store import RESERVED_NAMES
from roadtest.world.suite_loading import Suite

_FORMAT: Final = "roadtest-recording"
_WRITE_ONE = "write one with: roadtest run --record FILE"


class _Format(Struct):
    format: str
    version: int


class RecordingHeader(_Format):
    """The first line of a recording file."""

    run: str
    recorded_at: str
    """When its oldest reply may have been given. A replayed run passes on the date of what it replayed."""
    suite: str | None
    tasks: dict[str, str]
    """Each task's digest."""
    verdicts: dict[str, str]
    """Of each recorded trial, by id. A line follows for each, in this order."""


@dataclass(frozen=True, slots=True)
class RecordedRun:
    """The recorded trials of one run. Extra and confirmation trials are left out, since results chose them."""

    reference: str
    """The run's id or the file's absolute path, by which a resumed run finds it again."""
    header: RecordingHeader
    read: Callable[[str], bytes | None]
    """Gives a trial's encoded `RecordedTrial`."""

    def twin(self, trial: str) -> Twin | None:
        if (verdict := self.header.verdicts.get(trial)) is None or (data := self.read(trial)) is None:
            return None
        return Twin(self.header.run, data, None if verdict in ("error_infra", "ungraded") else verdict == "pass")

    def trials(self) -> Iterator[tuple[str, int, int]]:
        """Yields the task, phrasing and repeat of each."""
        return map(parse_trial_id, self.header.verdicts)


@dataclass(frozen=True)
class Replays(Policy):
    """Gives each trial its twin. If `offline`, every trial stops at its first live call."""

    recorded: RecordedRun
    offline: bool

    def adjust(self, plan: TrialPlan) -> TrialPlan:
        twin = None if plan.replay == "never" else self.recorded.twin(plan.id)
        if self.offline or plan.replay == "only":
            twin = twin or Twin(self.recorded.header.run, None)
            return replace(plan, replay="only", offline=self.offline, twin=twin)
        return replace(plan, twin=twin)


def open_recording(store: Store, reference: str, suite: Suite) -> RecordedRun:
    """Opens the file at that path if there is one, and otherwise that run. Raises InputError if it cannot be used."""
    is_file = reference not in RESERVED_NAMES and os.path.isfile(reference)  # noqa: PTH113  Path raises on a long name
    if is_file or ((Path(reference).suffix or "/" in reference) and not store.named(reference)):
        recorded = _read_file(reference)
    else:
        recorded = _stored(store, store.find(reference))
        for trial in recorded.header.verdicts:
            _check_trial(recorded.read(trial) or b"", trial, reference)
    header = recorded.header
    shared = [task for task in suite.tasks if task.id in header.tasks]
    is_renamed = any(task.digest == header.tasks[task.id] for task in shared)
    if not shared or (header.suite != suite.name and not is_renamed):
        raise InputError(
            f"{reference} is a recording of another suite: it was made of {header.suite!r}, "
            f"and has none of the tasks of {suite.name!r}"
        )
    return recorded


def check_writable(name: str | None) -> None:
    """Raises InputError now, before a run is paid for, if its recording could not be written there."""
    if name is None:
        return
    path = Path(name).resolve()
    folder = next(each for each in path.parents if each.exists())
    if (path.exists() and not path.is_file()) or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(Problem("the recording cannot be written there; name a file in a writable folder", name))


def write_recording(store: Store, run: Run, name: str) -> None:
    """Writes a run's recording as gzipped JSON lines, for the file's owner alone."""
    recorded, path = _stored(store, run), Path(name).resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, mode=0o600) as draft, gzip.open(draft, "wb", 6) as file:
            file.write(dumps(recorded.header) + b"\n")
            for trial in recorded.header.verdicts:
                file.write(zlib.decompress(recorded.read(trial) or b"") + b"\n")
    except OSError as error:
        raise InputError(Problem(f"the recording cannot be written: {error.strerror or error}", name)) from None


def _stored(store: Store, run: Run) -> RecordedRun:
    tasks = {id: info.digest for id, info in run.tasks.items()}
    recorded_at = run.recorded_at or run.created_at
    header = RecordingHeader(_FORMAT, VERSION, run.id, recorded_at, run.suite, tasks, store.recorded_verdicts(run))
    return RecordedRun(run.id, header, lambda trial: store.recording(run, trial))


def _read_file(name: str) -> RecordedRun:
    try:
        with gzip.open(name) as file:
            found = loads(first := file.readline(), _Format)
            if found.format != _FORMAT:
                raise ValueError("it has no header")
            if found.version != VERSION:
                cause = f"the recording has format {found.version}, and this roadtest reads format {VERSION}"
                raise InputError(Problem(f"{cause}; {_WRITE_ONE}", name))
            header = loads(first, RecordingHeader)
            trials: Mapping[str, bytes] = {
                id: zlib.compress(line, 1) for id, line in zip(header.verdicts, file, strict=True)
            }
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise InputError(Problem(f"this is no recording, or a damaged one ({error}); {_WRITE_ONE}", name)) from None
    except OSError as error:
        raise InputError(Problem(f"the recording cannot be read ({error.strerror}); {_WRITE_ONE}", name)) from None
    for id, data in trials.items():
        _check_trial(data, id, name)
    return RecordedRun(str(Path(name).resolve()), header, trials.get)


def _check_trial(data: bytes, trial: str, reference: str) -> None:
    try:
        RecordedTrial.decode(data)
    except ValueError as error:
        raise InputError(f"{reference}: the recording of trial {trial!r} is damaged ({error})") from None
