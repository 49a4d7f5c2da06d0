"""Journals, which record attempts as they happen, so that what the agent did outlives a killed worker or run.

Each line of a journal file is an attempt's number, a word and a JSON value.
"""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from roadtest.core.errors import InputError, Problem
from roadtest.core.jsonio import dumps, loads
from roadtest.core.trace import AnswerStep, Step, ToolStep, Trace, usage_of
from roadtest.models.recording import AddedCall, RecordedTrial
from roadtest.runner.plans import TrialPlan

_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
"""Without O_CREAT, so that a file which the parent has removed stays removed."""
_VALUE_TYPES: dict[bytes, Any] = {
    b"step": tuple[Step, bool],
    b"model": AddedCall,
    b"interrupted": bool,
    b"fixture": object,
    b"finished": Trace,
}


class JournalPlace(Struct, frozen=True):
    """The file that holds an attempt's journal, and the attempt's number. A later attempt has a higher number."""

    path: str
    number: int


def cannot_write(error: OSError, path: str) -> InputError:
    return InputError(Problem(f"cannot write a trial's journal: {error.strerror}", path))


def first_line(plan: TrialPlan) -> bytes:
    """Returns the journal of an attempt that has not begun."""
    return b"plan " + _encoded(plan)


def _encoded(plan: TrialPlan) -> bytes:
    return dumps(replace(plan, twin=None, head_start=None))


class JournalWriter:
    """Appends to a worker's journal files, from any thread. Nothing is buffered, so a kill loses nothing."""

    def __init__(self) -> None:
        self._path: str | None = None
        """The file that was last written to. It stays open as `_descriptor`."""
        self._descriptor = -1
        self._lock = threading.Lock()

    def write(self, place: JournalPlace, word: bytes, value: bytes) -> OSError | None:
        """Appends a line. An error is returned and not raised, since a full disk must not fail the agent's call."""
        line = b"\n%d %s %s" % (place.number, word, value)  # the line break comes first, in case the last line was cut
        with self._lock:
            try:
                if place.path != self._path:
                    self._switch_to(place.path)
                os.write(self._descriptor, line)
            except OSError as error:
                return error
        return None

    def _switch_to(self, path: str) -> None:
        descriptor = os.open(path, _APPEND)
        if self._path is not None:
            os.close(self._descriptor)
        self._path, self._descriptor = path, descriptor


class Journal:
    """Writes the journal of one attempt."""

    def __init__(self, writer: JournalWriter, place: JournalPlace) -> None:
        self._append, self._path = partial(writer.write, place), place.path

    def start(self, plan: TrialPlan) -> None:
        """Records the plan, with the earlier attempts that it carries. Raises InputError if that fails."""
        if error := self._append(b"plan", _encoded(plan)):
            raise cannot_write(error, self._path)

    def add_step(self, step: Step, calls_known: bool) -> None:
        """Records a step. A write is recorded twice: as it begins, and with its result."""
        self._append(b"step", dumps((step, calls_known)))

    def add_model_call(self, added: AddedCall) -> None:
        self._append(b"model", dumps(added))

    def mark_interrupted(self) -> None:
        """Records that the run was stopped while the agent was still working."""
        self._append(b"interrupted", b"true")

    def finish(self, trace: Trace, fixture: bytes | None) -> None:
        """Records the whole trace before it is graded, and its starting state if the parent lacks that."""
        if fixture is not None:
            self._append(b"fixture", fixture)
        self._append(b"finished", dumps(trace))


@dataclass(slots=True)
class JournalContents:
    """How far an attempt had got."""

    plan: TrialPlan
    trace: Trace
    finished: bool = False
    """The trace is whole, and only its grading is missing."""
    model_calls: list[AddedCall] = field(default_factory=list)

    def recording(self) -> bytes | None:
        """Its model calls as an encoded `RecordedTrial`, so that a trial which killed its worker replays too."""
        lines = [line for each in self.model_calls for line in each.new_lines]
        calls = [each.call for each in self.model_calls]
        return RecordedTrial(ending=self.trace.ending, lines=lines, calls=calls).encode() if calls else None


def split_journals(path: str) -> dict[int, list[bytes]]:
    """Reads a file, and returns the lines of each attempt by its number. A missing file has none."""
    journals: dict[int, list[bytes]] = {}
    with suppress(OSError), Path(path).open("rb") as lines:
        for line in lines:
            number, _, rest = line.rstrip(b"\n").partition(b" ")
            if rest and number.isdigit():
                journals.setdefault(int(number), []).append(rest)
    return journals


def parse_with_plan(lines: Sequence[bytes]) -> JournalContents | None:
    """Parses an attempt whose plan is known only from its first line. None if that is missing or was cut short."""
    try:
        plan = loads(lines[0].removeprefix(b"plan "), TrialPlan)
    except (ValueError, IndexError):
        return None
    return parse_journal(plan, lines)


def parse_journal(plan: TrialPlan, lines: Sequence[bytes]) -> JournalContents:
    """Parses the lines of an attempt at this plan."""
    steps: dict[object, Step] = {}
    calls_known = False
    model_calls: list[AddedCall] = []
    values: dict[bytes, Any] = {}
    for number, line in enumerate(lines[1:]):
        word, _, encoded = line.partition(b" ")
        try:
            value = loads(encoded, _VALUE_TYPES[word])
        except (KeyError, ValueError):  # the line was cut short
            continue
        if word == b"step":
            step, calls_known = value
            steps[_identity(step, number, steps)] = step
        elif word == b"model":
            model_calls.append(value)
        else:
            values[word] = value
    trace = values.get(b"finished", plan.finished_trace)
    if trace is None:
        trace = _partial_trace(list(steps.values()), calls_known)
        if model_calls:
            trace.model_calls, trace.replay = model_calls[-1].counts, model_calls[-1].replay
        return JournalContents(plan, trace, model_calls=model_calls)
    if trace.state is not None and b"fixture" in values:
        plan = replace(plan, fixtures=plan.fixtures | {trace.state.fixture: values[b"fixture"]})
    finished = not (b"interrupted" in values and trace.ending == "outage")
    return JournalContents(plan, trace, finished, model_calls)


def _identity(step: Step, line_number: int, earlier: dict[object, Step]) -> object:
    """A key that the start of a call shares with its result, so that the result replaces it."""
    if not isinstance(step, ToolStep) or step.start is None:
        return line_number
    begun = earlier.get(key := (step.tool, step.start))
    return line_number if isinstance(begun, ToolStep) and begun.captured != "attempt" else key


def _partial_trace(steps: list[Step], calls_known: bool) -> Trace:
    if all(step.start is not None for step in steps):
        steps.sort(key=lambda step: step.start or 0)
    answers = [step.content for step in steps if isinstance(step, AnswerStep)]
    output = answers[-1] if answers else None
    return Trace(steps=steps, output=output, usage=usage_of(steps), ending="outage", calls_known=calls_known)
