"""A trial before it runs: its id, its seed, and what earlier attempts at it left behind."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from roadtest.core.errors import InputError
from roadtest.core.trace import Trace
from roadtest.core.trial import Attempt, Trial, trial_id
from roadtest.core.values import MISSING, Json
from roadtest.models.recording import Twin
from roadtest.models.replay import HeadStart
from roadtest.suite.spec.task import Task

_FIRST_EXTRA_POSITION = 2**39
_FIRST_CONFIRMATION_POSITION = 2**40


class TrialPlan(Struct, eq=False):
    """A trial to run, with all that a worker needs besides the task."""

    task: str
    utterance: int
    repeat: int
    seed: int
    position: int = 0
    """Where it stands in the run's list of trials."""
    confirmation: bool = False
    replay: Literal["never", "then_live", "only"] = "then_live"
    """Whether a recording may answer its model calls, and whether live calls may follow."""
    twin: Twin | None = None
    """The recorded trial whose replies it gets, for as long as it makes the same requests."""
    offline: bool = False
    """It may send nothing to a provider, not even a request that is never recorded."""
    allowance: float | None = None
    """Its share of the spending cap, in dollars. Once its live model calls have cost that much, it is cut short."""
    runs_alone: bool = False
    """Its allowance is all that is left of the cap."""
    head_start: HeadStart | None = None
    attempts: list[Attempt] = []
    """Earlier attempts that were lost. They are graded with it, so that what they did still counts."""
    fixtures: dict[str, Json] = {}
    """The starting states of its earlier traces, by digest, where they differ from the suite's fixture."""
    retries: int = 0
    """How often it has been tried again after an outage."""
    crash_count: int = 0
    """How many workers have died while running it."""
    max_trials_per_worker: int | None = None
    """The most trials that may share its worker. Lowered after each crash, to isolate the trial that causes it."""
    finished_trace: Trace | None = None
    """Set if the agent had finished when its worker died. Only the grading is then done again."""

    @property
    def id(self) -> str:
        return trial_id(self.task, self.utterance, self.repeat)

    def find_fixture(self, digest: str) -> Json:
        return self.fixtures.get(digest, MISSING)


def make_plan(task: str, utterance: int, repeat: int, run_seed: int, position: int = 0) -> TrialPlan:
    """Plans one trial. Its seed depends only on its id and the run's seed, so it can be run again alone."""
    key = f"{run_seed}/{trial_id(task, utterance, repeat)}".encode("utf-8", "surrogatepass")
    return TrialPlan(task, utterance, repeat, int.from_bytes(hashlib.sha256(key).digest()[:4]) >> 1, position)


def plan_trials(tasks: Sequence[Task], repeats: Mapping[str, int], seed: int) -> Iterator[TrialPlan]:
    """Plans each task's repeats of every phrasing. First repeats come first, so a run cut short has seen most tasks."""
    phrasings = [(task.id, utterance) for task in tasks for utterance in range(len(task.user_utterances))]
    most = max(repeats.values())
    for repeat in range(most):
        for index, (task, utterance) in enumerate(phrasings):
            if repeat < repeats[task]:
                yield make_plan(task, utterance, repeat, seed, index * most + repeat)


def plan_extra(task: str, utterance: int, repeat: int, seed: int) -> TrialPlan:
    """Plans a trial that `--repeats auto` adds. Like a confirmation trial, it stays out of the metrics."""
    return replace(make_plan(task, utterance, repeat, seed, _FIRST_EXTRA_POSITION + repeat), confirmation=True)


def plan_confirmation(task: Task, number: int, repeats: int, seed: int) -> TrialPlan:
    """Plans a task's confirmation trial `number`, from 0. These follow its repeats, and take the phrasings in turn."""
    utterance = number % len(task.user_utterances)
    plan = make_plan(task.id, utterance, repeats + number, seed, _FIRST_CONFIRMATION_POSITION + number)
    return replace(plan, confirmation=True, replay="never")


def plan_retry(plan: TrialPlan, lost: Trial, fixtures: dict[str, Json], recording: bytes | None) -> TrialPlan:
    """Plans a lost trial again, keeping its attempts. `fixtures` are their starting states.

    If the spending cap cut it short, it goes on from its `recording`.
    """
    was_offline_since = lost.trace.needs_live_call and any(each.trace.stopped_at_cap for each in lost.attempts)
    if (lost.trace.stopped_at_cap or was_offline_since) and recording is not None:
        replay = "then_live" if plan.replay == "only" else plan.replay
        plan = replace(plan, head_start=HeadStart(recording, lost.trace.replay), replay=replay)
    attempts = list(lost.attempts)
    # An interrupted trial has an empty trace of its own: what it did is in its last attempt.
    if lost.trace.steps or not attempts or attempts[-1].reason != "interrupted":
        attempts.append(Attempt(reason="outage", trace=lost.trace))
    return replace(plan, attempts=attempts, fixtures=plan.fixtures | fixtures, finished_trace=None)


def parse_trial_id(text: str) -> tuple[str, int, int]:
    """Splits a trial id into its task, phrasing and repeat."""
    task, *numbers = text.rsplit(".", 2)
    if len(numbers) != 2 or not all(number.isdecimal() for number in numbers):
        raise InputError(f"{text!r} is not a trial id, which is TASK.PHRASING.REPEAT, such as refund.0.2")
    return task, int(numbers[0]), int(numbers[1])
