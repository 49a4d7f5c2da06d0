"""x"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from roadtest.analysis.signals import STANDARD
from roadtest.api.live.counting import Tally
from roadtest.api.live.grading import PENDING, Draft, LiveGrader, keep_breaches
from roadtest.api.live.spans import Packer, Receipt, regroup
from roadtest.api.records import describe_suite, task_attachments, task_info
from roadtest.core.jsonio import dumps, loads
from roadtest.core.run import Run
from roadtest.core.trial import Trial
from roadtest.core.values import Json, is_number, show
from roadtest.host.secrets import Scrubber
from roadtest.ingest.spans import Span
from roadtest.store import Store, StoredTrial
from roadtest.store.live import LIVE, Conversation, LiveTables, reading, writing
from roadtest.suite import Suite
from roadtest.triage.redaction import Redactor

_BATCH: Final = 100
_IDLE_SERIES_SECONDS: Final = 30 * 86400
Signals = dict[str, dict[str, Json]]
"""By trace id, then by name."""
_SHAPE: Final = 'send {"trace_id": "...", "signals": {"resolved": true}}, or a list of those'
_MOST_SIGNALS: Final = 50
_LONGEST_NAME: Final = 100
_LONGEST_TEXT: Final = 4000


@dataclass(frozen=True, slots=True)
class Timing:
    settle: float = 10.0
    """Seconds of silence after which a trace that has its root is over. Twice an SDK's pause between batches."""
    keep: float = 86400.0
    """Seconds of silence after which a conversation's spans are dropped."""
    clock: Callable[[], float] = time.time

    @property
    def patience(self) -> float:
        """For a trace that lacks its root."""
        return 12 * self.settle


class Receiver:
    def __init__(self, store: Store, suite: Suite | None, timing: Timing, redactor: Redactor | None = None) -> None:
        self._store, self._suite, self._timing, self._redactor = store, suite, timing, redactor
        self._packer, self._grader = Packer(suite, redactor), LiveGrader(suite, redactor)
        self._tasks = {task.id: task for task in suite.tasks} if suite else {}
        self._described = suite is None

    def take_spans(self, readings: Iterable[Span | ValueError]) -> Receipt:
        """Returns once they are stored. Raises `StoreError`, having stored none."""
        receipt = Receipt()
        if spans := self._packer.ready(readings, receipt):
            self._describe()
            with writing(self._store) as tables:
                if grown := self._packer.store(tables, spans, receipt):
                    self._rebuild(tables, grown)
                    tables.add_counts({("spans",): receipt.stored}, self._timing.clock())
        return receipt

    def take_signals(self, signals: Signals) -> int:
        """Gives how many of the traces are here. The other signals wait for theirs."""
        if self._redactor is not None:
            signals = {id: self._redactor.value(named) for id, named in signals.items()}
        signals = {id: loads(Scrubber().json(dumps(named)), dict) for id, named in signals.items()}
        with writing(self._store) as tables:
            tables.add_signals(signals, self._timing.clock())
            conversation_of = tables.conversation_ids(signals)
            held = tables.trials(set(conversation_of.values()))
            found = [id for id in signals if conversation_of.get(id) in held]
            for id in found:
                held[conversation_of[id]].trial.trace.signals |= signals[id]
            if held:
                tables.save_trials(tables.run(), list(held.values()))
                self._count(tables, [talk for talk in tables.conversations(held).values() if talk.due_at is None], held)
        return len(found)

    def settle(self) -> int:
        """Grades in full, and counts, some of the conversations that have gone silent. Gives how many."""
        with reading(self._store) as tables:
            due = {
                talk.id: talk for talk in tables.due(self._timing.clock(), has_suite=bool(self._suite), limit=_BATCH)
            }
            pending = {
                id: each.trial for id, each in tables.trials(due).items() if PENDING in each.trial.trace.warnings
            }
            groups = {id: [links.trace_id for links in members] for id, members in tables.members(due).items()}
            waiting = {id: members for id, members in groups.items() if id in pending}
            spans = tables.spans([id for members in waiting.values() for id in members])
        if not due:
            return 0
        drafts = self._drafts(waiting, spans)
        trials = self._grader.after_silence(list(drafts.values()))  # a judge must not hold up the store
        for trial in trials:
            keep_breaches(trial, pending[trial.id])
        with writing(self._store) as tables:
            unchanged = {id: talk for id, talk in tables.conversations(due).items() if talk == due[id]}
            self._save(tables, [(each, drafts[each.id]) for each in trials if each.id in unchanged], groups)
            for talk in unchanged.values():
                talk.due_at = None
                talk.counted |= dict.fromkeys(groups.get(talk.id, ()), 1)
            self._count(tables, list(unchanged.values()), tables.trials(unchanged))
        return len(due)

    def prune(self) -> int:
        """Drops the spans of some of the conversations that have long been silent. Gives how many."""
        if self._store.named(LIVE) is None:
            return 0
        now = self._timing.clock()
        with writing(self._store) as tables:
            quiet = tables.quiet_conversations(now - self._timing.keep, has_suite=bool(self._suite), limit=_BATCH)
            tables.drop_spans(quiet)
            tables.drop_stale(now - self._timing.keep, now - _IDLE_SERIES_SECONDS)
        return len(quiet)

    def _rebuild(self, tables: LiveTables, grown: set[str]) -> None:
        spans = tables.spans(grown)
        change = regroup(tables, spans)
        spans |= tables.spans([id for members in change.groups.values() for id in members if id not in grown])
        former, drafts = tables.conversations(change.former), self._drafts(change.groups, spans)
        trials = {id: self._grader.on_arrival(draft) for id, draft in drafts.items()}
        continued = [id for id in trials if id in former and _has_only_new_turns(former[id], grown)]
        for id, held in tables.trials(continued).items():
            keep_breaches(trials[id], held.trial)
        self._save(tables, [(trials[id], draft) for id, draft in drafts.items()], change.groups)
        tables.drop_conversations(former.keys() - drafts.keys())
        tables.save_conversations(
            self._conversation(id, drafts.get(id), [former[each] for each in members if each in former])
            for id, members in change.groups.items()
        )

    def _drafts(self, groups: Mapping[str, list[str]], spans: Mapping[str, list[Span]]) -> dict[str, Draft]:
        drafts = (
            self._grader.draft(id, [s for each in members for s in spans[each]]) for id, members in groups.items()
        )
        return {draft.id: draft for draft in drafts if draft is not None}

    def _conversation(self, id: str, draft: Draft | None, parts: Sequence[Conversation]) -> Conversation:
        timing, now = self._timing, self._timing.clock()
        due = None if draft is None else now + (timing.settle if draft.wholeness.complete_if_quiet else timing.patience)
        counted = sum((Counter(part.counted) for part in parts), Counter[str]())
        return Conversation(id, now, due, self._suite is not None, dict(counted))

    def _save(self, tables: LiveTables, batch: Sequence[tuple[Trial, Draft]], groups: Mapping[str, list[str]]) -> None:
        if not batch:
            return
        run = tables.run()
        for trial, _ in batch:
            trial.trace.signals = trial.trace.signals | tables.signals(groups[trial.id])
            if trial.task in self._tasks:
                self._number(run, trial, [each.trial for each in tables.trials(groups[trial.id]).values()])
        tables.save_trials(run, [StoredTrial(trial, draft.position) for trial, draft in batch])

    def _number(self, run: Run, trial: Trial, earlier: Sequence[Trial]) -> None:
        """Traces of one of the suite's tasks are its repeats, in the order in which they came."""
        assert self._suite is not None and trial.task is not None
        count = run.tasks[trial.task].planned if trial.task in run.tasks else 0
        trial.repeat = next((each.repeat for each in earlier if each.task == trial.task), count)
        run.tasks[trial.task] = task_info(self._suite, self._tasks[trial.task], max(count, trial.repeat + 1))

    def _count(
        self, tables: LiveTables, conversations: Sequence[Conversation], trials: Mapping[str, StoredTrial]
    ) -> None:
        tally = Tally(tables.counters(), self._suite)
        for talk in conversations:
            if talk.id in trials:
                tally.add(trials[talk.id].trial, talk.counted)
        tables.save_conversations(conversations)
        tables.add_counts(tally.amounts, self._timing.clock())

    def _describe(self) -> None:
        """Not before the first span, so that a server that only shows runs adds none."""
        if self._described or self._suite is None:
            return
        with writing(self._store) as tables:
            run = tables.run()
            seen = run.tasks
            describe_suite(run, self._suite, [], {})
            run.tasks = seen
            tables.save_trials(run, [])
        for name, data in task_attachments(self._suite, self._suite.tasks).items():
            self._store.attach(run, name, data)
        self._described = True


