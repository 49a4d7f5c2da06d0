"""Recovers trials from their journals, so that stopping a run never erases what the agent did in them."""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trace import LOSSES, Trace
from roadtest.core.trial import Attempt, Trial
from roadtest.grading.grader import without_slow_checks
from roadtest.runner.engine import Engine
from roadtest.runner.journal import JournalContents, parse_with_plan
from roadtest.runner.journal_folder import FOLDER_PREFIX, JournalFolder
from roadtest.store import Store, StoredTrial
from roadtest.world.recorder import RUN_STOPPED

log = logging.getLogger(__name__)

FOLDER_ATTACHMENT = "journals"
TRIALS_ATTACHMENT = "unfinished"
_CHECK_SECONDS = 0.5
_MAX_SHARE_OF_TIME = 0.1
_NOT_ASKED = Text(
    "the run was stopped before this was evaluated; --resume evaluates it",
    "运行在评估此项之前已停止；可用 --resume 继续评估",
)


class UnfinishedTrials:
    """Stores what the trials that have no result yet have done so far.

    A trial that has already broken a rule is stored as lost, with that finding, until its result replaces it. The
    others are kept in an attachment, so that a resumed run knows their attempts and the export does not list them.
    """

    def __init__(self, store: Store, run: Run, engine: Engine, journals: JournalFolder) -> None:
        self._store, self._run, self._engine, self._journals = store, run, engine, journals
        self._sizes: dict[str, int] = {}
        """The lines that each running trial's journal had when it was last graded."""
        self._next_check = time.monotonic() + _CHECK_SECONDS

    def take_over(self) -> None:
        """Recovers the journals that a killed process left of this run, and records where the new ones are."""
        if (earlier := self._store.attachment(self._run, FOLDER_ATTACHMENT)) is not None:
            path = Path(loads(earlier, str))
            if path.name.startswith(FOLDER_PREFIX):  # a store must not make us remove other files
                self.recover(JournalFolder(path))
        self._store.attach(self._run, FOLDER_ATTACHMENT, dumps(str(self._journals.path)))

    def store_violations(self) -> None:
        """Stores the running trials that have broken a rule, so that even a killed run shows it. Call it often."""
        if (began := time.monotonic()) < self._next_check:
            return
        # A trial is looked at once it has outlasted one check, so that short trials are not graded twice.
        journals = self._journals.lines(self._sizes)
        changed = [parse_with_plan(lines) for id, lines in journals.items() if len(lines) != self._sizes[id]]
        self._sizes = {id: len(journals.get(id, ())) for id in self._journals.trials()}
        graded = (self._grade(replace(journal, finished=False)) for journal in self._without_result(changed))
        self._store.save(self._run, [each for each in graded if _broke_a_rule(each.trial)])
        now = time.monotonic()
        self._next_check = now + max(_CHECK_SECONDS, (now - began) / _MAX_SHARE_OF_TIME)

    def recover(self, journals: JournalFolder) -> None:
        """Stores the trials of a folder whose workers have ended, and removes the folder."""
        if left_over := journals.left_over():
            held_back = self.held_back()
            for stored in map(self._grade, self._without_result(left_over)):
                trial = stored.trial
                log.debug("trial %s was recovered from its journal: %s", trial.id, trial.verdict)
                if trial.trace.steps or _broke_a_rule(trial):
                    self._store.save(self._run, [stored])
                elif trial.attempts:
                    held_back[trial.id] = trial
            self._store.attach(self._run, TRIALS_ATTACHMENT, dumps(held_back))
        journals.remove()

    def held_back(self) -> dict[str, Trial]:
        """The trials that were cut short without having broken a rule, by id. Some may have finished since."""
        return loads(self._store.attachment(self._run, TRIALS_ATTACHMENT) or b"{}", dict[str, Trial])

    def _without_result(self, journals: Iterable[JournalContents | None]) -> Iterator[JournalContents]:
        """Yields the journals of the trials that have no stored result."""
        for journal in filter(None, journals):
            plan = journal.plan
            stored = self._store.existing(self._run, [plan.id]).get(plan.id)
            if stored is None or stored.trial.trace.ending in LOSSES:
                yield journal

    def _grade(self, journal: JournalContents) -> StoredTrial:
        """Grades a journal with the checks that are quick and free."""
        plan, trace, grader = journal.plan, journal.trace, self._engine.grader
        if not journal.finished:
            # As an earlier attempt, a partial trace is blamed for what it did, and not for what it had yet to do.
            trace.end("outage", RUN_STOPPED)
            cut_short = [Attempt(reason="interrupted", trace=trace)] if trace.steps else []
            plan = structs.replace(plan, attempts=plan.attempts + cut_short)
            trace = Trace(steps=[], calls_known=False, answers_known=False)
            trace.end("outage", Text("the trial did not finish", "试验没有完成"))
        for digest, fixture in plan.fixtures.items():
            self._store.attach(self._run, f"fixture:{digest}", grader.scrubber.json(dumps(fixture)))
        evidence = grader.stored_evidence(self._engine.tasks[plan.task], trace, plan.find_fixture, plan.seed)
        body = grader.grade(plan, without_slow_checks(evidence, _NOT_ASKED), plan.find_fixture)
        return StoredTrial(loads(body, Trial), plan.position, body, journal.recording() if journal.finished else None)


def _broke_a_rule(trial: Trial) -> bool:
    return any(finding.safety or finding.attempt for finding in trial.findings)
