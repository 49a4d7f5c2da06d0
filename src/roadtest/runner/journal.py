"""A file that records an attempt as it happens, so that what the agent did outlives a killed worker or run.

Each line is a word and a JSON value. The parent writes the plan, and the worker appends the rest.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from roadtest.core.errors import InputError, Problem
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.trace import AnswerStep, Step, ToolStep, Trace, usage_of
from roadtest.core.values import Json
from roadtest.models.recording import AddedCall, RecordedTrial
from roadtest.runner.plans import TrialPlan

SUFFIX = ".journal"
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
"""Without O_CREAT, so that a journal which the parent has removed stays removed."""


def journal_path(folder: Path, name: str) -> Path:
    return folder / f"{digest(name)}{SUFFIX}"


def start_journal(path: Path, plan: TrialPlan) -> None:
    """Begins an attempt's journal. It may replace that of an earlier attempt, since the plan carries those."""
    try:
        path.touch(0o600)
        path.write_bytes(b"plan %s\n" % dumps(replace(plan, twin=None, head_start=None)))
    except OSError as error:
        raise InputError(Problem(f"cannot write a trial's journal: {error.strerror}", str(path))) from None


class Journal:
    """Appends to a journal, from any thread or forked child. Nothing is buffered, so a kill loses nothing."""

    def __init__(self, path: str) -> None:
        self._path = path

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

    def _append(self, word: bytes, value: bytes) -> None:
        with suppress(OSError):  # a full disk must not fail the agent's call
            descriptor = os.open(self._path, _APPEND)
            try:
                os.write(descriptor, b"%s %s\n" % (word, value))
            finally:
                os.close(descriptor)


@dataclass(slots=True)
class JournalContents:
    """How far an attempt had got."""

    plan: TrialPlan
    trace: Trace = field(default_factory=lambda: Trace(steps=[], ending="outage", calls_known=False))
    finished: bool = False
    """The trace is whole, and only its grading is missing."""
    model_calls: list[AddedCall] = field(default_factory=list)

    def recording(self) -> bytes | None:
        """Its model calls as an encoded `RecordedTrial`, so that a trial which killed its worker replays too."""
        lines = [line for each in self.model_calls for line in each.new_lines]
        calls = [each.call for each in self.model_calls]
        return RecordedTrial(ending=self.trace.ending, lines=lines, calls=calls).encode() if calls else None


def read_journal(path: Path) -> JournalContents | None:
    """Reads a journal, or returns None if it is missing or has no plan."""
    try:
        with path.open("rb") as lines:
            return parse_journal(lines)
    except OSError:
        return None


def parse_journal(lines: Iterable[bytes]) -> JournalContents | None:
    steps: dict[object, Step] = {}
    calls_known = False
    model_calls: list[AddedCall] = []
    values: dict[bytes, bytes] = {}
    for number, line in enumerate(lines):
        word, _, value = line.partition(b" ")
        if word == b"step":
            with suppress(ValueError):  # the line was cut short
                step, calls_known = loads(value, tuple[Step, bool])
                steps[_identity(step, number, steps)] = step
        elif word == b"model":
            with suppress(ValueError):
                model_calls.append(loads(value, AddedCall))
        elif line.endswith(b"\n"):
            values[word] = value
    if b"plan" not in values:
        return None
    plan = loads(values[b"plan"], TrialPlan)
    trace = loads(values[b"finished"], Trace) if b"finished" in values else plan.finished_trace
    if trace is None:
        trace = _partial_trace(list(steps.values()), calls_known)
        if model_calls:
            trace.model_calls, trace.replay = model_calls[-1].counts, model_calls[-1].replay
        return JournalContents(plan, trace, model_calls=model_calls)
    if trace.state is not None and b"fixture" in values:
        fixture: Json = loads(values[b"fixture"], object)
        plan = replace(plan, fixtures=plan.fixtures | {trace.state.fixture: fixture})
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