def _has_only_new_turns(talk: Conversation, grown: set[str]) -> bool:
    """It has been settled before, and none of the traces that it had then has changed."""
    return talk.id in talk.counted and grown.isdisjoint(talk.counted)


def read_signals(body: Json) -> Signals:
    """Raises ValueError, naming the entry."""
    found: Signals = {}
    for number, entry in enumerate(body if isinstance(body, list) else [body], 1):
        try:
            id, signals = _entry(entry)
        except ValueError as error:
            raise ValueError(f"entry {number}: {error}" if isinstance(body, list) else str(error)) from None
        found.setdefault(id, {}).update(signals)
    return found


def _entry(entry: Json) -> tuple[str, dict[str, Json]]:
    if not isinstance(entry, dict) or entry.keys() != {"trace_id", "signals"}:
        raise ValueError(_SHAPE)
    id, signals = entry["trace_id"], entry["signals"]
    if not isinstance(id, str) or not re.fullmatch("[0-9a-f]{32}", id := id.replace("-", "").lower()):
        raise ValueError(
            f"trace_id should be an OpenTelemetry trace id, 32 hex digits, not {show(entry['trace_id'], 60)}"
        )
    if not isinstance(signals, dict) or not 0 < len(signals) <= _MOST_SIGNALS:
        raise ValueError(f"signals should be an object with 1 to {_MOST_SIGNALS} names")
    for name, value in signals.items():
        _check(name, value)
    return id, signals


def _check(name: str, value: Json) -> None:
    if not 0 < len(name) <= _LONGEST_NAME:
        raise ValueError(f"a signal's name should have 1 to {_LONGEST_NAME} characters")
    if isinstance(value, bool) or (is_number(value) and abs(value) < 1e18):
        return
    if name in STANDARD:
        raise ValueError(f"{name} should be true or false, not {show(value, 40)}")
    if not isinstance(value, str) or len(value) > _LONGEST_TEXT:
        raise ValueError(
            f"{show(name, 40)} should be true, false, a number or a text of up to {_LONGEST_TEXT} characters"
        )
